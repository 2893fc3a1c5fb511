import pytest

from dmas.chain.anvil import AnvilNode


@pytest.fixture
async def anvil():
    node = await AnvilNode.start()
    yield node
    await node.close()
