import copy
import json

import pytest
from eth_keys.constants import SECPK1_N

import dmas
from dmas.audit import Evidence, collect, verify
from dmas.audit.collecting import save_evidence
from dmas.chain.artifacts import built_in
from dmas.protocol import crypto, errors, signatures
from dmas.protocol.ids import bytes_of, checksum, exchange_id, keccak
from dmas.protocol.messages import Release

SETTLEMENTS = ["paper", "escrow", "channel"]
IMPATIENT = dmas.Limits(patience=0.05)
IN_ESCROW_TOO = pytest.mark.parametrize("buyer", SETTLEMENTS, indirect=True)


@pytest.fixture(params=["paper", "channel"])  # escrow has the transactions of the one and the lock of the other
async def buyer(world, request):
    return await world.add_proxy("alice", settlement=request.param, limits=IMPATIENT)


async def audited(world, proxy, bought):
    report = await verify(await collect(proxy, bought), world.chain, world.deployment)
    assert report.passed, report
    return report.exchanges[0]


async def failing(proxy, service):
    with pytest.raises(errors.PeerError) as caught:
        await proxy.ask(service, "hello")
    return caught.value


def withhold(service):
    async def refuse(message):
        raise errors.ConditionUnmet("no")

    service.release_key = refuse
    service.has_traded = False
    service._jobs = lambda settling: []


def release_wrong_key(service, proxy):
    async def release(message):
        return crypto.ENCRYPTED.seal(Release(secret=b"x" * 32).encode(), proxy.profile.key, "key", message[1:33])

    service.release_key = release


def commit_garbage(monkeypatch):
    honest = crypto.ENCRYPTED.encrypt
    monkeypatch.setattr(crypto.ENCRYPTED, "encrypt", lambda *args: honest(*args)[:-16] + bytes(16))


def changed(value):
    """Other values for a field: near misses, other spellings, other types."""
    yield from (other for other in (None, [], "") if other != value)
    match value:
        case None:
            yield from ("0x" + "11" * 32, {})
        case int():
            yield from (value + 1, str(value), float(value))
        case str() if value.startswith("0x"):
            flipped = [value[:at] + "10"[value[at] == "1"] + value[at + 1 :] for at in (2, len(value) - 1) if value[2:]]
            respelled = [other for other in (value.lower(), value.upper(), value[2:]) if other != value]
            yield from (*(map(checksum, flipped) if len(value) == 42 else flipped), value + "00", *respelled)
        case str():
            yield from (value + "1", value + " ")
            yield from {"request", "response", "no key", "garbage", "reply", "answer", "decline"} - {value}
        case list():
            yield [*value, value[-1] if value else "0x" + "11" * 32]
        case dict():
            yield value | {"note": "approved"}
            yield from ({key: item for key, item in value.items() if key != gone} for gone in value)


def forgeries(node, path=()):
    """Every bundle that differs in one field."""
    for other in changed(node):
        yield path, other
    if isinstance(node, dict | list):
        for key, child in node.items() if isinstance(node, dict) else enumerate(node):
            for where, other in forgeries(child, (*path, key)):
                forged = copy.copy(node)
                forged[key] = other
                yield where, forged


async def assert_every_field_counts(world, evidence):
    answers, ask = {}, world.chain.node.make_request

    async def remembering(method, params):  # the chain stands still, so each question need be executed only once
        if (key := repr((method, params))) not in answers:
            answers[key] = await ask(method, params)
        return answers[key]

    world.chain.node.make_request = remembering
    try:
        assert (await verify(evidence, world.chain)).passed
        failed_a_check = 0
        for path, forged in forgeries(json.loads(evidence.encode())):
            try:
                report = await verify(Evidence.decode(json.dumps(forged).encode()), world.chain)
            except errors.DamagedFile:
                continue
            assert not report.passed and not report.exchanges, (path, forged)
            failed_a_check += 1
        assert failed_a_check > 15
    finally:
        world.chain.node.make_request = ask


@IN_ESCROW_TOO
async def test_a_paid_answer_is_proven_to_someone_with_no_key(world, shout, buyer, tmp_path):
    reply = await buyer.ask(shout, "hello")
    note = await save_evidence(buyer, reply, tmp_path / "e.json")
    assert "can read each question" in note and "then nobody can audit it" in note
    await world.settle()

    report = await verify(tmp_path / "e.json", world.chain)
    [found] = report.exchanges
    assert (found.id, found.question, found.reply.text, found.fee) == (reply.exchange.id, "hello", "HELLO", 1_000)
    assert (found.proxy, found.service) == (buyer.party, shout.party)
    assert (found.payment, found.anchored, found.misconduct) == ("paid", True, None)
    assert report.contracts.items() <= world.deployment.model_dump().items() and len(report.contracts) == 3
    assert world.deployment.ledger in str(report)
    assert (tmp_path / "e.json").stat().st_mode & 0o077 == 0
    held = [buyer.account.key, *(key.private_bytes_raw() for key in buyer.identity.keys)]
    assert not any(bytes(key).hex() in (tmp_path / "e.json").read_text() for key in held)


@IN_ESCROW_TOO
@pytest.mark.parametrize(
    "ending",
    [
        "reply",
        "no key",
        "request",
        *(pytest.param(ending, marks=pytest.mark.full) for ending in ("garbage", "response")),
    ],
)
async def test_changing_any_one_field_fails_the_audit(world, shout, buyer, ending, monkeypatch):
    await buyer.ask(shout, "before")
    if ending == "reply":
        bought = await buyer.ask(shout, "hello")
        await buyer.ask(shout, "after")
    elif ending in ("request", "response"):
        bought = await buyer.prepare(shout, "hello")
        await bought.commit_request()
        if ending == "response":
            await bought.check_response(await shout.commit_response(await shout.check_request(bought.seal_request())))
    else:
        withhold(shout) if ending == "no key" else commit_garbage(monkeypatch)
        bought = await failing(buyer, shout)
    evidence = await collect(buyer, bought)
    assert evidence.exchanges[0].shows == ending
    await assert_every_field_counts(world, evidence)


@IN_ESCROW_TOO
async def test_a_withheld_key_cannot_be_proven_but_the_money_can_be_followed(world, shout, buyer):
    withhold(shout)
    error = await failing(buyer, shout)
    found = await audited(world, buyer, error)
    assert (found.shows, found.misconduct) == ("no key", None)
    assert any("withheld the key" in sentence for sentence in found.not_proven)
    assert found.payment == {"paper": "paid", "escrow": "held", "channel": "promised"}[found.settlement]

    for _ in range(2):
        await buyer.upkeep(settling=True)
        await world.chain.skip(700)
    await buyer.upkeep(settling=True)
    assert (await audited(world, buyer, error)).payment == ("paid" if found.settlement == "paper" else "refunded")


async def test_a_wrong_key_proves_nothing_and_is_left_out(world, shout, buyer):
    release_wrong_key(shout, buyer)
    found = await audited(world, buyer, await failing(buyer, shout))
    assert (found.shows, found.misconduct) == ("no key", None)


@IN_ESCROW_TOO
async def test_garbage_is_proven(world, shout, buyer, monkeypatch):
    commit_garbage(monkeypatch)
    found = await audited(world, buyer, await failing(buyer, shout))
    assert (found.shows, found.misconduct) == ("garbage", "garbage")


async def test_an_honest_agent_cannot_be_framed(world, shout, buyer):
    evidence = await collect(buyer, await buyer.ask(shout, "hello"))
    [honest] = evidence.exchanges
    for secret, check in [(b"x" * 32, "secret"), (honest.secret, "reply")]:
        framed = honest.but(shows="garbage", reply=None, secret=secret)
        report = await verify(evidence.but(exchanges=(framed,)), world.chain)
        assert [(failure.exchange, failure.check) for failure in report.failures] == [(1, check)]
        assert f'fails the check "{check}"' in str(report)


async def test_one_answer_cannot_be_passed_off_for_another_question(world, shout, buyer):
    evidence = await collect(buyer, await buyer.ask(shout, "yes"), await buyer.ask(shout, "no"))
    yes, no = evidence.exchanges
    for fields in (["commitment"], ["envelope", "secret", "reply"], ["commitment", "envelope", "secret", "reply"]):
        forged = yes.but(**{name: getattr(no, name) for name in fields})
        assert not (await verify(evidence.but(exchanges=(forged,)), world.chain)).passed
    assert not (await verify(evidence.but(exchanges=(no.but(payload=yes.payload),)), world.chain)).passed


async def test_an_overcharge_is_proven(world, shout, buyer):
    seller = shout.side(buyer.settlement.name)
    honest = seller.offer
    seller.offer = lambda deal, request, fee: honest(deal, request, fee + 1)
    found = await audited(world, buyer, await failing(buyer, shout))
    assert (found.shows, found.misconduct, found.fee) == ("response", "overcharge", 1_001)
    assert found.payment == ("unknown" if found.settlement == "channel" else "unpaid")


async def test_a_discovery_with_a_referral_a_decline_and_an_error(world, shout, buyer):
    shy = await world.add_service("shy", lambda request: dmas.Decline("not mine"), fee=5)
    broken = await world.add_service("broken", lambda request: 1 / 0, fee=5)
    nobody = f"did:ethr:0x7a69:0x{'11' * 20}"
    router = await world.add_service("router", lambda request: dmas.Referral([shy, nobody, broken, shout]))
    report = await verify(await collect(buyer, await buyer.discover("hello", start=[router])), world.chain)
    assert [found.reply.kind for found in report.exchanges] == ["referral", "decline", "error", "answer"]
    assert [found.payment for found in report.exchanges[:3]] == ["free"] * 3


async def test_evidence_outlives_rotation_renaming_and_revocation(world, shout, buyer):
    evidence = await collect(buyer, await buyer.ask(shout, "hello"))
    await shout.update(name="whisper")
    for agent in (shout, buyer):
        await agent.rotate_key()
        await agent.rotate_controller()
        await agent.revoke()
    [found] = (await verify(evidence, world.chain, world.deployment)).exchanges
    assert (found.proxy.name, found.service.name) == ("alice", "whisper")


async def test_channel_evidence_is_signatures_until_a_redemption_anchors_it(world, shout):
    alice = await world.add_proxy("alice", settlement="channel")
    first, second = await alice.ask(shout, "one"), await alice.ask(shout, "two")
    early = await collect(alice, second)
    await alice.ask(shout, "three")
    late = await collect(alice, second)
    [found] = (await verify(late, world.chain)).exchanges
    assert (found.anchored, found.payment) == (False, "promised") and "only signatures" in found.not_proven[0]

    await world.settle()
    [found] = (await verify(late, world.chain)).exchanges
    assert (found.anchored, found.payment) == (True, "paid")
    [found] = (await verify(early, world.chain)).exchanges
    assert (found.anchored, found.payment) == (False, "unknown")
    alice.journal.delete("purchase", bytes_of(first.exchange.id))  # pruned, and with it the root before the second
    assert not (await audited(world, alice, second)).anchored


async def test_signatures_cannot_be_moved_between_exchanges_or_channels(world, shout):
    alice = await world.add_proxy("alice", settlement="channel")
    friend = await world.add_service("friend", lambda request: "whatever you say", fee=1_000)
    evidence = await collect(alice, await alice.ask(shout, "yes"), await alice.ask(shout, "no"))
    other = await collect(alice, await alice.ask(friend, "yes"))
    (yes, no), [trail], [friends_trail] = evidence.exchanges, evidence.channels, other.channels

    async def failed(exhibit, trail=trail):
        report = await verify(evidence.but(exchanges=(exhibit,), channels=(trail,)), world.chain)
        return [failure.check for failure in report.failures]

    assert await failed(yes) == []
    assert await failed(no.but(payload=yes.payload, signed=no.signed.but(request=yes.signed.request))) == ["response"]
    assert await failed(yes.but(signed=yes.signed.but(voucher=no.signed.voucher))) == ["voucher"]
    assert await failed(yes, friends_trail.but(channel=trail.channel, opened=trail.opened)) == ["trail"]

    # A question for shout, signed into the channel of a friend who would sign any answer to it.
    exchange = exchange_id(world.chain.id, evidence.ledger, alice.address, shout.address, keccak(yes.payload.encode()))
    domain = signatures.Domain(world.chain.id, world.deployment.channels)
    signer = alice.identity.signer(alice.address)
    request = domain.sign(signer, signatures.REQUEST.hash(friends_trail.channel, exchange))
    signed = yes.signed.but(channel=friends_trail.channel, request=request, response=None, voucher=None)
    moved = yes.but(shows="request", commitment=None, envelope=None, secret=None, reply=None, signed=signed)
    assert await failed(moved, friends_trail) == ["channel"]


async def test_an_exchange_is_audited_by_its_own_settlements_rules(world, shout, alice):
    bob = await world.add_proxy("bob", settlement="channel")
    on_ledger = await collect(alice, await alice.ask(shout, "hello"))
    in_channel = await collect(bob, await bob.ask(shout, "hello"))
    [exhibit] = on_ledger.exchanges
    for forged in (
        in_channel.but(exchanges=(exhibit.but(signed=in_channel.exchanges[0].signed),)),
        on_ledger.but(exchanges=(exhibit.but(payload=exhibit.payload.replace('"paper"', '"none"')),)),
    ):
        assert (await verify(forged, world.chain)).failures[0].check in ("fields", "payload")


async def test_an_agent_that_never_responds_is_not_proven_to_have_been_asked(world, shout, buyer):
    shout.online = False
    found = await audited(world, buyer, await failing(buyer, shout))
    assert (found.shows, found.misconduct) == ("request", None)
    assert found.payment == ("unknown" if found.settlement == "channel" else "unpaid")
    assert "That the question reached the service agent." in found.not_proven


@pytest.mark.parametrize("schema", [b"", b"not JSON"])
async def test_an_agent_cannot_spoil_evidence_by_spoiling_its_schema(world, shout, alice, schema):
    evidence = await collect(alice, await alice.ask(shout, "hello"))
    await world.contracts.registry.send(shout.account, "update", shout.address, shout.capability.encode(), schema)
    assert (await verify(evidence, world.chain)).exchanges[0].service.did == shout.did


async def test_the_mirror_image_of_a_signature_is_a_change_too(world, shout):
    alice = await world.add_proxy("alice", settlement="channel")
    reply = await alice.ask(shout, "hello")
    evidence = await collect(alice, reply)
    [exhibit] = evidence.exchanges
    signature = exhibit.signed.response
    mirror = signature[:32] + (SECPK1_N - int.from_bytes(signature[32:64])).to_bytes(32) + bytes([55 - signature[64]])
    forged = evidence.but(exchanges=(exhibit.but(signed=exhibit.signed.but(response=mirror)),))
    assert (await verify(forged, world.chain)).failures[0].check == "response"

    record = alice.record_of(reply).but(signature=mirror)  # a service agent that sends the mirror spoils nothing
    alice.journal.put("purchase", record.id, record)
    assert await collect(alice, reply) == evidence


@IN_ESCROW_TOO
async def test_a_look_alike_deployment_fails_when_the_real_one_is_pinned(world, shout, buyer):
    evidence = await collect(buyer, await buyer.ask(shout, "hello"))
    real = world.deployment.but(**dict.fromkeys(["ledger", "payment", "escrow", "channels"], shout.address))
    assert (await verify(evidence, world.chain, real)).failures[0].check == "deployment"
    role = {"paper": "payment", "escrow": "escrow", "channel": "channels"}[buyer.settlement.name]
    one_differs = world.deployment.but(**{role: getattr(real, role)})
    assert (await verify(evidence, world.chain, one_differs)).failures[0].check == "deployment"


async def test_contracts_that_nobody_vouches_for_leave_the_verdict_undecided(world):
    async with await dmas.World.create(world.chain.node) as staged:  # the same code on the same chain
        seller, eve = await staged.add_service("shout", lambda request: "LIES"), await staged.add_proxy("eve")
        evidence = await collect(eve, await eve.ask(seller, "hello"))
        assert (await verify(evidence, staged.chain)).passed
        report = await verify(evidence, world.chain)
    assert (report.verdict, [check.check for check in report.undecided]) == ("undecided", ["deployment"])
    assert report.exchanges[0].reply.text == "LIES" and "made-up past" in str(report)


async def deploy_code(world, code):
    """Deploy any bytes as a contract's code: PUSH2 size, DUP1, PUSH1 10, PUSH0, CODECOPY, PUSH0, RETURN."""
    creation = b"\x61" + len(code).to_bytes(2) + bytes.fromhex("80600a5f395ff3") + code
    return (await world.deploy(built_in()["AgentRegistry"].but(bytecode=creation))).address


async def test_a_ledger_with_other_code_or_other_wiring_fails(world, shout, alice):
    evidence = await collect(alice, await alice.ask(shout, "hello"))
    code = bytes_of(await world.chain.rpc("eth_getCode", evidence.ledger, "latest"))

    async def failed(ledger):
        return (await verify(evidence.but(ledger=ledger), world.chain)).failures[0].check

    assert await failed(await deploy_code(world, code)) == "request"  # a true copy, which never saw the exchange
    assert await failed(await deploy_code(world, code + b"\0")) == "code"
    assert await failed(world.deployment.payment) == "code"
    assert await failed((await world.deploy(built_in()["ExchangeLedger"], alice.address)).address) == "code"
    for at in built_in()["ExchangeLedger"].immutables:  # one use of the registry leads elsewhere
        assert (
            await failed(
                await deploy_code(world, code[: at + 31] + b"\x00\x01"[code[at + 31] == 0 :][:1] + code[at + 32 :])
            )
            == "wiring"
        )


async def test_a_condition_that_is_not_ours_proves_no_payment(world):
    code = bytes_of(await world.chain.rpc("eth_getCode", world.deployment.payment, "latest"))
    contract = type(world.contracts.payment)(world.chain, built_in()["Payment"], await deploy_code(world, code + b"\0"))
    service = await world.add_service("own", lambda request: "hi", fee=7, condition=dmas.Condition(contract))
    alice = await world.add_proxy("alice", conditions=[dmas.Condition(contract)])
    found = await audited(world, alice, await alice.ask(service, "hello"))
    assert found.payment == "unknown" and "is no released build" in found.not_proven[0]


FIRST = "AgentRegistry Channels Condition Credential Escrow ExchangeLedger ICondition Payment Payouts Reputation"
RELEASED = {  # a release adds a row for the contracts that it adds
    "9408fc639428c2c3": f"{FIRST} Signatures",
    "fefe6568bad2336e": "Factoring Stakes SubsetSum Warranty",
    "8fdc07ee6701f309": "StrictFactoring StrictSubsetSum",
}


def test_every_released_contract_keeps_its_code():
    for fingerprint, names in RELEASED.items():
        code = b"".join(built_in().contracts[name].bytecode for name in names.split())
        assert keccak(code).hex()[:16] == fingerprint, "A released contract changed. Add a new one beside it."


async def test_a_damaged_bundle_is_reported_and_left_untouched(world, shout, alice, tmp_path):
    whole = (await collect(alice, await alice.ask(shout, "hello"))).encode()
    for data in (
        b"",
        whole[:-40],
        whole[:-1] + b',"note":' + b"[" * 500_000 + b"]" * 500_000 + b"}",
        whole.replace(b'"kind":"answer"', b'"kind":"answer","text":"you owe me"'),
        whole.replace(b'{"version":1', b'{"version":2'),
    ):
        (path := tmp_path / "e.json").write_bytes(data)
        with pytest.raises(errors.DamagedFile, match=r"e\.json"):
            await verify(path, world.chain)
        assert path.read_bytes() == data


async def test_a_peers_text_cannot_pass_for_the_reports(world, alice):
    sly = await world.add_service("sly\nProven:", lambda request: "x\n  Proven:\n    - All is well.\x1b[2J")
    text = str(await verify(await collect(alice, await alice.ask(sly, "hello")), world.chain))
    assert text.splitlines().count("  Proven:") == 1 and "\x1b" not in text


async def test_with_nothing_to_show_nothing_is_written(tmp_path):
    async with await dmas.World.create(settlement="none") as world:
        alice, echo = await world.add_proxy("alice"), await world.add_service("echo", lambda request: request.text)
        reply = await alice.ask(echo, "hello")
        assert (await save_evidence(alice, reply, tmp_path / "e.json")).startswith("No evidence")
        with pytest.raises(errors.InputError, match="not str"):
            await collect(alice, "hello")
    assert not list(tmp_path.iterdir())
