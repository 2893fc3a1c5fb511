import json

import pytest

from dmas.protocol.errors import ModelFailed


async def test_a_model_plans_and_never_sees_a_result(endpoint, model, alice, shout):
    endpoint.script = lambda body: json.dumps({"steps": ["one", "{1} two"]})
    solved = await alice.solve("in free {words", planner=model.planner(), start=[shout])
    assert solved.text == "ONE TWO"
    assert [json.loads(body["messages"][-1]["content"]) for body in endpoint.requests] == [
        {"request": "in free {words"}
    ]


async def test_a_models_bad_plan_costs_nothing(endpoint, model, alice, shout):
    balance = await alice.balance()
    for steps in (["one", "{3}", "{2}"], ["one"] * 17, [], "one"):
        endpoint.script = lambda body, steps=steps: json.dumps({"steps": steps})
        with pytest.raises(ModelFailed):
            await alice.solve("anything", planner=model.planner(), start=[shout])
    assert await alice.balance() == balance


@pytest.mark.needs(module="autogen_ext")
async def test_the_command_has_a_model_plan_a_question_without_braces(endpoint, run_dmas, tmp_path):
    (tmp_path / "agents.csv").write_text("name,description,fee,handler\nloud,Shouts,5,loud_planned:shout\n")
    (tmp_path / "loud_planned.py").write_text("def shout(request): return request.text.upper()")
    endpoint.script = lambda body: json.dumps({"steps": ["shouts one", "shouts {1}"]})
    flags = "--agents", "agents.csv", "--model", "scripted", "--selector", "bm25"
    status, out, _ = await run_dmas("solve", "in free words", *flags)
    assert (status, out.splitlines()[-1], len(endpoint.requests)) == (0, "SHOUTS SHOUTS ONE", 1)
