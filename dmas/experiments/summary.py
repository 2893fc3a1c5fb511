"""From rows to means. A run is the unit: requests in one run share blocks and slots, so they are not independent."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from dmas.experiments.intervals import ENOUGH, interval
from dmas.experiments.parameters import Parameters
from dmas.experiments.results import Results

CONDITIONS = [name for name in Parameters.model_fields if name != "seed"]
TIMES = ["total", "on_chain", "off_chain"]
MEANS = [*TIMES, "exchanges", "answered", "found"]
NO_ANSWER = "no answer"  # stands for the time of requests that all failed

_STATED = ("proxies", "requests", "strategy", "block_time", "slots")  # the others only if they are not the default
_IN_LABELS = ("settlement", "clock", "chain", "transport", "model", "model_seconds", "model_sigma", "record")

# Each parameter's name on an axis, the phrase for a value of it, and the values that have words of their own.
WORDS: dict[str, tuple[str, str, dict[Any, str]]] = {
    "scenario": ("Scenario", "{}", {}),
    "fault": ("Fault", "{}", {}),
    "settlement": ("Settlement", "{}", {"none": "centralized"}),
    "strategy": ("Strategy", "{}", {"dfs": "DFS", "bfs": "BFS", "parallel_bfs": "parallel BFS"}),
    "proxies": ("Buyers", "{:,} buyer{s}", {}),
    "requests": ("Requests of each buyer", "{:,} request{s} each", {}),
    "processes": ("Processes", "{} processes", {1: "1 process"}),
    "slots": ("Model slots", "{:,} model slot{s}", {0: "unlimited model slots"}),
    "block_time": ("Block time (s)", "{:g} s blocks", {0: "instant blocks"}),
    "gas_limit": ("Block gas limit", "{:,} gas a block", {}),
    "answers": ("Answers to stop at", "stop at {:,} answer{s}", {0: "no stop"}),
    "fanout": ("Agents in a referral", "{:,} agent{s} in a referral", {}),
    "failing": ("Agents offline", "{percent}% of agents offline", {}),
    "censoring": ("Censoring routers", "{:,} censoring router{s}", {}),
    "outage": ("Outage", "{} down", {"none": "no outage", "node": "RPC node down"}),
    "bypass": ("Bypass", "with bypass", {False: "no bypass"}),
    "open_channels": ("Opening of channels", "channels opened ahead", {False: "channels opened on demand"}),
    "model_seconds": ("Median model latency (s)", "median model latency {:g} s", {}),
    "model_sigma": ("Spread of model latency (σ)", "σ of model latency {:g}", {}),
}


def per_run(results: Results) -> pd.DataFrame:
    """The runs, each with its requests' `MEANS`, its on-chain `share`, answered requests a second, and `fullness`.

    That is the exchanges' gas over what the blocks of that time could hold. A request that got no answer has no
    latency, so times are those of the answered ones, and NaN in a run that has none.
    """
    requests = results.requests
    timed = requests.assign(**{name: requests[name].where(requests["answered"]) for name in TIMES})
    runs = results.runs.join(timed.groupby(["scenario", "run"])[MEANS].mean(), on=["scenario", "run"], how="inner")
    seconds = runs["seconds"].where(runs["seconds"] > 0)
    return runs.assign(
        share=(runs["on_chain"] / runs["total"]).mask(runs["total"] == 0, 0),
        throughput=(runs["answered"] * runs["proxies"] * runs["requests"] / seconds).mask(runs["answered"] == 0, 0),
        fullness=(runs["gas_exchanges"] * runs["block_time"] / seconds / runs["gas_limit"]).fillna(0),
    )


def cpu_loads(runs: pd.DataFrame) -> pd.DataFrame:
    """The share of one core that each process used while the workload ran: a row a run, and a column a process."""
    return runs["cpu_loads"].str.split(expand=True).astype(float)


def with_margin(values: "pd.Series[float]", digits: int = 2, whole: float | None = None) -> str:
    """Such as "13.20 ± 0.41", or for an interval that can be lopsided, "51 (38 to 64)"."""
    low, high = interval(values, whole)
    mean = f"{values.mean():,.{digits}f}"
    if math.isnan(low):
        return NO_ANSWER if values.isna().all() else mean
    if whole or values.count() >= ENOUGH:
        return f"{mean} ({low:,.{digits}f} to {high:,.{digits}f})"
    return f"{mean} ± {(high - low) / 2:,.{digits}f}"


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
    _, phrase, special = WORDS.get(name, (name, f"{name} {{}}", {"": f"no {name}"}))
    percent = f"{100 * value:g}" if name == "failing" else ""
    return special.get(value) or phrase.format(value, s="s" * int(value != 1), percent=percent)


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
    defaults = Parameters().model_dump()
    shared = {name: rows[name].iloc[0] for name in CONDITIONS if name not in _IN_LABELS and rows[name].nunique() == 1}
    shared = {name: value for name, value in shared.items() if name in _STATED or value != defaults[name]}
    parts = [*how, f"Model latency {' or '.join(dict.fromkeys(model))}", described(shared)]
    return " ".join(f"{part[0].upper()}{part[1:]}." for part in parts if part)
