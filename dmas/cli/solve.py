"""`dmas solve`, and how it prints a plan."""

import asyncio
from contextlib import AsyncExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import dmas
from dmas.cli import ask, buying, network
from dmas.cli import common as cli
from dmas.protocol.errors import DmasError
from dmas.protocol.limits import MAX_GAS_PRICE

if TYPE_CHECKING:
    from dmas.discovery.solving import Solution


@cli.app.command()
def solve(
    text: Annotated[str, typer.Argument(help="The question. What stands in braces is asked first.")],
    agents: buying.AgentsOption = None,
    strategy: cli.StrategyOption = "dfs",
    selector: cli.SelectorOption = None,
    model: cli.ModelOption = None,
    trust: cli.TrustOption = None,
    follow: cli.FollowOption = None,
    grade: cli.GradeOption = None,
    agree: Annotated[int | None, typer.Option(min=1, help="Ask each step until this many agents agree.")] = None,
    budget: Annotated[int | None, typer.Option(min=0, metavar="WEI", help="The most to pay for all steps.")] = None,
    settlement: buying.SettlementOption = "paper",
    judges: buying.JudgesOption = None,
    chain: cli.ChainOption = None,
    deployment: network.OptionalDeployment = None,
    confirmations: cli.ConfirmationsOption = 1,
    max_gas_price: cli.GasPriceOption = MAX_GAS_PRICE,
    state: network.OptionalState = None,
    keystore: network.KeystoreOption = None,
    ipfs: network.IpfsOption = None,
    name: buying.NameOption = "you",
    allow_private: network.PrivateFlag = False,
    evidence: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a bundle for `dmas audit`.")] = None,
    as_json: cli.JsonFlag = False,
) -> None:
    """Answer a question in steps, each bought from its own agent. With --model, one without braces is planned by it."""
    from dmas.catalog import choices
    from dmas.discovery.plan import braces, read_plan

    ask.require_request(text, evidence)
    by_model = model and "{" not in text
    if not by_model:
        read_plan(braces(text))  # before a world is started for it
    flags = buying.Buying.of(locals())
    planner = flags.llm.planner() if flags.llm and by_model else None
    order, stop = choices.choose_strategy(strategy), dmas.agreement(agree) if agree else None

    async def run() -> int:
        async with AsyncExitStack() as cleanup:
            world, proxy, chosen = await flags.open(cleanup)
            for late in proxy.recovered:
                cli.note(f"Finished an exchange with {late.agent} from an earlier run: {late}")
            began = world.chain.clock.now()
            solved = await proxy.solve(text, planner=planner, selector=chosen, strategy=order, stop=stop, budget=budget)
            status = 0 if solved.answer else 1
            try:  # the steps are paid for, so they are printed whatever goes wrong here
                if evidence and solved.exchanges:
                    from dmas.audit.collecting import save_evidence

                    cli.note(await save_evidence(proxy, solved, evidence))
            except (DmasError, OSError) as error:
                cli.complain(error)
                status = status or 2
        if as_json:
            cli.say_json(ask.as_object(solved, [event for event in world.events if event.time > began]))
        else:
            _print_steps(solved)
        return status

    raise typer.Exit(asyncio.run(run()))


def _print_steps(solved: "Solution") -> None:
    for step in solved.steps:
        said = f"{step.answer.agent}: {step.answer.text}" if step.answer else f"{step.outcome}: {step.reason}"
        cli.say(f"{step.number}. {_line(step.question)}\n   {_line(said)}  ({step.fee:,} wei)")
    cli.say(f"Total: {solved.spent:,} wei in fees, {sum(exchange.gas for exchange in solved.exchanges):,} gas\n")
    cli.say(solved.answer.text if solved.answer else "No answer.")


def _line(text: str) -> str:
    """So that a peer's text cannot pass for another step."""
    return " ".join(text.split())[:200]
