"""`dmas bench`."""

import typer

from dmas.cli import common as cli

bench = typer.Typer(help="Benchmarks, measured on this machine.", no_args_is_help=True, rich_markup_mode=None)
cli.app.add_typer(bench, name="bench")
