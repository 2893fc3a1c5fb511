"""What `dmas ask`, `solve` and `gateway` share: from their flags to a proxy agent in an open world."""

from contextlib import AsyncExitStack
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Self

import typer

import dmas
from dmas.cli import common as cli
from dmas.cli import network
from dmas.protocol.errors import InputError

if TYPE_CHECKING:
    from dmas.discovery.selection import Selector

AgentsOption = Annotated[Path | None, typer.Option(metavar="CSV", help="Your own catalogue of agents.")]
SettlementOption = Annotated[str, typer.Option(help="paper, escrow, channel, warranty, or none (centralized).")]
JudgesOption = Annotated[
    list[str] | None, typer.Option("--judge", help="An arbiter or a checker to trust under warranty. May be repeated.")
]
NameOption = Annotated[str, typer.Option(help="The proxy agent's name.")]


@dataclass(kw_only=True)
class Buying:
    """The flags. Making one checks them, and loads what they name."""

    agents: Path | None
    selector: str | None
    model: str | None
    trust: str | None
    follow: list[str] | None
    grade: str | None
    settlement: str
    chain: str | None
    deployment: Path | None
    confirmations: int
    max_gas_price: int
    state: Path | None
    keystore: Path | None
    ipfs: str | None
    name: str
    allow_private: bool
    judges: list[str] | None

    @classmethod
    def of(cls, arguments: dict[str, Any]) -> Self:
        """From a command's arguments, which bear the same names."""
        return cls(**{field.name: arguments[field.name] for field in fields(cls)})

    def __post_init__(self) -> None:
        from dmas.catalog import choices
        from dmas.catalog.populate import COURSE_AGENTS
        from dmas.catalog.rows import read_agents

        if self.agents and self.deployment:
            raise InputError(
                "--deployment asks the agents that are registered there; `dmas serve` adds a catalogue to it"
            )
        if self.state and not self.deployment:
            raise InputError("--state needs --deployment: a chain that is started here is gone afterwards")
        if (self.settlement == "warranty") != bool(self.judges):
            raise InputError("--settlement warranty and --judge go together")
        if self.judges and not self.deployment:
            raise InputError("--judge needs --deployment: a chain that is started here has no judge")
        if self.keystore and not self.state:
            raise InputError("--keystore needs --state, where the agent's journal is kept")
        if not (self.deployment or self.agents) and (file := network.DEPLOYMENT).exists():
            cli.note(f"This asks the default world. To ask the agents of {file}, name it with --deployment.")
        rows = [] if self.deployment else read_agents(self.agents or COURSE_AGENTS)
        self.llm = choices.choose_model(self.model, self.selector)
        self._trust = choices.choose_trust(self.trust, self.follow or (), self.grade)
        self._rows = choices.played_by(self.llm, rows)
        self._make_selector = choices.choose_selector(self.selector, self.llm)

    async def open(
        self, cleanup: AsyncExitStack, keep_events: int = 200_000
    ) -> "tuple[dmas.World, dmas.ProxyAgent, Selector]":
        """`cleanup` closes it all. A proxy agent that will be back keeps its channels."""
        deployment, state = self.deployment, self.state
        if self.llm:
            cleanup.push_async_callback(self.llm.close)
        world = await dmas.World.create(
            self.chain,
            deployment=await network.locate(deployment, self.chain, self.confirmations) if deployment else None,
            confirmations=self.confirmations,
            max_gas_price=self.max_gas_price,
            settlement=self.settlement,
            transport="http" if deployment else "memory",
            allow_private=self.allow_private,
            store=network.store(self.ipfs),
            state=state,
            password=cli.password(),
            keep_events=keep_events,
        )
        if deployment and not state:
            cleanup.callback(_mention_lost_money, world)
        elif state:
            cleanup.callback(network.mention_challenges, world)
        cleanup.push_async_callback(world.close, settle=state is None)
        if state:
            await network.ready_keys(world.chain, state, "proxies", [self.name], self.keystore)
        proxy = await world.add_proxy(self.name, trust=self._trust, judges=self.judges or ())
        selector = self._make_selector(proxy)
        await dmas.add_agents(world, self._rows, selector=selector)
        if not world.contracts.directory.services():
            cli.note(f"No service agent is registered in {deployment}; `dmas serve` adds one.")
        return world, proxy, selector


def _mention_lost_money(world: "dmas.World") -> None:
    """After closing, for an agent whose key is not kept."""
    for proxy in world.proxies:
        channels = world.contracts.channel_states.live(proxy.address)
        deposits = sum(channel.deposit - channel.paid for channel in channels if channel.proxy == proxy.address)
        escrows = sum(each.fee for each in proxy.unfinished.values() if each.settlement.name in ("escrow", "warranty"))
        if deposits or escrows:
            cli.note(
                f"{deposits + escrows:,} wei of {proxy.name} are still in a contract, and its key ends with this "
                "command. With --state DIR the key is kept, and `dmas withdraw` gets such money back later."
            )
