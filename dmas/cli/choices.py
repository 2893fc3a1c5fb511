"""Strategies and selectors, from their names on the command line."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

import typer

import dmas
from dmas.protocol import plugins
from dmas.protocol.errors import InputError

if TYPE_CHECKING:
    from dmas.agents.proxy import ProxyAgent
    from dmas.discovery.search import Strategy
    from dmas.discovery.selection import Selector

StrategyOption = Annotated[str, typer.Option(help="dfs, bfs, parallel_bfs or module:attribute.")]
SelectorOption = Annotated[str, typer.Option(help="bm25 or module:attribute.")]
ModelOption = Annotated[str | None, typer.Option(help="A language model's name.")]


def choose_strategy(name: str) -> "Strategy":
    """A built-in strategy, or the user's own."""
    return _choose("strategy", name, {known: getattr(dmas, known) for known in ("dfs", "bfs", "parallel_bfs")})


def choose_selector(name: str, model: str | None = None) -> "Callable[[ProxyAgent], Selector]":
    """Checks the name at once. The selector is made later, for the proxy agent that will use it."""
    selector = _choose("selector", name, {"bm25": dmas.Bm25()})
    return lambda proxy: selector


def _choose(what: str, name: str, built_in: dict[str, Any]) -> Any:
    if name.lower() in built_in:
        return built_in[name.lower()]
    if ":" not in name:
        raise InputError(f"there is no {what} {name!r}; choose from {', '.join(built_in)}, or give module:attribute")
    if not callable(loaded := plugins.load(name)):
        raise InputError(f"the {what} {name!r} is not a function")
    return loaded
