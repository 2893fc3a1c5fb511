"""The paper's two claims, and the simulation's own, judged from rows. Comparisons are paired by seed."""

import math
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd

from dmas.experiments.intervals import interval
from dmas.experiments.parameters import NO_FAULT
from dmas.experiments.results import CONTEXT, Results, matching
from dmas.experiments.summary import CONDITIONS, TIMES, cpu_loads, described, groups, labels, per_run, varied

TOLERANCE = 0.10  # what counts as the same latency

_HOW = ("clock", "chain", "transport", "processes", "requests")  # a measured run and its twin may differ in these


@dataclass(frozen=True, repr=False)
class Finding:
    """A question, a sentence for each condition, and the numbers behind them. With no rows, it says what is missing."""

    question: str
    sentences: list[str]
    table: pd.DataFrame

    def __repr__(self) -> str:
        wrapper = textwrap.TextWrapper(110, initial_indent="- ", subsequent_indent="  ", break_on_hyphens=False)
        return "\n".join([self.question, *map(wrapper.fill, self.sentences)])


def share_claim(results: Results) -> Finding:
    """Claim 1: the on-chain share of latency falls as buyers are added. Compares the fewest with the most."""
    runs, rows, sentences = matching(per_run(results), NO_FAULT), [], []
    for condition, group in _conditions(runs, "settlement"):
        if condition["settlement"] in ("paper", "escrow") and group["proxies"].nunique() > 1:
            few, many = (matching(group, {"proxies": group["proxies"].agg(end)}) for end in ("min", "max"))
            twin = matching(runs, condition | {"settlement": "none", "proxies": group["proxies"].max()})
            whole = {"total": many["total"].mean(), "centralized": twin["total"].mean()}
            rows.append({"condition": described(condition), **share_change(few, many), **whole})
            sentences.append(f"{_SHARE.format(**rows[-1])} At the most buyers {in_all(many, twin)}. {labels(group)}")
    missing = "rows of `paper` settlement at two numbers of buyers; data/paper-simulated.yml makes them"
    return _finding("Claim 1: does the on-chain share fall as buyers are added?", sentences, rows, missing)


_SHARE = (
    "{condition}: {verdict}. From {few} to {many} buyers the share goes from {share_few:.1%} to {share_many:.1%} "
    "({interval}), on-chain time from {on_few:.2f} to {on_many:.2f} s, and off-chain time from {off_few:.2f} to "
    "{off_many:.2f} s."
)


def share_change(few: pd.DataFrame, many: pd.DataFrame) -> dict[str, Any]:
    """How the on-chain share differs between the runs of two conditions."""
    low, high = interval(100 * (many.set_index("seed")["share"] - few.set_index("seed")["share"]))
    verdict = (
        "undecided" if math.isnan(low) else "it falls" if high < 0 else "it rises" if low > 0 else "no clear change"
    )
    row: dict[str, Any] = {"verdict": verdict, "interval": _bounds(low, high, "+.1f", " points of change")}
    for name, runs in (("few", few), ("many", many)):
        on, off = runs["on_chain"].mean(), runs["off_chain"].mean()
        share = on / (on + off) if on else 0.0
        row |= {name: runs["proxies"].iloc[0], f"share_{name}": share, f"on_{name}": on, f"off_{name}": off}
    return row


def in_all(runs: pd.DataFrame, centralized: pd.DataFrame) -> str:
    """The mean latency of these runs in words, beside that of their `centralized` twins if there are any."""
    baseline = centralized["total"].mean()
    beside = "" if math.isnan(baseline) else f", against {baseline:.1f} s in the centralized system"
    return f"a request takes {runs['total'].mean():.1f} s in all{beside}"


def off_chain_claim(results: Results) -> Finding:
    """Claim 2: without its on-chain time, DMAS matches the centralized system.

    Only measured rows count, because virtual time makes the cryptography free.
    """
    pairs = baseline_pairs(results)
    rows = [{"condition": described(c), **overhead(runs)} for c, runs in _conditions(pairs, "settlement", "proxies")]
    sentences = [*map(_OFF_CHAIN.format_map, rows), *(labels(runs) for _, runs in groups(pairs, ["scenario"]))]
    question = f"Claim 2: without on-chain time, is DMAS within {TOLERANCE:.0%} of the centralized system?"
    missing = "measured rows of both systems, since virtual time makes computation free; data/paper-measured.yml"
    return _finding(question, sentences, rows, f"{missing} makes them")


_OFF_CHAIN = (
    "{condition}: {verdict}. Off-chain time is {off_chain:.2f} s against {centralized:.2f} s, or {ratio:.3f} times "
    "({interval}). With on-chain time it is {total:.2f} s. CPU load of each process: {loads}."
)


def baseline_pairs(results: Results) -> pd.DataFrame:
    """Each measured run of DMAS, with its twin's latency as `centralized`, and the `ratio` of claim 2."""
    runs = matching(per_run(results), NO_FAULT | {"timing": "measured"})
    same = ["scenario", "seed", *(name for name in CONDITIONS if name != "settlement")]
    centralized = matching(runs, {"settlement": "none"})[[*same, "total"]].rename(columns={"total": "centralized"})
    pairs = runs[runs["settlement"] != "none"].merge(centralized, on=same)
    return pairs.assign(ratio=pairs["off_chain"] / pairs["centralized"])


def overhead(pairs: pd.DataFrame) -> dict[str, Any]:
    """The verdict on claim 2 for the `baseline_pairs` of one condition."""
    low, high = interval(pairs["ratio"])
    means = pairs[["off_chain", "total", "centralized"]].mean()
    verdict = "it holds" if high <= 1 + TOLERANCE else "it does not hold" if low > 1 + TOLERANCE else "undecided"
    ratio = means["off_chain"] / means["centralized"]
    loads = ", ".join(f"{load:.0%}" for load in cpu_loads(pairs).mean())
    return {"verdict": verdict, **means, "ratio": ratio, "interval": _bounds(low, high, ".3f"), "loads": loads}


def twins(results: Results) -> pd.DataFrame:
    """Each measured run's mean times, and those of the same requests in a simulated run, such as `total_simulated`."""
    same = [*(name for name in CONDITIONS if name not in _HOW), "seed", "proxy", "request"]
    measured, simulated = (matching(results.requests, {"timing": timing}) for timing in ("measured", "simulated"))
    pairs = measured.merge(simulated.drop_duplicates(same)[same + TIMES], on=same, suffixes=("", "_simulated"))
    return pairs.groupby(list(CONTEXT), sort=False)[TIMES + [f"{t}_simulated" for t in TIMES]].mean().reset_index()


def agreement(results: Results) -> Finding:
    """Whether simulated mean latency is near the measured one, and where the difference lies if it is not."""
    rows = []
    for condition, runs in _conditions(twins(results), "settlement", "proxies"):
        measured, simulated = runs["total"].mean(), runs["total_simulated"].mean()
        error, load = simulated / measured - 1, cpu_loads(matching(results.runs, condition)).mean().max()
        row = {"condition": described(condition), "verdict": "yes" if abs(error) <= TOLERANCE else "no"}
        gaps = {f"{part}_gap": (runs[part] - runs[f"{part}_simulated"]).mean() for part in ("on_chain", "off_chain")}
        rows.append(row | {"measured": measured, "simulated": simulated, "error": error, **gaps, "cpu_load": load})
    sentences = [(_AGREEMENT + _CAUSE * (row["verdict"] == "no")).format_map(row) for row in rows]
    question = f"Is simulated mean latency within {TOLERANCE:.0%} of measured?"
    missing = "measured and simulated rows of one workload; data/paper-measured.yml and paper-simulated.yml make them"
    return _finding(question, sentences, rows, missing)


_AGREEMENT = "{condition}: {verdict}. Simulated {simulated:.2f} s, measured {measured:.2f} s ({error:+.1%})."
_CAUSE = (
    " Measured less simulated is {on_chain_gap:+.2f} s on the chain and {off_chain_gap:+.2f} s off it. The busiest "
    "process used {cpu_load:.0%} of a core, which virtual time does not count."
)


def _conditions(rows: pd.DataFrame, *named: str) -> Iterator[tuple[dict[str, Any], pd.DataFrame]]:
    """The rows of each scenario, grouped by the `named` parameters and by the others that it varies, except buyers."""
    for _, own in groups(rows, ["scenario"]):
        yield from groups(own, ["scenario", *named, *varied(own, "settlement", "proxies")])


def _bounds(low: float, high: float, form: str, unit: str = "") -> str:
    return "one repeat gives no interval" if math.isnan(low) else f"95% interval {low:{form}} to {high:{form}}{unit}"


def _finding(question: str, sentences: list[str], rows: list[dict[str, Any]], missing: str) -> Finding:
    return Finding(question, sentences if rows else [f"No verdict: this needs {missing}."], pd.DataFrame(rows))
