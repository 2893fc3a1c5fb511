"""`node`, `deploy`, `serve` and `withdraw` on a development chain."""

import asyncio
import json
import os
import re
import shlex
import subprocess
import sys
from functools import partial
from pathlib import Path

import aiohttp
import pytest
import trustme

import dmas
from dmas import paths
from dmas.chain.nodes.rpc import Rpc
from dmas.protocol.errors import DamagedFile, HandlerFailed, InputError, NodeUnreachable, Unreachable
from dmas.testing import cheats
from tests.network.commands import call

pytestmark = [pytest.mark.needs("node"), pytest.mark.skipif(sys.platform == "win32", reason="needs SIGTERM")]

ASK = "dmas ask --deployment deployment.json --state dmas-state"
SERVE = "dmas serve handlers:shout --fee 1000"


@pytest.fixture
async def deployed(shell, anvil):
    await call(f"dmas deploy --chain {anvil.url}")


@pytest.fixture
async def visitor(deployed):
    async with await dmas.World.create(deployment="deployment.json", transport="http") as world:
        yield world


async def withdrawn(capsys, options="", status=0):
    capsys.readouterr()
    assert await call(f"dmas withdraw --json {options}") == status
    return {name: int(wei) for name, wei in json.loads(capsys.readouterr().out)["withdrawn"].items()}


async def profile(world, name):
    [found] = [profile for profile in await world.registered() if profile.name == name]
    return found


async def test_the_commands_of_the_page(shell):
    """They run as written, but for the node's port, which the system chooses."""
    page = (paths.ROOT / "docs/network.md").read_text(encoding="utf-8")
    section = page.split("## On one machine")[1].split("\n## ")[0]
    Path("shout.py").write_text(re.findall(r"```python\n(.*?)```", section, re.S)[0])
    daemons, said = [], {}
    for line in "".join(re.findall(r"```sh\n(.*?)```", section, re.S)).splitlines():
        line = line.replace("8545", daemons[0].port if daemons else "0")
        if (command := line.split()[1]) in ("node", "serve"):
            daemons.append(await shell.daemon(line))
        else:
            if command == "withdraw":
                await daemons.pop().stop()
            said[command] = await shell.run(line)
    assert "shout: SHOUT HELLO" in said["ask"]
    assert "Audit passed" in said["audit"] and "The escrow holds the fee" in said["audit"]
    assert "shout: 1,000,000 wei" in said["withdraw"]
    await daemons.pop().stop()


async def test_ask_keeps_its_key_and_says_what_it_leaves_and_withdraw_finds_it(visitor, capsys, caplog, monkeypatch):
    monkeypatch.setattr("dmas.cli.buying.Limits", partial(dmas.Limits, patience=0.1))
    await visitor.add_service("mallory", str, description="shout", fee=1_000, settlements=cheats.WITHHOLD_KEY)
    assert await call("dmas ask 'shout hello' --deployment deployment.json") == 1
    assert re.search(r"(?s)you leaves 1,000 wei .* in 600 seconds.*dmas withdraw", caplog.text)
    await visitor.chain.skip(601)
    Path("deployment.json").unlink()
    assert await withdrawn(capsys, "--name you") == {"you": 1_000}


async def test_ask_gives_its_whole_cost_and_a_flag_raises_each_bound(visitor, capsys):
    async def ask(flags=""):
        capsys.readouterr()
        await call(f"dmas ask 'shout hello' --deployment deployment.json --json {flags}")
        return json.loads(capsys.readouterr().out)

    fee = dmas.ETHER // 100 + 1
    await visitor.add_service("shout", lambda request: "HELLO", description="shout", fee=fee)
    assert "--budget" in (await ask())["reason"]
    assert "--stranger-gas" in (await ask(f"--budget {fee} --stranger-gas 1000"))["reason"]
    assert "--stranger-seconds" in (await ask(f"--budget {fee} --stranger-seconds 0"))["reason"]
    assert (await ask(f"--stranger-budget {fee}"))["answers"]
    address = (await profile(visitor, "you")).controller
    before, bought = await visitor.chain.balance(address), await ask(f"--budget {fee}")
    assert int(bought["cost"]) == before - await visitor.chain.balance(address) > int(bought["spent"]) == fee


async def test_a_flag_sets_how_long_a_handler_may_take(shell, visitor):
    server = await shell.daemon(f"{SERVE} --handler-timeout 0.25")
    alice = await visitor.add_proxy("alice")
    with pytest.raises(HandlerFailed, match=r"0\.25 s"):
        await alice.ask(await profile(visitor, "shout"), "slowly")
    await server.stop()


async def test_a_node_keeps_its_chain_between_runs(shell, capsys):
    node = await shell.daemon("dmas node --port 0 --block-time 0.1")
    deploy = f"dmas deploy --chain http://127.0.0.1:{node.port}"
    with pytest.raises(InputError, match="another node is running"):
        await call("dmas node --port 0")
    await call(deploy)
    world = await dmas.World.create(deployment="deployment.json", state="dmas-state")
    await (await world.add_proxy("alice")).ask(await world.add_service("shout", lambda request: "HI", fee=7), "hi")
    await world.close(settle=False)
    await node.stop()

    node = await shell.daemon(f"dmas node --port {node.port} --block-time 0.1")
    await call(deploy)
    assert "deployed already" in capsys.readouterr().err
    assert await withdrawn(capsys) == {"shout": 7}
    await node.stop()


async def test_a_node_leaves_a_damaged_chain_untouched(shell):
    Path("dmas-state").mkdir()
    Path("dmas-state/chain.json").write_text('{"block":')
    with pytest.raises(NodeUnreachable, match=r"chain\.json"):
        await call("dmas node --port 0")
    assert Path("dmas-state/chain.json").read_text() == '{"block":'


async def test_deploy_replaces_only_a_deployment_whose_chain_was_reset(deployed, anvil):
    deploy, path = f"dmas deploy --chain {anvil.url}", Path("deployment.json")
    first = dmas.Deployment.load(path)
    with pytest.raises(InputError, match="holds another deployment"):
        await call(f"{deploy} --escrow-window 5")
    for text in (first.but(chain_id=5, rpc=None).encode(), b"my notes"):
        path.write_bytes(text)
        with pytest.raises(InputError, match=r"deployment\.json"):
            await call(deploy)
        assert path.read_bytes() == text
    first.save(path)
    await Rpc(anvil)("anvil_reset")
    await call(f"{deploy} --escrow-window 5")
    async with await dmas.World.create(deployment=path) as world:
        assert world.deployment.ledger != first.ledger and world.contracts.escrow_window == 5


async def test_a_wrong_chain_or_missing_code_is_named_before_anything_is_sent(deployed, anvil):
    deployment, before = dmas.Deployment.load("deployment.json"), await Rpc(anvil)("eth_blockNumber")
    for change, named in [({"chain_id": 5}, "for chain 5"), ({"escrow": "0x" + "11" * 20}, "no code for Escrow")]:
        deployment.but(**change).save("deployment.json")
        for command in ("serve", "withdraw"):
            with pytest.raises(InputError, match=named):
                await call(f"dmas {command}")
    assert await Rpc(anvil)("eth_blockNumber") == before and not Path("dmas-state").exists()


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("serve", "cannot read deployment.json"),
        ("serve nowhere:shout", "cannot import"),
        ("serve string:digits", "not a function"),
        ("serve agents.csv", "--agents agents.csv"),
        ("serve string:capwords --agents agents.csv", "give one of"),
        ("serve --fee 0", "for one handler"),
        ("serve --host 0.0.0.0", "give the URL"),
        ("serve --url https://agent.invalid", "needs the --port"),
        ("serve --tls-cert handlers.py", "cannot be used for TLS"),
        ("serve --tls-key handlers.py", "needs --tls-cert"),
        ("deploy --chain embedded", "dmas node"),
        ("deploy --chain http:// --out missing/deployment.json", "cannot write"),
    ],
)
async def test_bad_input_is_named(shell, line, named):
    with pytest.raises(InputError, match=named):
        await call(f"dmas {line}")


async def test_a_node_that_has_stopped_is_named(deployed, anvil, monkeypatch):
    monkeypatch.setattr("dmas.chain.nodes.http._OUTAGE_SECONDS", 0)
    await anvil.server.stop()
    with pytest.raises(NodeUnreachable, match="is it running"):
        await call("dmas withdraw")


async def test_serve_drains_on_sigterm_and_logs_no_text(shell, visitor):
    server = await shell.daemon(SERVE)
    shout, alice = await profile(visitor, "shout"), await visitor.add_proxy("alice")
    assert shout.capability.description == "Shouts any text back."
    with pytest.raises(HandlerFailed):
        await alice.ask(shout, "fail at my secret plan")

    running = asyncio.create_task(alice.ask(shout, "my secret plan, slowly"))
    await server.saying("working")
    server.process.terminate()
    await server.saying("Finishing")
    async with aiohttp.request("GET", shout.capability.endpoint.split("/v1/")[0] + "/health") as health:
        assert (health.status, (await health.json())["status"]) == (503, "draining")
    with pytest.raises(Unreachable, match="shutting down"):
        await alice.ask(shout, "too late")
    Path("go").touch()
    assert (await running).text == "MY SECRET PLAN, SLOWLY"

    log = await server.ending()
    assert re.search(r"handler of shout failed: ValueError at \S*handlers.py:\d+", log) and "for 1000 wei" in log
    assert "secret plan" not in log.lower() and "hunter2" not in log


async def test_serve_updates_a_catalogue_and_keeps_its_dids(shell, visitor):
    dids = set()
    for fee, more in [(10, "maps,,Maps,5\n"), (20, "")]:
        Path("agents.csv").write_text(
            f"name,router,description,fee\ndesk,,Help desk,\nhours,desk,Opening hours,{fee}\n{more}"
        )
        server = await shell.daemon("dmas serve --agents agents.csv")
        dids.add((await profile(visitor, "hours")).did)
        found = await (await visitor.add_proxy(f"alice {fee}")).discover("opening hours")
        assert ([answer.text for answer in found.answers], found.spent) == (["Opening hours"], fee)
        await server.stop()
    assert len(dids) == 1 and "maps (off sale)" in server.output and "Serving 2 agents" in server.output


@pytest.mark.needs("ipfs")
async def test_the_default_world_over_tls_and_ipfs(shell, deployed, kubo_url):
    authority = trustme.CA()
    authority.cert_pem.write_to_path("ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path("server.pem")
    server = await shell.daemon(f"dmas serve --tls-cert server.pem --ipfs {kubo_url}")
    assert "Serving 32 agents at https://" in server.output
    ask = f"{ASK} 'Convert 100 Fahrenheit to Celsius' --ipfs {kubo_url}"
    trusting = os.environ | {"SSL_CERT_FILE": "ca.pem"}  # aiohttp reads it on import, so this is a new process
    said = await asyncio.to_thread(subprocess.check_output, [sys.executable, "-m", *shlex.split(ask)], env=trusting)
    assert b"37.7" in said
    assert not list(Path("dmas-state").glob("services/*/envelopes"))
    await server.stop()


async def test_withdraw_collects_from_every_settlement_after_the_server_was_killed(shell, visitor, capsys):
    server = await shell.daemon(SERVE)
    for settlement in ("paper", "escrow", "channel"):
        assert await call(f"{ASK} 'shout hello' --settlement {settlement} --name {settlement}") == 0
    entries = await visitor.registered()

    assert await withdrawn(capsys, "--name shout") == {"shout": 1_000}  # the rest is not credited yet
    server.process.kill()
    await server.process.wait()
    assert await withdrawn(capsys) == {"shout": 2_000, "channel": 1_000 * (visitor.limits.channel_fees - 1)}
    assert await withdrawn(capsys) == {}
    assert await visitor.registered() == entries
    with pytest.raises(InputError, match="no agent named 'nobody'"):
        await withdrawn(capsys, "--name nobody")


async def test_withdraw_beside_a_running_server_forfeits_no_voucher(shell, deployed, capsys):
    await shell.daemon(SERVE)
    assert await call(f"{ASK} 'shout hello' --settlement channel") == 0
    first, second = await withdrawn(capsys), await withdrawn(capsys)
    assert first.get("shout", 0) + second.get("shout", 0) == 1_000
    assert first.get("you", 0) + second.get("you", 0) == 999_000


async def test_withdraw_reaches_a_condition_of_ones_own_and_a_revoked_agents_new_controller(deployed, capsys):
    world = await dmas.World.create(deployment="deployment.json", state="dmas-state")
    own = dmas.Condition(await world.deploy(world.contracts.payment.artifact, world.contracts.ledger))
    service = await world.add_service("picky", lambda request: "yes", fee=7, condition=own)
    await (await world.add_proxy("alice", settlement="paper", conditions=[own])).ask(service, "well?")
    await service.rotate_controller()
    await service.revoke()
    await world.close(settle=False)
    assert await withdrawn(capsys) == {"picky": 7}


async def test_one_damaged_journal_does_not_hold_up_the_other_agents_money(deployed, capsys):
    world = await dmas.World.create(deployment="deployment.json", state="dmas-state")
    alice = await world.add_proxy("alice")
    for name in ("sound", "damaged"):
        await alice.ask(await world.add_service(name, lambda request: "yes", fee=7), "well?")
    await world.close(settle=False)
    [journal] = Path("dmas-state").glob("services/damaged-*/*.sqlite")
    journal.write_bytes(b"rubbish" * 100)
    assert await withdrawn(capsys, status=2) == {"sound": 7}
    assert journal.read_bytes() == b"rubbish" * 100
    next(journal.parent.glob("controller-0.json")).write_text("{")
    with pytest.raises(DamagedFile, match="controller-0"):
        await withdrawn(capsys)
