"""What one chain could carry. Gas is measured on the embedded EVM, and all the rest is calculated from it."""

import statistics
from collections.abc import Iterable
from dataclasses import dataclass

from dmas.catalog.populate import add_agents
from dmas.protocol.events import Event, Transaction
from dmas.protocol.ids import bytes_of
from dmas.protocol.limits import ETHER, GWEI
from dmas.settlement import PAID
from dmas.world import World

from .contenders import FEE, buy, handle


@dataclass(frozen=True)
class Assumed:
    """A chain that carries nothing else, and how it is used."""

    gas_limit: int
    block_time: float
    gwei: float
    exchanges: int  # between one pair, from the first request to the last withdrawal
    agents: int
    channels: int  # that each agent keeps open

    def load(self, gas: float) -> "Load":
        """What this much gas takes."""
        return Load(gas, gas / self.gas_limit * self.block_time, gas * self.gwei * GWEI / ETHER)


@dataclass(frozen=True)
class Load:
    """Gas, and the same as seconds of full blocks and as ether."""

    gas: float
    seconds: float
    ether: float


@dataclass(frozen=True)
class Capacity:
    """All but `exchange` is for the whole population, of agents like the default world's."""

    exchange: dict[str, Load]
    registering: Load
    registry_bytes: float  # of event data, which everyone who resolves DIDs reads once
    opening: Load
    deposits_ether: float


async def calculate(assumed: Assumed) -> Capacity:
    """Takes a few seconds for each hundred exchanges."""
    exchange = {mode: assumed.load(await _gas_each(mode, assumed.exchanges)) for mode in PAID}
    async with await World.create(settlement="channel") as world:
        start = len(world.events)
        services = list((await add_agents(world)).values())
        registering = _gas(world.events[start:]) / len(services)
        logs = await world.chain.rpc.logs(0, world.chain.watcher.height, {"address": world.deployment.registry})
        logged = sum(len(bytes_of(log["data"])) for log in logs) / len(services)

        proxy = await world.add_proxy("buyer")
        await world.chain.set_balance(proxy.address, 10**6 * ETHER)  # or its wallet would cap the deposits
        start = len(world.events)
        await proxy.open_channels(services)
        opening = _gas(world.events[start:]) / len(services)
        deposit = statistics.fmean(state.deposit for state in world.contracts.channel_states.live(proxy.address))
    channels = assumed.agents * assumed.channels
    return Capacity(
        exchange,
        registering=assumed.load(registering * assumed.agents),
        registry_bytes=logged * assumed.agents,
        opening=assumed.load(opening * channels),
        deposits_ether=deposit * channels / ETHER,
    )


async def _gas_each(settlement: str, exchanges: int) -> float:
    async with await World.create(settlement=settlement, keep_events=None) as world:
        service, proxy = await world.add_service("shout", handle, fee=FEE), await world.add_proxy("buyer")
        start = len(world.events)
        for _ in range(exchanges):
            await buy(proxy, service, "hello")
    return _gas(world.events[start:]) / exchanges


def _gas(events: Iterable[Event]) -> int:
    return sum(event.gas for event in events if isinstance(event, Transaction))
