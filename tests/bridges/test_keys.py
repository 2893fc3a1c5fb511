"""Idempotency keys and budgets that live in the journal."""

import asyncio
import shutil
from contextlib import asynccontextmanager

import pytest

import dmas
from dmas import errors
from dmas.agents.purchase import Purchase
from dmas.bridges.gateway import Gateway

FEE = 1_000


@pytest.fixture
def buyer(world, tmp_path):
    """Opens alice's process: another world on the same chain, with her state in a folder."""
    node = world.chain.node

    @asynccontextmanager
    async def run(folder="state", **options):
        class Borrowed:
            send = staticmethod(world.transport.send)

            async def close(self): ...

        options = {"settlement": "paper", **options}
        options |= {"deployment": world.deployment, "transport": Borrowed(), "state": tmp_path / folder}
        process = await dmas.World.create(node, **options)
        try:
            yield await process.add_proxy("alice")
        finally:
            await process.close(settle=False)

    return run


async def test_one_key_pays_once_at_the_same_moment_and_later(alice, clerk):
    budget = dmas.Budget(9 * FEE)
    replies = await asyncio.gather(*(alice.ask(clerk, "a", key="k", budget=budget) for _ in range(4)))
    replies.append(await alice.ask("clerk", "a", key="k", budget=dmas.Budget(0)))
    assert {(r.text, r.agent, r.exchange.id, r.exchange.fee) for r in replies + await alice.fetch("k")} == {
        ("a #1", "clerk", replies[0].exchange.id, FEE)
    }
    assert budget.spent == await clerk.owed() == FEE
    assert (await alice.ask(clerk, "a", key="other")).text == "a #2"


async def test_a_key_stands_for_one_question(alice, clerk, shout):
    await alice.ask(clerk, "a", key="k")
    for call in (
        alice.ask(clerk, "b", key="k"),
        alice.ask(shout, "a", key="k"),
        alice.ask(clerk, "a", data=[1], key="k"),
        alice.ask(clerk, "a", context=[dmas.Turn("q", "a")], key="k"),
        alice.discover("a", start=[clerk], key="k"),
        alice.solve("a", start=[clerk], key="k"),
    ):
        with pytest.raises(errors.KeyReused):
            await call
    for key in ("", 7, "k" * 501):
        with pytest.raises(errors.InputError, match="a key is a text"):
            await alice.ask(clerk, "a", key=key)
    with pytest.raises(errors.UnknownKey, match="24 hours"):
        await alice.fetch("never used")
    assert (await clerk.owed(), await shout.owed()) == (FEE, 0)


async def test_a_free_failure_is_tried_again_and_a_caller_that_left_can_fetch(world, alice):
    working, go, failures = asyncio.Event(), asyncio.Event(), [ValueError()]

    async def slow(request):
        if failures:
            raise failures.pop()
        working.set()
        await go.wait()
        return dmas.Answer("late", {"value": 1})

    seller = await world.add_service("slow", slow, fee=FEE)
    with pytest.raises(errors.HandlerFailed):
        await alice.ask(seller, "a", key="k")
    asking = asyncio.create_task(alice.ask(seller, "a", key="k"))
    await working.wait()
    asking.cancel()
    go.set()
    assert [(answer.text, answer.data) for answer in await alice.fetch("k")] == [("late", {"value": 1})]
    assert await seller.owed() == FEE


async def test_a_repeated_search_takes_the_path_that_it_paid_for(world, alice, clerk, shout):
    desk = await world.add_service("desk", lambda request: dmas.Referral(["junk", clerk]), fee=10)
    clerk.online = False
    assert not (await alice.discover("a", start=[desk], key="k")).answers
    clerk.online = True
    assert not (await alice.discover("a", start=[desk], key="k", budget=FEE)).answers  # 10 of it went to the desk
    found = await alice.discover("a", start=[shout], key="k")
    again = await alice.discover("a", key="k", strategy=dmas.parallel_bfs)
    for each in (found, again):
        assert (each.answers, each.spent, each.reason) == ([dmas.Answer("a #1")], FEE + 10, "exhausted")
        assert [(e.agent, e.outcome, e.depth, type(e.error).__name__) for e in each.exchanges] == [
            ("desk", "referral", 0, "NoneType"),
            ("junk", "failed", 1, "MalformedDid"),
            ("clerk", "answer", 1, "NoneType"),
        ]
    assert [await agent.owed() for agent in (desk, clerk, shout)] == [10, FEE, 0]


async def test_a_finished_search_asks_nobody_new(alice, clerk, shout):
    await alice.discover("a", start=[clerk, shout], stop=dmas.after(answers=1), key="k")
    assert (await alice.discover("a", start=[clerk, shout], key="k")).visited == ["clerk"]


async def test_a_solution_keeps_its_plan_and_its_steps_over_a_restart(buyer, clerk):
    plans = iter([["die", "die", "{1} and {2}"], ["something else"]])
    texts = []
    for _ in range(2):
        async with buyer() as alice:
            solved = await alice.solve("dice", planner=lambda text: next(plans), start=["clerk"], key="k")
            texts.append([step.answer.text for step in solved.steps])
            assert [answer.text for answer in await alice.fetch("k")] == texts[-1]
    assert texts[0] == texts[1] and len(set(texts[0])) == 3
    assert solved.spent == await clerk.owed() == 3 * FEE


async def test_a_key_is_forgotten_after_the_retention(world, alice, clerk):
    for number in (1, 2):
        assert (await alice.ask(clerk, "a", key="k")).text == f"a #{number}"
        await world.chain.skip(world.limits.retention + 10)
    await alice.upkeep()
    assert not alice.journal._run("SELECT * FROM entries WHERE kind LIKE 'key%'")


async def test_a_kept_budget_buys_three_of_eight_and_is_not_refilled(buyer, clerk):
    async with buyer(settlement="channel") as alice:
        asks = (alice.ask(clerk, "a", budget=alice.budget("month", 3 * FEE)) for _ in range(8))
        results = await asyncio.gather(*asks, return_exceptions=True)
        assert sorted(type(result).__name__ for result in results) == ["Answer"] * 3 + ["StrangerLimit"] * 5
    async with buyer() as alice:
        assert (alice.budget("month", FEE).left, alice.budget("another", FEE).left) == (0, FEE)
        with pytest.raises(errors.BudgetExceeded):
            await alice.ask(clerk, "a", budget=alice.budget("month", 3 * FEE))
        assert alice.budget("month", 5 * FEE).left == 2 * FEE
        with pytest.raises(errors.InputError, match="budget's name"):
            alice.budget("", 1)


@pytest.mark.parametrize("second_limit", [FEE, 9 * FEE])
async def test_a_repeated_search_gets_what_it_bought_from_a_stranger(buyer, clerk, monkeypatch, second_limit):
    """The first run is lost before its search is written down as finished."""
    async with buyer() as alice:
        month = alice.budget("month", 9 * FEE)
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr("dmas.agents.keys._outline", lambda found: 1 / 0)
            await alice.discover("ticket", key="k", budget=month, stranger_budget=FEE)
        found = await alice.discover("ticket", key="k", budget=month, stranger_budget=second_limit)
        assert (found.answers, month.spent) == ([dmas.Answer("ticket #1")], FEE)


async def test_one_call_through_a_gateway_pays_strangers_a_tenth_of_its_budget(world, buyer, clerk):
    await world.add_service("dear", str, description="Numbers each ticket", fee=2 * FEE)
    async with buyer() as alice:
        gateway = Gateway(alice, budget := alice.budget("gateway", 15 * FEE))
        refused = await gateway.ask("ann", "dear", "ticket")
        assert refused["error"].startswith("StrangerLimit") and "Do not try again" in refused["error"]
        assert (await gateway.discover("ann", "ticket", answers=2))["spent"] == str(FEE)
        solved = await gateway.solve("ann", "ticket {ticket}")
        assert solved["spent"] == str(FEE) and "Do not try again" in solved["error"]
        generous = Gateway(alice, budget, stranger_budget=3 * FEE)
        assert (await generous.discover("ann", "ticket", answers=2))["spent"] == str(3 * FEE)


async def test_a_gateway_under_an_arbiter_needs_accept_and_uses_it_for_each_kind_of_call(world):
    arbiter = await world.add_arbiter("referee", lambda question, answer: True)
    await world.add_service("echo", lambda request: request.text, description="Echoes", fee=FEE, judge=arbiter)
    alice, seen = await world.add_proxy("alice", settlement="warranty", judges=[arbiter]), []
    with pytest.raises(errors.InputError, match="accept"):
        Gateway(alice, dmas.Budget(10**18))
    gateway = Gateway(alice, dmas.Budget(10**18), accept=lambda answer: seen.append(answer.text) or True)
    await gateway.ask("ann", "echo", "echo 1")
    await gateway.discover("ann", "echo 2")
    await gateway.solve("ann", "echo 3")
    assert seen == ["echo 1", "echo 2", "echo 3"]


class Killed(BaseException):
    pass


KILLS = [("fulfil", "paper"), ("key_request", "paper"), ("key_request", "channel"), ("_decrypt", "escrow")]
STEPS = ["commit_request", "check_response", "_promise", "fulfil", "key_request", "_decrypt"]
MORE_KILLS = [(step, name) for step in STEPS for name in ("paper", "escrow", "channel") if (step, name) not in KILLS]


@pytest.mark.parametrize(("step", "settlement"), KILLS + [pytest.param(*k, marks=pytest.mark.full) for k in MORE_KILLS])
async def test_a_kill_after_any_step_costs_one_fee_and_loses_nothing(
    world, buyer, clerk, tmp_path, monkeypatch, step, settlement
):
    """The restarted process gets the state folder exactly as it was just after the step."""
    real = getattr(Purchase, step)

    def die():
        shutil.copytree(tmp_path / "state", tmp_path / "copy")
        raise Killed

    async def dying(*arguments):
        await real(*arguments)
        die()

    with monkeypatch.context() as patch:
        patch.setattr(Purchase, step, dying if asyncio.iscoroutinefunction(real) else lambda *a: (real(*a), die()))
        async with buyer(settlement=settlement) as alice:
            with pytest.raises(Killed):
                await alice.ask(clerk, "a", key="k", budget=alice.budget("month", 5 * FEE))
            alice.unfinished.clear()
    for _ in range(2):
        async with buyer("copy", settlement=settlement) as alice:
            reply = await alice.ask(clerk, "a", key="k", budget=(budget := alice.budget("month", 5 * FEE)))
            assert (await alice.fetch("k"), budget.spent) == ([reply], FEE)
    assert (await world.settle()).withdrawn["clerk"] == FEE


async def test_a_fee_whose_key_is_late_is_not_paid_again(buyer, clerk, monkeypatch):
    async def refuse(message):
        raise errors.Unreachable("not now")

    limits = dmas.Limits(patience=0.05)
    with monkeypatch.context() as patch:
        patch.setattr(clerk, "release_key", refuse)
        for _ in range(2):
            async with buyer(limits=limits) as alice:
                with pytest.raises(errors.KeyWithheld):
                    await alice.ask(clerk, "a", key="k", budget=alice.budget("month", 5 * FEE))
                assert alice.budget("month", 5 * FEE).spent == FEE
    async with buyer() as alice:
        assert (await alice.fetch("k"), alice.budget("month", 5 * FEE).spent) == ([dmas.Answer("a #1")], FEE)
    assert await clerk.owed() == FEE
