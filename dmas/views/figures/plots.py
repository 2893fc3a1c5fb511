"""Figures of time and cost, from one scenario's rows. Whatever a figure has no axis or colour for gets a panel."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator

from dmas.experiments.claims import in_all, share_change
from dmas.experiments.intervals import interval
from dmas.experiments.results import Results, matching
from dmas.experiments.summary import CONDITIONS, NO_ANSWER, TIMES, labels, per_run, varied, worded
from dmas.protocol.errors import InputError
from dmas.views.figures import marks
from dmas.views.figures.chart import Chart
from dmas.views.figures.layout import NO_LIMIT, Summary, chart_of, margin, name_of, places

# What `compare` can show, with its label and its question.
METRICS = {
    "total": ("Mean latency (s)", "How long does a request take"),
    "on_chain": ("On-chain time (s)", "How long does a request wait for the chain"),
    "off_chain": ("Off-chain time (s)", "How long does a request spend off the chain"),
    "share": ("On-chain share (%)", "What share of a request's time is on the chain"),
    "throughput": ("Requests per second", "How many requests are answered a second"),
    "fullness": ("Block space used (%)", "How full are the blocks"),
    "exchanges": ("Exchanges per request", "How many exchanges does a request take"),
    "answered": ("Answered (%)", "How many requests get an answer"),
    "found": ("Right agent (%)", "How many requests reach the right agent"),
}
_GAS = {"gas_opening": "opening channels", "gas_exchanges": "in the exchange", "gas_settling": "collecting fees"}
_ABOVE: dict[str, Any] = {"xytext": (0, 2.5), "textcoords": "offset points", "ha": "center", "size": 6}
_ABOVE["bbox"] = {"facecolor": "white", "linewidth": 0, "pad": 0.2}  # the centralized line may pass behind it


def runs_of(results: Results) -> pd.DataFrame:
    """The runs of the one scenario that a figure shows."""
    if len(names := results.scenarios) != 1:
        raise InputError(f"a figure shows one scenario, and these rows have {len(names)}: use .only(scenario=...)")
    return marks.with_systems(per_run(results))


def on_chain(runs: pd.DataFrame) -> pd.DataFrame:
    """Without the centralized system."""
    if (runs["settlement"] == "none").all():
        raise InputError("this figure is about the chain, and these rows are all of the centralized system")
    return runs[runs["settlement"] != "none"]


def split(results: Results, axis: str) -> Chart:
    """Our version of the paper's Figure 2: on-chain time stacked on off-chain time, under the centralized line."""
    shown = on_chain(runs := runs_of(results))
    by = ["settlement", *varied(runs, axis, "settlement")]
    bars = shown.groupby(by)[axis].transform("nunique")
    shown = shown[bars >= min(2, bars.max())]  # beside a trend, a lone bar answers nothing

    def centralized(rows: pd.DataFrame) -> pd.DataFrame:
        return matching(runs, rows[by].iloc[0].to_dict() | {"settlement": "none"})

    def draw(rows: pd.DataFrame, axes: Axes) -> None:
        order, parts = places(rows, axis), {"off_chain": "off-chain", "on_chain": "on-chain (% of all)"}
        marks.stacked(axes, rows.assign(value=rows["total"]), axis, order, parts)
        baseline, line = centralized(rows), {"centralized": {**marks.SYSTEMS["centralized"], "markersize": 3}}
        marks.means(axes, baseline[baseline[axis].isin(list(order))], axis, order, line, y="total")
        for place, own in rows.dropna(subset="total").groupby(axis):
            top = max(own["total"].mean(), interval(own["total"])[1])
            axes.annotate(_share(own), (list(order).index(place), top), **_ABOVE)
        axes.margins(y=0.12)

    def says(rows: pd.DataFrame) -> str:
        first, last = (matching(rows, {axis: place}) for place in _extremes(rows, axis, "share"))
        verdict = f"{share_change(first, last)['verdict']}, " if axis == "proxies" and rows[axis].nunique() > 1 else ""
        twin = matching(centralized(rows), {axis: last[axis].iloc[0]})
        there = f"; there {in_all(last, twin)}" if last["total"].notna().any() else ""
        return f"{verdict}{_course(axis, 'share', _share, rows)}{there}"

    columns = {METRICS[name][0]: margin(name) for name in TIMES} | {METRICS["share"][0]: lambda r: _share(r, "{:.1f}")}
    falls = "Does the on-chain share of latency fall as buyers are added?"
    title = falls if axis == "proxies" else f"How much of a request's time is on the chain, {_by(axis)}?"
    return chart_of(title, runs, axis, METRICS["total"][0], draw, columns, says, apart=shown, note=_unanswered(runs))


def compare(results: Results, metric: str = "total", axis: str = "proxies") -> Chart:
    """One of `METRICS` against a parameter, with a colour for each settlement."""
    if metric not in METRICS or axis not in CONDITIONS:
        raise InputError(f"a metric is one of {', '.join(METRICS)}, and an axis one of {', '.join(CONDITIONS)}")
    (label, question), runs = METRICS[metric], runs_of(results)
    whole = 100 if "%" in label else None
    runs = runs.assign(value=runs[metric] * (whole or 1))
    # A line needs numbers all along it: an axis with "unlimited" on it, or a gap with no answer, gets bars.
    numeric = pd.api.types.is_any_real_numeric_dtype(runs[axis]) and not (axis in NO_LIMIT and runs[axis].min() == 0)
    lines = numeric and runs[axis].nunique() > 1 and runs["value"].notna().all()
    # Both axes are then logarithmic, so that a rate in proportion to the agents is a straight line.
    rate = (metric, axis) == ("throughput", "proxies") and runs[axis].nunique() > 2 and runs["value"].min() > 0

    def draw(rows: pd.DataFrame, axes: Axes) -> None:
        order = places(runs, axis)
        if lines:
            marks.means(axes, rows, axis, whole=whole)
            if axis == "proxies":
                axes.set_xscale("log", base=2)
            axes.set_xticks(list(order), order.values())
        else:
            marks.means(axes, rows, axis, order, marks.FILLS, whole=whole, bars=True)
        if rate:
            axes.set_yscale("log")
            axes.yaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter="{x:g}")
        axes.minorticks_off()
        axes.grid(axis="y")

    def mean(rows: pd.DataFrame) -> str:
        unit = "%" if whole else " s" if metric in TIMES else ""
        return NO_ANSWER if rows["value"].isna().all() else f"{rows['value'].mean():,.3g}{unit}"

    columns, note = {label: margin("value", 2, whole)}, _unanswered(runs) * (metric in (*TIMES, "share"))
    says = mean if axis == "settlement" else partial(_course, axis, "value", mean)
    chart = chart_of(f"{question}, {_by(axis)}?", runs, axis, label, draw, columns, says, note=note, whole=whole)
    return replace(chart, floor=None if rate else 0)


def distribution(results: Results) -> Chart:
    """Every request's latency, at the largest number of buyers. One that got no answer is never done."""
    most = runs_of(results)["proxies"].max()
    requests = marks.with_systems(matching(results.requests, {"proxies": most}))
    end = 1.05 * requests["total"].max() or 1

    def draw(rows: pd.DataFrame, axes: Axes) -> None:
        for system, own in rows.groupby("system", sort=False):
            times, look = sorted(own.loc[own["answered"], "total"]), {**marks.SYSTEMS[system], "marker": ""}
            done = [100 * at / len(own) for at in (*range(len(times) + 1), len(times))]
            axes.step([0, *times, end], done, where="post", clip_on=False, label=system, **look)
        axes.set(xlim=(0, end), ylim=(0, 103))

    def quantile(share: float, form: str, rows: pd.DataFrame) -> str:
        seconds = rows["total"].where(rows["answered"], math.inf).quantile(share, interpolation="higher")
        return form.format(seconds) if math.isfinite(seconds) else NO_ANSWER

    def says(rows: pd.DataFrame) -> str:
        return f"median {quantile(0.5, '{:.1f} s', rows)}, 95th percentile {quantile(0.95, '{:.1f} s', rows)}"

    columns: dict[str, Summary] = {"Count": len, "Median (s)": partial(quantile, 0.5, "{:.2f}")}
    columns["95th percentile (s)"] = partial(quantile, 0.95, "{:.2f}")
    title = "How long do the typical and the slowest requests take?"
    chart = chart_of(title, requests, "settlement", "Requests answered (%)", draw, columns, says)
    return replace(chart, x="Request latency (s)", caption=f"{labels(requests)} All repeats together.")


def gas(results: Results) -> Chart:
    """Gas per exchange, with what is paid before and after it shared out. Slots change no transaction."""
    runs = on_chain(runs_of(results))
    tried = runs.groupby("proxies")["settlement"].nunique()
    runs = matching(runs, {"proxies": tried[tried == tried.max()].index.max()})
    runs = matching(runs, {"slots": runs["slots"].min()})
    each = runs[list(_GAS)].div(runs["exchanges"] * runs["proxies"] * runs["requests"] * 1_000, axis=0)
    runs = runs.assign(**each, value=each.sum(axis=1))

    def draw(rows: pd.DataFrame, axes: Axes) -> None:
        marks.stacked(axes, rows, "system", places(rows, "system"), _GAS)

    def says(rows: pd.DataFrame) -> str:
        return f"{1_000 * round(rows['value'].mean()):,} gas"

    note = "Gas is as the EVM counted it."
    if len(matching(runs, {"settlement": "channel", "open_channels": True})):
        note += " Each buyer opens a channel to every agent; the more exchanges they carry, the less each costs."
    columns = {f"{words.capitalize()} (1,000 gas)": margin(part, 1) for part, words in _GAS.items()}
    title = "How much gas does an exchange cost, all told?"
    return chart_of(title, runs, "settlement", "Gas per exchange\n(thousands)", draw, columns, says, note=note)


def _course(axis: str, column: str, mean: Summary, rows: pd.DataFrame) -> str:
    """How a column goes along an axis, such as "from 74% (1 buyer) to 28% (32 buyers)"."""
    places = dict.fromkeys(_extremes(rows, axis, column))
    ends = [f"{mean(matching(rows, {axis: place}))} ({worded(axis, place)})" for place in places]
    return "from {} to {}".format(*ends) if len(ends) > 1 else ends[0]


def _by(axis: str) -> str:
    return "as buyers are added" if axis == "proxies" else f"by {name_of(axis).split(' (')[0].lower()}"


def _unanswered(runs: pd.DataFrame) -> str:
    return "Times are those of answered requests." * bool(runs["answered"].min() < 1)


def _share(rows: pd.DataFrame, form: str = "{:.0f}%") -> str:
    if rows["total"].isna().all():
        return NO_ANSWER
    return form.format(100 * rows["on_chain"].sum() / (rows["total"].sum() or 1))


def _extremes(rows: pd.DataFrame, axis: str, column: str) -> tuple[Any, Any]:
    """The two ends of a numeric axis; on any other, the places of the least and of the greatest mean."""
    order = list(places(rows, axis))
    if not pd.api.types.is_numeric_dtype(rows[axis]):
        order = list(rows.groupby(axis, sort=False)[column].mean().sort_values(kind="stable").index)
    return order[0], order[-1]
