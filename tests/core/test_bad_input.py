"""Each mistake gives a named error, moves no money that was not owed, and leaves the world usable."""

import asyncio
import socket
import threading

import pytest

import dmas
from dmas.chain.artifacts import built_in
from dmas.protocol import errors
from dmas.protocol.limits import MIB
from tests.core.helpers import Meddling, flip, payments, requested, responded
from tests.deployed import new_world


@pytest.fixture
async def world():
    """Afterwards, no fee has been paid but those in `world.owed`, and a new exchange still works."""
    limits = dmas.Limits(handler_timeout=5, patience=0.3)
    async with await new_world(transport=Meddling(), limits=limits) as world:
        world.owed = []
        yield world
        assert payments(world) == world.owed
        world.transport.outgoing = world.transport.incoming = lambda route, message: message
        echo, zoe = await world.add_service("echo", lambda request: request.text, fee=7), await world.add_proxy("zoe")
        assert (await zoe.ask(echo, "still here")).text == "still here"


@pytest.mark.parametrize(
    ("did", "error"),
    [
        ("did:ethr:0x7a69:0x" + "11" * 20, errors.UnknownAgent),
        ("did:ethr:0x1:0x" + "11" * 20, errors.MalformedDid),
        ("did:ethr:0x7a69:0x11", errors.MalformedDid),
        ("nobody", errors.MalformedDid),
        ("", errors.MalformedDid),
        (None, errors.MalformedDid),
    ],
)
async def test_a_did_that_does_not_resolve(alice, did, error):
    with pytest.raises(error):
        await alice.ask(did, "hello")


async def test_a_revoked_did_on_either_side(world, alice, shout):
    bob, other = await world.add_proxy("bob"), await world.add_service("other", lambda request: "hi", fee=1)
    await asyncio.gather(shout.revoke(), bob.revoke())
    for proxy, service, name in ((alice, shout, "shout"), (bob, other, "bob")):
        with pytest.raises(errors.RevokedAgent, match=name):
            await proxy.ask(service, "hello")


async def test_a_proxy_agent_sells_nothing(world, alice):
    with pytest.raises(errors.UnsupportedSettlement, match="not a service agent"):
        await alice.ask(await world.add_proxy("bob"), "hello")


async def test_a_tampered_payload(world, alice, shout):
    world.transport.outgoing = lambda route, message: flip(message)
    with pytest.raises(errors.Tampered, match="shout refused: the payload does not open"):
        await alice.ask(shout, "hello")


async def test_a_tampered_envelope(world, alice, shout):
    world.transport.incoming = lambda route, message: flip(message) if route == "envelope" else message
    with pytest.raises(errors.Tampered, match="committed hash") as caught:
        await alice.ask(shout, "too long to travel with its notice " * 500)
    assert (caught.value.exchange.outcome, caught.value.exchange.fee) == ("failed", 0)


async def test_a_tampered_key_is_asked_for_again(world, alice, shout):
    world.transport.incoming = lambda route, message: flip(message) if route == "key" else message
    with pytest.raises(errors.Tampered, match="the key does not open"):
        await alice.ask(shout, "hello")
    world.transport.incoming, world.owed = lambda route, message: message, [1_000]
    await alice.upkeep()
    assert alice.recovered == [dmas.Answer("HELLO")]


async def test_a_replayed_request_is_not_worked_on_again_and_expires(world, alice):
    calls = []
    agent = await world.add_service("count", lambda request: str(calls.append(request)), fee=5)
    purchase, _ = await responded(alice, agent)
    await asyncio.gather(*(agent.receive("request", purchase.seal_request()) for _ in range(3)))
    assert len(calls) == 1
    await world.chain.skip(601)
    with pytest.raises(errors.Expired):
        await agent.check_request(purchase.seal_request())


async def test_a_far_expiry(world, shout):
    patient = await world.add_proxy("patient", limits=dmas.Limits(lifetime=10**6))
    with pytest.raises(errors.PeerError, match="3600 seconds at most"):
        await patient.ask(shout, "hello")


async def test_an_expired_exchange_is_not_paid_for(world, alice, shout):
    purchase, notice = await responded(alice, shout)
    await purchase.check_response(notice)
    await world.chain.skip(601)
    with pytest.raises(errors.Expired):
        await purchase.fulfil()


async def test_a_fee_raised_after_the_request_is_declined_before_any_work(world, alice):
    agent = await world.add_service("greedy", lambda request: 1 / 0, fee=5)
    purchase = await alice.prepare(agent, "hello")
    await agent.update(fee=6)
    assert await purchase.run() == dmas.Decline("its fee is 6 wei, above the cap of 5")


async def test_a_settlement_dropped_after_the_request_is_declined_before_any_work(world, alice):
    agent = await world.add_service("fickle", lambda request: 1 / 0, fee=5)
    purchase = await alice.prepare(agent, "hello")
    await agent.update(settlements=["escrow"])
    assert await purchase.run() == dmas.Decline("it settles by escrow, not by paper")
    with pytest.raises(errors.UnsupportedSettlement):
        await alice.ask(agent, "hello")


async def test_a_fee_above_the_budget_sends_nothing(alice, shout):
    before = await alice.balance()
    with pytest.raises(errors.BudgetExceeded, match="asks 1,000 wei, and 999 is left"):
        await alice.ask(shout, "hello", budget=999)
    assert await alice.balance() == before


async def test_an_untrusted_condition(world, alice):
    theirs = dmas.Condition(await world.deploy(built_in()["Payment"], world.contracts.ledger))
    agent = await world.add_service("own rules", lambda request: "hi", fee=5, condition=theirs)
    with pytest.raises(errors.UntrustedCondition, match="conditions="):
        await alice.ask(agent, "hello")
    trusting, world.owed = await world.add_proxy("trusting", conditions=[theirs]), [5]
    assert (await trusting.ask(agent, "hello")).text == "hi"
    assert await agent.withdraw() == 5


async def test_a_condition_cannot_be_offered_where_it_would_be_bypassed(world):
    condition = dmas.Condition(world.contracts.credential)
    with pytest.raises(errors.InputError, match="bypass"):
        await world.add_service("x", lambda request: "hi", condition=condition, settlements=["paper", "escrow"])


async def test_an_empty_wallet(world, alice, shout):
    await world.chain.set_balance(alice.address, 0)
    with pytest.raises(errors.InsufficientFunds, match="alice cannot pay for ExchangeLedger.commitRequest"):
        await alice.ask(shout, "hello")
    await world.chain.set_balance(alice.address, dmas.ETHER)
    assert (await alice.ask(shout, "hello")).text == "HELLO"
    world.owed = [1_000]


async def test_a_wallet_that_covers_the_gas_and_not_the_fee(world, alice):
    dear = await world.add_service("dear", lambda request: "hi", fee=dmas.ETHER)
    await world.chain.set_balance(alice.address, dmas.ETHER // 2)
    with pytest.raises(errors.InsufficientFunds, match="Payment.fulfil") as caught:
        await alice.ask(dear, "hello")
    assert caught.value.exchange.fee == 0
    assert not alice.unfinished


async def cancelled_inside(request):
    raise asyncio.CancelledError


def exits(request):
    raise SystemExit(1)


@pytest.mark.parametrize(
    ("handler", "told"),
    [
        (lambda request: {}["the password"], "raised KeyError"),
        (lambda request: next(iter([])), "raised RuntimeError"),
        (exits, "raised RuntimeError"),
        (cancelled_inside, "raised CancelledError"),
        (lambda request: None, "not NoneType"),
        (lambda request: dmas.Answer(5), "not valid"),
        (lambda request: "\ud800", "not valid"),
        (lambda request: "x" * (2 * MIB), "the limit is 2,097,152"),
        (lambda request: dmas.Referral(["did"] * 1_001), "at most 1000"),
    ],
)
async def test_a_handler_that_fails(world, alice, handler, told):
    with pytest.raises(errors.HandlerFailed, match=told) as caught:
        await alice.ask(await world.add_service("broken", handler, fee=5), "hello")
    assert "password" not in str(caught.value)
    assert len(caught.value.exchange.transactions) == 2


async def test_a_handler_that_hangs(world, alice):
    release, limits = threading.Event(), dmas.Limits(handler_timeout=0.1)
    for handler in (lambda request: release.wait(), lambda request: asyncio.Event().wait()):
        with pytest.raises(errors.HandlerFailed, match="did not finish in 0.1 seconds"):
            await alice.ask(await world.add_service("stuck", handler, fee=5, limits=limits), "hello")
    release.set()


async def test_a_call_cancelled_before_it_pays(world, alice):
    working, finish = asyncio.Event(), asyncio.Event()

    async def slow(request):
        working.set()
        await finish.wait()
        return "late"

    call = asyncio.create_task(alice.ask(await world.add_service("slow", slow, fee=5), "hello"))
    await working.wait()
    call.cancel()
    with pytest.raises(asyncio.CancelledError):
        await call
    finish.set()
    await world["slow"].tasks.finish(10)
    assert alice.conversation == []


async def test_a_call_cancelled_after_it_pays_still_gets_its_answer(world, alice, shout):
    world.transport.outgoing = lambda route, message: (route == "key" and call.cancel(), message)[1]
    call = asyncio.create_task(alice.ask(shout, "hello"))
    with pytest.raises(asyncio.CancelledError):
        await call
    await alice.tasks.finish(10)
    assert alice.conversation == [dmas.Turn("hello", "HELLO")]
    world.owed = [1_000]


async def test_a_service_agent_that_goes_silent_after_payment(world, alice, shout):
    world.transport.outgoing = lambda route, message: (setattr(shout, "online", route != "key"), message)[1]
    with pytest.raises(errors.KeyWithheld, match="gave no key for 1,000 wei") as caught:
        await alice.ask(shout, "hello")
    assert caught.value.exchange.fee == 1_000
    world.owed = [1_000]


@pytest.mark.parametrize(
    ("text", "error"),
    [("x" * 3 * MIB, errors.TooLarge), ("\ud800", errors.InputError), (5, errors.InputError)],
    ids=["large", "surrogate", "number"],
)
async def test_a_request_that_cannot_be_sent(alice, shout, text, error):
    with pytest.raises(error):
        await alice.ask(shout, text)


async def test_unpaid_exchanges_meet_their_cap_until_they_expire(world, alice):
    capped = await world.add_service("capped", lambda request: "hi", limits=dmas.Limits(unpaid_per_proxy=2))
    for _ in range(2):
        await responded(alice, capped)
    with pytest.raises(errors.Busy):
        await capped.check_request((await requested(alice, capped)).seal_request())
    await world.chain.skip(601)
    assert (await alice.ask(capped, "hello")).text == "hi"


async def test_at_the_total_cap_honest_agents_wait_their_turn(world, alice):
    capped = await world.add_service("capped", lambda request: request.text, limits=dmas.Limits(unpaid_total=1))
    replies = await asyncio.gather(*(alice.ask(capped, str(number)) for number in range(3)))
    assert [reply.text for reply in replies] == ["0", "1", "2"]
    await responded(alice, capped)
    with pytest.raises(errors.Busy, match="in all"):
        await responded(await world.add_proxy("bob"), capped)


@pytest.mark.parametrize(
    "options",
    [{"fee": -1}, {"fee": 1.5}, {"fee": "1"}, {"fee": 2**200}, {"description": "x" * 20_000}, {"examples": 5}],
)
async def test_a_bad_capability_registers_nothing(world, options):
    with pytest.raises(errors.InputError):
        await world.add_service("bad", lambda request: "hi", **options)
    assert await world.registered() == []


async def test_an_unreachable_node_is_named_without_its_api_key():
    with socket.socket() as deaf, pytest.raises(errors.NodeUnreachable, match="127.0.0.1") as caught:
        deaf.bind(("127.0.0.1", 0))  # and never listens
        await dmas.World.create(f"http://127.0.0.1:{deaf.getsockname()[1]}/secret-key")
    assert "secret-key" not in str(caught.value)


@pytest.mark.needs("npm")
async def test_a_node_that_dies_is_named_and_the_world_still_closes():
    async with await dmas.World.create("anvil") as world:
        shout, alice = await world.add_service("shout", lambda request: "hi"), await world.add_proxy("alice")
        await world.chain.node.server.stop()
        with pytest.raises(errors.NodeUnreachable):
            await alice.ask(shout, "hello")


async def test_anvil_without_node(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("DMAS_CACHE", str(tmp_path))
    with pytest.raises(errors.MissingProgram, match="anvil needs Node.js"):
        await dmas.World.create("anvil")


@pytest.mark.parametrize(
    "options",
    [{"chain": "ganache"}, {"settlement": "cash"}, {"transport": "pigeon"}, {"block_time": -1}, {"confirmations": 2}],
)
async def test_a_world_that_cannot_be(options):
    with pytest.raises(errors.InputError):
        await dmas.World.create(**options)


async def test_a_closed_world():
    async with await dmas.World.create() as world:
        shout, alice = await world.add_service("shout", lambda request: "hi"), await world.add_proxy("alice")
        purchase = await alice.prepare(shout, "hello")
    await world.close()
    sending = purchase.commit_request(), shout.update(fee=1), alice.revoke()  # these would wait for a block for ever
    for late in (alice.ask(shout, "hello"), world.add_proxy("bob"), *sending):
        with pytest.raises(errors.InputError, match="closed"):
            await asyncio.wait_for(late, 10)
