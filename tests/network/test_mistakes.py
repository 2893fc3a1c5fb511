"""What an engineer gets wrong on the way to serving an agent, and is told."""

import asyncio
import logging
import socket
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from urllib.parse import urlsplit

import pytest

import dmas
from dmas import paths
from dmas.catalog import plugins
from dmas.chain.keystore import open_identity
from dmas.chain.nodes.anvil import AnvilNode
from dmas.cli import log, serve
from dmas.protocol.errors import InputError, MissingProgram, ModelFailed
from dmas.serving import watch_node
from tests.network.commands import call

with_anvil = pytest.mark.needs("node")

TUTOR = """
import dmas
from autogen_agentchat.agents import UserProxyAgent

def make():
    "Explains physics."
    return UserProxyAgent("tutor")

agent, tutor = make(), dmas.autogen.handler(make)
"""


@pytest.fixture
def mine(shell):
    """Writes `engineers_own.py`, which no other test has imported."""
    yield Path("engineers_own.py").write_text
    sys.modules.pop("engineers_own", None)


@pytest.mark.parametrize(
    ("source", "spec", "told"),
    [
        ("def f(): ...", "engineers_own:f", r"must take the arguments \(request\)"),
        ("class f: ...", "engineers_own:f", "not a function or an instance"),
        ("raise SystemExit", "engineers_own:f", "importing 'engineers_own' exits"),
        ("", "engineers_own.py", "such as mine:shout"),
        (TUTOR, "engineers_own:agent", r"dmas\.autogen\.handler\(make\)"),
        (TUTOR, "engineers_own:make", r"dmas\.autogen\.handler\(make\)"),
    ],
    ids=["no argument", "a class", "a script", "a file", "an AutoGen agent", "its maker"],
)
async def test_a_handler_that_cannot_work_is_refused_before_it_is_registered(mine, source, spec, told):
    mine(source)
    with pytest.raises(InputError, match=told):
        await call(f"dmas serve {spec}")


def test_a_decorator_may_supply_a_handlers_other_arguments(mine):
    mine(
        "import functools\ndef g(request, more): return more\nf = functools.wraps(g)(lambda request: g(request, 'yes'))"
    )
    assert plugins.load("handler", "engineers_own:f", ["request"])(None) == "yes"


def test_an_autogen_agent_is_described_by_its_makers_docstring(mine):
    mine(TUTOR)
    assert serve._row("engineers_own:tutor", defaultdict(str)).description == "Explains physics."


async def test_a_missing_model_client_names_its_extra(mine, monkeypatch):
    monkeypatch.setitem(sys.modules, "autogen_ext", None)
    mine("import autogen_ext")
    with pytest.raises(MissingProgram, match="needs the 'llm' extra"):
        await call("dmas serve engineers_own:tutor")


@with_anvil
async def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(InputError, match=f"{port}: the port is in use"):
            await AnvilNode.start(port=port)
        with pytest.raises(InputError, match=f"{port}: the port is in use"):
            await dmas.HttpTransport(port=port).listen("0x", None)


def test_a_wrong_password_says_where_it_came_from(tmp_path, monkeypatch):
    monkeypatch.setattr("eth_keyfile.keyfile.get_default_work_factor_for_kdf", lambda kdf: 2)
    for saved, given in [("", "late"), ("right", ""), ("other", "wrong")]:
        (folder := tmp_path / f"keys {saved}").mkdir()
        open_identity(folder, saved, development=True)
        with pytest.raises(InputError, match="password does not open .* DMAS_PASSWORD, which must be unset"):
            open_identity(folder, given, development=True)


def test_a_write_that_fails_leaves_nothing_behind(tmp_path):
    (tmp_path / "a folder").mkdir()
    with pytest.raises(InputError, match="cannot write"):
        paths.write_file(tmp_path / "a folder", b"a key", private=True)
    assert [path.name for path in tmp_path.iterdir()] == ["a folder"]


@with_anvil
async def test_mistakes_about_the_deployment(shell, anvil, capsys):
    with pytest.raises(InputError, match="`dmas deploy` writes it"):
        await call("dmas serve handlers:shout")
    with pytest.raises(InputError, match="http://"):
        await call(f"dmas deploy --chain {anvil.url.removeprefix('http://')}")
    await call(f"dmas deploy --chain {anvil.url}")
    for command in (f"deploy --chain {anvil.url}", "serve", "withdraw", "ask hi --deployment deployment.json"):
        with pytest.raises(InputError, match="with --block-time"):
            await call(f"dmas {command} --confirmations 2")
    with pytest.raises(InputError, match="would start an empty chain"):
        await call("dmas withdraw --chain anvil")

    assert await call("dmas ask hi --deployment deployment.json") == 1
    assert "No service agent is registered" in capsys.readouterr().err
    with pytest.raises(InputError, match="no strategy"):
        await call("dmas ask hi --strategy sideways")
    assert "name it with --deployment" in capsys.readouterr().err

    world = await dmas.World.create(deployment="deployment.json", transport="http")
    await world.add_service("shout", str)
    await world.close(settle=False)
    assert await call("dmas ask shout --deployment deployment.json") == 1
    assert "is its server running?" in capsys.readouterr().out


@with_anvil
async def test_a_server_says_when_its_node_goes_and_comes_back(tmp_path, monkeypatch):
    notes, state = asyncio.Queue(), tmp_path / "chain.json"
    monkeypatch.setattr("dmas.serving._WATCH_SECONDS", 0.05)
    monkeypatch.setattr("dmas.chain.nodes.http._OUTAGE_SECONDS", 0)
    node = await AnvilNode.start(state=state)
    chain = await dmas.Chain.connect(node.url)
    serving = asyncio.create_task(watch_node(chain, notes.put_nowait))
    await node.close()
    assert (await notes.get()).startswith("Nothing is sold until the node is back. NodeUnreachable")
    node = await AnvilNode.start(state=state, port=urlsplit(node.url).port)
    assert await notes.get() == "The node is back."
    serving.cancel()
    await asyncio.gather(chain.close(), node.close())


def test_the_log_gives_a_handlers_message_only_on_request(monkeypatch):
    def logged(error):
        return log._Discreet().format(logging.makeLogRecord({"msg": "failed", "exc_info": (None, error, None)}))

    monkeypatch.delenv("DMAS_DEBUG", raising=False)
    assert "hunter2" not in logged(KeyError("hunter2")) and "DMAS_DEBUG=1" in logged(KeyError("hunter2"))
    assert logged(ModelFailed("the model timed out")).endswith("ModelFailed: the model timed out")
    monkeypatch.setenv("DMAS_DEBUG", "1")
    assert "hunter2" in logged(KeyError("hunter2"))


def test_ctrl_c_during_the_imports_prints_no_traceback(tmp_path):
    (tmp_path / "typer.py").write_text("raise KeyboardInterrupt")
    done = subprocess.run([sys.executable, "-m", "dmas", "--help"], cwd=tmp_path, capture_output=True)
    assert (done.returncode, done.stderr) == (130, b"")
