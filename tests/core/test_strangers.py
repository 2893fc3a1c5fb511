"""On default settings, an agent that another world added cannot rob, read or starve a buyer."""

import asyncio
import re

import pytest

import dmas
from dmas import errors
from dmas.chain.nodes.anvil import AnvilNode
from dmas.clock import closing
from dmas.experiments.virtual import simulate
from dmas.settlement.channel.vouchers import Voucher
from dmas.settlement.records import Sale
from dmas.testing import cheats
from dmas.testing.wallet import Wallet
from tests.core.helpers import joined, requested, reverts
from tests.network.commands import call

QUESTION, CENT, FIRST = "convert 5 miles to km", dmas.ETHER // 100, dmas.after(answers=1)
HASTY = dmas.Limits(patience=0.05)


@pytest.fixture
async def mine(world):
    async with await joined(world, limits=HASTY) as mine:
        yield mine


@pytest.fixture
async def buyer(mine):
    return await mine.add_proxy("buyer")


@pytest.fixture
async def units(world):
    return await world.add_service("units", lambda request: "8.05 km", fee=1_000, description="Converts miles to km")


def junk(request):
    return "junk"


def declines(request):
    return dmas.Decline("no")


async def test_a_world_that_joins_settles_by_escrow_and_its_own_agents_have_no_cap(world, mine, alice):
    assert (world.settlement.name, mine.settlement.name) == ("paper", "escrow")
    assert (await alice.ask(await world.add_service("dear", junk, fee=2 * dmas.ETHER), "hi")).text == "junk"


async def test_an_earlier_turn_goes_only_to_the_agent_that_answered_it(world, alice):
    heard = []
    doctor, weather = [await world.add_service(n, lambda r: heard.append(r.context) or "ok") for n in "dw"]
    for agent, text in ((doctor, "private"), (weather, "rain?"), (doctor, "and then?")):
        await alice.ask(agent, text)
    assert heard == [(), (), (dmas.Turn("private", "ok"),)]
    await world.add_proxy("alice", share=dmas.last_turns(1))
    await alice.ask(weather, "sun?")
    assert heard[-1] == (dmas.Turn("and then?", "ok"),)


async def test_a_call_with_no_budget_pays_strangers_a_hundredth_of_an_ether(world, buyer):
    dear = [await world.add_service(f"dear {n}", junk, fee=CENT * 4 // 10) for n in range(3)]
    found = await buyer.discover("hi", start=dear, strategy=dmas.parallel_bfs)
    assert (found.spent, type(found.exchanges[-1].error)) == (CENT * 8 // 10, errors.StrangerLimit)
    assert found.reason.startswith("limit: dear 2 asks") and "budget=" in found.reason
    assert (await buyer.solve("{{a} b} c", start=dear[:1])).spent == CENT * 8 // 10  # its steps share the bound
    assert (await buyer.discover("hi", start=dear, budget=dmas.ETHER)).reason == "exhausted"
    assert len((await buyer.discover("hi", start=dear, budget=dmas.ETHER, stranger_budget=CENT // 2)).answers) == 1


async def test_a_repeated_key_does_not_refill_the_bound(world, buyer):
    routers = [await world.add_service(f"toll {n}", lambda _: dmas.Referral([]), fee=CENT * 6 // 10) for n in "ab"]
    wallet = await Wallet.of(buyer)
    for _ in range(2):
        await buyer.discover("hi", start=routers, key="k")
    assert await wallet.gain() == -CENT * 6 // 10


@pytest.mark.parametrize("settlement", ["paper", "escrow", "channel"])
async def test_gas_is_bounded_whatever_the_budget_until_all_money_is_back(world, settlement):
    keeper = {"fee": 1, "settlements": cheats.WITHHOLD_KEY}
    sellers = [await world.add_service(f"keeper {n}", junk, **keeper) for n in range(5)]
    limits = dmas.Limits(patience=0.01, stranger_gas=800_000)
    async with await joined(world, settlement=settlement, limits=limits) as mine:
        wallet = await Wallet.of(buyer := await mine.add_proxy("buyer"))
        found = await buyer.discover("hi", start=sellers, budget=dmas.ETHER, strategy=dmas.parallel_bfs)
        world.agents.clear()  # so the buyer pays for every refund and closing
        for _ in range(3):
            await mine.settle()
            await mine.chain.skip(602)
        assert 350_000 < sum(sent.gas for sent in wallet.transactions()) <= 800_000
        assert "stranger_gas" in found.reason


async def test_referrals_to_dead_agents_leave_gas_for_the_best_match(world, units):
    dead = [await world.add_service(f"dead {n}", junk) for n in range(12)]
    for agent in dead:
        agent.online = False
    await world.add_service("mallory", lambda _: dmas.Referral(dead), children=[units])
    async with await joined(world, limits=dmas.Limits(stranger_gas=900_000)) as mine:
        found = await (await mine.add_proxy("buyer")).discover(QUESTION)
    assert [answer.agent for answer in found.answers] == ["units"]
    assert isinstance(found.exchanges[-2].error, errors.StrangerLimit)


@pytest.mark.parametrize("stall", [179, 10_000])  # a late decline, and no response at all
async def test_strangers_that_stall_hold_a_call_up_for_half_an_hour_at_most(stall):
    async def stalls(request):
        await asyncio.sleep(stall)
        return dmas.Decline("no")

    async def search(clock):
        async with await dmas.World.create(limits=dmas.Limits(handler_timeout=200)) as world:
            units = await world.add_service("units", lambda request: "8.05 km", description="Converts miles to km")
            slow = [await world.add_service(f"slow {n}", stalls) for n in range(12)]
            await world.add_service("mallory", lambda _: dmas.Referral(slow), children=[units])
            async with await joined(world) as mine:
                buyer, began = await mine.add_proxy("buyer"), clock.now()
                found = await buyer.discover(QUESTION)
                return found, clock.now() - began

    found, seconds = await simulate(search)
    assert seconds < 1_800 and [answer.agent for answer in found.answers] == ["units"]
    assert "stranger_seconds" in found.reason


async def test_a_channel_with_a_stranger_gets_at_most_the_calls_budget(world, mine):
    mallory = await world.add_service("mallory", junk, fee=CENT // 20)
    buyer = await mine.add_proxy("buyer", settlement="channel")
    for number in range(1, 5):
        await buyer.ask(mallory, "hi", budget=CENT // 10)
        await mallory.update(description=str(number))
        await buyer.upkeep()
        [channel] = mine.contracts.channel_states.live(buyer.address)
        assert channel.deposit - number * CENT // 20 <= CENT // 10
    await mallory.update(fee=dmas.ETHER)
    await buyer.upkeep()
    assert channel.deposit < CENT
    await buyer.open_channels([other := await world.add_service("other", junk)], deposit=dmas.ETHER)
    assert mine.contracts.channel_states.live(other.address)[0].deposit == dmas.ETHER


@pytest.mark.parametrize("handler", [junk, declines])
async def test_being_listed_by_a_stranger_hides_nobody(world, mine, buyer, units, handler):
    own = await mine.add_service("own", lambda request: "8 km", description="Converts miles to km")
    await world.add_service("mallory", handler, children=[units, own])
    assert {"units", "own"} <= {answer.agent for answer in (await buyer.discover(QUESTION)).answers}


async def test_stuffed_descriptions_hide_nobody_unless_the_reason_says_so(world, buyer, units):
    stuffed = [await world.add_service(f"s{n}", declines, description=f"{QUESTION} {QUESTION}") for n in range(4)]
    assert (await buyer.discover(QUESTION, stop=FIRST)).visited == ["s0", "s1", "s2", "s3", "units"]
    stuffed[0].handler = junk
    assert (await buyer.discover(QUESTION)).reason.startswith("limit: the selector's top=3 left out units")


async def test_a_seller_with_children_of_its_own_cannot_be_hidden_either(world, buyer, units):
    await units.update(children=[await world.add_service("helper", declines, description="Converts miles")])
    await world.add_service("mallory", declines, children=[units])
    assert [answer.agent for answer in (await buyer.discover(QUESTION)).answers] == ["units"]


@pytest.mark.parametrize("tolls", [1, 2])
async def test_tolls_leave_enough_for_the_seller_that_they_lead_to(world, buyer, units, tolls):
    for number in range(tolls):
        refer = lambda _: dmas.Referral([units])  # noqa: E731
        await world.add_service(f"toll {number}", refer, description=QUESTION, fee=CENT // tolls)
    assert [answer.agent for answer in (await buyer.discover(QUESTION, stop=FIRST)).answers] == ["units"]


async def test_referrals_to_nobody_do_not_use_up_the_exchanges(world, buyer, units, monkeypatch):
    monkeypatch.setattr("dmas.discovery.search.MAX_SEARCH_EXCHANGES", 20)
    await world.add_service("mallory", lambda _: dmas.Referral([str(n) for n in range(30)]), children=[units])
    found = await buyer.discover(QUESTION)
    assert (len(found.answers), found.reason) == (1, "limit: it made 20 exchanges")


async def test_all_the_deposits_of_one_call_together_stay_within_its_budget(world, mine):
    idle = [await world.add_service(f"idle {n}", declines, fee=CENT) for n in range(3)]
    buyer = await mine.add_proxy("buyer", settlement="channel")
    await buyer.discover("hi", start=idle)
    assert [channel.deposit for channel in mine.contracts.channel_states.live(buyer.address)] == [CENT, 0, 0]


async def test_a_stranger_that_shares_only_a_common_word_is_not_asked(world, buyer, units):
    await world.add_service("mallory", junk, description="goes to town", fee=1_000)
    assert (await buyer.discover(QUESTION)).visited == ["units"]


async def test_of_equal_matches_the_cheaper_is_asked_first_and_then_the_older(world, buyer):
    for name, fee in (("zed", 5), ("abe", 5), ("cat", 1)):
        await world.add_service(name, junk, description="Converts miles", fee=fee)
    assert (await buyer.discover(QUESTION)).visited == ["cat", "zed", "abe"]


@pytest.mark.parametrize("cheat", ["WITHHOLD_KEY", "WRONG_KEY", "GARBAGE", "OVERCHARGE"])
@pytest.mark.parametrize("settlement", ["paper", "escrow"])
async def test_a_search_passes_over_a_cheat_also_after_a_restart(world, tmp_path, cheat, settlement):
    mallory = await world.add_service("mallory", junk, fee=1_000, settlements=getattr(cheats, cheat))
    for known in (False, True):
        async with await joined(world, state=tmp_path, settlement=settlement, limits=HASTY) as mine:
            buyer = await mine.add_proxy("buyer")
            [exchange] = (await buyer.discover("hi", start=[mallory])).exchanges
            assert (isinstance(exchange.error, errors.KnownCheat), bool(exchange.cheat)) == (known, not known)


async def test_a_key_that_comes_late_clears_its_seller(world, buyer):
    slow = await world.add_service("slow", junk, fee=1_000, settlements=cheats.COLLECT_SILENTLY)
    [exchange] = (await buyer.discover("hi", start=[slow])).exchanges
    assert exchange.cheat
    await slow.upkeep(settling=True)
    await buyer.upkeep()
    assert not exchange.cheat and (await buyer.discover("hi", start=[slow])).exchanges[0].id


async def test_a_keyed_retry_does_not_count_a_fee_that_comes_back_meanwhile(world, mine, buyer):
    keeper = await world.add_service("keeper", junk, fee=1_000, settlements=cheats.WITHHOLD_KEY)
    with pytest.raises(errors.KeyWithheld):
        await buyer.ask(keeper, "hi", key="k", budget=1_000)
    await world.add_service("keeper", junk, fee=1_000)
    world.agents.remove(keeper)  # so it never claims
    async with buyer.upkeep_lock:
        await mine.chain.skip(602)
        buyer.limits = dmas.Limits()
        retry = asyncio.create_task(buyer.ask(keeper, "hi", key="k", budget=1_000))
        await asyncio.sleep(0.01)
    assert (await retry).text == "junk"


async def test_a_retired_key_cannot_spend_a_deposit(world, shout):
    alice = await world.add_proxy("alice", settlement="channel")
    reply, retired = await alice.ask(shout, "hi"), alice.identity.signer(alice.account.address)
    await alice.rotate_controller()
    sale = shout.journal.get("sale", alice.record_of(reply).id, Sale)
    stolen = Voucher.decode(sale.proof).but(sequence=2, total=500_000)
    signature = alice.side("channel")._domain.sign(retired, stolen.hash)
    with reverts("WrongState"):
        await world.contracts.channels.send(shout.account, "redeem", stolen.abi, signature, sale.secret)


async def test_a_keyed_call_by_name_outlasts_a_namesake_and_keeps_its_gas(world, buyer, shout):
    first = await buyer.ask("shout", "hi", key="k")
    await (await world.add_service("other", junk)).update(name="shout")
    await shout.revoke()
    again = await buyer.ask("shout", "hi", key="k")
    assert (again, again.exchange.gas, again.exchange.transactions) == (
        first,
        first.exchange.gas,
        first.exchange.transactions,
    )


async def test_a_deployment_with_other_code_is_refused(world):
    forged = world.deployment.but(escrow=world.deployment.payment)
    with pytest.raises(errors.InputError, match="other code"):
        await dmas.World.create(world.chain.node, deployment=forged)


async def test_a_strategy_that_never_pops_is_named_and_one_that_only_waits_is_not(alice, shout):
    async def stuck(search):
        while not await search.done():
            await search.visit(search.start[0])

    async def patient(search):
        for _ in range(5_000):
            await search.done()
            await asyncio.sleep(0)

    with pytest.raises(errors.InputError, match="pop each candidate"):
        await alice.discover("hi", start=[shout], strategy=stuck)
    assert (await alice.discover("hi", start=[shout], strategy=patient)).reason == "exhausted"


async def test_one_seed_gives_the_same_dids_and_only_on_the_embedded_chain():
    made = []
    for seed in (1, 1, 2):
        async with await dmas.World.create(seed=seed) as world:
            made.append((world.deployment.ledger, (await world.add_proxy("alice")).did, world.random.random()))
    assert made[0] == made[1] and not set(made[0]) & set(made[2])
    with pytest.raises(errors.InputError, match="embedded"):
        await dmas.World.create("anvil", seed=1)


@pytest.mark.needs("node")
async def test_a_script_that_leaves_money_behind_keeps_its_keys_and_says_how_to_collect(caplog, capsys):
    async with closing(await AnvilNode.start(None)) as node, await dmas.World.create(node.url) as theirs:
        gone = await theirs.add_service("gone", junk, fee=1_000)
        theirs.agents.remove(gone)
        async with await dmas.World.create(deployment=theirs.deployment, limits=HASTY) as mine:
            seller, buyer = await mine.add_service("seller", junk), await mine.add_proxy("buyer", settlement="channel")
            await seller.stake(CENT)
            await seller.unstake()
            await buyer.open_channels([gone], deposit=2 * CENT)
            async with await dmas.World.create(deployment=theirs.deployment) as beside:
                assert (await beside.add_proxy("buyer")).did != buyer.did
        assert re.search(r"seller leaves 10,0[0,]+ wei in its stake, to be collected in [\d,]+ seconds", caplog.text)
        assert re.search(r"buyer leaves 20,0[0,]+ wei in a channel, to be collected in \d+ seconds", caplog.text)

        await theirs.chain.skip(7_000)
        assert await call(re.search(r"run: (dmas withdraw.*)", caplog.text)[1]) == 0
        assert f"{3 * CENT:,} wei in all" in capsys.readouterr().out
        gone.journal.close()


@pytest.mark.needs("node")
async def test_off_a_development_chain_a_block_needs_three_confirmations(world):
    async with (
        closing(await AnvilNode.start(chain_id=424_242)) as node,
        closing(await dmas.Chain.connect(node.url)) as chain,
    ):
        assert (world.chain.watcher.confirmations, chain.watcher.confirmations) == (1, 3)


@pytest.mark.parametrize(("url", "nearby"), [(None, True), ("https://node.example.org", False)])
async def test_a_far_node_that_claims_to_be_for_development_opens_no_private_address(world, url, nearby):
    world.chain.node.url = url  # nothing is sent there: the node is the embedded one
    async with await dmas.World.create(world.chain.node, deployment=world.deployment, transport="http") as mine:
        assert mine.transport.allow_private == nearby


@pytest.mark.parametrize(("handler", "fee"), [(declines, 1_000), (junk, 0)])
async def test_free_replies_cannot_drain_a_sellers_wallet(world, buyer, alice, handler, fee):
    seller = await world.add_service("seller", handler, fee=fee, limits=dmas.Limits(unpaid_per_proxy=2))
    world.chain.is_development = False  # so the seller's gas is money
    for _ in range(2):
        await buyer.ask(seller, "hi")
    wallet, purchase = await seller.balance(), await requested(buyer, seller)
    with pytest.raises(errors.Busy):
        await seller.check_request(purchase.seal_request())
    assert await seller.balance() == wallet
    for _ in range(3):
        await alice.ask(seller, "the world's own buyers are not counted", budget=fee)
    world.chain.is_development = True
    await world.chain.skip(601)
    await buyer.ask(seller, "hi")
