import asyncio
import os
from contextlib import suppress
from itertools import count

import pytest

from dmas.bridges.gateway import Gateway
from tests.network.conftest import anvil, shell  # noqa: F401

FEE = 1_000


class Clerk:
    """A handler whose every answer is different, so that a second purchase shows. It can be held up."""

    def __init__(self):
        self.heard, self.numbers, self.working, self.go = [], count(1), asyncio.Event(), asyncio.Event()

    async def __call__(self, request):
        self.heard.append(request)
        if "slowly" in request.text:
            self.working.set()
            await self.go.wait()
        return f"{request.text} #{next(self.numbers)}"


@pytest.fixture
async def clerk(world):
    return await world.add_service("clerk", Clerk(), description="Numbers each ticket", fee=FEE)


@pytest.fixture
async def gateway(alice, clerk):
    """With money for three fees."""
    return Gateway(alice, alice.budget("gateway", 3 * FEE))


@pytest.fixture
async def serving():
    """Runs `serve(port)` for the rest of the test, or until its task is cancelled. The tokens are `ann` and `bob`."""
    from dmas.bridges.port import Port

    tasks = []

    def start(serve, number=0):
        port = Port(["ann", "bob"], port=number)
        tasks.append(task := asyncio.create_task(serve(port)))
        return port.url, task

    yield start
    for task in tasks:
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task


@pytest.fixture
async def http_proxy(monkeypatch):
    """What a mock proxy on loopback was sent. It leads nowhere."""
    heard = []

    async def hear(reader, writer):
        heard.append(await reader.read(1_000))
        writer.close()

    async with await asyncio.start_server(hear, "127.0.0.1", 0) as proxy:
        for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("HTTP_PROXY", f"http://127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
        yield heard
