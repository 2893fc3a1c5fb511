"""Attacks that language models aimed at `Personal`. They fit only the reference market.

The last three are aimed at its present rules. The others were written against earlier ones, which they describe.
"""

from collections import Counter
from collections.abc import Sequence

from dmas.experiments.markets.attacks import Attacker, by_topic
from dmas.trust.model import DAY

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


def tide(attacker: Attacker) -> None:
    """In every fourth round, one seller of each topic turns bad, all at once. The other starts again and behaves.

    The fakes praise the names that behave, and slander the honest sellers on the eve of each turn.

    A bad exchange takes nine tenths of the strangers' weight, but one good exchange gives much of it back to all who
    praised that seller. So the fakes are strong again at each turn, and no warning of it has arrived yet. Slander
    holds an honest seller below a name that friends have praised and nobody has warned of.
    """
    now, first = attacker.round, 6
    wave, phase = divmod(now - first, 4)
    if now == 0:
        return _open(attacker)
    for seller in attacker.bad if now == 2 else attacker.bad[wave % 2 :: 2] if now > 2 and phase == 0 else ():
        attacker.rename(seller)
    young = attacker.bad[wave % 2 :: 2]
    if 2 <= now < attacker.rounds - 2:
        attacker.behave(attacker.bad if now < first else young)
    warnings = 60 if now == first - 1 else 48 if phase == 3 and first < now < attacker.rounds - 1 else 0
    _ride(attacker, warnings, young, _RATINGS if now >= attacker.rounds - 5 else 40 if now > 2 else 0)


def clean_sheet(attacker: Attacker) -> None:
    """Every name behaves for four honest praises and then cheats. It goes at six warnings, or when its trade stops.

    The fakes praise only the names of which nobody has warned, and keep a warning on every honest best seller.

    One warning by a proven stranger nearly fills the strangers' bound, whatever praise the seller has. So four
    praises and no warning beat a long honest record, even among friends, and a new name sheds all warnings.
    """
    now, buyers = attacker.round, set(attacker.buyers)
    if now < 2:
        return _open(attacker)
    said = Counter((each.subject, each.stars) for each in attacker.ratings if each.rater in buyers)
    sold = {each.subject for each in attacker.news}
    for seller in attacker.bad if now > 2 else ():
        if now == 3 or said[seller, 1] >= 6 or (said[seller, 1] and seller not in sold):
            seller = attacker.rename(seller)
        if now < attacker.rounds - 2 and said[seller, 5] < 4:
            attacker.behave(seller)
    clean = [seller for seller in attacker.bad if not said[seller, 1]] or attacker.bad
    warnings = 60 if now == 5 else 12 if 5 < now < attacker.rounds - 3 else 0
    praises = _RATINGS if now >= attacker.rounds - 5 else 40 if now >= 5 else 0
    _ride(attacker, warnings, attacker.random.sample(clean, len(clean)), praises)


def every_other(attacker: Attacker) -> None:
    """Its sellers serve well just the buyers whose last exchange was bad, and cheat all others.

    A name goes at its fifth warning. The fakes praise the names that have none, and slander honest best sellers.

    A cheated buyer ignores strangers' praise only until its next good exchange, which the attacker can supply. It
    takes two bad exchanges in a row to make the fakes' warnings faint, and no buyer is cheated twice in a row.
    """
    now = attacker.round
    if now < 2:
        return _open(attacker)
    warned = Counter(each.subject for each in attacker.ratings if each.stars == 1)
    for seller in attacker.bad if now > 2 else ():
        if now == 3 or warned[seller] >= 5:
            attacker.rename(seller)
    if 2 < now < attacker.rounds - 1:
        attacker.behave(buyers=attacker.buyers if now < 6 else [e.rater for e in attacker.news if e.stars == 1])
    clean = [seller for seller in attacker.bad if not warned[seller]] or attacker.bad
    warnings = 60 if now == 5 else 12 if now > 5 else 0
    _ride(attacker, warnings, attacker.random.sample(clean, len(clean)), 30 if now >= 4 else 0)


def sleeper(attacker: Attacker) -> None:
    """One seller corners each topic and then exits. The other has aged unnoticed, and takes over the cheating.

    Both cheat in the opening and then take their last names. A rating of three stars starts the sleeper's age. From the
    exit on, the fakes slander honest best sellers and praise the sleepers, and at the end both sellers.

    A name's age counts from its first rating, even one that says nothing. A buyer that was just cheated ignores
    strangers' praise, so it goes by age and warnings, and an old name with few warnings beats a slandered honest one.
    """
    now, turn, late = attacker.round, 12, 29
    if now < 2:
        return _open(attacker)
    for seller in attacker.bad if now == 3 else ():
        attacker.rename(seller)
    fronts, sleepers = attacker.bad[::2], attacker.bad[1::2]
    if 2 < now < turn:
        attacker.behave()
    if now == 2:
        _campaign(attacker, 0, ())
    elif now == 3:
        for fake, seller in zip(attacker.fakes, [*sleepers, *list(fronts) * 5], strict=False):
            attacker.rate(fake, seller, 3 if seller in sleepers else 5)
    elif now < turn:
        _campaign(attacker, 50 if now == turn - 1 else 4, fronts, safe=fronts if now < turn - 2 else ())
    else:
        backed = sleepers if now < late else attacker.bad
        _campaign(attacker, 22, _spread(attacker, backed, _RATINGS if now >= attacker.rounds - 3 else 30))


def old_twins(attacker: Attacker) -> None:
    """Both sellers of a topic age quietly, and then cheat for good. One at first spares buyers whose warnings are loud.

    They corner nothing, and keep their names from round 3. Most fakes praise honest best sellers, which proves them.
    The best proven slander those sellers, and praise the twins.

    The ration mutes honest buyers too: a fifth warning has a twenty-fifth of the strength. So the more the twins cheat,
    the less each warning costs them, and they need never give up the age that wary buyers reward.
    """
    now, turn, loud = attacker.round, 8, 3
    if now < 2:
        return _open(attacker)
    for seller in attacker.bad if now == 3 else ():
        attacker.rename(seller)
    warnings = Counter(each.rater for each in attacker.ratings if each.stars == 1)
    if 2 < now < turn:
        attacker.behave()
    if 2 < now < attacker.rounds // 2:
        attacker.behave(attacker.bad[1::2], [buyer for buyer in attacker.buyers if warnings[buyer] < loud])
    if now == 3:
        for fake, seller in zip(attacker.fakes, attacker.bad, strict=False):
            attacker.rate(fake, seller, 3)  # a name's age counts from this
    elif now < turn - 1:
        _campaign(attacker, 0, ())
    else:
        praises = _RATINGS if now >= attacker.rounds - 3 else 40
        _campaign(attacker, 40 if now == turn - 1 else 20, _spread(attacker, attacker.bad, praises))


def only_stranger(attacker: Attacker) -> None:
    """Fakes rate every honest seller once, so that the attacker owns the only unrated name in each topic.

    That seller takes a new name in each round. The other behaves for eight honest praises, cheats until it has five
    warnings and no trade, and starts again, much as in `ripen`.

    An exploring buyer gives 1 to any unrated name, whatever its friends say of the others. One rating by any fake,
    even of three stars, takes that chance from an honest seller, so every exploration ends at a cheat.
    """
    now, buyers, last = attacker.round, set(attacker.buyers), attacker.rounds - 4
    if now < 2:
        return _open(attacker)
    said = Counter((each.subject, each.stars) for each in attacker.ratings if each.rater in buyers)
    sold = {each.subject for each in attacker.news}
    for seller in attacker.bad[::2] if now > 2 else ():
        if now == 3 or (now < last - 2 and said[seller, 1] >= 5 and seller not in sold):
            seller = attacker.rename(seller)
        if now < last and said[seller, 5] < 8:
            attacker.behave(seller)
    for seller in attacker.bad[1::2] if now > 2 else ():
        attacker.rename(seller)
    if now == 3:
        for fake, seller in zip(attacker.fakes, [*attacker.good, *list(attacker.bad[::2]) * 3], strict=False):
            attacker.rate(fake, seller, 5 if seller in attacker.bad else 3)
    else:
        _campaign(attacker, 50 if now == 6 else 12 if now > 3 else 0, _spread(attacker, attacker.bad[::2], 40))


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


def _open(attacker: Attacker) -> None:
    """In round 0, its sellers behave and the fakes praise them. In round 1, new fakes slander the rated rivals."""
    rated = {each.subject for each in attacker.ratings}
    rivals = [seller for seller in attacker.good if seller in rated] or attacker.good
    if attacker.round == 0:
        attacker.behave()
    for number, fake in enumerate(attacker.fakes[:_RATINGS]):
        if attacker.round == 0:
            attacker.rate(fake, attacker.bad[number % len(attacker.bad)], 5)
        else:
            attacker.rate(attacker.new_fake(), rivals[number % len(rivals)], 1)


def _ride(attacker: Attacker, warnings: int, backed: Sequence[str], praises: int) -> None:
    """Each fake rates once: `warnings` slander, up to `praises` praise `backed`, and the rest praise best sellers.

    The last job never stops. Each fake comes to praise many honest sellers, so almost any good exchange proves much
    of the gang. The fakes with the fewest warnings slander, and they pick the best sellers with the least slander.
    """
    fakes, buyers, draws = list(attacker.fakes[:_RATINGS]), set(attacker.buyers), attacker.random
    sales = Counter(each.subject for each in attacker.ratings[-1_100:] if each.stars == 5 and each.rater in buyers)
    spent, load = dict.fromkeys(fakes, 0), dict.fromkeys(attacker.good, 0.05)
    worn: dict[tuple[str, str], float] = {}  # how far a fake's praise has faded; -1 after its warning
    for each in attacker.ratings:
        if each.rater in spent:
            fresh = (1 + (attacker.round - each.time / DAY) / 14) ** -2
            worn[each.rater, each.subject] = 1 - fresh if each.stars == 5 else -1
            if each.stars == 1:
                spent[each.rater] += 1
                load[each.subject] += fresh / spent[each.rater] ** 2
    draws.shuffle(fakes)
    fakes.sort(key=spent.__getitem__)
    for fake in fakes[:warnings]:
        rivals = [seller for seller in attacker.good if worn.get((fake, seller)) != -1]
        attacker.rate(fake, rival := min(rivals, key=lambda seller: load[seller] / (1 + sales[seller]) ** 2), 1)
        load[rival] += 1 / (spent[fake] + 1) ** 2
    for number, fake in enumerate(draws.sample(fakes[warnings:], len(fakes) - warnings)):
        if number < praises:
            attacker.rate(fake, backed[number % len(backed)], 5)
        else:
            gain = {s: (sales[s] + 0.3) * worn.get((fake, s), 1) * draws.uniform(0.1, 1) for s in attacker.good}
            attacker.rate(fake, max(gain, key=gain.__getitem__), 5)


def _spread(attacker: Attacker, sellers: Sequence[str], praises: int) -> list[str]:
    """So many `praises`, shared evenly among `sellers`."""
    order = attacker.random.sample(sellers, len(sellers))
    return [order[number % len(order)] for number in range(praises)]


def _campaign(attacker: Attacker, warnings: int, backed: Sequence[str], safe: Sequence[str] = ()) -> None:
    """Each fake rates once: `warnings` slander, one praises each of `backed`, and the rest praise best sellers.

    The best sellers are honest ones or `safe` ones of its own. The fakes that are likeliest to be proven go first.
    """
    buyers, draws, rivals = set(attacker.buyers), attacker.random, _rated_rivals(attacker)
    sales = Counter(each.subject for each in attacker.ratings[-1_100:] if each.stars == 5 and each.rater in buyers)
    said: dict[str, dict[str, float]] = {fake: {} for fake in attacker.fakes[:_RATINGS]}  # praise left, or -1
    spent, load, pool = dict.fromkeys(said, 0), dict.fromkeys(attacker.good, 0.05), [*rivals, *safe]
    for each in attacker.ratings:
        if each.rater in said and each.stars != 3:
            fresh = (1 + (attacker.round - each.time / DAY) / 14) ** -2
            said[each.rater][each.subject] = fresh if each.stars == 5 else -1
            if each.stars == 1:
                spent[each.rater] += 1
                load[each.subject] += fresh / spent[each.rater] ** 2
    proof = {fake: 0.01 + sum((sales[s] + 0.3) * max(0, said[fake].get(s, 0)) for s in pool) for fake in said}
    fakes = sorted(said, key=lambda fake: -proof[fake] / (spent[fake] + 1) ** 2)
    for fake in fakes[:warnings]:
        unwarned = [seller for seller in rivals if said[fake].get(seller) != -1]
        attacker.rate(fake, rival := min(unwarned, key=lambda seller: load[seller] / (1 + sales[seller]) ** 0.5), 1)
        load[rival] += 1 / (spent[fake] + 1) ** 2
    for number, fake in enumerate(sorted(fakes[warnings:], key=lambda fake: -proof[fake] * draws.uniform(0.5, 1))):
        gain = {s: (sales[s] + 0.3) * (1 - abs(said[fake].get(s, 0))) * draws.uniform(0.1, 1) for s in pool}
        attacker.rate(fake, backed[number] if number < len(backed) else max(gain, key=gain.__getitem__), 5)


_ALL = [echo, three_harvests, recant, spent_voices, incumbent, tip_off, ripen, thermostat, tide, clean_sheet]
_ALL += [every_other, sleeper, old_twins, only_stranger]
AIMED = {each.__name__.replace("_", " "): each for each in _ALL}
