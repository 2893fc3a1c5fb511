"""Any network: graphs, latency and loss, and agents that come and go."""

import asyncio

import networkx as nx
import pytest

import dmas
from dmas.errors import InputError, Unreachable
from dmas.experiments import simulate


def picky(request):
    return "yes" if request.text == "mine" else dmas.Decline("not mine")


async def test_edges_are_referrals_and_the_graph_comes_back(world, alice):
    graph = nx.cycle_graph(4)
    graph.nodes[1].update(handler=picky, fee=7, pos=(0, 1))
    agents = await dmas.add_graph(world, graph, fee=2)
    other, mine = [await alice.discover(text, start=[agents[0]]) for text in ("other", "mine")]
    assert (other.visited, other.spent, other.answers) == (["0", "1", "2", "3"], 13, [])
    assert (mine.visited, [answer.agent for answer in mine.answers]) == (["0", "1", "3", "2"], ["1"])

    back = dmas.to_graph(world)
    assert set(back.edges) == set(nx.relabel_nodes(graph, str).to_directed().edges)
    assert dict(back.nodes(data="fee")) == {"0": 2, "1": 7, "2": 2, "3": 2}
    walked = dmas.to_graph(mine)
    assert set(walked.edges) == {("0", "1"), ("0", "3"), ("3", "2")}
    assert walked.nodes["1"] == {"did": agents[1].did, "outcome": "answer", "depth": 1, "paid": 7}

    back.remove_edges_from([("0", "1"), ("0", "3")])
    again = await dmas.add_graph(world, back, replace=True)
    assert again["0"] is agents[0] and set(dmas.to_graph(world).edges) == set(back.edges)


async def test_a_bad_graph_registers_nobody(world):
    for attributes, message in [({"fees": 1}, "did you mean 'fee'"), ({"handler": "hi"}, "must be a function")]:
        (graph := nx.path_graph(2)).nodes[1].update(attributes)
        with pytest.raises(InputError, match=message):
            await dmas.add_graph(world, graph)
    with pytest.raises(InputError, match="takes a networkx graph"):
        await dmas.add_graph(world, [(0, 1)])
    with pytest.raises(InputError, match="no option 'price'"):
        await dmas.add_graph(world, nx.path_graph(2), price=1)
    assert not world.agents


async def outcomes(asks, **network):
    """How long each of Alice's questions to `echo` took, or None if it was lost."""

    async def work(clock):
        async with await dmas.World.create(settlement="none", transport=dmas.MemoryTransport(**network)) as world:
            echo, alice, took = await world.add_service("echo", lambda r: r.text), await world.add_proxy("alice"), []
            for _ in range(asks):
                began = clock.now()
                try:
                    await alice.ask(echo, "hello")
                    took.append(clock.now() - began)
                except Unreachable:
                    took.append(None)
            return took

    return await simulate(work)


async def test_latency_is_paid_each_way_and_may_depend_on_the_two_ends():
    assert await outcomes(1, latency=0.25) == [0.5]
    assert await outcomes(1, latency=lambda *ends: {("alice", "echo"): 1, ("echo", "alice"): 2}[ends]) == [3]


async def test_losses_have_their_rate_and_follow_the_seed():
    first, again, other = [await outcomes(asks, loss=0.3, seed=seed) for asks, seed in ((100, 0), (15, 0), (15, 1))]
    assert first[:15] == again != other
    assert 36 < first.count(None) < 66  # 1 - 0.7², as either way may lose it


@pytest.mark.parametrize("network", [{"latency": -1}, {"latency": float("inf")}, {"loss": 5}, {"loss": "1%"}])
def test_a_bad_network_is_refused(network):
    with pytest.raises(InputError, match="must be a"):
        dmas.MemoryTransport(**network)


async def test_agents_leave_and_return_on_the_seeds_schedule():
    async def work(clock):
        async with await dmas.World.create() as world:
            one, two = (await dmas.add_graph(world, nx.empty_graph(2))).values()

            async def watch(agents, seed):
                async with dmas.churn(agents, 0.25, seconds=3, seed=seed):
                    seen = [await asyncio.sleep(1) or one.online for _ in range(1_000)]
                assert one.online and two.online
                return seen

            with pytest.raises(InputError, match="share from 0 to 1"):
                await dmas.churn([one], 25).__aenter__()
            return await watch([two, one], 0), await watch([one], 0), await watch([one], 1)

    first, alone, other = await simulate(work)
    assert first == alone != other
    assert 170 < first.count(False) < 330
