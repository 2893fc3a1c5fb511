"""`deploy`, `arbitrate`, `serve`, `ask`, `audit` and `withdraw` under `warranty`."""

import re
import sys
from pathlib import Path

import pytest

import dmas
from dmas import paths
from dmas.audit import verify
from dmas.protocol.errors import InputError
from tests.network.commands import call

pytestmark = [pytest.mark.needs("node"), pytest.mark.skipif(sys.platform == "win32", reason="needs SIGTERM")]

RULES = """
def is_shouted(question, answer):
    return answer == question.upper()


def never(answer):
    return False
"""


async def test_the_commands_of_the_page(shell, anvil, capsys):
    Path("rules.py").write_text(RULES)
    await call(f"dmas deploy --chain {anvil.url}")
    (old := dmas.Deployment.load("deployment.json").but(warranty_contracts=None)).save("deployment.json")
    page = (paths.ROOT / "docs/warranty.md").read_text(encoding="utf-8")
    deploy, arbitrate, serve, ask, withdraw = re.findall(r"```sh\n(.*?)```", page, re.S)[0].splitlines()
    with pytest.raises(InputError, match="--add-warranty"):
        await call(ask)
    await call(f"{deploy} --chain {anvil.url}")
    assert dmas.Deployment.load("deployment.json").but(warranty_contracts=None) == old

    arbiter, server = await shell.daemon(arbitrate), await shell.daemon(serve)
    assert await call(f"{ask} --accept rules:never --evidence bundle.json") == await call(ask) == 0
    assert capsys.readouterr().out.count("shout: SHOUT HELLO") == 2
    report = await shell.run("dmas audit bundle.json --deployment deployment.json")
    assert "judge accepted the text in the envelope" in " ".join(report.split())
    await arbiter.stop()
    assert await call(f"{ask} --accept rules:never") == 1
    assert re.search(r"Open challenges of you: 1\. .*dmas withdraw", capsys.readouterr().err)
    assert "can still be challenged: 2" in await server.stop()

    await call(withdraw)
    assert "The stake of shout is under notice" in capsys.readouterr().err
    chain = await dmas.Chain.connect(anvil.url)
    await chain.skip(601)
    await call("dmas withdraw")
    assert "you: " in capsys.readouterr().out
    assert await chain.balance(dmas.Deployment.load("deployment.json").addresses["warranty"]) == 0
    await chain.close()


async def test_a_checker_is_deployed_and_mistakes_are_named(shell, anvil, capsys):
    await call(f"dmas deploy --chain {anvil.url} --checker Factoring")
    address = capsys.readouterr().out.split()[-1]
    async with await dmas.World.create(deployment="deployment.json", transport="http") as world:
        await world.add_service("factors", lambda request: "7 x 13", description="Factor", fee=1_000, judge=address)
        ask = "dmas ask 'Factor 91' --deployment deployment.json"
        assert await call(f"{ask} --settlement warranty --judge {address}") == 0
        solve = ask.replace("ask", "solve")
        assert await call(f"{solve} --settlement warranty --judge {address} --evidence steps.json") == 0
        report = await verify("steps.json", world.chain, world.deployment)
        assert report.passed and [(each.settlement, each.fee) for each in report.exchanges] == [("warranty", 1_000)]
    for line, error in [
        (f"dmas deploy --chain {anvil.url} --checker Escrow", "is no checker"),
        (f"{ask} --settlement warranty", "go together"),
        (f"{ask} --judge {address}", "go together"),
        (f"dmas ask hi --settlement warranty --judge {address}", "needs --deployment"),
    ]:
        with pytest.raises(InputError, match=error):
            await call(line)
