"""The paper's workload: agents that each call a model, and users whose requests start at every router."""

import asyncio
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from random import Random
from typing import TYPE_CHECKING, Any

from dmas.agents.proxy import ProxyAgent
from dmas.agents.service import Handler
from dmas.catalog.choices import choose_selector, choose_strategy
from dmas.catalog.generated import MAX_AGENTS, generate_rows
from dmas.catalog.populate import DEFAULT_AGENTS, DEFAULT_REQUESTS, add_agents
from dmas.catalog.rows import AgentRow, RequestRow, read_agents, read_requests
from dmas.chain.nodes.rpc import Node
from dmas.clock import resolved
from dmas.discovery.search import Discovery
from dmas.discovery.selection import Ranking, entry_points, select
from dmas.discovery.termination import after
from dmas.experiments.parameters import Parameters
from dmas.experiments.processes import Team
from dmas.protocol.capability import Profile
from dmas.protocol.errors import DmasError, InputError, NodeUnreachable
from dmas.protocol.events import Party
from dmas.protocol.ids import did_of
from dmas.protocol.replies import Decline, Exchange, Reply, Request
from dmas.world import World

if TYPE_CHECKING:
    from dmas.bridges.llm import Model


def keyed(seed: int, *key: object) -> Random:
    """Randomness that depends on nothing but the seed and the key, so not on the order in which things happen."""
    return Random(repr((seed, *key)))


def catalogue(parameters: Parameters) -> list[AgentRow]:
    """The service agents of a run. Refuses a world that is too small for what the run asks of it."""
    if parameters.world.isdecimal():
        if not 2 <= float(parameters.world) <= MAX_AGENTS:
            raise InputError(f"a generated world has from 2 to {MAX_AGENTS:,} agents")
        rows = generate_rows(int(parameters.world), seed=parameters.seed)
    else:
        rows = read_agents(parameters.world_file or DEFAULT_AGENTS)
    if parameters.censoring > (routers := sum(row.router is None for row in rows)):
        raise InputError(f"censoring cannot be {parameters.censoring}: requests start at {routers} routers")
    if parameters.failing and not round(parameters.failing * len(rows)):
        raise InputError(f"failing cannot affect a run: {parameters.failing:g} of {len(rows)} agents is none of them")
    if parameters.processes > len(rows):
        raise InputError(f"processes cannot be {parameters.processes}: the world has {len(rows)} service agents")
    return rows


def model_of(parameters: Parameters) -> "Model | None":
    """The run's real model, if it has one."""
    if not parameters.model:
        return None
    from dmas.bridges.llm import Model  # brings AutoGen

    return Model(parameters.model, record=parameters.record or None)


class SharedWorld(World):
    """One process's part of a run. It adds only the service agents that it hosts, and waits for the others."""

    team = Team()
    elsewhere: Container[str] = ()

    async def __aexit__(self, *error: object) -> None:
        await self.close(settle=False)  # a run settles by itself, in step with the other processes

    async def add_service(self, name: str, handler: Handler, **options: Any) -> Any:
        if name not in self.elsewhere:
            return await super().add_service(name, handler, **options)
        while not (found := [agent for agent in self.contracts.directory.services() if agent.name == name]):
            self.team.check()
            await asyncio.sleep(0.2)
            await self.chain.watcher.sync()
        return found[0]


@dataclass(frozen=True)
class Served:
    """One request, from its user's side. It has two `searches` if it went around a router."""

    proxy: Party
    user: int  # which proxy agent, from 1
    number: int  # which of its requests
    wanted: str | None
    start: float
    end: float
    searches: list[Discovery]

    @property
    def exchanges(self) -> list[Exchange]:
        """In starting order."""
        return [exchange for search in self.searches for exchange in search.exchanges]


class Workload:
    """Fills a world with agents, and sends its proxy agents' requests. `model` is a real one, if there is one."""

    def __init__(self, world: SharedWorld, parameters: Parameters, model: "Model | None" = None) -> None:
        self.world, self.parameters, self._model = world, parameters, model
        self.services: list[Profile] = []  # of all processes
        self.roots: list[Profile] = []
        self._strategy = choose_strategy(parameters.strategy)
        self._selector = choose_selector(parameters.selector, model)(None)
        self._slots = asyncio.Semaphore(parameters.slots) if parameters.slots else nullcontext()
        self._users = range(1, parameters.proxies + 1)[world.team.place :: parameters.processes]
        self._proxies: dict[int, ProxyAgent] = {}
        self._questions: list[RequestRow] = []

    async def populate(self) -> None:
        """Register everyone. Each service agent calls the model once, and then refers or answers."""
        world, rows = self.world, catalogue(self.parameters)
        routers = {row.router for row in rows}  # they are the busiest, so they are dealt out first
        names = sorted((row.name for row in rows), key=lambda name: name not in routers)
        world.elsewhere = set(names) - set(names[world.team.place :: self.parameters.processes])
        proxies = await asyncio.gather(*(world.add_proxy(f"pa-{user}") for user in self._users))
        self._proxies = dict(zip(self._users, proxies, strict=True))
        await add_agents(world, rows, selector=self._refer)
        for agent in world.services:
            agent.handler = self._thinking(agent.name, agent.handler if agent.capability.children else None)
        self.services = list(world.contracts.directory.services())
        self.roots = list(entry_points(self.services))
        if isinstance(self._selector, Ranking):  # it loads its library or model on first use, which must not be timed
            self._selector.ranked("a request", self.roots)
        if self.parameters.world == "default":
            self._questions = [row for row in read_requests(DEFAULT_REQUESTS) if row.agent]
        else:
            sellers = [agent.capability for agent in self.services if not agent.capability.children]
            self._questions = [RequestRow(text, s.name) for s in sellers for text in s.examples or [s.description]]

    @contextmanager
    def faults(self) -> Iterator[None]:
        """Break what the parameters name, for the length of the block. Afterwards the world can settle again.

        The seed picks the victims by name, so they are the same in every system.
        """
        world, wanted = self.world, self.parameters
        agents = sorted((agent.name for agent in self.services), key=lambda n: keyed(wanted.seed, "fault", n).random())
        roots = [name for name in agents if name in {root.name for root in self.roots}]
        down = agents[: round(wanted.failing * len(agents))]
        if wanted.outage == "host":  # the centralized system is one host; otherwise the host of one router fails
            down += agents if wanted.settlement == "none" else roots[:1]
        for agent in world.services:
            agent.online = agent.name not in down
            if agent.name in roots[: wanted.censoring]:
                agent.handler = _refuse

        rpc, node = world.chain.rpc, world.chain.rpc.node
        if wanted.outage == "node":
            rpc.node = _DeadNode()
            rpc.node.reliable = node.reliable
        try:
            yield
        finally:
            rpc.node = node
            for agent in world.services:
                agent.online = True

    async def serve(self) -> list[Served]:
        """All proxy agents at once, and each one's requests in turn."""

        async def in_turn(user: int) -> list[Served]:
            return [await self._request(user, at + 1) for at in range(self.parameters.requests)]

        return [served for batch in await asyncio.gather(*map(in_turn, self._users)) for served in batch]

    async def _request(self, user: int, number: int) -> Served:
        proxy = self._proxies[user]
        question = keyed(self.parameters.seed, proxy.name, number).choice(self._questions)
        text = f"{question.text} [{proxy.name} #{number}]"  # unique, because a handler draws its latency from it
        start, searches = proxy.clock.now(), []
        try:
            searches.append(await self._discover(proxy, text, await self._ranked(text, self.roots)))
            if self.parameters.bypass and (around := await self._behind_routers(searches[0])):
                searches.append(await self._discover(proxy, text, around))
        except DmasError:
            if not self.parameters.has_fault:
                raise
        return Served(proxy.party, user, number, question.agent, start, proxy.clock.now(), searches)

    async def _discover(self, proxy: ProxyAgent, text: str, start: Sequence[Profile]) -> Discovery:
        stop = after(answers=self.parameters.answers) if self.parameters.answers else None
        return await proxy.discover(text, start=start, strategy=self._strategy, stop=stop)

    async def _behind_routers(self, search: Discovery) -> list[Profile]:
        """Whom the routers that failed or declined should have named, going by the children that they list."""
        if search.reason != "exhausted":
            return []
        lookup, around = self.world.contracts.directory.lookup, []
        for exchange in search.exchanges:
            if exchange.outcome in ("failed", "decline") and (router := lookup(exchange.did)):
                listed = [lookup(did) for child in router.capability.children for did in child.dids]
                around += await self._refer(search.text, list(filter(None, listed)))
        return around

    async def _refer(self, text: str, children: Sequence[Profile]) -> list[Profile]:
        return (await self._ranked(text, children))[: self.parameters.fanout]

    async def _ranked(self, text: str, agents: Sequence[Profile]) -> list[Profile]:
        """The selector's choices, then the rest at random, so that every text makes the same amount of work."""
        chosen = await select(self._selector, text.rpartition(" [")[0], agents) if agents else []
        places = {did_of(agent): at for at, agent in enumerate(chosen)}
        seed = self.parameters.seed
        return sorted(agents, key=lambda a: (places.get(a.did, len(chosen)), keyed(seed, a.name, text).random()))

    def _thinking(self, name: str, route: Handler | None) -> Handler:
        async def handle(request: Request) -> str | Reply:
            async with self._slots:
                if self._model:
                    await self._model.complete(f"You are {name}. Answer in two sentences at most: {request.text}")
                else:
                    await asyncio.sleep(self._latency(name, request.text))
            return await resolved(route(request)) if route else f"The answer of {name} to: {request.text}"

        return handle

    def _latency(self, agent: str, text: str) -> float:
        spread = keyed(self.parameters.seed, "latency", agent, text).lognormvariate(0, self.parameters.model_sigma)
        return round(self.parameters.model_seconds * spread, 6)


class _DeadNode(Node):
    async def make_request(self, method: Any, params: Any) -> Any:
        raise NodeUnreachable("the node is down")


async def _refuse(request: Request) -> Decline:
    return Decline("I refer nobody")
