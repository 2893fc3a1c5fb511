"""`dmas sweep`, with real kernels."""

import asyncio
import itertools
import os
import signal
import subprocess
import sys
from contextlib import ExitStack

import nbformat
import pandas as pd
import psutil
import pytest
from distributed import Client

from dmas import paths
from dmas.experiments import Results, provenance, run_workload
from dmas.experiments.folder import Folder
from dmas.experiments.scenario import read_scenario
from dmas.protocol.errors import InputError
from tests.experiments.children import is_alive, started, wait_until
from tests.experiments.rows import TIMINGS, assert_adds_up, made_up

SMOKE = paths.DATA / "smoke.yml"
DMAS = [sys.executable, "-m", "dmas"]
IN_THE_FOREGROUND = {"process_group": 0, "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}

# In place of the workload: notes when it ran, fails or hangs while a file says so, and hands in ready-made rows.
QUICK = """
import pathlib, shutil, time
here, began = pathlib.Path({here!r}), time.time()
assert not (here / f"break-{{proxies}}").exists(), "=broken on purpose"
if (here / "hang").exists():
    (here / "hanging").touch()
    time.sleep(3_600)
time.sleep(0.3 * (clock == 'real'))
shutil.copytree(here / f"rows-{{proxies}}", out)
with (here / "log").open("a") as log:
    print(proxies, clock, began, time.time(), file=log)
"""


class Quick:
    """Sweeps of a notebook that takes no time."""

    def __init__(self, folder, most=6):
        self.folder, self.out = folder, folder / "out"
        cells = [nbformat.v4.new_code_cell(source) for source in ("", QUICK.format(here=str(folder)))]
        cells[0].metadata.tags = ["parameters"]
        language = {"kernelspec": {"name": "python3", "display_name": "Python", "language": "python"}}
        nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=language), folder / "quick.ipynb")
        for proxies in range(1, most + 1):
            made_up(8, proxies, proxies=proxies).write(folder / f"rows-{proxies}")

    def plan(self, text, name="mine"):
        (file := self.folder / f"{name}.yml").write_text(f"notebook: quick.ipynb\n{text}")
        return Folder(read_scenario(file), self.out)

    def run(self, text, workers=1):
        asyncio.run((sweep := self.plan(text)).finish(workers, None))
        return sweep

    @property
    def log(self):
        return pd.read_csv(self.folder / "log", sep=" ", names=["proxies", "clock", "began", "ended"])

    @property
    def in_rows(self):
        return list(Results.read(self.out).runs["proxies"])


@pytest.fixture
def quick(tmp_path):
    return Quick(tmp_path)


def timings(results):
    return results.exchanges[[*TIMINGS, "agent"]]


@pytest.fixture(scope="module")
def smoke(tmp_path_factory):
    out = tmp_path_factory.mktemp("smoke")
    done = subprocess.run([*DMAS, "sweep", SMOKE, "--out", out, "--workers", "2"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "8/8" in done.stderr
    return out


@pytest.mark.full
def test_the_command_runs_notebook_8_and_its_rows_are_those_of_the_workload(tmp_path, scheduler, command):
    (file := tmp_path / "one.yml").write_text("parameters: {proxies: 1, requests: 1, world: 4}")
    assert command("sweep", file, "--out", tmp_path / "out", "--scheduler", scheduler).exit_code == 0
    alone = asyncio.run(run_workload(read_scenario(file).jobs[0].parameters))
    assert timings(Results.read(tmp_path / "out")).equals(timings(alone))


@pytest.mark.full
@pytest.mark.timeout(900)
def test_the_smoke_sweep_keeps_rows_and_notebooks_and_times_as_one_process_does(smoke):
    results = Results.read(smoke)
    assert (len(results.runs), len(results.requests), len(results.exchanges)) == (8, 32, 256)
    assert_adds_up(results)
    assert {path.stem for path in smoke.glob("runs/*.ipynb")} == set(results.runs["run"])
    alone = asyncio.run(run_workload(read_scenario(SMOKE).jobs[3].parameters))
    swept = results.only(settlement="paper", proxies=3, seed=0)
    assert timings(swept).reset_index(drop=True).equals(timings(alone))


@pytest.mark.full
def test_a_failed_run_is_reported_and_left_out_and_only_it_is_redone(quick, monkeypatch):
    (broken := quick.folder / "break-2").touch()
    [failure] = quick.run("grid: {proxies: [1, 2]}").failures
    assert (failure.what, failure.error) == ("proxies=2 seed=0", "AssertionError: =broken on purpose")
    assert "broken on purpose" in str(nbformat.read(failure.notebook, 4).cells[-1].outputs)
    assert failure.run in (quick.out / "failed.csv").read_text()
    assert quick.in_rows == [1]

    broken.unlink()
    assert not quick.run("grid: {proxies: [1, 2]}").failures
    assert list(quick.log["proxies"]) == quick.in_rows == [1, 2]
    assert not failure.notebook.exists()
    assert not (quick.out / "failed.csv").exists()

    grid = "grid: {proxies: [1, 2]}"
    quick.run("grid: {proxies: [2]}")
    assert (len(quick.log), quick.in_rows) == (2, [2])
    assert len(Results.read(next(quick.out.glob("runs/replaced-*"))).runs) == 2
    assert len(quick.plan(grid).missing) == 0
    assert len(quick.plan("parameters: {slots: 3}\n" + grid).missing) == 2
    with pytest.raises(InputError, match="holds the rows of 'mine'"):
        quick.plan(grid, "other")
    next(quick.out.glob("runs/*.json")).write_text('{"version": 1, "runs": "cut sho')
    assert len(quick.plan(grid).missing) == 1
    monkeypatch.setattr(provenance, "software", lambda: "edited")
    assert len(quick.plan(grid).missing) == 2


@pytest.mark.full
def test_a_measured_run_shares_the_machine_with_no_other(quick):
    quick.run("grid:\n- {proxies: [1, 2], clock: real}\n- {proxies: [3, 4]}", workers=2)
    assert sorted(quick.in_rows) == [1, 2, 3, 4]
    for one, other in itertools.permutations(quick.log.itertuples(), 2):
        assert one.clock == "virtual" or one.ended < other.began or other.ended < one.began
    assert list(quick.log["clock"]) == ["virtual", "virtual", "real", "real"]


def own_notebook(folder, scenario, more=""):
    settings = 'size = 1  # agents\nstrategy: str = "greedy"\nloud = False\nidle = 0\nseed = 5\nout = ""'
    settings += more
    table = "size,y,said,id,wei\\n{size},{size * seed},{strategy} {loud},007,\\n{size},-1.10,,12e3,{10**18 + 1}"
    work = f'open(out, "w").write(f"{table}")'
    cells = [nbformat.v4.new_code_cell(settings, metadata={"tags": ["parameters"]}), nbformat.v4.new_code_cell(work)]
    language = {"kernelspec": {"name": "python3", "display_name": "Python", "language": "python"}}
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=language), folder / "own.ipynb")
    (file := folder / "own.yml").write_text(f"notebook: own.ipynb\n{scenario}")
    return read_scenario(file)


def test_the_users_own_notebook_gets_the_parameters_and_is_run_again_if_what_it_read_changes(
    tmp_path, monkeypatch, command
):
    async def in_a_thread(function, runs, ended, *cluster):  # a worker would take seconds to load papermill
        for run in runs:
            ended(run, await asyncio.to_thread(function, **run.arguments))

    monkeypatch.setattr("dmas.experiments.folder.perform_all", in_a_thread)
    scenario = own_notebook(tmp_path, "repeats: 2\nparameters: {strategy: 007, loud: yes}\ngrid: {size: [0.5]}")
    assert [job.values["seed"] for job in scenario.jobs] == [5, 6]
    (prices := tmp_path / "prices.txt").write_text("1")
    monkeypatch.setenv("MY_RATE", "2")
    reads = f"\nimport os\nos.listdir('.'), open({str(prices)!r}).read(), os.getenv('MY_RATE')"
    scenario = own_notebook(tmp_path, "parameters: {strategy: 007, loud: yes}\ngrid: {size: [0.5]}", reads)
    assert command("sweep", tmp_path / "own.yml", "--out", out := tmp_path / "out").exit_code == 0
    assert (out / "rows.csv").read_text().splitlines() == [  # its cells stay as it wrote them
        "strategy,loud,size,seed,y,said,id,wei",
        "007,True,0.5,5,2.5,007 True,007,",
        "007,True,0.5,5,-1.10,,12e3,1000000000000000001",
    ]
    assert not Folder(scenario, out).missing
    prices.write_text("3")
    assert Folder(scenario, out).missing
    prices.write_text("1")
    monkeypatch.setenv("MY_RATE", "4")
    assert Folder(scenario, out).missing


def test_a_value_that_is_derived_in_the_parameters_cell_is_refused(tmp_path):
    with pytest.raises(InputError, match="liars would not follow size"):
        own_notebook(tmp_path, "grid: {size: [50, 100]}", "\n%time 1\nliars = size // 5")


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ("sise: 2", "did you mean 'size'"),
        ("proxies: 2", "no key 'proxies'"),
        ("idle: 2", "idle cannot affect a run"),
        ("size: many", "cannot be 'many'"),
    ],
)
def test_what_the_users_own_notebook_cannot_take_is_refused(tmp_path, grid, message):
    with pytest.raises(InputError, match=message):
        own_notebook(tmp_path, f"grid: {{{grid}}}")


def test_what_cannot_work_is_refused_before_anything_starts(tmp_path, monkeypatch, command):
    quick = Quick(tmp_path, 0)
    monkeypatch.setenv("DMAS_CACHE", str(quick.folder / "cache"))
    monkeypatch.setenv("PATH", "")
    quick.plan("parameters: {clock: real, chain: anvil}")
    (mine := quick.folder / "requests.csv").write_text("text,agent\n")
    for out, message in [("out", r"needs Node\.js"), ("quick.ipynb", "is a file"), (".", "has a requests.csv that")]:
        with pytest.raises(InputError, match=message):
            command("sweep", quick.folder / "mine.yml", "--out", quick.folder / out)
    assert mine.read_text() == "text,agent\n" and not quick.out.exists()


@pytest.mark.full
@pytest.mark.skipif(sys.platform == "win32", reason="it sends SIGINT")
def test_ctrl_c_keeps_what_is_done(quick):
    quick.plan(grid := "grid: {proxies: [1, 2, 3, 4, 5, 6]}")
    command = [*DMAS, "sweep", quick.folder / "mine.yml", "--out", quick.out, "--workers", "1"]
    with started(*command, stderr=subprocess.PIPE, text=True, **IN_THE_FOREGROUND) as sweep:
        assert any("1/6" in line for line in sweep.stderr)
        sweep.send_signal(signal.SIGINT)
        said = sweep.stderr.read()
        assert sweep.wait() == 130
    assert "The same command resumes" in said
    assert "Traceback" not in said
    assert 0 < len(quick.plan(grid).missing) == 6 - len(quick.in_rows) < 6


@pytest.mark.full
@pytest.mark.skipif(sys.platform == "win32", reason="it sends signals")
@pytest.mark.parametrize("by", ["SIGTERM", "a terminal's Ctrl-C"])
def test_a_sweep_that_is_stopped_in_mid_run_leaves_no_kernel(quick, by):
    (quick.folder / "hang").touch()
    quick.plan("grid: {proxies: [1]}")
    command = [*DMAS, "sweep", quick.folder / "mine.yml", "--out", quick.out]
    with started(*command, stderr=subprocess.PIPE, text=True, **IN_THE_FOREGROUND) as sweep:
        wait_until((quick.folder / "hanging").exists)
        family = psutil.Process(sweep.pid).children(recursive=True)
        if by == "SIGTERM":
            sweep.terminate()
        else:
            os.killpg(sweep.pid, signal.SIGINT)
        assert sweep.wait() == 130
        wait_until(lambda: not any(map(is_alive, family)))
        assert [line for line in sweep.stderr.read().splitlines()[1:] if line and "0/1" not in line] == [
            "Stopped with 0 of 1 runs done. The same command resumes."
        ]


@pytest.mark.full
@pytest.mark.timeout(1_800)
def test_timings_are_the_same_on_two_workers_and_on_a_cluster_that_loses_one(smoke, tmp_path):
    dask, card, out = [sys.executable, "-m", "dask"], tmp_path / "scheduler.json", tmp_path / "cluster"
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    with ExitStack() as stack:
        stack.enter_context(started(*dask, "scheduler", "--port", "0", "--scheduler-file", card, *local))
        with Client(scheduler_file=card, set_as_default=False) as client:
            address = client.scheduler.address
        worker = [*dask, "worker", address, "--no-nanny", "--nthreads", "1", "--local-directory", tmp_path, *local]
        workers = [stack.enter_context(started(*worker, cwd=tmp_path)) for _ in range(2)]
        with Client(address, set_as_default=False) as client:
            client.wait_for_workers(2)
        sweep = stack.enter_context(started(*DMAS, "sweep", SMOKE, "--out", out, "--scheduler", address))
        wait_until(lambda: len(list(out.glob("runs/*.json"))) >= 2 or sweep.poll() is not None)
        assert sweep.poll() is None
        workers[0].kill()
        assert sweep.wait() == 0

    assert timings(Results.read(out)).equals(timings(Results.read(smoke)))


@pytest.mark.full
def test_the_notebook_runs_under_plain_papermill_and_keeps_earlier_rows(tmp_path):
    flags = {"proxies": "1", "requests": "1", "settlement": "none", "bypass": "false", "world": "6", "out": "rows"}
    command = [sys.executable, "-m", "papermill", paths.NOTEBOOKS / "08_scalability_run.ipynb", "out.ipynb"]
    for chosen in (flags, flags | {"requests": "2"}):
        subprocess.run(command + [word for flag in chosen.items() for word in ("-p", *flag)], cwd=tmp_path, check=True)
    assert "run-2." in (tmp_path / "out.ipynb").read_text()
    assert len(Results.read(tmp_path / "rows").only(scenario="single", settlement="none").exchanges) == 4 + 8
