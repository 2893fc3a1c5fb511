"""`dmas bench crashes`."""

import asyncio
from dataclasses import asdict
from typing import Annotated

import typer

from dmas.cli import common as cli
from dmas.cli.bench import bench


@bench.command()
def crashes(
    kills: Annotated[int, typer.Option(min=1, help="How many times to kill an agent.")] = 200,
    seed: Annotated[int, typer.Option(help="Fixes the victims and the pauses.")] = 0,
    as_json: cli.JsonFlag = False,
) -> None:
    """SIGKILL agents at random moments under load, restart them, and check every answer and every wei."""
    from dmas.experiments.benchmarks import crashes as benchmark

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
