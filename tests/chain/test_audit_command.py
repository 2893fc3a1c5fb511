import asyncio
import json
import sys
from types import SimpleNamespace

import pytest

import dmas
from dmas.audit import collect
from dmas.audit.collecting import save_evidence
from dmas.chain.nodes.anvil import AnvilNode
from dmas.cli import main
from tests.chain.nodes import Gateway, result

pytestmark = pytest.mark.needs("npm")


def status_of_main():
    with pytest.raises(SystemExit) as ended:
        main()
    return ended.value.code


@pytest.fixture
def audit(tmp_path, monkeypatch, capsys):
    """The command, without the seconds that a new process takes to start."""
    monkeypatch.chdir(tmp_path)

    async def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["dmas", "audit", *arguments])
        status = await asyncio.to_thread(status_of_main)
        printed = capsys.readouterr()
        return SimpleNamespace(returncode=status, stdout=printed.out, stderr=printed.err)

    return run


async def test_a_stranger_audits_a_bundle(tmp_path, audit):
    node = await AnvilNode.start()
    try:
        async with await dmas.World.create(node.url) as world:
            shout = await world.add_service("shout", lambda request: request.text.upper(), fee=10**15)
            alice = await world.add_proxy("alice")
            note = await save_evidence(alice, await alice.ask(shout, "hello"), tmp_path / "e.json")
            world.deployment.save(tmp_path / "real.json")
            world.deployment.but(ledger=alice.address).save(tmp_path / "other.json")
        assert "can read each question" in note and "ends with this process" not in note
        bundle = (tmp_path / "e.json").read_text()
        assert node.url not in bundle

        passed = await audit("e.json", "--deployment", "real.json", "--json")
        report = json.loads(passed.stdout)
        assert (passed.returncode, report["version"], report["passed"], report["pinned"]) == (0, 1, True, True)
        [found] = report["exchanges"]
        assert (found["reply"]["text"], found["fee"], found["payment"]) == ("HELLO", str(10**15), "paid")
        assert found["service"] == {"did": shout.did, "name": "shout"}

        (tmp_path / "forged.json").write_text(bundle.replace("HELLO", "GOODBYE"))
        forged = await audit("forged.json", "--chain", node.url)
        assert forged.returncode == 1 and 'fails the check "reply"' in forged.stdout and "GOODBYE" not in forged.stdout
        look_alike = await audit("e.json", "--deployment", "other.json")
        assert look_alike.returncode == 1 and 'fails the check "deployment"' in look_alike.stdout
    finally:
        await node.close()

    for arguments, said in [
        (["e.json"], "give --chain"),
        (["e.json", "--chain", "embedded"], "empty chain"),
        (["absent.json", "--chain", node.url], "cannot read"),
        (["real.json", "--chain", node.url], "DamagedFile"),
    ]:
        refused = await audit(*arguments)
        assert refused.returncode == 2 and said in refused.stderr


async def test_a_node_that_lacks_what_a_check_needs_cannot_tell(tmp_path, audit):
    async def pruned(method, params):  # geth, for a transaction that is older than --history.transactions
        return result(None) if method == "eth_getTransactionReceipt" else None

    node = await AnvilNode.start()
    try:
        async with await dmas.World.create(node.url) as world, Gateway(node.url) as gateway:
            shout = await world.add_service("shout", lambda request: request.text.upper(), fee=1_000)
            gateway.habit = pruned
            for settlement in ("channel", "escrow", "paper"):
                alice = await world.add_proxy(settlement, settlement=settlement)
                (await collect(alice, await alice.ask(shout, "hello"))).save(tmp_path / "e.json")
                said = await audit("e.json", "--chain", gateway.url)
                assert said.returncode == 2 and "Audit cannot tell" in said.stdout and "pruned" in said.stdout
                assert "FAILED" not in said.stdout and "HELLO" not in said.stdout

            report = json.loads((await audit("e.json", "--chain", gateway.url, "--json")).stdout)
            assert (report["passed"], report["verdict"], report["failures"]) == (False, "undecided", [])
            assert [(check["exchange"], check["check"]) for check in report["undecided"]] == [(1, "request")]

            (tmp_path / "forged.json").write_text((tmp_path / "e.json").read_text().replace("hello", "never asked"))
            assert (await audit("forged.json", "--chain", gateway.url)).returncode == 1  # the ledger's storage says so

            too_fresh = await audit("e.json", "--chain", node.url, "--confirmations", "3")
            assert too_fresh.returncode == 2 and "confirmations" in too_fresh.stdout
            unpinned = await audit("e.json", "--chain", node.url)
            assert unpinned.returncode == 2 and 'undecided at the check "deployment"' in unpinned.stdout
            world.deployment.save(tmp_path / "real.json")
            assert (await audit("e.json", "--deployment", "real.json")).returncode == 0
    finally:
        await node.close()
