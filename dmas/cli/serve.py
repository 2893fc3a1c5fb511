"""`dmas serve` and `dmas arbitrate`."""

import asyncio
import inspect
import os
import shlex
import ssl
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import dmas
from dmas.catalog import plugins
from dmas.cli import common as cli
from dmas.cli import log, network
from dmas.protocol.errors import InputError, Unreachable
from dmas.protocol.plural import count

if TYPE_CHECKING:
    from dmas.catalog.rows import AgentRow


@dataclass(kw_only=True)
class _Serving(network.Joining):
    """Where agents are served."""

    host: network.HostOption = "127.0.0.1"
    port: network.PortOption = 0
    url: Annotated[str | None, typer.Option(help="The URL to publish. Default: from the host and the port.")] = None
    keystore: network.KeystoreOption = None

    def transport(self, tls: ssl.SSLContext | None = None) -> "dmas.HttpTransport":
        """One that does not listen yet."""
        if self.url and not self.port:
            raise InputError("--url needs the --port that it leads to")
        return dmas.HttpTransport(self.host, self.port, url=self.url, tls=tls)

    async def prepare(self, chain: "dmas.Chain", role: str, names: Sequence[str]) -> None:
        """Ready the keys and the log. No gas is spent on publishing an address that buyers will refuse."""
        if not (self.url or chain.is_development or self.allow_private or self.host != _Serving.host):
            raise InputError(f"others cannot reach {self.host}; give --url, or --allow-private for this host alone")
        await network.ready_keys(chain, self.state, role, names, self.keystore)
        log.start()


@cli.command
def serve(
    serving: _Serving,
    handler: Annotated[str | None, typer.Argument(help="One agent's handler, as module:attribute.")] = None,
    agents: Annotated[Path | None, typer.Option(metavar="CSV", help="A catalogue, instead of one handler.")] = None,
    mcp: Annotated[
        str | None, typer.Option(metavar="SERVER", help="Sell tools of this MCP server: its URL, or its command.")
    ] = None,
    tool: Annotated[list[str] | None, typer.Option(help="One of its tools to sell. May be repeated.")] = None,
    env: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A variable to pass on to that command. May be repeated.")
    ] = None,
    a2a: Annotated[str | None, typer.Option(metavar="URL", help="Sell the A2A agent at this address.")] = None,
    name: Annotated[str | None, typer.Option(help="The agent's name. Default: the attribute's.")] = None,
    description: Annotated[str | None, typer.Option(help="What it does. Default: the handler's docstring.")] = None,
    example: Annotated[list[str] | None, typer.Option(help="A request that it answers. May be repeated.")] = None,
    fee: Annotated[int | None, typer.Option(min=0, metavar="WEI", help="Its price for an answer. Default: 0.")] = None,
    settlement: Annotated[
        list[str] | None, typer.Option(help="One to accept. May be repeated. Default: paper, escrow and channel.")
    ] = None,
    judge: Annotated[str | None, typer.Option(help="An arbiter or a checker, to sell under warranty too.")] = None,
    stake: Annotated[int, typer.Option(min=0, metavar="WEI", help="Top each agent's stake up to this.")] = 0,
    selector: cli.SelectorOption = None,
    model: cli.ModelOption = None,
    tls_cert: Annotated[Path | None, typer.Option(metavar="FILE", help="Serve HTTPS with this PEM chain.")] = None,
    tls_key: Annotated[Path | None, typer.Option(metavar="FILE", help="Its key, if in a file of its own.")] = None,
    ipfs: network.IpfsOption = None,
    handler_timeout: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="How long a handler or its model may take. Default: 60, a model 45."),
    ] = None,
) -> None:
    """Register or update service agents, and serve them until SIGTERM or Ctrl-C.

    With no handler, --agents, --mcp or --a2a, these are the 32 agents of the default world. DMAS_UPSTREAM_TOKEN holds
    the bearer token of an MCP or A2A server.
    """
    from dmas.catalog import choices
    from dmas.catalog.populate import COURSE_AGENTS
    from dmas.catalog.rows import read_agents
    from dmas.chain.nodes.http import is_nearby
    from dmas.serving import stop_signal

    if sum(map(bool, (handler, agents, mcp, a2a))) > 1:
        raise InputError("give one of a handler, --agents, --mcp and --a2a")
    if (tool or env) and not mcp:
        raise InputError("--tool and --env are for --mcp")
    if serving.keystore and len(tool or ()) > 1:
        raise InputError("--keystore is one agent's account, and each --tool is an agent")
    if not (handler or mcp or a2a) and (name or description or example or serving.keystore or fee is not None):
        raise InputError("--name, --description, --example, --fee and --keystore are for one handler, not a catalogue")
    given = {"name": name, "description": description, "examples": example, "fee": fee, "settlements": settlement}
    given["judge"] = judge
    sell = _upstream(mcp, tool or [], env or [], a2a, given) if mcp or a2a else None
    rows = [] if sell else [_row(handler, given)] if handler else read_agents(agents or COURSE_AGENTS)
    names = [row.name for row in rows] or ([name] if name else tool or [])
    transport = serving.transport(_tls(tls_cert, tls_key))
    limits = dmas.Limits() if handler_timeout is None else dmas.Limits(handler_timeout=handler_timeout)
    llm = choices.choose_model(model, selector)
    if llm and handler_timeout:
        llm = dmas.llm.Model(llm.name, timeout=handler_timeout)
    routing, played = choices.choose_selector(selector, llm)(None), choices.played_by(llm, rows)

    async def run() -> None:
        try:
            if store := network.store(ipfs):
                await store.check()
        except Unreachable as error:
            raise InputError(f"--ipfs: {error}") from None
        async with serving.world(llm, transport=transport, store=store, keep_events=0, limits=limits) as world:
            local = world.chain.is_development and is_nearby(world.chain.node.url or "")
            transport.allow_private = serving.allow_private or local  # it dials only its arbiter
            if a2a and not name and (serving.keystore or not world.chain.is_development):
                raise InputError("give --name: the agent's key must be ready before its card is read")
            await serving.prepare(world.chain, "services", names)
            transport.status, stop = "starting", stop_signal()
            await dmas.add_agents(world, played, selector=routing, settlements=settlement, judge=judge)
            if sell:
                await sell(world)
            selling = [agent for agent in world.services if agent.capability.settlements]
            await asyncio.gather(*(_top_up(service, stake) for service in selling if stake))
            transport.status = "ok"
            for agent in sorted(world.services, key=lambda agent: agent.name):
                mark = " (revoked)" if agent.profile.revoked else "" if agent in selling else " (off sale)"
                cli.say(f"{agent.did}  {agent.name}{mark}")
            cli.say(f"Serving {count(len(selling), 'agent')} at {transport.url}. Ctrl-C stops it.")
            await dmas.serve_until_signal(world, stop=stop, say=cli.note)

    asyncio.run(run())


@cli.command
def arbitrate(
    serving: _Serving,
    rule: Annotated[str | None, typer.Argument(help="A function of (question, answer), as module:attribute.")] = None,
    model: Annotated[str | None, typer.Option(help="A language model, instead of a function.")] = None,
    name: Annotated[str, typer.Option(help="The arbiter's name.")] = "arbiter",
) -> None:
    """Register an arbiter, and judge the challenges of `warranty` until SIGTERM or Ctrl-C."""
    from dmas.serving import stop_signal

    if bool(rule) == bool(model):
        raise InputError("give one rule, such as mine:judge, or --model")
    llm = dmas.llm.Model(model) if model else None
    decide = llm.arbiter() if llm else plugins.load("rule", rule or "", ["question", "answer"])

    async def run() -> None:
        async with serving.world(llm, transport=(transport := serving.transport()), keep_events=0) as world:
            await serving.prepare(world.chain, "arbiters", [name])
            stop, arbiter = stop_signal(), await world.add_arbiter(name, decide)
            cli.say(f"{arbiter.did}  {name}\nJudging at {transport.url}. Ctrl-C stops it.")
            await dmas.serve_until_signal(world, stop=stop, say=cli.note)

    asyncio.run(run())


async def _top_up(service: "dmas.ServiceAgent", stake: int) -> None:
    """A stake that is under notice counts, and is put back."""
    locked, leaves_at = await service.contracts.stakes.read("stakes", service.address)
    if locked < stake or leaves_at:
        await service.stake(max(0, stake - locked))


def _upstream(
    mcp: str | None, tools: list[str], variables: list[str], a2a: str | None, options: dict[str, Any]
) -> "Callable[[dmas.World], Awaitable[object]]":
    """What puts the server on sale. The options that were not given come from the server."""
    options = {name: value for name, value in options.items() if value is not None}
    options["token"] = os.environ.get("DMAS_UPSTREAM_TOKEN")
    if not mcp:
        return partial(dmas.a2a.sell, url=a2a or "", **options)
    if missing := [name for name in variables if name not in os.environ]:
        raise InputError(f"--env takes the name of a variable that is set, and {missing[0].partition('=')[0]} is not")
    try:
        words = [word.strip('"') for word in shlex.split(mcp, posix=False)] if os.name == "nt" else shlex.split(mcp)
    except ValueError as error:
        raise InputError(f"--mcp is not a command: {error}") from None
    server = mcp if mcp.startswith(("http://", "https://")) else words
    return partial(dmas.mcp.sell, server=server, tools=tools, env={n: os.environ[n] for n in variables}, **options)


def _row(spec: str, given: dict[str, Any]) -> "AgentRow":
    from dmas.catalog.rows import AgentRow

    if spec.lower().endswith(".csv"):
        raise InputError(f"a catalogue is served with --agents {spec}")
    handler = plugins.load("handler", spec, ["request"])
    name = given["name"] or spec.rpartition(":")[2]
    docstring = inspect.getdoc(handler) if inspect.isroutine(handler) else None  # an object's describes its class
    description = given["description"] or " ".join((docstring or name).split("\n\n")[0].split())
    return AgentRow(name, None, description, tuple(given["examples"] or ()), given["fee"] or 0, handler)


def _tls(certificate: Path | None, key: Path | None) -> ssl.SSLContext | None:
    if certificate is None:
        if key:
            raise InputError("--tls-key needs --tls-cert")
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(certificate, key, cli.password)
    except OSError as error:
        raise InputError(f"{certificate} and its key cannot be used for TLS: {error.strerror}") from None
    return context
