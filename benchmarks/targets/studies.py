"""What `dmas.study` adds to the time of its runs, and what resuming it costs."""

import multiprocessing
import tempfile
import time
from collections import defaultdict

import dmas

from ..busy import compute
from .figure import Figure, Samples, Scale


async def against_a_loop(scale: Scale) -> list[Figure]:
    """Every side is timed from before its processes start until they have ended.

    A shared machine's speed changes within seconds. So the sides take short turns, in one order and then in the other,
    and a study is also compared with the time spent inside its own runs, which a change of speed affects alike.
    """
    runs, steps = scale.size((20, 10**7), tiny=(2, 1_000))
    seconds: defaultdict[str, list[float]] = defaultdict(list)

    async def time_bare(workers: int) -> None:
        began = time.perf_counter()
        _bare([(steps, seed) for seed in range(runs)], workers)
        seconds[f"bare {workers}"].append(time.perf_counter() - began)

    async def time_study(workers: int) -> None:
        with tempfile.TemporaryDirectory() as out:
            for name in ("study", "resumed"):
                began = time.perf_counter()
                done = await dmas.study(
                    compute, {"steps": [steps]}, repeats=runs, out=out, workers=workers, progress=False
                )
                seconds[f"{name} {workers}"].append(time.perf_counter() - began)
                if done.failures:
                    raise dmas.DmasError(f"a run of the benchmark failed: {done.failures[0].error}")
        seconds[f"inside {workers}"].append(float(done.rows["seconds"].sum()))

    turns = scale.size([time_bare, time_study, time_study, time_bare], tiny=[time_bare, time_study])
    for workers in (1, 2):
        for side in turns * scale.repeats:
            await side(workers)
    one = Samples(f"a study of {runs} runs of {steps:,} steps, one worker", seconds["study 1"])
    two = Samples("the same, two workers", seconds["study 2"])
    return [
        Figure(one, Samples("a bare loop", seconds["bare 1"]), "s", at_most=1.15),
        Figure(one, Samples("the time inside its runs", seconds["inside 1"]), "s", at_most=1.15),
        Figure(two, Samples("two bare processes", seconds["bare 2"]), "s", at_most=1.15),
        Figure(Samples("resuming it once finished", seconds["resumed 1"]), one, "s", at_most=0.02),
    ]


def _bare(calls: list[tuple[int, int]], processes: int) -> None:
    if processes == 1:
        for call in calls:
            compute(*call)
        return
    with multiprocessing.get_context("spawn").Pool(processes) as pool:
        pool.starmap(compute, calls, chunksize=1)
        pool.close()
        pool.join()
