"""What holds whichever settlement is chosen."""

import asyncio

import pytest

import dmas
from dmas import errors
from dmas.protocol.crypto import ENCRYPTED, derive_key
from dmas.protocol.ids import keccak
from tests.deployed import new_world


async def test_discovery_follows_referrals_and_keeps_to_its_budget(world, kit, mode):
    shouters = [await world.add_service(f"shout {n}", kit.handler, fee=1_000) for n in range(3)]
    shy = await world.add_service("shy", lambda request: dmas.Decline("no"), fee=500)
    router = await world.add_service("router", lambda request: dmas.Referral([shy, *shouters]), fee=100)
    alice = await world.add_proxy("alice", settlement=mode)

    found = await alice.discover("hi", start=[router], strategy=dmas.parallel_bfs, budget=2_600)

    assert [answer.text for answer in found.answers] == ["HI", "HI"]
    assert found.spent == 2_100
    assert [type(exchange.error) for exchange in found.exchanges if exchange.error] == [errors.BudgetExceeded]
    withdrawn = (await world.settle()).withdrawn
    assert sum(wei for name, wei in withdrawn.items() if name != "alice") == 2_100
    assert await kit.held(world) == 0


async def test_closing_leaves_nothing_in_any_contract(kit, mode):
    async with await new_world(mode) as world:
        shout, alice = await world.add_service("shout", kit.handler, fee=1_000), await world.add_proxy("alice")
        before, registered = await shout.balance(), len(kit.sent(world))
        await asyncio.gather(*(alice.ask(shout, "hi") for _ in range(3)))
    gas = sum(sent.cost for sent in kit.sent(world)[registered:] if sent.actor.name == "shout")
    assert await shout.balance() == before + 3_000 - gas
    assert await kit.held(world) == 0


@pytest.mark.parametrize("change", ["rotate_controller", "rotate_key", "revoke"])
@pytest.mark.parametrize("mode", ["escrow", "channel"])
async def test_an_open_exchange_settles_although_both_identities_change(world, kit, mode, change):
    async def changing(request):
        await getattr(shout, change)()
        changes.append(asyncio.create_task(getattr(alice, change)()))
        await asyncio.wait(changes, timeout=0.3)  # a change of controller lets open exchanges end first
        return "done"

    changes = []

    shout, alice = (
        await world.add_service("shout", changing, fee=1_000),
        await world.add_proxy("alice", settlement=mode),
    )
    assert (await alice.ask(shout, "hi")).text == "done"
    await changes[0]
    if change == "revoke":
        with pytest.raises(errors.RevokedAgent):
            await alice.ask(shout, "again")
    settled = await world.settle()
    assert (settled.withdrawn["shout"], settled.problems) == (1_000, [])
    assert await kit.held(world) == 0


@pytest.mark.parametrize("mode", ["paper", "escrow"])
async def test_an_exchange_on_the_ledger_is_rated_once(world, shout, mode):
    alice = await world.add_proxy("alice", settlement=mode)
    await alice.rate(reply := await alice.ask(shout, "hi"), 4)
    with pytest.raises(errors.Reverted, match="AlreadyRated"):
        await alice.rate(reply, 5)
    assert world.contracts.ratings.stars == {shout.address: {alice.address: [4]}}


@pytest.mark.parametrize("mode", ["escrow", "channel"])
async def test_the_public_secret_opens_nothing_without_the_salt(world, kit, shout, mode):
    alice = await world.add_proxy("alice", settlement=mode)
    record = alice.record_of(await alice.ask(shout, "a private question"))
    await world.settle()
    calls = [await world.chain.rpc("eth_getTransactionByHash", sent.hash) for sent in kit.sent(world)]
    public = "".join(call["input"] for call in calls) + str(await world.chain.rpc("eth_getLogs", {"fromBlock": "0x0"}))

    secret, key = record.secret, derive_key(record.secret, record.salt, record.id)
    assert secret.hex() in public
    for private in (record.salt, key):
        assert private.hex() not in public + repr(world.events)
    salts = b"", bytes(32), record.id, record.request_hash, record.response.envelope_hash, keccak(secret), secret
    for guess in (secret, keccak(secret), *(derive_key(secret, salt, record.id) for salt in salts)):
        with pytest.raises(errors.Tampered):
            ENCRYPTED.decrypt(record.envelope, guess, record.id)
    assert b"A PRIVATE QUESTION" in ENCRYPTED.decrypt(record.envelope, key, record.id)
