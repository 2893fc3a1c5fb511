"""`dmas withdraw`."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import dmas
from dmas.cli import common as cli
from dmas.cli import network
from dmas.protocol.errors import InputError, JournalInUse, describe

if TYPE_CHECKING:
    from dmas.agents.upkeep import Settled
    from dmas.storage.state import AgentFolder


@cli.command
async def withdraw(
    joining: network.Joining,
    name: Annotated[list[str] | None, typer.Option(help="Only this agent. May be repeated.")] = None,
    unstake: Annotated[bool, typer.Option("--unstake", help="Give notice on stakes, to collect them later.")] = False,
    ipfs: network.IpfsOption = None,
    as_json: cli.JsonFlag = False,
) -> int:
    """Collect what the state folder's agents are owed: fees, refunds, late answers, and the deposits of channels."""
    store, state = network.store(ipfs), network.folder(joining.state)
    if joining.deployment == network.DEPLOYMENT and not network.DEPLOYMENT.exists():
        joining.deployment, *others = sorted(state.glob("deployment-*.json")) or [network.DEPLOYMENT]
        if others:
            raise InputError(f"{state} holds several deployment files; name one with --deployment")

    async with joining.world(transport="http", store=store) as world:
        settled = await _collect(world, _registered(world, state, name or []))
        for service in world.services if unstake else ():
            await service.unstake()
        for late in (late for proxy in world.proxies for late in proxy.recovered):
            cli.note(f"Finished an exchange with {late.agent} from an earlier run: {late}")
    withdrawn, problems = settled.withdrawn, settled.problems
    if as_json:
        amounts = {agent: str(wei) for agent, wei in withdrawn.items()}
        cli.say_json({"withdrawn": amounts, "problems": list(map(describe, problems))})
    else:
        for agent, wei in withdrawn.items():
            cli.say(f"{agent}: {wei:,} wei")
        cli.say(f"Withdrew {sum(withdrawn.values()):,} wei in all.")
        for problem in problems:
            cli.complain(problem)
    return 2 if any(isinstance(problem, InputError) for problem in problems) else int(bool(problems))


def _registered(world: "dmas.World", state: Path, names: list[str]) -> "list[AgentFolder]":
    """The folders of the agents that are in this deployment's registry."""
    from dmas.chain.keystore import address_in
    from dmas.storage.state import AgentFolder

    directory = world.contracts.directory
    known = {
        folder: directory.profile(address, revoked=True).name
        for folder in AgentFolder.all(state)
        if (address := address_in(folder.path) or "") in directory.records
    }
    if unknown := [name for name in names if name not in known.values()]:
        raise InputError(f"{state} holds no agent named {unknown[0]!r}")
    if not known:
        raise InputError(f"{state} holds no agent of this deployment")
    return [folder for folder, name in known.items() if name in names or not names]


async def _collect(world: "dmas.World", folders: "list[AgentFolder]") -> "Settled":
    """An agent that runs elsewhere is only paid out: its upkeep, without its journal, could forfeit its vouchers."""
    from dmas.agents.agent import attempt_all
    from dmas.agents.upkeep import Settled

    paid: Counter[str] = Counter()
    running = []

    async def join(folder: "AgentFolder") -> None:
        try:
            await world.reopen(folder)
        except JournalInUse:
            running.append(agent := await world.reopen(folder, running=True))
            paid.update({agent.name: await agent.withdraw()})

    problems = await attempt_all("withdraw", map(join, folders))
    settled = await world.settle()
    if running:
        cli.note(f"{len(running)} of the agents run in another process. Only what that has claimed was paid out.")
    return Settled(dict(sorted((paid + Counter(settled.withdrawn)).items())), problems + settled.problems)
