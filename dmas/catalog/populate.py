"""Puts a catalogue of agents into a world."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal
from weakref import WeakKeyDictionary

from dmas import paths
from dmas.agents.service import ServiceAgent
from dmas.catalog.rows import AgentRow, read_agents
from dmas.discovery.selection import Selector
from dmas.protocol.errors import DamagedFile, InputError, JournalInUse
from dmas.protocol.ids import keccak
from dmas.protocol.model import Model
from dmas.protocol.replies import Decline
from dmas.world import World

# The default world as it was installed. Experiments run on it, because every worker has the same one.
DEFAULT_AGENTS = paths.DATA / "agents.csv"
DEFAULT_REQUESTS = paths.DATA / "requests.csv"
# The same, with a student's edits if this process works in their copy of the course.
COURSE_AGENTS = paths.course_data() / "agents.csv"
COURSE_REQUESTS = paths.course_data() / "requests.csv"

_origins: WeakKeyDictionary[World, dict[str, str]] = WeakKeyDictionary()  # each agent's file or generator, by DID


class _Listed(Model):
    """The agents that one file last put on sale in one deployment, as a state folder keeps them."""

    version: Literal[1] = 1
    names: list[str]


async def add_agents(
    world: World,
    agents: str | Path | Sequence[AgentRow] = COURSE_AGENTS,
    *,
    selector: Selector | None = None,
    overrides: Mapping[str, Mapping[str, Any]] | None = None,
    replace: bool = True,
    **options: Any,
) -> dict[str, ServiceAgent]:
    """Register the agents of a CSV file; by default the paper's 4 routers with 7 terminal agents each.

    The whole file is checked first. Routers choose among their children with `selector`. Other options go to
    `World.add_service`, and `overrides` holds more for single agents, by name. Agents that the world has already take
    their new rows and keep their DIDs. Those whose rows have left the file are revoked, or with a state folder taken
    off sale until their rows return. A name that came from another file is an error, as is any known name with
    `replace=False`. Gives the agents by name, in the file's order.
    """
    rows = read_agents(agents) if isinstance(agents, str | Path) else agents
    origin, origins = rows[0].origin if rows else "", _origins.setdefault(world, {})
    for agent in world.services if origin else ():
        if origins.get(agent.did, origin) != origin and agent.name in {row.name for row in rows} and _is_on_sale(agent):
            raise InputError(f"{agent.name!r} came from {origins[agent.did]}; rename it in {origin}, or revoke it")
    children: dict[str | None, list[AgentRow]] = {}
    for row in rows:
        children.setdefault(row.router, []).append(row)
    added: dict[str, ServiceAgent] = {}

    async def add(row: AgentRow) -> ServiceAgent:
        listed = await asyncio.gather(*map(add, children.get(row.name, [])))  # a router lists its children's DIDs
        fields = {"description": row.description, "examples": row.examples, "fee": row.fee, "replace": replace}
        given: dict[str, Any] = {**fields, **options, **(overrides or {}).get(row.name, {})}
        if listed and row.handler is None:
            added[row.name] = await world.add_router(row.name, listed, selector=selector, **given)
        else:
            handler = row.handler or (lambda request: row.description)
            added[row.name] = await world.add_service(row.name, handler, children=listed, **given)
        return added[row.name]

    await asyncio.gather(*map(add, children.get(None, [])))
    if origin:
        origins.update({agent.did: origin for agent in added.values()})
        await _retire(world, origin, set(added), replace)
    return {row.name: added[row.name] for row in rows}


async def _retire(world: World, origin: str, names: set[str], replace: bool) -> None:
    """With `replace`, end the sale of the agents that came from `origin` and are no longer among its `names`."""
    own = [agent for agent in world.services if _origins[world].get(agent.did) == origin and _is_on_sale(agent)]
    if world._state is None:
        await asyncio.gather(*(agent.revoke() for agent in own if replace and agent.name not in names))
        return
    file = world._state.path / f"catalogue-{keccak(ascii((world.deployment.ledger, origin)).encode()).hex()[:16]}.json"
    earlier = _Listed.decode(paths.read_file(file), str(file), DamagedFile).names if file.exists() else ()
    taken_over = {agent.name for agent in world.services if agent not in own}
    gone = {agent.name for agent in world.contracts.directory.services() if agent.name in earlier} - names - taken_over
    for name in gone if replace else ():
        # Revoking cannot be undone, and the folder ties the name to its DID. So the agent only stops taking payment.
        with suppress(JournalInUse):  # another process sells it now
            await world.add_service(name, lambda request: Decline("it is off sale"), settlements=[])
    paths.write_file(file, _Listed(names=sorted(names if replace else names | gone)).encode())


def _is_on_sale(agent: ServiceAgent) -> bool:
    return bool(agent.capability.settlements) and not agent.profile.revoked
