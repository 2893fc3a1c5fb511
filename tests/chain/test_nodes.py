"""Real nodes' habits, on anvil."""

import asyncio
import time
from itertools import count, cycle
from urllib.parse import urlsplit

import pytest
from aiohttp import web

import dmas
from dmas.audit import collect, verify
from dmas.chain import sender
from dmas.chain.nodes import http as node_module
from dmas.chain.nodes.anvil import AnvilNode
from dmas.protocol import errors
from dmas.settlement.paper import is_fulfilled
from tests.chain.nodes import commit, hardhat, refusal, result, stage, swallow, until

pytestmark = pytest.mark.needs("npm")

FEE = 1_000


@pytest.fixture
async def world(gateway):
    async with await gateway.create_world() as world:
        world.chain.sender.patience = 0.3
        yield world
        gateway.habit = None


@pytest.fixture
async def deep(gateway, world, shout, alice):
    """A second connection, which wants three confirmations. Blocks come only when a test mines them."""
    await gateway.forward("anvil_mine", 3)
    async with await dmas.World.create(gateway.url, deployment=world.deployment, confirmations=3) as deep:
        deep.chain.sender.patience = 0.3
        yield deep


async def assert_paid_once(alice, shout):
    before = await shout.owed()
    assert (await alice.ask(shout, "hello")).text == "HELLO"
    assert await shout.owed() == before + FEE


async def test_nothing_counts_before_its_confirmations(gateway, world, deep, shout, alice):
    sending = commit(deep, alice, shout)
    await until(lambda: stage(world, alice, shout))
    await gateway.forward("anvil_mine", 1)
    await deep.chain.watcher.sync()
    assert not sending.done() and await stage(deep, alice, shout) == 0
    await gateway.forward("anvil_mine", 1)
    assert (await sending).block == deep.chain.watcher.height and await stage(deep, alice, shout) == 1


async def test_no_key_is_released_and_no_audit_passes_above_the_depth(gateway, world, deep, shout, alice):
    evidence = await collect(alice, await alice.ask(shout, "hello"))
    exchange = evidence.exchanges[0].commitment.id
    assert not (await verify(evidence, deep.chain)).passed
    assert not await is_fulfilled(deep.contracts, deep.contracts.payment, exchange)
    await gateway.forward("anvil_mine", 2)
    assert (await verify(evidence, deep.chain)).exchanges[0].payment == "paid"
    assert await is_fulfilled(deep.contracts, deep.contracts.payment, exchange)


async def test_waiting_for_depth_is_not_being_late(gateway, world, shout, alice, monkeypatch):
    await gateway.forward("anvil_mine", 15)
    async with await dmas.World.create(gateway.url, deployment=world.deployment, confirmations=15) as deep:
        monkeypatch.setattr(sender, "_INCLUSION_SECONDS", 1)
        deep.chain.sender.patience = 0.05
        sending = commit(deep, alice, shout)
        while not sending.done():
            await gateway.forward("anvil_mine", 1)
            await asyncio.sleep(0.1)
        assert sending.result().succeeded


async def test_a_reorganisation_within_the_depth_costs_only_time(gateway, world, deep, shout, alice):
    sending = commit(deep, alice, shout)
    await until(lambda: stage(world, alice, shout))
    orphaned = int((await gateway.forward("eth_blockNumber"))["result"], 16)
    assert "error" not in await gateway.forward("anvil_reorg", 1, [])
    await until(lambda: stage(world, alice, shout))  # it was sent again
    await gateway.forward("anvil_mine", 2)
    assert (await sending).block > orphaned


@pytest.mark.parametrize("how", [("anvil_reorg", 2, []), ("anvil_rollback", 2)], ids=["replaced", "rolled back"])
async def test_a_reorganisation_beyond_the_depth_is_believed(gateway, world, shout, alice, how):
    evidence = await collect(alice, await alice.ask(shout, "hello"))
    assert "error" not in await gateway.forward(*how)  # takes back the response and the payment
    assert (await verify(evidence, world.chain)).failures[0].check == "response"
    exchange = evidence.exchanges[0].commitment.id
    assert await world.contracts.find(world.deployment.payment, "Fulfilled", exchange) is None
    assert await shout.owed() == 0
    await assert_paid_once(alice, shout)


async def test_dropped_transactions_are_sent_again(gateway, shout, alice):
    left = gateway.on_send(2, swallow)
    await assert_paid_once(alice, shout)
    assert not left


async def test_a_dropped_transaction_does_not_strand_those_behind_it(gateway, world, shout, alice):
    gateway.on_send(1, swallow)
    await asyncio.gather(*(commit(world, alice, shout, number) for number in range(4)))
    assert [await stage(world, alice, shout, number) for number in range(4)] == [1] * 4


async def test_a_dropped_transaction_whose_nonce_another_process_took(gateway, world, shout, alice):
    async with await dmas.World.create(gateway.node, deployment=world.deployment) as other:

        async def lose_the_race(raw):
            await commit(other, alice, shout, 2)
            return await swallow(raw)

        gateway.on_send(1, lose_the_race)
        await asyncio.wait_for(commit(world, alice, shout, 1), 20)
    assert await stage(world, alice, shout, 1) == await stage(world, alice, shout, 2) == 1


async def test_a_lost_acknowledgement_pays_once(gateway, shout, alice):
    async def deliver_and_fail(raw):
        await gateway.forward("eth_sendRawTransaction", raw)
        return web.Response(status=502)

    gateway.on_send(3, deliver_and_fail)
    await assert_paid_once(alice, shout)
    assert (await gateway.forward("eth_getTransactionCount", alice.address, "latest"))["result"] == hex(3)


async def test_a_price_that_the_node_refuses_is_raised(gateway, world, shout, alice):
    async def too_cheap(raw):
        return refusal("transaction underpriced")

    usual = await commit(world, alice, shout, 1)
    gateway.on_send(3, too_cheap)
    assert (await commit(world, alice, shout, 2)).gas_price > 1.5 * usual.gas_price


async def test_a_transaction_that_the_base_fee_overtakes_is_replaced(gateway, world, shout, alice):
    await gateway.forward("evm_setAutomine", False)
    sending = commit(world, alice, shout)

    async def waiting():
        return (await gateway.forward("txpool_status"))["result"]["pending"] != "0x0"

    await until(waiting)
    async with asyncio.timeout(30):
        while not sending.done():
            await gateway.forward("anvil_setNextBlockBaseFeePerGas", hex(100 * 10**9))
            await gateway.forward("evm_mine")
            await asyncio.sleep(0.1)
    assert sending.result().gas_price >= 100 * 10**9


async def test_a_transaction_that_never_lands_ends_in_an_error(gateway, world, shout, alice, monkeypatch):
    monkeypatch.setattr(sender, "_INCLUSION_SECONDS", 1)
    gateway.on_send(100, swallow)
    with pytest.raises(errors.ChainError, match="not confirmed"):
        await alice.ask(shout, "hello")
    monkeypatch.undo()
    gateway.habit = None
    await assert_paid_once(alice, shout)


async def test_history_is_read_through_a_capped_range(gateway, world, shout):
    statuses = cycle([200, 400])
    await gateway.forward("anvil_mine", 200)
    alice = await world.add_proxy("alice", settlement="channel")
    reply = await alice.ask(shout, "hello")

    async def capped(method, params):
        if method == "eth_getLogs" and int(params[0]["toBlock"], 16) - int(params[0]["fromBlock"], 16) >= 10:
            return refusal("the range may be at most 10 blocks", next(statuses))

    gateway.habit = capped
    gateway.calls.clear()
    async with await dmas.World.create(gateway.url, deployment=world.deployment) as late:
        assert [profile.name for profile in await late.registered()] == ["alice", "shout"]
        assert gateway.calls.count("eth_getLogs") < 50  # a refused size is not tried again and again
        assert (await verify(await collect(alice, reply), late.chain)).passed


async def test_an_exchange_gets_through_a_rate_limit(gateway, shout, alice):
    calls = count()

    async def every_third(method, params):
        return web.Response(status=429) if next(calls) % 3 == 0 else None

    gateway.habit = every_third
    await assert_paid_once(alice, shout)


async def test_a_rate_limit_is_waited_out_for_longer_than_an_outage(gateway, world, alice, monkeypatch):
    monkeypatch.setattr(node_module, "_OUTAGE_SECONDS", 0.1)
    lifts, refused = time.monotonic() + 1, []

    async def limited(method, params):
        if method == "eth_getBalance" and time.monotonic() < lifts:
            refused.append(method)
            return web.Response(status=429, headers={"Retry-After": "1"})

    gateway.habit = limited
    assert await alice.balance() > 0 and len(refused) <= 1


@pytest.mark.parametrize(
    ("response", "said"),
    [
        (lambda: web.Response(status=401), "HTTP 401"),
        (lambda: web.Response(status=307, headers={"Location": "/elsewhere"}), "HTTP 307"),
        (lambda: web.Response(text="<html>"), "does not speak JSON-RPC"),
        (lambda: web.Response(text="[" * 500_000), "does not speak JSON-RPC"),
        (lambda: web.json_response([]), "does not speak JSON-RPC"),
        (lambda: result(None), "does not speak JSON-RPC"),
    ],
)
async def test_a_wrong_url_is_named_at_once_and_without_its_key(gateway, response, said):
    async def respond(method, params):
        return response()

    gateway.habit = respond
    with pytest.raises(errors.NodeUnreachable, match=said) as caught:
        await dmas.Chain.connect(gateway.url)
    assert len(gateway.calls) == 1 and "secret-api-key" not in str(caught.value)


async def test_the_watcher_outlives_a_spell_of_nonsense(gateway, world, shout):
    async def forgetful(method, params):
        return result(None)

    gateway.habit = forgetful
    with pytest.raises(errors.ChainError):
        await world.chain.watcher.sync()
    gateway.habit = None
    height = world.chain.watcher.height
    await gateway.forward("anvil_mine", 1)

    async def follows():
        return world.chain.watcher.height > height

    await until(follows)


@pytest.mark.parametrize("settlement", ["paper", pytest.param("escrow", marks=pytest.mark.full), "channel"])
async def test_a_node_restart_loses_nothing(tmp_path, settlement, monkeypatch):
    node = await AnvilNode.start(state=(state := tmp_path / "chain.json"))
    try:
        async with await dmas.World.create(node.url, settlement=settlement) as world:
            shout = await world.add_service("shout", lambda request: request.text.upper(), fee=FEE)
            alice = await world.add_proxy("alice")
            before = await alice.ask(shout, "before")
            monkeypatch.setattr(node_module, "_OUTAGE_SECONDS", 60)  # a loaded machine is slow to start
            await node.close()
            asking = asyncio.create_task(alice.ask(shout, "during"))
            node = await AnvilNode.start(state=state, port=urlsplit(node.url).port)
            evidence = await collect(alice, before, await asking)
            assert (await world.settle()).withdrawn["shout"] == 2 * FEE
            assert [found.payment for found in (await verify(evidence, world.chain)).exchanges] == ["paid"] * 2
    finally:
        await node.close()


async def test_an_outage_after_paying_is_recovered_from(gateway, world, shout, alice, monkeypatch):
    async def down(method, params):
        return web.Response(status=502)

    async def pay_and_go_down(raw):
        await gateway.forward("eth_sendRawTransaction", raw)
        monkeypatch.setattr(node_module, "_OUTAGE_SECONDS", 0.1)
        gateway.habit = down
        return web.Response(status=502)

    async def work(request):
        gateway.on_send(2, second_only)
        return "HELLO"

    sends = count()

    async def second_only(raw):
        return await pay_and_go_down(raw) if next(sends) else None

    shout.handler = work
    with pytest.raises(errors.NodeUnreachable):
        await alice.ask(shout, "hello")
    gateway.habit = None
    await world.chain.watcher.sync()
    await alice.upkeep()
    assert alice.recovered == [dmas.Answer("HELLO")] and await shout.owed() == FEE


async def test_instant_mining_strands_no_concurrent_transaction():
    async with await dmas.World.create("anvil") as world:
        world.chain.sender.patience = 3_600  # so that sending again cannot be what frees them
        async with asyncio.timeout(60):
            shout = await world.add_service("shout", lambda request: request.text.upper(), fee=FEE)
            proxies = await asyncio.gather(*(world.add_proxy(f"proxy {number}") for number in range(16)))
            for _ in range(4):
                await asyncio.gather(*(proxy.ask(shout, "hello") for proxy in proxies))
        assert await shout.owed() == 64 * FEE


async def test_a_transaction_left_in_the_pool_of_an_instant_node_is_mined(gateway, world, shout, alice):
    """The race that the test above hopes for, made certain."""

    async def claims_to_automine(method, params):
        return result(True) if method == "anvil_getAutomine" else None

    await gateway.forward("evm_setAutomine", False)
    gateway.habit = claims_to_automine
    world.chain.sender.patience = 3_600
    assert (await asyncio.wait_for(commit(world, alice, shout), 20)).succeeded
    await gateway.forward("evm_setAutomine", True)


@pytest.fixture
async def instant(request, tmp_path):
    if request.param == "hardhat":
        async with hardhat(tmp_path, block_time=0) as url:
            yield url
    else:
        node = await AnvilNode.start()
        yield node.url
        await node.close()


async def assert_tells_the_time(world):
    told = world.chain.now()
    await world.chain.rpc("evm_mine")
    mined = int((await world.chain.rpc("eth_getBlockByNumber", "latest", False))["timestamp"], 16)
    assert abs(told - mined) < 30


@pytest.mark.full
@pytest.mark.parametrize("instant", ["anvil", "hardhat"], indirect=True)
async def test_chain_time_holds_after_5000_instant_blocks(instant):
    async with await dmas.World.create(instant, settlement="escrow") as world:
        shout = await world.add_service("shout", lambda request: request.text.upper(), fee=FEE)
        alice = await world.add_proxy("alice")
        for _ in range(10):
            await world.chain.rpc("hardhat_mine", hex(500), "0x1")  # a second each: far ahead of the wall clock
        await world.chain.watcher.sync()
        assert world.chain.now() > time.time() + 4_000
        await assert_tells_the_time(world)
        assert (await alice.ask(shout, "hello")).text == "HELLO"
        assert (await world.settle()).withdrawn == {"shout": FEE}


@pytest.mark.parametrize("instant", ["anvil", "hardhat"], indirect=True)
async def test_chain_time_holds_on_an_idle_node(instant):
    async with await dmas.World.create(instant) as world:
        await world.chain.rpc("evm_increaseTime", 7_200)  # two hours pass, and no block is mined
        async with await dmas.World.create(instant, deployment=world.deployment) as late:
            await assert_tells_the_time(late)


async def test_chain_time_holds_when_an_old_block_becomes_the_head(gateway, world):
    await world.chain.skip(7_200)
    await gateway.forward("anvil_rollback", 1)
    await world.chain.watcher.sync()
    await assert_tells_the_time(world)
