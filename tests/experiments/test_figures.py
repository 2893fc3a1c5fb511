"""Result files, verdicts and figures, from rows whose means are known."""

import csv

import pytest
from PIL import Image

from dmas.experiments import Results, agreement, off_chain_claim, share_claim
from dmas.experiments.summary import CONDITIONS
from dmas.protocol.errors import DamagedFile, InputError
from dmas.views import figures
from dmas.views.figures.layout import name_of
from tests.experiments.rows import made_up, repeated, scaling


@pytest.mark.parametrize("gzip", [False, True])
def test_text_stays_text_in_a_spreadsheet_and_reads_back(tmp_path, gzip):
    names = ["=1+1", "+1", "-1+1", "@SUM(A1)", " =1", "'quoted", "NA", "007", 'a,"b"\nc']
    (written := made_up(8, 2, proxies=len(names))).exchanges["agent"] = names
    written.write(tmp_path, gzip=not gzip)
    written.write(tmp_path, gzip=gzip, replace=True)
    assert list(Results.read(tmp_path).exchanges["agent"]) == names
    assert len(list(tmp_path.iterdir())) == 3
    if not gzip:
        with (tmp_path / "exchanges.csv").open(newline="") as file:
            rows = list(csv.DictReader(file))
        assert all(row["agent"].lstrip()[0] not in "=+-@" and row["fee"] == str(10**30) for row in rows)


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


def test_claim_2_is_judged_against_as_many_processes_beside_the_load_of_each():
    real = {"scenario": "real", "clock": "real", "chain": "anvil", "transport": "http", "proxies": 4}
    times = [("paper", 1, 8, 6), ("none", 1, 0, 4), ("paper", 2, 8, 3.1), ("none", 2, 0, 3)]
    runs = [run for name, n, on, off in times for run in repeated(on, off, settlement=name, processes=n, **real)]
    results = Results.join([*runs, *scaling()])
    verdicts = off_chain_claim(results).table[["verdict", "loads"]].to_numpy().tolist()
    assert verdicts == [["it does not hold", "50%"], ["it holds", "50%, 25%"]]
    chart = figures.main_charts(results)["overhead"]
    assert "paper, 2 processes: with 4 buyers it holds, at 1.03 times (CPU 50%, 25%)." in chart.answer
    assert len(chart.figure().axes) == 2
    assert len(agreement(results).table) == 4  # one simulated run is the twin of both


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
    assert [[bar.get_y() + bar.get_height() for bar in bars] for bars in axes.containers[:2]] == [[2, 4], [10, 12]]
    [line] = [line for line in axes.lines if line.get_label() == "centralized"]
    assert list(line.get_ydata()) == [2, 4]
    assert [text.get_text() for text in axes.texts] == ["80%", "67%"]


def test_conditions_get_a_panel_each_and_are_never_averaged_together():
    results = Results.join([*repeated(8, 2), *repeated(8, 20, slots=1)])
    chart = figures.compare(results, "off_chain")
    assert [panel.title for panel in chart.panels] == ["unlimited model slots", "1 model slot"]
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
    assert all("Model latency assumed" in chart.caption for chart in charts.values())
    for name in ("lone-distribution", "sim-throughput", "sim-gas", "walk-split", "broken-resilience", "agreement"):
        assert charts[name].figure(1).get_figwidth() == 3.5
    assert "Measured: embedded, memory, on an abacus" in charts["real-split"].caption


def test_full_blocks_call_for_the_saturation_figure_with_its_ceiling():
    runs = [made_up(8, 2, proxies=proxies, gas_limit=10_000_000) for proxies in (1, 4)]
    for run in runs:
        run.runs["gas_exchanges"] = 10_000_000 * run.runs["proxies"]  # in 10 s, which is 5 blocks
    chart = figures.charts(Results.join(runs))["mine-saturation"]
    assert list(chart.table["Block space used (%)"]) == ["20", "80"]
    assert list(chart.table["Exchanges per second"]) == ["0.8", "3.2"]
    assert list(chart.figure().axes[0].lines[-1].get_ydata()) == pytest.approx([4, 4])


def test_the_ceiling_is_that_of_the_busiest_runs_and_a_second_one_counts_collecting():
    runs = [made_up(8, 2, proxies=n, gas_limit=10_000_000, seed=seed) for n in (1, 4) for seed in (0, 1)]
    for run, gas, seconds in zip(runs, (16, 16, 40, 40), (10, 10, 8, 12), strict=True):  # first exchanges cost more
        run.runs[["gas_exchanges", "gas_settling", "seconds"]] = [gas * 10**6, gas * 10**6 // 4, seconds]
    chart = figures.charts(Results.join(runs))["mine-saturation"]
    [axes] = chart.figure().axes
    assert [line.get_ydata()[0] for line in axes.lines if "ceiling" in line.get_label()] == pytest.approx([3.2, 4])
    assert max(end[1] for bar in axes.collections[0].get_segments() for end in bar) <= 4
    assert "at most 4.0, or 3.2 once collecting fees is counted" in chart.answer


@pytest.mark.full
def test_the_command_writes_every_format_and_size_and_escapes_latex(tmp_path, command):
    Results.join(made_up(8, 2, "../a b", strategy=name) for name in ("dfs", r"my_\x%:walk")).write(tmp_path)
    assert command("figures", tmp_path).exit_code == 0
    names = {path.name.removeprefix("___a_b-split") for path in (tmp_path / "figures").glob("*split*")}
    assert names == {".tex", *(f"-{size}col.{form}" for size in (1, 2) for form in ("pdf", "svg", "png"))}
    with Image.open(tmp_path / "figures" / "___a_b-split-1col.png") as image:
        assert image.width / image.info["dpi"][0] == pytest.approx(3.5, abs=0.01)
    assert r"my\_\textbackslash x\%:walk" in (tmp_path / "figures" / "___a_b-split.tex").read_text()
    assert (tmp_path / "figures" / "verdicts.txt").read_text().count("No verdict") == 3


def test_the_main_figures_are_one_for_each_question_as_pdf_and_png(tmp_path):
    few = [made_up(1, 1, "few", proxies=proxies) for proxies in (1, 2)]
    results = Results.join([*few, *scaling(), *(made_up(8, 2, "pace", block_time=pace) for pace in (1, 2))])
    main = figures.main_charts(results)
    assert len({chart.title for chart in main.values()}) == len(main)
    assert all(chart.title.endswith("?") for chart in main.values())
    assert main["paper-figure-2"].answer == (
        "paper: it falls, from 80% (1 buyer) to 67% (4 buyers); there a request takes 12.0 s in all, "
        "against 4.0 s in the centralized system."
    )
    assert figures.publish(results.only(scenario="pace"), tmp_path, main=True) == ["latency-by-block-time"]
    names = {path.name for path in tmp_path.iterdir()}
    assert names == {"latency-by-block-time.pdf", "latency-by-block-time.png", "verdicts.txt"}


def test_no_limit_is_called_so_and_comes_last():
    results = Results.join(made_up(8, off_chain, slots=slots) for slots, off_chain in ((0, 2), (1, 20), (8, 4)))
    for chart in (figures.compare(results, "total", "slots"), figures.charts(results)["mine-split"]):
        assert [label.get_text() for label in chart.figure().axes[0].get_xticklabels()] == ["1", "8", "unlimited"]
        assert "(unlimited model slots)" in chart.answer


def outage(**values):
    run = made_up(0, 0, outage="node", **values)
    run.requests[["answered", "found"]] = False
    return run


def test_a_total_outage_has_no_latency():
    results = Results.join([*repeated(8, 2), *(outage(seed=seed) for seed in range(3))])
    chart = figures.compare(results, "total", "outage")
    assert list(chart.table["Mean latency (s)"]) == ["10.00 ± 0.02", "no answer"]
    assert [text.get_text() for text in chart.figure().axes[0].texts] == ["paper: no answer"]
    assert "no answer (RPC node down)" in chart.answer
    assert list(figures.compare(results, "throughput", "outage").table["Requests per second"])[1] == "0.00 ± 0.00"


def test_requests_that_fail_at_once_do_not_make_a_run_look_quick():
    run = made_up(8, 2, proxies=2, failing=0.5)
    run.requests.loc[0, ["total", "on_chain", "off_chain", "answered"]] = [0, 0, 0, False]
    chart = figures.compare(run)
    assert list(chart.table["Mean latency (s)"]) == ["10.00"]
    assert "Times are those of answered requests" in chart.caption


def test_resilience_gives_both_ends_of_its_interval():
    runs = [made_up(8, 2, proxies=4, failing=0.25, seed=seed) for seed in range(3)]
    for run, found in zip(runs, (1, 2, 3), strict=True):
        run.requests["found"] = run.requests["proxy"] <= found
    assert list(figures.charts(Results.join(runs))["mine-resilience"].table["Right agent (%)"]) == ["50 (11 to 89)"]


def test_a_caption_states_the_conditions_in_words():
    chart = figures.compare(made_up(8, 2, strategy="dfs", failing=0.25, bypass=True, fanout=2))
    assert "1 request each, DFS, 2 agents in a referral, 2 s blocks, unlimited model slots, 25% of" in chart.caption
    assert not [name for name in CONDITIONS if "_" in name_of(name)]
