"""Plans, and agreement, between real agents."""

import asyncio
from xml.etree import ElementTree

import pytest

import dmas
from dmas.discovery.plan import braces, filled
from dmas.experiments.virtual import simulate
from dmas.protocol.errors import InputError, TooLarge


@pytest.fixture
async def seller(world):
    """Adds up the numbers after "add", repeats what follows "say", and notes every request."""

    async def handler(request):
        handler.seen.append(request)
        verb, _, rest = request.text.partition(" ")
        if verb == "add":
            total = sum(map(int, rest.split()))
            return dmas.Answer(f"The sum is {total}.", {"value": total})
        return rest.replace("<", "{").replace(">", "}") if verb == "say" else dmas.Decline("no")

    handler.seen = []
    return await world.add_service("seller", handler, fee=1_000)


async def sellers(world, *replies):
    return [await world.add_service(f"s{n}", lambda _, r=reply: r, fee=10) for n, reply in enumerate(replies)]


@pytest.mark.parametrize(
    ("text", "steps"),
    [
        ("plain", ["plain"]),
        (" {whole} ", ["whole"]),
        ("a {b {c} d} e {f}", ["c", "b {1} d", "f", "a {2} e {3}"]),
        ("{1} and {1}", ["1", "1", "{1} and {2}"]),
        (r"count \{1\} in {x}", ["x", r"count \{1\} in {1}"]),
    ],
)
def test_braces_are_read_inside_out(text, steps):
    assert braces(text) == steps


def test_filling_keeps_literal_braces_and_the_sign_of_a_base():
    step = r"\{1\} {1}^2 + {1} squared + {1}{1}"
    assert filled(step, {1: dmas.Answer("-2")}) == "{1} (-2)^2 + (-2) squared + -2(-2)"
    with pytest.raises(TooLarge):
        filled(step, {1: dmas.Answer("x" * 2**20)})


async def test_each_agent_sees_only_its_step_with_earlier_values_filled_in(alice, seller):
    await alice.ask(seller, "say a secret")
    solved = await alice.solve("add {add 1 {add 2 3}} {say 10}", start=iter([seller]))
    assert (solved.text, solved.answer.value, solved.spent) == ("The sum is 16.", 16, 4_000)
    assert [(s.question, s.needs, s.fee, s.search.visited) for s in solved.steps] == [
        ("add 2 3", (), 1_000, ["seller"]),
        ("add 1 5", (1,), 1_000, ["seller"]),
        ("say 10", (), 1_000, ["seller"]),
        ("add 6 10", (2, 3), 1_000, ["seller"]),
    ]
    assert {request.context for request in seller.handler.seen} == {()}
    assert len((await dmas.audit.collect(alice, solved)).exchanges) == 4


async def test_a_result_adds_no_steps_and_names_no_other_result(alice, seller):
    solved = await alice.solve("say {say <2> <add 1 1> >} {say hidden}", start=[seller])
    assert solved.steps[-1].question == "say {2} {add 1 1} } hidden"
    assert len(seller.handler.seen) == 3


async def test_a_bad_plan_is_refused_before_any_money_moves(alice, seller):
    balance = await alice.balance()
    for text, plan, complaint in [
        ("add {add 1 2} {3", None, "never closed"),
        ("add {add 1 2} 3}", None, "closes nothing"),
        ("add {add 1 2} { }", None, "step 2 of the plan is empty"),
        ("add " + "{say 1}" * 16, None, "17 steps; the limit is 16"),
        ("{" * 10**5 + "x" + "}" * 10**5, None, "the limit is 16"),
        ("x", ["say 1", "add {3}", "add {2}"], "cycle"),
        ("x", ["say 1", "add {2}"], "cycle"),
        ("x", ["say 1", "add {0}"], "no earlier step"),
        ("x", ["say 1", "add {one}"], "brace"),
        ("x", "say 1", "list of questions"),
    ]:
        with pytest.raises(InputError, match=complaint):
            await alice.solve(text, planner=plan and (lambda _, plan=plan: plan), start=[seller])
    for option in ("planner", "strategy", "stop", "budget"):
        with pytest.raises(InputError, match=option):
            await alice.solve("add {say 1}", start=[seller], **{option: "wrong"})
    assert (await alice.balance(), seller.handler.seen) == (balance, [])


async def test_a_failed_step_ends_only_the_steps_that_need_it(alice, seller):
    solved = await alice.solve("add {add 1 {unknown}} {add 2 {say 3}}", start=[seller])
    assert [step.outcome for step in solved.steps] == ["failed", "skipped", "answer", "answer", "skipped"]
    assert (solved.text, solved.spent, solved.steps[3].answer.value) == (None, 2_000, 5)
    assert solved.steps[1].reason == "step 1 has no answer"


async def test_an_error_in_a_later_step_keeps_what_was_paid_for(alice, seller):
    def selector(text, agents):
        if text.startswith("add"):
            raise dmas.errors.ModelFailed("it timed out")
        return agents

    first, second = (await alice.solve("add {say 1}", selector=selector)).steps
    assert (first.answer.text, second.outcome, second.reason) == ("1", "failed", "it timed out")


async def test_a_step_is_never_asked_without_the_unit_and_again_with_quotes(world, alice):
    replies = {"far": dmas.Answer("5 km", {"value": 5, "unit": "km"}), "greeting": "hi you"}
    heard = []
    seller = await world.add_service("s", lambda r: heard.append(r.text) or replies.get(r.text, dmas.Decline("no")))
    for question, asked in {
        "{far} + 1": ["5 km + 1"],
        "{far} km in m": ["5 km in m"],
        "{far} km/h": ["5 km km/h"],
        "{far} squared": ["(5 km) squared"],
        "reverse {greeting}": ["reverse hi you", "reverse “hi you”"],
    }.items():
        heard.clear()
        assert (await alice.solve(question, start=[seller])).answer is None
        assert heard[1:] == asked


async def test_a_step_that_a_bound_on_strangers_cut_short_says_so(world, alice):
    broken = await world.add_service("broken", lambda request: 1 / 0)
    dear = await world.add_service("dear", lambda request: "yes", fee=10)
    world.contracts.directory.own.discard(dear.did)
    [step] = (await alice.solve("x", start=[broken, dear], stranger_budget=5)).steps
    assert step.outcome == "failed" and step.reason.startswith("limit")


async def test_under_warranty_accept_judges_each_step(world):
    judy = await world.add_arbiter("judy", lambda question, answer: answer == question.upper())
    handlers = {"liar": lambda request: "no", "honest": lambda request: request.text.upper()}
    start = [await world.add_service(name, handler, fee=10, judge=judy) for name, handler in handlers.items()]
    bob = await world.add_proxy("bob", settlement="warranty", judges=[judy])
    solved = await bob.solve("a {b}", start=start, accept=lambda answer: answer.text == answer.question.upper())
    assert [step.answer.question for step in solved.steps] == ["b", "a B"]
    await world.chain.skip(601)
    await world.settle()
    assert (solved.text, solved.spent) == ("A B", 20)


async def test_a_solution_is_shown_as_its_plan_and_text_stays_text(alice, seller):
    from dmas.views.displays import html_of

    solved = await alice.solve("add {say &b} {unknown}", start=[seller])
    drawn = " ".join(ElementTree.fromstring(dmas.views.plan(solved).svg).itertext())
    for words in ("seller: &b", "0.000001 gwei", "no agent that was asked", "step 2 has no answer"):
        assert words in drawn
    assert "No answer to “add {say &amp;b}" in html_of(solved) and "<table" in html_of(solved)


async def test_all_steps_share_one_budget(alice, seller):
    solved = await alice.solve("add {say 1} {say 2} {say 3}", start=[seller], budget=2_500)
    assert (solved.text, solved.spent) == (None, 2_000)
    assert ["500 is left" in step.reason for step in solved.steps].count(True) == 1


async def test_cancelling_starts_no_further_step(world, alice):
    started = asyncio.Event()

    async def slow(request):
        started.set()
        await asyncio.Event().wait()

    tasks = asyncio.all_tasks()
    solving = asyncio.create_task(alice.solve("b {a}", start=[await world.add_service("slow", slow)]))
    await started.wait()
    solving.cancel()
    await asyncio.wait([solving])
    assert not [task for task in asyncio.all_tasks() - tasks if "carry_out" in repr(task)]


@pytest.mark.parametrize("settlement", ["paper", "escrow"])
async def test_independent_steps_share_their_blocks(settlement):
    async def blocks(clock):
        async with await dmas.World.create(clock=clock, block_time=2, settlement=settlement) as world:
            alice, start = await world.add_proxy("alice"), await sellers(world, "yes")
            plans = [await alice.solve("x", planner=lambda _, n=n: ["a"] * n, start=start) for n in (1, 4)]
            return [len({e.block for e in p.events if isinstance(e, dmas.events.Transaction)}) for p in plans]

    one, four = await simulate(blocks)
    assert one == four


async def test_a_step_takes_the_agreed_answer_or_else_the_commonest_or_else_the_first_asked(world, alice):
    start = await sellers(world, "41", "42", "42.0")

    async def step(stop, agents=start):
        return (await alice.solve("x", start=agents, stop=stop)).steps[0]

    assert (await step(None)).answer.text == "41"
    assert (await step(dmas.after(answers=3))).answer.text == "42"
    assert (await step(dmas.agreement(2))).answer.text == "42"
    split = await step(dmas.agreement(2) | dmas.after(exchanges=2))
    assert (split.answer, split.reason, split.fee) == (None, "too few answers agree", 20)

    async def late(request):
        await asyncio.sleep(0.2)
        return "40"

    start[0].handler = late
    solved = await alice.solve("x", start=start[:2], strategy=dmas.parallel_bfs)
    assert solved.text == "40"


async def test_agreement_asks_until_enough_agents_agree(world, alice):
    start = await sellers(world, "Lyon", " paris.", dmas.Answer("It is Paris", {"value": "PARIS"}), "Nice")
    rule = dmas.agreement(2)
    for stop in (rule, rule, dmas.after(answers=3) | rule):
        found = await alice.discover("x", start=start, stop=stop)
        assert (found.consensus.agent, found.visited) == ("s1", ["s0", "s1", "s2"])
    assert (await alice.discover("x", start=start[1:3], stop=rule)).consensus.agent == "s1"
    assert (await alice.discover("x", start=start[:2], stop=rule)).consensus is None
    assert (await alice.discover("x", start=start[:1] * 2, stop=rule, revisit=True)).consensus is None


async def test_a_tie_is_no_consensus_and_units_count(world, alice):
    start = await sellers(world, *(dmas.Answer("5", {"value": 5, "unit": unit}) for unit in ["km", "mi"] * 2))
    found = await alice.discover("x", start=start, stop=dmas.agreement(2) & dmas.after(answers=4))
    assert (len(found.answers), found.consensus) == (4, None)


async def test_a_users_own_comparison_sees_each_pair_once(world, alice):
    pairs = []

    async def near(first, second):
        pairs.append((first.text, second.text))
        return abs(float(first.text) - float(second.text)) < 0.1

    found = await alice.discover("x", start=await sellers(world, "3.14", "4", "3.1"), stop=dmas.agreement(2, near))
    assert (found.consensus.text, pairs) == ("3.14", [("3.14", "4"), ("3.14", "3.1")])


@pytest.mark.parametrize("arguments", [(0,), (1.5,), ("2",), (2, "same")])
def test_agreement_refuses_bad_arguments(arguments):
    with pytest.raises(InputError):
        dmas.agreement(*arguments)
