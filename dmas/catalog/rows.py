"""The agents file and the requests file, read and checked before anything is deployed."""

import difflib
import graphlib
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

from dmas.catalog import plugins
from dmas.catalog.table import Row, read_table
from dmas.protocol.capability import Capability
from dmas.protocol.errors import InputError, validating
from dmas.protocol.limits import MAX_CAPABILITY_BYTES, MAX_WEI

_AGENT_COLUMNS = ("name", "description"), ("router", "examples", "fee", "handler")  # required, and optional
_TEXT_BYTES = MAX_CAPABILITY_BYTES - 512  # the rest is for the fee, the endpoint and the settlements


@dataclass(frozen=True)
class AgentRow:
    """One agent. `router` is its parent's name, and `origin` names the file or the generator that it came from."""

    name: str
    router: str | None
    description: str
    examples: tuple[str, ...]
    fee: int
    handler: Callable[..., Any] | None
    origin: str = ""


@dataclass(frozen=True)
class RequestRow:
    """A request and the agent that should answer it, or None if it is out of scope. `answer` may be empty."""

    text: str
    agent: str | None
    answer: str = ""


def read_agents(path: str | Path) -> list[AgentRow]:
    """The agents in the file's order. Reading imports the handlers that it names."""
    rows: dict[str, Row] = {}
    for row in read_table(Path(path), *_AGENT_COLUMNS):
        first = rows.setdefault(row.required("name"), row)
        if first is not row:
            raise row.error("name", f"{row.cells['name']!r} is already the name in row {first.line}")
    _check_routers(rows)
    return [_agent(row) for row in rows.values()]


def handler_names(path: str | Path) -> set[str]:
    """Each `module:attribute` that an agents file names."""
    return {row.cells["handler"] for row in read_table(Path(path), *_AGENT_COLUMNS)} - {""}


def read_requests(path: str | Path, agents: Iterable[AgentRow] | None = None) -> list[RequestRow]:
    """The requests in the file's order. Given `agents`, a label that names none of them is refused."""
    names = None if agents is None else {agent.name for agent in agents}
    requests = []
    for row in read_table(Path(path), ("text", "agent"), ("answer",)):
        agent = row.cells["agent"]
        if agent and names is not None and agent not in names:
            raise row.error("agent", f"{_unknown(agent, names)}; leave the cell empty for a request out of scope")
        requests.append(RequestRow(row.required("text"), agent or None, row.cells["answer"]))
    return requests


def _agent(row: Row) -> AgentRow:
    name, description, spec = row.cells["name"], row.required("description"), row.cells["handler"]
    examples = tuple(filter(None, map(str.strip, row.cells["examples"].split("|"))))
    with validating(str(row.error("name", "it"))):
        size = len(Capability(name=name, description=description, examples=examples).encode())
    if size > _TEXT_BYTES:
        longer = max("description", "examples", key=lambda column: len(row.cells[column]))
        raise row.error(longer, f"the agent's text takes {size:,} bytes in the registry; the limit is {_TEXT_BYTES:,}")
    try:
        handler = plugins.load("handler", spec, ["request"], row.path.parent) if spec else None
    except InputError as error:
        raise row.error("handler", str(error)) from error
    return AgentRow(
        name, row.cells["router"] or None, description, examples, _fee(row), handler, str(row.path.resolve())
    )


def _check_routers(rows: dict[str, Row]) -> None:
    parents = {name: [row.cells["router"]] for name, row in rows.items() if row.cells["router"]}
    for name, [router] in parents.items():
        if router not in rows:
            raise rows[name].error("router", _unknown(router, rows))
    try:
        graphlib.TopologicalSorter(parents).prepare()
    except graphlib.CycleError as error:
        cycle = error.args[1]
        raise rows[cycle[0]].error("router", f"the routers form a cycle: {' > '.join(cycle)}") from None


def _unknown(name: str, names: Iterable[str]) -> str:
    near = difflib.get_close_matches(name.lower(), list(names), n=1)
    return f"no agent is named {name!r}" + (f" (did you mean {near[0]!r}?)" if near else "")


def _fee(row: Row) -> int:
    cell = row.cells["fee"]
    text = re.sub(r"(?i)\s*wei$", "", cell) or cell or "0"
    if grouped := re.fullmatch(r"[1-9]\d{0,2}([,.'’_\s])\d{3}(\1\d{3})*(?:(?!\1)[.,]0+)?", text):
        # Where commas separate the cells, they are not decimal marks.
        if re.fullmatch(r"\d+\.\d+" if row.separator == "," else r"\d+[.,]\d+", text):
            raise row.error("fee", f"{cell!r} is ambiguous: it may be a decimal or thousands; write digits only")
        text = text.replace(grouped[1], "")
    if match := re.fullmatch(r"\+?(\d+)(?:[.,](\d+))?(?:[eE]\+?(\d\d?))?", text):
        fee, divisor = Decimal(match[0].replace(",", ".")).as_integer_ratio()
        if match[3] and 5 <= len((match[2] or "").rstrip("0")) < int(match[3]):
            raise row.error("fee", f"{cell!r} is ambiguous: a spreadsheet may have rounded it; write all its digits")
        if divisor == 1 and fee < MAX_WEI:
            return fee
    raise row.error("fee", f"{cell!r} is not a whole number of wei from 0 to 2^128 - 1")
