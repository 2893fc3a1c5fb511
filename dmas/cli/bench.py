"""`dmas bench`."""

import asyncio
from dataclasses import asdict
from importlib.metadata import version
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dmas.cli import common as cli

if TYPE_CHECKING:
    from dmas.experiments.benchmarks.timing import Row

bench = typer.Typer(help="Benchmarks, measured on this machine.", no_args_is_help=True, rich_markup_mode=None)
cli.app.add_typer(bench, name="bench")


@bench.command()
def settlements(
    callers: Annotated[int, typer.Option(min=1, max=256, help="Callers at once, each asking again and again.")] = 8,
    seconds: Annotated[float, typer.Option(min=0, max=3_600, help="How long each row is timed.")] = 7,
    block_time: Annotated[
        int, typer.Option(min=0, max=12, help="Seconds a block in the second round; 0 skips that round.")
    ] = 2,
    as_json: cli.JsonFlag = False,
) -> None:
    """paper, escrow and channel against plain HTTP and x402, on one anvil. Needs Node.js; takes about 3 minutes."""
    from dmas.experiments.benchmarks.settlements import X402, compare, not_compared, ratios

    async def run() -> "list[Row]":
        rows = []
        async for row in compare(callers=callers, seconds=seconds, block_time=block_time):
            cli.note(f"Measured {row.name} with {_blocks(row)} blocks")
            rows.append(row)
        return rows

    rows = asyncio.run(run())
    setup = {"callers": callers, "seconds": seconds, **machine()}
    setup |= {"x402": version("x402")} if any(row.name == X402 for row in rows) else {}
    if as_json:
        results = {"rows": list(map(asdict, rows)), "ratios": ratios(rows), "not_compared": list(not_compared())}
        return cli.say_json({"label": "measured", "setup": setup, **results})
    cli.say("Measured: " + ", ".join(f"{name} {value}" for name, value in setup.items()) + "\n")
    _print_rows(rows)
    for name, ratio in ratios(rows).items():
        cli.say(f"{name}: {ratio:.3f}")
    for reason in not_compared():
        cli.say(f"Not compared: {reason}")


def _print_rows(rows: "list[Row]") -> None:
    headings = ("blocks", "exchanges", "a second", "median ms", "p99 ms", "gas each", "txs each")
    cli.say(f"{'':20}" + "".join(f"{heading:>11}" for heading in headings))
    for row in rows:
        speed = f"{row.exchanges:11,}{row.per_second:11,.1f}{row.median_ms:11,.1f}{row.p99_ms:11,.1f}"
        cli.say(f"{row.name:20}{_blocks(row):>11}{speed}{row.gas:11,.0f}{row.transactions:11.3f}")
    cli.say()


def _blocks(row: "Row") -> str:
    return f"{row.block_time} s" if row.block_time else "instant"


def machine() -> dict[str, Any]:
    """What a measured figure depends on."""
    from eth_keys.backends import get_backend

    from dmas.experiments.provenance import hardware

    return {"hardware": hardware(), "signatures": type(get_backend()).__name__}  # one backend for all in the process
