"""A real small model, served on loopback. It is too small to be right, so its choices need only be valid."""

import re
import subprocess
import sys

import nbformat
import pytest
import requests
import tenacity
from autogen_agentchat.agents import AssistantAgent

import dmas
import dmas.paths
from dmas.chain.nodes.anvil import Server
from tests.chain.nodes import run_apart
from tests.course.execute import NOTEBOOKS
from tests.course.rerun import execute_once, printed

pytestmark = [pytest.mark.full, pytest.mark.needs("llama-server"), pytest.mark.timeout(900)]

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
FEE = 1_000


@tenacity.retry(wait=tenacity.wait_fixed(0.5), stop=tenacity.stop_after_delay(120), reraise=True)
def wait_until_loaded(url):
    with requests.Session() as session:
        session.trust_env = False
        session.get(f"{url}/health").raise_for_status()


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    weights = tmp_path_factory.mktemp("model") / "model.gguf"
    download = [sys.executable, "-m", "uv", "run", "--script", dmas.paths.DATA / "local_model.py"]
    subprocess.run([*download, NAME, weights], check=True)
    flags = "--host 127.0.0.1 --port 0 --threads 1 --threads-batch 1 --ctx-size 2048 --temp 0 --log-disable"
    server = Server(["llama-server", "--model", weights, *flags.split()])
    try:
        wait_until_loaded(address := f"http://127.0.0.1:{run_apart(server.listening())}")
        yield f"{address}/v1"
    finally:
        run_apart(server.stop())
    weights.unlink()


async def test_it_sells_routes_and_buys_through_paid_exchanges(url):
    model = dmas.llm.Model(NAME, base_url=url, max_tokens=300, timeout=150)
    async with model, await dmas.World.create(limits=dmas.Limits(handler_timeout=160)) as world:
        geographer = await world.add_service(
            "geographer", model.handler("You know geography."), description="Capitals and countries", fee=FEE
        )
        tutor = dmas.autogen.handler(lambda: AssistantAgent("tutor", model.client, system_message="Answer briefly."))
        teacher = await world.add_service("teacher", tutor, description="General knowledge", fee=FEE)
        await world.add_router("school", [geographer, teacher], selector=model.selector(), description="Facts", fee=FEE)
        alice = await world.add_proxy("alice")

        found = await alice.discover("What is the capital of France?", selector=model.selector(), stop=model.judge())
        direct = await alice.ask(teacher, "What colour is grass?")
        for exchange in [*found.exchanges, direct.exchange]:
            assert (exchange.fee, len(exchange.transactions)) == (FEE, 3), exchange.error
        assert found.visited[0] == "school" and found.answers
        assert found.answers[0].agent in await model.compose(alice, found)

        calls = [event for event in world.events if isinstance(event, dmas.events.ModelCall)]
        assert all(call.completion_tokens for call in calls)
        assert {"alice", "school", found.answers[0].agent, "teacher"} <= {call.actor.name for call in calls}
        assert sum((await world.settle()).withdrawn.values()) == found.spent + FEE


@pytest.mark.needs(module="onnxruntime")
def test_notebook_5_runs_with_it_behind_autogen_and_with_embeddings(url, monkeypatch):
    monkeypatch.setenv("OPENAI_MODEL", NAME)
    monkeypatch.setenv("OPENAI_BASE_URL", url)
    ran = execute_once(nbformat.read(NOTEBOOKS / "05_your_own_agents.ipynb", as_version=4))
    [by_model], [by_meaning] = (
        [printed(cell) for cell in ran.cells if cell.cell_type == "code" and call in cell.source]
        for call in ("dmas.llm.Model()", "dmas.Embeddings()")
    )
    assert by_model.startswith("Answer(text=")
    assert float(re.search(r"embeddings, best 3 +\d+ +([\d.]+)", by_meaning)[1]) > 0.9
