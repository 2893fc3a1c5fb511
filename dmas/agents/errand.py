"""One request on its way to one agent: reserves the fee, runs the purchase, and always ends in an `Exchange`."""

import asyncio
from dataclasses import dataclass
from typing import TYPE_CHECKING

from dmas.agents.budget import Budget
from dmas.agents.purchase import Purchase
from dmas.protocol import events
from dmas.protocol.errors import DmasError, describe
from dmas.protocol.events import Party
from dmas.protocol.replies import Exchange, Request
from dmas.protocol.trace import Listener

if TYPE_CHECKING:
    from dmas.agents.proxy import ProxyAgent


@dataclass(frozen=True)
class Brief:
    """What all the exchanges of one `ask` or `discover` have in common."""

    request: Request
    budget: Budget
    listener: Listener | None
    parent: str | None  # the exchange whose handler is asking, for a subcontract
    hops: int


class Errand:
    """Runs in a task of the proxy agent's, so that a paid exchange finishes even if its caller is cancelled."""

    def __init__(self, proxy: "ProxyAgent", did: str, brief: Brief) -> None:
        self._proxy, self._did, self._brief = proxy, did, brief
        self.purchase: Purchase | None = None
        self._task = proxy.tasks.start(self._run(), detached=True)
        proxy.errands.add(self)
        self._task.add_done_callback(lambda _: proxy.errands.discard(self))

    async def result(self) -> Exchange:
        """How it ended."""
        await asyncio.wait([self._task])
        return self._not_started(None) if self._task.cancelled() else self._task.result()

    def interrupt(self) -> None:
        """Walk away, unless the fee is already promised."""
        if self.purchase is None or self.purchase.record.stage == "requested":
            self._task.cancel()

    async def _run(self) -> Exchange:
        try:
            purchase = self.purchase = await self._proxy.begin(self._did, self._brief)
        except DmasError as error:
            return self._not_started(error)
        budget, reserved = self._brief.budget, 0
        try:
            await budget.reserve(purchase.payload.fee_cap, purchase.service.name)
            reserved = purchase.payload.fee_cap
            return (await purchase.run()).exchange
        except DmasError as error:
            return purchase.end(error)
        except asyncio.CancelledError:
            return purchase.end(None)
        except Exception:  # a bug in a user's part: upkeep must still take over what was paid for
            purchase.end(None)
            raise
        finally:
            budget.release(reserved, purchase.fee)

    def _not_started(self, error: DmasError | None) -> Exchange:
        proxy, profile = self._proxy, self._proxy.directory.lookup(self._did)
        service = profile.party if profile else Party(self._did, self._did[:80])
        outcome: events.Outcome = "failed" if error else "interrupted"
        with proxy.trace.acting(proxy.party, listener=self._brief.listener) as scope:
            scope.emit(
                events.ExchangeEnded, service=service, outcome=outcome, fee=0, summary=describe(error) if error else ""
            )
        return Exchange(None, service.name, service.did, outcome, error=error)
