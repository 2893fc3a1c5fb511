"""Every parser, fed arbitrary bytes and damaged copies of good input, returns or raises `DmasError`."""

import asyncio
import json
from contextlib import suppress
from functools import partial
from types import SimpleNamespace
from typing import get_args

import pytest
from eth_account import Account
from hypothesis import given, settings
from hypothesis import strategies as st

import dmas
from dmas import DmasError
from dmas.audit import Evidence, collect, verify
from dmas.chain import keystore
from dmas.chain.artifacts import built_in
from dmas.protocol import messages
from dmas.protocol.capability import Capability
from dmas.protocol.crypto import ENCRYPTED
from dmas.protocol.errors import Busy
from dmas.protocol.ids import address_of, exchange_id, keccak
from dmas.protocol.messages import Body, Delivery, Notice, Release, Route
from dmas.protocol.signatures import Domain
from dmas.settlement.channel.vouchers import Voucher
from dmas.settlement.records import PurchaseRecord, Sale

AWKWARD = [
    *("null", "true", "-1", "1.5", "1e999", "NaN", "9" * 80, "9" * 5_000, "[]", "{}", "[" * 3_000 + "]" * 3_000),
    *('""', '"0x"', '"0x0"', '"-1"', '"²"', '"\\ud800"', '"\\u0000"', f'"{"9" * 5_000}"', f'"0x{"ff" * 20}"'),
    *(f'"0x{"00" * size}"' for size in (20, 32, 65)),
]
_HOLE = "\0hole"


def places(node):
    if isinstance(node, dict | list):
        for key, child in list(node.items() if isinstance(node, dict) else enumerate(node)):
            yield node, key
            yield from places(child)


@st.composite
def spliced(draw, good):
    start = draw(st.integers(0, len(good)))
    end = draw(st.sampled_from([start, start + 1, start + 2, start + 32, len(good)]))
    return (
        good[:start]
        + draw(st.binary(max_size=3) | st.text('0123456789abcdef"{}[],:', max_size=3).map(str.encode))
        + good[end:]
    )


@st.composite
def refilled(draw, good):
    document = json.loads(good)
    fields = list(places(document))
    parent, key = fields[draw(st.integers(0, len(fields) - 1))]
    parent[key] = _HOLE
    value = draw(st.sampled_from(AWKWARD) | st.text(max_size=8).map(json.dumps))
    return json.dumps(document).replace(json.dumps(_HOLE), value).encode()


def damaged(good):
    is_json = good.startswith(b'{"') and good.isascii()
    return st.one_of(st.binary(max_size=100), spliced(good), *[refilled(good)] * is_json)


def survives(parse, good, examples=100):
    parse(good)
    refused = []

    @settings(max_examples=examples)
    @given(damaged(good))
    def feed(data):
        try:
            parse(data)
        except DmasError as error:
            refused.append(error)

    feed()
    return refused


@pytest.fixture(scope="module")
def live():
    """A world on a loop of its own, because Hypothesis calls a test many times from plain code."""

    async def build():
        world = await dmas.World.create()
        shout = await world.add_service("shout", lambda request: request.text.upper(), fee=1_000)
        router = await world.add_router("desk", [shout], examples=["one"])
        alice = await world.add_proxy("alice", settlement="channel")
        await alice.ask(shout, "first")
        reply = await alice.ask(shout, "hello")
        evidence = await collect(alice, reply)
        return SimpleNamespace(
            world=world, shout=shout, router=router, alice=alice, record=alice.record_of(reply), evidence=evidence
        )

    with asyncio.Runner() as runner:
        live = runner.run(build())
        live.run = runner.run
        yield live
        runner.run(live.world.close())


def samples(live, path):
    """Each parser, with one input that it accepts."""
    record, world = live.record, live.world
    voucher, key = Voucher.decode(record.proof), live.alice.settlement.key(record, record.secret)
    issuer, domain = Account.from_key(b"\1" * 32), Domain(world.chain.id, world.deployment.channels)
    key_file = json.dumps(Account.encrypt(issuer.key, "pw", "pbkdf2", 1)).encode()

    def from_file(load):
        def parse(data):
            path.write_bytes(data)
            try:
                load(path)
            finally:
                assert path.read_bytes() == data

        return parse

    records = [
        Notice(commitment=record.response, location="memory:0", envelope=record.envelope),
        Release(secret=record.secret),
        Body(kind="referral", dids=(live.shout.did,)),
        live.router.capability,
        record,
        live.shout.journal.get("sale", record.id, Sale),
    ]
    return {type(item).__name__: (type(item).decode, item.encode()) for item in records} | {
        "response": (lambda data: messages.accepted(data, "peer"), messages.accept(b"data")),
        "refusal": (read_refusal, messages.refuse(Busy("later"))[2:]),
        "public key": (lambda data: ENCRYPTED.seal(b"", data, "key", record.id), live.alice.profile.key),
        "envelope": (lambda data: ENCRYPTED.decrypt(data, key, record.id), record.envelope),
        "key": (lambda data: ENCRYPTED.decrypt(record.envelope, data, record.id), key),
        "signature": (lambda data: domain.signer(voucher.hash, data) or read_refusal(b""), voucher.signature),
        "DID": (lambda data: address_of(data.decode("latin-1"), world.chain.id), live.shout.did.encode()),
        "credential": (
            dmas.Credential(world).add,
            dmas.Credential.issue(world, issuer, live.alice, "student", expiry=1).encode(),
        ),
        "deployment": (from_file(dmas.Deployment.load), world.deployment.encode()),
        "build": (from_file(dmas.Build.load), built_in().but(contracts={"P": built_in()["Signatures"]}).encode()),
        "keystore": (from_file(lambda path: keystore.read_account(path, "pw", development=True)), key_file),
        "bundle": (from_file(lambda path: live.run(verify(path, world.chain))), live.evidence.encode()),
    }


def read_refusal(data):
    with suppress(Busy):
        messages.accepted(b"\1\1" + data, "peer")


# What a service agent parses is fed to a real one, further down.
MODELS = [Notice, Release, Body, Capability, PurchaseRecord, Sale]
OTHERS = ["response", "refusal", "public key", "envelope", "key", "signature", "DID", "credential"]
FILES = ["deployment", "build", "keystore", "bundle"]


@pytest.mark.parametrize("name", [*(model.__name__ for model in MODELS), *OTHERS, *FILES])
def test_a_parser_raises_only_dmas_errors(live, name, tmp_path):
    assert survives(*samples(live, tmp_path / "file")[name])


def test_an_audit_of_any_payload_gives_a_report(live):
    [exhibit] = live.evidence.exchanges

    def audit(payload):
        forged = Evidence(**dict(live.evidence) | {"exchanges": (exhibit.but(payload=payload.decode("latin-1")),)})
        assert live.run(verify(forged, live.world.chain)).passed == (payload == live.record.payload)

    assert not survives(audit, live.record.payload, examples=25)


def receiving(live, route, wrap):
    """`ServiceAgent.receive` never raises: it gives a response or a refusal."""

    def parse(data):
        messages.accepted(live.run(answered(wrap(data))), "shout")

    async def answered(message):
        try:
            return await live.shout.receive(route, message)
        except DmasError as error:
            pytest.fail(f"it raised {error!r}")

    return parse


def sealed(live, kind, exchange, data):
    return messages.frame(exchange, ENCRYPTED.seal(data, live.shout.profile.key, kind, exchange))


@pytest.mark.parametrize("route", get_args(Route))
def test_a_service_agent_refuses_any_bytes(live, route):
    delivery = Delivery(payload=live.record.payload, proof=live.record.request_proof).encode()
    parse = receiving(live, route, bytes)

    @given(
        damaged(sealed(live, "payload", live.record.id, delivery)) | damaged(messages.frame(live.record.id, delivery))
    )
    def feed(data):
        with suppress(DmasError):
            parse(data)

    feed()
    assert len(live.shout.journal.entries("sale", Sale)) == 2  # nothing new was recorded


def test_a_service_agent_refuses_any_payload_that_is_properly_sealed(live):
    def wrap(payload):
        parties = live.alice.address, live.shout.address
        exchange = exchange_id(live.world.chain.id, live.world.deployment.ledger, *parties, keccak(payload))
        return sealed(live, "payload", exchange, Delivery(payload=payload, proof=live.record.request_proof).encode())

    assert survives(receiving(live, "request", wrap), live.record.payload)


def test_a_service_agent_refuses_any_delivery_that_is_properly_sealed(live):
    delivery = Delivery(payload=live.record.payload, proof=live.record.request_proof).encode()
    assert survives(receiving(live, "request", partial(sealed, live, "payload", live.record.id)), delivery)


def test_a_service_agent_refuses_any_proof_that_is_properly_sealed(live):
    def wrap(proof):
        return sealed(live, "payload", live.record.id, Delivery(payload=live.record.payload, proof=proof).encode())

    assert survives(receiving(live, "request", wrap), live.record.request_proof)


def test_a_service_agent_refuses_any_voucher_that_is_properly_sealed(live):
    sale = live.shout.journal.get("sale", live.record.id, Sale)

    def wrap(voucher):
        live.shout.journal.put("sale", sale.id, sale.but(stage="answered"))  # or it would not look at the voucher
        return sealed(live, "key request", sale.id, voucher)

    assert survives(receiving(live, "key", wrap), live.record.proof)
