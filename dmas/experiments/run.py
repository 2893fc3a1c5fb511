"""One run: set a world up, time the workload in it, settle, and turn the events into rows."""

import asyncio
import gc
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, nullcontext
from functools import partial
from itertools import chain
from typing import Any

from dmas.chain.deployment import Deployment
from dmas.chain.nodes.anvil import AnvilNode
from dmas.chain.nodes.embedded import EmbeddedNode
from dmas.chain.nodes.http import HttpNode
from dmas.chain.nodes.rpc import Node, Rpc
from dmas.clock import Clock, Tasks
from dmas.experiments.parameters import Parameters
from dmas.experiments.processes import Team, leading
from dmas.experiments.results import Results
from dmas.experiments.rows import tabulate
from dmas.experiments.virtual import simulate
from dmas.experiments.workload import Served, SharedWorld, Workload, model_of
from dmas.protocol.errors import DmasError, InputError, describe
from dmas.protocol.events import Event, Transaction
from dmas.protocol.limits import Limits
from dmas.world import World

# Long enough that congestion shows as latency, and not as requests that were given up.
_LIMITS = Limits(handler_timeout=3_000, response_timeout=3_000, lifetime=3_300)
_HURRY_SECONDS = 0.1
_POLL_SECONDS = 0.005


async def run_workload(parameters: Parameters) -> Results:
    """The paper's workload, once. An exchange that fails with no fault to explain it fails the run."""
    if parameters.clock == "virtual":
        return await simulate(partial(run_on, parameters=parameters), seed=parameters.seed)
    return await run_on(Clock(), parameters)


async def run_on(clock: Clock, parameters: Parameters, node: Node | None = None) -> Results:
    """`run_workload` on this clock, and on this node in place of the one that the parameters name."""
    node = node or await _node(parameters, clock)
    async with _hurried(node, parameters):
        world = await _world(node, parameters, clock)
    follow = partial(_follow, parameters, getattr(node, "url", ""), world.deployment)
    async with world:
        with leading(parameters.processes, follow) as world.team:
            served, events, cpu = zip(*await _take_part(world, parameters), strict=True)
    requests = sorted(chain(*served), key=lambda request: (request.user, request.number))
    return tabulate(parameters, requests, chain(*events), *cpu)


async def _follow(parameters: Parameters, url: str, deployment: Deployment, team: Team) -> None:
    async with await _world(HttpNode(url), parameters, Clock(), deployment) as world:
        world.team = team
        await _take_part(world, parameters)


async def _take_part(world: SharedWorld, parameters: Parameters) -> list[tuple[list[Served], list[Event], float]]:
    """What each process does. The first also paces the chain, and gets all requests, events and CPU times."""
    team, real = world.team, parameters.clock == "real"
    hurried = nullcontext if team.place else partial(_hurried, world.chain.node, parameters)
    async with AsyncExitStack() as stack:
        if model := model_of(parameters):
            stack.push_async_callback(model.close)
        workload = Workload(world, parameters, model)
        async with hurried():
            await workload.populate()
            world.chain.trace.events.clear()  # deploying and registering are paid once, however much is asked
            if parameters.settlement == "channel" and parameters.open_channels:
                await asyncio.gather(*(proxy.open_channels(workload.services) for proxy in world.proxies))
            await team.meet()

        with heap_set_aside() if real else nullcontext():
            await world.chain.watcher.sync()
            await team.meet()
            if real and parameters.block_time and not team.place:
                await _next_block(world, parameters.block_time)
            with workload.faults():
                await team.meet()
                cpu = time.process_time()
                served = await workload.serve()
                await team.meet()  # its service agents are needed until the last request anywhere has ended
                cpu = time.process_time() - cpu
        for exchange in () if parameters.has_fault else chain(*(request.exchanges for request in served)):
            if exchange.error:  # it ended early, so it would pass for a fast one
                raise DmasError(f"an exchange with {exchange.agent} failed: {describe(exchange.error)}")

        async with hurried():
            for _ in range(2 if team.links else 1):  # what others settle in the first round is withdrawn in the second
                if problems := (await world.settle()).problems:
                    raise problems[0]
                await team.meet()
        return await team.meet((served, [event for event in world.events if isinstance(event, Transaction)], cpu))


@contextmanager
def heap_set_aside() -> Iterator[None]:
    """The garbage collector stays on, but walks only what is made inside the block.

    Otherwise a full collection also walks the notebook's libraries and the set-up, and stops every agent meanwhile.
    """
    gc.collect()
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


async def _node(parameters: Parameters, clock: Clock) -> Node:
    if parameters.chain == "embedded":
        return EmbeddedNode(clock, parameters.block_time, parameters.gas_limit)
    return await AnvilNode.start(parameters.block_time) if parameters.chain == "anvil" else HttpNode(parameters.chain)


async def _world(node: Node, parameters: Parameters, clock: Clock, deployment: Deployment | None = None) -> SharedWorld:
    parts: dict[str, Any] = {"settlement": parameters.settlement, "transport": parameters.transport, "clock": clock}
    return await SharedWorld.create(node, deployment=deployment, limits=_LIMITS, keep_events=None, **parts)


@asynccontextmanager
async def _hurried(node: Node, parameters: Parameters) -> AsyncIterator[None]:
    """Mine extra blocks, so that setting up and settling, which are not timed, take little real time."""
    done = asyncio.Event()

    async def mine() -> None:
        while not done.is_set():
            await Rpc(node)("evm_mine")
            await asyncio.sleep(_HURRY_SECONDS)

    miner = Tasks()
    if parameters.clock == "real" and parameters.block_time > _HURRY_SECONDS:
        miner.start(mine())
    try:
        yield
    finally:
        done.set()
        await miner.finish(timeout=10)  # a block that was asked for must not land in the timed part


async def _next_block(world: World, block_time: float) -> None:
    """Start just after a block, as every later request does, and as a simulated run does by itself."""
    rpc, clock = world.chain.rpc, world.chain.clock
    seen, deadline = await rpc("eth_blockNumber"), clock.now() + 3 * block_time + 10
    while await rpc("eth_blockNumber") == seen:
        if clock.now() > deadline:
            raise InputError(f"block_time is {block_time:g}, but {world.chain.node} does not mine blocks by itself")
        await asyncio.sleep(_POLL_SECONDS)
