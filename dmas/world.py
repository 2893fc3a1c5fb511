"""Wires a chain and agents together."""

import asyncio
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from random import Random
from typing import TYPE_CHECKING, Any, Self, TypeVar

from dmas.agents.agent import Agent, log
from dmas.agents.conversation import Share
from dmas.agents.proxy import ProxyAgent
from dmas.agents.service import Handler, ServiceAgent
from dmas.agents.upkeep import Settled, Upkeep
from dmas.chain.artifacts import Artifact, built_in
from dmas.chain.connection import Chain, Contract
from dmas.chain.deployment import DEFAULT_WINDOW, Contracts, Deployment, deploy_contracts, require_time_to_collect
from dmas.chain.identity import Identity
from dmas.chain.nodes.rpc import Node
from dmas.clock import Clock
from dmas.discovery.bm25 import Bm25
from dmas.discovery.selection import Router, Selector
from dmas.protocol.capability import Profile
from dmas.protocol.errors import ChainError, InputError, RevokedAgent, UnknownAgent, describe
from dmas.protocol.events import Event
from dmas.protocol.ids import NO_CONDITION, AgentRef, did_of
from dmas.protocol.limits import MAX_GAS_PRICE, Limits, require_wei
from dmas.protocol.replies import Decline
from dmas.settlement import default_settlement, offered, settlement_named
from dmas.settlement.interface import Accept, Condition, Locked, Resources, Settlement
from dmas.storage.journal import Journal, SqliteJournal
from dmas.storage.store import MemoryStore, Store
from dmas.transport import Transport
from dmas.transport.memory import MemoryTransport, end_of

if TYPE_CHECKING:
    from dmas.agents.arbiter import Arbiter, Rule
    from dmas.agents.judgement import TrustPolicy
    from dmas.storage.state import AgentFolder, State
    from dmas.trust.model import Model

A = TypeVar("A", bound=Agent[Any])
Judge = AgentRef | Contract  # an arbiter or its DID, or a checker contract or its address


class World:
    """A chain, the contracts on it, and the agents that live in this process. Make one with `World.create`."""

    def __init__(
        self,
        contracts: Contracts,
        transport: Transport,
        settlement: Settlement,
        store: Store | None,
        limits: Limits,
        state: "State | None",
    ) -> None:
        self.contracts, self.chain, self.deployment = contracts, contracts.chain, contracts.deployment
        self.transport, self.settlement, self.limits = transport, settlement, limits
        self.agents: list[Agent[Any]] = []
        self.closed = False
        self.random = Random(self.chain.seed)
        self.cleanup = AsyncExitStack()  # for what a handler needs until the end, such as a connection
        self._store, self._state = store, state
        self._router_selector = Bm25()
        self._feeds: dict[int, Any] = {}  # by the id of a trust model
        self._upkeep = Upkeep(self.agents, contracts)

    @classmethod
    async def create(
        cls,
        chain: str | Node | None = None,
        *,
        deployment: Deployment | str | Path | None = None,
        block_time: float | None = None,
        confirmations: int | None = None,
        settlement: str | Settlement | None = None,
        transport: str | Transport = "memory",
        allow_private: bool = False,
        store: Store | None = None,
        state: str | Path | None = None,
        password: str = "",
        limits: Limits | None = None,
        clock: Clock | None = None,
        escrow_window: int = DEFAULT_WINDOW,
        notice_period: int = DEFAULT_WINDOW,
        keep_events: int | None = 200_000,
        max_gas_price: int = MAX_GAS_PRICE,
        seed: int | None = None,
    ) -> Self:
        """Start or join a chain: `"embedded"` (the default), `"anvil"` or an RPC URL.

        With no `deployment`, a development chain gets contracts of its own. `settlement` is the proxy agents' default:
        `paper` with contracts of its own, and `escrow` among strangers. `state` is a folder in which agents keep their
        keys, journals and envelopes, by name. On a chain that outlives the process it is by default `dmas-state`.
        Unless a development chain is nearby, `"http"` reaches private addresses only with `allow_private`.
        While gas costs more than `max_gas_price` wei, only refunds and claims near a deadline are sent.
        With a `seed`, the embedded chain's DIDs and `world.random` are the same in every run.
        """
        default = settlement_named(settlement or default_settlement(joined=deployment is not None))
        if isinstance(transport, str) and transport not in ("memory", "http"):
            raise InputError(f'the transport is "memory", "http" or one of your own, not {transport!r}')
        if isinstance(deployment, str | Path):
            deployment = Deployment.load(deployment)
        if chain is None and deployment and not deployment.rpc:
            raise InputError("the deployment names no node, so give the RPC URL as the chain")
        chain, loop = chain or (deployment and deployment.rpc) or "embedded", asyncio.get_running_loop()
        if seed is not None and (chain != "embedded" or state):
            raise InputError("anyone can guess keys that follow from a seed, so it needs the embedded chain, no state")
        connection = await Chain.connect(
            chain,
            block_time=block_time,
            confirmations=confirmations,
            clock=clock or getattr(loop, "clock", None),  # a study's loop has a virtual one
            keep_events=keep_events,
            max_gas_price=max_gas_price,
        )
        if chain == "embedded":
            connection.seed = getattr(loop, "seed", None) if seed is None else seed
        try:
            if deployment is None and not connection.is_development:
                raise InputError(f"chain {connection.id} is not a development chain, so it needs a deployment")
            if deployment is None and block_time:  # before the wait for its blocks
                await require_time_to_collect(connection, block_time, escrow_window, notice_period)
            deployment = deployment or await deploy_contracts(
                connection,
                await connection.new_account("deployer"),
                escrow_window=escrow_window,
                notice_period=notice_period,
            )
            contracts = await Contracts.attach(connection, deployment)
            if default.judged:
                contracts.require_warranty()
            await require_time_to_collect(connection, block_time, contracts.escrow_window, contracts.notice_period)
        except BaseException:
            await connection.close()
            raise
        if transport == "http":
            from dmas.chain.nodes.http import is_nearby
            from dmas.transport.http import HttpTransport

            local = connection.is_development and is_nearby(connection.node.url or "")  # any node can claim that id
            transport = HttpTransport(allow_private=allow_private or local)
        kept = None
        if state or not (connection.node.temporary and connection.is_development):
            from dmas.storage.state import State, default_state

            kept = State(
                Path(state or default_state()), password, contracts, bool(state) or not connection.is_development
            )
        transport = MemoryTransport() if isinstance(transport, str) else transport
        return cls(contracts, transport, default, store, limits or Limits(), kept)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()

    def __repr__(self) -> str:
        return f"World({self.chain.node}, {len(self.services)} services, {len(self.proxies)} proxies)"

    def __getitem__(self, name: str) -> Any:
        """The agent of this world that has this name or DID. Of several with one name, the latest wins."""
        for agent in reversed(self.agents):
            if name in (agent.name, agent.did):
                return agent
        raise UnknownAgent(f"this world has no agent named {name!r}")

    def __contains__(self, agent: object) -> bool:
        """Whether an agent, a name or a DID is of this world."""
        return any(agent in (own, own.name, own.did) for own in self.agents)

    def __iter__(self) -> Iterator[Agent[Any]]:
        """This world's agents, oldest first."""
        return iter(self.agents)

    @property
    def services(self) -> list[ServiceAgent]:
        """This world's service agents, routers included."""
        return [agent for agent in self.agents if isinstance(agent, ServiceAgent)]

    @property
    def proxies(self) -> list[ProxyAgent]:
        """This world's proxy agents."""
        return [agent for agent in self.agents if isinstance(agent, ProxyAgent)]

    @property
    def events(self) -> list[Event]:
        """What has happened in this process, oldest first: the latest `keep_events` events."""
        return list(self.chain.trace.events)

    async def resolve(self, agent: AgentRef) -> Profile:
        """What the registry says about any agent, revoked or not, here or elsewhere."""
        await self.chain.watcher.sync()
        return await self.contracts.directory.resolve(agent, revoked=True)

    async def registered(self) -> list[Profile]:
        """Everyone in the registry, by name."""
        await self.chain.watcher.sync()
        return self.contracts.directory.everyone()

    def stake_of(self, agent: AgentRef) -> int:
        """The wei that any agent has staked, as of the last block that was read; 0 for a stranger. It asks no node."""
        profile = self.contracts.directory.lookup(did_of(agent))
        return profile.stake if profile else 0

    async def deploy(self, artifact: Artifact | str, *args: Any) -> Contract:
        """On a development chain, deploy a contract of your own, or by name a checker such as `"Factoring"`."""
        artifact = built_in()[artifact] if isinstance(artifact, str) else artifact
        return await self.chain.deploy(await self.chain.new_account("deployer"), artifact, *args)

    async def add_service(
        self,
        name: str,
        handler: Handler,
        *,
        description: str = "",
        examples: Sequence[str] = (),
        input_schema: dict[str, Any] | None = None,
        output_schema: dict[str, Any] | None = None,
        fee: int = 0,
        children: Iterable[AgentRef] = (),
        condition: Condition | None = None,
        judge: Judge | None = None,
        settlements: Sequence[str | Settlement] | None = None,
        store: Store | None = None,
        journal: Journal | None = None,
        limits: Limits | None = None,
        replace: bool = True,
    ) -> ServiceAgent:
        """Register a service agent that sells what `handler` returns, for `fee` wei.

        It accepts `paper`, `escrow` and `channel`; with a `judge`, `warranty` too; with a `condition` of its own, only
        `paper`. `children` are the agents that its capability lists.
        If the world has a service agent of this name, that takes the new handler and options, and keeps its DID, money
        and journal. With `replace=False`, a repeated name is an error.
        The schemas are JSON Schemas for the `data` of its requests and of its answers.
        """
        if not callable(handler):
            raise InputError(f"the handler of {name!r} must be a function, not {type(handler).__name__}")
        names = offered(settlements, self.settlement.name, condition=bool(condition), judge=judge is not None)
        given = [each for each in (self.settlement, *(settlements or ())) if isinstance(each, Settlement)]
        if any(settlement_named(name).judged for name in settlements or ()):
            self.contracts.require_warranty()
        limits = limits or self.limits
        fields = {
            "description": description,
            "examples": examples,
            "input_schema": input_schema,
            "output_schema": output_schema,
            "fee": require_wei("the fee", fee),
            "children": await self.contracts.directory.listings(children),
            "settlements": names,
            "condition": (condition.contract if condition else self.contracts.payment).address,
            "judge": None if judge is None else await self._judge(judge),
            "retention": limits.retention,
        }

        def configure(agent: ServiceAgent) -> None:
            agent.configure(limits, [condition] if condition else [], given)
            agent.handler, agent.online, agent.store = handler, True, store or agent.store or MemoryStore()

        return await self._add(ServiceAgent, name, journal, replace, configure, fields)

    async def add_router(
        self, name: str, children: Iterable[AgentRef], *, selector: Selector | None = None, **options: Any
    ) -> ServiceAgent:
        """Register a service agent that refers each request to the children that `selector` picks.

        By default those are the best three by BM25. Other options are those of `add_service`.
        """
        directory = self.contracts.directory

        def listed() -> list[Profile]:
            profiles = (directory.lookup(did) for child in router.capability.children for did in child.dids)
            return [profile for profile in profiles if profile and not profile.revoked]

        handler = Router(listed, selector or self._router_selector)
        router = await self.add_service(name, handler, children=children, **options)
        return router

    async def add_proxy(
        self,
        name: str,
        *,
        settlement: str | Settlement | None = None,
        conditions: Sequence[Condition] = (),
        judges: Iterable[Judge] = (),
        accept: Accept | None = None,
        share: Share | None = None,
        trust: "Model | TrustPolicy | str | None" = None,
        store: Store | None = None,
        journal: Journal | None = None,
        limits: Limits | None = None,
        replace: bool = True,
    ) -> ProxyAgent:
        """Register a proxy agent. It trusts the built-in payment and `conditions`, and under `warranty` `judges`.

        `accept` says which answers to keep under `warranty`, in every call that gives none of its own.
        By default an agent that is asked gets the latest turn that it answered itself, and no other. `share` picks
        turns to send to every agent instead. `replace` is as for `add_service`.
        `trust` is a trust model, its name or a `TrustPolicy`: the agent then chooses by it at every hop.
        """
        chosen, policy = settlement_named(settlement or self.settlement), None
        if isinstance(judges, str) or not isinstance(judges, Iterable):
            raise InputError(f"judges is a list, such as [judy], not {judges!r}")
        if chosen.judged:
            self.contracts.require_warranty()
        trusted = [await self._judge(judge) for judge in judges]
        if (trusted or accept) and not chosen.judged:
            raise InputError(f"no answer is judged under {chosen.name!r}, so {name} takes neither judges nor accept")
        if trust is not None:
            from dmas.agents.judgement import policy_for

            policy = await policy_for(trust, self.contracts)

        def configure(agent: ProxyAgent) -> None:
            agent.configure(limits or self.limits, conditions, [chosen])
            agent.settlement, agent.share, agent.accept, agent.store = chosen, share, accept, store or self._store
            agent.resources.judges = trusted
            agent.judgement = policy and self._judgement(agent, policy)

        return await self._add(ProxyAgent, name, journal, replace, configure, {"type": "ProxyAgent"})

    async def add_arbiter(
        self,
        name: str,
        rule: "Rule",
        *,
        description: str = "",
        journal: Journal | None = None,
        limits: Limits | None = None,
        replace: bool = True,
    ) -> "Arbiter":
        """Register a judge for `warranty`. It approves an answer if `rule(question, answer)` is true of the two texts.

        A language model's rule is `model.arbiter()`. `replace` is as for `add_service`.
        """
        from dmas.agents.arbiter import Arbiter

        if not callable(rule):
            raise InputError(f"the rule of {name!r} must be a function, such as model.arbiter(), not {rule!r}")
        self.contracts.require_warranty()
        limits = limits or self.limits

        def configure(agent: Arbiter) -> None:
            agent.configure(limits, (), ())
            agent.rule, agent.online = rule, True

        fields = {"type": "Arbiter", "description": description, "retention": limits.retention}
        return await self._add(Arbiter, name, journal, replace, configure, fields)

    async def reopen(self, folder: "AgentFolder", *, running: bool = False) -> Agent[Any]:
        """An agent from its folder alone, without its handler or its options: enough to settle and withdraw.

        One that is `running` elsewhere holds its own journal, so it stays out of this world, and can only withdraw.
        """
        assert self._state is not None
        journal = SqliteJournal() if running else folder.journal(self.contracts)
        identity = await self._state.identity(folder, journal)
        profile = self.contracts.directory.profile(identity.address, revoked=True)
        identity.use(profile.controller)
        kind = ProxyAgent if folder.role == ProxyAgent.role else ServiceAgent
        agent: Agent[Any] = self._new(kind, profile.name, identity, journal, folder)
        asked = Contract(self.chain, self.contracts.payment.artifact, profile.capability.condition)  # all pay out alike
        agent.configure(self.limits, [Condition(asked)] if asked.address != NO_CONDITION else [], ())
        vars(agent).update(settlement=self.settlement, handler=lambda request: Decline(""))
        if not running:
            await agent.rejoin()
            self.agents.append(agent)
        return agent

    async def settle(self) -> Settled:
        """Collect all that can be collected now: late keys, claims, refunds and vouchers; close channels; withdraw."""
        return await self._upkeep.settle()

    async def locked_up(self) -> list[tuple[str, Locked]]:
        """The money that this world's agents have in contracts, each amount with its agent's name."""
        agents = [agent for agent in self.agents if agent.needs_upkeep]
        return [(agent.name, locked) for agent in agents for locked in await agent.locked_up() if locked.wei]

    async def close(self, *, settle: bool = True) -> None:
        """Finish what is paid for, `settle`, and stop everything that was started.

        With `settle=False`, for agents that will be back, channels stay open and nothing is withdrawn. Service agents
        still secure their fees, after waiting up to 30 seconds for buyers who are about to pay. Money that stays in a
        contract is logged, with the command that collects it.
        """
        if self.closed:
            return
        self.closed = True
        try:
            await asyncio.gather(*(proxy.drain() for proxy in self.proxies))
            awaited = not (settle and isinstance(self.transport, MemoryTransport))  # or else every buyer has just left
            await asyncio.gather(*(service.drain(finish_work=awaited) for service in self.services))
            if not settle:
                await asyncio.gather(*(service.linger() for service in self.services))
            await self._upkeep.stop()
            problems = (await self.settle()).problems if settle else await self._upkeep.secure_fees()
            for proxy in self.proxies:
                problems += await proxy.leave()
            for problem in problems:
                log.warning("Not settled on closing: %s", describe(problem))
            if self._state:
                with suppress(ChainError):
                    self._state.say_how_to_collect(await self.locked_up())
        finally:
            await self._upkeep.stop()
            await asyncio.gather(*(agent.tasks.finish() for agent in self.agents))
            await self.transport.close()
            for agent in self.agents:
                agent.journal.close()
            await self.chain.close()
            await self.cleanup.aclose()

    async def _add(
        self,
        kind: type[A],
        name: str,
        journal: Journal | None,
        replace: bool,
        configure: Callable[[A], None],
        fields: dict[str, Any],
    ) -> A:
        """Register a new agent, or replace one. A replacement that the registry does not take changes nothing."""
        if agent := self._namesake(kind, name, journal, replace):
            await agent.republish(**fields)
            configure(agent)
            return agent
        if self._state:
            folder, identity, journal = await self._state.open(kind.role, name, journal)
        else:
            folder, identity = None, Identity([self.chain.new_key(f"{kind.role} {name}")])
        agent = self._new(kind, name, identity, journal, folder)
        try:
            configure(agent)
            await agent.register(**fields)
        except BaseException:
            agent.journal.close()
            raise
        self.agents.append(agent)
        self.contracts.directory.own.add(agent.did)
        return agent

    def _namesake(self, kind: type[A], name: str, journal: Journal | None, replace: bool) -> A | None:
        if self.closed:
            raise InputError("this world is closed; create a new one")
        if not isinstance(name, str) or not name.strip():
            raise InputError(f"an agent's name is text, not {name!r}")
        namesakes = [agent for agent in self.agents if agent.name == name and isinstance(agent, kind)]
        if not (active := [agent for agent in namesakes if not agent.profile.revoked]):
            if namesakes and self._state and self._state.by_name:
                raise RevokedAgent(f"{name} was revoked, and the state folder ties its name to that DID; use another")
            return None
        if not replace:
            raise InputError(f"there is an agent named {name!r} already; with replace=True it takes the new options")
        if journal not in (None, active[-1].journal):
            raise InputError(f"a replaced agent keeps its journal, so give {name!r} no other")
        return active[-1]

    def _new(
        self, kind: type[A], name: str, identity: Identity, journal: Journal | None, folder: "AgentFolder | None"
    ) -> A:
        try:
            if journal:
                from dmas.agents.migration import migrate

                migrate(journal)
            transport = end_of(self.transport, name)
            agent = kind(name, Resources(self.contracts, identity, journal or SqliteJournal(), transport))
        except BaseException:
            if journal:
                journal.close()
            raise
        agent.store = self._store or (folder.envelopes if folder and kind is ServiceAgent else None)
        return agent

    async def _judge(self, judge: Judge) -> str:
        from dmas.settlement.warranty.judges import judge_address

        return await judge_address(self.contracts, judge)

    def _judgement(self, proxy: ProxyAgent, policy: "TrustPolicy") -> Any:
        from dmas.agents.feed import Feed
        from dmas.agents.judgement import Judgement

        if id(policy.model) not in self._feeds:
            self._feeds[id(policy.model)] = Feed(policy.model, self.contracts)
        return Judgement(proxy, policy, self._feeds[id(policy.model)])
