"""The rows in `data/results`: today's code gives them, and the figures and the manual say what they say."""

import runpy

import pandas as pd
import pytest

from dmas import paths
from dmas.experiments import Parameters, agreement, off_chain_claim, run_workload, share_claim
from dmas.experiments.intervals import interval
from dmas.experiments.results import matching
from dmas.experiments.scenario import read_scenario
from dmas.experiments.summary import per_run
from tests.experiments.report import PAGES, PASSAGE, charts, committed, passages, refreshed, shares
from tests.experiments.rows import assert_adds_up

FIGURES = paths.ROOT / "figures"
SIMULATED = ["paper-simulated", "block-time", "saturation", "resilience"]


def runs_of(scenario):
    return per_run(committed().only(scenario=scenario))


def test_they_add_up():
    assert_adds_up(committed())
    assert set(committed().only(scenario="paper-simulated").requests["exchanges"]) == {8}  # as in the paper


@pytest.mark.parametrize("name", SIMULATED)
def test_a_scenario_has_the_rows_that_its_file_asks_for(name):
    ran = runs_of(name)[list(Parameters.model_fields)].to_dict("records")
    asked = {job.parameters for job in read_scenario(paths.DATA / f"{name}.yml").jobs}
    assert {Parameters(**values) for values in ran} == asked


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("resilience", {"failing": 0.25, "bypass": True}),
        pytest.param("paper-simulated", {"proxies": 4, "slots": 8}, marks=pytest.mark.full),
        pytest.param("block-time", {"block_time": 12}, marks=pytest.mark.full),
        pytest.param("saturation", {"proxies": 8}, marks=pytest.mark.full),
    ],
)
async def test_todays_code_gives_them(name, values):
    """If it does not, make them again as docs/results.md says."""
    kept = committed().only(scenario=name, settlement="paper", seed=0, **values)
    [run] = kept.runs[list(Parameters.model_fields)].to_dict("records")
    again, same = await run_workload(Parameters(**run)), ["total", "on_chain", "exchanges", "failed", "found"]
    assert again.requests[same].to_dict("list") == kept.requests[same].to_dict("list")
    assert list(again.requests["gas"]) == pytest.approx(list(kept.requests["gas"]), rel=0.01)


def test_the_figures_and_verdicts_are_theirs():
    for judge in (share_claim, off_chain_claim, agreement):
        assert str(judge(committed())) in (FIGURES / "verdicts.txt").read_text(encoding="utf-8")
    names = {path.stem for path in FIGURES.glob("*.pdf")}
    assert names >= {*charts(), "paper-figure-2", "search"}
    assert {path.name for path in FIGURES.iterdir()} == {
        "verdicts.txt",
        *(f"{name}.{form}" for name in names for form in ("pdf", "png")),
    }


def test_the_manuals_numbers_are_theirs():
    texts = {page.name: page.read_text(encoding="utf-8") for page in PAGES}
    stale = [name for name, text in texts.items() if refreshed(text) != text]
    assert not stale, "run `python -m tests.experiments.report`"
    assert set(PASSAGE.findall(texts["results.md"])) >= {"claim-1", "claim-2", "best-case"}
    assert refreshed("<!-- rows: best-case -->1 s<!-- end -->").count(passages()["best-case"]) == 1


def test_the_share_falls_only_behind_a_queue_which_then_hides_the_chain():
    free, queued = (shares().loc[f"paper-simulated, paper, {slots} model slots"] for slots in ("unlimited", 8))
    verdicts = free.verdict, queued.verdict, shares().loc["saturation, paper"].verdict
    assert verdicts == ("no clear change", "it falls", "it rises")
    assert queued.total == pytest.approx(queued.centralized, rel=0.05)
    assert queued.on_many == pytest.approx(queued.on_few, rel=0.05)


def test_a_request_waits_for_six_blocks():
    latency = runs_of("block-time").groupby(["settlement", "block_time"])["total"].mean()
    assert (latency["paper", 12] - latency["paper", 2]) / 10 == pytest.approx(6, rel=0.05)
    assert latency["none"].nunique() == 1


def test_the_busiest_runs_come_near_the_ceiling_and_none_passes_it():
    [axes] = charts()["saturation"].figure().axes
    [ceiling] = [line.get_ydata()[0] for line in axes.lines if line.get_label() == "ceiling: every block full"]
    runs = matching(runs_of("saturation"), {"settlement": "paper"})
    assert 0.9 * ceiling < (runs["exchanges"] * runs["proxies"] * runs["requests"] / runs["seconds"]).max() < ceiling


def test_resilience_has_enough_repeats_to_show_what_bypass_does():
    runs = runs_of("resilience").set_index("seed")
    for _, rows in runs.groupby(["settlement", "bypass", "failing", "censoring", "outage"]):
        low, high = interval(rows["found"], 1)
        assert 0 <= low <= high <= min(1, low + 0.35)
    for fault in ({"failing": 0.25}, {"censoring": 1}):
        found = {key: rows["found"] for key, rows in matching(runs, fault).groupby(["settlement", "bypass"])}
        assert interval(found["paper", True] - found["paper", False])[0] > 0
        assert all(found["paper", bypass].equals(found["none", bypass]) for bypass in (False, True))


@pytest.fixture(scope="module")
def searches():
    return pd.read_csv(paths.DATA / "results" / "search" / "rows.csv")


@pytest.mark.parametrize(("tree", "children", "levels"), [("deep, 63 agents", 2, 5), ("wide, 57 agents", 7, 2)])
def test_the_searches_are_as_theory_says(searches, tree, children, levels):
    rows = matching(searches, {"tree": tree})
    asked = rows.groupby(["held_by", "strategy", "depth of the answer"])["agents asked"].mean()
    sizes = [children**depth for depth in range(levels + 1)]
    for depth in range(1, levels + 1):
        assert asked["one agent", "BFS", depth] == pytest.approx(sum(sizes[:depth]) + (sizes[depth] + 1) / 2, rel=0.2)
    assert asked["one agent", "DFS"].mean() == pytest.approx(sum(sizes) / 2, rel=0.25)
    assert asked["one agent", "BFS", 1] < asked["one agent", "DFS", 1]
    assert all(asked[held, "DFS", levels] < asked[held, "BFS", levels] for held in rows["held_by"].unique())


@pytest.mark.full
async def test_todays_code_gives_the_searches(searches):
    again = await runpy.run_path(str(paths.DATA / "search.py"))["run"]((7, 2), held_by=0, seed=0)
    kept = matching(searches, {"tree": "wide, 57 agents", "held_by": "one agent", "seed": 0})
    assert again == kept[list(again[0])].to_dict("records")
