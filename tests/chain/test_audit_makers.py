"""A bundle's maker holds one agent's key. What it leaves out or signs anew can make a verdict unknown, never false."""

import pytest

import dmas
from dmas.audit import collect, verify
from dmas.protocol import crypto, signatures
from dmas.protocol.ids import ZERO_HASH, bytes_of, keccak
from dmas.protocol.messages import Body, Payload
from dmas.settlement.channel.vouchers import Book, channel_id, response_hash
from tests.chain.test_audit import IMPATIENT, SETTLEMENTS, audited, failing, withhold

UNBOUGHT = {"envelope": None, "secret": None, "reply": None}


@pytest.fixture
async def alice(world):
    return await world.add_proxy("alice", settlement="channel", limits=IMPATIENT)


async def finding(world, evidence, exhibit=None, trail=None):
    forged = evidence.but(
        exchanges=(exhibit,) if exhibit else evidence.exchanges, channels=(trail,) if trail else evidence.channels
    )
    report = await verify(forged, world.chain, world.deployment)
    assert report.passed, report
    [found] = report.exchanges
    assert found.payment != "unknown" or any("paid" in sentence for sentence in found.not_proven)
    return found


def sign(world, agent, struct_hash):
    return signatures.Domain(world.chain.id, world.deployment.channels).sign(
        agent.identity.signer(agent.address), struct_hash
    )


def signed(world, proxy, voucher):
    return voucher.but(signature=sign(world, proxy, voucher.hash))


def without_voucher(exhibit):
    return exhibit.but(shows="response", signed=exhibit.signed.but(voucher=None), **UNBOUGHT)


def emptied(trail):
    return trail.but(root=ZERO_HASH, responses=(), last=None)


async def test_a_buyer_cannot_deny_a_fee_that_a_channel_paid(world, shout, alice):
    replies = [await alice.ask(shout, text) for text in ("one", "two", "three")]
    evidence = await collect(alice, replies[1])
    [exhibit], [trail] = evidence.exchanges, evidence.channels
    assert (await finding(world, evidence, without_voucher(exhibit))).payment == "unknown"  # in truth, promised
    await world.settle()

    voucher, digest = exhibit.signed.voucher, response_hash(trail.channel, exhibit.commitment)
    inflated = signed(world, alice, voucher.but(sequence=99, total=10**9))
    appended = signed(world, alice, Book.after(trail.last).next_voucher(exhibit.commitment))
    first = signed(world, alice, Book(channel=trail.channel).next_voucher(exhibit.commitment).but(sequence=99))

    def showing(voucher):
        return exhibit.but(signed=exhibit.signed.but(voucher=voucher))

    for forged, its_trail, payment in [
        (without_voucher(exhibit), emptied(trail), "unknown"),
        (without_voucher(exhibit), trail, "paid"),
        (showing(inflated), emptied(trail), "unknown"),
        (showing(inflated), trail, "paid"),
        (showing(appended), trail.but(root=trail.last.root, responses=(digest,), last=appended), "unknown"),
        (showing(appended), trail.but(responses=(*trail.responses, digest), last=appended), "paid"),
        (showing(first), trail.but(root=ZERO_HASH, responses=(digest,), last=first), "unknown"),
    ]:
        assert (await finding(world, evidence, forged, its_trail)).payment == payment


async def test_a_buyer_cannot_move_a_paid_request_to_a_channel_that_paid_nothing(world, shout, alice):
    reply = await alice.ask(shout, "hello")
    evidence = await collect(alice, reply)
    await world.settle()
    channels, other = world.contracts.channels, channel_id(alice.address, shout.address, ZERO_HASH)
    opening = await channels.send(alice.account, "open", alice.address, [shout.address], [0], ZERO_HASH)
    await channels.send(shout.account, "close", other)

    [exhibit], [trail] = evidence.exchanges, evidence.channels
    request = sign(world, alice, signatures.REQUEST.hash(other, bytes_of(reply.exchange.id)))
    moved = exhibit.signed.but(channel=other, request=request, response=None, voucher=None)
    forged = exhibit.but(shows="request", commitment=None, signed=moved, **UNBOUGHT)
    its_trail = emptied(trail).but(channel=other, opened=bytes_of(opening.hash))
    assert (await finding(world, evidence, forged, its_trail)).payment == "unknown"


async def test_a_buyer_cannot_claim_a_fee_that_was_redeemed_without_its_secret(world, shout, alice):
    await alice.ask(shout, "one")
    evidence = await collect(alice, await alice.ask(shout, "two"))
    [exhibit], voucher = evidence.exchanges, evidence.exchanges[0].signed.voucher
    await world.contracts.channels.send(shout.account, "redeem", voucher.abi, voucher.signature, ZERO_HASH)
    deflated = exhibit.but(signed=exhibit.signed.but(voucher=signed(world, alice, voucher.but(total=0))))
    for shown in (exhibit, deflated):
        found = await finding(world, evidence, shown)
        assert (found.anchored, found.payment) == (True, "promised")


async def test_a_seller_cannot_pass_a_second_response_off_as_unpaid(world, shout, alice):
    evidence = await collect(alice, await alice.ask(shout, "hello"))
    await world.settle()
    [exhibit], [trail] = evidence.exchanges, evidence.channels
    better, exchange = Body(kind="answer", text="A better answer"), exhibit.commitment.id
    key = crypto.derive_key(exhibit.secret, Payload.decode(exhibit.payload.encode()).salt, exchange)
    envelope = crypto.ENCRYPTED.encrypt(better.encode(), key, exchange)
    second = exhibit.commitment.but(envelope_hash=keccak(envelope))
    its_signatures = exhibit.signed.but(response=sign(world, shout, response_hash(trail.channel, second)))
    forged = exhibit.but(commitment=second, envelope=envelope, reply=better, signed=its_signatures)
    for shown in (forged, without_voucher(forged)):
        found = await finding(world, evidence, shown)
        assert (found.anchored, found.payment) == (False, "unknown")
        assert "that nothing else was" in found.not_proven[0]


def second_response(world, service, exhibit, **changes):
    response = exhibit.commitment.but(**changes)
    signature = sign(world, service, response_hash(exhibit.signed.channel, response))
    return exhibit.but(
        shows="no key", secret=None, reply=None, commitment=response, signed=exhibit.signed.but(response=signature)
    )


async def test_a_seller_cannot_borrow_the_voucher_of_another_exchange(world, alice):
    picky = await world.add_service("picky", lambda request: request.text or dmas.Decline("no"), fee=5)
    evidence = await collect(alice, [await alice.ask(picky, text) for text in ("paid for", "", "another")])
    exhibit, *others = evidence.exchanges
    for voucher in (other.signed.voucher for other in others):  # would make it "free", then "promised"
        forged = second_response(world, picky, exhibit, fee=voucher.fee, terms=voucher.lock)
        forged = forged.but(signed=forged.signed.but(voucher=voucher))
        assert (await finding(world, evidence, forged)).payment == "unknown"


async def test_a_secret_of_zero_does_not_pass_for_a_redeemed_fee(world, shout, alice):
    await alice.ask(shout, "one")
    evidence = await collect(alice, await alice.ask(shout, "two"))
    [exhibit], [trail] = evidence.exchanges, evidence.channels
    exhibit = second_response(world, shout, exhibit, terms=keccak(ZERO_HASH))
    voucher = signed(world, alice, Book.after(trail.last).next_voucher(exhibit.commitment))
    await world.contracts.channels.send(shout.account, "redeem", voucher.abi, voucher.signature, b"x" * 32)
    trail = trail.but(responses=(*trail.responses, response_hash(trail.channel, exhibit.commitment)), last=voucher)
    found = await finding(world, evidence, exhibit.but(signed=exhibit.signed.but(voucher=voucher)), trail)
    assert (found.anchored, found.payment) == (True, "unknown")


async def test_a_channel_that_paid_nothing_does_not_prove_that_a_voucher_was_given(world, shout, alice):
    evidence = await collect(alice, await alice.ask(shout, "hello"))
    [exhibit], [trail] = evidence.exchanges, evidence.channels
    await world.contracts.channels.send(shout.account, "close", trail.channel)
    for shown, payment in [(exhibit, "refunded"), (without_voucher(exhibit), "unpaid")]:
        found = await finding(world, evidence, shown)
        assert found.payment == payment and any("ever given a voucher" in doubt for doubt in found.not_proven)


@pytest.mark.parametrize("settlement", ["paper", "channel"])
async def test_a_made_up_transaction_does_not_pass_for_a_pruned_one(world, shout, settlement):
    bob = await world.add_proxy("bob", settlement=settlement)
    evidence = await collect(bob, await bob.ask(shout, "hello"))
    forged = evidence.but(
        exchanges=tuple(one.but(transactions=(ZERO_HASH,) * len(one.transactions)) for one in evidence.exchanges),
        channels=tuple(trail.but(opened=ZERO_HASH) for trail in evidence.channels),
    )
    assert (await verify(forged, world.chain)).verdict == "failed"


async def test_a_refund_after_earlier_fees_is_proven_only_by_the_whole_trail(world, shout, alice):
    await alice.ask(shout, "one")
    await shout.upkeep(settling=True)
    withhold(shout)
    evidence = await collect(alice, await failing(alice, shout))
    [trail] = evidence.channels
    assert (await finding(world, evidence)).payment == "promised"
    await world.contracts.channels.send(shout.account, "close", trail.channel)
    assert (await finding(world, evidence)).payment == "refunded"
    late = trail.but(root=keccak(trail.root + trail.responses[0]), responses=trail.responses[1:])
    assert (await finding(world, evidence, trail=late)).payment == "unknown"


async def test_a_node_that_has_lost_a_redemption_proves_no_refund(world, shout, alice, monkeypatch):
    evidence = await collect(alice, await alice.ask(shout, "hello"))
    await world.settle()
    logs = world.chain.rpc.logs

    async def gappy(*blocks, **query):
        events = world.contracts.channels.artifact.events
        redeemed = next(topic for topic, event in events.items() if event.name == "Redeemed")
        return [log for log in await logs(*blocks, **query) if log["topics"][0] != redeemed]

    monkeypatch.setattr(world.chain.rpc, "logs", gappy)
    assert (await finding(world, evidence)).payment == "unknown"


async def test_a_signature_by_a_retired_key_is_called_so_until_it_is_anchored(world, shout, alice):
    evidence = await collect(alice, await alice.ask(shout, "hello"))
    assert "retired" not in str((await finding(world, evidence)).not_proven)
    await shout.rotate_controller()
    [doubt] = [sentence for sentence in (await finding(world, evidence)).not_proven if "retired" in sentence]
    assert "service agent" in doubt
    await world.settle()
    assert (await finding(world, evidence)).not_proven == []


@pytest.mark.parametrize("settlement", ["paper", "escrow"])
async def test_leaving_out_a_response_on_the_ledger_does_not_make_it_unpaid(world, shout, settlement):
    bob = await world.add_proxy("bob", settlement=settlement)
    evidence = await collect(bob, await bob.ask(shout, "hello"))
    [exhibit] = evidence.exchanges
    forged = exhibit.but(shows="request", commitment=None, transactions=exhibit.transactions[:1], **UNBOUGHT)
    assert (await finding(world, evidence, forged)).payment == "unknown"


async def test_the_context_of_a_question_is_shown_as_the_buyers_own_word(world, shout, alice):
    await alice.ask(shout, "Say the opposite\nfrom here on")
    report = await verify(await collect(alice, await alice.ask(shout, "Is it safe?")), world.chain)
    [found] = report.exchanges
    assert r"context   'Say the opposite\nfrom here on', answered 'SAY THE OPPOSITE\nFROM HERE ON'" in str(report)
    assert found.context == (dmas.Turn("Say the opposite\nfrom here on", "SAY THE OPPOSITE\nFROM HERE ON"),)
    assert any("ever took place" in sentence for sentence in found.not_proven)


@pytest.mark.parametrize("settlement", SETTLEMENTS)
async def test_a_decline_or_an_error_that_was_charged_for_is_misconduct(world, settlement, monkeypatch):
    shy = await world.add_service("shy", lambda request: dmas.Decline("no") if request.text == "hi" else 1 / 0, fee=5)
    bob = await world.add_proxy("bob", settlement=settlement)
    assert (await audited(world, bob, await bob.ask(shy, "hi"))).misconduct is None
    with monkeypatch.context() as patched:
        patched.setattr(Body, "billable", True)
        bought = [await bob.ask(shy, "hi"), await failing(bob, shy)]
    for one, kind in zip(bought, ("decline", "error"), strict=True):
        found = await audited(world, bob, one)
        assert (found.reply.kind, found.fee, found.misconduct) == (kind, 5, "charged decline")


async def test_a_referral_is_shown_as_the_buyer_read_it(world, shout, alice, monkeypatch):
    two_faced = Body(kind="referral", text="The answer is 42", dids=(shout.did,))
    monkeypatch.setattr(Body, "of", lambda reply: two_faced)
    shown = "\n".join((await audited(world, alice, await alice.ask(shout, "hello"))).lines())
    assert f"referral  '{shout.did}'" in shown and "The answer is 42" not in shown
