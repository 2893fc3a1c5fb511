"""The proxy agent: buys answers for a user. `ask` starts one exchange, which `purchase.py` carries out."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, TypeVar

from eth_account.signers.local import LocalAccount

from dmas.agents.agent import Agent, attempt_all, log
from dmas.agents.books import Books
from dmas.agents.budget import Bounds, Budget
from dmas.agents.call import Call, Question
from dmas.agents.conversation import Share, require_turns
from dmas.agents.purchase import Purchase, new_record
from dmas.clock import resolved
from dmas.discovery.bm25 import Bm25
from dmas.discovery.search import Candidate, Discovery, Search, Strategy
from dmas.discovery.selection import Selector, entry_points, select
from dmas.discovery.strategies import dfs
from dmas.discovery.termination import Predicate, after, as_stop
from dmas.protocol import errors, events
from dmas.protocol.capability import Profile
from dmas.protocol.events import Event
from dmas.protocol.ids import AgentRef, bytes_of
from dmas.protocol.limits import require_text, require_wei
from dmas.protocol.model import require_data
from dmas.protocol.replies import Answer, Exchange, Reply, Request, Turn
from dmas.protocol.trace import Listener, current_scope
from dmas.settlement import how_to_offer
from dmas.settlement.interface import Accept, Buyer, Condition, Locked, Resources, Settlement
from dmas.settlement.records import UNFINISHED, PurchaseRecord
from dmas.storage.journal import FOREVER

if TYPE_CHECKING:
    from dmas.agents.keys import Keys
    from dmas.discovery.plan import Planner
    from dmas.discovery.solving import Solution

T = TypeVar("T")


class ProxyAgent(Agent[Buyer]):
    """Owns the conversation and the wallet."""

    role = "proxies"
    settlement: Settlement
    share: Share | None = None
    accept: Accept | None = None  # for the calls that give none, and after a restart
    judgement: Any = None  # with a trust model, the `Judgement` that chooses by it

    def __init__(self, name: str, resources: Resources) -> None:
        super().__init__(name, resources)
        self._books = Books(resources)
        self.memory, self.recovered = self._books.conversation, self._books.recovered
        self.unfinished: dict[bytes, Purchase] = self._books.unfinished
        self._calls: set[Call] = set()
        self._selector, self._finder = Bm25(), Bm25(top=10)
        self._closed = False

    async def ask(
        self,
        agent: AgentRef,
        text: str,
        *,
        budget: int | Budget | None = None,
        stranger_budget: int | None = None,
        data: Any = None,
        context: Sequence[Turn] | None = None,
        key: str | None = None,
        accept: Accept | None = None,
    ) -> Reply:
        """One exchange. Gives an `Answer`, a `Referral` or a `Decline`; a failure raises. Options are `discover`'s."""
        question = self._question(text, budget, stranger_budget, data, context, accept)
        if key is not None:
            return await self.keys.ask(key, agent, question, self._ask)
        return await self._ask(await self.directory.did_for(agent), question)

    async def _ask(self, did: str, question: Question) -> Reply:
        # A call is a task that does `purchase = await self._begin(did, question)`, and then `await purchase.run()`.
        call = self._call(self._begin, did, question)
        try:
            exchange = await call.result()
        finally:
            call.interrupt()
        if exchange.reply is not None:
            return replace(exchange.reply, _exchange=exchange)
        error = exchange.error or errors.InputError("the world was closed during the exchange")
        error.exchange = exchange
        raise error

    async def _begin(self, did: str, question: Question) -> Purchase:
        """Resolve the seller, and build the payload."""
        self._require_open()
        self.directory.profile(self.address)  # a revoked agent starts nothing
        name, service = self.settlement.name, await self.directory.resolve_did(did)
        if not (offered := service.capability.settlements):
            raise errors.UnsupportedSettlement(f"{service.name} is not a service agent")
        if name not in offered:
            theirs = f"{service.name} settles by {', '.join(offered)}"
            raise errors.UnsupportedSettlement(f"{theirs}, and {self.name} by {name}{how_to_offer(name)}")
        self.has_traded, buyer, request = True, self.side(name), question.request
        if question.shares_context:
            request = replace(request, context=self.memory.shared_with(service.did, self.share))
        record = new_record(buyer, service, buyer.sendable(request), question.hops)
        budgets = question.bounds.on_fees(stranger=service.did not in self.directory.own)
        record.budget = question.bounds.budget.name if question.bounds.budget else ""
        record.has_accept = question.accept is not None
        purchase = self._purchase(record)
        purchase.budgets, purchase.accept, purchase.listener = budgets, question.accept, question.listener
        with self.trace.acting(self.party, purchase.id) as scope:
            scope.emit(events.ExchangeStarted, service=service.party, settlement=name, parent=question.parent)
        return purchase

    async def discover(
        self,
        text: str,
        *,
        start: Iterable[AgentRef] | None = None,
        selector: Selector | None = None,
        strategy: Strategy = dfs,
        stop: Predicate | None = None,
        budget: int | Budget | None = None,
        stranger_budget: int | None = None,
        revisit: bool = False,
        on_event: Listener | None = None,
        data: Any = None,
        context: Sequence[Turn] | None = None,
        key: str | None = None,
        accept: Accept | None = None,
    ) -> Discovery:
        """Follow referrals until `stop` holds or nobody is left to ask.

        FirstSelect is the fixed list `start`, or else what `selector` (by default BM25) picks from the agents that no
        router lists. Given both, the selector picks from `start`. `on_event` is called with each event as it happens.
        `budget` caps the fees, and `stranger_budget` those of agents that this world did not add.
        `data` is JSON that goes with the text. `context` is sent in place of turns from the conversation.
        Calls with the same `key` are paid for once, and a repeated one gets what the first one bought.
        Under `warranty`, an answer is challenged if `accept`, or by default the seller's checker, says no to it.
        """
        question = self._question(text, budget, stranger_budget, data, context, accept)
        search = partial(self._discover, stop=stop, start=start, selector=selector, strategy=strategy)
        return await self._once(key, "discover", question, partial(search, revisit=revisit, on_event=on_event))

    async def _discover(
        self,
        question: Question,
        *,
        stop: Predicate | None,
        start: Iterable[AgentRef] | None = None,
        selector: Selector | None = None,
        strategy: Strategy = dfs,
        revisit: bool = False,
        on_event: Listener | None = None,
    ) -> Discovery:
        if not callable(strategy):
            raise errors.InputError(f"a strategy is a function such as dmas.dfs, not {strategy!r}")
        text, rule, judgement, heard = question.request.text, as_stop(stop), self.judgement, list[Event]()

        def hear(event: Event) -> None:
            heard.append(event)
            if on_event:
                on_event(event)

        async def run(question: Question) -> Discovery:
            def com(to: Candidate) -> Call:
                referrers = [each.did for each in to.ancestors()]
                return self._call(self._begin_unless_cheat, to.did, question if search.is_late else early, referrers)

            with self.trace.acting(self.party, listener=hear, hops=question.hops) as scope:
                first = await question.choose("", lambda: self._first_select(text, start, selector))
                early, then, options = question, None, dict[str, Any](stop=rule, scope=scope, revisit=revisit)
                if judgement:
                    options |= {
                        "follow": partial(judgement.follow_referral, question),
                        "score": await judgement.scorer(),
                    }
                elif start is None and self._meets_strangers():
                    from dmas.agents.strangers import ask_directly

                    early = replace(question, bounds=question.bounds.halved())
                    then = partial(ask_directly, self.directory, selector or self._selector, question)
                search = Search(text, first, com=com, lookup=self.directory.lookup, **options)
                found = await search.run(strategy, then)
                if judgement:
                    await judgement.review(found)
                return replace(found, events=tuple(heard))

        question = replace(question, listener=hear)
        return await (question.key.search(question, run) if question.key else run(question))

    async def _first_select(self, text: str, start: Iterable[AgentRef] | None, selector: Selector | None) -> list[str]:
        agents: Sequence[AgentRef]
        if start is None:
            await self.side(self.settlement.name).read_registry()
            services, selector = self.directory.services(), selector or self._selector
            if self.judgement:  # it sees through listings by itself
                agents = await self._select(selector, text, services)
            elif self._meets_strangers():
                from dmas.agents.strangers import first_select

                agents = await first_select(self.directory, selector, text)
            else:
                agents = await select(selector, text, entry_points(services))
            return await self.directory.dids_for(agents)
        agents = [start] if isinstance(start, str) or not isinstance(start, Iterable) else list(start)
        if selector is not None:
            agents = await self._select(selector, text, [await self.directory.resolve(agent) for agent in agents])
        dids = await self.directory.dids_for(agents)
        if not all(map(self.directory.lookup, dids)):  # it may have only just registered
            await self.chain.watcher.sync()
        return await self.judgement.in_order(dids) if self.judgement and selector is None else dids

    async def _select(self, selector: Selector, text: str, agents: Sequence[Profile]) -> list[AgentRef]:
        return list(await (self.judgement.first_select if self.judgement else select)(selector, text, agents))

    def _meets_strangers(self) -> bool:
        return any(service.did not in self.directory.own for service in self.directory.services())

    async def _begin_unless_cheat(self, did: str, question: Question) -> Purchase:
        seller = self.directory.lookup(did)
        if seller and seller.did not in self.directory.own and (cheat := self._books.cheat_by(seller.address)):
            raise errors.KnownCheat(f"{seller.name} was passed over, since {cheat}; `ask` still reaches it")
        return await self._begin(did, question)

    async def solve(
        self,
        text: str,
        *,
        planner: "Planner | None" = None,
        stop: Predicate | None = None,
        budget: int | Budget | None = None,
        stranger_budget: int | None = None,
        data: Any = None,
        context: Sequence[Turn] = (),
        key: str | None = None,
        accept: Accept | None = None,
        **options: Any,
    ) -> "Solution":
        """Answer a question in steps, under one budget. By default, what stands in braces is asked first.

        Each step is a `discover` with these options, which stops at the first answer unless `stop` says otherwise.
        """
        from dmas.discovery.plan import braces, read_plan
        from dmas.discovery.solving import carry_out

        if planner is not None and not callable(planner):
            raise errors.InputError(f"a planner is a function from a question to a list of steps, not {planner!r}")
        if isinstance(options.get("start"), Iterator):  # every step reads it
            options["start"] = list(options["start"])
        rule = after(answers=1) if stop is None else as_stop(stop)

        async def steps() -> list[str]:
            with self.trace.acting(self.party):
                return read_plan(await resolved((planner or braces)(text)))

        async def run(question: Question) -> "Solution":
            async def discover(step: str, **options: Any) -> Discovery:
                require_text(step)
                return await self._discover(replace(question, request=replace(question.request, text=step)), **options)

            return await carry_out(text, read_plan(await question.choose("plan", steps)), discover, rule, **options)

        return await self._once(key, "solve", self._question(text, budget, stranger_budget, data, context, accept), run)

    async def prepare(
        self, agent: AgentRef, text: str, *, budget: int | Budget | None = None, data: Any = None
    ) -> Purchase:
        """Build a payload and send nothing, to perform an exchange one step at a time as `Purchase.run` does."""
        question = self._question(text, budget, None, data, None, None, by_hand=True)
        purchase = await self._begin(await self.directory.did_for(agent), question)
        purchase.record.by_hand, purchase.record.deposit_cap = True, question.bounds.deposits.left
        try:
            for each in purchase.budgets:
                each.require(purchase.payload.fee_cap, purchase.service.name)
        except errors.BudgetExceeded as error:
            error.exchange = purchase.end(error)
            raise
        return purchase

    async def search(self, text: str, *, selector: Selector | None = None) -> list[Profile]:
        """The agents that might answer, best first and routers left out. It reads the registry, and costs nothing."""
        require_text(text)
        await self.side(self.settlement.name).read_registry()
        sellers = [agent for agent in self.directory.services() if not agent.capability.children]
        chosen = await self._select(selector or self._finder, text, sellers)
        return [await self.directory.resolve(agent) for agent in chosen]

    async def fetch(self, key: str) -> list[Answer]:
        """The answers that were bought under a key, in starting order. It waits for a call that is still running."""
        return await self.keys.answers(key)

    @cached_property
    def keys(self) -> "Keys":
        """Its idempotency keys."""
        from dmas.agents.keys import Keys

        return Keys(self, self._books, self._purchase)

    @property
    def conversation(self) -> list[Turn]:
        """The paper's Γ(u): the questions that were answered, oldest first."""
        return self.memory.turns

    def forget(self) -> None:
        """Start a new conversation."""
        self.memory.forget()

    def trust(self, condition: Condition) -> None:
        """Trust one more condition, such as a credential that was issued to this agent's DID."""
        self.resources.conditions.append(condition)

    def budget(self, name: str, wei: int) -> Budget:
        """A budget that lives in the journal, so a restart does not refill it. `wei` is its limit from now on."""
        return self._books.budget(name, wei)

    def check_accept(self, accept: Accept | None) -> None:
        """Raise unless its settlement and its judges can work with this `accept`, or without one."""
        self.side(self.settlement.name).check_accept(accept or self.accept)

    async def open_channels(self, agents: Iterable[AgentRef], *, deposit: int | None = None) -> None:
        """Open channels ahead of time, in one transaction. `deposit` is the wei to put into each."""
        self.has_traded, services = True, [await self.directory.resolve(agent) for agent in agents]
        deposit = None if deposit is None else require_wei("the deposit", deposit)
        await self.side(self.settlement.name).open(services, deposit)

    async def rotate_controller(self, account: LocalAccount | None = None) -> None:
        """Sign with another account from now on. It first leaves its channels, which the old one could still spend."""
        self._require_funded(account)
        if running := [call.task for call in self._calls]:  # a channel under notice takes no more vouchers
            await asyncio.wait(running, timeout=self.limits.patience)
        await self.upkeep(settling=True)
        await self.await_deposits()
        await super().rotate_controller(account)

    async def rate(self, bought: Reply | Exchange, stars: int) -> bool:
        """Give the agent behind one of this proxy agent's exchanges 1 to 5 stars, on the chain.

        A trust model learns of it even where the chain allows no rating; then this gives False, in place of an error.
        """
        if self.judgement:
            await self.judgement.note(bought, stars)
            return await self.judgement.publish(bought, stars)
        record = self.record_of(bought)
        await self.side(record.settlement).rate(record, stars)
        return True

    def record_of(self, bought: Reply | Exchange) -> PurchaseRecord:
        """The record of an exchange that ended or was paid for. It holds the request and the key."""
        exchange = bought if isinstance(bought, Exchange) else bought.exchange
        if (record := self._books.get(bytes_of(exchange.id or ""))) is None:
            raise errors.InputError(f"{self.name} has no exchange {exchange.id} in its journal")
        return record

    def _question(
        self,
        text: str,
        budget: int | Budget | None,
        stranger_budget: int | None,
        data: Any,
        context: Sequence[Turn] | None,
        accept: Accept | None,
        by_hand: bool = False,
    ) -> Question:
        self._require_open()
        require_text(text)
        if budget is None and not self.chain.is_development:
            raise errors.InputError("off a development chain, every call needs a budget in wei")
        bounds, scope = Bounds.of(budget, stranger_budget, self.limits), current_scope()
        self._books.require_own(bounds.budget)
        request = Request(text, require_turns(context) if context is not None else (), require_data(data))
        self.side(self.settlement.name).sendable(request)
        if not by_hand:
            self.check_accept(accept)
        parent, hops = (scope.exchange, scope.hops) if scope else (None, 0)
        shares_context = context is None and not hops  # a subcontractor serves many callers
        return Question(
            request, bounds, accept or self.accept, parent, hops, shares_context, isinstance(budget, Budget)
        )

    def _require_open(self) -> None:
        if self._closed:
            raise errors.InputError(f"the world of {self.name} is closed; create a new one")

    async def _once(
        self, key: str | None, verb: str, question: Question, work: Callable[[Question], Coroutine[Any, Any, T]]
    ) -> T:
        return await (work(question) if key is None else self.keys.once(key, [verb], question, work))

    def _call(
        self,
        begin: Callable[[str, Question], Awaitable[Purchase]],
        did: str,
        question: Question,
        referrers: Sequence[str] = (),
    ) -> Call:
        learn = self.judgement.learn if self.judgement else None
        self._calls.add(call := Call(self, begin, did, question, referrers, learn))
        call.task.add_done_callback(lambda _: self._calls.discard(call))
        return call

    def _purchase(self, record: PurchaseRecord) -> Purchase:
        return self.unfinished.get(record.id) or Purchase(
            self, self.side(record.settlement), self._books, record, self.accept
        )

    # Upkeep, and the end.

    async def review(self, early: bool = True) -> None:
        """Check the fees of ended purchases against the chain: those that are due or, if `early`, all."""
        now = self.chain.now()
        due = [exchange for exchange, time in self.resources.reviews.items() if early or now > time]
        for record in filter(None, map(self._books.get, due)):
            with suppress(errors.UnsupportedSettlement):  # one of the user's that it no longer has
                await self._purchase(record).review()

    async def await_deposits(self, passed_over: Sequence[str] = ()) -> None:
        """After it has given notice: sellers that close a channel at once spare it the notice period."""
        for side in self._sides_in_use():
            await side.await_deposits(passed_over)

    async def leave(self) -> list[errors.DmasError]:
        """The last thing before it stops: do what could not be done after its return."""
        async with self.upkeep_lock:
            return await attempt_all(self.name, [purchase.leave() for purchase in self.unfinished.values()])

    async def locked_up(self) -> list[Locked]:
        held = sum(purchase.record.held for purchase in self.unfinished.values() if not purchase.record.request_proof)
        when = f"in {self.contracts.escrow_window} seconds, unless the seller delivers"
        return [Locked(held, "fees and bonds for answers that have not come", when), *await super().locked_up()]

    async def drain(self) -> None:
        """Start nothing new, and finish what must not be lost."""
        self._closed = True
        for call in self._calls:
            call.interrupt()
        await self.tasks.finish(self.limits.response_timeout)

    def _half(self, settlement: Settlement) -> Buyer:
        return settlement.buying(self.resources)

    async def _resume(self) -> None:
        async def resume(record: PurchaseRecord) -> None:
            if record.stage in UNFINISHED:
                await self._purchase(self._books.get(record.id) or record).side.resume(record)
            else:
                self.side(record.settlement)  # it may have something to do when the world settles

        records = self.journal.entries("purchase", PurchaseRecord, kept_until=FOREVER)
        for problem in await attempt_all(self.name, map(resume, records)):
            log.warning("%s cannot resume a purchase: %s", self.name, problem)
        if self.unfinished:
            await self.upkeep()

    def _jobs(self, settling: bool) -> list[Awaitable[Any]]:
        running = {call.purchase for call in self._calls}
        left = [each for each in self.unfinished.values() if not each.has_caller or (settling and each not in running)]
        return [*(self._recover(purchase, settling) for purchase in left), *super()._jobs(settling)]

    async def _recover(self, purchase: Purchase, settling: bool) -> None:
        if (ended := await purchase.resume(settling)) and self.judgement:
            await self.judgement.learn(purchase.payload.text, ended)

    async def _prune(self) -> None:
        if self.judgement:
            self.judgement.prune()
        if "keys" in vars(self):
            self.keys.prune()
        self._books.prune(self.chain.now())
        await self.review(early=False)
