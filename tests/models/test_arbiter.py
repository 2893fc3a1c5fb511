"""A language model as the arbiter of `warranty`."""

import json

from dmas import errors


async def test_only_a_models_yes_upholds_an_answer(world, endpoint, model):
    judy = await world.add_arbiter("judy", model.arbiter())
    seller = await world.add_service("seller", lambda request: "Paris", fee=1_000, judge=judy)
    alice = await world.add_proxy("alice", settlement="warranty", judges=[judy])
    for said in ('{"right": true}', '{"right": false}', '{"right": "yes"}'):
        endpoint.script = lambda body, said=said: said
        [exchange] = (await alice.discover("The capital?", start=[seller], accept=lambda answer: False)).exchanges
        assert isinstance(exchange.error, errors.Rejected) == ("true" not in said)
        assert isinstance(judy.last_error, errors.ModelFailed) == ("yes" in said)
    assert json.loads(endpoint.requests[0]["messages"][-1]["content"]) == {
        "question": "The capital?",
        "answer": "Paris",
    }
