"""`dmas gateway`."""

import importlib
import os
from contextlib import AsyncExitStack
from typing import Annotated, Literal

import typer

import dmas
from dmas.cli import common as cli
from dmas.cli import log, network
from dmas.cli.buying import Buying
from dmas.protocol.errors import InputError


@cli.command
async def gateway(
    protocol: Annotated[Literal["mcp", "a2a"], typer.Argument(metavar="PROTOCOL", help="mcp or a2a.")],
    budget: Annotated[int, typer.Option(min=0, metavar="WEI", help="The most to pay in fees, over all restarts.")],
    buying: Buying,
    port: Annotated[
        int | None,
        typer.Option(min=0, max=65_535, help="Serve HTTP, to the tokens in DMAS_TOKEN. Default: stdio."),
    ] = None,
    host: network.HostOption = "127.0.0.1",
    url: Annotated[str | None, typer.Option(help="How clients reach it. Default: from the host and the port.")] = None,
) -> None:
    """Let MCP or A2A clients buy answers from one budget, until SIGTERM or Ctrl-C.

    With --deployment, the state is by default in dmas-state beside that file. One call pays strangers at most a tenth
    of the budget, unless --stranger-budget says otherwise.
    """
    from dmas.bridges.gateway import Gateway
    from dmas.serving import stop_signal

    if port is None and (protocol == "a2a" or url or host != "127.0.0.1"):
        raise InputError("give --port: only MCP can do without one, and then it takes no --host or --url")
    tokens = [] if port is None else _tokens()
    bridge = importlib.import_module(f"dmas.bridges.{protocol}_gateway")
    if buying.deployment and not buying.state:  # a host starts it in any folder, and another folder is a new budget
        buying.state = buying.deployment.parent / network.folder(None)

    async with AsyncExitStack() as cleanup:
        if listening := None if port is None else bridge.Port(tokens, host, port, url):
            cleanup.callback(listening.close)
        stop = stop_signal()
        world, proxy, search = await cleanup.enter_async_context(buying.proxy("gateway", keep_events=0))
        planner = buying.llm.planner() if buying.llm else None
        buyer = Gateway(proxy, proxy.budget("gateway", budget), planner=planner, **search)
        log.start()
        if not buying.deployment:
            cli.note("With no --deployment, the chain, its play money and the budget end with this process.")
        where = f"at {listening.url}{bridge.PATH}" if listening else "on standard input and output"
        cli.note(f"Serving {protocol.upper()} {where}, with {buyer.budget.left:,} wei left. Ctrl-C stops it.")
        await dmas.serve_until_signal(world, bridge.serve(buyer, listening), stop=stop, say=cli.note)
    if port is None and stop.is_set():  # all is closed, but the SDK's thread would wait for a line of input
        os._exit(0)


def _tokens() -> list[str]:
    """From the environment, because a flag would show in the list of processes."""
    tokens = [token.strip() for token in os.environ.get("DMAS_TOKEN", "").split(",") if token.strip()]
    if not tokens:
        raise InputError(
            "a gateway spends money, so on a port it needs DMAS_TOKEN: a secret for each client, with commas between. "
            'This makes one: python -c "import secrets; print(secrets.token_hex())"'
        )
    return tokens
