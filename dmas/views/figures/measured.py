"""Figures that need measured rows: the paper's claim 2, and whether the simulation can be believed."""

from dataclasses import replace
from functools import partial

import pandas as pd
from matplotlib.axes import Axes

from dmas.experiments import claims
from dmas.experiments.results import Results
from dmas.experiments.summary import worded
from dmas.protocol.errors import InputError
from dmas.views.drawing import palette
from dmas.views.figures import marks
from dmas.views.figures.chart import Chart
from dmas.views.figures.layout import chart_of, margin, places

_POINTS = {system: {**look, "linestyle": "none", "markersize": 4} for system, look in marks.SYSTEMS.items()}
_BAND = f"The band is ±{claims.TOLERANCE:.0%}."


def overhead(results: Results) -> Chart:
    """Off-chain time over the centralized latency, with the CPU load of each process that ran agents."""
    pairs = marks.with_systems(claims.baseline_pairs(results))
    if pairs.empty:
        raise InputError("this figure needs measured rows of the centralized system and of another")

    def says(rows: pd.DataFrame) -> str:
        sentence = "with {} {verdict}, at {ratio:.2f} times (CPU {loads})"
        judged = rows.groupby("proxies")
        return "; ".join(sentence.format(worded("proxies", n), **claims.overhead(own)) for n, own in judged)

    columns = {
        "Centralized latency (s)": margin("centralized"),
        "Off-chain time (s)": margin("off_chain"),
        "Ratio": margin("ratio", 3),
        "Verdict": lambda rows: claims.overhead(rows)["verdict"],
        "CPU load of each process": lambda rows: claims.overhead(rows)["loads"],
    }
    title = f"Without its on-chain time, is DMAS within {claims.TOLERANCE:.0%} of a centralized system?"
    y, draw = "Off-chain time over\ncentralized latency", partial(_in_band, pairs, "ratio", 1, 1)
    note = f"{_BAND} CPU is each process's mean share of a core over a run, and peaks are higher."
    return replace(chart_of(title, pairs, "proxies", y, draw, columns, says, note=note), floor=None)


def agreement(results: Results) -> Chart:
    """How far simulated mean latency is from measured, over the same requests."""
    runs = marks.with_systems(claims.twins(results))
    runs["error"] = 100 * (runs["total_simulated"] / runs["total"] - 1)
    columns = {"Measured (s)": margin("total"), "Simulated (s)": margin("total_simulated")}
    columns["Difference (%)"] = margin("error", 1)
    errors = claims.agreement(results).table["error"]
    within = f"In {(errors.abs() <= claims.TOLERANCE).sum()} of {len(errors)} conditions it is."
    answer = f"{within} The differences run from {errors.min():+.1%} to {errors.max():+.1%}."
    title = f"Is simulated latency within {claims.TOLERANCE:.0%} of measured latency?"
    y, draw = "Simulated less\nmeasured latency (%)", partial(_in_band, runs, "error", 0, 100)
    note = f"{_BAND} The twin of each request is simulated in virtual time."
    return replace(chart_of(title, runs, "proxies", y, draw, columns, note=note), floor=None, answer=answer)


def _in_band(runs: pd.DataFrame, y: str, same: float, scale: float, rows: pd.DataFrame, axes: Axes) -> None:
    """The `rows` of one panel as points, on a band of what counts as the `same` latency."""
    reach = scale * claims.TOLERANCE
    axes.axhspan(same - reach, same + reach, color=palette.RULE, alpha=0.4, linewidth=0)
    axes.axhline(same, color=palette.MUTED, linewidth=0.5)
    marks.means(axes, rows, "proxies", places(runs, "proxies"), _POINTS, y=y, apart=0.15)
