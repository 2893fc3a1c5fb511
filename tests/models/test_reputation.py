import pytest

import dmas
from dmas.protocol.errors import InputError, Reverted
from tests.deployed import new_world

REQUEST = "translate this into French"
FEE = 10**15


async def translators(world, *names):
    description = "Translates into French"
    return [await world.add_service(name, lambda request: "oui", description=description, fee=FEE) for name in names]


async def first_choice(proxy, selector):
    return (await proxy.discover(REQUEST, selector=selector, stop=dmas.after(answers=1))).visited[0]


@pytest.mark.parametrize("settlement", ["paper", "escrow", "channel"])
async def test_a_settled_exchange_is_rated_once_and_steers_the_next_choice(world, shout, settlement):
    poor, good = await translators(world, "a poor one", "a good one")
    alice = await world.add_proxy("alice", settlement=settlement)
    selector = dmas.Reputation(alice)
    assert await first_choice(alice, selector) == "a good one"  # a tie, and first by name

    replies = [await alice.ask(agent, REQUEST) for agent in (good, poor, shout)]
    if settlement == "channel":
        await world.settle()  # the chain knows of an exchange only once its voucher is redeemed
    for reply, stars in zip(replies, (1, 5, 5), strict=True):
        await alice.rate(reply, stars)
    with pytest.raises(Reverted):
        await alice.rate(reply, 5)
    assert (selector.score(good), selector.score(poor)) == (2, 4)
    assert (await alice.discover(REQUEST, selector=selector)).visited == ["a poor one", "a good one"]
    assert (await alice.discover(REQUEST, selector=dmas.Reputation(alice, floor=2))).visited == ["a poor one"]


async def test_only_the_buyer_rates_and_only_after_paying(world, alice, shout):
    purchase = await alice.prepare(shout, "hello")
    await purchase.commit_request()
    await purchase.check_response(await shout.commit_response(await shout.check_request(purchase.seal_request())))
    rate, response = world.contracts.reputation.send, purchase.record.response.abi
    with pytest.raises(Reverted, match="NotSettled"):
        await rate(alice.account, "rate", response, 1)
    await purchase.fulfil()
    with pytest.raises(Reverted, match="Controller"):
        await rate(shout.account, "rate", response, 5)
    await rate(alice.account, "rate", response, 5)
    assert dmas.Reputation(alice).score(shout) == 4


async def test_with_no_settlement_nothing_is_rated_and_relevance_decides():
    async with await new_world("none") as world:
        [only] = await translators(world, "only")
        alice = await world.add_proxy("alice")
        assert await first_choice(alice, dmas.Reputation(alice)) == "only"
        with pytest.raises(InputError, match="cannot be rated"):
            await alice.rate(await alice.ask(only, REQUEST), 5)


async def test_self_dealing_costs_only_gas_and_fools_only_those_who_trust_everyone(world, alice):
    honest, crook = await translators(world, "honest", "crook")
    bob = await world.add_proxy("bob")
    await bob.rate(await bob.ask(honest, REQUEST), 5)

    before, wealth, puppets = len(world.events), await crook.balance(), []
    for number in range(3):
        puppets.append(puppet := await world.add_proxy(f"puppet {number}"))
        wealth += 10 * dmas.ETHER  # what a development chain gives each agent
        await puppet.rate(await puppet.ask(crook, REQUEST), 5)
    assert await crook.withdraw() == 3 * FEE
    sent = [event for event in world.events[before:] if isinstance(event, dmas.events.Transaction)]
    lost = wealth - sum([await agent.balance() for agent in (crook, *puppets)])
    assert lost == sum(transaction.cost for transaction in sent)  # every fee came back
    gas_per_vote = sum(transaction.gas for transaction in sent) // 3
    print(f"{gas_per_vote:,} gas for each five-star vote from a new DID")
    assert 250_000 < gas_per_vote < 450_000

    assert await first_choice(alice, dmas.Reputation(alice, trust="everyone")) == "crook"
    assert await first_choice(alice, dmas.Reputation(alice, trust=[bob])) == "honest"
    assert dmas.Reputation(alice).score(crook) == 3
