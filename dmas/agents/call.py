"""One question on its way to one agent, within its call's bounds. It always ends in an `Exchange`."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from dmas.agents.agent import Agent
from dmas.agents.budget import Bounds, reserving
from dmas.agents.purchase import Purchase
from dmas.protocol import events
from dmas.protocol.errors import BudgetExceeded, DmasError, StrangerLimit, describe
from dmas.protocol.events import Party, Transaction
from dmas.protocol.replies import Exchange, Request
from dmas.protocol.trace import Listener
from dmas.settlement.interface import Accept, Buyer
from dmas.settlement.records import UNPROMISED


@dataclass(frozen=True)
class Question:
    """What all the exchanges of one `ask`, `discover` or `solve` have in common."""

    request: Request
    bounds: Bounds
    accept: Accept | None
    parent: str | None  # the exchange whose handler is asking, for a subcontract
    hops: int
    shares_context: bool  # none was given, so each seller gets its share of the conversation
    shares_budget: bool  # it was given as an object, so other calls may draw on it
    listener: Listener | None = None
    key: Any = None  # the `Key` of `keys.py`, if the call has an idempotency key
    search: str = ""  # under a key, the slot of the search that is asking

    async def choose(self, what: str, choose: Callable[[], Awaitable[Sequence[str]]]) -> Sequence[str]:
        """A plan, or whom to ask. Under a key it is chosen once, and `what` tells one search's choices apart."""
        return await (self.key.choice(f"{self.search} {what}".strip(), choose) if self.key else choose())


class Call:
    """Runs in a task of the buyer's, so that a paid exchange finishes even if its caller is cancelled.

    `begin` builds the purchase. `referrers` led to it in a search, the nearest first. `learn` hears how it ended.
    """

    def __init__(
        self,
        proxy: Agent[Buyer],
        begin: Callable[[str, Question], Awaitable[Purchase]],
        did: str,
        question: Question,
        referrers: Sequence[str],
        learn: Callable[[str, Exchange, Sequence[str]], Awaitable[None]] | None,
    ) -> None:
        self._proxy, self._begin, self._did, self._question = proxy, begin, did, question
        self._referrers, self._learn = referrers, learn
        self.purchase: Purchase | None = None
        self.task = proxy.tasks.start(self._run(), detached=True)

    async def result(self) -> Exchange:
        """How it ended."""
        await asyncio.wait([self.task])
        ended = self._not_started(None) if self.task.cancelled() else self.task.result()
        return replace(ended, depth=len(self._referrers), referrer=next(iter(self._referrers), None))

    def interrupt(self) -> None:
        """Walk away, unless the fee is already promised."""
        if self.purchase is None or self.purchase.record.stage in UNPROMISED:
            self.task.cancel()

    async def _run(self) -> Exchange:
        key, purchase = self._question.key, None
        slot = key.slot(self._question.search, self._did) if key else ""
        try:
            if not (key and (ended := await key.recall(slot))):
                purchase = self.purchase = await self._begin(self._did, self._question)
                if key:
                    key.note(slot, purchase.record.id)
                is_own = purchase.service.did in self._proxy.directory.own
                ended = (await purchase.run()).exchange if is_own else await self._buy_from_stranger(purchase)
        except (DmasError, asyncio.CancelledError) as caught:
            error = caught if isinstance(caught, DmasError) else None
            if purchase is None:
                ended = self._not_started(error)
            else:
                ended = purchase.end(error) if purchase.has_caller else purchase.exchange(error)
        if key and isinstance(ended.error, StrangerLimit):
            key.reuse(self._question.search, self._did)
        if self._learn:
            await self._learn(self._question.request.text, ended, self._referrers)
        return ended

    async def _buy_from_stranger(self, purchase: Purchase) -> Exchange:
        """The most gas that it could take is set aside. That stays spent unless the exchange is known to be over."""
        budgets, deposits = self._question.bounds.stranger_gas, self._question.bounds.deposits
        usual = purchase.payload.fee_cap * self._proxy.limits.channel_fees
        purchase.record.deposit_cap = min(usual, *(each.left for each in (deposits, *purchase.budgets)))
        deposits.release(0, purchase.record.deposit_cap)
        spent = most = await purchase.side.most_gas(purchase.service)
        async with reserving(budgets, most, purchase.service.name, StrangerLimit):
            try:
                self._question.bounds.require_time(purchase.service.name)
                return (await purchase.run()).exchange
            except BudgetExceeded:
                spent = 0
                raise
            finally:
                sent = [e for e in purchase.events if isinstance(e, Transaction) and e.actor == self._proxy.party]
                for budget in budgets:
                    budget.release(0, sum(each.gas for each in sent) if sent and not purchase.fee else spent)

    def _not_started(self, error: DmasError | None) -> Exchange:
        proxy, profile = self._proxy, self._proxy.directory.lookup(self._did)
        service = profile.party if profile else Party(self._did, self._did[:80])
        outcome: events.Outcome = "failed" if error else "interrupted"
        with proxy.trace.acting(proxy.party, listener=self._question.listener) as scope:
            scope.emit(
                events.ExchangeEnded, service=service, outcome=outcome, fee=0, summary=describe(error) if error else ""
            )
        return Exchange(None, service.name, service.did, outcome, error=error)
