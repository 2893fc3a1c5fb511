import pytest

from dmas.protocol import errors
from dmas.protocol.crypto import new_secret
from dmas.protocol.ids import NO_CONDITION, keccak
from tests.core.helpers import reverts


def changes(world, agent):
    schema = world.contracts.directory.records[agent.address].schema
    return [
        ("update", agent, schema, b"{}"),
        ("rotateKey", agent, new_secret()),
        ("rotateController", agent, world.contracts.ledger),
        ("revoke", agent),
    ]


async def test_resolving_gives_what_the_contract_stores(world, shout):
    await shout.update(description="Shouts louder", fee=2_000)
    await shout.rotate_key()
    await shout.rotate_controller()
    profile = await world.resolve(shout.did)
    _, controller, changed, key, capability_hash = await world.contracts.registry.read("agents", shout)
    assert (profile.controller, profile.key, keccak(profile.capability.encode())) == (controller, key, capability_hash)
    assert (profile.capability.description, profile.capability.fee) == ("Shouts louder", 2_000)
    assert profile.did == f"did:ethr:0x7a69:{shout.address}" and controller != shout.address
    assert changed == world.chain.watcher.height


async def test_only_the_current_controller_changes_an_agent(world, alice, shout):
    old = shout.account
    await shout.rotate_controller()
    for account in (alice.account, old):
        for change in changes(world, shout):
            with reverts("NotController"):
                await world.contracts.registry.send(account, *change)


async def test_revocation_is_final(world, alice, shout):
    await shout.revoke()
    for change in changes(world, shout):
        with reverts("AgentRevoked"):
            await world.contracts.registry.send(shout.account, *change)
    with reverts("AlreadyRegistered"):
        await world.contracts.registry.send(shout.account, "register", new_secret(), b"{}")
    assert (await world.resolve(shout)).revoked


async def test_the_ledger_takes_no_request_from_or_to_the_inactive(world, alice, shout):
    ledger, stranger = world.contracts.ledger, await world.chain.new_account("stranger")
    await shout.revoke()
    for account, proxy, service, error in [
        (alice.account, alice, shout, "AgentRevoked"),
        (shout.account, shout, alice, "AgentRevoked"),
        (alice.account, alice, stranger, "NotRegistered"),
    ]:
        with reverts(error):
            await ledger.send(account, "commitRequest", proxy, service, new_secret())


async def test_the_registrys_own_limits(world, shout):
    registry, schema = world.contracts.registry, shout.capability.encode()
    with reverts("ZeroController"):
        await registry.send(shout.account, "rotateController", shout, NO_CONDITION)
    with reverts("WrongOldCapability"):
        await registry.send(shout.account, "update", shout, b"not the old one", b"{}")
    with pytest.raises(errors.Reverted, match=r"CapabilityTooLarge\(size=16385, limit=16384\)"):
        await registry.send(shout.account, "update", shout, schema, b"x" * 16_385)


async def test_a_schema_that_does_not_match_the_stored_hash_is_refused(world, shout):
    record = world.contracts.directory.records[shout.address]
    record.schema, record.profile = record.schema.replace(b'"1000"', b'"9000"'), None
    with pytest.raises(errors.Tampered):
        await world.resolve(shout)


async def test_a_junk_schema_does_not_block_what_is_open(world, alice, shout):
    await world.contracts.registry.send(shout.account, "update", shout, shout.capability.encode(), b"junk")
    assert world.contracts.directory.profile(shout.address, revoked=True).controller == shout.address
    with pytest.raises(errors.MalformedMessage):
        await alice.ask(shout, "hello")


async def test_a_strangers_junk_entry_harms_nobody(world, alice, shout):
    junk, bad_key = [await world.chain.new_account(name) for name in ("junk", "bad key")]
    await world.contracts.registry.send(junk, "register", new_secret(), b"\xff" + b"[" * 9_000)
    await world.contracts.registry.send(bad_key, "register", bytes(32), shout.capability.encode())
    found = await alice.discover("shout")
    assert sorted(exchange.outcome for exchange in found.exchanges) == ["answer", "failed"]
    with pytest.raises(errors.MalformedMessage):
        await world.resolve(f"did:ethr:0x7a69:{junk.address}")
