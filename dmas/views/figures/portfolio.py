"""Which figures a set of rows calls for, and their files."""

import re
from collections.abc import Iterator
from pathlib import Path

from nbconvert.filters import escape_latex

from dmas.experiments import claims
from dmas.experiments.parameters import NO_FAULT
from dmas.experiments.results import Results, matching
from dmas.experiments.summary import per_run, varied
from dmas.views.figures import plots
from dmas.views.figures.chart import Chart

_CROWDED = 0.7  # of the block space, over a whole run


def charts(results: Results) -> dict[str, Chart]:
    """Every figure of these rows, by name. What a scenario varies decides which it gets, so yours gets them too."""
    drawn = {
        f"{scenario}-{kind}": chart
        for scenario in results.scenarios
        for kind, chart in _of_scenario(results.only(scenario=scenario))
    }
    return drawn | ({"agreement": plots.agreement(results)} if len(claims.twins(results)) else {})


def publish(results: Results, folder: str | Path) -> list[str]:
    """Write each figure and its LaTeX table, and `verdicts.txt`. Gives the figures' names."""
    place, names = Path(folder), []
    place.mkdir(parents=True, exist_ok=True)
    for name, chart in charts(results).items():
        names.append(stem := re.sub(r"[^\w-]", "_", name))
        chart.save_all(place / stem)
        (place / f"{stem}.tex").write_bytes(_latex(chart).encode())
    findings = (judge(results) for judge in (claims.share_claim, claims.off_chain_claim, claims.agreement))
    (place / "verdicts.txt").write_bytes("\n".join(f"{finding}\n" for finding in findings).encode())
    return names


def _of_scenario(results: Results) -> Iterator[tuple[str, Chart]]:
    runs = per_run(results)
    if len(matching(runs, NO_FAULT)) < len(runs):  # a request that fails ends early, so its latency would mislead
        yield "resilience", plots.resilience(results)
        return
    axis = next(iter(varied(runs, "settlement")), "proxies")
    on_chain = runs["settlement"] != "none"
    if on_chain.any():
        yield "split", plots.split(results, axis)
    if axis == "proxies":
        yield "distribution", plots.distribution(results)
        yield "throughput", plots.compare(results, "throughput", axis)
        if on_chain.any():
            yield "gas", plots.gas(results)
        if runs["fullness"].max() >= _CROWDED:
            yield "saturation", plots.saturation(results)
        return
    yield "latency", plots.compare(results, "total", axis)
    for metric in ("exchanges", "found"):
        if runs.groupby("seed")[metric].nunique().max() > 1:
            yield metric, plots.compare(results, metric, axis)


def _latex(chart: Chart) -> str:
    """A table for the `booktabs` package."""
    caption = f"{chart.title}. {chart.caption}".replace("Error bars:", "Margins:")
    escaped = escape_latex(" ".join(caption.split())).replace("σ", r"$\sigma$")
    return chart.table.to_latex(index=False, escape=True, caption=escaped).replace("±", r"$\pm$")
