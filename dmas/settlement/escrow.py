"""The paper's settlement with a hash-locked fee: the seller is paid only by publishing the secret."""

import asyncio
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

from dmas.chain.connection import Contract
from dmas.chain.watcher import Log
from dmas.protocol.capability import Profile
from dmas.protocol.errors import ConditionUnmet, MalformedMessage
from dmas.protocol.ids import NO_CONDITION, hex_of, keccak
from dmas.protocol.messages import Payload
from dmas.protocol.replies import Request
from dmas.settlement.gas_money import GasMoney
from dmas.settlement.interface import Condition, Locked, Resources, Settlement, Side
from dmas.settlement.paper import Fee, PaperBuyer, PaperSeller, done_before
from dmas.settlement.records import PurchaseRecord, Sale, Stage, Standing

BATCH = 100  # fees in one transaction
_CLAIM_GAS, _GAS_PER_CLAIM = 150_000, 25_000
_STANDINGS: tuple[Standing, ...] = ("void", "open", "paid", "void")  # by Escrow.State

# As shares of the window, from the funding on.
_CLAIM_FROM = 1 / 4
_LATE_FROM = 1 / 2  # a claim is urgent, and goes before the secret is handed over
_TOO_LATE_FROM = 7 / 8  # a claim could lose to a refund, and would then give the secret away


class InEscrow(Side):
    """What both halves need of the contract that holds the fee."""

    @cached_property
    def contract(self) -> Contract:
        """The condition."""
        return self.contracts.escrow

    def saw(self, event: str, exchange: bytes) -> Log | None:
        """One of the contract's events, if the watcher has seen it."""
        return self.contracts.exchanges.get(self.contract.address, event, exchange)

    def windows_since(self, event: str, exchange: bytes) -> float:
        """The age of an event, as a share of the window. It is 0 for one that has not happened."""
        log = self.saw(event, exchange)
        return (self.chain.now() - log["time"]) / self.contracts.escrow_window if log else 0

    async def send_batches(self, function: str, *columns: Sequence[Any], urgent: bool = False) -> None:
        """Call a function that takes lists, with as many entries at a time as fit a transaction."""
        for at in range(0, len(columns[0]), BATCH):
            batch = (column[at : at + BATCH] for column in columns)
            await self.contract.send(self.identity.account, function, *batch, urgent=urgent)


class EscrowBuyer(InEscrow, PaperBuyer):
    """Funds the escrow; if no secret comes, reads it from the claim or takes the fee back."""

    gas = 260_000  # to commit, to fund, to take a refund and to withdraw it

    def condition(self, service: Profile) -> str:
        return self.contract.address

    def check_terms(self, deal: PurchaseRecord, asked: Payload, terms: bytes) -> None:
        if len(terms) != 32:
            raise MalformedMessage("the terms of an escrow are a 32-byte lock")

    def published(self, deal: PurchaseRecord) -> bytes | None:
        return claim["secret"] if (claim := self.saw("Claimed", deal.id)) else None

    async def reclaim(self, deal: PurchaseRecord, settling: bool) -> bool:
        if await self.standing(deal) == "open":
            if not await self._window_closed(deal):
                return False
            # Or a claim won the race, and then the secret is on the chain.
            with done_before("NotFunded", "WrongState", "WindowOpen"):
                await self.contract.send(self.identity.account, "refund", deal.response.abi, urgent=True)
            return await self.standing(deal) == "void"
        return await super().reclaim(deal, settling)

    async def standing(self, deal: PurchaseRecord) -> Standing:
        if deal.response.condition == NO_CONDITION or self.published(deal):
            return "paid"
        # The contract is asked, not the index of recent events: this agent may have been away for months.
        return _STANDINGS[await self.contract.read("states", deal.id)]

    async def _window_closed(self, deal: PurchaseRecord) -> bool:
        return self.chain.now() >= await self.contract.read("fulfilledAt", deal.id) + self.contracts.escrow_window


class EscrowSeller(InEscrow, PaperSeller):
    """Hands the secret over at once, and claims later, in batches. What is due follows from a sale and the chain."""

    endings: tuple[str, ...] = ("Claimed", "Refunded")  # the events after which there is nothing to collect

    def __init__(self, resources: Resources) -> None:
        super().__init__(resources)
        self._claiming = asyncio.Lock()
        self._gas_money = GasMoney(self)

    @property
    def asked(self) -> Condition:
        return Fee(self.contract)

    @property
    def uncollected(self) -> list[Sale]:
        """Its sales whose fees are not yet known to be collected or lost for good."""
        return [sale for sale in self.resources.uncollected.values() if sale.settlement == self.settlement.name]

    def save(self, sale: Sale) -> None:
        if sale.commitment and sale.commitment.fee:
            self.resources.uncollected[sale.id] = sale.but(envelope=b"", question="", answer="")
        super().save(sale)

    async def check_request(self, deal: Sale) -> None:
        await super().check_request(deal)
        await self._gas_money.require(self._gas_to_collect)

    def offer(self, deal: Sale, request: Request, fee: int | None) -> tuple[str, int, bytes]:
        return (self.condition, fee, keccak(deal.secret)) if fee else (NO_CONDITION, 0, b"")

    async def check_fulfilled(self, deal: Sale, proof: bytes) -> None:
        if deal.response.condition == NO_CONDITION:
            return
        await self.chain.watcher.sync(max_age=self.contracts.escrow_window / 8)
        if not await self.contracts.find(self.contract.address, "Fulfilled", deal.id):
            raise ConditionUnmet(f"the escrow holds no fee for exchange {hex_of(deal.id)}")
        if self.windows_since("Fulfilled", deal.id) > _LATE_FROM:
            self.save(deal)  # it may have been given up as unfunded
            await self.upkeep(settling=True)
            if self.saw("Refunded", deal.id):
                raise ConditionUnmet(f"the fee of exchange {hex_of(deal.id)} was taken back")
            if not self.saw("Claimed", deal.id):
                raise ConditionUnmet(f"it is too late to claim the fee of exchange {hex_of(deal.id)}; take it back")

    async def upkeep(self, settling: bool) -> None:
        async with self._claiming:
            sales = [sale for sale in self.uncollected if settling or sale.review_at <= self.chain.now()]
            try:
                await self._collect(sales, settling)
            finally:
                for sale in sales:
                    await self._review(sale)
                await self._gas_money.upkeep(self._gas_to_collect, now=settling)

    def locked_up(self) -> Iterator[Locked]:
        funded = (sale for sale in self.uncollected if self.saw("Fulfilled", sale.id) and not self._has_ended(sale))
        if wei := sum(sale.response.fee for sale in funded):
            yield Locked(wei, "unclaimed fees", f"within {self.contracts.escrow_window} seconds, or they may be lost")

    @property
    def _gas_to_collect(self) -> int:
        return _CLAIM_GAS + _GAS_PER_CLAIM * min(len(self.resources.uncollected), BATCH)

    async def _collect(self, sales: list[Sale], settling: bool) -> None:
        """Claim, once the oldest fee has waited long enough for others to share its transaction."""
        due = [sale for sale in sales if self._can_claim(sale)]
        age = max((self.windows_since("Fulfilled", sale.id) for sale in due), default=0)
        if settling or age > _CLAIM_FROM or len(due) >= BATCH:
            responses, secrets = [sale.response.abi for sale in due], [sale.secret for sale in due]
            await self.send_batches("claim", responses, secrets, urgent=age > _LATE_FROM)
            for sale in due:
                if sale.stage != Stage.RELEASED and (whole := self.journal.get("sale", sale.id, Sale)):
                    sale.stage = whole.stage = Stage.RELEASED  # the secret stays public if the claim is undone
                    super().save(whole)
                if self._can_claim(sale):  # what the contract skipped, it would skip again
                    self._close(sale)

    def _can_claim(self, sale: Sale) -> bool:
        if not self.saw("Fulfilled", sale.id) or self.saw("Claimed", sale.id) or self._has_ended(sale):
            return False
        return sale.stage == Stage.RELEASED or self.windows_since("Fulfilled", sale.id) <= _TOO_LATE_FROM

    def _has_ended(self, sale: Sale) -> bool:
        return any(self.saw(event, sale.id) for event in self.endings)

    async def _is_over(self, sale: Sale) -> bool:
        """Whether the chain, as it is now, leaves nothing to do."""
        if not self.saw("Fulfilled", sale.id):
            return self.chain.now() > sale.expiry + self.contracts.escrow_window
        return not self._can_claim(sale)

    async def _review(self, sale: Sale) -> None:
        """A sale is closed once it is over and has stayed so, since a reorganisation can undo a claim."""
        if not await self._is_over(sale):
            sale.review_at = 0
        elif not sale.review_at:
            sale.review_at = self.chain.now() + self.contracts.escrow_window * _CLAIM_FROM
        elif sale.review_at <= self.chain.now():
            self._close(sale)

    def _close(self, sale: Sale) -> None:
        if self.resources.uncollected.pop(sale.id, None) and (whole := self.journal.get("sale", sale.id, Sale)):
            super().save(whole.but(question="", answer=""))


ESCROW = Settlement("escrow", EscrowBuyer, EscrowSeller, locked=True)
