"""`dmas ask`."""

import asyncio
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import dmas
from dmas.cli import common as cli
from dmas.cli.choices import ModelOption, SelectorOption, StrategyOption, choose_selector, choose_strategy
from dmas.protocol.errors import InputError

if TYPE_CHECKING:
    from dmas.discovery.search import Discovery
    from dmas.protocol.events import Event


@cli.app.command()
def ask(
    text: Annotated[str, typer.Argument(help="The request.")],
    agents: Annotated[Path | None, typer.Option(metavar="CSV", help="Your own catalogue of agents.")] = None,
    strategy: StrategyOption = "dfs",
    selector: SelectorOption = "bm25",
    model: ModelOption = None,
    answers: Annotated[int, typer.Option(min=1, help="Stop after this many answers.")] = 1,
    budget: Annotated[int | None, typer.Option(min=0, metavar="WEI", help="The most to pay in fees.")] = None,
    settlement: Annotated[str, typer.Option(help="paper, escrow, channel, or none (centralized).")] = "paper",
    chain: cli.ChainOption = None,
    deployment: cli.DeploymentOption = None,
    confirmations: cli.ConfirmationsOption = 1,
    state: cli.StateOption = None,
    name: Annotated[str, typer.Option(help="The proxy agent's name.")] = "you",
    allow_private: Annotated[bool, typer.Option("--allow-private", help="Reach private addresses.")] = False,
    evidence: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a bundle for `dmas audit`.")] = None,
    as_json: cli.JsonFlag = False,
) -> None:
    """Find an agent by delegation, pay it, and decrypt its answer."""
    from dmas.catalog.populate import DEFAULT_AGENTS
    from dmas.catalog.rows import read_agents
    from dmas.cli.report import as_object, print_report

    if not text.strip():
        raise InputError("the request is empty")
    if agents and deployment:
        raise InputError("--deployment asks the agents that are registered there; `dmas serve` adds a catalogue to it")
    if state and not deployment:
        raise InputError("--state needs --deployment: a chain that is started here is gone afterwards")
    if evidence and not evidence.resolve().parent.is_dir():
        raise InputError(f"cannot write {evidence}: its folder does not exist")
    rows = [] if deployment else read_agents(agents or DEFAULT_AGENTS)
    chosen_strategy, make_selector = choose_strategy(strategy), choose_selector(selector, model)

    async def run() -> "tuple[Discovery, list[Event]]":
        world = await dmas.World.create(
            chain,
            deployment=deployment,
            confirmations=confirmations,
            settlement=settlement,
            transport="http" if deployment else "memory",
            allow_private=allow_private,
            state=state,
            password=cli.password(),
        )
        try:
            proxy = await world.add_proxy(name)
            chosen = make_selector(proxy)
            await dmas.add_agents(world, rows, selector=chosen)
            for late in proxy.recovered:
                cli.note(f"Finished an exchange with {late.agent} from an earlier run: {late.exchange.reply}")
            before = len(world.events)
            stop = dmas.after(answers=answers)
            found = await proxy.discover(text, selector=chosen, strategy=chosen_strategy, stop=stop, budget=budget)
            if evidence:
                from dmas.audit import save_evidence

                cli.note(await save_evidence(proxy, found, evidence))
        finally:
            await world.close(settle=state is None)  # an agent that will be back keeps its channels
        return found, world.events[before:]

    found, events = asyncio.run(run())
    if as_json:
        cli.say_json(as_object(found, events))
    else:
        print_report(found, events, settlement)
    raise typer.Exit(0 if found.answers else 1)
