"""`dmas bench targets`."""

import asyncio
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from dmas.cli import common as cli
from dmas.cli.bench import bench, machine
from dmas.protocol.errors import InputError

if TYPE_CHECKING:
    from dmas.experiments.benchmarks.targets.figure import Figure, Samples

_NAMES = "workload, blocks, embedded, throughput, channel, simulation, registry, memory and startup"


@bench.command()
def targets(
    names: Annotated[list[str] | None, typer.Argument(help=f"Any of {_NAMES}. Default: all.")] = None,
    repeats: Annotated[int, typer.Option(min=1, max=100, help="How often each side is measured.")] = 3,
    tiny: Annotated[bool, typer.Option("--tiny", help="Only show that they run. Nothing is judged.")] = False,
    as_json: cli.JsonFlag = False,
) -> None:
    """The speed and memory targets, each beside its baseline. All of them take an hour or more, and need Node.js."""
    from dmas.experiments.benchmarks.targets import BENCHMARKS
    from dmas.experiments.benchmarks.targets.figure import Scale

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
    target = f"at most {figure.at_most:g}" if figure.at_least is None else f"at least {figure.at_least:g}"
    verdict = {True: "holds", False: "FALLS SHORT", None: "not judged"}[holds]
    sides = "".join(f"\n    {side.of}: {_spread(side)} {figure.unit}" for side in (figure.work, figure.baseline))
    return f"  {figure.ratio:.3f} times, for a target of {target}: {verdict}{sides}"


def _spread(samples: "Samples") -> str:
    low, high = min(samples.values), max(samples.values)
    return f"{samples.median:.5g}" + (f" ({low:.5g} to {high:.5g})" if low < high else "")
