"""A large registry on the embedded chain, in which every agent is a candidate of FirstSelect."""

import time
from dataclasses import dataclass

from dmas.agents.proxy import ProxyAgent
from dmas.catalog.generated import generate_world
from dmas.catalog.rows import RequestRow
from dmas.discovery.search import Search
from dmas.experiments.run import heap_set_aside
from dmas.protocol.errors import DmasError
from dmas.world import World

from .figure import Figure, Samples, Scale


@dataclass(frozen=True)
class _Cost:
    seconds: float  # to register everyone, and for the first FirstSelect, which parses and indexes their schemas
    joining: float  # for a newcomer to read the registry's events and make its first FirstSelect
    reads: int  # RPC calls from one new block until the next FirstSelect has chosen


async def ten_times_the_agents(scale: Scale) -> list[Figure]:
    """The larger registry is made once, whatever the repeats."""
    few, many = scale.size((1_000, 10_000), tiny=(2, 20))
    small, large = [await _cost_of(few) for _ in range(scale.repeats)], await _cost_of(many)
    return [
        Figure(
            Samples(f"registering and indexing {many:,} agents", [large.seconds]),
            Samples(f"{few:,} agents", [cost.seconds for cost in small]),
            "s",
            at_most=13,
        ),
        Figure(
            Samples(f"a newcomer's indexing of {many:,} agents", [large.joining]),
            Samples(f"of {few:,}", [cost.joining for cost in small]),
            "s",
            at_most=13,
        ),
        Figure(
            Samples(f"a warm FirstSelect among {many:,} agents, after a new block", [large.reads]),
            Samples(f"among {few:,}", [cost.reads for cost in small]),
            "RPC calls",
            at_most=1,
        ),
    ]


async def _cost_of(agents: int) -> _Cost:
    async with await World.create(keep_events=0) as world:
        proxy, rpc = await world.add_proxy("chooser"), world.chain.rpc
        started = time.perf_counter()
        generated = await generate_world(world, agents, depth=1)
        await _first_select(proxy, generated.requests[0])
        seconds = time.perf_counter() - started
        await rpc("evm_mine")
        rpc.calls.clear()
        await _first_select(proxy, generated.requests[-1])
        reads = rpc.calls.total()
        with heap_set_aside():  # a newcomer's process would not hold the first world
            started = time.perf_counter()
            async with await World.create(world.chain.node, deployment=world.deployment, keep_events=0) as joined:
                await _first_select(await joined.add_proxy("newcomer"), generated.requests[0])
                return _Cost(seconds, time.perf_counter() - started, reads)


async def _first_select(proxy: ProxyAgent, request: RequestRow) -> None:
    """A search that stops before it asks anyone."""
    chosen: list[str] = []

    async def look(search: Search) -> None:
        chosen.extend(candidate.name for candidate in search.start)

    await proxy.discover(request.text, strategy=look)
    if chosen[:1] != [request.agent]:
        raise DmasError(f"FirstSelect chose {chosen} instead of {request.agent}")
