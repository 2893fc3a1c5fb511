"""Brings every purchase to an end, with its key or its money, and keeps the books in line with the chain."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from dmas.agents.budget import Bill
from dmas.agents.exchange import AWAITING_KEY, PurchaseRecord, Stage
from dmas.agents.purchase import Purchase
from dmas.protocol.errors import PeerError
from dmas.protocol.replies import Exchange, Reply
from dmas.settlement.interface import Buyer, Resources, Standing


@dataclass
class _Watched:
    """The fee of a purchase that has ended, until the chain has said the same of it for a whole window."""

    bill: Bill
    buyer: Buyer
    due: float  # when to look again
    standing: Standing
    reopen: Callable[[], None] | None = None  # for a refund, which is taken again if it is undone


class Recovery:
    """One proxy agent's purchases, from the promise of a fee until the chain has settled it for good."""

    def __init__(self, resources: Resources) -> None:
        self._journal, self._chain = resources.journal, resources.contracts.chain
        self.unfinished: dict[bytes, Purchase] = {}  # promised or paid for, and still without a key
        self.recovered: list[Reply] = []
        self._watched: dict[bytes, _Watched] = {}
        self._window = resources.contracts.escrow_window

    def follow(self, purchase: Purchase) -> None:
        """A purchase has reached another stage."""
        record = purchase.record
        if record.stage in AWAITING_KEY:
            self.unfinished[record.id] = purchase
            self._watched.pop(record.id, None)  # a finished purchase may yet be challenged
        else:
            self.unfinished.pop(record.id, None)
            if purchase.fee:
                standing: Standing = "open" if purchase.settlement.locked else "paid"
                self._watched[record.id] = _Watched(purchase.bill, purchase.buyer, record.expiry, standing)

    async def recover(self, purchase: Purchase, leaving: bool) -> Exchange | None:
        """Try once for the key. However that goes, the money is then sought on the chain alone.

        Gives the exchange, if it has now ended with a reply or by the seller's fault.
        """
        record, buyer = purchase.record, purchase.buyer
        try:
            if record.stage == Stage.PROMISED and buyer.published(record) is None:
                await purchase.fulfil()
            self.recovered.append(reply := await purchase.collect(0))
        except Exception as error:
            if record.stage in AWAITING_KEY:
                await self._reclaim(purchase, leaving)
            else:
                purchase.stop_listening()
            if not isinstance(error, PeerError):
                raise
            if record.stage in AWAITING_KEY:
                return None
            service = purchase.service
            return Exchange(purchase.id, service.name, service.did, "failed", fee=purchase.fee, error=error)
        return reply.exchange

    async def review(self, everything: bool = False) -> None:
        """Correct the fees that the chain does not show as paid: after a reorganisation, or if nobody collected them.

        A fee is looked at once its request has expired, and a window after each change; with `everything`, now too.
        """
        now = self._chain.now()
        for exchange, watched in list(self._watched.items()):
            final = not (watched.reopen or watched.bill.is_read)
            if not final and (everything or now > watched.due):
                final = await self._correct(exchange, watched)
            if final and self._watched.get(exchange) is watched:
                del self._watched[exchange]

    async def prune(self) -> None:
        """Forget the purchases that are old and settled."""
        await self.review()
        for record in self._journal.expired("purchase", PurchaseRecord, self._chain.now()):
            if record.id not in self._watched:
                self._journal.delete("purchase", record.id)

    async def _reclaim(self, purchase: Purchase, leaving: bool) -> None:
        record, buyer = purchase.record, purchase.buyer
        forgotten = self._chain.now() > record.expiry + buyer.limits.retention  # by the seller
        if await buyer.reclaim(record, leaving):
            reopen = partial(purchase.reopen, record.stage)
            self._watched[record.id] = _Watched(purchase.bill, buyer, self._chain.now() + self._window, "void", reopen)
            purchase.abandon()
        elif forgotten and (standing := await buyer.standing(record)) != "open":
            purchase.abandon(lost=purchase.fee if standing == "paid" else 0)

    async def _correct(self, exchange: bytes, watched: _Watched) -> bool:
        """Whether there is nothing more to wait for."""
        if (record := self._journal.get("purchase", exchange, PurchaseRecord)) is None:
            return True
        bill, buyer, now = watched.bill, watched.buyer, self._chain.now()
        standing = await buyer.standing(record)
        if watched.reopen and standing != "void":
            watched.reopen()
            return True
        fee = 0 if standing == "void" else record.response.fee + await buyer.bond_out(record)
        if (standing, fee) != (watched.standing, bill.fee):  # a reorganisation may undo what has only just happened
            watched.standing, watched.due = standing, max(watched.due, now + self._window)
        bill.charge(fee)
        return standing != "open" and now > watched.due
