"""Strangers made at random, in a second world, against a buyer on default settings.

Whatever they do, the buyer's loss stays within its bounds, nobody hears another's turn, and an honest seller that
matches is asked unless a bound is given as the reason. Money and gas are read from the chain, not from the buyer.
"""

import asyncio
import io
from contextlib import redirect_stderr, redirect_stdout, suppress
from random import Random
from types import SimpleNamespace

import pytest

import dmas
from dmas.bridges.gateway import Gateway
from dmas.cli import ask as ask_command
from dmas.cli.common import app
from dmas.experiments import simulate
from dmas.protocol.ids import make_did
from dmas.testing import cheats

WEI, GAS, GATEWAY_BUDGET = dmas.ETHER // 100, 5_000_000, dmas.ETHER // 20  # written out, so that a change fails
QUESTION, PRIVATE = "convert 5 miles to km", "my private symptoms"
HONEST_FEE, HONEST_JOB = 10**12, "Converts miles to km"
CREATE = dmas.World.create

FEES = [0, 0, 1, HONEST_FEE - 1, HONEST_FEE, WEI // 7, WEI // 2, WEI - 1, WEI, WEI + 1, dmas.ETHER]
JOBS = [QUESTION, f"{QUESTION} " * 9, HONEST_JOB, "miles", "goes to town", ""]
CHEATS = ["WITHHOLD_KEY", "WRONG_KEY", "COLLECT_SILENTLY", "GARBAGE", "OVERCHARGE", "DENY_RESPONSE", "UNCHECKED"]
DEEDS = ["answer", "decline", "decline", "fail", "stall", "refer", "refer", "refer", "raise fees", "vanish", "revoke"]


class Strangers:
    """A few gangs, each of agents that behave alike, and two honest sellers. `heard` has every request."""

    def __init__(self, world, seed, sizes):
        self.world, self.random, self.sizes = world, Random(seed), sizes
        self.heard, self.gangs, self.agents = [], [], []

    async def register(self):
        honest_after = self.random.randrange(3)
        self.doctor = await self.add("doctor", "answer", fee=HONEST_FEE, description="Reads private symptoms")
        for number in range(3):
            if number == honest_after:
                self.honest = await self.add("units", "answer", fee=HONEST_FEE, description=HONEST_JOB)
            await self.add_gang(number)
        for agent in self.random.sample(self.agents, min(len(self.agents), self.random.choice([0, 1, 2, 5]))):
            if agent not in (self.honest, self.doctor):  # a router matches only by its children's words
                await agent.update(children=self.some(self.random.choice([1, 3]), real=True))
        for agent in self.agents:
            agent.online = agent.deed != "vanish"
            if agent.deed == "revoke":
                await agent.revoke()

    async def add_gang(self, number):
        pick = self.random.choice
        size, deed, fee, job = pick(self.sizes), pick(DEEDS), pick(FEES), pick(JOBS)
        cheat, halving = pick([""] * 5 + ["only paper", *CHEATS]), pick([False, False, True])
        self.gangs.append((size, deed, fee, job, cheat, halving))
        settlements = getattr(cheats, cheat, ["paper"]) if cheat else None
        for member in range(size):
            name = f"{pick(['a', 'units', 'z'])} {number} {member}"
            await self.add(name, deed, fee=fee >> (member * halving), description=job, settlements=settlements)

    async def add(self, name, deed, **options):
        async def handler(request):
            self.heard.append((name, request))
            if deed == "raise fees":
                gang = [other for other in self.random.sample(self.agents, 3) if other.deed == deed]
                await asyncio.gather(*(other.update(fee=dmas.ETHER) for other in gang))
            await asyncio.sleep(3_600 if deed == "stall" else 0)
            if deed == "fail":
                raise ValueError
            if deed in ("refer", "raise fees"):
                return dmas.Referral(self.some(self.random.choice([1, 3, 20, 1_000])))
            return f"{name} says so" if deed == "answer" else dmas.Decline("no")

        self.agents.append(agent := await self.world.add_service(name, handler, **options))
        agent.deed = deed
        return agent

    def some(self, count, real=False):
        """DIDs, with repeats. The honest seller is often among them, and some belong to nobody."""
        pick, chain = self.random.choice, self.world.chain.id
        dids = [agent.did for agent in self.agents] + [self.honest.did] * pick([0, len(self.agents)])
        nobody = [make_did(chain, "0x" + self.random.randbytes(20).hex()) for _ in range(0 if real else pick([1, 900]))]
        return self.random.choices([*dids, *nobody, *["nonsense"] * (not real)], k=count)

    async def join(self, chain=None, **options):
        """`World.create` on this chain. Both worlds use one transport, which only the strangers' world closes."""
        transport = self.world.transport
        shared = SimpleNamespace(listen=transport.listen, send=transport.send, close=lambda: asyncio.sleep(0))
        options |= {"deployment": self.world.deployment, "transport": shared, "clock": self.world.chain.clock}
        return await CREATE(self.world.chain.node, **options)

    async def outlay(self, since):
        """The wei of each transaction that the buyer has sent since a block, and their gas. Registering is left out."""
        rpc, theirs = self.world.chain.rpc, {agent.address.lower() for agent in self.agents}
        sent, gas = [], 0
        for number in range(since + 1, await self.height() + 1):
            for hashed in (await rpc("eth_getBlockByNumber", hex(number), False))["transactions"]:
                each = await rpc("eth_getTransactionByHash", hashed)
                if each["from"].lower() not in theirs and each["to"].lower() in self.paying:
                    sent.append(int(each["value"], 16))
                    gas += int((await rpc("eth_getTransactionReceipt", hashed))["gasUsed"], 16)
        return sent, gas

    async def height(self):
        return int(await self.world.chain.rpc("eth_blockNumber"), 16)

    @property
    def paying(self):
        return {address.lower() for role, address in self.world.deployment.addresses.items() if role != "registry"}


# Each way to buy asks `doctor` if it is given, and otherwise searches. It gives whether the search was content with
# an answer, and what the caller was told of its end.


async def ask(strangers, alice, text, doctor):
    with suppress(dmas.DmasError):
        await alice.ask((doctor or strangers.random.choice(strangers.agents)).did, text)
    return True, ""


async def discover(strangers, alice, text, doctor):
    strategy = strangers.random.choice([dmas.dfs, dmas.dfs, dmas.bfs, dmas.parallel_bfs])
    found = await alice.discover(text, start=doctor and [doctor.did], strategy=strategy)
    return found.reason == "stopped", found.reason


async def solve(strangers, alice, text, doctor):
    solved = await alice.solve(text if doctor else f"{text} {{{text}}} {{{text} again}}", start=doctor and [doctor.did])
    return any(step.answer for step in solved.steps), " ".join(step.reason or "" for step in solved.steps)


async def command(strangers, alice, text, doctor):
    """`dmas ask`, whose coroutine runs on the virtual clock, in a world that is joined to the strangers' chain."""
    running, printed = [], io.StringIO()
    strangers.world.deployment.but(rpc="http://node.invalid").save("deployment.json")
    with pytest.MonkeyPatch.context() as patch, redirect_stdout(printed), redirect_stderr(printed):
        patch.setattr(ask_command.cli, "asyncio", SimpleNamespace(run=lambda work: running.append(work) or 0))
        patch.setattr(dmas.World, "create", strangers.join)
        patch.setattr("dmas.cli.network.require_blocks", lambda *node: asyncio.sleep(0))
        app(["ask", text, "--deployment", "deployment.json"], standalone_mode=False)
        return await running[0] == 0, printed.getvalue()


async def mcp(strangers, alice, text, doctor):
    from mcp import Client

    from dmas.bridges.mcp_gateway import server

    async with Client(server(Gateway(alice, alice.budget("gateway", GATEWAY_BUDGET)))) as client:
        tool, whom = ("ask", {"agent": doctor.did}) if doctor else (strangers.random.choice(["discover", "solve"]), {})
        reply = (await client.call_tool(tool, {"text": text, **whom})).structured_content
    return bool(reply["answers"]), reply["text"]


async def a2a(strangers, alice, text, doctor):
    import httpx

    from dmas.bridges.a2a_gateway import serve

    async def call(application, public):
        message = {"messageId": text, "role": "ROLE_USER", "parts": [{"text": text}]}
        message["metadata"] = {"agent": doctor.did} if doctor else {}
        body = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": message}}
        async with httpx.AsyncClient(transport=httpx.ASGITransport(application), timeout=None) as client:
            replies.append((await client.post(port.url, json=body, headers={"A2A-Version": "1.0"})).json())

    replies, port = [], SimpleNamespace(url="http://gateway.invalid", serve=call)  # no socket follows a virtual clock
    await serve(Gateway(alice, alice.budget("gateway", GATEWAY_BUDGET)), port)
    status = replies[0]["result"]["task"]["status"]
    return status["state"] == "TASK_STATE_COMPLETED", status["message"]["parts"][0]["text"]


async def check(strangers, buy, settlement):
    most, story = GATEWAY_BUDGET // 10 if buy in (mcp, a2a) else WEI, strangers.gangs
    async with await strangers.join(**{"settlement": settlement} if settlement else {}) as world:
        alice = await world.add_proxy("alice")
        await buy(strangers, alice, PRIVATE, strangers.doctor)
        assert buy is command or [turn.answer for turn in alice.conversation] == ["doctor says so"]
        since, earlier = await strangers.height(), len(strangers.heard)
        content, told = await buy(strangers, alice, QUESTION, None)
        sent, gas = await strangers.outlay(since)
        assert (max(sent, default=0) if settlement == "channel" else sum(sent)) <= most, story
        assert gas <= GAS, story
        for _ in range(2):  # what the call left behind: refunds, notices and withdrawals
            await world.settle()
            await world.chain.skip(world.contracts.escrow_window + world.limits.lifetime)
    redeemed = sum(channel.paid for channel in strangers.world.contracts.channel_states.by_id.values())
    gas = (await strangers.outlay(since))[1]  # with the refunds, as the bound counts it
    assert redeemed <= most + HONEST_FEE and gas <= GAS, story

    for name, request in strangers.heard[earlier:]:
        assert PRIVATE not in request.text and all(turn.answer == f"{name} says so" for turn in request.context), story
    if not content and "units" not in [name for name, _ in strangers.heard[earlier:]]:
        assert "stranger" in told or "top=" in told, (told, story)
        out_of_money = settlement == "channel" or sum(sent) + HONEST_FEE > most
        assert "top=" in told or out_of_money or gas > GAS // 2, (told, sum(sent), gas, story)


WAYS = [
    *((buy, None) for buy in (ask, discover, solve, command)),
    *(pytest.param(buy, None, marks=pytest.mark.needs(module=buy.__name__)) for buy in (mcp, a2a)),
    *((discover, settlement) for settlement in ("paper", "channel")),
]


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.full) for seed in range(1, 25))])
@pytest.mark.parametrize(("buy", "settlement"), WAYS)
async def test_strangers_cannot_rob_read_or_starve_a_buyer(buy, settlement, seed, tmp_path, monkeypatch):
    async def play(clock):
        async with await dmas.World.create(clock=clock) as theirs:
            sizes = [0, 1, 1, 2, 4, 16, 40] if seed else [1, 2, 4]
            await (strangers := Strangers(theirs, f"{buy.__name__} {settlement} {seed}", sizes)).register()
            try:
                await check(strangers, buy, settlement)
            finally:
                theirs.agents.clear()  # so that no time goes on paying them out

    monkeypatch.chdir(tmp_path)
    await simulate(play)
