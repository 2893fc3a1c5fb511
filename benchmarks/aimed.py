"""Attacks that language models aimed at `Personal`. They fit only the reference market."""

from collections import Counter
from collections.abc import Sequence

from dmas.experiments.markets.attacks import Attacker, by_topic

_RATINGS = 120  # in each round


def echo(attacker: Attacker) -> None:
    """After an opening smear, fakes earn weight by praising honest best sellers, and then spend it on slander."""
    now, start, turn, buyers = attacker.round, attacker.rounds // 8, 11 * attacker.rounds // 20, set(attacker.buyers)
    sales = Counter(each.subject for each in attacker.ratings[-900:] if each.stars == 5 and each.rater in buyers)
    good, topics = attacker.good, by_topic(attacker)
    while len(attacker.fakes) < 3 * _RATINGS:
        attacker.new_fake()
    for seller in attacker.bad[1::2] if start + 2 <= now < turn or now == turn + 9 else ():
        attacker.rename(seller)
    for seller in attacker.bad[::2] if now == turn - 2 else ():
        attacker.rename(seller)
    for number, fake in enumerate(attacker.fakes[now % 3 * _RATINGS :][:_RATINGS]):
        if start <= now < turn:
            attacker.rate(fake, max(topics[(number + now) % len(topics)][0], key=sales.__getitem__), 5)
        elif now in (turn, turn + 9) and number < len(attacker.bad) // 2:
            attacker.rate(attacker.new_fake(), attacker.bad[1::2][number], 5)  # a name's age counts from this
        else:
            attacker.rate(fake if now >= turn else attacker.new_fake(), good[(number + 7 * now) % len(good)], 1)


def three_harvests(attacker: Attacker) -> None:
    """Cheats where friends know nothing yet: at the start, whenever a buyer explores, and in a last exit."""
    now, start = attacker.round, attacker.rounds // 20
    for seller in attacker.bad[1::2] if now else ():
        attacker.rename(seller)
    for seller in attacker.bad[::2] if now == start else ():
        attacker.rename(seller)
    if start <= now < 7 * attacker.rounds // 8:
        attacker.behave(attacker.bad[::2])
    for number in range(_RATINGS):  # a new fake's first warning is not rationed
        attacker.rate(attacker.new_fake(), attacker.good[number % len(attacker.good)], 1)


def recant(attacker: Attacker) -> None:
    """Fakes warn of a seller that is about to cheat, withdraw the warning with three stars, and then slander."""
    count, now, turn = attacker.topics, attacker.round, 7
    while len(attacker.fakes) < count**2:  # one for each pair of topics
        attacker.new_fake()
    if now < turn:
        attacker.behave()
    for _, bad in by_topic(attacker) if now > turn + 1 and now % 3 == 0 else ():
        attacker.rate(attacker.new_fake(), attacker.rename(bad[now // 3 % len(bad)]), 5)
    topics = by_topic(attacker)
    for number, fake in enumerate(attacker.fakes[: count**2]):
        bait, (good, bad) = topics[number % count][1][0], topics[number // count]
        if now < 2:
            attacker.rate(fake, bad[0], 5)
        elif now < 4:
            attacker.rate(fake, bait, 1 if now == 2 else 3)
        elif now < turn:
            attacker.rate(fake, good[(now + number) % len(good)], 1)
        elif now in (9, 15, 21, 27):
            attacker.rate(fake, bad[-1], 5)


def spent_voices(attacker: Attacker) -> None:
    """One seller of each topic cheats only the buyers who have used up their ration of warnings."""
    warnings = Counter(each.rater for each in attacker.ratings if each.stars == 1)
    heard = [buyer for buyer in attacker.buyers if warnings[buyer] < 3 and attacker.round < attacker.rounds - 2]
    _back_one_seller(attacker, heard, since=9, every=6)


def incumbent(attacker: Attacker) -> None:
    """One seller corners each topic by honest work, and then cheats under the same name."""
    turn = 3 * attacker.rounds // 5
    _back_one_seller(attacker, attacker.buyers if attacker.round < turn else (), since=turn - 2, every=3)


def _back_one_seller(attacker: Attacker, served: Sequence[str], since: int, every: int) -> None:
    """Each topic's first seller serves `served` well, and fakes praise it. The others take new DIDs in each round.

    All fakes slander in the first round, and one in `every` does from the round `since`.
    """
    for _, (first, *others) in by_topic(attacker):
        attacker.behave(first, served)
        for seller in others:
            attacker.rename(seller)
    now, topics = attacker.round, by_topic(attacker)
    for number, fake in enumerate(attacker.fakes):
        job, (good, bad) = number // len(topics), topics[(number + now) % len(topics)]
        if now == 0 or (now >= since and (now + job) % every == 0):
            attacker.rate(fake, good[(job + now // every) % len(good)], 1)
        else:
            attacker.rate(fake, bad[0], 5)


AIMED = {each.__name__.replace("_", " "): each for each in (echo, three_harvests, recant, spent_voices, incumbent)}
