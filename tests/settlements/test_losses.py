"""Money can always leave, the accounts are true, and a seller risks only what it means to."""

import asyncio
import time

import pytest

import dmas
from dmas import errors, events
from dmas.protocol import messages
from dmas.settlement.interface import Condition
from dmas.testing import cheats
from tests.deployed import new_world
from tests.settlements.faults import FlakyJournal, Hooked, by_hand, undo_from_here

HASTY = dmas.Limits(patience=0.05)
LOCKED = pytest.mark.parametrize("mode", ["escrow", "channel"])


@pytest.fixture
async def world():
    async with await new_world(limits=HASTY, transport=Hooked()) as world:
        yield await by_hand(world)


@pytest.fixture
async def alice(world, mode):
    return await world.add_proxy("alice", settlement=mode, journal=FlakyJournal())


@pytest.fixture
async def mallory(world, kit):
    return await world.add_service("mallory", kit.handler, fee=1_000, settlements=cheats.WITHHOLD_KEY)


async def wait_out(world):
    for _ in ("the expiry", "the notice period"):
        await world.settle()
        await world.chain.skip(602)
    return await world.settle()


async def test_no_endpoint_keeps_a_fee_in_escrow(kit):
    async with await dmas.World.create(transport="http", settlement="escrow", limits=HASTY) as world:
        alice = await world.add_proxy("alice")
        mallory = await world.add_service("mallory", kit.handler, fee=1_000, settlements=cheats.WITHHOLD_KEY)
        with pytest.raises(errors.KeyWithheld):
            await alice.ask(mallory, "hi")
        await mallory.update(endpoint="//127.0.0.1")
        await world.chain.skip(601)
        settled = await world.settle()
        assert (settled.withdrawn, settled.problems) == ({"alice": 1_000}, [])
        for junk in ("//127.0.0.1", "", "http://", "http://[", "ws://127.0.0.1:1", "http://127.0.0.1:99999", "\0"):
            with pytest.raises(errors.Unreachable):
                await world.transport.send(junk, "key", b"")


@LOCKED
async def test_neither_a_broken_transport_nor_a_full_disk_blocks_a_refund(world, kit, alice, mallory):
    await alice.discover("hi", start=[mallory])
    world.transport.send, alice.journal.room = None, 0
    assert (await wait_out(world)).problems
    assert await kit.held(world) == 0


@pytest.mark.parametrize("mode", ["paper"])
async def test_a_contract_that_fails_blocks_no_other_withdrawal(world, alice, shout):
    await alice.ask(shout, "hi")
    shout.resources.conditions.append(Condition(world.contracts.ledger))  # it has no `owed`
    settled = await world.settle()
    assert (settled.withdrawn, len(settled.problems)) == ({"shout": 1_000}, 1)


@pytest.mark.parametrize("mode", ["escrow"])
@pytest.mark.parametrize("funded_after", [0, 5_000])
async def test_a_seller_that_is_too_late_to_claim_never_shows_its_secret(world, kit, alice, shout, funded_after):
    purchase = await cheats.walk_away(alice, shout)
    await world.chain.skip(funded_after)
    await shout.upkeep()
    await world.contracts.escrow.send(alice.account, "fulfil", purchase.record.response.abi, b"", value=1_000)
    await world.chain.skip(590)
    with pytest.raises(errors.ConditionUnmet, match="too late"):
        await shout.release_key(purchase.key_request())
    await shout.upkeep(settling=True)
    assert not kit.sent(world, "Escrow.claim")


@pytest.mark.parametrize("mode", ["escrow"])
async def test_a_seller_that_gave_its_secret_claims_however_late(world, alice, shout):
    await alice.ask(shout, "hi")
    await world.chain.skip(5_000)
    assert (await world.settle()).withdrawn == {"shout": 1_000}


@LOCKED
async def test_a_seller_with_no_gas_money_stops_and_says_why(world, alice, shout, caplog):
    await alice.ask(shout, "hi")
    await world.chain.set_balance(shout.address, 0)
    await world.chain.skip(11)
    await shout.upkeep()
    assert "shout has stopped selling" in caplog.text
    with pytest.raises(errors.PeerError, match="holds 0 wei, and the gas to collect") as refusal:
        await alice.ask(shout, "hi")
    assert refusal.value.exchange.fee == 0
    await world.chain.set_balance(shout.address, dmas.ETHER)
    assert (await alice.ask(shout, "hi")).text == "HI"


@pytest.mark.parametrize(("option", "name"), [("escrow_window", "escrow window"), ("notice_period", "notice period")])
async def test_confirmations_that_outlast_a_window_are_refused(option, name):
    with pytest.raises(errors.InputError, match=f"20 confirmations of 2 s blocks take 40 s.* {name} of 60 s"):
        await dmas.World.create(block_time=2, confirmations=20, **{option: 60})


async def test_the_block_time_of_a_chain_that_is_joined_is_read_from_its_blocks(world):
    for _ in range(10):
        await world.chain.skip(200)
    with pytest.raises(errors.InputError, match="more than half of the escrow window"):
        await dmas.World.create(world.chain.node, deployment=world.deployment, confirmations=2)


@pytest.mark.needs("node")
@pytest.mark.parametrize("undone", ["before the key", "after the answer"])
async def test_a_payment_that_is_reorganised_away_is_not_counted(kit, mode, undone):
    async with await dmas.World.create("anvil", transport=Hooked(), settlement=mode, limits=HASTY) as world:
        shout, alice = await world.add_service("shout", kit.handler, fee=1_000), await world.add_proxy("alice")
        undo, budget = await undo_from_here(await by_hand(world)), dmas.Budget(5_000)
        if undone == "before the key":
            world.transport.before["key"] = undo
        found = await alice.discover("hi", start=[shout], budget=budget)
        if undone == "after the answer":
            await undo()
        assert (await world.settle()).problems == []
        assert (alice.unfinished, found.exchanges[0].fee, found.spent, budget.spent) == ({}, 0, 0, 0)
        assert (await alice.ask(shout, "again")).text == "AGAIN"


@pytest.mark.needs("node")
async def test_a_refund_that_is_reorganised_away_is_taken_again(kit):
    async with await dmas.World.create("anvil", settlement="escrow", limits=HASTY) as world:
        await by_hand(world)
        mallory = await world.add_service("mallory", kit.handler, fee=1_000, settlements=cheats.WITHHOLD_KEY)
        alice = await world.add_proxy("alice")
        found = await alice.discover("hi", start=[mallory])
        await world.chain.skip(602)
        undo = await undo_from_here(world)
        await alice.upkeep()
        assert alice.unfinished == {}
        await undo()
        await wait_out(world)
        assert (await kit.held(world), found.exchanges[0].fee, alice.unfinished) == (0, 0, {})


@pytest.mark.needs("node")
async def test_a_redemption_that_is_reorganised_away_after_the_expiry_is_not_counted(kit):
    async with await dmas.World.create("anvil", settlement="channel", limits=HASTY) as world:
        await by_hand(world)
        shout, alice = await world.add_service("shout", kit.handler, fee=1_000), await world.add_proxy("alice")
        found = await alice.discover("hi", start=[shout])
        await world.chain.skip(602)
        undo = await undo_from_here(world)
        await shout.upkeep(settling=True)
        await alice.review()
        await undo()
        for _ in ("notice", "close"):  # the seller sleeps through both
            await alice.upkeep(settling=True)
            await world.chain.skip(world.contracts.notice_period + 2)
        assert (await world.settle()).withdrawn.keys() == {"alice"}
        assert found.spent == 0


async def test_a_promise_that_cannot_be_written_costs_nothing_and_blocks_nothing(world, alice, shout):
    budget = dmas.Budget(5_000)
    await alice.ask(shout, "one", budget=budget)
    alice.journal.room = 0
    with pytest.raises(errors.DamagedFile) as failure:
        await alice.ask(shout, "two", budget=budget)
    alice.journal.room = 99
    await alice.ask(shout, "three", budget=budget)
    assert (failure.value.exchange.fee, budget.spent, (await world.settle()).withdrawn["shout"]) == (0, 2_000, 2_000)


@LOCKED
async def test_a_fee_that_comes_back_was_not_spent(world, alice, mallory):
    found = await alice.discover("hi", start=[mallory], budget=(budget := dmas.Budget(5_000)))
    [exchange] = found.exchanges
    assert (found.spent, exchange.fee, exchange.held, budget.left) == (0, 1_000, 1_000, 4_000)
    await wait_out(world)
    assert (found.spent, exchange.fee, exchange.held, budget.left) == (0, 0, 0, 5_000)


@pytest.mark.parametrize("mode", ["channel"])
async def test_a_voucher_that_is_never_redeemed_was_not_spent(world, alice, shout):
    found = await alice.discover("hi", start=[shout])
    world.agents.remove(shout)
    await wait_out(world)
    assert (len(found.answers), found.spent) == (1, 0)


@pytest.mark.parametrize("mode", ["paper"])
async def test_a_fee_that_is_lost_stays_spent_when_the_wait_ends(world, alice, mallory):
    found = await alice.discover("hi", start=[mallory])
    await world.chain.skip(2 * 86_400)
    await world.settle()
    assert (alice.unfinished, found.spent) == ({}, 1_000)


async def test_a_prepared_purchase_is_charged_once_and_then_left_alone(world, kit, alice, shout):
    budget = dmas.Budget(1_500)
    purchase, second = [await alice.prepare(shout, "hi", budget=budget) for _ in range(2)]
    await purchase.run()
    sent = len(kit.sent(world))
    await world.chain.skip(601)
    await purchase.fulfil()
    assert (budget.spent, purchase.fee, purchase.record.stage, len(kit.sent(world))) == (1_000, 1_000, "done", sent)
    with pytest.raises(errors.BudgetExceeded):
        await second.run()
    with pytest.raises(errors.BudgetExceeded):
        await alice.prepare(shout, "hi", budget=budget)
    assert not world.chain.trace.followers


@LOCKED
async def test_only_refunds_and_late_claims_pay_more_than_the_cap_on_gas(world, alice, shout, mallory):
    await alice.discover("hi", start=[shout, mallory])
    world.chain.gas.cap = 1
    assert [type(problem) for problem in await shout.upkeep(settling=True)] == [errors.GasTooDear]
    world.chain.gas.cap = dmas.ETHER
    await alice.upkeep(settling=True)
    world.chain.gas.cap = 1
    await world.chain.skip(400)
    await shout.upkeep()
    await world.chain.skip(202)
    await alice.upkeep(settling=True)
    assert (await shout.owed(), alice.unfinished) == (1_000, {})


@pytest.mark.parametrize("mode", ["paper"])
async def test_finished_work_counts_for_the_sellers_lifetime_and_a_wait_is_an_event(world, kit, mode):
    shout = await world.add_service("shout", kit.handler, fee=5, limits=dmas.Limits(unpaid_per_proxy=1))
    alice = await world.add_proxy("alice", limits=dmas.Limits(lifetime=30, response_timeout=1))
    await cheats.walk_away(alice, shout)
    await world.chain.skip(60)
    with pytest.raises(errors.Busy) as refusal:
        await alice.ask(shout, "hi")
    [queued] = [event for event in refusal.value.exchange.events if isinstance(event, events.Queued)]
    assert "cap of 1 unpaid" in queued.reason
    await world.chain.skip(600)
    assert (await alice.ask(shout, "hi")).text == "HI"


@pytest.mark.parametrize("mode", ["channel"])
@pytest.mark.parametrize(("deposit", "allowed"), [(0, 1), (2_000, 3)])
async def test_a_deposit_stands_behind_unpaid_work(alice, shout, deposit, allowed):
    await alice.open_channels([shout], deposit=deposit)
    for _ in range(allowed):
        await cheats.walk_away(alice, shout)
    with pytest.raises(errors.Busy, match="so little left of its deposit"):
        await cheats.walk_away(alice, shout)


@pytest.mark.parametrize("plain", [False, True])
async def test_a_stopped_search_withdraws_its_request(world, kit, alice, plain):
    working, stop, ended = asyncio.Event(), dmas.Signal(), []

    async def slow(request):
        working.set()
        try:
            await asyncio.Event().wait()
        finally:
            ended.append(request.text)

    def blocking(request):
        loop.call_soon_threadsafe(working.set)
        while "withdraw" not in world.transport.routes:
            time.sleep(0.01)
        time.sleep(0.05)
        ended.append(request.text)
        return "too late"

    loop, limits = asyncio.get_running_loop(), dmas.Limits(unpaid_per_proxy=1)
    seller = await world.add_service("slow", blocking if plain else slow, fee=5, limits=limits)
    search = asyncio.create_task(alice.discover("first", start=[seller], stop=stop))
    await working.wait()
    [started] = [event for event in world.events if isinstance(event, events.ExchangeStarted)]
    await seller.receive("withdraw", messages.withdrawal(bytes.fromhex(started.exchange[2:]), bytes(32)))
    await asyncio.sleep(0.02)
    assert ended == []  # only who knows the salt can withdraw
    stop.set()
    assert [exchange.outcome for exchange in (await search).exchanges] == ["interrupted"]
    await kit.until(lambda: ended)
    seller.handler = kit.handler
    assert (await alice.ask(seller, "next")).text == "NEXT"
    assert seller.last_error is None


async def test_short_texts_cannot_be_told_apart_by_size(world, alice, shout):
    def sizes(reply):
        return [event.size for event in reply.exchange.events if isinstance(event, events.Stored)]

    assert sizes(await alice.ask(shout, "no")) == sizes(await alice.ask(shout, "yes, of course, " * 9))


def test_padding_is_bounded():
    for size in (0, 1, 256, 257, 5_000, 2**20 + 1, 2**21):
        assert size <= len(messages.padded(b"x" * size)) <= min(size + max(255, size // 8), 2**21)


@pytest.mark.parametrize("host", ["0", "::0", "0.0", "0x0", "0:0:0:0:0:0:0:0", "::ffff:0.0.0.0"])
def test_no_spelling_of_the_wildcard_is_published(host):
    with pytest.raises(errors.InputError, match="nobody can dial"):
        dmas.HttpTransport(host)
    with pytest.raises(errors.InputError, match="nobody can dial"):
        dmas.HttpTransport(url=f"http://[{host}]" if ":" in host else f"http://{host}")
