"""Seeded trees and graphs of agents, some of them slow, dead or dishonest."""

import asyncio
import bisect
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from random import Random
from typing import Any

from dmas.agents.service import Handler, ServiceAgent
from dmas.catalog.populate import add_agents
from dmas.catalog.rows import AgentRow, RequestRow
from dmas.clock import resolved
from dmas.discovery.selection import Selector
from dmas.protocol.errors import InputError
from dmas.protocol.replies import Decline, Reply, Request
from dmas.settlement.dishonest import WITHHOLD_KEY
from dmas.settlement.interface import Settlement
from dmas.world import World

MAX_AGENTS = 20_000
MAX_LINKS = 32

_SYLLABLES = [consonant + vowel for consonant in "bdfgmnprtvz" for vowel in "aiou"]


@dataclass(frozen=True, repr=False)
class Generated:
    """What `generate_world` added. Agents are given by name."""

    agents: dict[str, ServiceAgent]
    roots: list[ServiceAgent]  # the agents that no router lists
    children: dict[str, list[str]]  # whom each router lists
    requests: list[RequestRow]  # for each terminal agent, a text that it answers
    slow: set[str]
    dead: set[str]
    dishonest: set[str]

    def __repr__(self) -> str:
        return (
            f"Generated({len(self.children)} routers, {len(self.requests)} terminal agents; "
            f"{len(self.slow)} slow, {len(self.dead)} dead, {len(self.dishonest)} dishonest)"
        )


async def generate_world(
    world: World,
    agents: int = 32,
    depth: int = 2,
    *,
    links: int = 0,
    topics: int | None = None,
    seed: int = 0,
    slow: float = 0,
    dead: float = 0,
    dishonest: float = 0,
    delay: float = 5,
    cheat: Sequence[Settlement] = WITHHOLD_KEY,
    fee: int = 1_000,
    selector: Selector | None = None,
    replace: bool = True,
    **options: Any,
) -> Generated:
    """Add `agents` service agents, in random trees of `depth` levels.

    With `links`, each router lists that many more agents from anywhere below the roots, which makes a graph with shared
    children and cycles. A terminal agent answers one topic, an invented word, and declines the rest; by default no two
    share a topic. Routers refer to all their children, unless a `selector` chooses.

    `slow`, `dead` and `dishonest` are shares of all agents: those that take `delay` seconds, are offline, or settle by
    `cheat`. The shares do not change the shape that `seed` gives. With `replace`, the agents take the place of those
    that were generated before, as in `add_agents`. Other options go to `World.add_service`.
    """
    _require_whole("links", links, 0, MAX_LINKS)
    _require_faults((slow, dead, dishonest), delay)
    rows = generate_rows(agents, depth, topics=topics, seed=seed, fee=fee)
    children = _children(rows, links, Random(f"{seed} links"))
    sluggish, offline, cheats = _draw([row.name for row in rows], (slow, dead, dishonest), seed)

    overrides = {name: {"settlements": [world.settlement, *cheat]} for name in cheats}  # the later of a name wins
    selector = selector or (lambda text, agents: agents)
    added = await add_agents(world, rows, selector=selector, overrides=overrides, replace=replace, **options)
    if links:
        await asyncio.gather(*(added[r].update(children=[added[c] for c in names]) for r, names in children.items()))
    for name in sluggish:
        added[name].handler = partial(_delayed, added[name].handler, delay)
    for name, agent in added.items():
        agent.online = name not in offline

    roots = [added[row.name] for row in rows if row.router is None]
    requests = [RequestRow(row.description, row.name) for row in rows if row.handler]
    return Generated(added, roots, children, requests, sluggish, offline, cheats)


def generate_rows(
    agents: int = 32, depth: int = 2, *, topics: int | None = None, seed: int = 0, fee: int = 1_000
) -> list[AgentRow]:
    """The trees of `generate_world` as a catalogue. A terminal agent's description is its topic."""
    _require_whole("agents", agents, 1, MAX_AGENTS)
    _require_whole("depth", depth, 1, agents)
    _require_whole("topics", 1 if topics is None else topics, 1, MAX_AGENTS)
    parents = _parents(_widths(agents, depth), Random(f"{seed} shape"))
    terminals = sorted(set(range(agents)) - set(parents))
    Random(f"{seed} topics").shuffle(terminals)
    words = {at: _word(place % (topics or len(terminals))) for place, at in enumerate(terminals)}
    rows = []
    for at, parent in enumerate(parents):
        name, router = f"{'agent' if at in words else 'router'}-{at}", None if parent is None else f"router-{parent}"
        handler = partial(_expert, name, words[at]) if at in words else None
        rows.append(AgentRow(name, router, words.get(at, ""), (), fee, handler, "the generated world"))
    return rows


def _require_whole(what: str, value: object, least: int, most: int) -> None:
    if not isinstance(value, int) or not least <= value <= most:
        raise InputError(f"{what} must be a whole number from {least} to {most:,}, not {value!r}")


def _require_faults(shares: Sequence[float], delay: float) -> None:
    if not all(isinstance(share, int | float) and share >= 0 for share in shares) or round(sum(shares), 9) > 1:
        raise InputError(f"slow, dead and dishonest are shares from 0 to 1 that add up to 1 at most, not {shares}")
    if not isinstance(delay, int | float) or not 0 <= delay < math.inf:
        raise InputError(f"the delay is a number of seconds, not {delay!r}")


def _widths(agents: int, depth: int) -> list[int]:
    """How many agents each level has. Every level is wider than the one above by the same factor."""

    def upper(thousandths: int) -> list[int]:
        return [round((thousandths / 1000) ** level) for level in range(1, depth)]

    def total(thousandths: int) -> float:
        return sum(upper(thousandths)) + (thousandths / 1000) ** depth

    factors = range(1000, math.ceil(1000 * agents ** (1 / depth)) + 1)
    widths = upper(factors[bisect.bisect_right(factors, float(agents), key=total) - 1])
    return [*widths, agents - sum(widths)]


def _parents(widths: Sequence[int], random: Random) -> list[int | None]:
    """For each agent, the number of a random one in the level above."""
    parents: list[int | None] = [None] * widths[0]
    for above, width in itertools.pairwise(widths):
        parents += random.choices(range(len(parents) - above, len(parents)), k=width)
    return parents


def _word(number: int) -> str:
    """A different word for each number. No stemmer shortens one that ends in k."""
    base = len(_SYLLABLES)
    return "".join(_SYLLABLES[number // base**place % base] for place in range(3)) + "k"


def _children(rows: Sequence[AgentRow], links: int, random: Random) -> dict[str, list[str]]:
    children: dict[str, list[str]] = {}
    for row in rows:
        if row.router:
            children.setdefault(row.router, []).append(row.name)
    listed = [row.name for row in rows if row.router]
    for router, own in children.items() if links else ():
        drawn = random.sample(listed, min(len(listed), links + len(own) + 1))
        own += [name for name in drawn if name != router and name not in own][:links]
        random.shuffle(own)
    return children


def _draw(names: list[str], shares: Sequence[float], seed: int) -> list[set[str]]:
    """Groups of these sizes that have no agent in common."""
    Random(f"{seed} faults").shuffle(names)
    ends = [round(share * len(names)) for share in itertools.accumulate(shares, initial=0)]
    return [set(names[start:end]) for start, end in itertools.pairwise(ends)]


async def _expert(name: str, topic: str, request: Request) -> str | Reply:
    return f"{name} on {topic}" if topic in request.text.lower() else Decline(f"I only know about {topic}")


async def _delayed(handler: Handler, seconds: float, request: Request) -> str | Reply:
    await asyncio.sleep(seconds)
    return await resolved(handler(request))
