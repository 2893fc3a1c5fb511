"""The options that `dmas ask`, `solve` and `gateway` share, and the proxy agent that they describe."""

import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

import dmas
from dmas.cli import common as cli
from dmas.cli import network
from dmas.protocol.errors import InputError
from dmas.protocol.limits import Limits


@dataclass(kw_only=True)
class Buying(network.Joining):
    """Making one checks the options, and loads the code that they name."""

    agents: Annotated[Path | None, typer.Option(metavar="CSV", help="Your own catalogue of agents.")] = None
    strategy: cli.StrategyOption = "dfs"
    selector: cli.SelectorOption = None
    model: cli.ModelOption = None
    trust: Annotated[
        str | None, typer.Option(metavar="MODEL", help="personal, own, beta, eigentrust, travos or module:attribute.")
    ] = None
    follow: Annotated[
        list[str] | None, typer.Option(metavar="DID", help="A proxy agent whose ratings to trust. May be repeated.")
    ] = None
    grade: Annotated[
        str | None, typer.Option(help="module:attribute of grade(question, answer). Its stars go on the chain.")
    ] = None
    settlement: Annotated[
        str | None,
        typer.Option(help="paper, escrow, channel, warranty or none. Default: paper, or with --deployment escrow."),
    ] = None
    stranger_budget: Annotated[
        int | None, typer.Option(min=0, metavar="WEI", help="The most that one call pays to a deployment's agents.")
    ] = None
    stranger_gas: Annotated[int, typer.Option(min=0, help="The most gas that it burns on them.")] = Limits.stranger_gas
    stranger_seconds: Annotated[float, typer.Option(min=0, help="After this long, it asks no more of them.")] = (
        Limits.stranger_seconds
    )
    judge: Annotated[
        list[str] | None, typer.Option(help="An arbiter or a checker to trust under warranty. May be repeated.")
    ] = None
    accept: Annotated[
        str | None, typer.Option(help="Under warranty, challenge an answer unless this module:attribute accepts it.")
    ] = None
    name: Annotated[str | None, typer.Option(help="The proxy agent's name. Default: you, or gateway.")] = None
    keystore: network.KeystoreOption = None
    ipfs: network.IpfsOption = None

    def __post_init__(self) -> None:
        from dmas.catalog import choices, plugins
        from dmas.catalog.populate import COURSE_AGENTS
        from dmas.catalog.rows import read_agents
        from dmas.settlement import settlement_named

        if self.agents and self.deployment:
            raise InputError("--deployment asks the agents that are registered there; `dmas serve` adds a catalogue")
        for flag, given in {"--state": self.state, "--keystore": self.keystore, "--judge": self.judge}.items():
            if given and not self.deployment:
                raise InputError(f"{flag} needs --deployment: a world that is made here ends with this command")
        if bool(self.judge) != bool(self.settlement and settlement_named(self.settlement).judged):
            raise InputError("--judge and a --settlement that has a judge go together")
        if not (self.deployment or self.agents) and (file := network.DEPLOYMENT).exists():
            cli.note(f"This asks the default world. To ask the agents of {file}, name it with --deployment.")
        with redirect_stdout(sys.stderr):  # the user's modules may print, and JSON or MCP's messages go there
            rows = [] if self.deployment else read_agents(self.agents or COURSE_AGENTS)
            self.llm = choices.choose_model(self.model, self.selector)
            self._trust = choices.choose_trust(self.trust, self.follow or (), self.grade)
            self._rows = choices.played_by(self.llm, rows)
            self._selector = choices.choose_selector(self.selector, self.llm)
            self._strategy = choices.choose_strategy(self.strategy)
            self._accept = plugins.load("accept", self.accept, ["answer"]) if self.accept else None

    @asynccontextmanager
    async def proxy(
        self, name: str, **options: Any
    ) -> "AsyncIterator[tuple[dmas.World, dmas.ProxyAgent, dict[str, Any]]]":
        """A world with these `options`, the proxy agent, and the options for each of its searches."""
        name = self.name or name
        if self.keystore:  # it ties the name to an account
            self.state = network.folder(self.state)
        options |= {"transport": "http" if self.deployment else "memory"}
        limits = Limits(stranger_gas=self.stranger_gas, stranger_seconds=self.stranger_seconds)
        options |= {"store": network.store(self.ipfs), "limits": limits}
        async with self.world(self.llm, settlement=self.settlement, **options) as world:
            await network.ready_keys(world.chain, self.state, "proxies", [name], self.keystore)
            proxy = await world.add_proxy(name, trust=self._trust, judges=self.judge or ())
            selector = self._selector(proxy)
            await dmas.add_agents(world, self._rows, selector=selector)
            if not world.contracts.directory.services():
                cli.note(f"No service agent is registered in {self.deployment}; `dmas serve` adds one.")
            for late in proxy.recovered:
                cli.note(f"Finished an exchange with {late.agent} from an earlier run: {late}")
            search = {"selector": selector, "strategy": self._strategy, "accept": self._accept}
            yield world, proxy, search | {"stranger_budget": self.stranger_budget}
