"""Channels, between real agents."""

import asyncio
from dataclasses import replace

import pytest

import dmas
from dmas import errors
from dmas.agents.agent import Agent
from dmas.protocol import signatures
from dmas.protocol.events import Transaction, Waited
from dmas.protocol.ids import ZERO_HASH, keccak
from dmas.settlement.channel import CHANNEL
from dmas.settlement.channel.seller import ChannelSeller
from dmas.settlement.channel.vouchers import Voucher, response_hash
from dmas.testing import cheats


@pytest.fixture
async def alice(world):
    return await world.add_proxy("alice", settlement="channel")


def signed(proxy, voucher, **changes):
    voucher = voucher.but(**changes)
    domain = signatures.Domain(proxy.chain.id, proxy.contracts.channels.address)
    return voucher.but(signature=domain.sign(proxy.identity.signer(proxy.account.address), voucher.hash))


async def offer(service, purchase, voucher):
    purchase.record.proof = voucher.encode()
    return await service.release_key(purchase.key_request())


def first_voucher(purchase):
    channel, response = purchase.record.request_proof[:32], purchase.record.response
    root = keccak(ZERO_HASH + response_hash(channel, response))
    return Voucher(channel=channel, sequence=1, total=0, fee=response.fee, lock=response.terms, root=root)


async def test_100_exchanges_cost_at_most_5_000_gas_each_from_opening_to_withdrawal(world, kit, alice, shout):
    before = len(kit.sent(world))
    for _ in range(100):
        await alice.ask(shout, "hi")
    assert (await world.settle()).withdrawn["shout"] == 100_000
    sent = kit.sent(world)[before:]
    assert {"Channels.open", "Channels.redeem", "Channels.close", "Channels.withdraw"} <= {tx.action for tx in sent}
    assert sum(tx.gas for tx in sent) <= 100 * 5_000


async def test_an_open_channel_asks_nothing_of_the_node(world, alice, shout, monkeypatch):
    await alice.open_channels([shout])
    await world.chain.watcher.sync()

    async def down(method, params):
        raise errors.NodeUnreachable("the test took the node away")

    with monkeypatch.context() as patch:
        patch.setattr(world.chain.node, "make_request", down)
        reply = await alice.ask(shout, "hi")
    assert reply.text == "HI"
    assert not [event for event in reply.exchange.events if isinstance(event, Transaction | Waited)]


async def test_many_channels_open_in_one_transaction(world, kit, alice):
    services = [await world.add_service(f"shout {n}", kit.handler, fee=10) for n in range(5)]
    await alice.open_channels([*services, services[0]], deposit=700)
    await alice.open_channels(services)
    for service in services:
        await alice.ask(service, "hi")
    assert [sent.value for sent in kit.sent(world, "Channels.")] == [3_500]


async def test_a_channel_that_was_never_used_is_closed_too(world, alice, shout):
    await alice.open_channels([shout], deposit=700)
    assert (await world.settle()).withdrawn == {"alice": 700}


async def test_work_overlaps_on_one_channel_and_the_vouchers_form_one_chain(world, kit, alice):
    everyone_is_in = asyncio.Barrier(12)

    async def together(request):
        await everyone_is_in.wait()
        return dmas.Decline("odd") if int(request.text) % 2 else request.text

    service = await world.add_service("even", together, fee=1_000)
    *replies, _ = await asyncio.gather(*(alice.ask(service, str(n)) for n in range(12)), alice.open_channels([service]))

    [channel] = kit.channels(alice)
    records = sorted(map(alice.record_of, replies), key=lambda record: Voucher.decode(record.proof).sequence)
    root, total = ZERO_HASH, 0
    for number, record in enumerate(records, 1):
        voucher, root = Voucher.decode(record.proof), keccak(root + response_hash(channel.id, record.response))
        assert (voucher.sequence, voucher.total, voucher.root) == (number, total, root)
        total += voucher.fee
    assert (await world.settle()).withdrawn["even"] == total == 6_000
    assert root.hex() in str(await world.chain.receipt(kit.sent(world, "redeem")[0].hash))


async def test_a_deposit_that_runs_out_is_topped_up(world, kit, shout):
    alice = await world.add_proxy("alice", settlement="channel", limits=dmas.Limits(channel_fees=2))
    await asyncio.gather(*(alice.ask(shout, "hi") for _ in range(7)))
    assert len(kit.channels(alice)) == 1
    assert kit.sent(world, "topUp")
    assert (await world.settle()).withdrawn["shout"] == 7_000


async def test_a_deposit_that_runs_low_is_topped_up_before_anyone_waits(world, kit, alice, shout):
    await alice.open_channels([shout], deposit=1_050)
    await alice.ask(shout, "hi")
    await kit.until(lambda: kit.sent(world, "topUp"))
    assert not [event for event in (await alice.ask(shout, "hi")).exchange.events if isinstance(event, Waited)]


async def test_a_raised_fee_does_not_draw_the_wallet_into_the_channel(world, kit, alice, shout):
    await alice.open_channels([shout], deposit=1_000)
    async with alice.upkeep_lock:
        await alice.ask(shout, "hi")
        await shout.update(fee=9 * dmas.ETHER)
    await alice.upkeep()
    assert 1_000 < kit.channels(alice)[0].deposit <= 10 * dmas.ETHER // 20


async def test_many_openings_at_once_do_not_overdraw_the_wallet(kit):
    async with await dmas.World.create(block_time=0.3, settlement="channel") as world:
        adding = (world.add_service(f"dear {n}", kit.handler, fee=dmas.ETHER // 100) for n in range(22))
        alice, *services = await asyncio.gather(world.add_proxy("alice"), *adding)
        await asyncio.gather(*(alice.open_channels([service]) for service in services))
        assert len(kit.channels(alice)) == 22
        await world.close(settle=False)


async def test_a_failed_opening_leaves_no_trace_and_can_be_tried_again(world, kit, alice, shout):
    with pytest.raises(errors.InsufficientFunds):
        await alice.open_channels([shout], deposit=11 * dmas.ETHER)
    assert alice.journal.entries("buying channel", Voucher) == []
    assert (await alice.ask(shout, "hi")).text == "HI"


async def test_a_deposit_that_is_on_its_way_when_the_world_closes_comes_back(kit):
    async with await dmas.World.create(block_time=0.3, settlement="channel") as world:
        shout, alice = await asyncio.gather(world.add_service("shout", kit.handler, fee=1), world.add_proxy("alice"))
        asking = asyncio.create_task(alice.ask(shout, "hi"))
        while not world.chain.node.pool and not kit.channels(alice):
            await asyncio.sleep(0)
        asking.cancel()
    assert [channel.closed for channel in kit.channels(alice)] == [True]
    assert await kit.held(world) == 0


async def test_each_redemption_that_pays_allows_one_rating(world, kit, alice, shout):
    for redemptions in (1, 2):
        first, second = await alice.ask(shout, "one"), await alice.ask(shout, "two")
        with pytest.raises(errors.Reverted, match="NoUnratedRedemption"):
            await alice.rate(first, 5)
        await world.chain.skip(int(world.limits.redeem_every) + 1)
        await kit.until(lambda count=redemptions: len(kit.sent(world, "redeem")) == count)
        await alice.rate(first, redemptions)
        with pytest.raises(errors.Reverted, match="NoUnratedRedemption"):
            await alice.rate(second, 5)
    assert world.contracts.ratings.stars == {shout.address: {alice.address: [1, 2]}}
    assert [channel.open for channel in kit.channels(alice)] == [True]


async def test_notice_makes_the_service_agent_redeem_and_close_and_the_next_request_opens_anew(
    world, kit, alice, shout
):
    await alice.ask(shout, "hi")
    [old] = kit.channels(alice)
    await world.contracts.channels.send(alice.account, "giveNotice", old.id)
    await kit.until(lambda: old.closed)
    assert (await shout.owed(), await alice.owed()) == (1_000, old.deposit - 1_000)
    await alice.ask(shout, "again")
    assert [channel.open for channel in kit.channels(alice)] == [False, True]


async def test_a_withheld_secret_costs_one_voucher_of_waiting_and_then_the_channel_is_left(world, kit):
    mallory = await world.add_service("mallory", kit.handler, fee=1_000, settlements=cheats.WITHHOLD_KEY)
    alice = await world.add_proxy("alice", settlement="channel", limits=kit.hasty)
    failures = await asyncio.gather(*(alice.ask(mallory, "hi") for _ in range(3)), return_exceptions=True)
    assert [type(failure) for failure in failures] == [errors.KeyWithheld] * 3
    assert sorted(failure.exchange.fee for failure in failures) == [0, 0, 1_000]

    [channel] = kit.channels(alice)
    async with mallory.upkeep_lock:  # it does not even answer the notice
        await world.chain.skip(world.limits.lifetime)
        await kit.until(lambda: not channel.open)
        await world.chain.skip(world.contracts.notice_period + 1)
        await kit.until(lambda: not alice.unfinished)
    assert (await alice.owed(), await mallory.owed()) == (channel.deposit, 0)


async def test_a_lost_secret_is_asked_for_again_with_the_same_voucher(world, kit, alice):
    vouchers = []

    class LosesTheFirst(ChannelSeller):
        async def check_fulfilled(self, deal, proof):
            await super().check_fulfilled(deal, proof)
            vouchers.append(proof)
            if len(vouchers) == 1:
                raise errors.Unreachable("lost on the way")

    shout = await world.add_service("shout", kit.handler, fee=7, settlements=[replace(CHANNEL, seller=LosesTheFirst)])
    await alice.ask(shout, "hi")
    assert vouchers == [vouchers[0]] * 2
    assert (await world.settle()).withdrawn["shout"] == 7


async def test_only_the_voucher_that_extends_the_book_buys_the_secret(world, alice, shout):
    purchase = await cheats.walk_away(alice, shout)
    right, other = first_voucher(purchase), keccak(b"other")
    for change in ({"sequence": 2}, {"total": 1}, {"fee": 999}, {"lock": other}, {"root": other}, {"channel": other}):
        with pytest.raises(errors.ConditionUnmet, match="does not extend"):
            await offer(shout, purchase, signed(alice, right, **change))
    with pytest.raises(errors.Tampered, match="not signed"):
        await offer(shout, purchase, signed(await world.add_proxy("bob"), right))
    assert await offer(shout, purchase, signed(alice, right))


async def test_a_voucher_beyond_the_deposit_buys_nothing(alice, shout):
    await alice.open_channels([shout], deposit=999)
    purchase = await cheats.walk_away(alice, shout)
    with pytest.raises(errors.ConditionUnmet, match="does not cover"):
        await offer(shout, purchase, signed(alice, first_voucher(purchase)))


async def test_a_voucher_after_notice_buys_nothing(world, alice, shout):
    purchase = await cheats.walk_away(alice, shout)
    voucher = signed(alice, first_voucher(purchase))
    await world.contracts.channels.send(alice.account, "giveNotice", voucher.channel)
    with pytest.raises(errors.ConditionUnmet, match="closing"):
        await offer(shout, purchase, voucher)


async def test_a_seller_that_lost_its_book_takes_no_voucher_that_is_already_paid(world, alice, shout):
    await alice.ask(shout, "hi")
    await shout.upkeep(settling=True)
    purchase = await cheats.walk_away(alice, shout)
    forgetful = ChannelSeller(replace(shout.resources, journal=dmas.SqliteJournal()))
    with pytest.raises(errors.ConditionUnmet, match="behind"):
        await forgetful.check_fulfilled(purchase.record, signed(alice, first_voucher(purchase)).encode())


async def test_a_request_needs_its_own_signature_in_its_own_channel(world, kit, alice, shout):
    other, bob = await world.add_service("other", kit.handler), await world.add_proxy("bob", settlement="channel")
    proofs = [
        (errors.Tampered, alice.record_of(await alice.ask(shout, "hi")).request_proof),
        (errors.NotCommitted, alice.record_of(await alice.ask(other, "hi")).request_proof),
        (errors.NotCommitted, bob.record_of(await bob.ask(shout, "hi")).request_proof),
    ]
    for error, proof in proofs:
        purchase = await alice.prepare(shout, "again")
        purchase.record.request_proof = proof
        with pytest.raises(error):
            await shout.check_request(purchase.seal_request())


@pytest.mark.parametrize(("change", "error"), [("rotate_controller", errors.Tampered), ("revoke", errors.RevokedAgent)])
async def test_a_replaced_or_revoked_signer_starts_nothing_new(alice, shout, change, error):
    purchase = await alice.prepare(shout, "hi")
    await purchase.commit_request()
    await getattr(Agent, change)(alice)  # without leaving the channel, as a thief of the key would
    with pytest.raises(error):
        await shout.check_request(purchase.seal_request())


@pytest.mark.parametrize("who", ["alice", "shout"])
@pytest.mark.parametrize("change", ["rotate_controller", "revoke"])
async def test_a_channel_that_has_lost_its_use_is_left_unasked(world, kit, alice, shout, who, change):
    await alice.ask(shout, "hi")
    await getattr(world[who], change)()
    if change == "rotate_controller":
        await alice.ask(shout, "again")
    await world.chain.skip(world.limits.lifetime + 1)
    for agent in (alice, shout):
        assert await agent.upkeep() == []
    assert [channel.closed for channel in kit.channels(alice)] == ([True] if change == "revoke" else [True, False])
    assert kit.channels(alice)[0].paid == 1_000


async def test_an_unreadable_schema_does_not_hold_the_deposit_hostage(world, kit, alice, shout):
    await alice.ask(shout, "hi")
    schema = world.contracts.directory.records[shout.address].schema
    await world.contracts.registry.send(shout.account, "update", shout.address, schema, b"not a schema")
    assert (await world.settle()).problems == []
    assert await kit.held(world) == 0


async def test_a_channel_opened_to_a_proxy_agent_is_not_its_problem(world, alice):
    bob = await world.add_proxy("bob")
    await world.contracts.channels.send(bob.account, "open", bob.address, [alice.address], [0], bytes(32))
    assert await alice.upkeep(settling=True) == []
