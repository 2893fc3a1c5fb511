"""One run of the workload."""

import gc
import sys

import psutil
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

import dmas
from dmas import DmasError
from dmas.experiments import Parameters, Results, agreement, run_workload
from dmas.experiments.run import heap_set_aside
from dmas.experiments.workload import Workload
from dmas.protocol.errors import InputError
from tests.experiments.rows import TIMINGS, assert_adds_up

SMALL = Parameters(proxies=1, requests=3, world="6")


async def test_the_workload_asks_each_router_and_a_child_and_is_paired_with_the_centralized_one():
    paper = await run_workload(SMALL.but(proxies=2, requests=1))
    central = await run_workload(SMALL.but(proxies=2, requests=1, settlement="centralized"))
    assert_adds_up(paper)
    assert list(paper.requests["exchanges"]) == [4] * 2
    assert paper.exchanges.groupby("outcome")["transactions"].sum().to_dict() == {"answer": 12, "referral": 12}
    assert list(paper.exchanges["agent"]) == list(central.exchanges["agent"])
    assert list(paper.requests["off_chain"]) == pytest.approx(list(central.requests["total"]), abs=1e-9)
    assert paper.runs["gas_exchanges"].sum() == paper.requests["gas"].sum() > 0
    assert central.runs.filter(like="gas_").drop(columns="gas_limit").sum(axis=None) == 0
    assert set(paper.exchanges["timing"]) == {"simulated"}
    assert set(paper.exchanges["model_timing"]) == {"assumed"}


async def test_a_selector_has_loaded_its_library_or_model_before_the_timing_starts(monkeypatch):
    steps, index, serve = [], dmas.Bm25.index, Workload.serve
    monkeypatch.setattr(dmas.Bm25, "index", lambda *given: steps.append("load") or index(*given))
    monkeypatch.setattr(Workload, "serve", lambda workload: steps.append("time") or serve(workload))
    await run_workload(SMALL.but(requests=1, settlement="none"))
    assert steps.index("load") < steps.index("time")


@pytest.mark.full
@pytest.mark.parametrize("settlement", ["escrow", "channel"])
async def test_timings_depend_on_the_seed_and_not_on_keys_or_salts(settlement):
    congested = SMALL.but(proxies=3, requests=2, slots=2, settlement=settlement, block_time=0.7, fanout=2, answers=1)
    first, again, other = [await run_workload(p) for p in (congested, congested, congested.but(seed=1))]
    assert_adds_up(first)
    assert first.exchanges[[*TIMINGS, "agent"]].equals(again.exchanges[[*TIMINGS, "agent"]])
    assert list(first.requests["off_chain"]) != list(other.requests["off_chain"])


async def test_the_same_agents_fail_in_both_systems():
    runs = [
        await run_workload(SMALL.but(requests=1, failing=0.5, fanout=9, settlement=name)) for name in ("none", "paper")
    ]
    central, paper = (run.exchanges[["agent", "outcome"]] for run in runs)
    assert central.equals(paper)
    assert "failed" in set(paper["outcome"])
    assert_adds_up(runs[1])


@pytest.mark.parametrize(
    ("changes", "found"),
    [
        ({"censoring": 2}, False),
        ({"censoring": 2, "bypass": True}, True),
        ({"outage": "host", "bypass": True, "settlement": "paper"}, True),
        ({"outage": "host", "bypass": True}, False),
        ({"outage": "node", "settlement": "paper"}, False),
        ({"outage": "node"}, True),
    ],
)
async def test_what_a_fault_does(changes, found):
    results = await run_workload(SMALL.but(requests=2, **{"settlement": "none"} | changes))
    assert list(results.requests["found"]) == [found, found]


def test_the_collector_leaves_out_what_was_made_before_and_takes_it_back_even_after_a_failure():
    before = []
    with pytest.raises(ZeroDivisionError), heap_set_aside():
        assert gc.isenabled() and not any(each is before for each in gc.get_objects())
        raise ZeroDivisionError
    assert not gc.get_freeze_count()


async def test_an_exchange_that_fails_for_no_given_reason_fails_the_run(monkeypatch):
    monkeypatch.setattr(Workload, "_latency", lambda *arguments: 1 / 0)
    with pytest.raises(DmasError, match="ZeroDivisionError"):
        await run_workload(SMALL.but(settlement="none"))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"proxys": 2}, "did you mean 'proxies'"),
        ({"proxies": 0}, "proxies cannot be '0'"),
        ({"block_time": "nan"}, "block_time cannot be"),
        ({"chain": "anvil"}, "needs clock=real"),
        ({"model": "any"}, "needs clock=real"),
        ({"clock": "real", "chain": "http://127.0.0.1:1/secret"}, "no path or password"),
        ({"record": "replies"}, "needs the name of the model"),
        ({"selector": "reputation"}, "cannot affect a run: nobody rates"),
        ({"processes": 2, "clock": "real"}, "chain=anvil and transport=http"),
        ({"processes": 2, "clock": "real", "chain": "anvil", "transport": "http", "slots": 8}, "in one process"),
    ],
)
def test_bad_parameters_are_refused(values, message):
    with pytest.raises(InputError, match=message) as refusal:
        Parameters(**values)
    assert "secret" not in str(refusal.value)


@pytest.mark.full
@pytest.mark.needs("node")
async def test_a_measured_run_on_anvil_over_http_has_a_simulated_twin():
    simulated = SMALL.but(requests=1, block_time=0.25, model_seconds=0.1)
    measured = await run_workload(simulated.but(clock="real", chain="anvil", transport="http"))
    assert_adds_up(measured)
    assert list(measured.requests["timing"]) == ["measured"]
    assert (measured.exchanges[["on_chain", "off_chain"]] > 0).all(axis=None)
    assert len(agreement(Results.join([measured, await run_workload(simulated)])).table) == 1


APART = {"clock": "real", "chain": "anvil", "transport": "http", "processes": 2}


@pytest.mark.needs("node")
@pytest.mark.full
@pytest.mark.parametrize("settlement", ["none", "paper", "escrow", "channel"])
async def test_agents_in_two_processes_do_what_they_do_in_one(settlement):
    together = SMALL.but(proxies=3, requests=1, block_time=0.1, model_seconds=0.05, failing=0.2, settlement=settlement)
    children = set(psutil.Process().children())
    apart, together = await run_workload(together.but(**APART)), await run_workload(together)
    assert set(psutil.Process().children()) == children
    assert_adds_up(apart)
    same = ["proxy", "agent", "outcome", "transactions", "fee"]
    assert apart.exchanges[same].equals(together.exchanges[same])
    gas = ["gas_opening", "gas_exchanges"]
    assert list(apart.runs.loc[0, gas]) == pytest.approx(list(together.runs.loc[0, gas]), rel=0.02)
    [run] = apart.runs.itertuples()
    loads = list(map(float, run.cpu_loads.split()))
    assert len(loads) == 2 and min(loads) > 0
    assert sum(loads) * run.seconds == pytest.approx(run.cpu_seconds, abs=0.02)


@pytest.mark.full
@pytest.mark.needs("node")
async def test_another_processs_error_ends_the_run(monkeypatch):
    monkeypatch.setattr(sys.modules["__main__"], "walk", dmas.dfs, raising=False)  # only this process has it
    with pytest.raises(DmasError, match="in process 2: InputError: cannot import '__main__:walk'"):
        await run_workload(SMALL.but(block_time=0.1, strategy="__main__:walk", **APART))


@pytest.mark.needs(module="openai")
async def test_a_real_endpoint_is_called_once_an_exchange_and_its_key_is_in_no_row(monkeypatch):
    calls = []

    async def complete(request):
        calls.append(await request.json())
        choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "Yes."}}
        return web.json_response({"id": "1", "model": "tiny", "choices": [choice]})

    app = web.Application()
    app.router.add_post("/v1/chat/completions", complete)
    async with TestServer(app, host="127.0.0.1") as server:
        monkeypatch.setenv("OPENAI_BASE_URL", str(server.make_url("/v1")))
        monkeypatch.setenv("OPENAI_API_KEY", "hush")
        results = await run_workload(SMALL.but(requests=1, clock="real", block_time=0, model="tiny"))
    assert len(calls) == len(results.exchanges) == 4
    assert set(results.requests["model_timing"]) == {"measured"}
    assert "hush" not in results.exchanges.to_csv()
