"""Result files, verdicts and figures, from rows whose means are known."""

import csv
import subprocess
import sys

import pytest
from PIL import Image

from dmas import paths
from dmas.experiments import Results, agreement, off_chain_claim, share_claim
from dmas.experiments.summary import interval
from dmas.protocol.errors import DamagedFile, InputError
from dmas.views import figures
from tests.experiments.rows import assert_adds_up, made_up


def repeated(on_chain, off_chain, **values):
    """Three repeats, whose off-chain times are 0.01 s apart."""
    return [made_up(on_chain, off_chain + (seed - 1) / 100, seed=seed, **values) for seed in range(3)]


def scaling(scenario="mine", **values):
    """From 1 PA to 4, off-chain time doubles in both systems."""
    times = [("paper", 1, 8, 2), ("paper", 4, 8, 4), ("none", 1, 0, 2), ("none", 4, 0, 4)]
    return [
        run
        for settlement, proxies, on_chain, off_chain in times
        for run in repeated(on_chain, off_chain, scenario=scenario, settlement=settlement, proxies=proxies, **values)
    ]


def test_the_committed_rows_add_up():
    assert_adds_up(Results.read(paths.DATA / "results"))


@pytest.mark.parametrize("gzip", [False, True])
@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "'quoted", "NA", "007", 'a,"b"\nc'])
def test_text_stays_text_in_a_spreadsheet_and_reads_back(tmp_path, name, gzip):
    (written := made_up(8, 2)).exchanges["agent"] = name
    written.write(tmp_path, gzip=not gzip)
    written.write(tmp_path, gzip=gzip)
    assert list(Results.read(tmp_path).exchanges["agent"]) == [name]
    assert len(list(tmp_path.iterdir())) == 3
    if not gzip:
        with (tmp_path / "exchanges.csv").open(newline="") as file:
            [row] = csv.DictReader(file)
        assert row["agent"].lstrip()[0] not in "=+-@"
        assert row["fee"] == str(10**30)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [("\n1,", "\n2,", "version 2"), ("on_chain", "chain2", "no column 'on_chain'"), (",10,8,", ",ten,8,", "'total'")],
)
def test_damaged_rows_are_refused(tmp_path, old, new, message):
    made_up(8, 2).write(tmp_path)
    (file := tmp_path / "requests.csv").write_text(file.read_text().replace(old, new))
    with pytest.raises(DamagedFile, match=message):
        Results.read(tmp_path)


def test_two_folders_of_one_scenario_are_not_mixed(tmp_path):
    for name in "ab":
        made_up(8, 2).write(tmp_path / name)
    assert len(Results.read(tmp_path).scenarios) == 2


def test_the_interval_is_students():
    assert interval([1, 2, 3]) == pytest.approx((2 - 2.484, 2 + 2.484), abs=1e-3)


@pytest.mark.parametrize(("off_chain", "verdict"), [(4, "it falls"), (1, "it rises"), (2, "no clear change")])
def test_claim_1_goes_whichever_way_the_rows_do(off_chain, verdict):
    results = Results.join([*repeated(8, 2), *repeated(8, off_chain, proxies=4)])
    [row] = share_claim(results).table.itertuples()
    assert (row.verdict, row.share_few, row.share_many) == (verdict, 0.8, pytest.approx(8 / (8 + off_chain)))


@pytest.mark.parametrize(("off_chain", "verdict"), [(2.1, "it holds"), (2.5, "it does not hold"), (2.2, "undecided")])
def test_claim_2_goes_whichever_way_the_measured_rows_do(off_chain, verdict):
    runs = [*repeated(8, off_chain, clock="real"), *repeated(0, 2, clock="real", settlement="none"), *scaling("other")]
    [row] = off_chain_claim(Results.join(runs)).table.itertuples()
    assert (row.verdict, row.ratio) == (verdict, pytest.approx(off_chain / 2))


def test_without_the_rows_that_it_needs_there_is_no_verdict():
    simulated = Results.join(scaling())
    for finding in (off_chain_claim(simulated), agreement(simulated), share_claim(simulated.only(proxies=1))):
        assert "No verdict" in str(finding)
    assert list(share_claim(simulated.only(seed=0)).table["verdict"]) == ["undecided"]


def test_a_simulation_that_is_off_is_told_where():
    measured = [*repeated(8, 2.5, scenario="m", clock="real"), *repeated(10, 5, scenario="m", clock="real", proxies=4)]
    finding = agreement(Results.join([*scaling(), *measured]))
    assert list(finding.table["verdict"]) == ["yes", "no"]
    assert "+2.00 s on the chain and +1.00 s off it" in finding.sentences[1]


def test_figure_2_stacks_the_means_under_the_centralized_line():
    [axes] = figures.charts(Results.join(scaling()))["mine-split"].figure().axes
    assert [[bar.get_height() for bar in bars] for bars in axes.containers] == [[10, 12], [2, 4]]
    [line] = [line for line in axes.lines if line.get_label() == "centralized"]
    assert list(line.get_ydata()) == [2, 4]
    assert [text.get_text() for text in axes.texts] == ["80%", "67%"]


def test_conditions_get_a_panel_each_and_are_never_averaged_together():
    results = Results.join([*repeated(8, 2), *repeated(8, 20, slots=1)])
    chart = figures.compare(results, "off_chain")
    assert [panel.title for panel in chart.panels] == ["unlimited slots", "1 slots"]
    assert list(chart.table["Off-chain time (s)"]) == ["2.00 ± 0.02", "20.00 ± 0.02"]
    with pytest.raises(InputError, match="one scenario"):
        figures.compare(Results.join([results, made_up(1, 1, "other")]))


def test_what_a_scenario_varies_decides_its_figures_and_each_can_be_drawn():
    runs = [*scaling("sim"), *repeated(8, 2, scenario="real", clock="real"), made_up(0, 0, "lone", settlement="none")]
    runs += [made_up(8, 2, "walk", strategy=name) for name in ("dfs", r"my_$\odd$:walk")]
    runs += [made_up(8, 2, "broken", **fault) for fault in ({}, {"censoring": 1, "bypass": True}, {"outage": "node"})]
    charts = figures.charts(Results.join(runs))
    kinds = ["split", "distribution", "throughput", "gas"]
    expected = [f"{name}-{kind}" for name in ("sim", "real") for kind in kinds]
    expected += ["lone-distribution", "lone-throughput", "walk-split", "walk-latency", "broken-resilience", "agreement"]
    assert list(charts) == expected
    for chart in charts.values():
        assert chart.figure(1).get_figwidth() == 3.5
        assert "Model latency assumed" in chart.caption
    assert "Measured: embedded, memory, on an abacus" in charts["real-split"].caption


def test_full_blocks_call_for_the_saturation_figure_with_its_ceiling():
    runs = [made_up(8, 2, proxies=proxies, gas_limit=10_000_000) for proxies in (1, 4)]
    for run in runs:
        run.runs["gas_exchanges"] = 10_000_000 * run.runs["proxies"]  # in 10 s, which is 5 blocks
    chart = figures.charts(Results.join(runs))["mine-saturation"]
    assert list(chart.table["Block space used (%)"]) == ["20", "80"]
    assert list(chart.table["Exchanges per second"]) == ["0.8", "3.2"]
    assert list(chart.figure().axes[0].lines[-1].get_ydata()) == pytest.approx([4, 4])


def test_the_command_writes_every_format_and_size_and_escapes_latex(tmp_path):
    Results.join(made_up(8, 2, "../a b", strategy=name) for name in ("dfs", r"my_\x%:walk")).write(tmp_path)
    subprocess.run([sys.executable, "-m", "dmas", "figures", tmp_path], check=True)
    names = {path.name.removeprefix("___a_b-split") for path in (tmp_path / "figures").glob("*split*")}
    assert names == {".tex", *(f"-{size}col.{form}" for size in (1, 2) for form in ("pdf", "svg", "png"))}
    with Image.open(tmp_path / "figures" / "___a_b-split-1col.png") as image:
        assert image.width / image.info["dpi"][0] == pytest.approx(3.5, abs=0.01)
    assert r"my\_\textbackslash x\%:walk" in (tmp_path / "figures" / "___a_b-split.tex").read_text()
    assert (tmp_path / "figures" / "verdicts.txt").read_text().count("No verdict") == 3


def test_the_widget_redraws_from_the_chosen_rows():
    runs = [*scaling(), *(made_up(8, 2, "walk", strategy=name) for name in ("dfs", "<b>:walk"))]
    controls, picture, numbers = figures.explore(Results.join(runs)).children
    scenario, metric, axis = controls.children
    before, metric.value = picture.value, "share"
    assert picture.value != before
    assert "66.67" in numbers.value
    scenario.value = "walk"
    assert axis.value == "strategy"
    assert "&lt;b&gt;:walk" in numbers.value
