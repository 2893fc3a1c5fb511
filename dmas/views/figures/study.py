"""The figure of a study: one column's means against a key, with a colour for a second and a panel for the rest."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes

from dmas.experiments.intervals import method
from dmas.experiments.summary import groups
from dmas.views.drawing import palette
from dmas.views.drawing.wording import printable
from dmas.views.figures.chart import Chart, Panel
from dmas.views.figures.marks import means

_COLOURS = [palette.PROXY, palette.SERVICE, palette.GOOD, palette.CHAIN, palette.BAD, palette.STORE, palette.INK]
_MARKERS, _DASHES = "os^Dv<>", ["-", "--", "-.", ":"]
_MOST_TICKS = 8


def chart(
    runs: pd.DataFrame, x: str, y: str, hue: str | None, whole: int | None, labels: Mapping[Any, str], how: str
) -> Chart:
    """`runs` has one row a run, and only the keys that vary. With a `whole` of 100, `y` is a percentage."""

    def name(column: str) -> str:
        return labels.get(column, column[:1].upper() + column[1:].replace("_", " "))

    def shown(value: Any) -> str:
        return printable(str(labels.get(value, f"{value:.15g}" if isinstance(value, float) else value)))

    others, values = [key for key in runs if key not in (x, y, hue, "seed")], runs[x].drop_duplicates().tolist()
    numeric = pd.api.types.is_any_real_numeric_dtype(runs[x]) and len(values) > 1 and runs[x].abs().max() < 2**53
    series = pd.Series([f"{printable(name(hue))}: {shown(value)}" for value in runs[hue]] if hue else "", runs.index)
    colours = _COLOURS if series.nunique() <= len(_COLOURS) else sns.color_palette("husl", series.nunique())
    looks = {
        label: {"color": colour, "marker": _MARKERS[at % 7], "linestyle": _DASHES[at % 4] if numeric else "none"}
        for at, (label, colour) in enumerate(zip(series.unique(), colours, strict=False))
    }

    def draw(rows: pd.DataFrame, axes: Axes) -> None:
        drawn = pd.DataFrame({"x": rows[x], "value": rows[y], "system": series[rows.index]})
        apart = (max(values) - min(values)) / 60 if numeric else 0.5 / len(looks)  # or intervals hide each other
        means(axes, drawn, "x", None if numeric else {v: shown(v) for v in values}, looks, whole=whole, apart=apart)
        if numeric and len(values) <= _MOST_TICKS:
            axes.set_xticks(values, map(shown, values))
            axes.margins(x=0.1)
        axes.grid(axis="y")
        axes.ticklabel_format(axis="y", style="plain", useOffset=False)  # in full, with no "1e6" in a corner

    counts = runs.groupby([key for key in runs if key not in (y, "seed")])[y].count()
    many = " to ".join(map(str, dict.fromkeys([counts.min(), counts.max()])))
    spread = f"Means of {many} runs, with 95% intervals ({method(counts, whole)})."
    return Chart(
        f"{name(y)} by {name(x)[:1].lower()}{name(x)[1:]}",
        [
            Panel(", ".join(f"{name(key)}: {shown(value)}" for key, value in condition.items()), partial(draw, rows))
            for condition, rows in groups(runs, others)
        ],
        name(x),
        name(y) + " (%)" * (whole == 100 and "%" not in name(y)),
        f"{how} {spread if counts.max() > 1 else 'One run each: too few seeds for an interval.'}",
        runs,
        floor=0 if runs[y].min() >= 0 else None,
    )
