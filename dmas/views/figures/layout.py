"""What all figures of result rows share: their panels, axes, caption, answer and table follow from the rows."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from dmas.experiments.intervals import method
from dmas.experiments.summary import WORDS, described, groups, labels, varied, with_margin, worded
from dmas.views.drawing.wording import printable
from dmas.views.figures.chart import Chart, Panel

Summary = Callable[[pd.DataFrame], Any]

_MAX_SENTENCES = 9
NO_LIMIT = {"slots": "unlimited", "answers": "no stop"}  # what 0 means for these parameters
_IN_WORDS = ("settlement", "strategy", "outage", "bypass", "open_channels")


def chart_of(
    title: str,
    runs: pd.DataFrame,
    x: str,
    y: str,
    draw: Callable[[pd.DataFrame, Axes], None],
    columns: Mapping[str, Summary],
    says: Summary | None = None,
    *,
    apart: pd.DataFrame | None = None,
    note: str = "",
    whole: float | None = None,
) -> Chart:
    """A figure of `y` against the parameter `x`. Each other parameter that varies gets panels, except the settlement.

    The table has `columns` for each condition, and the answer is what `says` gives for each settlement in each panel.
    `apart` names the runs to draw if each settlement needs its own panel. `note` ends the caption.
    """
    others = ["scenario"] * (runs["scenario"].nunique() > 1) + varied(runs, x, "settlement")
    series = ["settlement", *others]
    shown, by = (runs, others) if apart is None else (apart, series)
    panels = [Panel(described(condition), partial(draw, rows)) for condition, rows in groups(shown, by)]
    numbers, words = table(runs, [*others, "settlement", x], columns), f"{caption(runs, whole)} {note}".strip()
    return Chart(title, panels, name_of(x), y, words, numbers, answer=answer(shown, series, says) if says else "")


def name_of(column: str) -> str:
    """A parameter's name for readers."""
    return WORDS[column][0] if column in WORDS else column.capitalize()


def tick(column: str, value: Any) -> str:
    """A parameter's value where its name stands nearby."""
    if column in NO_LIMIT and not value:
        return NO_LIMIT[column]
    if column in _IN_WORDS:
        return printable(worded(column, value))
    if column == "failing":
        return f"{100 * value:g}%"
    return printable(value) if isinstance(value, str) else f"{value:,.10g}"


def places(rows: pd.DataFrame, column: str) -> dict[Any, str]:
    """A parameter's values with their ticks, from the least to the most if they are numbers. No limit is the most."""
    values = rows[column].drop_duplicates().tolist()
    if pd.api.types.is_numeric_dtype(rows[column]):
        values.sort(key=lambda value: (column in NO_LIMIT and not value, value))
    return {value: tick(column, value) for value in values}


def caption(rows: pd.DataFrame, whole: float | None = None) -> str:
    """How the rows came about, the conditions that they share, and what the error bars are."""
    repeats = {group["seed"].nunique() for _, group in groups(rows, varied(rows))}
    many = str(max(repeats)) if len(repeats) == 1 else f"{min(repeats)} to {max(repeats)}"
    spread = f"Error bars: 95% intervals over {many} repeats ({method(repeats, whole)})"
    return f"{labels(rows)} {'One repeat, so no interval' if repeats == {1} else spread}."


def answer(rows: pd.DataFrame, by: Sequence[str], says: Summary) -> str:
    """A line for each combination of the parameters `by`, if they are few enough to be read."""
    lines = [f"{described(condition)}: {says(group)}." for condition, group in groups(rows, by)]
    too_many = f"The table has the numbers of all {len(lines)} series."
    return "\n".join(lines) if len(lines) <= _MAX_SENTENCES else too_many


def margin(column: str, digits: int = 2, whole: float | None = None) -> Summary:
    """A table's column of means with their intervals."""
    return lambda rows: with_margin(rows[column], digits, whole)


def table(rows: pd.DataFrame, by: Sequence[str], columns: Mapping[str, Summary]) -> pd.DataFrame:
    """A line for each combination of the parameters `by`."""
    return pd.DataFrame(
        {name_of(name): tick(name, value) for name, value in condition.items()}
        | {name: summary(group) for name, summary in columns.items()}
        for condition, group in groups(rows, list(dict.fromkeys(by)))
    )
