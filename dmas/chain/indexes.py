"""Channels and ratings, kept from their contracts' events so that nobody has to ask."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from dmas.chain.nodes.rpc import Rpc
from dmas.chain.watcher import Log
from dmas.protocol.errors import ChainError

_BLOCKS_AT_ONCE = 50


@dataclass
class ChannelState:
    """A channel, as the chain has it."""

    id: bytes
    proxy: str
    service: str
    proxy_signer: str
    service_signer: str
    deposit: int
    paid: int = 0
    sequence: int = 0  # of the last voucher redeemed
    secrets: set[bytes] = field(default_factory=set)  # published with that voucher
    closes_at: int | None = None
    closed: bool = False

    @property
    def open(self) -> bool:
        """Neither closed nor under notice."""
        return self.closes_at is None and not self.closed


class ChannelIndex:
    """Every channel, by id and by party."""

    def __init__(self) -> None:
        self.by_id: dict[bytes, ChannelState] = {}
        self._live: defaultdict[str, dict[bytes, ChannelState]] = defaultdict(dict)

    def live(self, party: str) -> list[ChannelState]:
        """An identity's channels that are not closed, on either side."""
        return list(self._live.get(party, {}).values())

    def closed_among(self, channels: Iterable[bytes]) -> list[bytes]:
        """One that the chain does not have may be opening, so it is not among them."""
        return [channel for channel in channels if channel in self.by_id and self.by_id[channel].closed]

    def apply(self, log: Log) -> None:
        if log.name == "Opened":
            names = ("id", "proxy", "service", "proxySigner", "serviceSigner", "deposit")
            channel = self.by_id[log["id"]] = ChannelState(*(log[name] for name in names))
            self._live[channel.proxy][channel.id] = self._live[channel.service][channel.id] = channel
        elif "id" in log.args and log["id"] in self.by_id:
            self._change(self.by_id[log["id"]], log)

    def clear(self) -> None:
        self.by_id.clear()
        self._live.clear()

    def _change(self, channel: ChannelState, log: Log) -> None:
        match log.name:
            case "ToppedUp":
                channel.deposit = log["deposit"]
            case "Redeemed":
                earlier = channel.secrets if log["sequence"] == channel.sequence else set()
                channel.sequence, channel.paid = log["sequence"], log["paid"]
                channel.secrets = {*earlier, log["secret"]}
            case "NoticeGiven":
                channel.closes_at = log["closesAt"]
            case "Closed":
                channel.closed = True
                for party in (channel.proxy, channel.service):
                    self._live[party].pop(channel.id, None)


class RatingIndex:
    """Every rating: `stars[service][proxy]` lists them, oldest first. Both keys are identity addresses."""

    def __init__(self) -> None:
        self.stars: dict[str, dict[str, list[int]]] = {}
        self.logs: list[Log] = []  # oldest first; a new list after a reorganisation
        self._times: dict[int, int] = {}  # by block

    def apply(self, log: Log) -> None:
        self.stars.setdefault(log["service"], {}).setdefault(log["proxy"], []).append(log["stars"])
        self.logs.append(log)

    def clear(self) -> None:
        self.stars.clear()
        self.logs, self._times = [], {}

    async def times(self, rpc: Rpc, logs: Sequence[Log]) -> list[int]:
        """When each was given. An event does not say, so its block is read, once."""
        times, turns = self._times, asyncio.Semaphore(_BLOCKS_AT_ONCE)

        async def read(number: int) -> None:
            async with turns:
                if not (block := await rpc("eth_getBlockByNumber", hex(number), False)):
                    raise ChainError(f"{rpc.node} does not have block {number}")
            times[number] = int(block["timestamp"], 16)

        await asyncio.gather(*(read(number) for number in {log.block for log in logs} if number not in times))
        return [times[log.block] for log in logs]
