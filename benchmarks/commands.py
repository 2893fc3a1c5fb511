"""The commands of `dmas bench`. Each imports its benchmark only when it runs."""

import asyncio
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dmas.cli import common as cli
from dmas.protocol.errors import InputError

if TYPE_CHECKING:
    from .targets.figure import Figure, Samples
    from .timing import Row

_NAMES = (
    "workload, apart, blocks, solve, embedded, throughput, channel, gateway, simulation, registry, memory, startup, "
    "study, engines, market and tournament"
)

bench = typer.Typer(help="Benchmarks, measured on this machine.", no_args_is_help=True, rich_markup_mode=None)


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
    from .settlements import X402, compare, not_compared, ratios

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
    from .capacity import Assumed, calculate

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


@bench.command()
def crashes(
    kills: Annotated[int, typer.Option(min=1, help="How many times to kill an agent.")] = 200,
    seed: Annotated[int, typer.Option(help="Fixes the victims and the pauses.")] = 0,
    as_json: cli.JsonFlag = False,
) -> None:
    """SIGKILL agents at random moments under load, restart them, and check every answer and every wei."""
    from . import crashes as benchmark

    def progress(done: int) -> None:
        if done % 20 == 0:
            cli.note(f"{done} of {kills} kills")

    tally = asyncio.run(benchmark.kill_at_random(kills, seed, progress))
    if as_json:
        cli.say_json({"label": "measured", "seed": seed, **asdict(tally), "wei_astray": str(tally.wei_astray)})
    else:
        cli.say(
            f"Measured on anvil with {benchmark.BLOCK_SECONDS} s blocks: {benchmark.SERVICES} service agents, and a "
            f"proxy agent with {benchmark.CALLERS} callers for each of {', '.join(benchmark.SETTLEMENTS)}."
        )
        for name, count in asdict(tally).items():
            cli.say(f"{name.replace('_', ' '):20} {count:>10,}")
    raise typer.Exit(0 if tally.sound and tally.answers else 1)


@bench.command()
def trust(
    out: Annotated[Path, typer.Option(metavar="DIR", help="For the figures, and with --run the rows.")],
    run: Annotated[
        bool,
        typer.Option("--run", help="Run the markets and searches again, for about an hour of one core. It resumes."),
    ] = False,
    otc: Annotated[Path | None, typer.Option(metavar="FILE", help="Also replay SNAP's Bitcoin OTC ratings.")] = None,
) -> None:
    """Trust models against attacks: print the tables and draw the figures, by default from the rows that ship."""
    from . import trust as benchmark

    replayed = benchmark.replay_otc(otc) if otc else {}
    out.mkdir(parents=True, exist_ok=True)
    rows = benchmark.read(asyncio.run(benchmark.run(out)) if run else benchmark.ROWS)
    for title, table in (benchmark.tables(rows) | replayed).items():
        cli.say(f"{title}\n{table.to_string()}\n")
    benchmark.draw(rows, out)


@bench.command()
def targets(
    names: Annotated[list[str] | None, typer.Argument(help=f"Any of {_NAMES}. Default: all.")] = None,
    repeats: Annotated[int, typer.Option(min=1, max=100, help="How often each side is measured.")] = 3,
    tiny: Annotated[bool, typer.Option("--tiny", help="Only show that they run. Nothing is judged.")] = False,
    as_json: cli.JsonFlag = False,
) -> None:
    """The speed and memory targets, each beside its baseline. All of them take an hour or more, and need Node.js."""
    from .targets import BENCHMARKS
    from .targets.figure import Scale

    if unknown := [name for name in names or () if name not in BENCHMARKS]:
        raise InputError(f"there is no benchmark {unknown[0]!r}; there are {_NAMES}")
    setup, rows = {"repeats": repeats, "tiny": tiny, **machine()}, []
    show = cli.note if as_json else cli.say
    show("Measured: " + ", ".join(f"{name} {value}" for name, value in setup.items()))
    for name in names or BENCHMARKS:
        show(f"\n{name}")
        for figure in asyncio.run(BENCHMARKS[name](Scale(repeats, tiny))):
            holds = None if tiny else figure.holds
            rows.append({"benchmark": name, **asdict(figure), "ratio": figure.ratio, "holds": holds})
            show(_described(figure, holds))
    if as_json:
        cli.say_json({"label": "measured", "setup": setup, "figures": rows})


def _described(figure: "Figure", holds: bool | None) -> str:
    bounds = {"at least": figure.at_least, "at most": figure.at_most}
    target = " and ".join(f"{words} {bound:g}" for words, bound in bounds.items() if bound is not None)
    verdict = {True: "holds", False: "FALLS SHORT", None: "not judged"}[holds]
    sides = "".join(f"\n    {side.of}: {_spread(side)} {figure.unit}" for side in (figure.work, figure.baseline))
    return f"  {figure.ratio:.3f} times, for a target of {target}: {verdict}{sides}"


def _spread(samples: "Samples") -> str:
    low, high = min(samples.values), max(samples.values)
    return f"{samples.median:.5g}" + (f" ({low:.5g} to {high:.5g})" if low < high else "")
