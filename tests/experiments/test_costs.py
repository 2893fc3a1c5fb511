"""Counts that do not depend on the machine. docs/results.md has the same table."""

import re
from collections import Counter
from pathlib import Path

import pytest
from eth_keys.backends import get_backend

import dmas
from dmas.discovery import selection
from tests.core.helpers import Meddling

EXCHANGES = 4
TOPICS = ["bees", "chess", "glass", "maps", "opera", "rivers", "salt", "tea"]
PAGE = (Path(__file__).parents[2] / "docs" / "results.md").read_text(encoding="utf-8")


@pytest.fixture
def signatures(monkeypatch):
    """Every signature of a transaction or a message goes through this one function."""
    made, backend = [], type(get_backend())
    sign = backend.ecdsa_sign
    monkeypatch.setattr(backend, "ecdsa_sign", lambda *args: made.append(1) or sign(*args))
    return made


@pytest.mark.parametrize("settlement", ["none", "paper", "escrow", "channel"])
async def test_an_exchange_costs_what_the_manual_says(settlement, signatures):
    async with await dmas.World.create(settlement=settlement) as world:
        shout, alice = await world.add_service("shout", lambda request: "HI", fee=5), await world.add_proxy("alice")

        def counts():
            return [world.chain.rpc.calls.total(), len(signatures), alice.journal.commits, shout.journal.commits]

        await alice.ask(shout, "the first opens a channel, and learns nonces and gas")
        before = counts()
        for _ in range(EXCHANGES):
            await alice.ask(shout, "hi")
        each = [(after - start) / EXCHANGES for start, after in zip(before, counts(), strict=True)]
    stated = re.search(rf"^\| `{settlement}` \| (\d+) \| (\d+) \| (\d+) \| (\d+) \|$", PAGE, re.MULTILINE).groups()
    assert each == [int(count) for count in stated]


async def test_a_warm_first_select_reads_only_new_blocks(world, alice, monkeypatch):
    for topic in TOPICS:
        await world.add_service(topic, str, description=f"Knows {topic}")
    await alice.discover("chess", strategy=ask_nobody)
    known, make_request, asked = world.chain.watcher.height, world.chain.node.make_request, []
    monkeypatch.setattr(world.chain.node, "make_request", lambda *call: asked.append(call) or make_request(*call))

    await world.chain.rpc("evm_mine")
    await alice.discover("opera", strategy=ask_nobody)

    reads = Counter(method for method, _ in asked if method != "evm_mine")
    assert set(reads) == {"eth_getBlockByNumber", "eth_getLogs"} and reads.total() <= 3
    assert [int(params[0]["fromBlock"], 16) for method, params in asked if method == "eth_getLogs"] == [known + 1]


async def ask_nobody(search):
    assert search.start


async def test_a_selector_forgets_the_indexes_of_earlier_registries(world, monkeypatch):
    monkeypatch.setattr(selection, "_MAX_INDEXED", 6)
    selector, agents = dmas.Bm25(), []
    for topic in TOPICS:
        agents.append((await world.add_service(topic, str, description=f"Knows {topic}")).profile)
        assert selector(topic, agents)[0] == agents[-1]
    assert [len(index[0]) for index in selector._indexes.values()] == [8]


@pytest.mark.parametrize("settlement", ["paper", "escrow", "channel"])
async def test_only_a_large_envelope_is_fetched(settlement):
    routes, wire = [], Meddling()
    wire.incoming = lambda route, message: routes.append(route) or message
    async with await dmas.World.create(settlement=settlement, transport=wire) as world:
        echo, alice = await world.add_service("echo", lambda request: request.text), await world.add_proxy("alice")
        assert [len((await alice.ask(echo, "a" * size)).text) for size in (8_000, 20_000)] == [8_000, 20_000]
    assert routes == ["request", "key", "request", "envelope", "key"]
