"""Hardhat Network, and a loopback proxy that gives anvil the bad habits of a hosted node."""

import asyncio
import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from unittest import mock

import aiohttp
import pytest
from aiohttp import web

from dmas.chain import programs
from dmas.chain.nodes.anvil import Server
from dmas.protocol.ids import bytes_of, hex_of, keccak

HARDHAT = {"hardhat": "2.29.0"}
HARDHAT_3 = {"hardhat": "3.18.0"}  # needs Node.js 22


def run_apart(coroutine):
    """For a fixture that outlasts a test. It leaves this thread's event loop alone."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, coroutine).result()


@asynccontextmanager
async def hardhat(folder, block_time=2):
    """The paper's node. Gives its URL. With no block time, it mines each transaction at once."""
    installed = programs.install(HARDHAT, "Hardhat")
    network = {"mining": {"auto": not block_time, "interval": int(block_time * 1000)}}
    config = {"networks": {"hardhat": network}}
    (folder / "hardhat.config.js").write_text(f"module.exports = {json.dumps(config)};")
    command = ["node", "node_modules/hardhat/internal/cli/bootstrap.js", "--config", folder / "hardhat.config.js"]
    async with _serving(command, installed) as url:
        yield url


@asynccontextmanager
async def hardhat3(folder, rules=None):
    """Hardhat 3 as it comes, or under the rules of another hardfork. Gives its URL."""
    if int(subprocess.check_output(["node", "-p", "parseInt(process.versions.node)"])) < 22:
        pytest.skip("needs Node.js 22")
    installed = programs.install(HARDHAT_3, "Hardhat")
    config = {"networks": {"node": {"type": "edr-simulated", "hardfork": rules}}} if rules else {}
    (folder / "package.json").write_text('{"type": "module"}')
    (folder / "hardhat.config.js").write_text(f"export default {json.dumps(config)};")
    (folder / "node_modules").symlink_to(installed / "node_modules", target_is_directory=True)
    with mock.patch.dict(os.environ, HARDHAT_DISABLE_TELEMETRY="true"):
        async with _serving(["node", "node_modules/hardhat/dist/src/cli.js"], folder) as url:
            yield url


@asynccontextmanager
async def _serving(command, folder):
    server = Server([*command, "node", "--hostname", "127.0.0.1", "--port", "0"], folder)
    try:
        yield f"http://127.0.0.1:{await server.listening()}"
    finally:
        await server.stop()


class Gateway:
    """Passes JSON-RPC on to a node, except where `habit(method, params)` gives a response of its own."""

    def __init__(self, node):
        self.node, self.habit, self.calls = node, None, []

    async def __aenter__(self):
        self._session = aiohttp.ClientSession()
        app = web.Application()
        app.router.add_post("/{key:.*}", self._handle)
        self._runner = web.AppRunner(app, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}/secret-api-key"
        return self

    async def __aexit__(self, *error):
        await self._runner.cleanup()
        await self._session.close()

    async def forward(self, method, *params):
        call = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        async with self._session.post(self.node, json=call) as response:
            return await response.json()

    def on_send(self, times, habit):
        """Treat the next transactions that are sent with `habit(raw)`, and behave after that."""
        left = [habit] * times

        async def treat(method, params):
            return await left.pop()(params[0]) if method == "eth_sendRawTransaction" and left else None

        self.habit = treat
        return left

    async def _handle(self, request):
        call = await request.json()
        self.calls.append(call["method"])
        own = await self.habit(call["method"], call["params"]) if self.habit else None
        return own if own is not None else web.json_response(await self.forward(call["method"], *call["params"]))


def result(value):
    return web.json_response({"jsonrpc": "2.0", "id": 1, "result": value})


def refusal(message, status=200, code=-32000):
    return web.json_response({"jsonrpc": "2.0", "id": 1, "error": {"code": code, "message": message}}, status=status)


async def swallow(raw):
    """Accept a transaction and lose it."""
    return result(hex_of(keccak(bytes_of(raw))))


async def until(condition):
    async with asyncio.timeout(60):
        while not await condition():
            await asyncio.sleep(0.02)


def commit(world, alice, shout, number=1, **options):
    """Start one transaction of alice's."""
    arguments = alice.address, shout.address, number.to_bytes(32)
    return asyncio.create_task(
        world.contracts.ledger.send(alice.account, "commitRequest", *arguments, gas=90_000, **options)
    )


async def stage(world, alice, shout, number=1):
    ledger = world.contracts.ledger
    return await ledger.read(
        "stage", await ledger.read("exchangeId", alice.address, shout.address, number.to_bytes(32))
    )
