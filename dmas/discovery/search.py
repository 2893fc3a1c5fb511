"""One discovery in progress: what a strategy works with, and what it leaves behind."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Protocol

from dmas.clock import Tasks
from dmas.discovery.termination import Alarm, Stop
from dmas.protocol import events
from dmas.protocol.capability import Capability, Profile
from dmas.protocol.errors import InputError, ReferralCycle, StrangerLimit
from dmas.protocol.events import Event, Party
from dmas.protocol.limits import MAX_SEARCH_EXCHANGES
from dmas.protocol.replies import Answer, Exchange, Referral
from dmas.protocol.trace import Scope

_IDLE_CALLS = 1_000  # beyond those that passing over each candidate takes


class Call(Protocol):
    """An exchange under way."""

    async def result(self) -> Exchange:
        """Its record. A failure is an outcome, not an exception."""

    def interrupt(self) -> None:
        """Walk away, unless the fee is already promised."""


@dataclass(frozen=True)
class Candidate:
    """An agent that could be asked. `capability` is None if its DID does not resolve.

    `score` is how far the buyer's trust model trusts it, from 0 to 1. With no model, every candidate has 0.5.
    """

    did: str
    name: str
    depth: int = 0
    referrer: "Candidate | None" = field(default=None, repr=False, compare=False)
    capability: Capability | None = field(default=None, repr=False, compare=False)
    score: float = field(default=0.5, repr=False, compare=False)

    @property
    def fee(self) -> int:
        """The advertised fee."""
        return self.capability.fee if self.capability else 0

    @property
    def party(self) -> Party:
        """How events name this agent."""
        return Party(self.did, self.name)

    def ancestors(self) -> Iterator["Candidate"]:
        """The referrer, its referrer, and so on."""
        ancestor = self.referrer
        while ancestor is not None:
            yield ancestor
            ancestor = ancestor.referrer


@dataclass(frozen=True)
class Discovery:
    """A finished search. `answers` is the paper's R; `exchanges` are in starting order.

    `reason` is "stopped" if τ held, and "exhausted" if nobody was left to ask. If a bound cut the search short, it
    starts with "limit", and goes on to name the bound and the way to raise it.
    """

    text: str
    answers: list[Answer]
    exchanges: list[Exchange] = field(repr=False)
    reason: str
    cycles: list[ReferralCycle] = field(repr=False)
    events: tuple[Event, ...] = field(default=(), repr=False)
    consensus: Answer | None = field(default=None, repr=False)  # under `dmas.agreement`, the answer agreed on

    @property
    def spent(self) -> int:
        """Fees paid, in wei. Gas is not part of it, nor a fee that is held until its key comes."""
        return _spent(self.exchanges)

    @property
    def cost(self) -> int:
        """What the buyer has lost in all, in wei: `spent`, and its own gas."""
        return self.spent + sum(exchange.gas_cost for exchange in self.exchanges)

    @property
    def tokens(self) -> int:
        """Tokens that language models read and wrote for it. Agents in other processes do not report theirs."""
        calls = [event for event in self.events if isinstance(event, events.ModelCall)]
        return sum(call.prompt_tokens + call.completion_tokens for call in calls)

    @property
    def visited(self) -> list[str]:
        """The names of the agents that were asked, in order."""
        return [exchange.agent for exchange in self.exchanges]


Strategy = Callable[["Search"], Awaitable[None]]


class Search:
    """Gives a strategy its `start`, Com as `visit`, and τ as `done`, and records what it finds.

    `follow` orders and cuts each referral. `score` gives the trust in a DID.
    """

    def __init__(
        self,
        text: str,
        start: Iterable[str],
        *,
        com: Callable[[Candidate], Call],
        lookup: Callable[[str], Profile | None],
        stop: Stop,
        scope: Scope,
        revisit: bool = False,
        follow: Callable[[Candidate, list[Candidate]], Awaitable[list[Candidate]]] | None = None,
        score: Callable[[str], float] = lambda did: Candidate.score,
    ) -> None:
        self._com, self._lookup, self._stop, self._scope, self._revisit = com, lookup, stop, scope, revisit
        self._follow, self._score = follow, score
        self._idle_calls = self._candidates = 0
        self.text = text
        self.start = [self.candidate(did) for did in start]
        self.limit = ""  # a bound that cut it short, other than one that passed an agent over
        self.passed_over: dict[str, str] = {}  # the bound that each DID did not fit
        self.is_late = False  # the strategy has ended, and what follows it is running
        self._most = MAX_SEARCH_EXCHANGES
        self.answers: list[Answer] = []
        self.started = 0
        self._began = scope.trace.now()
        self._asked: set[str] = set()
        self._waiting: set[Call] = set()
        self._exchanges: dict[int, Exchange] = {}
        self._cycles: list[ReferralCycle] = []
        self._reason: events.Reason | None = None
        self._rule = ""  # the part of τ that held

    @property
    def spent(self) -> int:
        """Fees paid so far, as `Discovery.spent` counts them."""
        return _spent(self._exchanges.values())

    @property
    def seconds(self) -> float:
        """Time since the search began."""
        return self._scope.trace.now() - self._began

    @property
    def exchanges(self) -> list[Exchange]:
        """Those that have ended, in starting order."""
        return [exchange for _, exchange in sorted(self._exchanges.items())]

    async def done(self) -> bool:
        """Whether τ holds. Once it has held, the search stays done."""
        self._require_progress()
        if self._reason is None and (rule := await self._stop.why(self)):
            self._reason, self._rule = "stopped", rule
        if self._reason is None and self.started >= self._most:
            self._reason = "limit"
        return self._reason is not None

    async def visit(self, candidate: Candidate) -> list[Candidate]:
        """Com(u, s). An answer is added to R; a referral's agents are returned; a failure is recorded."""
        if await self.done():
            return []
        referrer = candidate.referrer.party if candidate.referrer else None
        if candidate.did in self._asked and not self._revisit:
            self._scope.emit(events.Skipped, agent=candidate.party, referrer=referrer, cycle=self._cycle(candidate))
            return []
        self._asked.add(candidate.did)
        self._scope.emit(events.Visited, agent=candidate.party, depth=candidate.depth, referrer=referrer)

        exchange = await self._exchange(candidate)
        self.passed_over.pop(candidate.did, None)
        if isinstance(exchange.error, StrangerLimit):
            self.passed_over[candidate.did] = str(exchange.error)
        if isinstance(exchange.reply, Answer):
            self.answers.append(replace(exchange.reply, _exchange=exchange))
        if not isinstance(exchange.reply, Referral):
            return []
        forwarded = [self.candidate(did, candidate) for did in exchange.reply.dids]
        if self._follow:
            forwarded = await self._follow(candidate, forwarded)
        self._scope.emit(events.Referred, agent=candidate.party, candidates=tuple(c.party for c in forwarded))
        return forwarded

    def was_asked(self, did: str) -> bool:
        """Whether this search has visited an agent."""
        return did in self._asked

    def candidate(self, did: str, referrer: Candidate | None = None) -> Candidate:
        """Any agent, in the form that `visit` takes."""
        self._candidates += 1
        depth = referrer.depth + 1 if referrer else 0
        if profile := self._lookup(did):
            return Candidate(profile.did, profile.name, depth, referrer, profile.capability, self._score(profile.did))
        return Candidate(did, did[:80], depth, referrer, score=self._score(did))

    async def run(self, strategy: Strategy, then: Strategy | None = None) -> Discovery:
        """Let `strategy` work until it returns. `then` follows it, unless it has chosen to leave some of `start`."""
        name = getattr(strategy, "__name__", type(strategy).__name__)
        self._scope.emit(events.SearchStarted, strategy=name, candidates=tuple(c.party for c in self.start))
        alarms = Tasks()
        for alarm in self._stop.alarms:
            alarms.start(self._watch(alarm))
        try:
            if not inspect.isawaitable(searching := strategy(self)):
                raise InputError(f"write the strategy {name} with `async def`, and await search.visit and search.done")
            await searching
            if then and (self._reason == "limit" or all(candidate.did in self._asked for candidate in self.start)):
                if self._reason == "limit":  # referrals to nobody must not use up the exchanges of what follows
                    self._reason, self._most, self.limit = None, 2 * self._most, f"it made {self._most:,} exchanges"
                self.is_late, self._asked = True, self._asked - self.passed_over.keys()
                if not await self.done():
                    await then(self)
        finally:
            self._interrupt()
            await alarms.finish()
        bounds = next(iter(self.passed_over.values()), ""), self.limit
        limit = "" if self._reason else "; and ".join(filter(None, bounds))
        ending = self._reason or ("limit" if limit else "exhausted")
        self._scope.emit(events.SearchEnded, reason=ending, rule=self._rule or limit)
        consensus = await self._stop.consensus(self) if self._stop.consensus else None
        reason = f"limit: {limit}" if limit else ending
        return Discovery(self.text, self.answers, self.exchanges, reason, self._cycles, consensus=consensus)

    def _require_progress(self) -> None:
        """A repeated visit waits for nothing, so a loop of them would freeze every agent in the process."""
        self._idle_calls += 1
        allowed = _IDLE_CALLS + 2 * self._candidates
        if self._idle_calls == allowed:  # a strategy that only waits lets this run in time
            asyncio.get_running_loop().call_soon(setattr, self, "_idle_calls", 0)
        if self._idle_calls > 2 * allowed:
            raise InputError(
                "the strategy goes round in a loop that asks nobody new; "
                "pop each candidate off its stack or queue when you visit it, and stop once search.done() is true"
            )

    async def _exchange(self, candidate: Candidate) -> Exchange:
        place, call = self.started, self._com(candidate)
        self.started, self._idle_calls = self.started + 1, 0
        self._waiting.add(call)
        exchange = await call.result()  # if this is cancelled, the call stays listed and `run` interrupts it
        self._waiting.discard(call)
        self._exchanges[place] = exchange
        return exchange

    async def _watch(self, alarm: Alarm) -> None:
        await alarm(self)
        if rule := await self._stop.why(self):
            self._reason, self._rule = "stopped", self._rule or rule
            self._interrupt()

    def _interrupt(self) -> None:
        for call in self._waiting:
            call.interrupt()

    def _cycle(self, candidate: Candidate) -> bool:
        path = [candidate.name]
        for ancestor in candidate.ancestors():
            path.append(ancestor.name)
            if ancestor.did == candidate.did:
                self._cycles.append(ReferralCycle(" → ".join(reversed(path))))
                return True
        return False


def _spent(exchanges: Iterable[Exchange]) -> int:
    return sum(exchange.fee - exchange.held for exchange in exchanges)
