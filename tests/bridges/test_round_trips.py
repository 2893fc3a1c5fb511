"""Any text and JSON comes through each bridge unchanged, or fails at no cost. The far end is the makers' own SDK."""

import asyncio
import json
from functools import partial, reduce

import pytest
from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.messages import TextMessage
from autogen_core import CancellationToken
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

import dmas
from dmas.bridges.gateway import Gateway
from dmas.protocol.limits import MAX_DATA_DEPTH
from tests.deployed import new_world
from tests.models.conftest import endpoint, model  # noqa: F401

pytest.importorskip("mcp")
pytest.importorskip("a2a")
import httpx
from a2a import helpers, types
from a2a.client import ClientConfig, create_client
from a2a.server.agent_execution import AgentExecutor
from a2a.server.tasks import TaskUpdater
from google.protobuf.json_format import MessageToDict
from mcp import Client
from mcp.client.oauth import BearerAuth
from mcp.server import MCPServer
from mcp.types import CallToolResult, TextContent

from dmas.bridges import a2a_gateway, mcp_gateway

TEXTS = st.text(min_size=1).filter(str.strip)
CHUNKS = st.lists(st.text(), min_size=1, max_size=5).filter(lambda chunks: "".join(chunks).strip())
LEAVES = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()
VALUES = st.recursive(
    LEAVES | st.integers(-(10**400), 10**400),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=5,
)
DATA = st.fixed_dictionaries({"it": VALUES})
DEEPEST = reduce(lambda inner, _: {"it": inner}, range(MAX_DATA_DEPTH), 1)


@pytest.fixture(params=[3, pytest.param(300, marks=pytest.mark.full)])
def for_all(request):
    """Awaits `check(chunks, data, reply_chunks, reply_data)` for drawn values."""

    async def for_all(check):
        loop = asyncio.get_running_loop()

        @settings(max_examples=request.param, deadline=None, database=None, suppress_health_check=list(HealthCheck))
        @given(CHUNKS, DATA, CHUNKS, DATA)
        @example(["é\r\n", "😀"], {"it": 42}, ["12", "50"], {"it": [42, 0.5]})
        @example(["a"], {"it": 1}, ["b"], {"it": [2**64 + 1, 10**400]})
        @example(["a"], {"it": 2**64 + 1}, ["b"], {"it": 1})
        @example(["a"], {"it": 1}, ["b"], DEEPEST)
        def run(chunks, data, reply_chunks, reply_data):
            asyncio.run_coroutine_threadsafe(check("".join(chunks), data, reply_chunks, reply_data), loop).result()

        await asyncio.to_thread(run)

    return for_all


@pytest.fixture
async def world():
    async with await new_world("none") as world:
        yield world


class FarEnd(AgentExecutor):
    """Keeps what it was asked, and says what it was told to."""

    def will_say(self, chunks, data):
        self.heard, self.chunks, self.text, self.data = None, chunks, "".join(chunks), data

    async def handler(self, request):
        self.heard = request.text, request.data
        return dmas.Answer(self.text, self.data)

    async def execute(self, context, event_queue):
        self.heard = context.get_user_input(), *helpers.get_data_parts(context.message.parts)
        await event_queue.enqueue_event(helpers.new_task_from_user_message(context.message))
        updater = TaskUpdater(event_queue, context.task_id, context.context_id)
        for number, part in enumerate([*map(helpers.new_text_part, self.chunks), helpers.new_data_part(self.data)]):
            await updater.add_artifact([part], artifact_id="a", append=number > 0)
        await updater.complete()

    async def cancel(self, context, event_queue): ...


@pytest.fixture
def far():
    return FarEnd()


@pytest.fixture
async def gateway(world, alice, far):
    await world.add_service("far", far.handler)
    return Gateway(alice, alice.budget("gateway", 0))


def leaves(value):
    if isinstance(value, dict | list):
        return [leaf for item in (value.values() if isinstance(value, dict) else value) for leaf in leaves(item)]
    return [value]


def is_beyond_a2a(data):
    return data == DEEPEST or any(isinstance(leaf, int | float) and abs(leaf) >= 2**53 for leaf in leaves(data))


async def test_a_sold_a2a_agent(world, alice, serving, far, for_all):
    url, _ = serving(partial(a2a_gateway.serve_on, executor=far, skills=list))
    seller = await dmas.a2a.sell(world, url, token="ann")

    async def check(text, data, chunks, reply_data):
        far.will_say(chunks, reply_data)
        (exchange,) = (await alice.discover(text, data=data, start=[seller], context=())).exchanges
        if isinstance(reply := exchange.reply, dmas.Answer):
            assert (far.heard, reply.text, reply.data) == ((text, data), far.text, reply_data)
        else:
            assert is_beyond_a2a(data) or is_beyond_a2a(reply_data)

    await for_all(check)


async def test_the_a2a_gateway(gateway, serving, far, for_all):
    async def check(text, data, chunks, reply_data):
        far.will_say(chunks, reply_data)
        message = {"messageId": str(next(numbers)), "role": "ROLE_USER", "metadata": {"agent": "far"}}
        message["parts"] = [{"text": text}, {"data": data}]
        sent = await http.post(f"{url}/message:send", json={"message": message}, headers={"A2A-Version": "1.0"})
        if is_beyond_a2a(data):
            assert far.heard is None
            return
        task = await client.get_task(types.GetTaskRequest(id=sent.json()["task"]["id"]))
        said, part = map(MessageToDict, task.artifacts[0].parts)
        exact = json.loads(part["metadata"]["dmas_json"]) if is_beyond_a2a(reply_data) else part["data"]
        assert (far.heard, said["text"], exact) == ((text, data), far.text, reply_data)

    url, numbers = serving(partial(a2a_gateway.serve, gateway))[0], iter(range(10**6))
    async with httpx.AsyncClient(headers={"Authorization": "Bearer ann"}, trust_env=False) as http:
        client = await create_client(url, ClientConfig(httpx_client=http))
        await for_all(check)


async def test_a_sold_mcp_tool(world, alice, serving, far, for_all):
    tools = MCPServer("far", log_level=None)

    @tools.tool()
    async def tool(text: str, data: dict | None = None) -> CallToolResult:
        far.heard = text, data
        return CallToolResult(content=[TextContent(type="text", text=far.text)], structured_content=far.data)

    await dmas.mcp.sell(world, serving(partial(mcp_gateway.serve_on, tools=tools))[0] + "/mcp", "tool", token="ann")

    async def check(text, data, chunks, reply_data):
        far.will_say(chunks, reply_data)
        reply = await alice.ask("tool", "arguments", data={"text": text, "data": data}, context=())
        assert (far.heard, reply.text, reply.data) == ((text, data), far.text, reply_data)
        await alice.ask("tool", text, context=())
        assert far.heard == (text, None)

    await for_all(check)


async def test_the_mcp_gateway(gateway, serving, far, for_all):
    async def check(text, data, chunks, reply_data):
        far.will_say(chunks, reply_data)
        result = await client.call_tool("ask", {"agent": "far", "text": text, "data": data})
        said, shown, _ = (part.text for part in result.content)
        assert (far.heard, said, json.loads(shown)) == ((text, data), far.text, reply_data)
        assert result.structured_content["answers"][0]["data"] == reply_data

    async with Client(serving(partial(mcp_gateway.serve, gateway))[0] + "/mcp", auth=BearerAuth("ann")) as client:
        await for_all(check)


async def test_the_autogen_buyers(gateway, alice, far, for_all):
    tool, agent = (make(alice, budget=0, start=["far"]) for make in (dmas.autogen.BuyerTool, dmas.autogen.BuyerAgent))

    async def check(text, data, chunks, reply_data):
        far.will_say(chunks, reply_data)
        by_tool = (await tool.run_json({"request": text}, CancellationToken())).removeprefix("far: ")
        assert far.heard == (text, None)
        message = (
            await agent.on_messages([TextMessage(source="user", content=text)], CancellationToken())
        ).chat_message
        said, _, shown = by_tool.rpartition("\n")
        assert (far.heard, said, json.loads(shown), message.content) == ((text, None), far.text, reply_data, by_tool)

    await for_all(check)


@pytest.mark.needs(module="autogen_ext")
async def test_a_model_alone_and_behind_autogen(endpoint, model, for_all):  # noqa: F811
    """Only the white space around a model's reply is dropped."""
    handlers = [model.handler("Answer."), dmas.autogen.handler(lambda: AssistantAgent("assistant", model.client))]

    async def check(text, data, chunks, reply_data):
        chunks = [*chunks, json.dumps(reply_data)]
        endpoint.script = lambda body: {"content": [{"type": "text", "text": chunk} for chunk in chunks]}
        for handler in handlers:
            assert await handler(dmas.Request(text)) == "".join(chunks).strip()
            assert endpoint.requests.pop()["messages"][-1]["content"] == text

    await for_all(check)
