"""The behaviour suite on both chains. tests/chain runs it on Hardhat, over HTTP and with each store."""

from functools import partial

import pytest

import dmas
from dmas.testing import CHECKS, Nonconforming, Rig, conform
from tests.deployed import new_world

ANVIL = pytest.mark.needs("npm")


@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.parametrize(
    ("chain", "settlement"),
    [
        ("embedded", "paper"),
        ("embedded", "escrow"),
        ("embedded", "channel"),
        ("embedded", "warranty"),
        pytest.param("anvil", "warranty", marks=[ANVIL, pytest.mark.full]),
        pytest.param("anvil", "paper", marks=ANVIL),
        pytest.param("anvil", "escrow", marks=[ANVIL, pytest.mark.full]),
        pytest.param("anvil", "channel", marks=[ANVIL, pytest.mark.full]),
    ],
)
async def test_behaviour(chain, settlement, check):
    create = new_world if chain == "embedded" else partial(dmas.World.create, chain)
    async with await create(settlement=settlement) as world:
        await check(Rig(world))


async def test_the_suite_fails_a_store_that_damages_envelopes():
    class Lossy(dmas.MemoryStore):
        async def get(self, location):
            return (await super().get(location))[:-1]

    with pytest.raises(Nonconforming, match=r"1 of 1 checks failed\nthe_key_waits.*Tampered"):
        await conform(lambda: dmas.World.create(store=Lossy()), CHECKS[3:4])


async def test_the_suite_says_what_held():
    assert await conform(dmas.World.create, CHECKS[:1]) == ["an answer is bought for exactly its fee"]
