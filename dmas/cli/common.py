"""What every command shares: the application, its output, and the options that several commands take."""

import asyncio
import inspect
import json
import os
import sys
from collections.abc import Callable
from dataclasses import is_dataclass
from functools import wraps
from typing import Annotated, Any

import typer

import dmas
from dmas.protocol.errors import describe

app = typer.Typer(
    help='A workbench for "Decentralized Multi-Agent System with Trust-Aware Communication" (arXiv 2512.02410).',
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
ConfirmationsOption = Annotated[
    int | None, typer.Option(min=1, help="Blocks before a transaction counts. Default: 3, or 1 on a development chain.")
]
StrategyOption = Annotated[str, typer.Option(help="dfs, bfs, parallel_bfs or module:attribute.")]
SelectorOption = Annotated[
    str | None,
    typer.Option(help="bm25, embedding, reputation, llm or module:attribute. Default: bm25, or llm with --model."),
]
ModelOption = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="A language model at OPENAI_BASE_URL or OpenAI. It routes, and answers for agents with no handler.",
    ),
]


@app.callback(invoke_without_command=True)
def _version(version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False) -> None:
    if version:
        say(f"dmas {dmas.__version__}")
        raise typer.Exit


def command(function: Callable[..., Any]) -> Callable[..., Any]:
    """Add a command, plain or async, which may return its exit status.

    A parameter whose type is a dataclass stands for a group of options, one for each field.
    """
    own = inspect.signature(function).parameters
    groups: dict[str, Any] = {name: each.annotation for name, each in own.items() if is_dataclass(each.annotation)}
    options = {name: inspect.signature(group).parameters for name, group in groups.items()}

    @wraps(function)
    def run(**given: Any) -> None:
        made = {name: group(**{field: given.pop(field) for field in options[name]}) for name, group in groups.items()}
        result = function(**given, **made)
        raise typer.Exit((asyncio.run(result) if inspect.iscoroutine(result) else result) or 0)

    flat = [
        each.replace(kind=each.KEYWORD_ONLY) for name in own for each in options.get(name, {name: own[name]}).values()
    ]
    run.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in flat}
    return app.command()(run)


def password() -> str:
    """From the environment, because a flag would show in the list of processes."""
    return os.environ.get("DMAS_PASSWORD", "")


def printable(text: str) -> str:
    """A peer's text, with anything that could steer a terminal shown as an escape."""
    return "".join(c if c.isprintable() or c in "\n\t" else c.encode("unicode_escape").decode() for c in text)


def say(text: str = "") -> None:
    """A line of the result."""
    print(printable(text), flush=True)


def note(text: str) -> None:
    """A line of progress or advice, kept out of the result."""
    print(printable(text), file=sys.stderr, flush=True)


def complain(error: BaseException) -> None:
    """An error, by name."""
    note(describe(error))


def say_json(fields: dict[str, Any]) -> None:
    """The one object of a `--json` run."""
    print(json.dumps({"version": 1, **fields}, indent=2), flush=True)
