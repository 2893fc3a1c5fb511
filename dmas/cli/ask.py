"""`dmas ask`, and how it prints a discovery."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import dmas
from dmas.cli import buying, network
from dmas.cli import common as cli
from dmas.protocol.errors import DmasError, InputError, ModelFailed
from dmas.protocol.events import Event, Transaction
from dmas.protocol.limits import MAX_GAS_PRICE

if TYPE_CHECKING:
    from dmas.discovery.search import Discovery
    from dmas.discovery.solving import Solution
    from dmas.protocol.replies import Exchange


@cli.app.command()
def ask(
    text: Annotated[str, typer.Argument(help="The request.")],
    agents: buying.AgentsOption = None,
    strategy: cli.StrategyOption = "dfs",
    selector: cli.SelectorOption = None,
    model: cli.ModelOption = None,
    trust: cli.TrustOption = None,
    follow: cli.FollowOption = None,
    grade: cli.GradeOption = None,
    answers: Annotated[
        int | None, typer.Option(min=1, help="Stop after this many. Default: 1, or when --model is satisfied.")
    ] = None,
    budget: Annotated[int | None, typer.Option(min=0, metavar="WEI", help="The most to pay in fees.")] = None,
    settlement: buying.SettlementOption = "paper",
    judges: buying.JudgesOption = None,
    accept: Annotated[
        str | None, typer.Option(help="Under warranty, challenge an answer unless this module:attribute accepts it.")
    ] = None,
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
    """Find an agent by delegation, pay it, and decrypt its answer."""
    from dmas.catalog import choices, plugins

    require_request(text, evidence)
    flags = buying.Buying.of(locals())
    opinion = plugins.load("accept", accept, ["answer"]) if accept else None
    llm, chosen_strategy = flags.llm, choices.choose_strategy(strategy)
    stop = llm.judge() if llm and answers is None else dmas.after(answers=answers or 1)

    async def run() -> int:
        async with AsyncExitStack() as cleanup:
            world, proxy, chosen = await flags.open(cleanup)
            for late in proxy.recovered:
                cli.note(f"Finished an exchange with {late.agent} from an earlier run: {late}")
            began = world.chain.clock.now()
            found = await proxy.discover(
                text, selector=chosen, strategy=chosen_strategy, stop=stop, budget=budget, accept=opinion
            )

            # The answers are paid for, so they are printed whatever goes wrong from here on.
            status, reply = 0 if found.answers else 1, None
            try:
                if evidence and found.exchanges:
                    from dmas.audit.collecting import save_evidence

                    cli.note(await save_evidence(proxy, found, evidence))
                if llm and found.answers:
                    reply = await llm.compose(proxy, found)
            except (DmasError, OSError) as error:
                cli.complain(error)
                status = status or (0 if isinstance(error, ModelFailed) else 2)
        events = [event for event in world.events if event.time > began]
        if as_json:
            cli.say_json({**as_object(found, events), "reply": reply})
        else:
            print_report(found, events, settlement, reply)
        return status

    raise typer.Exit(asyncio.run(run()))


def require_request(text: str, evidence: Path | None) -> None:
    """Refuse, before anything is paid for, an empty request or a bundle that could not be written."""
    if not text.strip():
        raise InputError("the request is empty")
    if evidence and (evidence.is_dir() or not evidence.resolve().parent.is_dir()):
        raise InputError(f"cannot write {evidence}: it is a folder, or its folder does not exist")


def as_object(found: "Discovery | Solution", events: Sequence[Event]) -> dict[str, Any]:
    """The fields of `ask --json`."""
    return {
        **dmas.as_json(found),
        "other_transactions": [
            {"agent": sent.actor.name, "action": sent.action, "hash": sent.hash, "gas": sent.gas}
            for sent in _apart(events)
        ],
    }


def print_report(found: "Discovery", events: Sequence[Event], settlement: str, reply: str | None) -> None:
    """The delegation tree, numbered in the order of visit; the totals; the answers; a model's reply."""
    from dmas.discovery.json_form import reason_of

    rows = list(_tree(list(enumerate(found.exchanges, 1)), None, 0))
    width = max((len(label) for label, _ in rows), default=0)
    if rows:
        cli.say(f"{'':{width}}  {'outcome':11} {'fee (wei)':>19} {'gas':>8}")
    for label, exchange in rows:
        line = f"{label:{width}}  {exchange.outcome:11} {exchange.fee:>19,} {exchange.gas:>8,}"
        cli.say(f"{line}  {' '.join(reason_of(exchange).split())}".rstrip())
    if rows:
        gas = sum(exchange.gas for exchange in found.exchanges)
        cli.say(f"{'total':{width}}  {settlement:11} {found.spent:>19,} {gas:>8,}")
        if apart := _apart(events):
            actions = ", ".join(dict.fromkeys(sent.action for sent in apart))
            cli.say(f"Apart from the exchanges: {sum(sent.gas for sent in apart):,} gas ({actions})")
        cli.say()
    for answer in found.answers:
        cli.say(f"{answer.agent}: {answer.text}")
    if reply:
        cli.say(f"\n{reply}")
    if not found.answers:
        cli.say("No answer: " + ("no agent that was asked gave one." if rows else "no agent matches the request."))


def _tree(numbered: "list[tuple[int, Exchange]]", referrer: str | None, depth: int) -> "Iterator[tuple[str, Exchange]]":
    for number, exchange in numbered:
        if (exchange.referrer, exchange.depth) == (referrer, depth):
            branch = "   " * (depth - 1) + "`- " if depth else ""
            yield f"{branch}{number}. {' '.join(exchange.agent.split())[:40]}", exchange
            yield from _tree(numbered, exchange.did, depth + 1)


def _apart(events: Sequence[Event]) -> list[Transaction]:
    return [event for event in events if isinstance(event, Transaction) and event.exchange is None]
