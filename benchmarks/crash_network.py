"""Agents in processes of their own that are restarted when killed, and the count of what went wrong."""

import asyncio
import multiprocessing
import signal
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

from dmas.chain.connection import ALLOWANCE
from dmas.chain.keystore import address_in
from dmas.protocol.errors import DmasError, InputError
from dmas.protocol.ids import checksum
from dmas.protocol.messages import Payload
from dmas.settlement.records import PurchaseRecord
from dmas.storage.state import AgentFolder
from dmas.world import World

from . import crash_agents
from .crash_agents import FEE, Part

_WAIT_SECONDS = 240


@dataclass(frozen=True)
class Tally:
    """What came of a run. All but `kills` and `answers` should be 0."""

    kills: int
    answers: int
    double_payments: int  # fees that left a proxy agent beyond one for each exchange that it promised to pay for
    handlers_run_twice: int
    paid_answers_lost: int  # promised, and the right answer never reached the conversation
    wei_astray: int  # how far all the balances, gas aside, are from one fee for each answer

    @property
    def sound(self) -> bool:
        """Whether nothing went wrong."""
        return not (self.double_payments or self.handlers_run_twice or self.paid_answers_lost or self.wei_astray)


class Network:
    """Fresh contracts on a development node, and the processes that use them. Make one with `network`."""

    def __init__(self, world: World, folder: Path) -> None:
        if "forkserver" not in multiprocessing.get_all_start_methods():
            raise InputError("killing agents with SIGKILL needs Linux or macOS")
        self.world, self.folder = world, folder
        self.processes: dict[Part, BaseProcess] = {}
        self.kills = 0
        self._context = multiprocessing.get_context("forkserver")  # it imports once, so a restart is cheap
        self._context.set_forkserver_preload([crash_agents.__name__])

    async def add(self, name: str, **options: Any) -> Part:
        """Start an agent with the options of `Part`, and wait until it is registered."""
        part = Part(self.folder, name, **options)
        self._start(part)
        await self.until(part.file("ready").exists)
        return part

    async def kill(self, part: Part) -> None:
        """SIGKILL it, and start it again."""
        killed = self.processes[part]
        killed.kill()
        await self.until(lambda: self.processes[part] is not killed)

    async def until(self, condition: Callable[[], object]) -> None:
        """Wait, and meanwhile restart whoever was killed."""
        deadline = self.world.chain.clock.now() + _WAIT_SECONDS
        while not condition():
            for part, process in self.processes.items():
                if process.exitcode == -signal.SIGKILL:
                    self.kills += 1
                    self._start(part)
                elif process.exitcode:
                    raise DmasError(f"{part.name} failed by itself, with exit status {process.exitcode}")
            if self.world.chain.clock.now() > deadline:
                raise DmasError(f"the agents made no progress in {_WAIT_SECONDS} seconds")
            await asyncio.sleep(0.02)

    async def finish(self) -> Tally:
        """Let the proxy agents settle and leave, then the service agents, and count."""
        proxies = [part for part in self.processes if part.settlement]
        services = [part for part in self.processes if not part.settlement]
        await self._stop(proxies)
        await self._stop(services)
        seller = {text: part for part in services for text in part.lines("handled")}
        runs = Counter(text for part in services for text in part.lines("handled"))
        gained = await self._gains()
        due = dict.fromkeys(self.processes, 0)
        answers = doubled = lost = 0
        for proxy in proxies:
            answered, promised = _answered(proxy), self._promised(proxy)
            for text in answered:
                due[proxy] -= FEE + promised.get(text, 0)
                due[seller[text]] += FEE + promised.get(text, 0)
            answers, lost = answers + len(answered), lost + len(promised.keys() - answered)
            doubled += max(0, (-gained[proxy] - sum(promised.values())) // FEE - len(promised))
        astray = sum(abs(gained[part] - wei) for part, wei in due.items())
        return Tally(self.kills, answers, doubled, runs.total() - len(runs), lost, astray)

    def _start(self, part: Part) -> None:
        part.file("ready").unlink(missing_ok=True)
        self.processes[part] = process = self._context.Process(target=crash_agents.live, args=(part,), daemon=True)
        process.start()

    async def _stop(self, parts: list[Part]) -> None:
        for part in parts:
            if part.enough is None:
                part.file("stop").touch()
        await self.until(lambda: all(self.processes[part].exitcode == 0 for part in parts))

    def _home(self, part: Part) -> AgentFolder:
        return AgentFolder.of(self.folder, "proxies" if part.settlement else "services", part.name)

    def _promised(self, proxy: Part) -> dict[str, int]:
        """The questions that it promised a fee for, each with what a challenge cost it in bond."""
        journal = self._home(proxy).journal(self.world.contracts)
        records = [record for record in journal.entries("purchase", PurchaseRecord) if record.stage != "abandoned"]
        journal.close()
        return {Payload.decode(record.payload).text: record.bond for record in records if record.response.fee}

    async def _gains(self) -> dict[Part, int]:
        """From the chain alone: each account's change of balance, with the gas that it burnt added back."""
        chain, gas = self.world.chain, Counter[str]()
        await chain.watcher.sync()
        for block in range(self.world.deployment.block, chain.watcher.height + 1):
            for receipt in await chain.rpc("eth_getBlockReceipts", hex(block)):
                gas[checksum(receipt["from"])] += int(receipt["gasUsed"], 16) * int(receipt["effectiveGasPrice"], 16)
        accounts = {part: str(address_in(self._home(part).path)) for part in self.processes}
        return {part: await chain.balance(account) + gas[account] - ALLOWANCE for part, account in accounts.items()}


@asynccontextmanager
async def network(url: str, folder: Path) -> AsyncIterator[Network]:
    """A `Network` on the node at `url`, with its files in the empty `folder`. No process outlives it."""
    async with await World.create(url, transport="http", keep_events=0) as world:
        world.deployment.save(folder / "deployment.json")
        running = Network(world, folder)
        try:
            yield running
        finally:
            for process in running.processes.values():
                process.kill()
                process.join()


def _answered(proxy: Part) -> set[str]:
    return {question for question, answer in proxy.lines("answers") if answer == question.upper()}
