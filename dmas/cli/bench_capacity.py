"""`dmas bench capacity`."""

import asyncio
from dataclasses import asdict
from typing import Annotated

import typer

from dmas.cli import common as cli
from dmas.cli.bench import bench


@bench.command()
def capacity(
    gas_limit: Annotated[int, typer.Option(min=1, help="Of a block.")] = 30_000_000,
    block_time: Annotated[float, typer.Option(min=0.001, max=3_600, help="Seconds a block.")] = 2,
    gwei: Annotated[float, typer.Option(min=0, max=1e6, help="The price of gas.")] = 1,
    exchanges: Annotated[int, typer.Option(min=1, max=10_000, help="Between one pair, before it settles.")] = 100,
    agents: Annotated[int, typer.Option(min=1, help="The population.")] = 1_000_000,
    channels: Annotated[int, typer.Option(min=0, help="That each agent keeps open.")] = 10,
    as_json: cli.JsonFlag = False,
) -> None:
    """Calculate from measured gas what a chain could carry, and what a large population would need."""
    from dmas.experiments.benchmarks.capacity import Assumed, calculate

    assumed = Assumed(gas_limit, block_time, gwei, exchanges, agents, channels)
    found = asyncio.run(calculate(assumed))
    if as_json:
        return cli.say_json({"label": "calculated", "assumed": asdict(assumed), **asdict(found)})
    cli.say(f"Calculated from measured gas. Assumed: {gas_limit:,} gas every {block_time:g} s, at {gwei:g} gwei.")
    cli.say(f"\nAn exchange, when a pair makes {exchanges:,}:")
    for name, load in found.exchange.items():
        cli.say(f"  {name:8}{load.gas:10,.0f} gas{load.ether:12.7f} ETH{1 / load.seconds:10,.0f} a second at most")
    cli.say(f"\n{agents:,} agents like the default world's, with {channels:,} channels each:")
    for name, load in (("registering", found.registering), ("opening channels", found.opening)):
        cli.say(f"  {name}: {load.gas:,.0f} gas, {load.ether:,.1f} ETH, {load.seconds / 3_600:,.1f} h of full blocks")
    cli.say(f"  registry events to read: {found.registry_bytes / 1e6:,.0f} MB")
    cli.say(f"  locked in deposits: {found.deposits_ether:,.1f} ETH")
