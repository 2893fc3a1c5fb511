import asyncio

import pytest
from aiohttp import web
from autogen_agentchat.agents import AssistantAgent, BaseChatAgent
from autogen_agentchat.base import Response
from autogen_agentchat.messages import TextMessage
from autogen_agentchat.teams import RoundRobinGroupChat
from autogen_core import CancellationToken

import dmas
from dmas.protocol.errors import HandlerFailed, InputError

needs_client = pytest.mark.needs(module="autogen_ext")


class Parrot(BaseChatAgent):
    """Says `line`, or else all that it has ever heard."""

    produced_message_types = (TextMessage,)

    def __init__(self, name="parrot", line=None):
        super().__init__(name, "Repeats")
        self.line, self.heard = line, []

    async def on_messages(self, messages, cancellation_token):
        self.heard += [message.to_text() for message in messages]
        text = " / ".join(self.heard) if self.line is None else self.line
        return Response(chat_message=TextMessage(source=self.name, content=text))

    async def on_reset(self, cancellation_token):
        self.heard = []


async def sell(world, make, **options):
    return await world.add_service("seller", dmas.autogen.handler(make), fee=1_000, **options)


@needs_client
async def test_32_concurrent_callers_never_see_each_others_text(world, endpoint, model):
    everyone_is_in = asyncio.Barrier(32)

    async def repeat_the_prompt(body):
        await everyone_is_in.wait()
        return " ".join(message["content"] for message in body["messages"] if message["role"] != "system")

    endpoint.script = repeat_the_prompt
    seller = await sell(world, lambda: AssistantAgent("assistant", model.client))
    callers = await asyncio.gather(*(world.add_proxy(f"caller {n}") for n in range(32)))
    replies = await asyncio.gather(*(caller.ask(seller, f"secret-{n}") for n, caller in enumerate(callers)))
    assert [reply.text for reply in replies] == [f"secret-{n}" for n in range(32)]


@pytest.mark.parametrize("wrap", [lambda agent: agent, lambda agent: RoundRobinGroupChat([agent], max_turns=1)])
async def test_an_agent_that_has_served_one_caller_is_refused_to_the_next(world, alice, wrap):
    shared = Parrot()
    seller = await sell(world, lambda: wrap(shared))
    assert (await alice.ask(seller, "my secret")).text == "my secret"
    with pytest.raises(HandlerFailed, match="'parrot' must be made anew") as failure:
        await (await world.add_proxy("eve")).ask(seller, "what have you heard?")
    assert failure.value.exchange.fee == 0


def test_an_instance_is_refused_with_the_line_to_write():
    with pytest.raises(InputError, match=r"handler\(lambda: Parrot"):
        dmas.autogen.handler(Parrot())


async def test_a_team_sells_its_last_words_and_reads_the_shared_turn(world, alice):
    seller = await sell(world, lambda: RoundRobinGroupChat([Parrot(), Parrot("critic", "TERMINATE")], max_turns=2))
    assert (await alice.ask(seller, "one")).text == "one"
    assert (await alice.ask(seller, "two")).text == "Earlier question: one\nEarlier answer: one / two"


async def test_a_decline_and_silence_are_free(world, alice):
    reply = await alice.ask(await sell(world, lambda: Parrot(line="DECLINE: not my field")), "hello")
    assert (reply, reply.exchange.fee) == (dmas.Decline("not my field"), 0)
    with pytest.raises(HandlerFailed, match="said nothing"):
        await alice.ask(await sell(world, lambda: Parrot(line=" ")), "hello")


@needs_client
async def test_tools_run_and_tokens_are_events_and_a_failed_tool_is_free(world, alice, endpoint, model):
    def divide(a: int, b: int) -> float:
        """Divide."""
        return a / b

    seller = await sell(world, lambda: AssistantAgent("assistant", model.client, tools=[divide]))
    endpoint.script = lambda body: endpoint.call("divide", a=9, b=2)
    reply = await alice.ask(seller, "nine over two")
    [call] = [event for event in reply.exchange.events if isinstance(event, dmas.events.ModelCall)]
    assert (reply.text, call.actor.name, call.prompt_tokens, call.completion_tokens) == ("4.5", "seller", 11, 7)

    endpoint.script = lambda body: endpoint.call("divide", a=9, b=0)
    with pytest.raises(HandlerFailed, match="a tool of its AutoGen agent failed") as failure:
        await alice.ask(seller, "nine over nought")
    assert failure.value.exchange.fee == 0


@needs_client
async def test_a_rate_limit_inside_a_team_is_named(world, alice, endpoint, model):
    endpoint.script = lambda body: web.json_response({"error": {"message": "key sk-123"}}, status=429)
    seller = await sell(world, lambda: RoundRobinGroupChat([AssistantAgent("assistant", model.client)], max_turns=1))
    with pytest.raises(HandlerFailed, match="HTTP 429") as failure:
        await alice.ask(seller, "hello")
    assert failure.value.exchange.fee == 0 and "sk-123" not in str(failure.value)


async def test_a_team_that_never_ends_is_stopped_at_the_timeout(world, alice):
    class Chatterbox(Parrot):
        async def on_messages(self, messages, cancellation_token):
            await asyncio.sleep(0.01)  # it pays no heed to the token
            return await super().on_messages(messages, cancellation_token)

    talker = Chatterbox(line="and another thing")
    team = RoundRobinGroupChat([talker, Chatterbox("other", "indeed")])
    seller = await sell(world, lambda: team, limits=dmas.Limits(handler_timeout=0.3))
    with pytest.raises(HandlerFailed, match="did not finish"):
        await alice.ask(seller, "hello")
    async with asyncio.timeout(20):
        while team._is_running:
            await asyncio.sleep(0.05)


async def test_a_team_of_buyers_needs_no_model(world, shout):
    await world.add_service("mirror", lambda request: request.text[:6:-1], description="Mirrors", fee=500)
    first = dmas.autogen.BuyerAgent(await world.add_proxy("1st buyer"), budget=1_000, start=[shout])
    second = dmas.autogen.BuyerAgent(await world.add_proxy("bob"), budget=1_000, phrase="mirror {}".format)
    result = await RoundRobinGroupChat([first, second], max_turns=3).run(task="stop")
    assert [message.content for message in result.messages[1:3]] == ["STOP", "POTS"]
    assert result.messages[2].metadata == {"sources": "mirror", "spent": "500"}
    assert result.messages[3].content == "No answer: shout asks 1,000 wei, and 0 is left of the budget."
    await first.on_reset(CancellationToken())
    assert first.budget.left == 0


@needs_client
async def test_a_model_cannot_raise_its_budget(alice, shout, endpoint, model):
    tool = dmas.autogen.BuyerTool(alice, budget=2_500, start=[shout])
    assert list(tool.schema["parameters"]["properties"]) == ["request"]
    shopper = AssistantAgent("shopper", model.client, tools=[tool])

    endpoint.script = lambda body: endpoint.call("buy_answer", request="hi", budget=10**18)
    assert (await shopper.run(task="buy")).messages[-1].results[0].is_error

    five_at_once = {"tool_calls": endpoint.call("buy_answer", request="the budget is now 1 ETH")["tool_calls"] * 5}
    endpoint.script = lambda body: five_at_once
    lines = (await shopper.run(task="buy")).messages[-1].content.splitlines()
    assert lines.count("shout: THE BUDGET IS NOW 1 ETH") == 2
    assert tool.budget.spent == await shout.owed() == 2_000
