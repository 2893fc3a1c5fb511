import sys

import pytest

from dmas.chain.nodes.anvil import AnvilNode
from tests.chain.conftest import world  # noqa: F401
from tests.network.commands import Shell
from tests.network.kubo import kubo

HANDLERS = '''
import asyncio, logging, pathlib

logging.basicConfig(level=logging.INFO)


async def shout(request):
    """Shouts any text back."""
    if "fail" in request.text:
        raise ValueError(f"hunter2 cannot do {request.text}")
    while "slowly" in request.text and not pathlib.Path("go").exists():
        print("working", flush=True)
        await asyncio.sleep(0.1)
    return request.text.upper()
'''


@pytest.fixture
async def anvil():
    node = await AnvilNode.start()
    yield node
    await node.close()


@pytest.fixture(scope="session")
def kubo_url():
    """One IPFS daemon for all tests: it knows an envelope by its content, so they do not meet."""
    with kubo() as url:
        yield url


@pytest.fixture
async def shell(tmp_path, monkeypatch):
    """In a folder that holds nothing but `handlers.py`."""
    monkeypatch.chdir(tmp_path)
    for variable in ("DMAS_PASSWORD", "DMAS_STATE"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "handlers.py").write_text(HANDLERS)
    shell = Shell(tmp_path)
    yield shell
    await shell.close()
    sys.modules.pop("handlers", None)
