"""`dmas compile`."""

from pathlib import Path
from typing import Annotated

import typer

from dmas import paths
from dmas.cli import common as cli
from dmas.protocol.errors import InputError


@cli.app.command("compile")
def compile_command(
    files: Annotated[list[Path] | None, typer.Argument(help="Solidity files of your own. Default: contracts/.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Where to write the build.")] = None,
    check: Annotated[bool, typer.Option("--check", help="Write nothing; exit with 1 if the build is stale.")] = False,
) -> None:
    """Build the contracts through py-solc-x. Needs Node.js."""
    from dmas.chain.artifacts import COMPILED, Build
    from dmas.chain.compiler import compile_contracts, read_sources

    if out is None and not check and (files or not paths.IN_CHECKOUT):
        raise InputError("say where the build goes, with --out; only a checkout's own build is replaced in place")
    target = out or COMPILED
    build = compile_contracts(read_sources(files) if files else None)
    if not check:
        build.save(target)
        cli.say(f"Compiled {', '.join(build.contracts)} with {build.compiler} into {target.name}")
    elif build.text() != Build.load(target).text():
        cli.say(f"{target.name} is stale: run `dmas compile`")
        raise typer.Exit(1)
    else:
        cli.say(f"{target.name} is up to date")
