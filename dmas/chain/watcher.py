"""Follows blocks once for everyone in the process: chain time, contracts' events and our transactions' receipts."""

import asyncio
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol

import tenacity

from dmas.chain.artifacts import Artifact, decode_fields
from dmas.chain.nodes.rpc import Json, Place, Refused, Rpc, place_of
from dmas.clock import Clock, Tasks
from dmas.protocol.errors import ChainError
from dmas.protocol.ids import bytes_of
from dmas.protocol.trace import on_chain

_IDLE_SECONDS = 1.0
_STALL_SECONDS = 0.1  # with no new block, while a transaction waits
_AUTOMINE_SECONDS = 5  # how long a node is believed that says that it does not mine at once
_DOUBT_SECONDS = 15  # how long a node may leave a block's events out of its replies
_AWAY_SECONDS = 5  # a block that is found after so long without a look may be old
_BEHIND_SECONDS = 1.5  # for a node to show what it has already said that it has


class _Behind(ChainError):
    """One reply lacks what another one showed, as when several nodes stand behind one URL."""


_patiently = tenacity.retry(
    retry=tenacity.retry_if_exception_type(_Behind),
    wait=tenacity.wait_exponential(0.05),
    stop=tenacity.stop_after_delay(_BEHIND_SECONDS),
    reraise=True,
)


@dataclass(frozen=True, slots=True)
class Log:
    """A contract's event. `log["fee"]` is one of its arguments."""

    address: str
    name: str
    args: dict[str, Any]
    block: int
    transaction: str

    def __getitem__(self, name: str) -> Any:
        return self.args[name]

    @classmethod
    def decode(cls, address: str, artifact: Artifact, raw: Json) -> "Log":
        """Read a log as the node sent it."""
        event = artifact.events[raw["topics"][0]]
        args = dict(decode_fields(event.indexed, b"".join(map(bytes_of, raw["topics"][1:]))))
        args.update(decode_fields(event.unindexed, bytes_of(raw["data"])))
        return cls(address, event.name, args, int(raw["blockNumber"], 16), raw["transactionHash"])


class Index(Protocol):
    """Something built from a contract's events."""

    def apply(self, log: Log) -> None: ...

    def clear(self) -> None: ...


class Watcher:
    """Sees a block only once it has `confirmations`. After a deeper reorganisation, it builds its indexes anew."""

    def __init__(self, rpc: Rpc, clock: Clock, confirmations: int, is_development: bool) -> None:
        self._rpc, self._clock, self.confirmations, self._is_development = rpc, clock, confirmations, is_development
        self._poll_seconds = 0.02 if is_development else 0.5
        self.height = -1  # the last confirmed block that was read
        self.latest: Json = {}
        self.on_reorganisation: Callable[[], None] = lambda: None
        self.wake = asyncio.Event()  # set it to have the node asked now
        self._hash = ""
        self._ahead = 0.0  # chain time less clock time
        self._read_at = self._moved_at = self._no_automine_until = clock.now()
        self._first_block = 0
        self._place: Place = (0,)  # up to here, no event is missing from the indexes
        self._doubted, self._doubt_until = 0, 0.0  # a block, and when a reading that finds nothing new will settle it
        self._rebuild = False
        self._wanted = False  # of the next read
        self._contracts: dict[str, tuple[str, Artifact, Index]] = {}
        self._expected: dict[str, asyncio.Future[Json]] = {}
        self._next_read: asyncio.Task[None] | None = None
        self._reading = asyncio.Lock()
        self._tasks = Tasks()
        rpc.node.listeners.append(self.wake.set)

    async def start(self) -> None:
        """Read the head, and follow it from now on."""
        await self.sync()
        self._tasks.start(self._follow(), detached=True)

    async def close(self) -> None:
        """Stop following."""
        await self._tasks.finish()

    def now(self) -> float:
        """Chain time: the latest block's timestamp, plus the clock's time since."""
        return self._clock.now() + self._ahead

    def watch(self, address: str, artifact: Artifact, index: Index, first_block: int) -> None:
        """Feed `index` with a contract's events, old ones too, from the next `sync` on."""
        self._first_block = min(self._first_block, first_block) if self._contracts else first_block
        self._contracts[address.lower()] = address, artifact, index
        self._rebuild = True

    def watches(self, address: str) -> bool:
        """Whether this contract is one of a world's."""
        return address.lower() in self._contracts

    def expect(self, transaction: str, receipt: asyncio.Future[Json]) -> None:
        """Give `receipt` the transaction's receipt once it is confirmed and its events are in the indexes."""
        if not self._expected:
            self._moved_at = self._clock.now()
        self._expected[transaction] = receipt
        receipt.add_done_callback(lambda _: self._expected.pop(transaction, None))

    async def sync(self, max_age: float = 0, *, wanted: bool = True) -> None:
        """Catch up with the chain, unless that was done in the last `max_age` seconds. Callers share one read.

        A read that is `wanted` also asks again for the events of recent blocks, which the node may have left out.
        """
        if self._clock.now() - self._read_at >= max_age:
            self._wanted |= wanted
            read = self._next_read = self._next_read or self._tasks.start(self._read_in_turn(), detached=True)
            with on_chain():
                await asyncio.wait([read])
            read.result()

    async def look_for(self, seen: Callable[[], object]) -> None:
        """Catch up unless `seen()` is true already. One reply is not enough to show that an event is not there."""
        height = self.height
        if not seen():
            await self.sync()
        if not seen() and self.height != height and not self._rpc.node.reliable:
            await self.sync()

    async def _follow(self) -> None:
        while True:
            pause = self._poll_seconds if self._expected else _IDLE_SECONDS
            with suppress(TimeoutError):
                async with asyncio.timeout(None if self._rpc.node.reliable else pause):
                    await self.wake.wait()
            self.wake.clear()
            with suppress(ChainError):  # whoever needs the node meets the error in a call of their own
                await self.sync(wanted=False)
                if self._expected and self._is_development and not self._rpc.node.reliable:
                    await self._free_stranded()

    async def _free_stranded(self) -> None:
        """When anvil mines at once, a transaction that arrives during a block can be left waiting for the next one."""
        if (now := self._clock.now()) < max(self._moved_at + _STALL_SECONDS, self._no_automine_until):
            return
        with suppress(Refused):  # it is not anvil
            if await self._rpc("anvil_getAutomine") is True:
                if int((await self._rpc("txpool_status"))["pending"], 16):
                    await self._rpc("evm_mine")
                self._moved_at = self._clock.now()
                return
        self._no_automine_until = now + _AUTOMINE_SECONDS

    async def _read_in_turn(self) -> None:
        async with self._reading:
            self._next_read = None  # from here on, a caller needs a later read than this one
            started, wanted, self._wanted = self._clock.now(), self._wanted, False
            await self._read(wanted)
            self._read_at = started

    async def _unless_stale(self, latest: Json) -> Json:
        """For a head that is lower than ours: ours if the node is only behind, and its own if the chain went back."""
        try:
            stale = (await _patiently(self._block)(self.latest["number"]))["hash"] == self.latest["hash"]
        except _Behind:  # only a development chain is ever rolled back; elsewhere, a rival block will show up
            stale = not self._is_development
        return self.latest if stale else latest

    @_patiently
    async def _read(self, wanted: bool) -> None:
        latest = await self._block("latest")
        if int(latest["number"], 16) < int(self.latest.get("number", "0x0"), 16) and not self._rpc.node.reliable:
            latest = await self._unless_stale(latest)
        now = self._clock.now()
        in_doubt = self._contracts and self._place[0] <= self.height and (wanted or now >= self._doubt_until)
        if latest["hash"] != self.latest.get("hash"):
            await self._set_time(latest)
        elif not (self._rebuild or in_doubt):
            return
        height = max(0, int(latest["number"], 16) - self.confirmations + 1)
        head = latest if self.confirmations == 1 else await self._block(height)
        if self._hash and not await self._extends_ours(head, height):
            self._rebuild = True
            self.on_reorganisation()

        rebuild, contracts = self._rebuild, dict(self._contracts)
        place, query = (self._first_block,) if rebuild else self._place, {"address": list(contracts)}
        logs = await self._rpc.logs(place[0], height, query, last_word=rebuild)
        receipts = await self._receipts(head, height, rebuild)
        # Whoever is given a receipt counts on its events being in the indexes.
        ours = (raw for receipt in receipts for raw in receipt["logs"] if raw["address"].lower() in contracts)
        emitted = Counter(raw["transactionHash"] for raw in ours if place[0] <= place_of(raw)[0] <= height)
        if emitted - Counter(raw["transactionHash"] for raw in logs):
            logs = await self._rpc.logs(place[0], height, query)
            if emitted - Counter(raw["transactionHash"] for raw in logs):
                raise _Behind(f"{self._rpc.node} leaves events out of its replies to eth_getLogs")

        # Nothing below waits, so nobody sees an index half built.
        for _, _, index in contracts.values() if rebuild else ():
            index.clear()
        for raw in (new := [raw for raw in logs if place_of(raw) > place]):
            address, artifact, index = contracts[raw["address"].lower()]
            index.apply(Log.decode(address, artifact, raw))
        if self._rpc.node.reliable:
            place = (height + 1,)
        elif new:  # a reply is trusted only up to its last event
            place = place_of(new[-1])
        elif now >= self._doubt_until and not rebuild:  # the node has had time to catch up, and has nothing more
            place = max(place, (self._doubted + 1,))
        if now >= self._doubt_until or rebuild:
            self._doubted, self._doubt_until = height, now + _DOUBT_SECONDS
        self.latest, self.height, self._hash, self._place = latest, height, head["hash"], place
        self._rebuild = contracts != self._contracts
        for receipt in receipts:
            self.deliver(receipt)

    async def _set_time(self, latest: Json) -> None:
        """A new head tells the time only if it was just mined. On an idle node, the pending block does."""
        grew = self.latest and int(latest["number"], 16) > int(self.latest["number"], 16)
        watched = self._rpc.node.reliable or self._clock.now() - self._read_at < _AWAY_SECONDS
        seen_at, timestamp = self._clock.now(), int(latest["timestamp"], 16)
        if not (grew and watched):
            with suppress(Refused):
                pending = await self._rpc("eth_getBlockByNumber", "pending", False)
                timestamp = max(timestamp, int((pending or {}).get("timestamp") or "0x0", 16))
        self._ahead, self._moved_at = timestamp - seen_at, seen_at

    def deliver(self, receipt: Json | None) -> None:
        """Hand a receipt to whoever expects it, if its block is confirmed."""
        if receipt and int(receipt["blockNumber"], 16) <= self.height:
            waiting = self._expected.get(receipt["transactionHash"])
            if waiting and not waiting.done():
                waiting.set_result(receipt)

    async def _extends_ours(self, head: Json, height: int) -> bool:
        if height <= self.height:
            return head["hash"] == self._hash
        ours = head["parentHash"] if height == self.height + 1 else (await self._block(self.height))["hash"]
        return ours == self._hash

    async def _receipts(self, head: Json, height: int, rebuild: bool) -> list[Json]:
        """Ask only for the receipts of what the new blocks hold, unless asking for all takes fewer calls."""
        skipped = range(self.height + 1, height)
        by_block = not rebuild and len(skipped) < len(self._expected)
        blocks = [*await asyncio.gather(*map(self._block, skipped if by_block else ())), head]
        mined = {sent for block in blocks for sent in block["transactions"]}
        wanted = [sent for sent in self._expected if sent in mined or not by_block]
        receipts = await asyncio.gather(*(self._rpc("eth_getTransactionReceipt", sent) for sent in wanted))
        if any(sent in mined and not receipt for sent, receipt in zip(wanted, receipts, strict=True)):
            raise _Behind(f"{self._rpc.node} has no receipt for a transaction that it has mined")
        return list(filter(None, receipts))

    async def _block(self, which: int | str) -> Json:
        block = await self._rpc("eth_getBlockByNumber", which if isinstance(which, str) else hex(which), False)
        if not isinstance(block, dict):
            raise _Behind(f"{self._rpc.node} does not have block {which}")
        return block
