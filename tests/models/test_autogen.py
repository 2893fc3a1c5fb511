import asyncio
import json

import pytest
from aiohttp import web
from autogen_agentchat.agents import (
    AssistantAgent,
    BaseChatAgent,
    MessageFilterAgent,
    MessageFilterConfig,
    PerSourceFilter,
    SocietyOfMindAgent,
)
from autogen_agentchat.base import Response
from autogen_agentchat.conditions import MaxMessageTermination, TextMentionTermination
from autogen_agentchat.messages import TextMessage
from autogen_agentchat.teams import RoundRobinGroupChat
from autogen_agentchat.tools import AgentTool, TeamTool
from autogen_core import CancellationToken, FunctionCall
from autogen_core.model_context import UnboundedChatCompletionContext
from autogen_core.models import CreateResult, RequestUsage
from autogen_core.tools import StaticWorkbench
from pydantic import BaseModel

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


class Client:
    """A model that says each of `lines` in turn, and then the last for ever. It pays no heed to a token."""

    def __init__(self, *lines):
        self.lines, self.model_info = list(lines), {"vision": False, "function_calling": True, "family": "unknown"}

    async def create(self, messages, **options):
        content = self.lines.pop(0) if len(self.lines) > 1 else self.lines[0]
        return CreateResult(finish_reason="stop", content=content, usage=RequestUsage(1, 1), cached=False)


def calling(tool, **arguments):
    return Client([FunctionCall("1", json.dumps(arguments), tool)])


def alone(member):
    return RoundRobinGroupChat([member], max_turns=1)


def chat(*scripts, until=None, turns=6):
    """A writer, a critic and an editor, as many as there are scripts."""
    names = ("writer", "critic", "editor")
    members = [AssistantAgent(name, Client(*lines)) for name, lines in zip(names, scripts, strict=False)]
    return RoundRobinGroupChat(members, termination_condition=until and TextMentionTermination(until), max_turns=turns)


async def sold(runner, text="hello", context=(), **options):
    return await dmas.autogen.handler(lambda: runner, **options)(dmas.Request(text, context))


async def sell(world, make, **options):
    return await world.add_service("seller", dmas.autogen.handler(make), fee=1_000, **options)


@needs_client
async def test_32_concurrent_callers_never_see_each_others_text(endpoint, model):
    everyone_is_in = asyncio.Barrier(32)

    async def repeat_the_prompt(body):
        await everyone_is_in.wait()
        return " ".join(message["content"] for message in body["messages"] if message["role"] != "system")

    endpoint.script = repeat_the_prompt
    handler = dmas.autogen.handler(lambda: AssistantAgent("assistant", model.client))
    secrets = [f"secret-{n}" for n in range(32)]
    assert await asyncio.gather(*(handler(dmas.Request(secret)) for secret in secrets)) == secrets


USER_ONLY = MessageFilterConfig(per_source=[PerSourceFilter(source="user")])
WRAPPERS = {
    "itself": lambda agent: agent,
    "team": alone,
    "filter": lambda agent: MessageFilterAgent("filter", agent, USER_ONLY),
    "society": lambda agent: SocietyOfMindAgent("society", alone(agent), Client("my secret")),
    "agent tool": lambda agent: AssistantAgent(
        "boss", calling("parrot", task="my secret"), tools=[AgentTool(agent, return_value_as_last_message=True)]
    ),
    "team tool": lambda agent: AssistantAgent(
        "boss", calling("crew", task="my secret"), workbench=StaticWorkbench([TeamTool(alone(agent), "crew", "", True)])
    ),
}


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
async def test_an_agent_that_has_served_one_caller_is_refused_to_the_next_by_any_handler(wrap):
    shared = Parrot()
    assert await sold(wrap(shared), "my secret") == "my secret"
    with pytest.raises(HandlerFailed, match="'parrot' must be made anew"):
        await sold(wrap(shared), "what have you heard?")


def test_an_instance_is_refused_with_the_line_to_write():
    with pytest.raises(InputError, match=r"handler\(lambda: Parrot"):
        dmas.autogen.handler(Parrot())


async def test_a_team_sells_its_last_words_and_reads_the_shared_turn():
    team = RoundRobinGroupChat([Parrot(), Parrot("critic", "TERMINATE")], max_turns=2)
    assert await sold(team, "two", (dmas.Turn("one", "yes"),)) == "Earlier question: one\nEarlier answer: yes / two"


async def test_a_decline_and_silence_are_not_sold():
    assert await sold(Parrot(line="DECLINE: not my field")) == dmas.Decline("not my field")
    with pytest.raises(HandlerFailed, match="said nothing"):
        await sold(Parrot(line=" "))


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
    with pytest.raises(HandlerFailed, match="did not finish|handler_timeout"):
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


async def test_the_buyers_pass_on_the_data_that_was_paid_for(world, alice, shout):
    stock = await world.add_service("stock", lambda request: dmas.Answer("2 items", {"items": ["bolt", "écrou"]}))
    shown = '2 items\n{"items": ["bolt", "écrou"]}'
    tool = dmas.autogen.BuyerTool(alice, budget=0, start=[stock])
    assert await tool.run_json({"request": "list"}, CancellationToken()) == f"stock: {shown}"
    first = dmas.autogen.BuyerAgent(alice, name="first", budget=0, start=[stock])
    second = dmas.autogen.BuyerAgent(alice, name="second", budget=1_000, start=[shout])
    result = await RoundRobinGroupChat([first, second], max_turns=2).run(task="list")
    assert [message.content for message in result.messages[1:]] == [shown, "2 ITEMS"]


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


async def test_a_shared_model_context_is_refused_and_a_shared_tool_is_not(alice, shout):
    context, tool = UnboundedChatCompletionContext(), dmas.autogen.BuyerTool(alice, budget=2_000, start=[shout])
    handler = dmas.autogen.handler(lambda: AssistantAgent("tutor", Client("yes"), model_context=context))
    assert await handler(dmas.Request("my secret")) == "yes"
    with pytest.raises(HandlerFailed, match="model_context must be made anew"):
        await handler(dmas.Request("what have you heard?"))

    handler = dmas.autogen.handler(lambda: AssistantAgent("broker", calling("buy_answer", request="a"), tools=[tool]))
    assert [await handler(dmas.Request("go")) for _ in range(2)] == ["shout: A"] * 2


async def test_a_reseller_that_bought_nothing_sells_nothing(alice, shout):
    tool = dmas.autogen.BuyerTool(alice, budget=0, start=[shout])
    broker = AssistantAgent("broker", calling("buy_answer", request="a"), tools=[tool])
    for reseller in (broker, dmas.autogen.BuyerAgent(alice, budget=0, start=[shout])):
        with pytest.raises(HandlerFailed, match="could not buy an answer"):
            await sold(reseller)


@pytest.mark.parametrize(
    ("scripts", "options"),
    [
        ([["A poem"], ["APPROVE"]], {"until": "APPROVE"}),
        ([["A poem"], ["**Approved.**"]], {"turns": 2}),
        ([["A poem"], ["Fine work. APPROVE\nTERMINATE"]], {"until": "TERMINATE"}),
        ([["A draft", "A poem"], ["Too dull.", "I APPROVE of this one."]], {"until": "APPROVE"}),
        ([["A draft", "A poem"], ["<think>APPROVE? No.</think>Too dull.", "APPROVE"]], {"until": "APPROVE"}),
        ([["A poem"], ["LGTM"], ["APPROVE"]], {"until": "APPROVE"}),
        ([["A poem"], ["SHIP IT!"]], {"until": "SHIP IT"}),
        ([["Some notes"], ["A poem\n\n**DONE**"]], {"until": "DONE"}),
    ],
)
async def test_a_team_sells_the_work_and_not_the_word_that_ends_it(scripts, options):
    assert await sold(chat(*scripts, **options)) == "A poem"


async def test_a_critics_complaint_is_not_sold_and_the_author_can_be_named():
    def never_content():
        return chat(["A poem"], ["Too dull."], until="APPROVE")

    with pytest.raises(HandlerFailed, match="ended without APPROVE"):
        await sold(never_content())
    assert await sold(never_content(), answer_from="writer") == "A poem"
    with pytest.raises(HandlerFailed, match="'poet' said nothing"):
        await sold(never_content(), answer_from="poet")
    assert await sold(chat(["The loan is safe."], ["APPROVE"], turns=2), answer_from="critic") == "APPROVE"
    assert await sold(Parrot(line="APPROVE")) == "APPROVE"


async def test_a_handoff_is_not_an_answer():
    with pytest.raises(HandlerFailed, match="said nothing"):
        await sold(AssistantAgent("desk", calling("transfer_to_user"), handoffs=["user"]))


async def test_a_buyer_cannot_end_a_team():
    turns = (dmas.Turn("What does APPROVE mean?", "Yes."), dmas.Turn("And?", "No."))
    for text, context in (("A poem, please", turns), ("A poem that I can APPROVE", ())):
        assert await sold(chat(["A poem"], ["APPROVE"], until="APPROVE"), text, context) == "A poem"
        assert await sold(alone(chat(["A poem"], ["APPROVE"], until="APPROVE")), text, context) == "A poem"
    members = [Parrot(name, name) for name in ("first", "second", "third")]
    assert (
        await sold(RoundRobinGroupChat(members, termination_condition=MaxMessageTermination(3)), "go", turns)
        == "second"
    )


@pytest.mark.parametrize("wrap", [lambda agent: agent, alone, lambda agent: alone(alone(agent))])
async def test_a_seller_that_is_stopped_in_a_tool_leaves_no_task(wrap):
    napping = asyncio.Event()

    async def nap() -> str:
        napping.set()
        await asyncio.Event().wait()

    before = asyncio.all_tasks()
    work = asyncio.create_task(sold(wrap(AssistantAgent("tutor", calling("nap"), tools=[nap]))))
    await napping.wait()
    work.cancel()
    async with asyncio.timeout(20):
        while asyncio.all_tasks() - before:
            await asyncio.sleep(0.01)


@pytest.mark.parametrize("how", ["tools", "workbench", "team", "before the call"])
async def test_cancelling_an_assistant_that_is_buying_ends_its_run(world, alice, how):
    token, over = CancellationToken(), asyncio.Event()

    async def slow(request):
        token.cancel()
        await over.wait()
        return "too late"

    tool = dmas.autogen.BuyerTool(alice, budget=1_000, start=[await world.add_service("slow", slow, fee=1_000)])
    given = {"workbench": StaticWorkbench([tool])} if how == "workbench" else {"tools": [tool]}
    buyer = AssistantAgent("buyer", calling("buy_answer", request="hi"), **given)
    if how == "before the call":
        token.cancel()
    run = asyncio.create_task((alone(buyer) if how == "team" else buyer).run(task="go", cancellation_token=token))
    ended, _ = await asyncio.wait([run], timeout=20)
    over.set()
    assert ended and tool.budget.spent == 0
    assert run.cancelled() or run.result().messages[-1].content == "the purchase was cancelled"


@needs_client
async def test_the_tool_works_beside_structured_output(alice, shout, endpoint, model):
    class Report(BaseModel):
        heard: str

    def script(body):
        last = body["messages"][-1]
        heard = json.dumps({"heard": last["content"]})
        return heard if last["role"] == "tool" else endpoint.call("buy_answer", request="hi")

    endpoint.script = script
    tool = dmas.autogen.BuyerTool(alice, budget=1_000, start=[shout])
    result = await AssistantAgent("buyer", model.client, tools=[tool], output_content_type=Report).run(task="go")
    assert result.messages[-1].content == Report(heard="shout: HI")


async def test_a_reloaded_team_has_what_was_left_of_its_budget(alice, shout):
    def make(budget):
        buyers = [dmas.autogen.BuyerAgent(alice, name=name, budget=budget, start=[shout]) for name in ("one", "two")]
        return RoundRobinGroupChat(buyers, max_turns=2)

    await (team := make(dmas.Budget(3_500))).run(task="hi")
    saved = json.loads(json.dumps(await team.save_state()))
    await (reloaded := make(pool := dmas.Budget(3_500))).load_state(saved)
    assert pool.left == 1_500
    await reloaded.run(task="again")
    await reloaded.load_state(saved)
    assert (pool.left, await shout.owed()) == (500, 3_000)

    await make(smaller := dmas.Budget(100)).load_state(saved)
    assert smaller.left == 0


async def test_a_state_with_no_amount_loads_and_a_damaged_one_is_refused(alice):
    buyer = dmas.autogen.BuyerAgent(alice, budget=100)
    await buyer.load_state({"type": "BaseState", "version": "1.0.0"})
    for damaged in ({"spent": "-5"}, {"spent": "lots"}, {"version": "2.0.0"}):
        with pytest.raises(InputError, match="saved state"):
            await buyer.load_state(damaged)
    assert buyer.budget.left == 100
