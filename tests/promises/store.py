"""Stores samples of work that was cut off, as this release leaves it: `python -m tests.promises.store NAME`.

For each settlement, `samples/NAME` gets a chain and a state folder. Each buyer there has a budget named `month` and two
finished calls with keys, and is named for the point at which its third call was cut off. The keys are made here, for a
chain that ends with this script, so the samples hold no real secret.
"""

import asyncio
import json
import os
import shutil
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import dmas
from dmas.clock import Clock

SAMPLES = Path(__file__).with_name("samples")
OUTCOMES = SAMPLES / "outcomes-1.sqlite"  # a proxy agent with a trust model met a cheat and an answer behind a router
FEE, BUDGET = 1_000, dmas.ETHER
SETTLEMENTS = ["none", "paper", "escrow", "channel", "warranty"]
GRID = {"size": [1, 2], "label": ["plain", "café, quoted"]}


def is_shouted(question, answer):
    return answer == question.upper()


def doubled(size, label, seed):
    return {"twice": 2 * size + seed, "shouted": label.upper()}


async def traded(model, attack, seed):
    found = await dmas.market(model, attack, seed, buyers=10, topics=2, fakes=4, rounds=5)
    return dict(found)


class Wire(dmas.MemoryTransport):
    """Holds up one exchange at a time, for good."""

    def __init__(self):
        super().__init__()
        self.trap, self.stuck, self.sprung = None, set(), asyncio.Event()

    async def cut(self, call, route, *, delivered=False, skip=0):
        """Start `call`, and return when a message on `route` has stuck. With `delivered`, its response sticks."""
        self.trap, self.delivered, self.skip = route, delivered, skip
        self.sprung.clear()
        self.stuck.add(asyncio.create_task(call))
        await asyncio.wait_for(self.sprung.wait(), 60)

    async def send(self, endpoint, route, message):
        exchange = message[1:33]
        if route == self.trap:
            self.skip -= 1
            if self.skip < 0:
                self.trap = None
                self.stuck.add(exchange)
                if self.delivered:
                    await super().send(endpoint, route, message)
                await self.stick()
        if exchange in self.stuck:
            await asyncio.Future()
        return await super().send(endpoint, route, message)

    async def stick(self):
        self.sprung.set()
        await asyncio.Future()


async def _cut_off(settlement, state):
    """Gives the world, the time at which it began, and how many of its last transactions never reached the chain."""
    began, wire = int((clock := Clock()).now()), Wire()
    world = await dmas.World.create(state=state, clock=clock, transport=wire, settlement=settlement)
    judges = [await world.add_arbiter("judy", is_shouted)] if settlement == "warranty" else []
    selling = {"fee": FEE, "settlements": [settlement], "judge": judges[0] if judges else None}

    async def handler(request):
        return await wire.stick() if request.text == "working" else request.text.upper()

    shout = await world.add_service("shout", handler, **selling)

    async def buyer(name):
        proxy = await world.add_proxy(name, judges=judges, accept=(lambda answer: True) if judges else None)
        month = proxy.budget("month", BUDGET)
        await proxy.ask(shout, "héllo", key="asked", budget=month)
        await proxy.discover("found", start=[shout], key="found", budget=month)
        return proxy, {"key": "cut off", "budget": month}

    async def cut(name, route, seller=shout, accept=None, **how):
        proxy, options = await buyer(name)
        await wire.cut(proxy.ask(seller, name, accept=accept, **options), route, **how)

    await cut("working", None)
    await cut("answered", "plain" if settlement == "none" else "request", delivered=True)
    if settlement == "none":
        return world, began, 0
    await cut("paid", "key")
    await cut("released", "key", delivered=True)
    proxy, options = await buyer("solving")
    await wire.cut(proxy.solve("{half} solving", start=[shout], **options), "key", skip=1)
    if settlement != "paper":
        await cut("deserted", "key", await world.add_service("gone", handler, **selling))
    if settlement == "warranty":
        await cut("unexamined", "key", accept=lambda answer: True)
        await cut("challenged", "hearing", accept=lambda answer: False)
        await cut("approved", "hearing", accept=lambda answer: False, delivered=True)
        liar = await world.add_service("liar", lambda request: "no idea", **selling)
        await cut("cheated", "hearing", liar, accept=lambda answer: False)
    await cut("promised", "key")
    return world, began, settlement != "channel"


async def _store_agents(settlement, folder):
    """The journals are copied while they are open, which is how a killed process leaves them."""
    state = Path(tempfile.mkdtemp())
    world, began, unsent = await _cut_off(settlement, state)
    shutil.copytree(state, folder / "state")
    for journal in folder.rglob("*.sqlite"):
        with closing(sqlite3.connect(journal)) as database:
            database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    world.deployment.save(folder / "deployment.json")
    sent = ["0x" + mined.encode().hex() for mined in world.chain.node.mined.values()]
    dids = {agent.name: agent.did for agent in world.agents}
    history = {"began": began, "dids": dids, "transactions": sent[: len(sent) - unsent]}
    (folder / "history.json").write_text(json.dumps(history, indent=1))


async def _store(folder):
    await dmas.study(doubled, GRID, repeats=2, out=folder / "study", workers=1)
    grid = {"model": ["beta", "personal"], "attack": ["alone", "slander"]}
    await dmas.study(traded, grid, repeats=2, out=folder / "markets", workers=1)
    for settlement in SETTLEMENTS:
        await _store_agents(settlement, folder / settlement)
    os._exit(0)  # the calls that were cut off never end


if __name__ == "__main__":
    (target := SAMPLES / sys.argv[1]).mkdir()  # it refuses to make a release's samples again
    asyncio.run(_store(target))
