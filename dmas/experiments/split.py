"""Splits a request's latency into on-chain and off-chain time, along its critical path."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

from dmas.protocol.events import Event, Transaction, Waited

Interval = tuple[float, float]


@dataclass(frozen=True, eq=False)
class Span:
    """One exchange in time. `block` holds its last transaction, if it has any."""

    start: float
    end: float
    waits: tuple[Interval, ...] = ()
    block: int | None = None

    @classmethod
    def of(cls, events: Sequence[Event], proxy: str) -> Self:
        """From an exchange's events. Only the proxy agent's waits count: they include those that its peer reports."""
        own = [event for event in events if event.actor.did == proxy]
        blocks = [event.block for event in events if isinstance(event, Transaction)]
        return cls(own[0].time, own[-1].time, waits_in(own), max(blocks, default=None))

    @property
    def on_chain(self) -> float:
        """Seconds spent waiting for inclusion, or reading the chain."""
        return _covered(self.waits, self.start, self.end)

    @property
    def off_chain(self) -> float:
        """All other seconds."""
        return self.end - self.start - self.on_chain


def waits_in(events: Iterable[Event]) -> tuple[Interval, ...]:
    """When the chain was waited for."""
    return tuple((event.started, event.time) for event in events if isinstance(event, Waited))


def critical_path(spans: Iterable[Span], end: float) -> list[Span]:
    """The exchanges that held a request up, in order: the last to end, the last to end before that began, and so on.

    Of those that end in the same block it is the one with the most off-chain time. The others would have been ready
    sooner, so their longer wait for that block delayed nothing.
    """
    path: list[Span] = []
    earlier = list(spans)
    while earlier := [span for span in earlier if span.start < end and span.end <= end]:
        last = max(earlier, key=lambda span: span.end)
        tied = [s for s in earlier if s.end == last.end or (s.block is not None and s.block == last.block)]
        path.append(max(tied, key=lambda span: span.off_chain))
        end = path[-1].start
    return path[::-1]


def on_chain_seconds(request: Span, path: Iterable[Span]) -> float:
    """The waits of the critical path, and the request's own between exchanges. The rest of its time is off-chain."""
    return _covered([*request.waits, *(wait for span in path for wait in span.waits)], request.start, request.end)


def _covered(intervals: Iterable[Interval], start: float, end: float) -> float:
    """How much of the time from `start` to `end` lies in at least one interval."""
    total, reached = 0.0, start
    for begin, finish in sorted(intervals):
        if (finish := min(finish, end)) > (begin := max(begin, reached)):
            total, reached = total + finish - begin, finish
    return total
