from functools import partial
from unittest.mock import AsyncMock

import pytest

import dmas
from dmas.agents.upkeep import Settled
from dmas.chain import programs
from dmas.chain.nodes.anvil import Server
from tests.chain.nodes import Gateway, run_apart
from tests.deployed import new_world


@pytest.fixture
async def world():
    """Nobody is paid out at its end."""
    async with await new_world() as world:
        yield world
        world.settle = AsyncMock(return_value=Settled({}, []))


@pytest.fixture(scope="session")
def shared_anvil():
    async def deploy():
        async with await dmas.World.create(url) as world:
            return world.deployment

    server = Server([programs.anvil(), "--port", "0", "--quiet", "--accounts", "0"])
    url = f"http://127.0.0.1:{run_apart(server.listening())}"
    yield url, run_apart(deploy())
    run_apart(server.stop())


@pytest.fixture
async def gateway(shared_anvil):
    """In front of a node that has the contracts on it, and is put back as it was afterwards."""
    url, deployment = shared_anvil
    async with Gateway(url) as gateway:
        gateway.create_world = partial(dmas.World.create, gateway.url, deployment=deployment, settlement="paper")
        snapshot = (await gateway.forward("evm_snapshot"))["result"]
        pending = (await gateway.forward("eth_getBlockByNumber", "pending", False))["result"]
        yield gateway
        await gateway.forward("anvil_dropAllTransactions")
        assert (await gateway.forward("evm_revert", snapshot))["result"]
        await gateway.forward("evm_setAutomine", True)
        await gateway.forward("anvil_setNextBlockBaseFeePerGas", pending["baseFeePerGas"])
