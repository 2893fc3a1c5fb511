"""What the widgets share: presses taken in turn, errors shown in place, and a screen that follows the world."""

import asyncio
from collections.abc import Awaitable, Callable
from contextvars import copy_context
from functools import partial

import ipywidgets as ui

from dmas.clock import Tasks
from dmas.protocol.errors import InputError
from dmas.views.drawing.markup import card
from dmas.views.drawing.palette import BAD, CHAIN
from dmas.views.drawing.wording import abridged
from dmas.views.failures import error_card
from dmas.views.widgets.frame import Frame, button, row
from dmas.world import World

Action = Callable[[], Awaitable[object]]

_FRAME_SECONDS = 0.1
_QUIET_SECONDS = 1  # before the picture is kept, and between two looks at the world
_TYPING_SECONDS = 0.2  # a browser holds keystrokes back while the kernel is busy, so a press can overtake them


class Panel(Frame):
    """A subclass binds its controls with `on` and `watch`, and supplies `draw` and `picture`.

    Presses change the world or start a run. Only `draw` writes to the screen, and it keeps no figures of its own.
    """

    def __init__(self) -> None:
        super().__init__()
        self.said = ""  # the markup of what came of the last press
        self.notice = ui.HTML()
        self._loop, self._turn, self._tasks = asyncio.get_running_loop(), asyncio.Lock(), Tasks()
        self._pressed: set[Action] = set()
        self._due: set[Callable[[], None]] = set()
        self._cell = copy_context()  # presses run in it, so what a user's code prints appears under the widget

    def draw(self) -> None:
        """Write the inputs, the run's events and the chain to the screen."""
        raise NotImplementedError

    @property
    def busy(self) -> bool:
        """Whether the screen is still to change with no further press."""
        return bool(self._pressed)

    def on(self, control: ui.Widget, action: Action) -> None:
        """Queue `action` on a click, on Enter in a box or on a choice. A double click counts as one."""

        def queue(press: Action) -> None:  # the kernel may deliver this on another thread than the agents'
            self._loop.call_soon_threadsafe(self._press, press, context=self._cell)

        if isinstance(control, ui.Button):
            control.on_click(lambda _: queue(action))
        elif isinstance(control, ui.Text):
            control.on_msg(lambda *_: queue(action))
        else:  # a new object each time, so that no choice is taken for a repeat of the last
            control.observe(lambda _: queue(partial(action)), "value")

    def watch(self, *controls: ui.Widget) -> None:
        """Draw again when one of their values changes."""
        for control in controls:
            control.observe(lambda _: self._loop.call_soon_threadsafe(self.changed), "value")

    def changed(self) -> None:
        """Draw again soon."""
        self._once(self.redraw, _FRAME_SECONDS)

    def redraw(self) -> None:
        """Draw again now."""
        self.draw()
        self._once(self.keep_picture, _QUIET_SECONDS)

    async def idle(self) -> None:
        """Wait until all that was pressed has been done and drawn."""
        await asyncio.sleep(0)
        while self.busy:
            await asyncio.sleep(0.005)
        self.redraw()

    def _once(self, call: Callable[[], None], seconds: float) -> None:
        """Make the call after a delay, unless it is waiting to be made already."""
        if call not in self._due:
            self._due.add(call)
            self._loop.call_later(seconds, self._make, call)

    def _make(self, call: Callable[[], None]) -> None:
        self._due.remove(call)
        call()

    def _press(self, action: Action) -> None:
        if action not in self._pressed:
            self._pressed.add(action)
            self._tasks.start(self._attempt(action))

    async def _attempt(self, action: Action) -> None:
        async with self._turn:
            await asyncio.sleep(_TYPING_SECONDS if self._kept else 0)
            self.said = ""
            try:
                await action()
            except Exception as error:  # a user's code may raise anything, and a task has no cell to show it in
                self.said = error_card(error)
            finally:
                self._pressed.remove(action)
            self.redraw()


class WorldPanel(Panel):
    """A panel that follows a world, which other cells and the agents' upkeep change too. It asks before it revokes."""

    def __init__(self, world: World) -> None:
        super().__init__()
        self.world = world
        self.confirm, self.cancel = button("Yes, for good", "ban"), button("Cancel")
        self.notices = row(self.notice, row(self.confirm, self.cancel), align="center")
        self._doomed, self._question = "", ""  # the DID to revoke, and the markup that asks about it
        self._drawn: object = None  # the state of the world that is on the screen
        self.on(self.confirm, self._revoke_confirmed)
        self.on(self.cancel, world.chain.watcher.sync)

    def watched(self) -> object:
        """What `draw` shows that can change with no press and no new block."""
        return None

    def follow(self) -> None:
        """Draw whenever the world has changed, from now until it is closed."""
        if self.world.closed or self._drawn != (self.world.chain.watcher.height, self.watched()):
            self.redraw()
        if not self.world.closed:
            self._once(self.follow, _QUIET_SECONDS)

    def changed(self) -> None:
        if self._drawn:  # or it is still being opened, and nobody can see it
            super().changed()

    def redraw(self) -> None:
        self._drawn = (self.world.chain.watcher.height, self.watched())
        self._doomed = self._doomed if self.said == self._question else ""
        self.confirm.layout.display = self.cancel.layout.display = None if self._doomed else "none"
        if self.world.closed:
            self.notice.value = card(BAD, "Its world is closed", "Run the notebook again, up to this cell.")
        else:
            super().redraw()

    def keep_picture(self) -> None:
        if not self.world.closed:
            super().keep_picture()

    async def ask_to_revoke(self, menu: ui.Widget) -> None:
        """Ask about the agent chosen in `menu`. Nothing is sent until the answer is yes. Any other press is a no."""
        profile = await self.world.resolve(menu.value)
        if profile.did not in self.world:
            raise InputError(f"only its controller can revoke {profile.name}, and this notebook does not hold that key")
        self._question = card(BAD, f"Revoke {profile.name}?", f"{abridged(profile.did)} can never be used again.")
        self._doomed, self.said = profile.did, self._question

    def _press(self, action: Action) -> None:
        if not self.world.closed:  # a transaction would wait for ever
            super()._press(action)

    async def _revoke_confirmed(self) -> None:
        if self._doomed and not (agent := self.world[self._doomed]).profile.revoked:
            await agent.revoke()
            self.said = card(CHAIN, f"Revoked {agent.name}")
