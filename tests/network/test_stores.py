import asyncio
import json
import os
from contextlib import asynccontextmanager

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

import dmas
from dmas.protocol.errors import InputError, Unreachable
from dmas.protocol.limits import MAX_BODY_BYTES, MAX_MESSAGE_BYTES
from tests.deployed import new_world

NOWHERE = "ipfs:bafkrei" + "a" * 52


@pytest.fixture
def ipfs(kubo_url):
    return dmas.IpfsStore(kubo_url)


@asynccontextmanager
async def daemon(respond):
    """A stand-in for Kubo. Gives a store on it, and the paths that it was asked for."""
    asked = []

    async def handle(request):
        asked.append(request.path)
        return await respond(request)

    async with RawTestServer(handle) as server:
        yield dmas.IpfsStore(str(server.make_url("")), timeout=1), asked


async def keeps_and_returns(store):
    for envelope in (b"small", os.urandom(MAX_BODY_BYTES + 100)):
        location = await store.put(envelope)
        assert await store.put(envelope) == location
        assert await store.get(location) == envelope
        await store.delete(location)
        await store.delete(location)
    return location


async def test_the_disk_store(tmp_path):
    store = dmas.DiskStore(tmp_path / "envelopes")
    (tmp_path / "private").write_text("not an envelope")
    for location in (await keeps_and_returns(store), "disk:../private", str(tmp_path / "private")):
        with pytest.raises(Unreachable):
            await store.get(location)
    assert not list((tmp_path / "envelopes").iterdir())


@pytest.mark.needs("ipfs")
async def test_the_ipfs_store(ipfs):
    await keeps_and_returns(ipfs)
    with pytest.raises(Unreachable):
        await ipfs.get(NOWHERE)
    with pytest.raises(Unreachable, match="too long"):
        await ipfs.get(await ipfs.put(bytes(MAX_MESSAGE_BYTES + 1)))


@pytest.mark.needs("ipfs")
async def test_an_error_in_the_middle_of_a_stream_is_not_content(ipfs):
    location = await ipfs.put(os.urandom(900_000))
    await ipfs.delete(location)
    blocks = (await ipfs._call("refs", {"arg": location.removeprefix("ipfs:")})).splitlines()
    await ipfs._call("block/rm", {"arg": json.loads(blocks[-1])["Ref"]})
    with pytest.raises(Unreachable, match="broke off"):
        await ipfs.get(location)


@pytest.mark.needs("ipfs")
async def test_an_envelope_travels_by_ipfs_and_is_unpinned_when_its_time_is_up(ipfs):
    async with await new_world(transport="http", store=ipfs) as world:
        shout = await world.add_service("shout", lambda request: request.text.upper(), fee=1_000)
        reply = await (await world.add_proxy("alice")).ask(shout, "hello")
        [location] = [event.location for event in world.events if isinstance(event, dmas.events.Stored)]
        assert reply.text == "HELLO" and b"HELLO" not in await ipfs.get(location)
        assert "envelope request" not in [getattr(event, "kind", None) for event in reply.exchange.events]

        async def pinned():
            return location.removeprefix("ipfs:").encode() in await ipfs._call("pin/ls", {})

        assert await pinned()
        await world.chain.skip(world.limits.lifetime + world.limits.retention + 60)
        await shout.upkeep()
        assert not await pinned()


@pytest.mark.needs("ipfs")
async def test_a_proxy_agent_with_no_daemon_gets_the_envelope_from_the_service_agent(ipfs, world, alice):
    shout = await world.add_service("shout", lambda request: request.text.upper(), fee=1_000, store=ipfs)
    assert (await alice.ask(shout, "hello")).text == "HELLO"


async def test_a_location_is_only_ever_a_content_identifier():
    async with daemon(None) as (store, asked):
        for location in (store._url, "ipfs:/ipns/agent.invalid", f"{NOWHERE}/..", f"{NOWHERE}&arg=x", f"{NOWHERE}\n"):
            for use in (store.get, store.delete):
                with pytest.raises(Unreachable, match="not an IPFS content identifier"):
                    await use(location)
    assert not asked


async def endless(request):
    await (response := web.StreamResponse()).prepare(request)
    while True:
        await response.write(bytes(65_536))


async def silent(request):
    await asyncio.sleep(60)


async def moved(request):
    raise web.HTTPTemporaryRedirect("/elsewhere")


@pytest.mark.parametrize("respond", [endless, silent, moved])
async def test_a_daemon_that_misbehaves_is_unreachable(respond):
    async with daemon(respond) as (store, asked):
        with pytest.raises(Unreachable) as failure:
            await store.get(NOWHERE)
    assert asked == ["/api/v0/cat"] and "127.0.0.1" not in str(failure.value)


async def test_a_store_that_is_down_costs_no_fee(world, alice):
    async def nonsense(request):
        return web.json_response({"Hash": "../x"})

    async with daemon(nonsense) as (store, _):
        shout = await world.add_service("shout", lambda request: "HELLO", fee=1_000, store=store)
        with pytest.raises(Unreachable, match="IPFS daemon") as failure:
            await alice.ask(shout, "hello")
    assert failure.value.exchange.fee == 0


def test_the_daemon_is_named_by_a_url():
    with pytest.raises(InputError, match="URL"):
        dmas.IpfsStore("/ip4/127.0.0.1/tcp/1")
