"""A market after one of its rounds: who bought from whom, and where the money has gone."""

from collections import Counter
from collections.abc import Sequence

import pandas as pd

from dmas.experiments.markets.outcome import Market
from dmas.protocol.limits import GWEI
from dmas.protocol.plural import count
from dmas.views.drawing.palette import BAD, GOOD, MUTED, NEUTRAL, PANEL, PAPER, PROXY, SERVICE
from dmas.views.drawing.picture import COLUMN, Canvas, Picture

MAX_BUYERS, MAX_TOPICS, MAX_SELLERS = 120, 8, 8  # drawn; the figures count everyone

_LEFT, _WIDTH = 10, COLUMN - 20
_BUYERS_IN_A_ROW, _BUYER = 26, 20
_STALL_HEIGHT = 29
_PLOT_LEFT, _PLOT_WIDTH, _PLOT_HEIGHT = 96, COLUMN - 114, 80
_MONEY = {"profit": "attacker's profit", "loss": "buyers' loss", "honest_profit": "honest sellers' profit"}
_STROKES = [(BAD, None), (PROXY, "6 3"), (SERVICE, "2 3")]  # of a plot's lines, in order


def floor(market: Market, played: int) -> Picture:
    """The buyers and the sellers in round number `played`, counting from 1."""
    canvas, trades = Canvas(), market.purchases.query(f"round == {played - 1} and outcome == 'answer'")
    honest, fake = trades[~trades["fake"]], trades[trades["fake"]]
    cheated = int((~honest["good"]).sum())
    canvas.text(_LEFT, 14, f"Buyers: {cheated} of {len(honest)} got a bad answer in this round", 13, bold=True)
    y = _buyers(canvas, 40, honest["good"].tolist())

    canvas.text(_LEFT, y, "Sellers, a column for each topic", 13, bold=True)
    stalls, sales = _stalls(market, played), Counter(honest["seller"])
    praise, slander = Counter(fake["seller"][fake["stars"] > 3]), Counter(fake["seller"][fake["stars"] < 3])
    width, agents = _WIDTH / MAX_TOPICS, market.agents
    for column, stall in enumerate(stalls[:MAX_TOPICS]):
        for place, name in enumerate(stall[:MAX_SELLERS]):
            x, top = _LEFT + column * width, y + 14 + place * _STALL_HEIGHT
            is_bad, is_new = agents.at[name, "role"] == "bad seller", 0 < agents.at[name, "joined"] == played - 1
            canvas.tinted(x, top, width - 4, 25, BAD if is_bad else NEUTRAL, stroke_dasharray="4 2" if is_bad else None)
            if sales[name]:
                canvas.badge(x + 13, top + 12.5, sales[name], PROXY)
            rated = "".join(f"{mark}{given[name]}" for mark, given in (("▲", praise), ("▼", slander)) if given[name])
            canvas.text(x + width - 7, top + 7, "new" if is_new else "", 11, anchor="end")
            canvas.text(x + width - 7, top + 18, rated, 11, anchor="end")
    y += 28 + min(MAX_SELLERS, len(stalls[0])) * _STALL_HEIGHT
    canvas.legend(_LEFT, y, {"honest": NEUTRAL, "the attacker's (dashed)": BAD, "sales to honest buyers": PROXY})
    canvas.text(_LEFT, y + 20, "▲ fakes' praise, ▼ fakes' bad ratings, new: it has just taken a new DID", 11, MUTED)
    hidden = sum(map(len, stalls)) - sum(len(stall[:MAX_SELLERS]) for stall in stalls[:MAX_TOPICS])
    left_out = [count(n, who) for n, who in ((len(honest) - MAX_BUYERS, "buyer"), (hidden, "seller")) if n > 0]
    canvas.text(_LEFT, y + 38, f"Not drawn: {' and '.join(left_out)}" if left_out else "", 11, MUTED)
    return canvas.picture(f"The market in round {played}", COLUMN, y + (50 if left_out else 34))


def course(market: Market, played: int) -> Picture:
    """Bad purchases and money, up to round number `played`. The axes fit the whole run, so they stand still."""
    canvas, shares = Canvas(), market.rounds[["bad_share"]]
    canvas.text(_LEFT, 14, f"Bad purchases: {shares['bad_share'][:played].mean():.0%} so far", 13, bold=True)
    _plot(canvas, 32, shares * 100, played, "%", least=100)

    gwei = market.rounds[list(_MONEY)].astype(float).cumsum() / GWEI
    canvas.text(_LEFT, 148, "Money so far, in gwei, after fees and gas", 13, bold=True)
    _plot(canvas, 166, gwei, played)
    for y, (column, label), (colour, dashes) in zip((280, 297, 314), _MONEY.items(), _STROKES, strict=True):
        canvas.line(_LEFT, y, _LEFT + 26, y, colour, stroke_width=2.5, stroke_dasharray=dashes)
        canvas.text(_LEFT + 34, y, f"{label}: {gwei[column].iloc[played - 1]:,.0f} gwei")
    return canvas.picture(f"The market up to round {played}", COLUMN, 326)


def _buyers(canvas: Canvas, y: float, served: Sequence[bool]) -> float:
    """Draw a disc for each buyer. Returns the `y` of the next heading."""
    for number, good in enumerate(served[:MAX_BUYERS]):
        row, place = divmod(number, _BUYERS_IN_A_ROW)
        x, middle = _LEFT + 9 + place * _BUYER, y + row * _BUYER
        canvas.add("circle", cx=x, cy=middle, r=8.5, fill=GOOD if good else BAD)
        canvas.text(x, middle, "✓" if good else "✕", 11, PAPER, "middle")
    return y + (min(len(served), MAX_BUYERS) - 1) // _BUYERS_IN_A_ROW * _BUYER + 30


def _stalls(market: Market, played: int) -> list[list[str]]:
    """Each topic's sellers under their names of that round. One that is renamed keeps its place."""
    stalls: dict[int, list[str]] = {}
    sellers = market.agents[market.agents["topic"].notna() & (market.agents["joined"] < played)]
    for name, topic, was in zip(sellers.index, sellers["topic"], sellers["was"], strict=True):
        stall = stalls.setdefault(topic, [])
        if was in stall:
            stall[stall.index(was)] = name
        else:
            stall.append(name)
    return list(stalls.values())


def _plot(canvas: Canvas, top: float, rounds: pd.DataFrame, played: int, unit: str = "", least: float = 1) -> None:
    """A line for each column. The vertical axis takes in 0 and `least`."""
    low, high = min(0, rounds.min(axis=None)), max(least, rounds.max(axis=None))
    step, scale, bottom = _PLOT_WIDTH / max(1, len(rounds) - 1), _PLOT_HEIGHT / (high - low), top + _PLOT_HEIGHT
    canvas.box(_PLOT_LEFT, top, _PLOT_WIDTH, _PLOT_HEIGHT, PANEL, 0)
    canvas.line(_PLOT_LEFT, top + high * scale, _PLOT_LEFT + _PLOT_WIDTH, top + high * scale, MUTED)
    for y, value in ((top, high), (bottom, low)):
        canvas.text(_PLOT_LEFT - 7, y, f"{value:,.0f}{unit}", 11, MUTED, "end")
    canvas.text(_PLOT_LEFT + _PLOT_WIDTH, bottom + 12, f"rounds 1 to {len(rounds)}", 11, MUTED, "end")
    for column, (colour, dashes) in zip(rounds, _STROKES, strict=False):
        points = [(_PLOT_LEFT + at * step, top + (high - v) * scale) for at, v in enumerate(rounds[column][:played])]
        path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
        canvas.add("polyline", points=path, fill="none", stroke=colour, stroke_width=2, stroke_dasharray=dashes)
        canvas.add("circle", cx=points[-1][0], cy=points[-1][1], r=3.5, fill=colour)
