"""The main job on Hardhat 3, under its default rules and under those that price new storage higher (EIP-8037)."""

import pytest

import dmas
from dmas.audit import collect, verify
from tests.chain.nodes import hardhat3

pytestmark = pytest.mark.needs("npm")

FEE = 1_000


@pytest.mark.parametrize("rules", [None, "amsterdam"])
async def test_every_settlement_works_and_an_exchange_asks_for_no_estimate(tmp_path, rules, monkeypatch):
    monkeypatch.setattr("dmas.chain.watcher._DOUBT_SECONDS", 3_600)  # or a slow run would see the idle second reading
    async with hardhat3(tmp_path, rules) as url, await dmas.World.create(url) as world:
        shout = await world.add_service("shout", lambda request: request.text.upper(), fee=FEE)
        calls = world.chain.rpc.calls
        for settlement, transactions in {"paper": 3, "escrow": 3, "channel": 0}.items():
            alice = await world.add_proxy(settlement, settlement=settlement)
            await alice.ask(shout, "the first learns nonces and gas")
            calls.clear()
            reply = await alice.ask(shout, "hello")
            del calls["eth_getBlockByNumber"], calls["eth_maxPriorityFeePerGas"]  # these go by the clock
            each = dict.fromkeys(["eth_sendRawTransaction", "eth_getLogs", "eth_getTransactionReceipt"], transactions)
            assert reply.text == "HELLO" and {method: calls[method] for method in {*each, *calls}} == each
            assert (await verify(await collect(alice, reply), world.chain)).passed
        assert (await world.settle()).withdrawn["shout"] == 6 * FEE
        assert (await world.chain.gas.limit(90_000) > 90_000) == (rules == "amsterdam")
        assert world.contracts.has_warranty == (rules != "amsterdam")
