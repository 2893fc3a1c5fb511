"""From rows to means. A run is the unit: requests in one run share blocks and slots, so they are not independent."""

import math
import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from dmas.experiments.parameters import Parameters
from dmas.experiments.results import Results
from dmas.protocol.plural import count

CONDITIONS = [name for name in Parameters.model_fields if name != "seed"]
MEANS = ["total", "on_chain", "off_chain", "exchanges", "answered", "found"]

# Student's t at 97.5%, by degrees of freedom. Between entries the larger value is taken.
_T = {1: 12.706, 2: 4.303, 3: 3.182, 4: 2.776, 5: 2.571, 6: 2.447, 7: 2.365, 8: 2.306, 9: 2.262, 10: 2.228}
_T |= {12: 2.179, 14: 2.145, 19: 2.093, 24: 2.064, 29: 2.045, 40: 2.021, 60: 2.0, 120: 1.98}


def per_run(results: Results) -> pd.DataFrame:
    """The runs, each with its requests' `MEANS`, its on-chain `share`, answered requests a second, and `fullness`.

    That is the exchanges' gas over what the blocks of that time could hold.
    """
    means = results.requests.groupby(["scenario", "run"])[MEANS].mean()
    runs = results.runs.join(means, on=["scenario", "run"], how="inner")
    answered = runs["answered"] * runs["proxies"] * runs["requests"]
    seconds = runs["seconds"].where(runs["seconds"] > 0)
    return runs.assign(
        share=(runs["on_chain"] / runs["total"]).fillna(0),
        throughput=answered / seconds,
        fullness=runs["gas_exchanges"] * runs["block_time"] / seconds / runs["gas_limit"],
    )


def interval(values: Iterable[float]) -> tuple[float, float]:
    """The 95% confidence interval of the mean; NaN for fewer than two values."""
    known = [value for value in values if math.isfinite(value)]
    if len(known) < 2:
        return math.nan, math.nan
    t = _T[max(degrees for degrees in _T if degrees < len(known))]
    mean, margin = statistics.fmean(known), t * statistics.stdev(known) / math.sqrt(len(known))
    return mean - margin, mean + margin


def with_margin(values: "pd.Series[float]", digits: int = 2) -> str:
    """Such as "13.20 ± 0.41"."""
    low, high = interval(values)
    return f"{values.mean():,.{digits}f}" + ("" if math.isnan(low) else f" ± {(high - low) / 2:,.{digits}f}")


def varied(rows: pd.DataFrame, *but: str) -> list[str]:
    """The parameters that differ among these rows. Rows that differ in one are never averaged together."""
    return [name for name in CONDITIONS if name not in but and rows[name].nunique() > 1]


def groups(rows: pd.DataFrame, by: Sequence[str]) -> Iterator[tuple[dict[str, Any], pd.DataFrame]]:
    """Each combination of the columns `by` with its rows, in the order of the rows."""
    if not by and len(rows):
        yield {}, rows
    for values, group in rows.groupby(list(by), sort=False) if by else ():
        yield dict(zip(by, values, strict=True)), group


def worded(name: str, value: Any) -> str:
    """A parameter's value as a label."""
    match name, value:
        case "settlement", "none":
            return "centralized"
        case "scenario" | "settlement" | "strategy", _:
            return str(value)
        case "proxies", _:
            return count(value, "PA")
        case "slots", _:
            return f"{value or 'unlimited'} slots"
        case "block_time", _:
            return f"{value:g} s blocks" if value else "instant blocks"
        case "gas_limit", _:
            return f"{value:,} gas a block"
        case "answers", _:
            return f"stop at {count(value, 'answer')}" if value else "no stop"
    return f"{name} = {value:g}" if isinstance(value, float) else f"{name} = {value}"


def described(values: Mapping[str, Any]) -> str:
    """Several, in a row."""
    return ", ".join(worded(name, value) for name, value in values.items())


def labels(rows: pd.DataFrame) -> str:
    """How these rows came about: what is measured, simulated or assumed, and the conditions that they share."""
    how = [
        "Simulated: embedded EVM, virtual time"
        if way["timing"] == "simulated"
        else f"Measured: {way['chain']}, {way['transport']}, on {'; '.join(group['hardware'].unique())}"
        for way, group in groups(rows, ["timing", "chain", "transport"])
    ]
    model = [
        f"measured ({way['model']})"
        if way["model"]
        else f"assumed (lognormal, median {way['model_seconds']:g} s, σ {way['model_sigma']:g})"
        for way, _ in groups(rows, ["model", "model_seconds", "model_sigma"])
    ]
    stated = ["proxies", "block_time", "slots"]
    stated += ["gas_limit"] if (rows["gas_limit"] != Parameters().gas_limit).any() else []
    shared = {name: rows[name].iloc[0] for name in stated if rows[name].nunique() == 1}
    parts = [*how, f"Model latency {' or '.join(dict.fromkeys(model))}", described(shared)]
    return " ".join(f"{part[0].upper()}{part[1:]}." for part in parts if part)
