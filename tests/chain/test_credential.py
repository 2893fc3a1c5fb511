import re

import pytest
from eth_abi import abi as eth_abi
from eth_account import Account
from eth_keys.datatypes import PrivateKey

import dmas
from dmas import Credential, errors
from dmas.audit import collect, verify
from dmas.protocol.signatures import Domain
from dmas.testing import CHECKS, Rig

UNIVERSITY, STRANGER = Account.create(), Account.create()


@pytest.fixture
async def library(world):
    condition = Credential.require(world, UNIVERSITY.address, "student")
    return await world.add_service("library", lambda request: "the book", fee=1_000, condition=condition)


def card(world, holder, issuer=UNIVERSITY, claim="student", seconds=300):
    return Credential.issue(world, issuer, holder, claim, expiry=int(world.chain.now()) + seconds)


def signed_for(attestation, chain_id, contract):
    return attestation.but(signature=Domain(chain_id, contract).sign(PrivateKey(UNIVERSITY.key), attestation.hash))


FLAWS = {
    "expired": lambda world, holder: card(world, holder, seconds=-1),
    "wrong issuer": lambda world, holder: card(world, holder, issuer=STRANGER),
    "other claim": lambda world, holder: card(world, holder, claim="alumna"),
    "someone else's": lambda world, holder: card(world, world["library"]),
    "extended": lambda world, holder: card(world, holder, seconds=-1).but(expiry=2**40),
    "other chain": lambda world, holder: signed_for(card(world, holder), 1, world.deployment.credential),
    "other contract": lambda world, holder: signed_for(card(world, holder), world.chain.id, world.deployment.payment),
    "unsigned": lambda world, holder: card(world, holder).but(signature=b""),
}


async def test_a_student_pays_and_an_auditor_sees_that_she_was_one(world, library, alice):
    held = [card(world, alice, seconds=-1), card(world, alice, claim="alumna"), card(world, alice).encode().decode()]
    alice.trust(Credential(world, held))
    reply = await alice.ask(library, "a book")
    assert reply.text == "the book" and await library.owed() == 1_000
    report = await verify(await collect(alice, reply), world.chain, world.deployment)
    assert "showed the credential" in str(report) and report.contracts["credential"] == world.deployment.credential


async def test_the_contract_refuses_a_flawed_credential(world, library, alice):
    presented = dmas.Condition(world.contracts.credential)  # it presents a proof without looking
    alice.trust(presented)
    for flaw, make in FLAWS.items():
        flawed = make(world, alice)
        proof = eth_abi.encode(["uint256", "bytes"], [flawed.expiry, flawed.signature])
        presented.proof = lambda commitment, proof=proof: proof
        purchase = await alice.prepare(library, "a book")
        with pytest.raises(errors.Reverted, match="CredentialExpired" if flaw == "expired" else "WrongSigner"):
            await purchase.run()
        with pytest.raises(errors.ConditionUnmet):
            await library.release_key(purchase.key_request())
    assert await library.owed() == 0


@pytest.mark.parametrize(
    ("flaws", "said"),
    [(["expired"], "has expired"), (["wrong issuer", "other claim", "someone else's"], "cannot meet")],
)
async def test_a_wallet_spends_no_gas_on_a_credential_that_would_fail(world, library, alice, flaws, said):
    alice.trust(Credential(world, [FLAWS[flaw](world, alice) for flaw in flaws]))
    with pytest.raises(errors.UntrustedCondition, match=said) as caught:
        await alice.ask(library, "a book")
    assert (caught.value.exchange.fee, len(caught.value.exchange.transactions)) == (0, 2)


async def test_a_wallet_refuses_a_bad_signature_at_once(world, alice):
    for flaw in ("extended", "other chain", "other contract", "unsigned"):
        with pytest.raises(errors.InputError, match="not signed by"):
            Credential(world).add(FLAWS[flaw](world, alice))


async def test_a_credential_survives_a_rotation_and_ends_with_its_expiry(world, library, alice):
    alice.trust(Credential(world, [card(world, alice)]))
    await alice.rotate_controller()
    assert (await alice.ask(library, "a book")).text == "the book"
    await world.chain.skip(300)
    with pytest.raises(errors.UntrustedCondition, match="expired"):
        await alice.ask(library, "another")


async def test_a_free_answer_still_needs_the_credential(world, library, alice):
    await library.update(fee=0)
    alice.trust(Credential(world))
    with pytest.raises(errors.UntrustedCondition):
        await alice.ask(library, "a book")


async def test_bad_arguments_are_named(world, alice):
    for attempt, said in [
        (lambda: Credential.require(world, "the university", "student"), "issuer"),
        (lambda: Credential.require(world, UNIVERSITY, ""), "claim"),
        (lambda: Credential.issue(world, UNIVERSITY.address, alice, "student", expiry=1), "can sign"),
        (lambda: Credential.issue(world, UNIVERSITY, "alice", "student", expiry=1), "did:ethr"),
        (lambda: Credential.issue(world, UNIVERSITY, alice, "student", expiry=-1), "expiry"),
        (lambda: Credential(world).add(None), "not valid"),
    ]:
        with pytest.raises(errors.InputError, match=said):
            attempt()


@pytest.mark.parametrize("check", [each for each in CHECKS if re.search("its_fee|condition|repeated", each.__name__)])
async def test_it_passes_the_checks_of_a_condition(world, check):
    asked = Credential.require(world, UNIVERSITY, "student")
    await check(Rig(world, asked, meet=lambda proxy: Credential(world, [card(world, proxy)])))
