"""`dmas gateway`."""

import asyncio
import importlib
import os
import sys
from contextlib import AsyncExitStack, redirect_stdout
from enum import StrEnum
from typing import Annotated

import typer

import dmas
from dmas.cli import buying, log, network
from dmas.cli import common as cli
from dmas.protocol.errors import InputError, JournalInUse
from dmas.protocol.limits import MAX_GAS_PRICE


class _Protocol(StrEnum):
    MCP = "mcp"
    A2A = "a2a"


@cli.app.command()
def gateway(
    protocol: Annotated[_Protocol, typer.Argument(metavar="PROTOCOL", help="mcp or a2a.")],
    budget: Annotated[int, typer.Option(min=0, metavar="WEI", help="The most to pay in fees, over all restarts.")],
    port: Annotated[
        int | None,
        typer.Option(min=0, max=65_535, help="Serve HTTP, to the tokens in DMAS_TOKEN. Default: stdio."),
    ] = None,
    host: network.HostOption = "127.0.0.1",
    url: Annotated[str | None, typer.Option(help="How clients reach it. Default: from the host and the port.")] = None,
    agents: buying.AgentsOption = None,
    strategy: cli.StrategyOption = "dfs",
    selector: cli.SelectorOption = None,
    model: cli.ModelOption = None,
    trust: cli.TrustOption = None,
    follow: cli.FollowOption = None,
    grade: cli.GradeOption = None,
    settlement: buying.SettlementOption = "paper",
    judges: buying.JudgesOption = None,
    chain: cli.ChainOption = None,
    deployment: network.OptionalDeployment = None,
    confirmations: cli.ConfirmationsOption = 1,
    max_gas_price: cli.GasPriceOption = MAX_GAS_PRICE,
    state: network.OptionalState = None,
    keystore: network.KeystoreOption = None,
    ipfs: network.IpfsOption = None,
    name: buying.NameOption = "gateway",
    allow_private: network.PrivateFlag = False,
) -> None:
    """Let MCP or A2A clients buy answers from one budget, until SIGTERM or Ctrl-C.

    With --deployment, the state is by default in dmas-state beside that file.
    """
    from dmas.bridges.gateway import Gateway
    from dmas.catalog import choices
    from dmas.serving import stop_signal

    if port is None and (protocol is _Protocol.A2A or url or host != "127.0.0.1"):
        raise InputError("give --port: only MCP can do without one, and then it takes no --host or --url")
    tokens = [] if port is None else _tokens()
    bridge = importlib.import_module(f"dmas.bridges.{protocol}_gateway")
    if deployment and not state:  # a host starts its servers in any folder, and another folder is a new budget
        state = deployment.parent / network.STATE
    with redirect_stdout(sys.stderr):  # the user's modules may print, and MCP's messages go there
        chosen_strategy = choices.choose_strategy(strategy)
        flags = buying.Buying.of(locals())

    async def run() -> None:
        async with AsyncExitStack() as cleanup:
            if listening := None if port is None else bridge.Port(tokens, host, port, url):
                cleanup.callback(listening.close)
            stop = stop_signal()
            try:
                world, proxy, chosen = await flags.open(cleanup, keep_events=0)
            except JournalInUse as error:
                raise JournalInUse(f"{error}; stop the other gateway, or give this one its own --name") from None
            planner = flags.llm.planner() if flags.llm else None
            buyer = Gateway(
                proxy, proxy.budget("gateway", budget), planner=planner, selector=chosen, strategy=chosen_strategy
            )
            log.start()
            if not deployment:
                cli.note("With no --deployment, the chain, its play money and the budget end with this process.")
            where = f"at {listening.url}{bridge.PATH}" if listening else "on standard input and output"
            cli.note(f"Serving {protocol.name} {where}, with {buyer.budget.left:,} wei left. Ctrl-C stops it.")
            await dmas.serve_until_signal(world, bridge.serve(buyer, listening), stop=stop, say=cli.note)
        if port is None and stop.is_set():  # all is closed, but the SDK's thread would wait for a line of input
            os._exit(0)

    asyncio.run(run())


def _tokens() -> list[str]:
    """From the environment, because a flag would show in the list of processes."""
    tokens = [token.strip() for token in os.environ.get("DMAS_TOKEN", "").split(",") if token.strip()]
    if not tokens:
        raise InputError(
            "a gateway spends money, so on a port it needs DMAS_TOKEN: a secret for each client, with commas between. "
            'This makes one: python -c "import secrets; print(secrets.token_hex())"'
        )
    return tokens
