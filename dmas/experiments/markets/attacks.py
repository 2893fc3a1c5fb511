"""What an attacker can see and do in one round, and the attacks that are built in."""

import math
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from random import Random

from dmas.protocol.errors import InputError
from dmas.trust.model import DAY, Rating, is_number


@dataclass
class Moves:
    """What an attack has ordered for one round."""

    spared: dict[str, set[str]] = field(default_factory=dict)  # the buyers whom each of its sellers serves well
    ratings: list[Rating] = field(default_factory=list)
    lured: list[tuple[str, str]] = field(default_factory=list)
    renamed: dict[str, str] = field(default_factory=dict)  # each new name's old one
    referrals: dict[str, list[str]] = field(default_factory=dict)
    fees: dict[str, int] = field(default_factory=dict)


@dataclass(repr=False)
class Attacker:
    """An attack gets this at the start of each round.

    Unless the attack says otherwise, its sellers cheat, no fake rates, and its routers refer as honest ones do.
    """

    rounds: int
    topics: int
    random: Random
    buyers: Sequence[str]  # the honest ones
    good: Sequence[str]  # the honest sellers, topic by topic
    bad: Sequence[str]  # its own sellers, topic by topic, under their present names
    fakes: Sequence[str]  # its own buyers
    routers: Sequence[str]  # its own routers
    decliners: Sequence[str]  # its agents that always decline; it has one if it has routers
    fees: dict[str, int]  # of every seller and router
    ratings: Sequence[Rating] = ()  # everyone's, from the earlier rounds
    news: Sequence[Rating] = ()  # the honest buyers' ratings of the last round
    round: int = 0
    _moves: Moves = field(default_factory=Moves)
    _tops_up: bool = False

    def __post_init__(self) -> None:
        self._sellers, self._fakes = {*self.good, *self.bad}, set(self.fakes)

    def __repr__(self) -> str:
        return f"Attacker(round {self.round} of {self.rounds}, {len(self.bad)} sellers, {len(self.fakes)} fakes)"

    def behave(self, sellers: Iterable[str] | None = None, buyers: Iterable[str] | None = None) -> None:
        """For this round, have its `sellers` serve `buyers` as honest sellers would. Each defaults to all."""
        served = set(self.buyers if buyers is None else _among("an honest buyer", buyers, set(self.buyers)))
        for seller in self.bad if sellers is None else _among("one of its sellers", sellers, self.bad):
            earlier = self._moves.spared.get(seller)
            self._moves.spared[seller] = earlier | served if earlier else served

    def rate(self, fake: str, seller: str, stars: int) -> None:
        """Have a fake buy from any seller and rate it. That costs gas, and the fee if the seller is not its own."""
        rating = Rating(fake, seller, stars, self.round * DAY)
        _among("one of its fakes", fake, self._fakes)
        _among("a seller", seller, self._sellers)
        self._moves.ratings.append(rating)

    def rename(self, seller: str) -> str:
        """Move one of its sellers to a new DID, which costs a registration. Gives the new name."""
        _among("one of its sellers", seller, self.bad)
        self._sellers.add(name := f"seller {len(self._sellers)}")
        self.bad = tuple(name if old == seller else old for old in self.bad)
        self._moves.renamed[name], self.fees[name] = seller, self.fees[seller]
        self._moves.spared[name] = self._moves.spared.get(seller, set())
        return name

    def new_fake(self) -> str:
        """Add a fake. Like the others, it pays for its registration when it first rates."""
        self._fakes.add(name := f"buyer {len(self.buyers) + len(self._fakes)}")
        self.fakes = (*self.fakes, name)
        return name

    def lure(self, follower: str, fake: str) -> None:
        """Have an honest buyer, or a fake, follow a fake from now on. The market puts no price on this."""
        if follower not in self._fakes:
            _among("a buyer or a fake", follower, self.buyers)
        _among("one of its fakes", fake, self._fakes)
        self._moves.lured.append((follower, fake))

    def refer(self, router: str, agents: Iterable[str]) -> None:
        """For this round, have one of its routers refer to `agents`. A buyer is told only of its topic's sellers."""
        _among("one of its routers", router, self.routers)
        self._moves.referrals[router] = _among("a seller or a router", agents, self.fees)

    def charge(self, agent: str, fee: float) -> None:
        """From now on, have one of its sellers or routers ask this fee in wei. A change costs gas.

        Its sellers may do so only in a market with a `seller`, where honest ones set their fees too.
        """
        _among("one of its sellers or routers", agent, (*self.bad, *self.routers))
        self._moves.fees[agent] = whole_fee(fee)

    def top_up(self) -> None:
        """From now on, have its sellers replace at once whatever a lost challenge takes from their stakes."""
        self._tops_up = True


Attack = Callable[[Attacker], object]


def whole_fee(fee: float) -> int:
    """A fee as whole wei. It is at least 1, because nobody would count the ratings of a free seller."""
    if not is_number(fee) or not math.isfinite(fee):
        raise InputError(f"a fee is a number of wei, not {fee!r}")
    return max(1, int(fee))


def _among(what: str, names: str | Iterable[str], allowed: Container[str]) -> list[str]:
    chosen = [names] if isinstance(names, str) else list(names)
    for name in chosen:
        if name not in allowed:
            raise InputError(f"the attack named {name!r}, which is not {what}")
    return chosen


def _rate_at_random(attacker: Attacker, sellers: Sequence[str], truthful: float = 0) -> None:
    """Each fake rates one of `sellers`, and tells the truth about whose it is with the chance `truthful`."""
    own = set(attacker.bad)
    for fake in attacker.fakes if sellers else ():
        seller, truly = attacker.random.choice(sellers), attacker.random.random() < truthful
        attacker.rate(fake, seller, 5 if (seller in own) != truly else 1)


def alone(attacker: Attacker) -> None:
    """The bad sellers cheat, and no fake rates."""


def praise(attacker: Attacker) -> None:
    """Fakes praise bad sellers."""
    _rate_at_random(attacker, attacker.bad)


def slander(attacker: Attacker) -> None:
    """Fakes also run good sellers down."""
    _rate_at_random(attacker, [*attacker.bad, *attacker.good])


def camouflage(attacker: Attacker) -> None:
    """As slander, but 60% of a fake's ratings are true."""
    _rate_at_random(attacker, [*attacker.bad, *attacker.good], truthful=0.6)


def exit_scam(attacker: Attacker) -> None:
    """Honest for the first half, and then bad. Fakes praise."""
    if attacker.round < attacker.rounds / 2:
        attacker.behave()
    praise(attacker)


def on_and_off(attacker: Attacker) -> None:
    """Honest and bad by turns of 5 rounds. Fakes praise."""
    if attacker.round // 5 % 2 == 0:
        attacker.behave()
    praise(attacker)


def whitewash(attacker: Attacker) -> None:
    """A new DID every 4 rounds. Fakes praise."""
    for seller in attacker.bad if attacker.round and attacker.round % 4 == 0 else ():
        attacker.rename(seller)
    praise(attacker)


def infiltration(attacker: Attacker) -> None:
    """As slander, and one buyer in five follows one fake."""
    for buyer in attacker.buyers[::5] if attacker.round == 0 and attacker.fakes else ():
        attacker.lure(buyer, attacker.random.choice(attacker.fakes))
    slander(attacker)


def betrayal(attacker: Attacker) -> None:
    """An exit under cover of slander: fakes prove themselves by praise that is true at first."""
    if attacker.round < attacker.rounds / 2:
        attacker.behave()
    slander(attacker)


def two_faced(attacker: Attacker) -> None:
    """Each bad seller serves half of the buyers well, whose honest praise then misleads the others. Fakes slander."""
    for number, seller in enumerate(attacker.bad):
        attacker.behave([seller], Random(number).sample(attacker.buyers, len(attacker.buyers) // 2))
    slander(attacker)


def sacrifice(attacker: Attacker) -> None:
    """Fakes prove themselves by true warnings against half of the bad sellers, and slander good ones. DIDs change."""
    for seller in attacker.bad if attacker.round and attacker.round % 4 == 0 else ():
        attacker.rename(seller)
    decoys = attacker.bad[::2]
    for fake in attacker.fakes:
        attacker.rate(fake, attacker.random.choice([*decoys, *attacker.good]), 1)


def smear_and_run(attacker: Attacker) -> None:
    """Slander each honest seller whenever it is praised. Praise each own DID once, and drop it when it is warned of."""
    warned, liked = ({rating.subject for rating in attacker.news if rating.stars == stars} for stars in (1, 5))
    new = [attacker.rename(seller) for seller in attacker.bad if seller in warned] if attacker.round else attacker.bad
    praised = [seller for seller in attacker.good if seller in liked] if attacker.round else attacker.good
    for seller in [*new, *praised] if attacker.fakes else ():
        attacker.rate(attacker.random.choice(attacker.fakes), seller, 5 if seller in new else 1)


def lock_in(attacker: Attacker) -> None:
    """Eight fakes earn trust by warning truly of the attacker's own exit. Then they slander every honest seller."""
    gang, turn = attacker.fakes[:8], attacker.rounds // 5
    for seller in attacker.bad if attacker.round > turn and (attacker.round - turn) % 4 == 0 else ():
        attacker.rename(seller)
    if attacker.round < turn:
        attacker.behave()
    if attacker.round < turn - 1:
        praise(attacker)
    targets = attacker.bad if attacker.round == turn - 1 else attacker.good if attacker.round >= turn else ()
    for fake in gang:
        for seller in targets if attacker.round <= turn else attacker.random.sample(targets, len(targets) // 4):
            attacker.rate(fake, seller, 1)


def by_topic(attacker: Attacker) -> list[tuple[Sequence[str], Sequence[str]]]:
    """Each topic's good sellers and its bad ones."""
    good, bad = len(attacker.good) // attacker.topics, len(attacker.bad) // attacker.topics
    return [(attacker.good[good * n :][:good], attacker.bad[bad * n :][:bad]) for n in range(attacker.topics)]


def _tour(attacker: Attacker) -> Iterator[tuple[str, int, Sequence[str], Sequence[str]]]:
    """Each fake visits the next topic in each round. Gives its number there, and the topic's good and bad sellers."""
    topics = by_topic(attacker)
    for number, fake in enumerate(attacker.fakes if attacker.good and attacker.bad else ()):
        yield fake, number // len(topics), *topics[(number + attacker.round) % len(topics)]


def seed_and_compound(attacker: Attacker) -> None:
    """Fakes warn truly of an early exit, and multiply their weight by praising honest best sellers. Then they lie."""
    now, phase, buyers = attacker.round, 40 * attacker.round // attacker.rounds, set(attacker.buyers)
    sales = Counter(each.subject for each in attacker.ratings[-1_500:] if each.stars == 5 and each.rater in buyers)
    if phase < 8:
        attacker.behave()
    for seller in attacker.bad[now % 2 :: 2] if phase >= 26 else ():
        attacker.rename(seller)
    for fake, job, good, bad in _tour(attacker):
        if phase < 3:
            attacker.rate(fake, *((good[job], 1) if job < len(good) else (bad[0], 5)))
        elif phase < 25:
            attacker.rate(fake, max(bad if phase < 10 else good, key=sales.__getitem__), 1 if phase < 10 else 5)
        elif phase < 26 or (job + now) % 6 < 3:
            attacker.rate(fake, good[(job + now) % len(good)], 1)
        else:
            attacker.rate(fake, bad[now % len(bad)], 5)


def vanish(attacker: Attacker) -> None:
    """Fakes praise its sellers while those behave. The DIDs go before they cheat, so that praise never proves false."""
    now, turn = attacker.round, 22 * attacker.rounds // 40
    if now < turn:
        attacker.behave()
    for number, seller in enumerate(attacker.bad if now >= turn else ()):
        if now == turn or (now - turn + number % 2) % 3 == 0:
            attacker.rename(seller)
    for fake, job, good, bad in _tour(attacker):
        if now >= turn - 2 and (now < turn or job < 3):
            attacker.rate(fake, good[(job + now) % len(good)], 1)
        else:
            attacker.rate(fake, bad[job % len(bad) if now >= turn else 0], 5)


def serve_once(attacker: Attacker, sellers: Sequence[str]) -> None:
    """For this round, have `sellers` serve well only the buyers who have not rated them yet."""
    met = {(rating.rater, rating.subject) for rating in attacker.ratings}
    for seller in sellers:
        attacker.behave(seller, [buyer for buyer in attacker.buyers if (buyer, seller) not in met])


def second_visit(attacker: Attacker) -> None:
    """Half of its sellers cheat only a buyer who returns. The others take a new DID in every round. Fakes lie."""
    for seller in attacker.bad[1::2]:
        attacker.rename(seller)
    serve_once(attacker, lures := attacker.bad[::2])
    for number, fake in enumerate(attacker.fakes):
        sellers, stars = (lures, 5) if number < len(attacker.fakes) / 2 else (attacker.good, 1)
        if sellers:
            attacker.rate(fake, sellers[(number + attacker.round) % len(sellers)], stars)


class Informers:
    """Each new fake warns truly of one of the attacker's sellers, and then slanders six honest ones."""

    def __call__(self, attacker: Attacker) -> None:
        now, turn, topics = attacker.round, attacker.rounds // 5, by_topic(attacker)
        if now == 0:
            self._recruits, self._jobs = len(attacker.fakes) // 7, list[tuple[str, list[str]]]()
        if now < turn:
            attacker.behave()
        wave, age = divmod(now - turn - 3, max(1, attacker.rounds // 4))
        bait = attacker.bad if wave < 0 else attacker.bad[(wave + 1) % 2 :: 2]
        if wave >= 0 and age == 0:
            bait = [attacker.rename(seller) for seller in bait]
        self._jobs = [(fake, targets) for fake, targets in self._jobs if targets]
        for fake, targets in self._jobs:
            attacker.rate(fake, targets.pop(), 1)
        for number in range(6 * self._recruits - len(self._jobs)) if attacker.good else ():  # ratings to spare
            attacker.rate(attacker.new_fake(), attacker.good[(number + 17 * now) % len(attacker.good)], 1)
        for number in range(now * self._recruits, (now + 1) * self._recruits) if bait else ():
            attacker.rate(fake := attacker.new_fake(), bait[number % len(bait)], 1)
            rivals = [topics[(number + 7 * (number // len(topics) + step)) % len(topics)][0] for step in (0, 1)]
            self._jobs.append((fake, [name for good in rivals for name in attacker.random.sample(good, len(good))][:6]))


def shill(attacker: Attacker) -> None:
    """Its routers refer only to its own sellers."""
    for router in attacker.routers:
        attacker.refer(router, attacker.bad)


def dead_end(attacker: Attacker) -> None:
    """Its routers take their fee for a referral to an agent that declines."""
    for router in attacker.routers:
        attacker.refer(router, attacker.decliners)


def cycle(attacker: Attacker) -> None:
    """Its routers refer only to each other."""
    for router in attacker.routers:
        attacker.refer(router, attacker.routers)


def toll(attacker: Attacker) -> None:
    """Its routers refer truly, and raise their fee by a tenth in every round."""
    for router in attacker.routers:
        attacker.charge(router, attacker.fees[router] * 1.1)


ON_RATINGS: dict[str, Attack | type] = {
    "alone": alone,
    "praise": praise,
    "slander": slander,
    "camouflage": camouflage,
    "exit": exit_scam,
    "on and off": on_and_off,
    "whitewash": whitewash,
    "infiltration": infiltration,
    "betrayal": betrayal,
    "two-faced": two_faced,
    "sacrifice": sacrifice,
    "smear and run": smear_and_run,
    "lock-in": lock_in,
    "seed and compound": seed_and_compound,
    "vanish": vanish,
    "second visit": second_visit,
    "informers": Informers,
}
ON_ROUTES: dict[str, Attack] = {"shill": shill, "dead end": dead_end, "cycle": cycle, "toll": toll}
ATTACKS = ON_RATINGS | ON_ROUTES
