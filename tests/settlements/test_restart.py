"""Claims, refunds, redeeming and closing go on after an agent's process has ended without warning."""

import pytest

import dmas
from dmas import errors
from dmas.testing import cheats
from tests.settlements.faults import by_hand, undo_from_here


@pytest.fixture
async def restart(tmp_path):
    """Gives a new world on the same chain and state. The one before it gets no chance to settle."""
    worlds = []

    async def restart(**options):
        if not worlds:
            worlds.append(await dmas.World.create(state=tmp_path, **options))
            return worlds[0]
        old = worlds[-1]
        agents = list(old.agents)
        old.agents.clear()
        await old.close()
        for agent in agents:
            agent.journal.close()
        worlds.append(await dmas.World.create(old.chain.node, deployment=old.deployment, state=tmp_path, **options))
        return worlds[-1]

    yield restart
    await worlds[-1].close()


@pytest.fixture(params=["escrow", "channel"])
def mode(request):
    return request.param


async def test_a_service_agent_collects_what_it_earned_before(restart, kit, mode):
    world = await restart(settlement=mode)
    await (await world.add_proxy("alice")).ask(await world.add_service("shout", kit.handler, fee=1_000), "hi")

    world = await restart()
    shout = await world.add_service("shout", kit.handler, fee=1_000)
    assert (await shout.owed(), await shout.upkeep()) == (0, [])
    await world.chain.skip(int(world.limits.redeem_every) + 1)
    await kit.until(shout.owed)
    assert await shout.owed() == 1_000


async def test_a_proxy_agent_gets_its_money_back_from_an_agent_that_is_gone(restart, kit, mode):
    world = await restart(settlement=mode, limits=kit.hasty)
    mallory = await world.add_service("mallory", kit.handler, fee=1_000, settlements=cheats.WITHHOLD_KEY)
    with pytest.raises(errors.KeyWithheld):
        await (await world.add_proxy("alice")).ask(mallory, "hi")
    schema = world.contracts.directory.records[mallory.address].schema
    await world.contracts.registry.send(mallory.account, "update", mallory.address, schema, b"not a schema")
    at_stake = await kit.held(world)

    world = await restart(limits=kit.hasty)
    alice = await world.add_proxy("alice")
    for _ in ("the expiry", "the notice period"):
        await world.chain.skip(602)
        assert await alice.upkeep() == []
    assert (await alice.owed(), alice.unfinished) == (at_stake, {})


async def test_a_proxy_agent_reads_the_secret_that_was_published_while_it_was_away(restart, kit, mode):
    world = await restart(settlement=mode, limits=kit.hasty)
    mallory = await world.add_service("mallory", kit.handler, fee=1_000, settlements=cheats.COLLECT_SILENTLY)
    await (alice := await world.add_proxy("alice")).upkeep_lock.acquire()  # no upkeep until the restart
    with pytest.raises(errors.KeyWithheld):
        await alice.ask(mallory, "hi")
    await mallory.upkeep(settling=True)

    alice = await (await restart(limits=kit.hasty)).add_proxy("alice")
    assert [reply.text for reply in alice.recovered] == ["HI"]


async def test_a_channel_carries_on_from_its_outstanding_voucher(restart, kit):
    world = await restart(settlement="channel")
    shout, alice = await world.add_service("shout", kit.handler, fee=1_000), await world.add_proxy("alice")
    await alice.ask(shout, "one")
    purchase = await cheats.walk_away(alice, shout, "two")
    await alice.upkeep_lock.acquire()
    await purchase.fulfil()
    await shout.release_key(purchase.key_request())  # and the secret never arrives

    world = await restart(settlement="channel")
    shout, alice = await world.add_service("shout", kit.handler, fee=1_000), await world.add_proxy("alice")
    assert (await alice.ask(shout, "three")).text == "THREE"
    assert [reply.text for reply in alice.recovered] == ["TWO"]
    assert len(kit.channels(alice)) == 1
    assert (await world.settle()).withdrawn["shout"] == 3_000


async def test_a_channel_whose_journal_is_lost_is_left(restart, kit):
    world = await restart(settlement="channel")
    await (await world.add_proxy("alice")).ask(await world.add_service("shout", kit.handler, fee=1_000), "hi")

    world = await restart()
    await world.add_service("shout", kit.handler, fee=1_000)
    [channel] = kit.channels(alice := await world.add_proxy("alice", journal=dmas.SqliteJournal()))
    await kit.until(lambda: channel.closed)
    assert await alice.owed() == channel.deposit - 1_000


@pytest.mark.needs("node")
async def test_a_claim_that_is_undone_while_its_seller_is_away_is_made_again(kit, tmp_path):
    """The buyer has read the secret in the first claim, so it takes no refund, however late it is."""
    async with await dmas.World.create("anvil", settlement="escrow", limits=dmas.Limits(patience=0.05)) as world:
        await by_hand(world)
        options = {"deployment": world.deployment, "state": tmp_path, "transport": world.transport}
        away = await by_hand(await dmas.World.create(**options))
        shout = await away.add_service("shout", kit.handler, fee=1_000, settlements=cheats.COLLECT_SILENTLY)
        alice = await world.add_proxy("alice")
        with pytest.raises(errors.KeyWithheld):
            await alice.ask(shout, "hi")
        undo = await undo_from_here(world)
        await shout.upkeep(settling=True)
        await world.chain.watcher.sync()
        await alice.upkeep()
        assert alice.recovered == [dmas.Answer("HI")]
        away.agents.clear()
        await away.close()
        shout.journal.close()
        await undo()
        await world.chain.skip(world.contracts.escrow_window)
        async with await dmas.World.create(**options) as back:
            await back.add_service("shout", kit.handler, fee=1_000)
            assert (await back.settle()).withdrawn == {"shout": 1_000}
