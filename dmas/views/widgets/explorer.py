"""The discovery explorer: two searches side by side, made of real exchanges."""

import asyncio
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import ipywidgets as ui

from dmas.agents.proxy import ProxyAgent
from dmas.discovery.bm25 import Bm25
from dmas.discovery.search import Strategy
from dmas.discovery.selection import Selector
from dmas.discovery.strategies import bfs, dfs, parallel_bfs
from dmas.discovery.termination import after, as_stop
from dmas.protocol.errors import InputError
from dmas.protocol.ids import AgentRef, did_of
from dmas.protocol.plural import count
from dmas.views import accounts
from dmas.views.diagrams import graph
from dmas.views.diagrams.layout import WHOLE_WORLD, lay_out
from dmas.views.diagrams.progress import Progress
from dmas.views.drawing.markup import chip, muted
from dmas.views.drawing.palette import NEUTRAL, PROXY
from dmas.views.drawing.picture import Canvas, Picture
from dmas.views.drawing.wording import abridged, clipped, escaped, printable, wei_in
from dmas.views.failures import error_card
from dmas.views.runs import require
from dmas.views.widgets.frame import button, field, offer, row
from dmas.views.widgets.lanes import Lane
from dmas.views.widgets.panel import Action, WorldPanel
from dmas.world import World

_BUILT_IN = {"depth-first": dfs, "breadth-first": bfs, "breadth-first, a level at once": parallel_bfs}
_CONTAINERS = {dfs: "Stack, top first:", bfs: "Queue, front first:", parallel_bfs: "Queue, front first:"}
_GIVEN = "the given list"
_FIRST_LOOK = 16  # exchanges a side on opening, in a world too large to draw whole
_MAX_WAITING = 7
_LIMITS = {"answers": range(1, 9), "exchanges": [*range(1, 33), 50, 100, 200], "seconds": [1, 2, 5, 30]}  # of τ
_latest: "WeakValueDictionary[ProxyAgent, Explorer]" = WeakValueDictionary()  # by the buyer that pays for it


async def explorer(
    world: World,
    proxy: ProxyAgent,
    text: str,
    *,
    start: Iterable[AgentRef] | None = None,
    strategies: Mapping[str, Strategy] | None = None,
    selectors: Mapping[str, Selector] | None = None,
    pause: float = 0.4,
) -> "Explorer":
    """Search for `text` depth-first and breadth-first, and give a widget to replay that and to search again.

    `proxy` pays for every search. `strategies` and `selectors` join the menus; `start` is a fixed FirstSelect.
    Run waits `pause` seconds between exchanges. In a world of more than 48 sellers, τ starts at 16 exchanges.
    It stops the searches of the last explorer for `proxy`, which a second run of a cell would leave paying unseen.
    """
    require(proxy, ProxyAgent, "a buyer")
    if not world.chain.is_development:
        raise InputError("the explorer spends freely, so it needs a development chain")
    if earlier := _latest.get(proxy):
        await earlier.halt()
    choosers: dict[str, Selector] = {"BM25, best 3": Bm25(3), "BM25, best 1": Bm25(1)}
    choosers |= {"every entry point": lambda text, agents: agents, **(selectors or {})}
    firsts: dict[str, Any] = {_GIVEN: {"start": dids}} if (dids := [did_of(agent) for agent in start or ()]) else {}
    firsts |= {name: {"selector": selector} for name, selector in choosers.items()}
    _latest[proxy] = widget = Explorer(world, proxy, firsts, {**_BUILT_IN, **(strategies or {})})
    widget.build(text, partial(widget.go, pause))
    try:
        await widget.go(pause=0)
        await widget.idle()
    finally:  # the cell may be interrupted
        await widget.halt()
    if errors := [lane.error for lane in widget.lanes if lane.error]:
        raise errors[0]
    widget.follow()
    return widget


class Explorer(WorldPanel):
    """Made by `explorer`. `firsts` and `strategies` are its menus; the former holds arguments for `discover`."""

    def __init__(self, world: World, proxy: ProxyAgent, firsts: dict[str, Any], strategies: dict[str, Any]) -> None:
        super().__init__(world)
        self._proxy, self._first_selects, self._strategies = proxy, firsts, strategies
        self._start = firsts.get(_GIVEN, {}).get("start", [])
        self.lanes: list[Lane] = []
        self._started_with: object = None  # the `_inputs` of the lanes
        self._away: dict[str, str] = {}  # the agents that are drawn as off or revoked

    @property
    def picture(self) -> Picture:
        runs = {f"{at}. {lane.label}": lane.until(self.replay.value) for at, lane in enumerate(self.lanes, 1)}
        return graph.delegation(runs, self.world)

    @property
    def busy(self) -> bool:
        return super().busy or any(lane.live and not lane.paused for lane in self.lanes)

    async def go(self, pause: float | None = None) -> None:
        """Run, or with no `pause` take one step. A search goes on only if its inputs are still those on the screen."""
        if not any(lane.live for lane in self.lanes) or self._inputs() != self._started_with:
            await self._search_anew()
        self.replay.value = self.replay.max
        for lane in self.lanes:
            lane.release(pause)

    async def halt(self) -> None:
        """End both searches."""
        await asyncio.gather(*(lane.stop() for lane in self.lanes))

    def watched(self) -> object:
        fees = [(exchange.fee, exchange.held) for lane in self.lanes for exchange in lane.exchanges]
        return graph.absent(self.world), fees, [lane.paused for lane in self.lanes]

    def draw(self) -> None:
        live, running = any(lane.live for lane in self.lanes), any(lane.running for lane in self.lanes)
        at_the_end = running or self.replay.value >= self.replay.max
        # In messages of their own: given both at once, a browser cuts the value down to the old maximum.
        self.replay.max, self.replay.disabled = max(len(lane.visits) for lane in self.lanes), running
        self.replay.value = turn = self.replay.max if at_the_end else self.replay.value
        self.stop.disabled = not live
        stale = "These results are for other inputs. Run or Step starts a new search."
        errors = "".join(error_card(lane.error, lane.label) for lane in self.lanes if lane.error)
        self.notice.value = self.said or errors or muted(stale if self._inputs() != self._started_with else "")

        whole = [Progress.of(lane.events) for lane in self.lanes]  # so that nothing moves during a replay
        layout, self._away = lay_out(whole, graph.services_of(self.world), self._start), graph.absent(self.world)
        for side, lane in zip(self.sides, self.lanes, strict=True):
            strategy = self._strategies[lane.label]
            progress = Progress.of(lane.until(turn), is_stack=strategy is dfs)
            side.draw(lane, turn, progress, _waiting(progress, strategy), graph.draw(layout, progress, self._away))
        self._offer_agents({node.did for node in layout.nodes})

    def build(self, text: str, run: Action) -> None:
        """Make the controls."""
        self.text, self.budget = ui.Text(text), ui.Text(placeholder="no limit")
        self.first_select = ui.Dropdown(options=list(self._first_selects))
        self.limits = {
            name: ui.Dropdown(options=[("no limit", 0), *((str(number), number) for number in numbers)])
            for name, numbers in _LIMITS.items()
        }
        if len(graph.services_of(self.world)) > WHOLE_WORLD:  # or opening would wait for every agent to be asked
            self.limits["exchanges"].value = _FIRST_LOOK
        self.run, self.step = button("Run", "play", primary=True), button("Step", "step-forward")
        self.stop = button("Stop", "stop")
        self.replay = ui.IntSlider(0, 0, 0, description="Replay", layout={"flex": "1 1 240px"})
        self.agent, self.switch, self.revoke = ui.Dropdown(), button("Switch off", "power-off"), button("Revoke", "ban")
        self.sides = [_Side(list(self._strategies), name) for name in ("depth-first", "breadth-first")]
        limits = [field(f"τ: {name}", control) for name, control in self.limits.items()]
        self.show(
            row(field("Request", self.text, 3), field("FirstSelect", self.first_select)),
            row(*limits, field("Budget, gwei", self.budget)),
            row(field("Agent", self.agent, 2), self.switch, self.revoke),
            row(self.run, self.step, self.stop, self.replay, align="center"),
            self.notices,
            row(*self.sides, align="flex-start"),
            ui.HTML(graph.with_legend(Canvas().picture("", 0, 0)).element()),
        )
        for control in (self.run, self.text, self.budget):
            self.on(control, run)
        self.on(self.step, self.go)
        self.on(self.stop, self.halt)
        self.on(self.switch, self._switch)
        self.on(self.revoke, partial(self.ask_to_revoke, self.agent))
        self.watch(self.replay, self.agent, *self._form())

    def _form(self) -> list[ui.Widget]:
        strategies = [side.strategy for side in self.sides]
        return [self.text, self.first_select, *self.limits.values(), self.budget, *strategies]

    def _inputs(self) -> object:
        """All that a search depends on: the form, who is away, and what each seller advertises."""
        offers = [profile.capability for profile in graph.services_of(self.world)]
        return [control.value for control in self._form()], graph.absent(self.world), offers

    async def _search_anew(self) -> None:
        options = {"budget": wei_in(self.budget.value, "the budget"), **self._first_selects[self.first_select.value]}
        await self.halt()  # only now, so that a slip in the budget does not cost the search that is under way
        limits = {name: menu.value for name, menu in self.limits.items() if menu.value}
        stop, discover = as_stop(after(**limits) if limits else None), partial(self._proxy.discover, **options)
        self._started_with = self._inputs()
        self.lanes = [
            Lane(name, self.text.value, partial(discover, strategy=self._strategies[name]), stop, self.changed)
            for name in (side.strategy.value for side in self.sides)
        ]

    async def _switch(self) -> None:
        """Do what the screen offers, even if a cell has switched the agent since it was drawn."""
        self.world[self.agent.value].online = self._away.get(self.agent.value) == "off"

    def _offer_agents(self, drawn: set[str]) -> None:
        here = sorted((clipped(printable(a.name), 60), a.did) for a in self.world.services if a.did in drawn)
        offer(self.agent, here)
        state = self._away.get(self.agent.value)
        self.switch.description = "Switch on" if state == "off" else "Switch off"
        self.switch.disabled = self.revoke.disabled = state == "revoked" or not here


class _Side(ui.VBox):
    """A choice of strategy for the next search, and under it the last one: totals, stack or queue, graph, replies."""

    def __init__(self, strategies: list[str], chosen: str) -> None:
        self.strategy = ui.Dropdown(options=strategies, value=chosen, layout={"width": "auto"})
        self.status, self.drawing = ui.HTML(layout={"min_height": "128px"}), ui.HTML()
        self.replies = ui.HTML(layout={"max_height": "320px", "overflow": "auto"})
        parts = [self.strategy, self.status, ui.Box([self.drawing], layout={"overflow": "auto"}), self.replies]
        super().__init__(parts, layout={"flex": "1 1 380px", "min_width": "0"}, _dom_classes=["dmas-lane"])

    def draw(self, lane: Lane, turn: int, progress: Progress, waiting: str, picture: Picture) -> None:
        """The search as it stood after `turn` exchanges."""
        sums = accounts.totals(lane.until(turn), lane.exchanges)
        figures = [f"<b>{count(sums['answers'], 'answer')}</b>", accounts.bill(sums), count(sums["blocks"], "block")]
        state = f"Replay: {turn} of {len(lane.visits)}" if turn < len(lane.visits) else _state(lane, progress)
        title = escaped(f"{lane.label}, for “{clipped(lane.text, 80)}”")
        lines = [title, " · ".join(figures), muted(state), waiting]
        self.status.value = "".join(f"<div>{line}</div>" for line in lines)

        self.drawing.value = picture.element()
        self.drawing.layout.max_width = f"{picture.width:.0f}px"
        self.drawing.layout.min_width = f"{picture.width * 0.8:.0f}px"  # scrolling is better than tiny text
        self.replies.value = accounts.exchanges([e for e in lane.exchanges if e.did in progress.outcomes]).markup


def _state(lane: Lane, progress: Progress) -> str:
    if lane.live:
        return "Paused" if lane.paused else "Under way"
    if lane.error:
        return "Ended: it raised an error"
    if not progress.reason or progress.rule == repr(lane.signal):
        return "Ended: it was stopped"
    return f"Ended: {progress.ending}"


def _waiting(progress: Progress, strategy: Strategy) -> str:
    """The agents that wait, in the order of a built-in strategy. Those that were asked already will be skipped."""
    chips = [
        chip(clipped(abridged(progress.names[did]), 20), NEUTRAL if did in progress.numbers else PROXY)
        for _, did in progress.waiting[:_MAX_WAITING]
    ]
    rest = len(progress.waiting) - len(chips)
    label = next((label for known, label in _CONTAINERS.items() if known is strategy), "Not yet taken:")
    return " ".join([label, *chips, muted(f"and {rest:,} more" if rest else "" if chips else "empty")])
