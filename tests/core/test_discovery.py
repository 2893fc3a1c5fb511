import asyncio
import heapq
import random
from collections import deque

import pytest

import dmas
from dmas.protocol import errors, events
from dmas.protocol.capability import Capability, Listing
from dmas.protocol.limits import MAX_CAPABILITY_BYTES
from tests.core.helpers import Meddling, payments


async def build(world, graph, fees=None):
    """An agent for each node. Those with edges refer along them, and the others answer with their names."""
    agents = {}
    for name in graph:

        async def handler(request, name=name):
            return dmas.Referral([agents[child] for child in graph[name]]) if graph[name] else name

        agents[name] = await world.add_service(name, handler, fee=(fees or {}).get(name, 10))
    return agents


def algorithm_1(graph, start, depth_first):
    """The paper's loop with a visited set, written apart from the product's."""
    waiting, order = deque(start), []
    while waiting:
        if (name := waiting.popleft()) not in order:
            order.append(name)
            waiting.extendleft(reversed(graph[name])) if depth_first else waiting.extend(graph[name])
    return order


@pytest.mark.parametrize(("seed", "settlement"), [(0, "paper"), *((seed, "none") for seed in range(1, 6))])
async def test_visit_order_on_generated_graphs(seed, settlement):
    draw, names = random.Random(seed), [f"n{number}" for number in range(12)]
    async with await dmas.World.create(settlement=settlement) as world:
        agents, alice = await build(world, graph := dict.fromkeys(names)), await world.add_proxy("alice")
        for _ in range(1 if settlement == "paper" else 8):
            graph |= {name: draw.choices(names, k=draw.choice([0, 0, 1, 2, 3, 4])) for name in names}
            start = draw.choices(names, k=3)
            for strategy in (dmas.dfs, dmas.bfs, dmas.parallel_bfs):
                found = await alice.discover("go", start=[agents[name] for name in start], strategy=strategy)
                expected = algorithm_1(graph, start, strategy is dmas.dfs)
                assert found.visited == expected
                assert [answer.text for answer in found.answers] == [name for name in expected if not graph[name]]


TREE = {"root": ["a", "b"], "a": ["a1", "a2"], "b": ["b1", "root"], "a1": [], "a2": [], "b1": []}


@pytest.fixture
async def root(world):
    return (await build(world, TREE, {"b": 1, "b1": 1}))["root"]


async def test_a_cycle_is_named_and_not_followed(alice, root):
    found = await alice.discover("go", start=[root])
    assert (found.visited, found.reason) == (["root", "a", "a1", "a2", "b", "b1"], "exhausted")
    assert [(type(cycle), str(cycle)) for cycle in found.cycles] == [(errors.ReferralCycle, "root → b → root")]
    assert [(e.depth, e.referrer) for e in found.exchanges[:2]] == [(0, None), (1, root.did)]


async def test_without_the_visited_set_only_tau_or_the_limit_ends_a_cycle(alice, root, monkeypatch):
    found = await alice.discover("go", start=[root], revisit=True, stop=dmas.after(exchanges=8))
    assert found.visited[6:] == ["root", "a"]
    monkeypatch.setattr("dmas.discovery.search.MAX_SEARCH_EXCHANGES", 7)
    assert (await alice.discover("go", start=[root], revisit=True)).reason == "limit"


async def test_each_kind_of_tau(alice, root):
    async def judged(run):
        return any(answer.text == "a2" for answer in run.answers)

    for stop, visited in [
        (dmas.after(answers=1), 3),
        (dmas.after(exchanges=2), 2),
        (dmas.after(spent=11), 2),
        (dmas.after(seconds=0), 0),
        (dmas.after(answers=3) | dmas.after(exchanges=1), 1),
        (dmas.after(answers=1) & dmas.after(exchanges=5), 5),
        (judged, 4),
        (judged & dmas.after(answers=1), 4),
    ]:
        found = await alice.discover("go", start=[root], stop=stop)
        assert (len(found.exchanges), found.reason) == (visited, "stopped"), stop


def test_a_rule_that_makes_no_sense():
    for make in (dmas.after, lambda: dmas.after(answers=-1), lambda: dmas.after(answers=1) or dmas.after(seconds=1)):
        with pytest.raises(errors.InputError):
            make()


@pytest.mark.parametrize("kind", ["timeout", "signal"])
async def test_a_timeout_or_a_stop_interrupts_a_waiting_exchange(world, alice, shout, kind):
    signal, finish = dmas.Signal(), asyncio.Event()

    async def stuck(request):
        signal.set()
        await finish.wait()
        return "late"

    stop = dmas.after(answers=1) | (signal if kind == "signal" else dmas.after(seconds=0.5))
    found = await alice.discover("go", start=[await world.add_service("stuck", stuck, fee=5), shout], stop=stop)
    finish.set()
    assert [exchange.outcome for exchange in found.exchanges] == ["interrupted"]
    assert payments(world) == []


async def test_a_stop_does_not_lose_what_is_paid_for():
    signal = dmas.Signal()

    class SlowKeys(Meddling):
        async def send(self, endpoint, route, message):
            if route == "key":
                signal.set()
                await asyncio.sleep(0.1)
            return await super().send(endpoint, route, message)

    async with await dmas.World.create(transport=SlowKeys()) as world:
        agents, alice = await build(world, {"a": [], "b": []}), await world.add_proxy("alice")
        found = await alice.discover("go", start=agents.values(), stop=signal)
        assert (found.answers, payments(world)) == ([dmas.Answer("a")], [10])


@pytest.mark.parametrize("strategy", [dmas.dfs, dmas.parallel_bfs])
async def test_the_budget_caps_spending_and_the_search_goes_on(world, alice, strategy):
    agents = await build(world, {"a": [], "b": [], "c": []}, {"a": 6, "b": 6, "c": 4})
    found = await alice.discover("go", start=agents.values(), strategy=strategy, budget=10)
    assert [answer.text for answer in found.answers] == ["a", "c"]
    assert isinstance(found.exchanges[1].error, errors.BudgetExceeded)
    assert found.spent == sum(payments(world)) == 10


async def test_money_reserved_for_a_decline_is_used_again(world, alice, shout):
    no = await world.add_service("no", lambda request: dmas.Decline("no"), fee=1_000)
    found = await alice.discover("go", start=[no, shout], strategy=dmas.parallel_bfs, budget=1_000)
    assert found.answers == [dmas.Answer("GO")]


async def test_a_bad_did_in_a_referral_fails_alone(world, alice, shout):
    dids = ["junk", "did:ethr:0x7a69:0x" + "22" * 20, shout.did.lower(), shout.did]
    found = await alice.discover("go", start=[await world.add_service("router", lambda request: dmas.Referral(dids))])
    failures = [type(exchange.error) for exchange in found.exchanges if exchange.error]
    assert failures == [errors.MalformedDid, errors.UnknownAgent]
    assert found.answers == [dmas.Answer("GO")]


async def test_a_strategy_of_ones_own(alice, root):
    async def cheapest_first(search):
        heap = [(candidate.fee, candidate.name, candidate) for candidate in search.start]
        while heap and not await search.done():
            for candidate in await search.visit(heapq.heappop(heap)[-1]):
                heapq.heappush(heap, (candidate.fee, candidate.name, candidate))

    found = await alice.discover("go", start=[root], strategy=cheapest_first, stop=dmas.after(answers=1))
    assert (found.visited, found.spent) == (["root", "b", "b1"], 12)


async def test_a_search_yields_its_own_timed_events(world, alice, root):
    live = []
    found, _ = await asyncio.gather(
        alice.discover("go", start=[root], on_event=live.append), (await world.add_proxy("bob")).ask(root, "go")
    )
    assert tuple(live) == found.events
    assert [event.time for event in live] == sorted(event.time for event in live)
    assert "bob" not in {event.actor.name for event in live}
    steps = [event.number for event in found.exchanges[0].events if isinstance(event, events.StepDone)]
    assert steps == [1, 2, 3, 4, 5, 6, 7]


async def test_bm25_starts_at_the_router_whose_child_fits(world, alice):
    async def add(name, description):
        return await world.add_service(name, lambda request: name, description=description)

    bread, cake = await add("bread", "bakes sourdough loaves"), await add("cake", "ices cakes")
    kitchen = await world.add_router("kitchen", [bread, cake], description="rooms")
    await world.add_router("house", [kitchen])
    await world.add_router("garage", [await add("tyres", "changes tyres")], description="baking sourdough")
    found = await alice.discover("Baking a sourdough?")
    assert found.visited == ["house", "kitchen", "bread"]
    assert (await alice.discover("zzz")).exchanges == []
    await bread.revoke()
    assert (await alice.discover("Baking a sourdough?")).answers == []


async def test_a_selector_can_pick_from_a_fixed_list(world, alice, shout):
    other = await world.add_service("whisper", lambda request: "psst", description="Whispers")
    found = await alice.discover("whispering", start=[shout, other], selector=dmas.Bm25())
    assert found.visited == ["whisper"]


@pytest.mark.parametrize(("children", "examples"), [(20, 200), (220, 3)])
def test_a_routers_schema_is_cut_to_fit(children, examples):
    listings = [
        Listing(
            dids=(f"did:ethr:0x7a69:0x{n:040x}",),
            name=f"a{n}",
            description=f"topic{n}",
            examples=("an example",) * examples,
        )
        for n in range(children)
    ]
    fitted = Capability(name="router", children=listings).fitted()
    assert MAX_CAPABILITY_BYTES * 0.7 < len(fitted.encode()) <= MAX_CAPABILITY_BYTES
    assert [did for child in fitted.children for did in child.dids] == [child.dids[0] for child in listings]
    assert len({len(child.examples) for child in fitted.children}) == 1


def test_a_router_with_too_many_children():
    listings = [Listing(dids=(f"did:ethr:0x7a69:0x{n:040x}",)) for n in range(300)]
    with pytest.raises(errors.TooLarge, match="fewer children"):
        Capability(name="router", children=listings).fitted()
