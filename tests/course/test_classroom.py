"""The market of docs/teaching.md, run from the page's own blocks."""

import asyncio
import json
import re
import shlex
import subprocess
import sys
from asyncio.subprocess import PIPE
from collections import Counter
from pathlib import Path

import pytest

from dmas import GWEI
from dmas.chain import programs
from tests.course import students

pytestmark = [pytest.mark.needs("node"), pytest.mark.timeout(600)]

PAGE = Path(__file__).resolve().parents[2] / "docs" / "teaching.md"
NAMES = [f"student {number}" for number in range(30)]
SELL, BROWSE, BUY, COLLECT = range(4)
LECTURER, LAPTOP = "192.168.1.10", "192.168.1.11"
ON_LOOPBACK = {LECTURER: "127.0.0.1"}


class Room:
    """The processes of a class. A `laptop` is the words that go before a command to run it in a network namespace."""

    def __init__(self):
        self.processes, self.benches = [], []

    async def start(self, *command, **pipes):
        self.processes.append(await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE, **pipes))
        return self.processes[-1]

    async def lecture(self, edits, laptop=()):
        node, deploy = students.market(PAGE, "sh")
        for old, new in edits.items():
            node, deploy = node.replace(old, new), deploy.replace(old, new)
        await asyncio.to_thread(programs.anvil)  # a namespace has no way out to download it
        daemon = await self.start(*laptop, sys.executable, "-m", *shlex.split(node.replace("8545", "0")))
        said = (await daemon.stdout.readline()).decode()
        deploy = deploy.replace("8545", re.search(r":(\d+), .* Ctrl-C stops it", said)[1])
        deploying = await self.start(*laptop, sys.executable, "-m", *shlex.split(deploy), stderr=PIPE)
        _, complaint = await deploying.communicate()
        assert deploying.returncode == 0, complaint

    async def seat(self, names, laptop=()):
        self.benches.append(await self.start(*laptop, sys.executable, students.__file__, PAGE, *names))

    async def run(self, block, edits=None, benches=None):
        for bench in (benches := benches or self.benches):
            bench.stdin.write(json.dumps([block, edits or {}]).encode() + b"\n")
        lines = [await bench.stdout.readline() for bench in benches]
        assert all(lines), "a student's cell raised"
        return {name: state for line in lines for name, state in json.loads(line).items()}

    async def close(self):
        for process in reversed(self.processes):
            if process.returncode is None:
                process.kill()
            await process.wait()


@pytest.fixture
async def room(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    room = Room()
    yield room
    await room.close()


async def two_laptops(room):
    """Two new network namespaces, with a cable between them and none to anywhere else."""

    async def namespace(*command):
        holder = await room.start(*command, "sh", "-c", "echo ready && exec cat")
        if not await holder.stdout.readline():
            pytest.skip("this machine refuses network namespaces")
        return holder.pid, ["nsenter", f"--target={holder.pid}", "--user", "--net", "--preserve-credentials"]

    _, lecturers = await namespace("unshare", "--user", "--map-root-user", "--net")
    pid, other = await namespace(*lecturers, "unshare", "--net")
    subprocess.run([*lecturers, *f"ip link add cable type veth peer name cable netns {pid}".split()], check=True)
    for laptop, address in [(lecturers, LECTURER), (other, LAPTOP)]:
        steps = f"address add {address}/24 dev cable\nlink set cable up\nlink set lo up\n"
        subprocess.run([*laptop, "ip", "-batch", "-"], input=steps, text=True, check=True)
    return lecturers, other


async def trade_in_every_settlement_with_an_edit_between(room):
    """Ada, Bob and Cy run each cell twice. Each buys from both others: twice at 500,000 gwei, then once at 200,000."""

    async def twice(block, edits=None):
        await room.run(block, edits)
        return await room.run(block, edits)

    def stalls(edits):
        settlements = {"ada": "paper", "bob": "escrow", "cy": "channel"}
        return {name: edits | {'buyer")': f'buyer", settlement="{how}")'} for name, how in settlements.items()}

    def column(states, name):
        return [state[name] for state in states.values()]

    opened = await twice(SELL, stalls({}))
    assert column(await twice(BROWSE), "others") == [2] * 3
    await twice(BUY)

    reopened = await room.run(SELL, stalls({"says:": "sings:", "500_000": "200_000"}))
    assert column(reopened, "did") == column(opened, "did")
    assert column(await room.run(BROWSE), "others") == [2] * 3
    for buyer, state in (await room.run(BUY)).items():
        assert sorted(state["bought"]) == [
            [name, f"{name} sings: desserts", 200_000 * GWEI] for name in opened if name != buyer
        ]

    for _ in range(2):
        assert column(await room.run(COLLECT), "earned") == ["2,400,000 gwei"] * 3
    return reopened


async def test_earnings_are_the_chains_sum_however_they_were_paid(room, capfd):
    await room.lecture(ON_LOOPBACK | {"--block-time 2": "--block-time 0.1"})
    await room.seat(["ada", "bob", "cy"])
    await trade_in_every_settlement_with_an_edit_between(room)
    assert capfd.readouterr().err == ""


@pytest.mark.full
@pytest.mark.needs("unshare", "nsenter", "ip")
async def test_the_market_works_between_two_network_namespaces(room, capfd):
    lecturers, other = await two_laptops(room)
    await room.lecture({}, lecturers)
    await room.seat(["ada"], lecturers)
    await room.seat(["bob", "cy"], other)
    stalls = await trade_in_every_settlement_with_an_edit_between(room)
    for name, address in {"ada": LECTURER, "bob": LAPTOP, "cy": LAPTOP}.items():
        assert stalls[name]["endpoint"].startswith(f"http://{address}:")
    assert capfd.readouterr().err == ""


@pytest.mark.full
async def test_thirty_students_buy_from_each_other(room, capfd):
    assert len(students.market(PAGE, "python")) == COLLECT + 1
    await room.lecture(ON_LOOPBACK)
    for first in range(3):
        await room.seat(NAMES[first::3])
    opened = await room.run(SELL)
    reopened = await room.run(SELL, benches=room.benches[:1])
    assert [state["did"] for state in reopened.values()] == [opened[name]["did"] for name in reopened]
    assert [state["others"] for state in (await room.run(BROWSE)).values()] == [29] * 30

    await room.run(BUY)
    left = await room.run(COLLECT)
    assert [len(left[name]["bought"]) for name in NAMES] == [2] * 30
    sales = [(buyer, *bought) for buyer in NAMES for bought in left[buyer]["bought"]]
    assert all((text, fee) == (f"{seller} says: desserts", 500_000 * GWEI) for _, seller, text, fee in sales)
    assert any(NAMES.index(buyer) % 3 != NAMES.index(seller) % 3 for buyer, seller, *_ in sales)
    sold = Counter(seller for _, seller, *_ in sales)
    assert {name: left[name]["earned"] for name in NAMES} == {name: f"{500_000 * sold[name]:,} gwei" for name in NAMES}
    assert capfd.readouterr().err == ""
