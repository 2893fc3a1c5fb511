"""The HTTP transport against peers that misbehave. Every server here is the test's own, on loopback."""

import asyncio
import gzip
import logging
import socket
import ssl
import tracemalloc
from contextlib import asynccontextmanager, suppress

import aiohttp
import pytest
import trustme
from yarl import URL

import dmas
from dmas.protocol import messages
from dmas.protocol.errors import Busy, HandlerFailed, InputError, MalformedMessage, Unreachable
from dmas.protocol.limits import MAX_MESSAGE_BYTES, MIB
from dmas.transport import http, wire
from tests.deployed import new_world

OK = b"HTTP/1.1 200 OK\r\n"
CHUNKED = b"Transfer-Encoding: chunked\r\n\r\n"
CHUNK = b"10000\r\n" + bytes(0x10000) + b"\r\n"


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(wire, "GRACE_SECONDS", 0.3)


@asynccontextmanager
async def closing(transport):
    try:
        yield transport
    finally:
        await transport.close()


@pytest.fixture
async def transport():
    async with closing(dmas.HttpTransport(allow_private=True)) as transport:
        yield transport


@pytest.fixture
def received():
    return []


@pytest.fixture
async def echo(transport, received):
    async def receive(route, message):
        received.append(message)
        return message

    return await transport.listen("echo", receive)


async def pour(writer, start, again=b"", pause=0):
    """Write `start`, then `again` until the other end hangs up."""
    with suppress(ConnectionError):
        writer.write(start)
        while again:
            writer.write(again)
            await writer.drain()
            await asyncio.sleep(pause)


@asynccontextmanager
async def server(*response):
    """Gives its URL and the list of its connections."""
    connections = []

    async def respond(reader, writer):
        connections.append(writer)
        await reader.read(1)
        await pour(writer, *response)

    async with await asyncio.start_server(respond, "127.0.0.1", 0) as listening:
        try:
            yield f"http://127.0.0.1:{listening.sockets[0].getsockname()[1]}", connections
        finally:
            for writer in connections:
                writer.transport.abort()


async def connect(endpoint, rest):
    url = URL(endpoint)
    reader, writer = await asyncio.open_connection(url.host, url.port)
    writer.write(f"POST {url.path}/request HTTP/1.1\r\nHost: test\r\n".encode() + rest)
    return reader, writer


async def status_for(endpoint, start, again=b"", pause=0):
    """The status of the answer to a request that goes on like this; None if the server just hangs up."""
    reader, writer = await connect(endpoint, start)
    pouring = asyncio.create_task(pour(writer, b"", again, pause))
    try:
        line = await reader.readline()
        return int(line.split()[1]) if line else None
    except ConnectionError:
        return None
    finally:
        pouring.cancel()
        writer.transport.abort()


async def until(condition):
    while not condition():
        await asyncio.sleep(0.01)


async def test_the_longest_message_passes_in_both_directions(transport, echo):
    message = bytes(MAX_MESSAGE_BYTES)
    assert await transport.send(echo, "request", message) == message


@pytest.mark.parametrize(
    ("start", "again", "status"),
    [
        (f"Content-Length: {MAX_MESSAGE_BYTES + 1}\r\n\r\n".encode(), b"", 413),
        (CHUNKED, CHUNK, 413),
        (b"Content-Length: many\r\n\r\n", b"", 400),
        (CHUNKED + b"not a chunk\r\n", b"", 400),
        (b"X: y\r\n" * 100, b"", 400),
        (b"X: " + b"y" * 10_000, b"", 400),
    ],
    ids=["announced too long", "endless", "bad length", "bad chunk", "endless headers", "endless header"],
)
async def test_the_server_refuses_a_bad_request_and_goes_on(transport, echo, received, caplog, start, again, status):
    assert await status_for(echo, start, again) == status
    assert await transport.send(echo, "request", b"next") == b"next"
    assert received == [b"next"] and not caplog.records


@pytest.mark.parametrize(
    ("start", "again", "status"),
    [(b"Content-Length: 99999\r\n\r\n", b"x", 408), (b"X: ", b"y", None), (b"", b"", None)],
    ids=["dripping body", "dripping header", "silence"],
)
async def test_the_server_gives_up_on_a_slow_request(impatient, echo, received, start, again, status):
    async with asyncio.timeout(30):
        assert await status_for(echo, start, again, pause=0.05) == status
    assert not received


async def test_the_server_gives_up_on_a_caller_that_does_not_read(impatient, monkeypatch, transport):
    monkeypatch.setattr(wire, "MIN_BYTES_PER_SECOND", 1_000 * MIB)
    answered = asyncio.Event()

    async def receive(route, message):
        answered.set()
        return bytes(32 * MIB)  # more than the kernel's buffers take

    _, writer = await connect(await transport.listen("big", receive), b"Content-Length: 0\r\n\r\n")
    await answered.wait()
    assert transport._held == 32 * MIB
    await asyncio.wait_for(until(lambda: transport._held == 0), 30)
    writer.transport.abort()


async def test_the_server_inflates_nothing(echo, received):
    packed = gzip.compress(bytes(MIB))
    assert await status_for(echo, b"Content-Encoding: gzip\r\nContent-Length: %d\r\n\r\n" % len(packed) + packed) == 200
    assert received == [packed]


async def test_many_unfinished_messages_meet_one_cap_on_memory(monkeypatch, transport, echo):
    monkeypatch.setattr(http, "MAX_HELD_BYTES", 2 * MIB)
    hoarders = [await connect(echo, b"Content-Length: 4000000\r\n\r\n" + bytes(MIB)) for _ in range(2)]
    await until(lambda: transport._held == 2 * MIB)
    with pytest.raises(Unreachable, match="HTTP 503"):
        await transport.send(echo, "request", b"x")
    for _, writer in hoarders:
        writer.transport.abort()
    await until(lambda: transport._held == 0)
    assert await transport.send(echo, "request", b"x") == b"x"


async def test_an_unknown_agent_or_route_is_not_found(transport, echo):
    for endpoint, route in ((echo + "2", "request"), (echo, "admin")):
        with pytest.raises(Unreachable, match="HTTP 404"):
            await transport.send(endpoint, route, b"")


async def test_a_bug_behind_the_server_tells_the_caller_nothing(transport):
    async def receive(route, message):
        raise RuntimeError("hunter2")

    asyncio.get_running_loop().set_debug(True)
    async with aiohttp.request("POST", await transport.listen("buggy", receive) + "/key") as response:
        assert (response.status, await response.text()) == (500, "500: Internal Server Error")


@pytest.mark.parametrize(("status", "code"), [("starting", 503), ("ok", 200), ("draining", 503)])
async def test_health(transport, echo, status, code):
    transport.status = status
    async with aiohttp.request("GET", f"{transport.url}/health") as response:
        assert (response.status, await response.json()) == (code, {"version": 1, "status": status, "agents": 1})


@pytest.mark.parametrize(
    ("start", "again", "error"),
    [
        (OK + b"Content-Length: 99999999999\r\n\r\n", b"", MalformedMessage),
        (OK + CHUNKED, CHUNK, MalformedMessage),
        (OK + b"\r\n", CHUNK, MalformedMessage),
        (OK, b"X: y\r\n" * 100, Unreachable),
        (OK + CHUNKED + b"not a chunk\r\n", b"", Unreachable),
        (b"\x00\xff not HTTP\r\n\r\n", b"", Unreachable),
        (b"HTTP/1.1 500 Oops\r\n" + CHUNKED, CHUNK, Unreachable),
    ],
    ids=["announced too long", "endless", "no length", "endless headers", "bad chunk", "not HTTP", "endless error"],
)
async def test_the_client_refuses_a_bad_response_in_bounded_memory(transport, start, again, error):
    async with server(start, again) as (url, _):
        tracemalloc.start()
        try:
            with pytest.raises(error):
                await transport.send(url, "request", b"x")
            assert tracemalloc.get_traced_memory()[1] < 4 * MAX_MESSAGE_BYTES
        finally:
            tracemalloc.stop()


async def test_the_client_gives_up_on_a_dripping_response(impatient, transport):
    async with server(OK + b"Content-Length: 99999\r\n\r\n", b"x", 0.05) as (url, _), asyncio.timeout(30):
        with pytest.raises(Unreachable, match="too slow"):
            await transport.send(url, "request", b"x")


async def test_the_client_inflates_nothing(transport):
    packed = gzip.compress(bytes(MIB))
    async with server(OK + b"Content-Encoding: gzip\r\nContent-Length: %d\r\n\r\n" % len(packed) + packed) as (url, _):
        assert await transport.send(url, "request", b"x") == packed


@pytest.mark.parametrize("status", [301, 302, 307, 308])
async def test_a_redirect_is_not_followed(transport, status):
    async with server(OK + b"Content-Length: 0\r\n\r\n") as (target, visits):
        moved = f"HTTP/1.1 {status} Moved\r\nLocation: {target}\r\nContent-Length: 0\r\n\r\n".encode()
        async with server(moved) as (url, _):
            with pytest.raises(Unreachable, match=f"HTTP {status}"):
                await transport.send(url, "request", b"x")
    assert not visits


@pytest.mark.parametrize("endpoint", ["", "memory:0x1", "file:///nowhere", "http://", "http://[", "\x00"])
async def test_an_endpoint_that_is_no_http_url(transport, endpoint):
    with pytest.raises(Unreachable, match="not an HTTP endpoint"):
        await transport.send(endpoint, "request", b"x")


def test_which_addresses_are_public():
    """Only text is judged here: no socket is made."""
    v4 = ["0.0.0.0", "127.9.9.9", "10.1.2.3", "172.16.0.1", "192.168.1.1", "169.254.1.1", "100.64.0.1", "224.0.0.1"]
    v6 = ["::", "::1", "fe80::1%eth0", "fc00::1", "fec0::1", "ff0e::1"]
    wrapped = ["::ffff:10.1.2.3", "::10.1.2.3", "64:ff9b::10.1.2.3", "64:ff9b:1::1", "2002:0a01:0203::1"]
    assert not [address for address in [*v4, "255.255.255.255", *v6, *wrapped] if wire.is_public(address)]
    assert all(map(wire.is_public, ["11.1.2.3", "172.32.0.1", "2a00::1", "::ffff:11.1.2.3", "64:ff9b::11.1.2.3"]))


@pytest.fixture
def untouched_port():
    """A port of our own, at which no connection may arrive."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        yield listener.getsockname()[1]
        with pytest.raises(BlockingIOError):
            listener.accept()


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "[::ffff:127.0.0.1]"])
async def test_a_private_address_is_refused_without_a_connection(untouched_port, host):
    async with closing(dmas.HttpTransport()) as transport, asyncio.timeout(30):
        with pytest.raises(Unreachable, match="private address"):
            await transport.send(f"http://{host}:{untouched_port}", "request", b"x")


async def test_a_name_is_judged_by_what_it_resolves_to(monkeypatch, untouched_port):
    ours = socket.getaddrinfo("127.0.0.1", untouched_port, type=socket.SOCK_STREAM)
    monkeypatch.setattr(socket, "getaddrinfo", lambda *args, **options: ours)
    async with closing(dmas.HttpTransport()) as transport, asyncio.timeout(30):
        with pytest.raises(Unreachable, match="private address"):
            await transport.send(f"https://agent.invalid:{untouched_port}", "request", b"x")


def tls(name):
    """A server's context with a certificate for `name`, and a client's that trusts its authority."""
    authority = trustme.CA()
    serving, trust = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority.issue_cert(name).configure_cert(serving)
    authority.configure_trust(trust)
    return serving, trust


async def test_an_exchange_over_tls():
    serving, trust = tls("127.0.0.1")
    transport = dmas.HttpTransport(tls=serving, trust=trust, allow_private=True)
    async with await new_world(transport=transport) as world:
        shout = await world.add_service("shout", lambda request: request.text.upper(), fee=1)
        assert shout.capability.endpoint.startswith("https://127.0.0.1:")
        assert (await (await world.add_proxy("alice")).ask(shout, "hello")).text == "HELLO"


@pytest.mark.parametrize(("name", "trusted"), [("127.0.0.1", False), ("other.invalid", True)])
async def test_a_certificate_of_another_authority_or_name_is_refused(name, trusted):
    serving, trust = tls(name)
    async with closing(dmas.HttpTransport(tls=serving, trust=trust if trusted else None, allow_private=True)) as both:
        endpoint = await both.listen("nobody", None)
        with pytest.raises(Unreachable, match="certificate that is not trusted"):
            await both.send(endpoint, "request", b"x")


@pytest.mark.parametrize(
    "options", [{"host": "0.0.0.0"}, {"url": "agent.invalid"}, {"url": "https://me:secret@agent.invalid"}]
)
def test_an_endpoint_that_should_not_be_published(options):
    with pytest.raises(InputError, match="URL"):
        dmas.HttpTransport(**options)


async def test_a_port_that_is_taken(untouched_port):
    async with closing(dmas.HttpTransport(port=untouched_port)) as transport:
        with pytest.raises(InputError, match="cannot listen"):
            await transport.listen("nobody", None)


async def test_garbage_gets_a_refusal_and_is_not_recorded():
    async with await new_world(transport="http") as world:
        shout = await world.add_service("shout", str)
        for route in ("request", "envelope", "key", "plain"):
            for garbage in (b"", b"\xff" * 100, messages.frame(bytes(32), b"{" * 100_000)):
                with pytest.raises(dmas.errors.PeerError, match="shout refused"):
                    messages.accepted(await world.transport.send(shout.capability.endpoint, route, garbage), "shout")
        assert shout.journal.commits == 0


async def test_a_silent_service_agent_costs_one_timeout_and_no_fee():
    limits = dmas.Limits(response_timeout=0.3)
    async with await new_world(transport="http", limits=limits) as world, server(b"") as (url, _):
        mute = await world.add_service("mute", str, fee=1)
        await mute.update(endpoint=url)
        with pytest.raises(Unreachable, match="did not respond") as failure:
            await (await world.add_proxy("alice")).ask(mute, "hello")
        assert failure.value.exchange.fee == 0


@pytest.mark.parametrize("settlement", ["paper", "escrow", "channel"])
async def test_a_flood_of_unpaid_requests_meets_its_cap_while_another_proxy_is_served(settlement):
    handled = []
    limits = dmas.Limits(unpaid_per_proxy=3)
    async with await new_world(transport="http", settlement=settlement, limits=limits) as world:
        shout = await world.add_service("shout", lambda r: handled.append(r.text) or r.text.upper(), fee=1_000)
        mallory, alice = await world.add_proxy("mallory"), await world.add_proxy("alice")

        async def walk_away():
            purchase = await mallory.prepare(shout, "flood")
            await purchase.commit_request()
            response = await world.transport.send(shout.capability.endpoint, "request", purchase.seal_request())
            return messages.accepted(response, "shout")

        results = await asyncio.gather(*(walk_away() for _ in range(8)), return_exceptions=True)
        assert [type(result) for result in results].count(Busy) == 5
        assert (await alice.ask(shout, "hello")).text == "HELLO"
        assert handled == ["flood"] * 3 + ["hello"]


async def test_a_handlers_error_arrives_without_its_message_or_traceback(caplog):
    def careless(request):
        raise KeyError("the API key is hunter2")

    caplog.set_level(logging.WARNING)
    async with await new_world(transport="http") as world:
        service = await world.add_service("careless", careless, fee=1_000)
        with pytest.raises(HandlerFailed) as failure:
            await (await world.add_proxy("alice")).ask(service, "hello")
        assert str(failure.value) == "the handler of careless raised KeyError"
        assert failure.value.exchange.fee == 0
        assert "hunter2" not in repr(world.events) + caplog.text
