"""Only an answer is sold, whichever way a model is put behind a service agent."""

import pytest
from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.teams import RoundRobinGroupChat

import dmas
from dmas.protocol.errors import HandlerFailed, ModelFailed

pytestmark = pytest.mark.needs(module="autogen_ext")

THOUGHTS = [
    "<think>Hm. DECLINE?</think>\n\n",
    "Hm, let me see.\n</think>\n\n",
    "<think></think><think>Again.</think>",
    "<thinking>Hm.</thinking> ",
    "[THINK]Hm.[/THINK]",
]
DECLINES = [
    "DECLINE",
    "**DECLINE**",
    "`DECLINE`.",
    "Decline.",
    "**DECLINE:** not my field",
    "DECLINE - I only rhyme",
    "<think>Not for me.</think>\nDECLINE",
    "Not for me.</think>**DECLINE**",
]
ANSWERS = [
    "Declines in sales are seasonal.",
    "DECLINES ARE SEASONAL",
    "DECLINE OF ROME\n\nIt took centuries.",
    "Decline the noun in six cases.",
    "Thoughts go between <think> and </think>.",
    "Close them with `</think>`.",
]
FAILURES = [
    ({"content": "The answer is", "finish_reason": "length"}, "finish_reason length"),
    ({"content": "<think>Hm", "finish_reason": "length"}, "finish_reason length"),
    ({"content": "First you", "finish_reason": "content_filter"}, "finish_reason content_filter"),
    *(
        ({"content": "The answer is", "finish_reason": reason}, f"finish_reason {reason}")
        for reason in ("error", "model_length", "insufficient_system_resource", "some_new_reason")
    ),
    ("", "gave no text"),
    ("<think>Hm.</think>\n", "gave no text"),
    ("<think>Hm, and on and on", "gave no text"),
]


def assistant(model, **options):
    return AssistantAgent("assistant", model.client, **options)


def team(member):
    return RoundRobinGroupChat([member], max_turns=1)


HANDLERS = {
    "model": lambda model: model.handler("You answer."),
    "agent": lambda model: dmas.autogen.handler(lambda: assistant(model)),
    "streaming agent": lambda model: dmas.autogen.handler(lambda: assistant(model, model_client_stream=True)),
    "team in a team": lambda model: dmas.autogen.handler(lambda: team(team(assistant(model)))),
}


@pytest.fixture(params=HANDLERS)
def handler(request, model):
    return HANDLERS[request.param](model)


@pytest.fixture
def reply_to(handler, endpoint):
    async def reply_to(said):
        endpoint.script = lambda body: said
        return await handler(dmas.Request("hello"))

    return reply_to


async def test_thoughts_are_left_out(reply_to):
    assert [await reply_to(f"{thoughts}Paris") for thoughts in THOUGHTS] == ["Paris"] * len(THOUGHTS)


async def test_a_decline_is_known_however_it_is_dressed_and_an_answer_is_left_whole(reply_to):
    assert [said for said in DECLINES if not isinstance(await reply_to(said), dmas.Decline)] == []
    assert [await reply_to(said) for said in ANSWERS] == ANSWERS


async def test_an_unfinished_or_empty_reply_fails_with_its_cause(reply_to):
    for said, cause in FAILURES:
        with pytest.raises(ModelFailed, match=cause):
            await reply_to(said)


async def test_a_whole_reply_is_kept_in_each_form_that_endpoints_give_it(reply_to):
    parts = [{"type": "thinking", "thinking": []}, {"type": "text", "text": "Pa"}, {"type": "text", "text": "ris"}]
    for said in (
        {"content": parts},
        {"content": "Paris", "usage": {"prompt_tokens": None, "completion_tokens": None}},
        {"content": "Paris", "finish_reason": None},
        {"content": "Paris", "finish_reason": "eos"},
    ):
        assert await reply_to(said) == "Paris"


@pytest.mark.parametrize("handler", ["model", "team in a team"], indirect=True)
async def test_the_buyer_pays_for_the_answer_alone(world, alice, endpoint, handler):
    seller = await world.add_service("seller", handler, fee=1_000)
    script = iter(["<think>No.</think>**DECLINE**", FAILURES[0][0], "<think>Easy.</think>Paris"])
    endpoint.script = lambda body: next(script)
    assert isinstance(await alice.ask(seller, "one"), dmas.Decline)
    with pytest.raises(HandlerFailed, match="cut off") as failure:
        await alice.ask(seller, "two")
    [call] = [event for event in failure.value.exchange.events if isinstance(event, dmas.events.ModelCall)]
    assert call.actor.name == "seller"
    assert ((await alice.ask(seller, "three")).text, await seller.owed()) == ("Paris", 1_000)


async def test_a_client_that_the_user_made_is_held_to_the_same_rules(endpoint):
    from autogen_ext.models.openai import OpenAIChatCompletionClient

    client = OpenAIChatCompletionClient(model="gpt-4o", api_key="none", base_url=endpoint.url)
    endpoint.script = lambda body: {"content": "The answer is", "finish_reason": "model_length"}
    with pytest.raises(ModelFailed, match="finish_reason model_length"):
        await dmas.autogen.handler(lambda: AssistantAgent("assistant", client))(dmas.Request("hello"))
    await client.close()


async def test_json_is_read_in_a_fence_and_after_thoughts(world, alice, shout, endpoint, model):
    spare = await world.add_service("spare", lambda request: "spare")
    for dress in ("```json\n%s\n```", '<think>{"agents": []}?</think>%s', "Hm {}</think>```\n%s\n```", "Here: %s."):
        forms = {"Choice": dress % '{"agents": ["shout", "spare"]}', "Verdict": dress % '{"fulfilled": false}'}
        endpoint.script = lambda body, forms=forms: forms[endpoint.form(body)]
        found = await alice.discover("hi", start=[spare, shout], selector=model.selector(), stop=model.judge())
        assert found.visited == ["shout", "spare"]
    endpoint.script = lambda body: "<think>Hm.</think>Both."
    assert await model.compose(alice, found) == "Both.\n\nSources: shout, spare"
