"""`dmas tournament`."""

from pathlib import Path
from typing import Annotated

import typer

from dmas.cli import common as cli
from dmas.paths import DATA, write_file
from dmas.protocol.errors import InputError


@cli.command
async def tournament(
    entries: Annotated[Path, typer.Argument(metavar="DIR", help="A folder with one Python file for each entry.")],
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="For the leaderboard, a page and feedback.")] = None,
    start: Annotated[bool, typer.Option("--start", help="Only write three starter entries into DIR.")] = False,
    check: Annotated[bool, typer.Option("--check", help="Only play each entry's trial. DIR may be one file.")] = False,
    seed: Annotated[int, typer.Option(min=0, help="The same seed gives the same table.")] = 0,
    repeats: Annotated[int, typer.Option(min=1, help="How often each match is played.")] = 3,
    timeout: Annotated[float, typer.Option(metavar="SECONDS", help="For one match.")] = 30,
    workers: Annotated[int | None, typer.Option(min=1, help="Processes. Default: one for each usable core.")] = None,
) -> int:
    """Rank students' buyers, sellers and attacks. This is no sandbox: entries run with your rights, so read them."""
    if start:
        entries.mkdir(parents=True, exist_ok=True)
        for starter in sorted((DATA / "trust" / "entries").glob("*.py")):
            if not (file := entries / starter.name).exists():
                write_file(file, starter.read_bytes())
                cli.say(f"Wrote {file}")
        return 0
    if not (out or check):
        raise InputError("give --out DIR for the results, or --check to play only the trials")
    from dmas.experiments.markets.tournament import tournament as play

    cli.note("This is no sandbox: the entries run with your rights.")
    done = await play(entries, out=out, seed=seed, repeats=repeats, timeout=timeout, check=check, workers=workers)
    cli.say("\n".join(map(done.feedback, done.leaderboard["entry"].unique())) if check else repr(done))
    return int(check and done.leaderboard["forfeits"].any())
