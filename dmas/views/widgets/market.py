"""The market widget: choose a model and an attack, and watch the rounds."""

from collections.abc import Iterable, Mapping
from typing import Any

import ipywidgets as ui

from dmas.experiments.markets import trading
from dmas.experiments.markets.attacks import ATTACKS, ON_RATINGS
from dmas.experiments.markets.outcome import Market
from dmas.protocol.errors import InputError
from dmas.protocol.plural import count
from dmas.trust.choosing import MODELS
from dmas.views.diagrams.trading import course, floor
from dmas.views.drawing.markup import muted
from dmas.views.drawing.picture import COLUMN, Picture, side_by_side
from dmas.views.drawing.wording import escaped, money
from dmas.views.runs import require
from dmas.views.widgets.frame import field, row
from dmas.views.widgets.panel import Panel

_SMALL = {"buyers": 40, "topics": 8, "fakes": 48, "rounds": 30}
_MENUS = {"model": 1, "attack": 1, "friends": 0.5, "fee": 1, "seed": 0.5}  # with their widths
_FEES = [10**wei for wei in range(13, 17)]
_ROUND_MILLISECONDS = 500


async def market(
    model: str = "personal",
    attack: str = "praise",
    *,
    models: Mapping[str, Any] | None = None,
    attacks: Mapping[str, Any] | None = None,
    **setting: Any,
) -> "Watch":
    """A widget that plays a small market round by round. `models` and `attacks` add your own to its menus, by name.

    Other options are those of `dmas.market`.
    """
    menus = {
        "model": _menu("model", model, ["random", *MODELS], models or {}),
        "attack": _menu("attack", attack, ATTACKS if setting.get("routers") else ON_RATINGS, attacks or {}),
    }
    setting = {"friends": 3, "fee": 10**15, "seed": 0, **_SMALL, **setting, "model": model, "attack": attack}
    return Watch(menus, setting, await _run(menus, setting))


def _menu(what: str, first: str, built_in: Iterable[str], own: Mapping[str, Any]) -> dict[str, Any]:
    require(own, Mapping, f"its {what}s as a dict by name")
    menu = {name: name for name in built_in} | dict(own)
    if first not in list(menu):
        raise InputError(f"the {what} is one of {list(menu)}; add your own with {what}s={{name: ...}}")
    return menu


async def _run(menus: dict[str, dict[str, Any]], setting: dict[str, Any]) -> Market:
    return await trading.market(**setting | {what: menu[setting[what]] for what, menu in menus.items()})


class Watch(Panel):
    """Made by `market`. A change of a menu starts a new run, and the screen is a view of the last that finished."""

    def __init__(self, menus: dict[str, dict[str, Any]], setting: dict[str, Any], market: Market) -> None:
        super().__init__()
        self.market, self._menus, self._setting = market, menus, setting
        rounds, fees = len(market.rounds), [(money(fee), fee) for fee in sorted({*_FEES, setting["fee"]})]
        friends, seeds = sorted({0, 1, 3, setting["friends"]}), sorted({*range(5), setting["seed"]})
        options = zip(_MENUS, (list(menus["model"]), list(menus["attack"]), friends, fees, seeds), strict=True)
        self.menus = [ui.Dropdown(options=each, value=setting[name]) for name, each in options]
        self.model, self.attack, self.friends, self.fee, self.seed = self.menus
        self.play = ui.Play(min=1, max=rounds, value=rounds, interval=_ROUND_MILLISECONDS, show_repeat=False)
        self.round = ui.IntSlider(min=1, max=rounds, value=rounds, layout={"flex": "1 1 200px"})
        self._link = ui.jslink((self.play, "value"), (self.round, "value"))
        self.floor, self.course = (ui.HTML(layout={"flex": "1 1 440px", "max_width": f"{COLUMN}px"}) for _ in range(2))
        fields = [field(name.title(), menu, _MENUS[name]) for name, menu in zip(_MENUS, self.menus, strict=True)]
        player = row(self.play, self.round, align="center")
        self.show(row(*fields), player, self.notice, row(self.floor, self.course, align="flex-start"))
        for menu in self.menus:
            self.on(menu, self._run_chosen)
        self.watch(self.round, *self.menus)
        self.draw()

    @property
    def picture(self) -> Picture:
        pictures = self._pictures()
        return side_by_side(next(iter(pictures)), pictures, COLUMN)

    def draw(self) -> None:
        state = muted("Running. ") if self.busy else self.said
        self.notice.value = state and state + muted("Below is the run before.")
        for box, (heading, picture) in zip((self.floor, self.course), self._pictures().items(), strict=True):
            box.value = f"<b>{escaped(heading)}</b>{picture.element()}"

    def _pictures(self) -> dict[str, Picture]:
        """By their headings."""
        model, attack, friends, fee, seed = (self._setting[name] for name in _MENUS)
        played = self.round.value
        return {
            f"{model} against {attack}, round {played} of {self.round.max}": floor(self.market, played),
            f"Simulated: {count(friends, 'friend')}, fee {money(fee)}, seed {seed}": course(self.market, played),
        }

    async def _run_chosen(self) -> None:
        setting = self._setting | {name: menu.value for name, menu in zip(_MENUS, self.menus, strict=True)}
        if setting != self._setting:
            self.market, self._setting = await _run(self._menus, setting), setting
