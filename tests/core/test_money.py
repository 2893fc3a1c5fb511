"""Whatever anyone does to the registry, the ledger and the payment condition, money is conserved and can leave."""

import asyncio
from contextlib import suppress

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import Bundle, RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

import dmas
from dmas.protocol.errors import Reverted
from dmas.protocol.events import Transaction
from dmas.protocol.ids import keccak
from dmas.protocol.messages import Commitment

AGENTS = st.integers(0, 2)
IMPOSTOR = st.sampled_from([0, 0, 0, 1])  # how far from the rightful sender the real one is


class Money(RuleBasedStateMachine):
    responses = Bundle("responses")

    def __init__(self):
        super().__init__()
        self.runner = asyncio.Runner()
        self.run = self.runner.run
        self.world = self.run(dmas.World.create())
        self.chain, self.contracts = self.world.chain, self.world.contracts
        self.agents = [self.run(self.world.add_proxy(str(number))) for number in range(3)]
        self.revoked, self.committed, self.paid = set(), set(), set()
        self.owed = dict.fromkeys(range(3), 0)
        self.requests = 0

    def attempt(self, contract, sender, *call, value=0):
        with suppress(Reverted):
            return bool(self.run(contract.send(self.agents[sender % 3].account, *call, value=value)))
        return False

    @rule(target=responses, proxy=AGENTS, service=AGENTS, fee=st.integers(0, dmas.ETHER // 10), impostor=IMPOSTOR)
    def exchange(self, proxy, service, fee, impostor):
        self.requests += 1
        ledger, request = self.contracts.ledger, keccak(bytes(self.requests))
        parties = {"proxy": self.agents[proxy].address, "service": self.agents[service].address}
        exchange = self.run(ledger.read("exchangeId", *parties.values(), request))
        condition = self.contracts.payment.address
        response = Commitment(id=exchange, envelope_hash=request, condition=condition, fee=fee, **parties)
        active = not {proxy, service} & self.revoked
        assert self.attempt(ledger, proxy, "commitRequest", *parties.values(), request) == active
        if self.attempt(ledger, service + impostor, "commitResponse", response.abi, request):
            self.committed.add(exchange)
        assert (exchange in self.committed) == (active and not impostor)
        return proxy, service, response

    @rule(entry=responses, error=st.sampled_from([0, 0, 0, 1]), impostor=IMPOSTOR)
    def pay(self, entry, error, impostor):
        proxy, service, response = entry
        rightful = response.id in self.committed - self.paid and not error and not impostor
        payment, value = self.contracts.payment, response.fee + error
        assert self.attempt(payment, proxy + impostor, "fulfil", response.abi, b"", value=value) == rightful
        if rightful:
            self.paid.add(response.id)
            self.owed[service] += response.fee

    @rule(agent=AGENTS, sender=AGENTS)
    def withdraw(self, agent, sender):
        owner = self.agents[agent]
        before = self.run(owner.balance())
        sent = self.run(self.contracts.payment.send(self.agents[sender].account, "withdraw", owner))
        assert self.run(owner.balance()) == before + self.owed[agent] - (sent.cost if sender == agent else 0)
        self.owed[agent] = 0

    @rule(agent=AGENTS, revoke=st.sampled_from([False, False, True]))
    def rotate_or_revoke(self, agent, revoke):
        if agent not in self.revoked:
            self.run(self.agents[agent].revoke() if revoke else self.agents[agent].rotate_controller())
            self.revoked |= {agent} if revoke else set()

    @invariant()
    def no_money_is_lost_or_made(self):
        held = self.run(self.chain.balance(self.contracts.payment.address))
        assert held == sum(self.owed.values())
        accounts = [address for agent in self.agents for address in agent.identity.addresses]
        sent = [e for e in self.world.events if isinstance(e, Transaction) and e.actor.name != "deployer"]
        wallets = sum(self.run(self.chain.balance(address)) for address in accounts)
        assert wallets + held + sum(transaction.cost for transaction in sent) == len(accounts) * 10 * dmas.ETHER

    def teardown(self):
        try:
            for agent in range(3):
                self.withdraw(agent, agent)
            assert self.run(self.chain.balance(self.contracts.payment.address)) == 0
        finally:
            self.run(self.world.close())
            self.runner.close()


@pytest.mark.parametrize("examples", [6, pytest.param(60, marks=pytest.mark.full)])
def test_any_order_of_calls(examples):
    run_state_machine_as_test(Money, settings=settings(max_examples=examples, stateful_step_count=30))
