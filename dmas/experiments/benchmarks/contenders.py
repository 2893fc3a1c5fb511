"""Ways to sell the same answer over HTTP on loopback. Each is set up, gives one call for each caller, and settles."""

import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from functools import partial

import aiohttp
from aiohttp import web

from dmas.agents.proxy import ProxyAgent
from dmas.protocol.errors import ChainError
from dmas.protocol.limits import Limits
from dmas.protocol.replies import Request
from dmas.world import World

FEE = 1_000

Call = Callable[[str], Awaitable[str]]


def answer(text: str) -> str:
    """Everyone's handler. It takes no time, so what is measured is the protocol."""
    return text.upper()


async def _nothing() -> None:
    """Nothing is owed."""


@dataclass(frozen=True)
class Stall:
    """A seller that is ready. `settle` brings every fee into its wallet."""

    calls: list[Call]
    settle: Callable[[], Awaitable[None]] = _nothing


Contender = Callable[[World, int], AbstractAsyncContextManager[Stall]]
"""Takes the world that owns the node, and the number of callers."""


@asynccontextmanager
async def plain_http(host: World, callers: int) -> AsyncIterator[Stall]:
    """No payment, on the server and the client that DMAS uses."""

    async def handle(request: web.Request) -> web.Response:
        return web.Response(text=answer(await request.text()))

    async def call(text: str) -> str:
        async with session.post(f"http://127.0.0.1:{runner.addresses[0][1]}/", data=text) as response:
            return await response.text()

    app = web.Application()
    app.router.add_post("/", handle)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        async with aiohttp.ClientSession() as session:
            yield Stall([call] * callers)
    finally:
        await runner.cleanup()


@asynccontextmanager
async def workbench(settlement: str, host: World, callers: int) -> AsyncIterator[Stall]:
    """One service agent, and a proxy agent for each caller. Journals and envelopes are on disk."""

    async def handle(request: Request) -> str:
        return answer(request.text)

    async def call(proxy: ProxyAgent, text: str) -> str:
        return getattr(await proxy.ask(service, text), "text", "")

    async def settle() -> None:
        if problems := (await world.settle()).problems:
            raise ChainError(f"the benchmark could not settle: {problems[0]}")

    with tempfile.TemporaryDirectory() as state:
        async with await World.create(
            deployment=host.deployment,
            settlement=settlement,
            transport="http",
            state=state,
            limits=Limits(channel_fees=1_000_000),  # a deposit that lasts the run
        ) as world:
            service = await world.add_service("shout", handle, fee=FEE)
            proxies = [await world.add_proxy(f"caller {number}") for number in range(callers)]
            yield Stall([partial(call, proxy) for proxy in proxies], settle)
