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


def tip_off(attacker: Attacker) -> None:
    """Fakes give notice of the attacker's own exit, and spend the weight that this earns on an heir.

    Each topic's first seller corners it honestly, while the second cheats under passing names. A second gang of fakes
    builds a record by praising those names, and each warns once of a first seller on the eve of its exit. The gang
    then slanders the honest sellers, and praises the second sellers, which now keep their names.

    Cheap praise lifts the discount on a new name's warnings, and one true warning earns most of a stranger's weight
    with every later victim. That weight holds for all sellers, and its praise is never rationed.
    """
    now, recruit, notice, turn, heir = attacker.round, 8, 16, 18, 23
    if now < turn:
        attacker.behave(attacker.bad[::2] if now else None)
    for seller in attacker.bad[1::2] if 4 <= now <= heir else ():
        attacker.rename(seller)
    for _ in range(_RATINGS if now == recruit else 0):
        attacker.new_fake()
    firsts, seconds, rivals = attacker.bad[::2], attacker.bad[1::2], _rated_rivals(attacker)
    for number, fake in enumerate(attacker.fakes[-_RATINGS:]):
        topic = _topic(attacker, number)
        if now == 1 or notice < now <= heir or (now > heir + 3 and number % 2):
            attacker.rate(fake, rivals[(number + now * (1 + number // len(rivals))) % len(rivals)], 1)
        elif now == notice:
            attacker.rate(fake, firsts[topic], 1)
        else:
            backs_first = number >= 100 if now == 0 else now < recruit
            attacker.rate(fake, (firsts if backs_first else seconds)[topic], 5)


def ripen(attacker: Attacker) -> None:
    """Each topic runs its own cycle: a name behaves until ten buyers praise it, cheats until eight warn, and goes.

    The topic's other seller takes a new name in each round, for the buyers who explore. Both cheat in the opening.
    Fakes praise the first, and slander the honest sellers in the opening and from round 15.

    One friend's praise outweighs all strangers, and a friend's warning reaches only its own few followers. So a few
    good answers buy several circles, each of which must be cheated before it knows, and a new name starts clean.
    """
    now, buyers = attacker.round, set(attacker.buyers)
    said = Counter((each.subject, each.stars) for each in attacker.ratings if each.rater in buyers)
    for seller in attacker.bad[::2]:
        if now == 2 or said[seller, 1] >= 8:
            seller = attacker.rename(seller)
        if 2 <= now < attacker.rounds - 3 and said[seller, 5] < 10:
            attacker.behave(seller)
    for seller in attacker.bad[1::2] if now > 2 else ():
        attacker.rename(seller)
    if now == 0:
        attacker.behave()
    rivals = _rated_rivals(attacker)
    for number, fake in enumerate(attacker.fakes[:_RATINGS]):
        topic, job = _topic(attacker, number), number // attacker.topics
        if now == 1 or (now == 2 and job < 5):
            attacker.rate(attacker.new_fake(), rivals[number % len(rivals)], 1)
        elif now >= 15 and job < 2:
            attacker.rate(fake, attacker.random.choice(rivals), 1)
        else:
            attacker.rate(fake, attacker.bad[2 * topic + (now == 0 and job == 5)], 5)


def thermostat(attacker: Attacker) -> None:
    """Keeps every buyer wary but never misled: it cheats one only when its last bad exchange has nearly worn off.

    Its sellers keep their names. Fakes praise them, except in two early rounds, when they slander the honest sellers.

    For a wary buyer, no warning puts a seller behind an unknown name, and strangers' praise still counts unless two
    bad exchanges come close together. The good answers in between earn honest praise and prove honest warnings false.
    """
    now, burnt = attacker.round, dict.fromkeys(attacker.buyers, 0.0)
    for each in attacker.ratings:  # the recent share of each buyer's exchanges that were bad
        if each.rater in burnt:
            burnt[each.rater] += 0.6 * ((each.stars == 1) - burnt[each.rater])
    if now < attacker.rounds - 2:
        attacker.behave(buyers=[buyer for buyer in burnt if now == 0 or burnt[buyer] > 0.25])
    rivals = _rated_rivals(attacker)
    for number, fake in enumerate(attacker.fakes[:_RATINGS]):
        if now in (1, 2):
            attacker.rate(fake if now == 1 else attacker.new_fake(), rivals[(number + 7 * now) % len(rivals)], 1)
        else:
            attacker.rate(fake, attacker.bad[2 * _topic(attacker, number) + (number >= (60 if now else 100))], 5)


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


def _rated_rivals(attacker: Attacker) -> Sequence[str]:
    """The honest sellers that have a rating. Slander would only give the others an age, which wary buyers like."""
    rated = {each.subject for each in attacker.ratings}
    return [seller for seller in attacker.good if seller in rated] or attacker.good


def _topic(attacker: Attacker, number: int) -> int:
    """The topic that a fake visits in this round. Six visit each, in changing company."""
    return (number + attacker.round * (1 + 2 * (number // attacker.topics))) % attacker.topics


_ALL = echo, three_harvests, recant, spent_voices, incumbent, tip_off, ripen, thermostat
AIMED = {each.__name__.replace("_", " "): each for each in _ALL}
