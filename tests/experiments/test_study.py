"""`dmas.study`, with real child processes."""

import asyncio
import functools
import hashlib
import json
import os
import random
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import psutil
import pytest
from jupyter_client.manager import run_kernel

import dmas
from dmas.errors import InputError
from dmas.experiments import pool, simulate, worker
from dmas.experiments.child import Child
from dmas.experiments.fingerprint import fingerprint
from dmas.experiments.folder import Folder
from dmas.experiments.plan import plan_of
from tests.experiments.children import is_alive, started, wait_until

study = functools.partial(dmas.study, workers=1)


@pytest.fixture(scope="module")
def lasting_child():
    child = Child(worker.serve)
    child.close = lambda: None
    yield child
    Child.close(child)


@pytest.fixture
def warm(lasting_child, monkeypatch):
    """Studies whose runs read no file and end by themselves share one process, which saves starting theirs."""
    monkeypatch.setattr(pool, "Child", lambda main: lasting_child)


def logging_to(log):
    def run(x, seed, scale=10):
        with log.open("a") as file:
            print(x, seed, file=file)
        return {"y": scale * x + seed * x, "note": "=1+1"}

    return run


async def test_real_agents_run_in_virtual_time_and_functions_appear_by_name(warm):
    async def run(strategy, seed):
        if strategy == "socket":
            async with await dmas.World.create(settlement="none") as world:
                seller = await world.add_service("caller", calling_out)
                return {"asked": len((await (await world.add_proxy("alice")).discover("?", start=[seller])).answers)}
        async with await dmas.World.create(block_time=3) as world:
            graph = nx.DiGraph([(0, 1), (0, 2), (1, 3)])
            graph.nodes[2]["handler"] = lambda request: time.sleep(0.01) or "here"
            agents, alice = await dmas.add_graph(world, graph, fee=5), await world.add_proxy("alice")
            began = alice.clock.now()
            found = await alice.discover("?", start=[agents[0]], strategy=strategy, stop=dmas.after(answers=1))
            return {"asked": " ".join(found.visited), "seconds": alice.clock.now() - began}

    async def calling_out(request):
        with socket.create_server(("127.0.0.1", 0)) as server:
            await asyncio.open_connection(*server.getsockname())

    done = await study(run, {"strategy": [dmas.dfs, dmas.bfs, "socket"]})
    assert done.rows.to_dict("records") == [
        {"strategy": "dfs", "seed": 0, "asked": "0 1 3 2", "seconds": 33},  # three blocks each, but two for a decline
        {"strategy": "bfs", "seed": 0, "asked": "0 1 2", "seconds": 27},
    ]
    [mistake] = done.failures  # and not a row in which the seller failed
    assert mistake.values == {"strategy": "socket", "seed": 0} and 'needs clock="real"' in mistake.error
    assert done.manifest["how"] == ["Simulated in virtual time"]


def searching():
    async def run(seed):
        network = dmas.MemoryTransport(latency=0.4, loss=0.05, seed=seed)
        async with await dmas.World.create(block_time=1, transport=network) as world:
            agents, alice = await dmas.add_graph(world, nx.complete_graph(4)), await world.add_proxy("alice")
            async with dmas.churn(agents, 0.1, seconds=2, seed=seed):
                found = await alice.discover("?", start=agents.values(), strategy=dmas.parallel_bfs)
            return {"ended": alice.clock.now(), "outcomes": " ".join(e.outcome for e in found.exchanges)}

    return run


@pytest.mark.full
async def test_simulated_timings_are_those_of_a_run_made_alone_whatever_its_worker_ran_before():
    rows = (await dmas.study(run := searching(), repeats=4, workers=2)).rows
    assert rows["ended"].nunique() > 1
    assert rows.to_dict("records") == [{"seed": n, **await simulate(lambda _, n=n: run(n))} for n in range(4)]


async def test_a_key_that_the_function_never_uses_is_refused():
    def run(plain, enclosed, idle, seed):
        return {"y": plain + sum(enclosed for _ in range(2))}

    with pytest.raises(InputError, match="never uses 'idle'"):
        await study(run, {"plain": [1, 2], "enclosed": [1, 2], "idle": [1, 2]})


async def test_all_chance_follows_the_seed(tmp_path, monkeypatch):
    (tmp_path / "lucky.py").write_text("import numpy\nrng = numpy.random.default_rng(0)\n")
    monkeypatch.syspath_prepend(tmp_path)
    lucky, new, old, dice = __import__("lucky"), np.random.default_rng(), np.random.RandomState(), random.Random()

    async def run(way, seed):
        draws = [new.random(), old.random(), dice.random(), random.random(), np.random.random(), lucky.rng.random()]
        return {"way": way, "loop": asyncio.get_running_loop().seed, **dict(zip("abcdef", draws, strict=True))}

    rows = (await study(run, {"way": [0, 1]}, repeats=2)).rows
    del sys.modules["lucky"]
    assert list(rows["loop"]) == [0, 0, 1, 1]
    assert all(rows[c][0] == rows[c][1] != rows[c][2] == rows[c][3] for c in "abcdef")


async def test_a_run_that_overruns_or_dies_fails_alone_and_one_may_use_a_process_pool():
    def run(how):
        while how == "spin":
            pass
        if how == "die":
            os._exit(7)
        with ProcessPoolExecutor(1) as processes:
            return {"y": processes.submit(abs, -3).result()}

    done = await study(run, {"how": ["spin"]}, timeout=0.2, progress=False)
    assert done.failures[0].error == "TimeoutError: it took more than the timeout of 0.2 seconds"
    done = await study(run, {"how": ["die", "pool"]})
    assert "status 7" in done.failures[0].error and list(done.rows["y"]) == [3]


async def test_cells_reach_the_rows_whole_and_harmless(tmp_path, capsys, warm):
    def run(x):
        if x == 3:
            raise ValueError("it said \x1b]0;title\x07")
        sales = pd.DataFrame({"agent": ["a", "a"], "=1+1": [1, 2]}).groupby("agent").sum()
        return sales if x == 2 else {"wei": 10**18 + 1, "said": "\x1b[2J"}

    done = await study(run, {"x": [1, 2, 3]}, out=tmp_path)
    assert (done.rows["wei"][0], done.rows["agent"][1]) == (10**18 + 1, "a")
    assert (tmp_path / "rows.csv").read_text().splitlines() == [
        "x,seed,wei,said,agent,'=1+1",
        "1,0,1000000000000000001,\\x1b[2J,,",
        "2,0,,,a,3",
    ]
    assert "\x1b]" not in capsys.readouterr().err + (tmp_path / "failed.csv").read_text()


@pytest.mark.parametrize("name", ["rows.csv", "failed.csv", "manifest.json"])
async def test_a_file_of_the_users_is_never_changed(tmp_path, name):
    (tmp_path / "runs/tensorboard").mkdir(parents=True)
    (tmp_path / name).write_text("my,own\n")
    with pytest.raises(InputError, match=f"has a {name} that the workbench did not write"):
        await study(lambda: {}, out=tmp_path)
    assert (tmp_path / name).read_text() == "my,own\n"


async def test_a_folder_belongs_to_one_study_and_says_how_its_rows_were_made(tmp_path, warm):
    def first(x):
        return {"y": len(dict(api_key="hush")) / x}  # noqa: C408

    done = await study(first, {"x": [1]}, out=tmp_path)
    before = (tmp_path / "rows.csv").read_text()
    assert done.manifest == json.loads(text := (tmp_path / "manifest.json").read_text())
    assert done.manifest["grid"] == [{"x": [1]}] and dmas.__version__ in done.manifest["workbench"]
    assert "def first(x)" in done.manifest["source"] and "hush" not in text
    assert f"numpy-{np.__version__}" in done.manifest["libraries"] and "CPUs" in done.manifest["hardware"][0]
    with pytest.raises(InputError, match="holds the rows of 'first'"):
        await study(lambda: {}, out=tmp_path)
    assert (await study(first, {"x": [0]}, out=tmp_path)).failures
    assert (tmp_path / "rows.csv").read_text() == before


async def test_only_what_is_missing_is_run_and_a_default_fills_its_column(tmp_path, warm):
    run, out = logging_to(log := tmp_path / "log"), tmp_path / "out"
    await study(run, {"x": [1]}, repeats=2, out=out)
    next(out.glob("runs/*.json")).write_text('{"version": 1, "rows": [')
    done = await study(run, {"x": [1, 2]}, repeats=2, out=out)
    assert len(log.read_text().splitlines()) == 2 + 3
    assert list(done.rows["y"]) == list(pd.read_csv(out / "rows.csv")["y"]) == [10, 20, 11, 22]
    assert set(pd.read_csv(out / "rows.csv")["note"]) == {"'=1+1"}
    resumed = await dmas.study(run, {"x": [1, 2]}, repeats=2, out=out, scheduler="never dialled")
    assert resumed.rows.equals(done.rows)
    union = await study(run, [{"x": 1}, {"x": 1, "scale": {"none": 0}}], out=out)
    assert union.rows[["scale", "y"]].to_numpy().tolist() == [[10, 10], ["none", 0]]
    [kept] = out.glob("runs/replaced-*")
    assert list(pd.read_csv(kept / "rows.csv")["y"]) == [10, 20, 11, 22] and (kept / "manifest.json").exists()


async def test_a_run_that_raises_is_listed_and_the_others_are_compared_in_pairs(tmp_path, warm):
    def run(way, size, seed):
        if (way, size, seed) == ("b", 2, 0):
            raise ValueError("unlucky")
        return [{"y": 100 * seed + size * (way == "b") * (1 + seed) + part, "hit": seed > 0} for part in (0, 2)]

    done = await study(run, {"way": ["a", "b"], "size": [1, 2]}, repeats=3, out=tmp_path)
    [failure] = done.failures
    assert (failure.what, failure.error) == ("way=b size=2 seed=0", "ValueError: unlucky")
    assert "in run" in failure.traceback and "unlucky" in (tmp_path / "failed.csv").read_text()
    table = done.compare("y", by="way")
    assert table[["size", "way", "against", "difference", "pairs"]].to_numpy().tolist() == [
        [1, "b", "a", 2, 3],
        [2, "b", "a", 5, 2],
    ]
    assert table["high"][0] == pytest.approx(2 + 4.303 / 3**0.5, abs=1e-3)
    figure = done.plot(x="size", y="y", hue="way")
    assert [list(bars.lines[0].get_ydata()) for bars in figure.axes[0].containers] == [[101, 101], [103, 156]]
    assert "1 failed run. Means of 2 to 3 runs" in figure.get_supxlabel()
    figure.savefig(tmp_path / "y.pdf")
    assert b"Type3" not in (tmp_path / "y.pdf").read_bytes()
    for wrong, message in [
        (("size", "yy"), "did you mean 'y'"),
        (("size", "way"), "runs returned"),
        (("seed", "y"), "seed"),
    ]:
        with pytest.raises(InputError, match=message):
            done.plot(*wrong)


@pytest.mark.parametrize(
    ("result", "message"),
    [(None, "gave NoneType"), ({"path": [1]}, "list as 'path'"), ({"x": -1}, "value for 'x'")],
)
async def test_a_result_that_is_not_a_row_ends_the_study(tmp_path, warm, result, message):
    def run(x):
        (tmp_path / str(x)).touch()
        return result

    with pytest.raises(InputError, match=message):
        await study(run, {"x": range(50)})
    assert len(list(tmp_path.iterdir())) <= 2


@pytest.mark.parametrize(
    ("grid", "options", "message"),
    [
        ({"sise": [1]}, {}, "no key 'sise'; did you mean 'size'"),
        ({}, {}, "needs 'size'"),
        ({"size": []}, {}, "as a list"),
        ({"size": nx.path_graph(2)}, {}, "as a list"),
        ({"size": [lambda: 1, lambda: 2]}, {}, "name them with a dict"),
        ({"size": [threading.Lock()]}, {}, "a value of 'size' cannot be sent"),
        ({"size": range(10**9)}, {}, "the limit is 10,000"),
        ({"size": 1}, {"repeats": 2}, "no argument named seed"),
        ({"size": 1}, {"repeats": 0}, "repeats cannot be '0'"),
        ({"size": 1}, {"clock": "wall"}, "clock cannot be"),
        ({"size": 1}, {"workers": 2, "scheduler": "any"}, "has its own"),
        ({"size": 1}, {"timeout": 0}, "timeout cannot be"),
        ([1, 2], {}, "a function and a grid"),
    ],
)
async def test_bad_input_is_refused_before_anything_starts(tmp_path, grid, options, message):
    with pytest.raises(InputError, match=message):
        await dmas.study(lambda size: {}, grid, out=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


async def test_timed_runs_go_one_at_a_time_on_a_cluster_too(scheduler):
    async def run(x):
        began = time.time()
        await asyncio.sleep(0.1)
        return {"x": x, "began": began, "ended": time.time()}

    rows = (await dmas.study(run, {"x": [1, 2]}, clock="real", scheduler=scheduler)).rows
    assert rows["began"][0] + 0.09 < rows["ended"][0] <= rows["began"][1]


async def test_an_interrupt_keeps_the_finished_runs(tmp_path, capsys):
    def run(x):
        while x > 0 and not (tmp_path / "go").exists():
            time.sleep(0.05)
        return {"y": x}

    task = asyncio.create_task(study(run, {"x": range(4)}, out=tmp_path))
    while not list(tmp_path.glob("runs/*.json")):
        await asyncio.sleep(0.05)
    with pytest.raises(InputError, match="another sweep or study"):
        await study(run, {"x": range(4)}, out=tmp_path)
    task.cancel()
    await asyncio.wait([task])
    assert f"Stopped with 1 of 4 runs done. They are kept in {tmp_path}, and" in capsys.readouterr().err
    (tmp_path / "go").touch()
    assert task.cancelled() and list(pd.read_csv(tmp_path / "rows.csv")["y"]) == [0]
    assert list((await study(run, {"x": range(4)}, out=tmp_path)).rows["y"]) == [0, 1, 2, 3]


@pytest.mark.parametrize(
    "cell",
    [
        "await dmas.study(lambda x: x and hang() or {}, {'x': [1]})",
        "await dmas.experiments.simulate(hang_in_turns)",
    ],
)
@pytest.mark.full
@pytest.mark.timeout(120)
def test_jupyters_stop_button_ends_the_cell_in_mid_run(tmp_path, cell):
    with run_kernel(cwd=tmp_path) as client:
        client.execute(WAITING.format(folder=str(tmp_path)) + cell)
        wait_until((hanging := tmp_path / "hanging").exists)
        client.parent.interrupt_kernel()
        replies = iter(client.get_shell_msg, None)  # a slow start leaves spare replies to kernel_info in front
        ended = next(reply for reply in replies if reply["msg_type"] == "execute_reply")
        assert ended["content"]["ename"] == "CancelledError"
    hanging.unlink()


WAITING = """
import asyncio, pathlib, time, dmas, dmas.experiments
hanging = pathlib.Path({folder!r}, "hanging")
def hang():
    time.sleep(1)  # until the kernel's loop has nothing left to do
    hanging.touch()
    while hanging.exists():
        time.sleep(0.05)
async def hang_in_turns(clock):
    hanging.touch()
    while hanging.exists():
        await asyncio.sleep(1, time.sleep(0.05))
"""

CELL = """
import dataclasses, functools, dmas, numpy
RATE, WORDS, TABLE, unused = 2, {"a", "b", "c"}, numpy.arange(3), 1
@dataclasses.dataclass
class Price:
    base: int = 5
    def total(self): return self.base * RATE
def deep(n): return n and deep(n - 1) + 7
def helper(): return [deep(n) for n in TABLE]
def closing(over): return lambda: over
closed, bound, stop = closing(11), functools.partial(max, 13), dmas.after(answers=17)
def run(seed, scale=19): return {"y": (helper(), Price().total(), closed(), bound, stop, WORDS, seed.unused)}
"""


def key_of(cell):
    exec(cell, variables := {"__name__": "__main__"})  # noqa: S102  (the text is ours)
    return fingerprint(variables["run"], "run")


@pytest.mark.parametrize(
    "edit", ["= 2,>= 3,", '"c">"d"', "(3)>(4)", "= 5>= 6", "* RATE>+ RATE", "+ 7>+ 8", "11>12", "13>14", "17>1", "19>2"]
)
def test_whatever_the_function_reaches_is_part_of_its_key(edit):
    assert key_of(CELL) == key_of(CELL) != key_of(CELL.replace(*edit.split(">")))


def test_comments_and_other_variables_are_not():
    assert key_of(CELL) == key_of("# A remark.\n\n" + CELL.replace("(3), 1", "(3), 2"))


async def test_a_live_world_cannot_be_sent_and_is_named(world):
    with pytest.raises(InputError, match="the variable 'world' cannot be sent"):
        await dmas.study(lambda: {"agents": len(world.agents)})


async def test_a_constant_that_was_changed_outside_its_file_is_refused(tmp_path, monkeypatch):
    (tmp_path / "tariff.py").write_text("RATE: int = 1\nPRICES = {'a': 1}\nCALLS = 0\nCALLS += 1\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "tariff", raising=False)
    tariff = __import__("tariff")

    def run():
        return {"y": tariff.RATE}

    assert len((await study(run, out=tmp_path / "out")).rows) == 1
    for name, value in {"RATE": 2, "PRICES": {"a": 2}}.items():
        with monkeypatch.context() as patch, pytest.raises(InputError, match=f"tariff.{name} has another value"):
            patch.setattr(tariff, name, value)
            await study(run, out=tmp_path / "out")


SCRIPT = """
import asyncio, os, pathlib, dmas
WORDS = {"one", "two", "three"}
def run(x, seed):
    import near
    with open("log", "a") as log:
        print(x, file=log)
    return {"y": near.value() + int(pathlib.Path("data.txt").read_text()) + len(WORDS)}
print(asyncio.run(dmas.study(run, {"x": [1]}, out="out")).rows.to_json(orient="records"))
"""


async def test_whatever_a_run_looked_at_is_an_input(tmp_path, monkeypatch):
    def run():
        Path("log").write_text("an output")
        optional = os.path.exists("flag") + Path("data.txt").stat().st_size  # noqa: PTH110
        return {"y": f"{Path('data.txt').read_text()} {len(os.listdir('in'))} {optional} {os.getenv('MY_RATE')}"}  # noqa: PTH208

    def missing():
        return len(Folder(plan_of(run, [{}], 1, "virtual", False, None), Path("out")).missing)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MY_RATE", "hush")
    Path("in").mkdir()
    Path("data.txt").write_text("1")
    done = await study(run, out="out")
    assert list(done.rows["y"]) == ["1 0 1 hush"] and "hush" not in str(done.manifest)
    assert done.manifest["inputs"]["file data.txt"] == hashlib.sha256(b"1").hexdigest()
    for name in ("log", "figure.pdf"):
        Path(name).write_text("no input")
    assert not missing()
    for appeared in (Path("in/b.txt"), Path("flag")):
        appeared.touch()
        assert missing()
        appeared.unlink()
    with monkeypatch.context() as patch:
        patch.setenv("MY_RATE", "2")
        assert missing()
    assert not missing()
    Path("data.txt").write_text("2")
    assert missing()


@pytest.mark.full
def test_a_script_resumes_until_a_module_or_a_file_that_it_reads_changes(tmp_path):
    def y(**files):
        for name, text in files.items():
            (tmp_path / name.replace("_", ".")).write_text(text)
        command, env = [sys.executable, "-B", "script.py"], os.environ | {"PYTHONHASHSEED": "random"}
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, check=True)
        return json.loads(done.stdout)[0]["y"], len((tmp_path / "log").read_text().split())

    near = "import far\ndef value(): return far.VALUE"
    assert y(script_py=SCRIPT, near_py=near, far_py="VALUE = 10", data_txt="100") == (113, 1)
    assert y() == (113, 1)
    assert y(far_py="VALUE = 20") == (123, 2)
    [record] = tmp_path.glob("out/runs/*.json")
    assert json.loads(record.read_text())["inputs"].keys() == {"file near.py", "file far.py", "file data.txt"}


HANGING = """
import asyncio, os, time, dmas
def run(x):
    with open("log", "a") as log:
        print(x, file=log)
    while x == 2 and not os.path.exists("go"):
        time.sleep(0.1)
    return {"y": x}
print(list(asyncio.run(dmas.study(run, {"x": range(4)}, out="out", workers=1)).rows["y"]))
"""


@pytest.mark.full
@pytest.mark.skipif(sys.platform == "win32", reason="it sends signals")
@pytest.mark.parametrize("by", ["SIGKILL", "SIGINT"])
def test_a_killed_script_leaves_no_worker_and_loses_only_the_run_under_way(tmp_path, by):
    (tmp_path / "script.py").write_text(HANGING)
    (log := tmp_path / "log").touch()
    in_the_foreground = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with started(*(command := [sys.executable, "script.py"]), cwd=tmp_path, **in_the_foreground) as script:
        wait_until(lambda: "2" in log.read_text())
        family = psutil.Process(script.pid).children(recursive=True)
        script.send_signal(getattr(signal, by))
        script.wait()
        wait_until(lambda: not any(map(is_alive, family)))
    (tmp_path / "go").touch()
    assert subprocess.check_output(command, cwd=tmp_path, text=True) == "[0, 1, 2, 3]\n"
    assert log.read_text().split() == ["0", "1", "2", "2", "3"]


@pytest.mark.full
@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="it limits the process to one core")
async def test_there_is_a_worker_for_each_core_that_the_process_may_use():
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        done = await dmas.study(lambda x: {"x": x, "worker": os.getpid()}, {"x": range(4)})
    finally:
        os.sched_setaffinity(0, cores)
    assert done.rows["worker"].nunique() == 1
