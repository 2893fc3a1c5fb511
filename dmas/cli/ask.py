"""`dmas ask` and `dmas solve`, and how they print what was bought."""

from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

import dmas
from dmas.cli import common as cli
from dmas.cli.buying import Buying
from dmas.protocol.amounts import in_gwei, money
from dmas.protocol.errors import DmasError, InputError, ModelFailed
from dmas.protocol.events import Transaction


@dataclass(kw_only=True)
class _Request:
    """One request, checked before anything is paid for."""

    text: Annotated[str, typer.Argument(help="The request.")]
    budget: Annotated[
        int | None, typer.Option(min=0, metavar="WEI", help="The most to pay in fees. Default: 0.01 ETH to strangers.")
    ] = None
    evidence: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a bundle for `dmas audit`.")] = None
    as_json: cli.JsonFlag = False

    def __post_init__(self) -> None:
        if not self.text.strip():
            raise InputError("the request is empty")
        if self.evidence and (self.evidence.is_dir() or not self.evidence.resolve().parent.is_dir()):
            raise InputError(f"cannot write {self.evidence}: it is a folder, or its folder does not exist")


@cli.command
async def ask(
    request: _Request,
    buying: Buying,
    answers: Annotated[
        int | None, typer.Option(min=1, help="Stop after this many. Default: 1, or when --model is satisfied.")
    ] = None,
) -> int:
    """Find an agent by delegation, pay it, and decrypt its answer."""
    stop = buying.llm.judge() if buying.llm and answers is None else dmas.after(answers=answers or 1)
    return await _buy(request, buying, dmas.ProxyAgent.discover, stop=stop)


@cli.command
async def solve(
    request: _Request,
    buying: Buying,
    agree: Annotated[int | None, typer.Option(min=1, help="Ask each step until this many agents agree.")] = None,
) -> int:
    """Answer a question in steps, each bought from its own agent.

    What stands in braces is asked first. With --model, a question without braces is planned by the model.
    """
    from dmas.discovery.plan import braces, read_plan

    planner = buying.llm.planner() if buying.llm and "{" not in request.text else None
    if not planner:
        read_plan(braces(request.text))  # before a world is started for it
    stop = dmas.agreement(agree) if agree else None
    return await _buy(request, buying, dmas.ProxyAgent.solve, planner=planner, stop=stop)


async def _buy(
    request: _Request, buying: Buying, call: "Callable[..., Awaitable[dmas.Discovery | dmas.Solution]]", **options: Any
) -> int:
    """Gives the exit status."""
    async with buying.proxy("you") as (world, proxy, search):
        began = world.chain.clock.now()
        found = await call(proxy, request.text, budget=request.budget, **search, **options)
        status, reply = 0 if (found.answers if isinstance(found, dmas.Discovery) else found.answer) else 1, None
        try:  # the answers are paid for, so they are printed whatever goes wrong here
            if request.evidence and found.exchanges:
                from dmas.audit.collecting import save_evidence

                cli.note(await save_evidence(proxy, found, request.evidence))
            if buying.llm and isinstance(found, dmas.Discovery) and found.answers:
                reply = await buying.llm.compose(proxy, found)
        except (DmasError, OSError) as error:
            cli.complain(error)
            status = status or (0 if isinstance(error, ModelFailed) else 2)
    sent = [each for each in world.events if isinstance(each, Transaction)]
    gas_cost = sum(each.cost for each in sent if each.actor.did == proxy.did)
    if request.as_json:
        apart = [each for each in sent if not each.exchange and each.time > began]
        others = [{"agent": tx.actor.name, "action": tx.action, "hash": tx.hash, "gas": tx.gas} for tx in apart]
        form = {**dmas.as_json(found), "cost": str(found.spent + gas_cost), "other_transactions": others}
        cli.say_json(form | {"reason": found.reason, "reply": reply} if isinstance(found, dmas.Discovery) else form)
        return status
    cost = f"{money(found.spent + gas_cost)}, of which {money(found.spent)} in fees and {money(gas_cost)} for gas"
    cost = f"Cost to {proxy.name} under {proxy.settlement.name}: {cost}\n"
    if isinstance(found, dmas.Discovery):
        _print_tree(found, cost, reply)
    else:
        _print_steps(found, cost)
    return status


def _print_tree(found: "dmas.Discovery", cost: str, reply: str | None) -> None:
    """The delegation tree, numbered in the order of visit; the cost; the answers; a model's reply."""
    from dmas.discovery.json_form import reason_of

    rows = list(_tree(found, None, 0))
    width = max((len(label) for label, _ in rows), default=0)
    for label, exchange in rows:
        line = f"{label:{width}}  {exchange.outcome:11} {money(exchange.fee):>14}"
        cli.say(f"{line}  {in_gwei(' '.join(reason_of(exchange).split()))}".rstrip())
    cli.say(cost)
    if found.reason.startswith("limit"):
        cli.note(f"The search met a {in_gwei(found.reason)}.")
    for answer in found.answers:
        cli.say(f"{answer.agent}: {answer.text}")
    if reply:
        cli.say(f"\n{reply}")
    if not found.answers:
        cli.say("No answer: " + ("no agent that was asked gave one." if rows else "no agent matches the request."))


def _tree(found: "dmas.Discovery", referrer: str | None, depth: int) -> "Iterator[tuple[str, dmas.Exchange]]":
    for number, exchange in enumerate(found.exchanges, 1):
        if (exchange.referrer, exchange.depth) == (referrer, depth):
            branch = "   " * (depth - 1) + "`- " if depth else ""
            yield f"{branch}{number}. {' '.join(exchange.agent.split())[:40]}", exchange
            yield from _tree(found, exchange.did, depth + 1)


def _print_steps(solved: "dmas.Solution", cost: str) -> None:
    for step in solved.steps:
        said = f"{step.answer.agent}: {step.answer.text}" if step.answer else f"{step.outcome}: {in_gwei(step.reason)}"
        cli.say(f"{step.number}. {_line(step.question)}\n   {_line(said)}  ({money(step.fee)})")
    cli.say(cost)
    cli.say(solved.answer.text if solved.answer else "No answer.")


def _line(text: str) -> str:
    """So that a peer's text cannot pass for another step."""
    return " ".join(text.split())[:200]
