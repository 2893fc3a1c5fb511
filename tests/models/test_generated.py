import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dmas
from dmas.catalog.generated import generate_rows
from dmas.protocol.errors import InputError
from tests.deployed import new_world


@settings(max_examples=40)
@given(st.integers(1, 400), st.integers(1, 400), st.integers())
def test_any_size_and_depth_is_met_exactly(agents, depth, seed):
    depth = min(depth, agents)
    levels = {None: 0}
    for row in (rows := generate_rows(agents, depth, seed=seed)):
        levels[row.name] = levels[row.router] + 1
    assert (len(levels) - 1, max(levels.values())) == (agents, depth)
    assert {row.name for row in rows if not row.handler} == {row.router for row in rows} - {None}


async def test_the_seed_decides_the_shape_and_the_shares_do_not(world):
    plain = await dmas.generate_world(world, 10, 3, links=1, seed=7)
    faulty = await dmas.generate_world(world, 10, 3, links=1, seed=7, slow=0.2, dead=0.3, dishonest=0.5)
    assert (plain.children, plain.requests) == (faulty.children, faulty.requests)
    assert [len(group) for group in (faulty.slow, faulty.dead, faulty.dishonest)] == [2, 3, 5]
    assert faulty.slow | faulty.dead | faulty.dishonest == set(faulty.agents)
    assert [row.router for row in generate_rows(seed=7)] != [row.router for row in generate_rows(seed=8)]


async def test_a_graph_has_cycles_and_every_agent_is_asked_once():
    async with await new_world("none") as world:
        made = await dmas.generate_world(world, 12, 3, links=3, topics=2)
        alice, request = await world.add_proxy("alice"), made.requests[0]
        found = await alice.discover(request.text, start=made.roots)
    assert sorted(found.visited) == sorted(made.agents) and found.cycles
    assert {answer.agent for answer in found.answers} == {r.agent for r in made.requests if r.text == request.text}


async def test_routers_with_a_selector_lead_straight_to_the_topic():
    async with await new_world("none") as world:
        made = await dmas.generate_world(world, 14, 3, selector=dmas.Bm25())
        alice = await world.add_proxy("alice")
        for request in made.requests:
            found = await alice.discover(request.text)
            assert [answer.agent for answer in found.answers] == [request.agent] and len(found.visited) <= 3


async def test_each_fault_does_what_it_says(world):
    made = await dmas.generate_world(world, 4, 1, topics=1, slow=0.25, dead=0.25, dishonest=0.25, delay=3_600)
    [slow], [dead], [dishonest] = made.slow, made.dead, made.dishonest
    [sound] = made.agents.keys() - {slow, dead, dishonest}
    world[slow].limits = dmas.Limits(handler_timeout=0.1)
    alice = await world.add_proxy("alice", limits=dmas.Limits(patience=1))
    found = await alice.discover(made.requests[0].text, start=made.roots)
    assert {exchange.agent: (type(exchange.error).__name__, exchange.fee) for exchange in found.exchanges} == {
        sound: ("NoneType", 1_000),
        slow: ("HandlerFailed", 0),
        dead: ("Unreachable", 0),
        dishonest: ("KeyWithheld", 1_000),
    }


async def test_bad_arguments_add_nobody(world):
    for bad in ({"agents": 0}, {"depth": 33}, {"dead": 0.6, "slow": 0.6}, {"dead": float("nan")}, {"links": -1}):
        with pytest.raises(InputError, match=next(iter(bad))):
            await dmas.generate_world(world, **bad)
    assert not world.agents
