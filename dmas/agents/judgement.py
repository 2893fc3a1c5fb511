"""A buyer's use of a trust model: it learns from each exchange, and chooses at each hop. This is beyond the paper."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from random import Random
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field

from dmas.agents.agent import log
from dmas.agents.call import Question
from dmas.agents.experience import CUTOFF, Ending, Experience, ending_of
from dmas.agents.feed import Feed
from dmas.chain.deployment import Contracts
from dmas.discovery import guarded
from dmas.discovery.search import Candidate, Discovery
from dmas.discovery.selection import Selector
from dmas.protocol import model as stored
from dmas.protocol.capability import Profile
from dmas.protocol.errors import ChainError, InputError, Reverted, describe
from dmas.protocol.ids import AgentRef, address_of, bytes_of, did_of, keccak, make_did
from dmas.protocol.limits import require_wei
from dmas.protocol.replies import Answer, Exchange, Reply
from dmas.storage.journal import FOREVER
from dmas.trust.choosing import fresh
from dmas.trust.model import DAY, Explanation, Model, Rating, require_share

if TYPE_CHECKING:
    from dmas.agents.proxy import ProxyAgent

Grade = Callable[[str, str], int | Awaitable[int | None] | None]
"""Given a question and its answer, returns 1 to 5 stars, True for 5, False for 1, or None for no opinion."""

_UNRATED_SECONDS = 30 * DAY  # how long an outcome without stars is kept
_TICK_SECONDS = 0.001

_Time = Annotated[float, Field(allow_inf_nan=False)]


@dataclass(frozen=True)
class TrustPolicy:
    """A value for `add_proxy(trust=...)`: a trust model or its name, and how the buyer uses it.

    It `follows` other buyers. `grade(question, answer)` gives stars, True, False or None; with it, ratings also go on
    the chain unless `publish` is False. An agent that scores under `cutoff` times a stranger's score is not chosen.
    `seed`, by default the world's, fixes ties. `value` is the wei that a good answer is worth, to weigh fees against.
    """

    model: Any = "personal"
    follows: Iterable[AgentRef] = ()
    grade: Grade | None = None
    publish: bool = True
    cutoff: float = CUTOFF
    seed: int | None = None
    value: int | None = None

    def __post_init__(self) -> None:
        if isinstance(self.follows, str) or not isinstance(self.follows, Iterable):
            raise InputError(f"follows is a list of proxy agents or their DIDs, not {self.follows!r}")
        object.__setattr__(self, "follows", tuple(map(did_of, self.follows)))
        if self.grade is not None and not callable(self.grade):
            raise InputError(f"grade is a function of a question and an answer, not {self.grade!r}")
        require_share("cutoff", self.cutoff)
        if self.value is not None and not require_wei("value", self.value):
            raise InputError("value is what a good answer is worth, so it is at least 1 wei")


async def policy_for(trust: Any, contracts: Contracts) -> TrustPolicy:
    """With a model that is ready for use, and DIDs as the chain spells them. A user's own model is never copied."""
    policy = trust if isinstance(trust, TrustPolicy) else TrustPolicy(trust)
    ready = isinstance(policy.model, Model) and not isinstance(policy.model, type)
    follows = [await _spelt(agent, contracts) for agent in policy.follows]
    return replace(policy, model=policy.model if ready else fresh(policy.model), follows=follows)


class Mark(stored.Model):
    """Stars that the buyer gave."""

    stars: int = Field(ge=1, le=5)
    time: _Time


class Outcome(stored.Model):
    """One exchange. `referrers` led to `agent`, the nearest first. A model cannot unlearn, so every mark is kept."""

    version: Literal[1] = 1
    exchange: stored.Hash
    agent: str
    referrers: tuple[str, ...] = ()
    ending: Ending
    time: _Time
    marks: tuple[Mark, ...] = ()


class Judgement:
    """What one buyer makes of other agents: `proxy.judgement`. `model` is its trust model."""

    def __init__(self, proxy: "ProxyAgent", policy: TrustPolicy, feed: Feed) -> None:
        self.model: Model = policy.model
        self._proxy, self._policy, self._feed, self._last_time = proxy, policy, feed, 0.0
        lookup, follows = proxy.directory.lookup, list(map(did_of, policy.follows))
        self._experience = Experience(proxy.did, self.model, lookup, feed.lowest, policy.value, policy.cutoff)
        seed = proxy.chain.seed if policy.seed is None else policy.seed
        self._lots = Random(None if seed is None else f"{seed} {proxy.name}")
        for outcome in proxy.journal.entries("outcome", Outcome):
            self._take(outcome, outcome.marks)
            if fee := feed.committed_fee(outcome.exchange):
                feed.note_fee(outcome.agent, fee)
        feed.know([proxy.did, *follows])
        feed.judges[proxy.did] = proxy.resources.judges
        if follows:
            self.model.follow(proxy.did, follows)

    def __repr__(self) -> str:
        return f"Judgement({self._proxy.name!r}, {type(self.model).__name__})"

    async def score(self, agent: AgentRef) -> float:
        """How far the buyer trusts an agent now, from 0 to 1."""
        did = await _spelt(agent, self._proxy.contracts)
        await self._proxy.chain.watcher.sync()
        return (await self.scorer())(did)

    async def explain(self, agent: AgentRef) -> Explanation:
        """Whose word counted in that score, by name, and how much."""
        if not (explain := getattr(self.model, "explain", None)):
            raise InputError(f"{type(self.model).__name__} has no method explain(viewer, subject, now)")
        await self.score(agent)
        proxy = self._proxy
        told: Explanation = explain(proxy.did, await _spelt(agent, proxy.contracts), proxy.chain.now())
        names = [getattr(proxy.directory.lookup(voice.who), "name", voice.who) for voice in told.voices]
        return replace(told, voices=tuple(v._replace(who=name) for v, name in zip(told.voices, names, strict=True)))

    async def note(self, bought: Reply | Exchange, stars: int) -> None:
        """Give 1 to 5 stars in private: to the agent behind an exchange, and to the routers that led to it."""
        exchange = bought if isinstance(bought, Exchange) else bought.exchange
        if (outcome := self._kept(exchange)) is None:
            self._proxy.record_of(exchange)  # raises, unless it was bought step by step or before there was a model
            outcome = self._outcome(exchange, ())
        rating = Rating(self._proxy.did, exchange.did, stars, self._stamp())
        is_new = rating.stars not in [mark.stars for mark in outcome.marks]
        self._keep(outcome, (Mark(stars=rating.stars, time=rating.time),) if is_new else ())
        await self._feed.catch_up()

    async def publish(self, bought: Reply | Exchange, stars: int) -> bool:
        """Put stars on the chain. False if it allows no rating of this exchange."""
        try:
            if (record := self._proxy.record_of(bought)).commitment is None:
                return False
            await self._proxy.side(record.settlement).rate(record, stars)
        except (InputError, Reverted) as refusal:
            log.info("The rating by %s stays private: %s", self._proxy.name, describe(refusal))
            return False
        return True

    async def learn(self, question: str, exchange: Exchange, referrers: Sequence[str] = ()) -> None:
        """Take note of an exchange that has ended, and rate it if it can be rated."""
        if exchange.outcome == "interrupted" or not (exchange.id or self._proxy.directory.lookup(exchange.did)):
            return
        with self._forgiving(exchange.agent):
            earlier, outcome = self._kept(exchange), self._outcome(exchange, referrers)
            if earlier and exchange.id and earlier.ending == outcome.ending:  # a repeated call under a key
                return
            if earlier:  # its key came late
                outcome = outcome.but(referrers=earlier.referrers, marks=earlier.marks)
            self._keep(outcome)
            if outcome.ending in ("answer", "referral"):
                self._feed.note_fee(exchange.did, exchange.fee)
            if (stars := 1 if outcome.ending == "cheat" else await self._stars(question, exchange)) is not None:
                await self.note(exchange, stars)
                if self._policy.grade and self._policy.publish:
                    await self.publish(exchange, stars)

    async def review(self, found: Discovery) -> None:
        """After a search, give 1 star to each router that took a fee for a referral that led nowhere."""
        with self._forgiving("a router"):
            for exchange in self._experience.dead_ends(found.exchanges, await self._standings()):
                await self.note(exchange, 1)

    async def scorer(self) -> Callable[[str], float]:
        """A function from a DID to its score now."""
        standing = await self._standings()
        return lambda did: standing(did).score

    async def first_select(self, selector: Selector, text: str, agents: Sequence[Profile]) -> list[str]:
        """The DIDs to start a search from."""
        return await guarded.first_select(selector, text, agents, await self._standings(), self._lots)

    async def in_order(self, named: Sequence[str]) -> list[str]:
        """Agents that the user named, the most trusted first. None is cut off."""
        standing, lookup = await self._standings(), self._proxy.directory.lookup
        dids = [getattr(lookup(did), "did", did) for did in named]
        return sorted(dids, key=lambda did: standing(did).rank)

    async def follow_referral(
        self, question: Question, router: Candidate, referred: list[Candidate]
    ) -> list[Candidate]:
        """Which of a referral's agents to ask, and in what order. Under a key, a repeated call keeps that order."""

        async def choose() -> list[str]:
            return guarded.follow_referral(referred, await self._standings(), self._lots)

        by_did = {candidate.did: candidate for candidate in referred}
        chosen = await question.choose(router.did, choose)
        return [by_did[did] for did in chosen if did in by_did]

    def prune(self) -> None:
        """Forget old outcomes that were never rated."""
        journal, latest = self._proxy.journal, self._experience.latest
        for outcome in journal.expired("outcome", Outcome, self._proxy.chain.now()):
            journal.delete("outcome", outcome.exchange)
            if latest.get(outcome.agent) == (outcome.time, outcome.ending):
                del latest[outcome.agent]

    @contextmanager
    def _forgiving(self, agent: str) -> Iterator[None]:
        """The answer may have been paid for, so nothing that goes wrong with its rating reaches the caller."""
        try:
            yield
        except Exception as error:
            trace = not isinstance(error, InputError | ChainError)
            log.warning("%s could not rate %s: %s", self._proxy.name, agent, describe(error), exc_info=trace)

    def _stamp(self) -> float:
        """A time after all earlier ones. Chain time can step back a little, when a block corrects it."""
        self._last_time = max(self._proxy.chain.now(), self._last_time + _TICK_SECONDS)
        return self._last_time

    def _outcome(self, exchange: Exchange, referrers: Sequence[str]) -> Outcome:
        ending, now = ending_of(exchange), self._stamp()
        return Outcome(exchange=_key(exchange), agent=exchange.did, referrers=tuple(referrers), ending=ending, time=now)

    def _kept(self, exchange: Exchange) -> Outcome | None:
        return self._proxy.journal.get("outcome", _key(exchange), Outcome)

    def _keep(self, outcome: Outcome, new: tuple[Mark, ...] = ()) -> None:
        outcome = outcome.but(marks=outcome.marks + new)
        keep_until = FOREVER if outcome.marks else outcome.time + _UNRATED_SECONDS
        self._proxy.journal.put("outcome", outcome.exchange, outcome, keep_until)
        self._take(outcome, new)

    def _take(self, outcome: Outcome, marks: tuple[Mark, ...]) -> None:
        self._last_time = max(self._last_time, outcome.time, *(mark.time for mark in marks))
        latest, ended = self._experience.latest, (outcome.time, outcome.ending)
        latest[outcome.agent] = max(ended, latest.get(outcome.agent, ended))
        for mark in marks:
            for rating in self._experience.rate(outcome.agent, ended[1], outcome.referrers, mark.stars, mark.time):
                self._feed.add(outcome.exchange, rating)

    async def _stars(self, question: str, exchange: Exchange) -> Any:
        """That an answer came says nothing of its worth, so only `grade` rates it."""
        if not (isinstance(exchange.reply, Answer) and self._policy.grade):
            return None
        async with asyncio.timeout(self._proxy.limits.handler_timeout):
            verdict = await self._proxy.clock.call(self._policy.grade, question, exchange.reply.text)
        is_yes_or_no = type(verdict).__name__ in ("bool", "bool_")  # NumPy's too
        return (5 if verdict else 1) if is_yes_or_no else verdict

    async def _standings(self) -> guarded.Standings:
        await self._feed.catch_up()
        return self._experience.standings(self._proxy.chain.now())


def _key(exchange: Exchange) -> bytes:
    """Exchanges with one agent that never started share an entry."""
    return bytes_of(exchange.id) if exchange.id else keccak(exchange.did.encode())


async def _spelt(agent: AgentRef, contracts: Contracts) -> str:
    return make_did(contracts.chain.id, address_of(await contracts.directory.did_for(agent), contracts.chain.id))
