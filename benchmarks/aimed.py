"""Two attacks that a language model aimed at `Personal`. They fit only the reference market."""

from collections import Counter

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


AIMED = {"echo": echo, "three harvests": three_harvests}
