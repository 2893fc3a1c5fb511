"""The paper's settlement: a transaction each for the request, the response and the condition."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

from dmas.chain.connection import Contract
from dmas.chain.deployment import Contracts
from dmas.chain.watcher import Log
from dmas.clock import resolved
from dmas.protocol.capability import Profile
from dmas.protocol.errors import (
    ConditionUnmet,
    Expired,
    MalformedMessage,
    NotCommitted,
    Reverted,
    UntrustedCondition,
    validating,
)
from dmas.protocol.ids import NO_CONDITION, hex_of
from dmas.protocol.messages import Commitment, Notice
from dmas.protocol.replies import Request
from dmas.settlement.interface import Buyer, Condition, Seller, Settlement
from dmas.settlement.records import PurchaseRecord, Sale, Standing

# Ample under the Cancun rules. `Chain.gas` fits them to the node's,
# so that the three transactions of an exchange need no estimate from the node.
_COMMIT_GAS = 90_000
_GAS_PER_TERMS_BYTE = 60


class Fee(Condition):
    """A built-in condition that wants nothing but the fee."""

    gas = 150_000


def commitment_in(log: Log) -> Commitment:
    """Read a `ResponseCommitted` event."""
    with validating("the committed response", MalformedMessage):
        return Commitment(envelope_hash=log["envelopeHash"], **log.args)


async def is_fulfilled(contracts: Contracts, condition: Contract, exchange: bytes) -> bool:
    """From the watcher's events if they have it, and otherwise from the contract."""
    seen = contracts.exchanges.get(condition.address, "Fulfilled", exchange)
    return seen is not None or await condition.read("isFulfilled", exchange)


async def all_confirmed(buyer: Buyer) -> bool:
    """Whether the node holds no transaction of this agent's that could still move money, such as an undone one."""
    rpc, watcher = buyer.chain.rpc, buyer.chain.watcher
    confirmed = "latest" if watcher.confirmations == 1 else hex(watcher.height)
    for address in buyer.identity.addresses:
        if len({await rpc("eth_getTransactionCount", address, block) for block in (confirmed, "pending")}) > 1:
            return False
    await watcher.sync()
    return True


@contextmanager
def done_before(*errors: str) -> Iterator[None]:
    """Pass over the revert that says that an earlier copy of the transaction, sent before a crash, went through."""
    try:
        yield
    except Reverted as revert:
        if revert.error not in errors:
            raise


class PaperBuyer(Buyer):
    """Commits on the ledger and fulfils the condition there."""

    gas = 220_000  # to commit, and to pay on the longest terms

    @cached_property
    def contract(self) -> Contract:
        """The built-in condition."""
        return self.contracts.payment

    async def most_gas(self, service: Profile) -> int:
        return await self.chain.gas.limit(self.gas)

    def condition(self, service: Profile) -> str:
        address = service.capability.condition
        if address != NO_CONDITION and not self._trusted_at(address):
            raise UntrustedCondition(
                f"{service.name} asks for the condition at {address}; to trust it, use add_proxy(conditions=[...])"
            )
        return address

    async def commit_request(self, deal: PurchaseRecord) -> None:
        arguments = deal.proxy, deal.service, deal.request_hash
        gas = await self.chain.gas.limit(_COMMIT_GAS)
        try:
            await self.contracts.ledger.send(
                self.identity.account, "commitRequest", *arguments, gas=gas, in_exchange=True
            )
        except Reverted:
            self.contracts.directory.profile(deal.proxy)  # names a revocation that had not reached us
            self.contracts.directory.profile(deal.service)
            raise

    async def commitment(self, deal: PurchaseRecord, notice: Notice) -> Commitment:
        log = await self.contracts.find(self.contracts.ledger.address, "ResponseCommitted", deal.id)
        if log is None:
            raise NotCommitted(f"the ledger holds no response for exchange {hex_of(deal.id)}")
        await self._record(log, deal, notice.waited)
        return commitment_in(log)

    async def prepare(self, deal: PurchaseRecord) -> None:
        if deal.response.condition == NO_CONDITION:
            return
        for condition in self._trusted_at(deal.response.condition):
            if (proof := await resolved(condition.proof(deal.response))) is not None:
                deal.proof = proof
                return
        raise UntrustedCondition(f"the proxy agent cannot meet the terms of the condition at {deal.response.condition}")

    async def fulfil(self, deal: PurchaseRecord, again: bool) -> None:
        response = deal.response
        if response.condition == NO_CONDITION:
            return
        if not (trusted := self._trusted_at(response.condition)):
            raise UntrustedCondition(f"the condition at {response.condition} is no longer among those trusted")
        contract, gas = trusted[0].contract, trusted[0].gas and await self.chain.gas.limit(trusted[0].gas)
        if again and await is_fulfilled(self.contracts, contract, deal.id):
            return
        if self.chain.now() >= deal.expiry:
            raise Expired("the exchange expired before it was paid for")
        with done_before("AlreadyFulfilled"):
            await contract.send(
                self.identity.account, "fulfil", response.abi, deal.proof, value=response.fee, gas=gas, in_exchange=True
            )

    async def reclaim(self, deal: PurchaseRecord, settling: bool) -> bool:
        return await self.standing(deal) == "void" and await all_confirmed(self) and await self.standing(deal) == "void"

    async def standing(self, deal: PurchaseRecord) -> Standing:
        if deal.response.condition == NO_CONDITION:
            return "paid"
        condition = Contract(self.chain, self.contracts.payment.artifact, deal.response.condition)
        return "paid" if await is_fulfilled(self.contracts, condition, deal.id) else "void"

    async def rate(self, deal: PurchaseRecord, stars: int) -> None:
        await self.contracts.reputation.send(self.identity.account, "rate", deal.response.abi, stars)

    def _trusted_at(self, address: str) -> list[Condition]:
        return [
            condition
            for condition in (Fee(self.contract), *self.resources.conditions)
            if condition.contract.address == address
        ]

    async def _record(self, log: Log, deal: PurchaseRecord, waited: float) -> None:
        """A service agent in another process records its transaction there, so this trace needs it too."""
        service = self.contracts.directory.profile(deal.service, revoked=True)
        if service.controller not in self.chain.parties and (receipt := await self.chain.receipt(log.transaction)):
            started = self.chain.clock.now() - waited
            self.chain.record(receipt, service.party, "ExchangeLedger.commitResponse", started, hex_of(deal.id))


class PaperSeller(Seller):
    """Believes only the ledger and the condition's contract."""

    @property
    def asked(self) -> Condition:
        """The agent's own condition, or else a plain payment."""
        return self.resources.conditions[0] if self.resources.conditions else Fee(self.contracts.payment)

    @property
    def condition(self) -> str:
        return self.asked.contract.address

    async def check_request(self, deal: Sale) -> None:
        # The id is a hash of both parties and the payload, so finding it checks all three.
        if not await self.contracts.find(self.contracts.ledger.address, "RequestCommitted", deal.id):
            raise NotCommitted(f"the ledger holds no request for exchange {hex_of(deal.id)}")

    def offer(self, deal: Sale, request: Request, fee: int | None) -> tuple[str, int, bytes]:
        if fee is None or (fee == 0 and isinstance(self.asked, Fee)):
            return NO_CONDITION, 0, b""
        return self.condition, fee, self.asked.terms(request)

    async def commit_response(self, deal: Sale) -> None:
        ledger, response = self.contracts.ledger, deal.response
        if self.contracts.exchanges.get(ledger.address, "ResponseCommitted", deal.id) is None:
            gas = await self.chain.gas.limit(_COMMIT_GAS + _GAS_PER_TERMS_BYTE * len(response.terms))
            with done_before("WrongStage"):
                await ledger.send(
                    self.identity.account, "commitResponse", response.abi, deal.request_hash, gas=gas, in_exchange=True
                )

    async def check_fulfilled(self, deal: Sale, proof: bytes) -> None:
        if deal.response.condition == NO_CONDITION:
            return
        # The committed address, which may be one that this agent has stopped asking for since.
        condition = Contract(self.chain, self.asked.contract.artifact, deal.response.condition)
        if not await is_fulfilled(self.contracts, condition, deal.id):
            raise ConditionUnmet(f"the chain does not show the condition of exchange {hex_of(deal.id)} as fulfilled")


PAPER = Settlement("paper", PaperBuyer, PaperSeller)
