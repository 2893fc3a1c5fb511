"""Real processes, SIGKILL and a restart: nothing is paid twice, done twice or lost, and balances are exact."""

import asyncio
import sys
from dataclasses import replace

import pytest

from benchmarks.crash_agents import FEE
from benchmarks.crash_network import Tally, network
from benchmarks.crashes import kill_at_random
from dmas.chain.nodes.rpc import Rpc
from tests.network.commands import start_fork_server
from tests.network.tripwire import Tripwire

pytestmark = [pytest.mark.needs("node"), pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")]

FLAWLESS = Tally(kills=1, answers=2, double_payments=0, handlers_run_twice=0, paid_answers_lost=0, wei_astray=0)


def is_shouted(question, answer):
    return answer == question.upper()


async def run(anvil, folder, settlement, side, tamper, answers=2):
    """Buy two answers, so that the second shows that both agents and their channel still work after a crash."""
    start_fork_server()
    async with network(anvil.url, folder) as running:
        settlement, _, challenged = settlement.partition(", ")
        judge = (await running.world.add_arbiter("judy", is_shouted)).did if settlement == "warranty" else None
        service = await running.add("service", judge=judge, tamper=tamper if side == "service" else None)
        buying = {"settlement": settlement, "judge": judge, "challenges": bool(challenged), "enough": answers}
        proxy = await running.add("proxy", tamper=tamper if side == "proxy" else None, **buying)
        return await running.finish(), (service if side == "service" else proxy).lines("effects")


def flawless(tally):
    return tally.answers >= 2 and replace(tally, answers=2) == FLAWLESS  # a late key can make it three


@pytest.mark.parametrize(
    ("settlement", "side", "effect"),
    [
        ("paper", "proxy", "journal purchase promised"),
        ("paper", "service", "handler ran"),
        ("escrow", "service", "journal sale answered"),
        ("channel", "proxy", "response to key"),
        ("channel", "service", "journal selling channel"),
        ("warranty, challenged", "proxy", "sent challenge"),
        ("warranty, challenged", "service", "response to hearing"),
    ],
)
async def test_a_kill_loses_nothing(anvil, tmp_path, settlement, side, effect):
    tally, _ = await run(anvil, tmp_path, settlement, side, Tripwire(effect))
    assert flawless(tally), tally


@pytest.mark.full
@pytest.mark.timeout(1_800)
@pytest.mark.parametrize("side", ["proxy", "service"])
@pytest.mark.parametrize("settlement", ["paper", "escrow", "channel", "warranty", "warranty, challenged"])
async def test_a_kill_after_every_effect_loses_nothing(anvil, tmp_path_factory, settlement, side):
    _, effects = await run(anvil, tmp_path_factory.mktemp("rehearsal"), settlement, side, Tripwire(), answers=1)
    steps = {"proxy": (1, 2, 5, 7), "service": (3, 4, 6)}[side]
    assert {f"step {number}" for number in steps} <= set(effects)
    tallies = {}
    for effect in effects:
        tallies[effect], _ = await run(anvil, tmp_path_factory.mktemp("case"), settlement, side, Tripwire(effect))
    print(f"{settlement}, {side}: killed after each of {len(effects)} effects: {', '.join(effects)}")
    assert {effect: tally for effect, tally in tallies.items() if not flawless(tally)} == {}


def pause_mining_at_the_promise(world, part):
    """The payment then stays in the node's pool, where a restarted proxy agent cannot see it."""
    request = world.chain.node.make_request

    async def pausing(method, params):
        promised = "journal purchase promised" in part.lines("effects")
        if method == "eth_sendRawTransaction" and promised and not part.file("tripped").exists():
            await request("evm_setAutomine", [False])
        return await request(method, params)

    world.chain.node.make_request = pausing
    Tripwire("sent fulfil")(world, part)


async def test_a_payment_still_pending_at_the_restart_is_made_once(anvil, tmp_path):
    rpc = Rpc(anvil)

    async def mine_when_both_are_pending():
        while await rpc("anvil_getAutomine") or int((await rpc("txpool_status"))["pending"], 16) < 2:
            await asyncio.sleep(0.05)
        await rpc("evm_setAutomine", True)
        await rpc("evm_mine")

    miner = asyncio.create_task(mine_when_both_are_pending())
    tally, _ = await run(anvil, tmp_path, "paper", "proxy", pause_mining_at_the_promise)
    await miner
    assert flawless(tally), tally


def forget_after(world, part, effect):
    if part.file("tripped").exists():
        for file in part.folder.glob(f"*/{part.name}-*/journal-*"):
            file.unlink()
    Tripwire(effect)(world, part)


def forget_the_work(world, part):
    forget_after(world, part, "handler ran")


def forget_the_payment(world, part):
    forget_after(world, part, "sent fulfil")


async def test_the_tally_notices_a_service_agent_that_lost_its_journal(anvil, tmp_path):
    tally, _ = await run(anvil, tmp_path, "paper", "service", forget_the_work, answers=1)
    assert tally.handlers_run_twice == 1 and not tally.sound


async def test_the_tally_notices_a_proxy_agent_that_lost_its_journal(anvil, tmp_path):
    tally, _ = await run(anvil, tmp_path, "paper", "proxy", forget_the_payment, answers=1)
    assert (tally.double_payments, tally.wei_astray, tally.sound) == (1, 2 * FEE, False)


@pytest.mark.full
async def test_kills_at_random_moments_lose_nothing():
    tally = await kill_at_random(kills=6, seed=1)
    assert tally.kills == 6 and tally.answers and tally.sound, tally
