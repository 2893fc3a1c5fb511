"""The behaviour suite on every chain, transport, store and settlement. Hardhat mines every 2 s, as in the paper."""

import asyncio
from contextlib import AsyncExitStack

import pytest

import dmas
from dmas.chain.nodes.anvil import AnvilNode
from dmas.testing import CHECKS, conform
from tests.chain.nodes import hardhat
from tests.network.kubo import kubo

CASES = [  # every two parts meet in one of them
    ("anvil", "http", "ipfs", "channel"),
    ("anvil", "memory", "disk", "paper"),
    ("anvil", "http", "disk", "escrow"),
    ("embedded", "memory", "disk", "channel"),
    ("embedded", "http", "ipfs", "paper"),
    ("embedded", "memory", "ipfs", "escrow"),
    ("hardhat", "http", "disk", "channel"),
    ("hardhat", "memory", "ipfs", "paper"),
    ("hardhat", "memory", "disk", "escrow"),
]


def case(chain, transport, store, settlement):
    programs = ["npm"] * (chain != "embedded") + ["ipfs"] * (store == "ipfs")
    full = [] if (chain, transport, store, settlement) == CASES[0] else [pytest.mark.full]
    return pytest.param(chain, transport, store, settlement, marks=[pytest.mark.needs(*programs), *full])


@pytest.mark.parametrize(("chain", "transport", "store", "settlement"), [case(*row) for row in CASES])
async def test_behaviour(chain, transport, store, settlement, tmp_path):
    async with AsyncExitStack() as stack:
        where = chain
        if chain == "hardhat":
            where = await stack.enter_async_context(hardhat(tmp_path))
        elif chain == "anvil":
            stack.push_async_callback((node := await AnvilNode.start()).close)
            where = node.url
        shelf = dmas.IpfsStore(stack.enter_context(kubo())) if store == "ipfs" else dmas.DiskStore(tmp_path)

        def create():
            return dmas.World.create(where, transport=transport, store=shelf, settlement=settlement)

        # With 2 s blocks the checks mostly wait, so there they run side by side, each with contracts of its own.
        batches = [[check] for check in CHECKS] if chain == "hardhat" else [CHECKS]
        held = await asyncio.gather(*(conform(create, batch) for batch in batches), return_exceptions=True)
        assert [result for result in held if isinstance(result, BaseException)] == []
