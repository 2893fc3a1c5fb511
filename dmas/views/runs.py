"""Reads whatever a view is given."""

from collections.abc import Awaitable, Iterable, Mapping
from typing import Any, TypeVar

from dmas.protocol.errors import InputError
from dmas.protocol.events import Event, ExchangeStarted

E = TypeVar("E", bound=Event)

NO_EXCHANGE = "there is no exchange to draw: nothing was started"

Run = Any
"""A reply, an exchange, an error that ended one, a purchase, a discovery, a world, a chain, or a list of these."""


def events_of(run: Run) -> list[Event]:
    """Oldest first."""
    if isinstance(run, Event):
        return [run]
    if hasattr(run, "events"):
        return list(run.events)
    if hasattr(run, "rpc") and hasattr(run, "trace"):
        return list(run.trace.events)
    if getattr(run, "exchange", None) is not None:
        return list(run.exchange.events)
    if isinstance(run, Iterable) and not isinstance(run, str | bytes | Mapping):
        return [event for part in run for event in events_of(part)]
    raise _misfit(run, "a reply, an exchange, a discovery, a world or events")


def require(value: object, kind: type, wanted: str) -> None:
    """Refuse an argument of another kind."""
    if not isinstance(value, kind):
        raise _misfit(value, wanted)


def only(kind: type[E], events: Iterable[Event]) -> list[E]:
    """The events of one kind."""
    return [event for event in events if isinstance(event, kind)]


def by_exchange(events: Iterable[Event]) -> list[tuple[ExchangeStarted, list[Event]]]:
    """Each exchange's first event and all its events, in starting order."""
    groups: dict[str | None, tuple[ExchangeStarted, list[Event]]] = {}
    for event in events:
        if isinstance(event, ExchangeStarted):
            groups[event.exchange] = event, []
        if event.exchange in groups:
            groups[event.exchange][1].append(event)
    return list(groups.values())


def _misfit(value: object, wanted: str) -> InputError:
    hint = ": put `await` before the call that makes it" if isinstance(value, Awaitable) else ""
    return InputError(f"this view takes {wanted}, not {type(value).__name__}{hint}")
