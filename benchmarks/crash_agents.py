"""The lives of the processes that get killed. They use the library as an application would.

Each appends what it did to a file as it goes, which is how `crash_network` learns of it without trusting a journal.
"""

import asyncio
import json
import multiprocessing
import os
import random
import secrets
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from dmas.agents.proxy import ProxyAgent
from dmas.protocol.errors import PeerError, Unreachable
from dmas.protocol.messages import Route
from dmas.protocol.replies import Request, Turn
from dmas.transport.http import HttpTransport
from dmas.world import World

FEE = 10**12
_FINISH_SECONDS = 120  # for the last keys and the closing of channels; what is open after that counts as lost


@dataclass(frozen=True)
class Part:
    """One agent's process. It is a proxy agent if it has a `settlement`, and a service agent if not."""

    folder: Path
    name: str
    settlement: str | None = None
    work_seconds: float = 0  # a handler takes up to this long
    callers: int = 1
    enough: int | None = None  # a proxy agent stops by itself with this many answers
    judge: str | None = None  # an arbiter's DID, for `warranty`
    challenges: bool = False  # a proxy agent challenges every answer
    tamper: Callable[[World, "Part"], None] | None = None  # called before the agent is added

    def file(self, kind: str) -> Path:
        """`ready` and `stop` are flags. `port`, `handled` and `answers` are lines of JSON."""
        return self.folder / f"{self.name}.{kind}"

    def append(self, kind: str, *values: object) -> None:
        """Add lines to a file. A kill may cut the last one short, so each write starts a new line."""
        with self.file(kind).open("ab", buffering=0) as file:
            file.write("".join(f"\n{json.dumps(value)}" for value in values).encode())

    def lines(self, kind: str) -> list[Any]:
        """The whole lines of a file."""
        values = []
        for line in self.file(kind).read_text().splitlines() if self.file(kind).exists() else []:
            with suppress(ValueError):
                values.append(json.loads(line))
        return values


class _Insistent(HttpTransport):
    """Sends a request again until its service agent is back, so that a restarted one is tempted to work twice."""

    async def send(self, endpoint: str, route: Route, message: bytes) -> bytes:
        while route == "request":
            with suppress(Unreachable):
                return await super().send(endpoint, route, message)
            await asyncio.sleep(0.1)
        return await super().send(endpoint, route, message)


def live(part: Part) -> None:
    """One life, from the state folder on. Unless it is killed, it ends by settling and withdrawing."""
    asyncio.run(_live(part))


async def _live(part: Part) -> None:
    orphaned = asyncio.create_task(_end_with_parent())
    transport = _Insistent(port=next(iter(part.lines("port")), 0), allow_private=True)
    async with await World.create(
        deployment=part.folder / "deployment.json", state=part.folder, transport=transport, keep_events=0
    ) as world:
        if part.tamper:
            part.tamper(world, part)
        await (_buy if part.settlement else _sell)(world, part)
    orphaned.cancel()


async def _sell(world: World, part: Part) -> None:
    async def shout(request: Request) -> str:
        part.append("handled", request.text)
        await asyncio.sleep(random.uniform(0, part.work_seconds))
        return request.text.upper()

    service = await world.add_service(part.name, shout, fee=FEE, judge=part.judge)
    part.append("port", urlsplit(service.capability.endpoint).port)  # its later lives listen there too
    part.file("ready").touch()
    while not part.file("stop").exists():
        await asyncio.sleep(0.05)


async def _buy(world: World, part: Part) -> None:
    judges, accept = ([part.judge], lambda answer: not part.challenges) if part.judge else ([], None)
    proxy = await world.add_proxy(part.name, settlement=part.settlement, judges=judges, accept=accept)
    reported: set[Turn] = set()

    def report() -> None:
        new = [turn for turn in proxy.conversation if turn not in reported]
        part.append("answers", *([turn.question, turn.answer] for turn in new))
        reported.update(new)

    async def call() -> None:
        while not part.file("stop").exists() and (part.enough is None or len(proxy.conversation) < part.enough):
            try:
                service = random.choice(world.contracts.directory.services())
                await proxy.ask(service, f"ask {secrets.token_hex(8)}")
            except PeerError:
                await asyncio.sleep(0.1)
            report()

    report()
    part.file("ready").touch()
    await asyncio.gather(*(call() for _ in range(part.callers)))
    with suppress(TimeoutError):
        await asyncio.wait_for(_finish(world, proxy), _FINISH_SECONDS)
    report()


async def _finish(world: World, proxy: ProxyAgent) -> None:
    while proxy.unfinished:
        await asyncio.sleep(0.05)
    while world.contracts.channel_states.live(proxy.address):
        await world.settle()
        await asyncio.sleep(0.05)


async def _end_with_parent() -> None:
    while (parent := multiprocessing.parent_process()) and parent.is_alive():
        await asyncio.sleep(1)
    os._exit(1)
