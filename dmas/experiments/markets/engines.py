"""The two ways to carry out a market's trades: real agents on the embedded EVM, or accounts alone.

With no stake, trades settle as in the paper. With one, they are under warranty, and each is settled before the next.
"""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import lru_cache, partial
from random import Random
from types import SimpleNamespace
from typing import Any, NamedTuple

from dmas.agents.experience import Experience
from dmas.agents.judgement import TrustPolicy
from dmas.chain.nodes.embedded import BASE_FEE
from dmas.discovery.guarded import follow_referral
from dmas.discovery.search import Candidate, Search, Strategy
from dmas.discovery.strategies import dfs
from dmas.discovery.termination import Stop, after
from dmas.experiments.markets.outcome import Trade
from dmas.protocol.capability import Capability, Profile
from dmas.protocol.events import Outcome, Party, Transaction
from dmas.protocol.replies import Answer, Exchange, Referral, Reply
from dmas.protocol.trace import Scope, Trace
from dmas.trust.choosing import checked_score
from dmas.trust.model import DAY, Model, Rating
from dmas.world import World

GOOD, POOR, WRONG = Answer("good"), Answer("poor"), Answer("wrong")  # the judge refuses only the last

_QUESTION = "a question"
_COSTS = 140_000 * BASE_FEE  # what Warranty.sol counts as a buyer's costs of winning a challenge

# Measured by `Evm`. A test measures them again. An exchange has the buyer's gas and then the seller's.
_PAPER_GAS = {"buyer": 107_600, "seller": 109_900, "set fee": 67_700, "withdraw": 36_400, "unstake": 0}
_WARRANTY_GAS = _PAPER_GAS | {"seller": 163_200, "unstake": 87_400, "be repaid": 64_200, "top up": 34_500}
_PAPER_EXCHANGES = {"answer": (192_900, 42_100), "referral": (124_700, 42_100), "decline": (57_200, 41_800)}
_WARRANTY_EXCHANGES = {"answer": (245_000, 44_800), "challenge": (383_600, 44_800)}
_FROM_ZERO = 17_100  # more gas, to change a balance that was zero


class Errand(NamedTuple):
    """One buyer's request in one round."""

    round: int
    buyer: str
    topic: int
    offers: Sequence[str] = ()  # the topic's sellers, in a random order
    luck: float = 0  # an answer is good if this is below its seller's chance
    misjudges: bool = False
    tops_up: bool = False  # a cheat replaces at once what it loses of its stake


@dataclass
class Grapevine:
    """The trust model that all buyers share. It tells `model` of a round's ratings when that round is over.

    Real buyers keep their ratings of routers private, so `model` knows a router by another name for each buyer.
    With no model, scores are the `oracle`'s, or else all alike.
    """

    model: Model | None
    oracle: Callable[[str, str], float] | None
    routers: set[str]
    names: dict[str, str] = field(default_factory=dict)  # by DID, on the EVM
    heard: list[Rating] = field(default_factory=list)
    now: int = 0

    def follow(self, viewer: str, others: Iterable[str]) -> None:
        if self.model is not None and others:
            self.model.follow(viewer, others)

    def observe(self, rating: Rating) -> None:
        if self.names:
            rating = Rating(self.names[rating.rater], self.names[rating.subject], rating.stars, self.now)
        self.heard.append(rating)

    def score(self, viewer: str, subject: str, now: float = 0) -> float:
        if self.names:
            viewer, subject = self.names.get(viewer, viewer), self.names.get(subject, subject)
        if self.model is None:
            return self.oracle(viewer, subject) if self.oracle else 0.5
        known_as = f"{subject} to {viewer}" if subject in self.routers else subject
        return checked_score(self.model, viewer, known_as, self.now)

    def spread(self, draws: Random) -> list[Rating]:
        """End a round, and give its public ratings."""
        draws.shuffle(heard := self.heard)
        for rating in heard if self.model is not None else ():
            if rating.subject in self.routers:
                rating = Rating(rating.rater, f"{rating.subject} to {rating.rater}", rating.stars, rating.time)
            self.model.observe(rating)  # type: ignore[union-attr]
        self.heard, self.now = [], self.now + DAY
        return [rating for rating in heard if rating.subject not in self.routers]


class Terms(NamedTuple):
    """What an engine needs of its market. `reply` gives an agent's reply to a request, and the effort behind it."""

    grapevine: Grapevine
    fees: dict[str, int]
    reply: Callable[[Errand, str], tuple[Reply, float]]
    value: int
    stake: int
    seed: int

    @property
    def stop(self) -> Stop:
        return after(answers=1) if self.grapevine.routers else after(exchanges=1)


class _Visit(NamedTuple):
    """An exchange of `Accounts`, as a search awaits it."""

    result: Callable[[], Coroutine[Any, Any, Exchange]]
    interrupt: Callable[[], None] = lambda: None


class Accounts:
    """Charges gas from a table. Its buyers search and choose with the same code as real ones."""

    def __init__(self, terms: Terms) -> None:
        self._terms, self._stop = terms, terms.stop
        self._gas = _WARRANTY_GAS if terms.stake else _PAPER_GAS
        self._exchanges = _WARRANTY_EXCHANGES if terms.stake else _PAPER_EXCHANGES
        self._buyers: dict[str, tuple[Experience, Random]] = {}
        self._stakes: dict[str, int] = {}
        self._lowest: dict[str, int] = {}  # the lowest fee that each agent has been paid
        self._has_burnt = False

    async def join(self, name: str, role: str) -> int:
        """Register an agent, with its stake if it sells. Like `set_fee` and `leave`, this gives the gas."""
        if role == "buyer":
            experience = Experience(name, self._terms.grapevine, self._lookup, self._lowest, self._terms.value)
            self._buyers[name] = experience, Random(f"{self._terms.seed} {name}")
        self._stakes[name] = self._terms.stake
        return self._gas["seller" if name in self._terms.fees else "buyer"]

    async def set_fee(self, name: str) -> int:
        """Publish an agent's new fee."""
        return self._gas["set fee"]

    async def buy(self, errand: Errand, seller: str, rating: Rating | None = None) -> Trade:
        """One exchange with a seller, and its rating. A fake's `rating` is settled beforehand."""
        trade, grapevine = self._trade(errand, seller, rating.stars if rating else 0)[0], self._terms.grapevine
        grapevine.observe(rating or Rating(errand.buyer, seller, trade.stars, grapevine.now))
        return trade

    async def search(self, errand: Errand, start: Sequence[str], strategy: Strategy) -> list[Trade]:
        """A buyer's search for an answer, with the ratings that follow from it."""
        (experience, lots), grapevine, trades = self._buyers[errand.buyer], self._terms.grapevine, []
        standing = experience.standings(grapevine.now)

        async def visit(candidate: Candidate) -> Exchange:
            trade, reply = self._trade(errand, name := candidate.did)
            trades.append(trade)
            await asyncio.sleep(0)  # a strategy's other visits start before this one ends
            if trade.stars:
                referrers = [referrer.did for referrer in candidate.ancestors()]
                grapevine.heard += experience.rate(name, "answer", referrers, trade.stars, grapevine.now)
            record = SimpleNamespace(cost=trade.fee, held=0, cheat="")
            return Exchange(name, name, name, trade.outcome, reply, depth=candidate.depth, record=record)

        async def follow(router: Candidate, referred: list[Candidate]) -> list[Candidate]:
            by_name = {candidate.did: candidate for candidate in referred}
            return [by_name[name] for name in follow_referral(referred, standing, lots)]

        found = await Search(
            _QUESTION,
            sorted(start, key=lambda name: standing(name).rank),
            com=lambda candidate: _Visit(partial(visit, candidate)),
            lookup=self._lookup,
            stop=self._stop,
            scope=Scope(Trace(float, keep=0), Party(errand.buyer, errand.buyer)),
            follow=follow,
            score=lambda name: standing(name).score,
        ).run(strategy)
        for exchange in experience.dead_ends(found.exchanges, standing):
            grapevine.heard += experience.rate(exchange.did, "referral", (), 1, grapevine.now)
        return trades

    async def leave(self, seller: str) -> int:
        """Collect a seller's fees and what is left of its stake."""
        return (seller in self._lowest) * self._gas["withdraw"] + bool(self._stakes[seller]) * self._gas["unstake"]

    def stake_of(self, seller: str) -> int:
        """In wei."""
        return self._stakes[seller]

    def _lookup(self, name: str) -> Profile | None:
        return _profile(name, self._terms.fees[name]) if name in self._terms.fees else None

    def _trade(self, errand: Errand, seller: str, stars: int = 0) -> tuple[Trade, Reply]:
        (reply, effort), fee = self._terms.reply(errand, seller), self._terms.fees[seller]
        outcome = _outcome(reply)
        facts = errand.round, errand.buyer, seller, outcome, fee * (outcome != "decline"), effort, reply is GOOD
        if reply is WRONG:
            return Trade(*facts, 1, *self._challenge(seller, fee, errand.tops_up)), reply
        buyer_gas, seller_gas = self._exchanges[outcome]
        if outcome != "decline":
            buyer_gas += (seller not in self._lowest) * _FROM_ZERO
            self._lowest[seller] = min(fee, self._lowest.get(seller, fee))
        if outcome == "answer" and not stars:
            stars = 5 if (reply is GOOD) != errand.misjudges else 1
        return Trade(*facts, stars, buyer_gas, seller_gas), reply

    def _challenge(self, seller: str, fee: int, tops_up: bool) -> tuple[int, int, bool, int, int]:
        """The last five fields of a trade, as `Stakes.slash` reckons them."""
        slashed = min(self._stakes[seller], fee + 2 * _COSTS)
        repaid, (buyer_gas, seller_gas) = min(_COSTS, slashed // 2), self._exchanges["challenge"]
        if slashed:
            buyer_gas += bool(repaid) * self._gas["be repaid"] + (not self._has_burnt) * _FROM_ZERO
            self._has_burnt = True
        if slashed and tops_up:
            seller_gas += self._gas["top up"] + (slashed == self._stakes[seller]) * _FROM_ZERO
        else:
            self._stakes[seller] -= slashed
        return buyer_gas, seller_gas, True, slashed, repaid


class Evm:
    """Every party is an agent of `world`. Honest buyers have `trust=`, and search, grade and rate by themselves."""

    _errand: Errand
    _reader: str  # any honest buyer

    def __init__(self, world: World, terms: Terms) -> None:
        self._world, self._terms = world, terms
        self._judging: dict[str, Any] = {"accept": lambda answer: answer != WRONG} if terms.stake else {}

    async def join(self, name: str, role: str) -> int:
        terms, judges = self._terms, [self._world["judge"]] if self._terms.stake else []
        if name in terms.fees:
            handler = partial(self._handle, name)
            await self._world.add_service(name, handler, fee=terms.fees[name], judge=next(iter(judges), None))
            await self._deposit(name, terms.stake)
        else:
            policy = TrustPolicy(terms.grapevine, grade=self._grade, seed=terms.seed, value=terms.value)
            trust = policy if role == "buyer" else None
            self._reader = name if trust else self._reader
            await self._world.add_proxy(name, share=lambda turns: (), judges=judges, trust=trust)
        terms.grapevine.names[self._world[name].did] = name
        return self._gas()[name]

    async def set_fee(self, name: str) -> int:
        await self._world[name].update(fee=self._terms.fees[name])
        return self._gas()[name]

    async def buy(self, errand: Errand, seller: str, rating: Rating | None = None) -> Trade:
        return (await self.search(errand, [seller], dfs, rating))[0]

    async def search(
        self, errand: Errand, start: Sequence[str], strategy: Strategy, rating: Rating | None = None
    ) -> list[Trade]:
        self._errand, world, terms = errand, self._world, self._terms
        buyer, budget = world[errand.buyer], terms.value * len(terms.fees)
        stakes = {name: self.stake_of(name) for name in start}
        await self._fund(errand.buyer, budget)
        options = {"start": [world[name] for name in start], "strategy": strategy, "stop": terms.stop, **self._judging}
        found = await buyer.discover(_QUESTION, budget=budget, **options)
        if rating:
            await buyer.rate(found.exchanges[0], rating.stars)
        await world[self._reader].judgement.score(buyer)  # so that the shared model hears of that rating now
        trades = [await self._settled(exchange, stakes.get(exchange.agent, 0)) for exchange in found.exchanges]
        gas = self._gas()
        shares = [
            sum(t.gas for t in each.events if isinstance(t, Transaction) and t.actor == buyer.party)
            for each in found.exchanges
        ]
        rest = (gas[errand.buyer] - sum(shares)) // max(1, sum(trade.stars > 0 for trade in trades))  # for each rating
        return [
            trade._replace(buyer_gas=share + rest * (trade.stars > 0), seller_gas=gas[trade.seller])
            for trade, share in zip(trades, shares, strict=True)
        ]

    async def leave(self, seller: str) -> int:
        service, chain = self._world[seller], self._world.chain
        if self.stake_of(seller):
            await chain.skip(await service.unstake() - int(chain.now()) + 1)
        await service.withdraw()
        return self._gas()[seller]

    def stake_of(self, seller: str) -> int:
        return self._world.stake_of(self._world[seller])

    async def _settled(self, exchange: Exchange, stake: int) -> Trade:
        """Release a warranty's fee or take it back, and say what came of the exchange."""
        errand, seller, world = self._errand, exchange.agent, self._world
        buyer, fee, slashed, repaid = world[errand.buyer], exchange.fee, 0, 0
        if exchange.error and not exchange.challenged:
            raise exchange.error
        if exchange.challenged:
            await world.chain.skip(world.contracts.escrow_window)
        if self._terms.stake:
            await buyer.upkeep(settling=True)
        if exchange.challenged:
            fee, slashed = self._terms.fees[seller], stake - self.stake_of(seller)
            repaid = await world.contracts.stakes.read("owed", buyer.address)
            await buyer.withdraw()
            await self._deposit(seller, slashed * errand.tops_up)
        outcome, effort = _outcome(exchange.reply or WRONG), self._terms.reply(errand, seller)[1]
        stars = world.contracts.ratings.stars[world[seller].address][buyer.address][-1] if outcome == "answer" else 0
        facts = errand.round, errand.buyer, seller, outcome, fee, effort, exchange.reply == GOOD, stars
        return Trade(*facts, 0, 0, exchange.challenged, slashed, repaid)

    async def _deposit(self, seller: str, wei: int) -> None:
        if wei:
            await self._fund(seller, wei)
            await self._world[seller].stake(wei)

    async def _fund(self, name: str, wei: int) -> None:
        """So that nobody runs dry."""
        agent = self._world[name]
        await self._world.chain.set_balance(agent.account.address, await agent.balance() + wei)

    async def _handle(self, name: str, request: object) -> Reply:
        reply, _ = self._terms.reply(self._errand, name)
        return Referral([self._world[each] for each in reply.dids]) if isinstance(reply, Referral) else reply

    async def _grade(self, question: str, answer: str) -> bool:
        return (answer == GOOD.text) != self._errand.misjudges

    def _gas(self) -> Counter[str]:
        """Each party's, since the last call."""
        events, gas = self._world.chain.trace.events, Counter[str]()
        while events:
            if isinstance(event := events.popleft(), Transaction):
                gas[event.actor.name] += event.gas
        return gas


def _outcome(reply: Reply) -> Outcome:
    return "answer" if isinstance(reply, Answer) else "referral" if isinstance(reply, Referral) else "decline"


@lru_cache(4_096)
def _profile(name: str, fee: int) -> Profile:
    return Profile(name, "", "", b"", Capability(name=name, fee=fee, settlements=("paper",)), name)


@asynccontextmanager
async def started(engine: str, terms: Terms) -> AsyncIterator[Accounts | Evm]:
    """The engine of this name, for the length of one market."""
    if engine == "accounts":
        yield Accounts(terms)
        return
    async with await World.create(settlement="warranty" if terms.stake else "paper") as world:
        await world._upkeep.stop()  # or the machine's speed would decide who sends which transaction
        if terms.stake:
            await world.add_arbiter("judge", lambda question, answer: answer != WRONG.text)
        yield Evm(world, terms)
