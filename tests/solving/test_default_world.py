"""Questions of several steps, put to the default specialists. They and their answers are model-labelled."""

import csv
import math
import re
from collections import Counter
from datetime import date
from pathlib import Path

import pytest
import pytest_asyncio
from dmas.bundled.data.specialists.reading import dates

import dmas
from dmas import paths
from dmas.catalog.rows import read_agents

in_one_loop = pytest.mark.asyncio(loop_scope="module")


def labelled(name):
    with Path(__file__).with_name(name).open(encoding="utf-8", newline="") as file:
        return {row["text"]: row["expected"] for row in csv.DictReader(file)}


def is_right(text, value, expected):
    """A number must be the value, to the digits given. Anything else must be the text's result, or a clause of it."""
    if type(value) in (int, float):
        return bool(re.fullmatch(r"-?[\d.]+(e-\d+)?", expected)) and math.isclose(value, float(expected), rel_tol=2e-6)
    result = text.rpartition(" = ")[2].removeprefix("0b").removeprefix("0x").removeprefix("0o")
    return bool(expected) and expected in (result, *result.split(", "), text.partition(",")[0], str(value))


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def alice():
    """One buyer in one default world serves every test, since `solve` keeps nothing between questions."""
    async with await dmas.World.create(settlement="none") as world:
        await dmas.add_agents(world)
        yield await world.add_proxy("alice")


@pytest.fixture(scope="module")
def handlers():
    return {agent.name: agent.handler for agent in read_agents(paths.DATA / "agents.csv") if agent.handler}


@pytest.mark.parametrize("name", ["questions.csv", pytest.param("more_questions.csv", marks=pytest.mark.full)])
@in_one_loop
async def test_questions_in_braces_are_solved(alice, name):
    questions, unanswered = labelled(name), []
    for text, expected in questions.items():
        solved = await alice.solve(text)
        assert 2 <= len(solved.steps) <= 4
        if solved.answer:
            assert is_right(solved.text, solved.answer.value, expected), solved
        else:
            unanswered.append(text)
    assert len(questions) >= 40 and len(unanswered) <= 1, unanswered


@pytest.mark.parametrize("name", ["without_braces.csv", pytest.param("tricky.csv", marks=pytest.mark.full)])
@in_one_loop
async def test_every_specialist_is_right_or_declines(alice, handlers, name, monkeypatch):
    """An empty `expected` means that the question has no one right answer."""
    monkeypatch.setattr(dates, "today", lambda: date(2026, 3, 10))
    answered = Counter()
    for text, expected in labelled(name).items():
        if "{" in text:
            answers = [(await alice.solve(text)).answer]
        else:
            replies = [handler(dmas.Request(text)) for handler in handlers.values()]
            answers = [dmas.Answer(reply, reply.data) for reply in replies if isinstance(reply, str)]
        assert all(is_right(answer.text, answer.value, expected) for answer in answers if answer), (text, answers)
        answered[any(answers)] += 1
    print(f"{name}: {answered[True]} right, {answered[False]} declined")
    assert answered[True] and answered[False]


@in_one_loop
async def test_a_result_keeps_its_unit_or_base_or_the_step_fails(alice):
    for text, data in [
        ("{5 miles in km} + {500 feet in meters}", {"value": 8.19912, "unit": "km"}),
        ("Largest of {2 miles in km} and {100 feet in meters}", {"value": 3.218688, "unit": "km"}),
        ("{2 GB to MB} - {1 GB to KB}", {"value": 1000, "unit": "MB"}),
        ("{16 in hex} + 1", {"value": 17}),
        ("{1 foot in inches} in cm", {"value": 30.48, "unit": "cm"}),
        ("Uppercase {reverse 'ecnarF fo latipac eht'}", {"value": "THE CAPITAL OF FRANCE"}),
        ("{5 miles in km} + {2 pounds in kg}", None),
        ("{5 miles in km} miles in feet", None),
        ("{100 in base 7} + 1", None),
        ("{{86 F in C} - {68 F in C}} in Fahrenheit", None),
    ]:
        answer = (await alice.solve(text)).answer
        assert (answer and answer.data) == data, text


@pytest.mark.parametrize(
    ("agent", "text", "data"),
    [
        ("units", "1 foot in inches", {"value": 12, "unit": "inch"}),
        ("arithmetic", "1/3", {"value": 0.333333333333333}),
        ("arithmetic", "0.333333333333333 * 3", {"value": 1}),
        ("arithmetic", "2^100", {"value": 2**100}),
        ("arithmetic", "10^400 / 3", {"value": "3.33333333333333e+399"}),
        ("number_bases", "100 in base 7", {"value": "202 base 7"}),
        ("algebra", "expand 2(x + 1)", {"value": "(2*x + 2)"}),
        ("equations", "solve x^2 = 4", {"value": [-2, 2]}),
        ("date_shift", "a day after 1 May 2026", {"value": "2026-05-02"}),
        ("interest", "Simple interest on 100 at 5% for 2 years", {"value": 10}),
        ("interest", "What is 100 worth after 2 years at 5% simple interest?", {"value": 110}),
        ("arithmetic", "What is 0x20 * 2?", {"value": 64}),
        ("date_span", "How many days between December 20, 2026 and January 5?", {"value": 16, "unit": "days"}),
        ("date_span", "How many days between 25 December and 2 January 2027?", {"value": 8, "unit": "days"}),
        ("date_span", "How many days between November 1 and February 1?", {"value": 92, "unit": "days"}),
        ("primes", "Is 9 prime?", {"value": False}),
        ("reorder", "reverse 120", {"value": "021"}),
    ],
)
def test_a_value_means_the_same_in_the_next_question(handlers, agent, text, data):
    assert handlers[agent](dmas.Request(text)).data == data
