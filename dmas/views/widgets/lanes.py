"""One of the explorer's searches. A rule in its τ holds it back before each exchange."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from typing import Any

from dmas.discovery.termination import Signal, Stop
from dmas.protocol.events import Event, ExchangeEnded, Visited
from dmas.protocol.replies import Exchange

_GRACE_SECONDS = 2  # after Stop, for a strategy to notice
_POLL_SECONDS = 0.02  # while it is held


class Lane:
    """A search that waits for `release`. `discover` is the buyer's, with every argument but τ and the listener."""

    def __init__(
        self, label: str, text: str, discover: Callable[..., Awaitable[object]], stop: Stop, changed: Callable[[], None]
    ) -> None:
        self.label, self.text, self.signal, self._changed = label, text, Signal(), changed
        self.events: list[Event] = []
        self.visits: list[int] = []  # where each exchange begins in `events`
        self.error: Exception | None = None
        self._rule = self.signal | stop
        self._search: Any = None
        self._held = 0  # how many calls of τ are waiting
        self._allowed, self._pause, self._last_ended = 0.0, 0.0, 0.0
        self._task = asyncio.create_task(self._run(discover))

    @property
    def exchanges(self) -> list[Exchange]:
        """Those that have ended."""
        return self._search.exchanges if self._search else []

    @property
    def live(self) -> bool:
        """Whether it has not ended."""
        return not self._task.done()

    @property
    def paused(self) -> bool:
        """Whether no exchange will be made until the next press."""
        return self.live and self._held > 0 and len(self.exchanges) >= self._allowed

    @property
    def running(self) -> bool:
        """Whether it will go on to its end."""
        return self.live and self._allowed == math.inf

    def release(self, pause: float | None) -> None:
        """Allow every exchange, with `pause` seconds between them. With None, allow one more."""
        self._allowed = math.inf if pause is not None else 1 + (len(self.visits) if self.running else self._allowed)
        self._pause = pause or 0

    async def stop(self) -> None:
        """End the search. An exchange that is paid for still finishes."""
        self.signal.set()
        await asyncio.wait([self._task], timeout=_GRACE_SECONDS)
        self._task.cancel()
        await asyncio.wait([self._task])

    def until(self, visit: int) -> list[Event]:
        """The events before the search went beyond this number of visits."""
        return self.events[: self.visits[visit]] if visit < len(self.visits) else self.events

    async def _run(self, discover: Callable[..., Awaitable[object]]) -> None:
        try:
            await discover(self.text, stop=Stop(self._hold) | self._rule, on_event=self._hear)
        except Exception as error:  # a student's strategy may raise anything
            self.error = error
        finally:
            self.signal.set()  # for visits that the strategy left behind
            self._changed()

    async def _hold(self, search: Any) -> bool:
        """The first part of τ. It is never true, but it answers only when the search may go on or must end."""
        self._search, self._held = search, self._held + 1
        try:
            while search.started >= self._allowed or time.monotonic() < self._last_ended + self._pause:
                if await self._rule(search):
                    break
                await asyncio.sleep(_POLL_SECONDS)
        finally:
            self._held -= 1
        return False

    def _hear(self, event: Event) -> None:
        if isinstance(event, Visited):
            self.visits.append(len(self.events))
        if isinstance(event, ExchangeEnded):
            self._last_ended = time.monotonic()
        self.events.append(event)
        self._changed()
