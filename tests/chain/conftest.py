import copy
from functools import partial
from unittest.mock import AsyncMock

import pytest

import dmas
from dmas.agents.upkeep import Settled
from dmas.chain import programs
from dmas.chain.nodes.anvil import Server
from dmas.chain.nodes.embedded import EmbeddedNode
from dmas.clock import Clock
from tests.chain.nodes import Gateway, run_apart


async def deploy(chain):
    async with await dmas.World.create(chain) as world:
        return world.chain.node, world.deployment


@pytest.fixture(scope="session")
def deployed_node():
    """An embedded chain with the contracts on it. Deploying takes longer than most tests do."""
    return run_apart(deploy("embedded"))


@pytest.fixture
async def create_world(deployed_node):
    """Like `World.create`, on a copy of that chain."""
    (original, deployment), node = deployed_node, EmbeddedNode(Clock())
    node._chain = type(original._chain)(copy.deepcopy(original._chain.chaindb.db), original._chain.header)
    node._state = node._chain.get_vm().state
    for history in ("_headers", "_blocks", "_receipts", "mined"):
        setattr(node, history, copy.copy(getattr(original, history)))
    return partial(dmas.World.create, node, deployment=deployment, settlement="paper")


@pytest.fixture
async def world(create_world):
    """Nobody is paid out at its end."""
    async with await create_world() as world:
        yield world
        world.settle = AsyncMock(return_value=Settled({}, []))


@pytest.fixture(scope="session")
def shared_anvil():
    server = Server([programs.anvil(), "--port", "0", "--quiet", "--accounts", "0"])
    url = f"http://127.0.0.1:{run_apart(server.listening())}"
    yield url, run_apart(deploy(url))[1]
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
