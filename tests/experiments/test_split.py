"""The split into on-chain and off-chain time, against cases worked out on paper."""

import asyncio
import time

import pytest

from dmas.experiments import Parameters, run_workload, simulate
from dmas.experiments.split import Span, critical_path, on_chain_seconds
from dmas.experiments.workload import Workload


def test_of_branches_that_end_in_one_block_the_one_with_most_off_chain_time_counts():
    quick = Span(0, 6.01, ((0, 2), (2.5, 6)), block=3)  # it happens to end last, by a hair
    slow = Span(0, 6, ((0, 2), (3.5, 6)), block=3)
    early = Span(0, 4, ((0, 2),), block=2)  # the most off-chain time of all, but it held nothing up
    second = Span(6.01, 12, ((6.01, 8), (9, 12)), block=6)
    path = critical_path([quick, slow, early, second], 12)
    assert path == [slow, second]
    assert on_chain_seconds(Span(0, 12), path) == pytest.approx(2 + 2.5 + 1.99 + 3)


def test_exchanges_in_turn_all_count_and_so_do_reads_between_them():
    spans = [Span(0.5, 2, ((0.5, 1),)), Span(2, 2), Span(2, 5, ((3, 4),))]
    path = critical_path(spans, 5)
    assert path == [spans[0], spans[2]]
    assert on_chain_seconds(Span(0, 5, ((0, 0.25),)), path) == 0.25 + 0.5 + 1


def test_overlapping_waits_count_once_and_only_inside_the_exchange():
    assert Span(1, 6, ((0, 2), (1.5, 3), (2, 2.5), (5, 9))).on_chain == 3


@pytest.fixture
def two_teams(tmp_path, monkeypatch):
    """Routers a and b, with a child each, whose model calls take the seconds below."""
    seconds = {"a": 0.5, "b": 1.5, "a1": 2.5, "b1": 0.25}
    monkeypatch.setattr(Workload, "_latency", lambda self, agent, text: seconds[agent])
    (file := tmp_path / "teams.csv").write_text("name,router,description,fee\na,,A,1\nb,,B,1\na1,a,one,1\nb1,b,two,1\n")
    return Parameters(proxies=1, requests=1, world=str(file))


# With 2 s blocks, an exchange takes 2 s for the request, the work rounded up to a block, and 2 s for the payment.
# Side by side: a and b both end at 6 s, and b worked longer (1.5 s). Then a1 takes 8 s (2.5 s of work) and b1 only 6.
# In turn: 6 + 8 + 6 + 6 s, with all 4.75 s of work on the path. With one slot, a level's calls queue.
@pytest.mark.parametrize(
    ("changes", "on_chain", "off_chain", "critical"),
    [
        ({}, 10, 4, {"b", "a1"}),
        ({"settlement": "escrow"}, 10, 4, {"b", "a1"}),
        ({"strategy": "dfs"}, 21.25, 4.75, {"a", "b", "a1", "b1"}),
        ({"settlement": "channel"}, 0, 4, {"b", "a1"}),
        ({"settlement": "channel", "open_channels": False}, 2.5, 4, {"b", "a1"}),  # opened at 2 s and at 4 s
        ({"settlement": "none", "slots": 1}, 0, 4.75, None),
    ],
)
async def test_a_run_gives_the_times_worked_out_on_paper(two_teams, changes, on_chain, off_chain, critical):
    results = await run_workload(two_teams.but(**changes))
    [request] = results.requests.itertuples()
    assert (request.on_chain, request.off_chain, request.total) == (on_chain, off_chain, on_chain + off_chain)
    assert critical is None or set(results.exchanges.query("critical")["agent"]) == critical


async def test_an_hour_of_virtual_time_is_exact_and_blocking_work_takes_none_of_it():
    async def work(clock):
        began = clock.now()
        await asyncio.gather(asyncio.sleep(3_600), clock.offload(time.sleep, 0.01))
        await asyncio.to_thread(time.sleep, 0.01)
        return clock.now() - began

    assert await simulate(work) == 3_600


async def test_cancelling_a_simulation_stops_it():
    loop, started, stopped = asyncio.get_running_loop(), asyncio.Event(), asyncio.Event()

    async def forever(clock):
        loop.call_soon_threadsafe(started.set)
        try:
            while True:
                await asyncio.sleep(1)
        finally:
            loop.call_soon_threadsafe(stopped.set)

    task = asyncio.create_task(simulate(forever))
    await started.wait()
    task.cancel()
    await asyncio.wait_for(stopped.wait(), 60)
    assert task.cancelled()
