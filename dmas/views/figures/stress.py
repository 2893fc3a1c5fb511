"""Figures of a system under stress: when blocks fill, and when something breaks."""

import textwrap
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes

from dmas.experiments.parameters import NO_FAULT
from dmas.experiments.results import Results, matching
from dmas.experiments.summary import described, groups, varied, worded
from dmas.views.drawing import palette
from dmas.views.figures import marks
from dmas.views.figures.chart import Chart, Panel
from dmas.views.figures.layout import answer, caption, chart_of, margin, places, table
from dmas.views.figures.plots import METRICS, on_chain, runs_of

_APART = 0.98  # two level lines that are nearer would look like one


def saturation(results: Results) -> Chart:
    """Exchanges a second, under their ceiling: the gas that blocks hold in a second, over the gas of an exchange.

    That gas is taken from the busiest runs, since an agent's first exchange costs more than its later ones. Fees that
    are collected after a run took none of its block space, so they lower only the rate that could be kept up for good.
    """
    runs = runs_of(results)
    runs = runs.assign(made=runs["exchanges"] * runs["proxies"] * runs["requests"])
    runs = runs.assign(value=runs["made"] / runs["seconds"], used=100 * runs["fullness"])
    shown = on_chain(runs).query("gas_exchanges > 0 and block_time > 0")

    def busiest(rows: pd.DataFrame) -> pd.DataFrame:
        return matching(rows, {"proxies": rows["proxies"].max()})

    def ceiling(rows: pd.DataFrame, *later: str) -> float:
        most = busiest(rows)
        gas = most[["gas_exchanges", *later]].to_numpy().sum() / most["made"].sum()
        return (most["gas_limit"] / most["block_time"]).mean() / gas

    def draw(rows: pd.DataFrame, axes: Axes) -> None:
        order, top = list(places(rows, "proxies")), ceiling(rows)
        knee = top * order[0] / matching(rows, {"proxies": order[0]})["value"].mean()
        marks.means(axes, _once_if_equal(rows, ["proxies"]), "proxies", whole=top)
        rule: dict[str, Any] = {"color": palette.INK, "linewidth": 0.7}
        axes.plot([0, knee], [0, top], linestyle=":", label="in proportion to the fewest buyers", **rule)
        if (lasting := ceiling(rows, "gas_settling")) < _APART * top:
            axes.axhline(lasting, linestyle="--", label="ceiling once fees are collected", **rule)
        axes.axhline(top, label="ceiling: every block full", **rule)
        axes.set(xticks=order, xlim=(0, 1.05 * order[-1]))

    def says(rows: pd.DataFrame) -> str:
        most = busiest(rows)
        return (
            f"at most {ceiling(rows):.1f}, or {ceiling(rows, 'gas_settling'):.1f} once collecting fees is counted. "
            f"With {worded('proxies', most['proxies'].iloc[0])} it makes {most['value'].mean():.1f}, which fills "
            f"{most['used'].mean():.0f}% of the block space"
        )

    columns = {
        "Exchanges per second": lambda rows: f"{rows['value'].mean():.1f}",
        METRICS["fullness"][0]: margin("used", 0, 100),
        METRICS["total"][0]: margin("total", 1),
    }
    note = (
        "The ceiling is calculated: the block gas limit over the block time and an exchange's gas in the busiest runs. "
        "A rate is over a whole run, whose first and last blocks are not full. Fees are collected after the run."
    )
    title, y = "How many exchanges a second fit in the blocks?", "Exchanges per second"
    return replace(chart_of(title, runs, "proxies", y, draw, columns, says, apart=shown, note=note), height=1.9)


def resilience(results: Results) -> Chart:
    """How often the right agent still answers, for each fault and each system."""
    runs = runs_of(results)
    runs = runs.assign(
        value=100 * runs["found"],
        fault=runs.apply(_fault, axis=1),
        system=runs["system"] + runs["bypass"].map({True: " with bypass", False: ""}),
    )
    by, order = varied(runs, "settlement", "bypass", *NO_FAULT), list(results.runs.apply(_fault, axis=1).unique())
    runs = runs.sort_values("fault", key=lambda faults: faults.map(order.index), kind="stable")
    conditions, assumed = [*by, "fault", "system"], (runs["outage"] != "none") & (runs["value"] == 0)
    shown = _once_if_equal(runs, conditions, assumed)
    looks: dict[str, Any] = {}
    for system, fill in marks.FILLS.items():
        light = {"color": sns.light_palette(fill["color"], 3)[1], **marks.HATCHED}
        looks |= {system: fill, f"{system} with bypass": light}

    def draw(rows: pd.DataFrame, axes: Axes) -> None:
        marks.means(axes, rows, "fault", {f: textwrap.fill(f, 14) for f in order}, looks, whole=100, bars=True)
        axes.set_ylim(0, 102)

    def says(rows: pd.DataFrame) -> str:
        means = rows.groupby("system", sort=False)["value"].mean()
        return ", ".join(f"{system} {mean:.0f}%" for system, mean in means.items())

    return Chart(
        "Who still gets the right agent's answer when something breaks?",
        [Panel(described(condition), partial(draw, rows)) for condition, rows in groups(shown, by)],
        "",
        "Answered by the\nright agent (%)",
        f"{caption(runs, 100)} With bypass, a buyer asks the listed children of a router that failed or declined. "
        "Assumed: the centralized system is one host, elsewhere a host is one router, and a buyer has one RPC node.",
        table(shown, conditions, {METRICS["found"][0]: margin("value", 0, 100)}),
        height=1.9,
        wide=True,
        answer=answer(runs, ["fault", *by], says),
    )


def _once_if_equal(rows: pd.DataFrame, by: list[str], where: Any = True) -> pd.DataFrame:
    """A value that the set-up fixes, whatever the seed, is no estimate. Left with one run, it gets no interval."""
    return rows[~(where & rows.duplicated(by) & rows.groupby(by)["value"].transform("nunique").eq(1))]


def _fault(run: "pd.Series[Any]") -> str:
    return described({name: run[name] for name, healthy in NO_FAULT.items() if run[name] != healthy}) or "no fault"
