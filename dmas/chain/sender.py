"""Sends every transaction of the process: chooses its gas, price and nonce, and sends again what a node dropped."""

import asyncio
import math
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import rlp
from eth_account.signers.local import LocalAccount
from eth_keys.datatypes import PrivateKey

from dmas.chain.nodes.rpc import Json, Refused, Rpc
from dmas.chain.watcher import Watcher
from dmas.protocol.crypto import CURVE
from dmas.protocol.errors import ChainError, GasTooDear, InsufficientFunds
from dmas.protocol.ids import bytes_of, hex_of, keccak
from dmas.protocol.limits import GWEI

_INCLUSION_SECONDS = 150  # for a block; once it is in one, for each further confirmation
_ATTEMPTS = 8  # to get a nonce and a price that the node takes
_TRANSFER_GAS = 21_000
_TYPE = b"\x02"  # EIP-1559
_TIP_SECONDS = 30  # how long the node's advice on the priority fee is followed
_MAX_RAISES = 6  # of a quarter each, so the tip never grows past four times the node's advice
_MOST_GAS = 2**24  # for one transaction (EIP-7825)

# A deployment that fills four new storage slots and leaves no code, and its gas under the Cancun rules.
_PROBE = "0x" + "".join(f"600160{slot:02x}55" for slot in range(1, 5))
_PROBE_GAS = 141_746
_ESTIMATE_ERROR = 0.25  # nodes round their estimates up


class Offer(NamedTuple):
    """In wei a gas: the most that a transaction pays, and the part of it that goes to the block's maker."""

    most: int
    tip: int


class Gas:
    """Gas limits and prices, learnt from the node and kept.

    `cap` is the most, in wei a gas, that a transaction offers unless it is urgent.
    """

    def __init__(self, rpc: Rpc, watcher: Watcher, cap: int) -> None:
        self._rpc, self._watcher, self.cap = rpc, watcher, cap
        self.factor: int | None = None  # how much dearer this chain is than the Cancun rules; None to ask the node
        self._tip: int | None = None
        self._tip_until = 0.0
        self._quoted: dict[str, int] = {}  # the next base fee, by the hash of the head at which the node told it
        self._asking = asyncio.Lock()

    async def limit(self, gas: int) -> int:
        """The limit on this chain for a transaction that `gas` is enough for under the Cancun rules."""
        async with self._asking:
            factor = self.factor = self.factor or await self._learn_factor()
        return max(gas, min(gas * factor, _MOST_GAS, int(self._watcher.latest["gasLimit"], 16)))

    async def money(self, gas: int) -> int:
        """What a wallet must hold to send such a transaction at the last known price, whatever the cap."""
        tip = await self._advised_tip() if self._tip is None else self._tip
        return await self.limit(gas) * (2 * self.base_fee + tip)

    async def offer(self, raises: int, urgent: bool, replaced: Offer | None = None) -> Offer:
        """Twice the base fee and the tip, a quarter more for each raise. Only what is used of it is paid.

        A new transaction raises `GasTooDear` if the going price is above the cap, and still is when the node is asked.
        """
        tip, raises = await self._advised_tip(), min(raises, _MAX_RAISES)
        if self.going > self.cap and not (urgent or replaced):
            tip = await self.refresh()
            if self.going > self.cap:
                raise GasTooDear(self.describe())
        most, tip = (int(price * 1.25**raises) + raises for price in (2 * self.base_fee + tip, tip))
        if replaced and most <= replaced.most and tip <= replaced.tip:
            return replaced
        if replaced:  # a node takes a replacement only if both of its prices are a tenth higher
            most, tip = max(most, replaced.most * 9 // 8 + 1), max(tip, replaced.tip * 9 // 8 + 1)
        return Offer(most, tip) if urgent else Offer(min(most, self.cap), min(tip, self.cap))

    async def outbid(self) -> Offer:
        """An offer that replaces any that is stuck below the going price, however often its tip was raised."""
        tip = (await self.offer(_MAX_RAISES, urgent=True)).tip * 2
        return Offer(2 * self.base_fee + tip, tip)

    async def refresh(self) -> int:
        """Ask for the next block's price, which may differ much from the latest block's. Gives the tip."""
        await self._watcher.sync()
        head, self._tip_until = self._watcher.latest["hash"], 0
        tip = await self._advised_tip()
        self._quoted = {head: max(0, int(await self._rpc("eth_gasPrice"), 16) - tip)}
        return tip

    def describe(self) -> str:
        """The going price beside the cap."""
        going, cap = (f"{price:,} wei ({price / GWEI:,.6g} gwei)" for price in (self.going, self.cap))
        return f"the going price of gas is {going}, and max_gas_price is {cap}"

    @property
    def going(self) -> int:
        """The base fee and the tip, as last heard."""
        return self.base_fee + (self._tip or 0)

    @property
    def base_fee(self) -> int:
        """In wei a gas, as last heard."""
        latest = self._watcher.latest
        return self._quoted.get(latest["hash"], int(latest.get("baseFeePerGas") or "0x0", 16))

    async def _advised_tip(self) -> int:
        async with self._asking:
            now = asyncio.get_running_loop().time()
            if self._tip is None or now >= self._tip_until:
                self._tip = int(await self._rpc("eth_maxPriorityFeePerGas"), 16)
                self._tip_until = math.inf if self._rpc.node.reliable else now + _TIP_SECONDS
            return self._tip

    async def _learn_factor(self) -> int:
        """New storage is what later rules make dearer by the most (EIP-8037), so its factor covers the rest."""
        try:
            estimate = int(await self._rpc("eth_estimateGas", {"data": _PROBE}), 16)
        except (Refused, InsufficientFunds):  # not everyone may deploy on this chain
            return 1
        return max(1, math.ceil(estimate / _PROBE_GAS - _ESTIMATE_ERROR))


@dataclass(eq=False)
class _Pending:
    """One transaction, and the hashes of every copy of it that was sent."""

    account: LocalAccount
    fields: Json
    urgent: bool
    nonce: int = field(init=False)
    offer: Offer = field(init=False)
    hashes: list[str] = field(default_factory=list)
    receipt: asyncio.Future[Json] = field(default_factory=asyncio.Future)


class Sender:
    """`patience` is how many seconds a transaction may wait before it is sent again at a higher price."""

    def __init__(self, rpc: Rpc, watcher: Watcher, gas: Gas, chain_id: int, patience: float) -> None:
        self._rpc, self._watcher, self._chain_id, self.patience = rpc, watcher, chain_id, patience
        self._nonces: dict[str, int] = {}
        self._key_of = cache(PrivateKey)  # parsing a key costs as much as signing with it
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._gas = gas
        self._waiting: set[_Pending] = set()
        watcher.on_reorganisation = self._nonces.clear

    async def send(
        self, account: LocalAccount, to: str | None, data: bytes, value: int, gas: int, urgent: bool = False
    ) -> Json:
        """The confirmed receipt, whether or not the transaction reverted."""
        transaction = {"chainId": self._chain_id, "data": data, "value": value, "gas": gas} | ({"to": to} if to else {})
        pending = _Pending(account, transaction, urgent)
        try:
            async with self._turns[account.address]:
                await self._submit(pending)
            self._waiting.add(pending)
            return await (pending.receipt if self._rpc.node.reliable else self._confirmed(pending))
        except ChainError:
            self._nonces.pop(account.address, None)  # the node knows better than we do what became of it
            raise
        finally:
            self._waiting.discard(pending)
            pending.receipt.cancel()

    async def _submit(self, pending: _Pending) -> None:
        address = pending.account.address
        for raises in range(_ATTEMPTS):
            pending.offer = await self._gas.offer(raises, pending.urgent)
            if (nonce := self._nonces.pop(address, None)) is None:
                nonce = int(await self._rpc("eth_getTransactionCount", address, "pending"), 16)
            pending.nonce = nonce
            try:
                await self._broadcast(pending)
            except Refused as refusal:
                # A retried HTTP call may have delivered it already. Hardhat also reports a mined revert as an error.
                if refusal.fault != "known" and not await self._rpc("eth_getTransactionByHash", pending.hashes[-1]):
                    if refusal.fault in ("nonce", "price") and raises + 1 < _ATTEMPTS:
                        await self._gas.refresh()
                        continue
                    raise self._explained(refusal, pending.offer) from None
            self._nonces[address] = nonce + 1
            return

    def _explained(self, refusal: Refused, offer: Offer) -> ChainError:
        offered = f"an offer of {offer.most:,} wei a gas"
        if refusal.fault == "price":
            return GasTooDear(f"{self._rpc.node} wants more than {offered}; {self._gas.describe()}")
        if refusal.fault == "fee cap":
            return GasTooDear(f"{offered} is over the cap on a transaction's fee that {self._rpc.node} has of its own")
        return refusal

    async def _confirmed(self, pending: _Pending) -> Json:
        now, raises = asyncio.get_running_loop().time, 0
        deadline = now() + _INCLUSION_SECONDS
        while now() < deadline:
            height = self._watcher.height
            await asyncio.wait([pending.receipt], timeout=self.patience)
            if not pending.receipt.done() and not await self._is_mined(pending):
                await self._send_again(pending, raises := raises + 1)
            elif self._watcher.height > height:
                deadline = now() + _INCLUSION_SECONDS
            if pending.receipt.done():
                return pending.receipt.result()
        late = f"transaction {pending.hashes[-1]} was not confirmed in {_INCLUSION_SECONDS} seconds"
        raise ChainError(f"{late}, and may yet be mined; {self._gas.describe()}")

    async def _is_mined(self, pending: _Pending) -> bool:
        await self._watcher.sync()
        for sent in pending.hashes:
            if receipt := await self._rpc("eth_getTransactionReceipt", sent):
                self._watcher.deliver(receipt)
                return True
        return False

    async def _send_again(self, pending: _Pending, raises: int) -> None:
        """It was dropped, or is underpriced, or has lost its nonce to another user of the account."""
        address = pending.account.address
        used = int(await self._rpc("eth_getTransactionCount", address, hex(self._watcher.height)), 16)
        if used > pending.nonce:
            # In this order: the nonce is spent for good, so a copy of ours that is not mined by now never will be.
            if not await self._is_mined(pending):
                async with self._turns[address]:
                    self._nonces.pop(address, None)
                    await self._submit(pending)
            return
        await self._gas.refresh()
        if pending.urgent:
            await self._clear_the_way(pending.account, range(used, pending.nonce))
        pending.offer = await self._gas.offer(raises, pending.urgent, pending.offer)
        with suppress(Refused, InsufficientFunds):  # an earlier copy is waiting or was mined just now, and will do
            await self._broadcast(pending)

    async def _clear_the_way(self, account: LocalAccount, nonces: range) -> None:
        """An account's transactions are mined in order, so put an empty one in the place of each that is stuck."""
        ours = (other for other in self._waiting if other.account.address == account.address)
        moving = {other.nonce for other in ours if other.urgent or self._gas.going <= self._gas.cap}
        fields = {"chainId": self._chain_id, "to": account.address, "data": b"", "value": 0, "gas": _TRANSFER_GAS}
        for nonce in sorted(set(nonces) - moving):
            with suppress(Refused, InsufficientFunds):
                signed = sign_transaction(self._key_of(bytes(account.key)), fields, nonce, await self._gas.outbid())
                await self._rpc("eth_sendRawTransaction", hex_of(signed))

    async def _broadcast(self, pending: _Pending) -> None:
        signed = sign_transaction(
            self._key_of(bytes(pending.account.key)), pending.fields, pending.nonce, pending.offer
        )
        if (sent := hex_of(keccak(signed))) not in pending.hashes:
            pending.hashes.append(sent)
            self._watcher.expect(sent, pending.receipt)
        try:
            await self._rpc("eth_sendRawTransaction", hex_of(signed))
        except InsufficientFunds:
            need = pending.fields["value"] + pending.fields["gas"] * pending.offer.most
            raise InsufficientFunds(f"it needs up to {need:,} wei") from None
        finally:
            if not self._rpc.node.reliable:
                self._watcher.wake.set()


def sign_transaction(key: PrivateKey, fields: Json, nonce: int, offer: Offer) -> bytes:
    """What `eth_sendRawTransaction` takes. The fields have JSON-RPC's names, and a deployment has no `to`.

    eth-account's own validates and converts every field twice, which costs more than the rest of an exchange.
    """
    numbers = fields["chainId"], nonce, offer.tip, offer.most, fields["gas"]
    to = bytes_of(fields.get("to", ""))
    unsigned: list[Any] = [*numbers, to, fields["value"], fields["data"], []]  # the last is the access list
    signature = CURVE.ecdsa_sign(keccak(_TYPE + rlp.encode(unsigned)), key)
    return _TYPE + rlp.encode([*unsigned, signature.v, signature.r, signature.s])
