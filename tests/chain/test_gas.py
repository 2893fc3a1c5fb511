"""The cap on the price of gas, and limits that fit the node's rules."""

import pytest

import dmas
from dmas.chain.sender import Offer
from dmas.protocol import errors
from dmas.protocol.limits import GWEI


async def test_the_cap_stops_all_but_the_urgent():
    async with await dmas.World.create(max_gas_price=GWEI) as world:
        shout, alice = await world.add_service("shout", str, fee=5), await world.add_proxy("alice")
        world.chain.gas.cap, held = GWEI - 1, await alice.balance()
        with pytest.raises(errors.GasTooDear, match=r"1,000,000,000 wei.*max_gas_price is 999,999,999 wei"):
            await alice.ask(shout, "hello")
        assert await alice.balance() == held
        arguments = alice.address, shout.address, bytes(32)
        sent = await world.contracts.ledger.send(alice.account, "commitRequest", *arguments, urgent=True)
        assert sent.gas_price == GWEI


async def test_a_replacement_raises_both_prices_or_neither(world):
    gas = world.chain.gas
    assert await gas.offer(0, False, Offer(3 * GWEI, 5)) == (3 * GWEI, 5)
    assert await gas.offer(0, False, Offer(GWEI, 800)) == (2 * GWEI, 901)
    gas.cap = GWEI + 1
    assert [(await gas.offer(0, urgent, Offer(GWEI, 0))).most for urgent in (False, True)] == [GWEI + 1, 2 * GWEI]


@pytest.mark.parametrize("cap", [-1, 1.5, "50 gwei", None])
async def test_the_cap_is_a_number_of_wei(cap):
    with pytest.raises(errors.InputError, match="max_gas_price"):
        await dmas.World.create(max_gas_price=cap)


async def test_gas_money_is_what_the_node_asks_for_and_takes_no_call():
    async with await dmas.World.create() as world:
        shout, alice = await world.add_service("shout", str), await world.add_proxy("alice")
        chain, arguments = world.chain, (alice.account, "commitRequest", alice.address, shout.address, bytes(32))
        assert await chain.gas.limit(90_000) == 90_000
        calls = chain.rpc.calls.total()
        needed = await chain.gas_money(90_000)
        assert chain.rpc.calls.total() == calls
        await chain.set_balance(alice.address, needed - 1)
        with pytest.raises(errors.InsufficientFunds):
            await world.contracts.ledger.send(*arguments, gas=90_000)
        await chain.set_balance(alice.address, needed)
        assert (await world.contracts.ledger.send(*arguments, gas=90_000)).succeeded
