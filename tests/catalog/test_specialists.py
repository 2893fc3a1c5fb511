"""The 28 handlers of the default world. The phrasings and expected values in answers.csv are model-labelled."""

import csv
import re
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from dmas.catalog.rows import read_agents, read_requests
from dmas.protocol.messages import Body
from dmas.protocol.replies import Decline, Request, Turn

with Path(__file__).with_name("answers.csv").open(encoding="utf-8", newline="") as file:
    CASES = list(csv.DictReader(file))


def request(text, last_answer=""):
    return Request(text, (Turn("earlier", last_answer),) if last_answer else ())


def answering(handlers, asked):
    return [name for name, handler in handlers.items() if isinstance(handler(asked), str)]


@pytest.mark.parametrize("agent", sorted({case["agent"] for case in CASES}))
def test_the_right_agent_gives_the_right_value_and_all_others_decline(handlers, agent):
    for case in [case for case in CASES if case["agent"] == agent]:
        asked = request(case["text"], case["last_answer"])
        answer = handlers[agent](asked)
        assert isinstance(answer, str), case
        if agent in ("letter_case", "encodings"):
            assert answer == case["expected"]
        assert case["expected"] in answer
        assert Body.of(answer).data["value"] is not None, case
        assert answering(handlers, asked) == [agent], case


def test_the_world_is_four_routers_of_seven_whose_schemas_fit(data):
    agents = read_agents(data / "agents.csv")
    routers = [agent.name for agent in agents if not agent.handler]
    assert Counter(agent.router for agent in agents) == {None: 4} | dict.fromkeys(routers, 7)
    for router in routers:
        words = [(a.name, a.description, *a.examples) for a in agents if a.router == router]
        assert len(str(words).encode()) < 12 * 1024


def test_every_advertised_example_is_answered(data):
    earlier = ["", "x = 8 km", "x = 20 °C", "x = 97", "x = 4 July 2026"]
    for agent in read_agents(data / "agents.csv"):
        for example in agent.examples:
            assert any(isinstance(agent.handler(request(example, last)), str) for last in earlier), example


def test_the_request_file_covers_every_agent_in_new_words(data, handlers):
    agents = read_agents(data / "agents.csv")
    requests = read_requests(data / "requests.csv", agents)
    counts = Counter(row.agent for row in requests)
    assert all(counts[name] >= 5 for name in handlers)
    assert not {row.text.lower() for row in requests} & {text.lower() for agent in agents for text in agent.examples}
    for row in requests:
        assert answering(handlers, Request(row.text)) == ([row.agent] if row.agent else []), row.text


@pytest.mark.parametrize(
    "text",
    [
        "",
        "flip a coin",
        "what is base64",
        "convert that to meters",
        "1,5 km to miles",
        "10 degrees C warmer in Fahrenheit",
        "A drop of 18 F in Celsius",
        "Convert 5 mPa to Pa",
        "Convert 2 ML to L",
        "Sum of 1 to 100",
        "Uppercase the capital of France",
        "uppercase the capital",
        "convert to upper case",
        "when is May 2026",
        "solve 3x2 + x = 0",
        "-300 C to F",
        "what day of the week was 01/02/2024",
        "what day of the week is 30 February 2024",
        "10 business days after 2026-03-02",
        "2:30 am New York to London on 8 March 2026",
        "when is Thanksgiving in Narnia",
        "integrate 1/x^2 from -1 to 1",
        "area of a triangle with sides 1, 2 and 9",
        "1/0",
        "sqrt(-1)",
        "tan(pi/2)",
        "IIII in roman numerals",
        "decode !!! from base64",
        "__import__('os').getcwd()",
        "solve x = ().__class__",
    ],
)
def test_what_has_no_sure_answer_is_declined_by_all(handlers, text):
    assert answering(handlers, Request(text)) == []


def test_an_unknown_word_anywhere_in_a_request_gets_a_decline(handlers):
    for case in CASES:
        if case["last_answer"] or handlers[case["agent"]].passages:  # a passage may hold any word
            continue
        words = case["text"].split()
        for place in range(len(words) + 1):
            text = " ".join([*words[:place], "blorp", *words[place:]])
            assert isinstance(handlers[case["agent"]](Request(text)), Decline), text


@pytest.mark.timeout(60)
@pytest.mark.parametrize(
    ("agent", "text", "limit"),
    [
        ("arithmetic", "9**9**9", "1,000 digits"),
        ("arithmetic", "1000000!", "400"),
        ("arithmetic", "+".join("1" * 200), "150"),
        ("algebra", "expand (x+1)^5000", "degree 20"),
        ("algebra", "expand ((x+1)^20)^20", "degree 20"),
        ("equations", "solve x^19 + x = 1", "degree 8"),
        ("equations", "solve x = 9^9^9", "degree 20"),
        ("calculus", "integrate sin(x^2)/ln(x)", "polynomials"),
        ("calculus", "integrate tan(9x - 7) * tan(x)", "polynomials"),
        ("primes", f"factor {(2**89 - 1) * (2**107 - 1)}", "10^18"),
        ("primes", "the 1000000000th prime", "10,000"),
        ("date_shift", "99999999 years after 1 May 2020", "9999"),
        ("roman_numerals", "5000 in roman numerals", "3999"),
    ],
)
def test_costly_work_is_declined_by_naming_the_limit(handlers, agent, text, limit):
    reply = handlers[agent](Request(text))
    assert isinstance(reply, Decline)
    assert "limit" in reply.reason
    assert limit in reply.reason


@pytest.mark.timeout(60)
def test_long_requests_and_long_contexts_are_declined(handlers):
    for handler in handlers.values():
        assert re.search("limit of [0-9,]+ characters", handler(Request("1 " * 2**19)).reason)
    assert answering(handlers, request("reverse that", "1 " * 2**19)) == []
    assert handlers["text_count"](Request("count the words in: " + "in " * 30_000)) == "Words = 30000"


def test_a_conversation_passes_each_answer_on(handlers):
    context = ()
    for agent, text, expected in [
        ("units", "Convert 5 miles to kilometers", "5 mi = 8.04672 km"),
        ("units", "convert that to meters", "8.04672 km = 8046.72 m"),
        ("arithmetic", "now multiply it by 100", "8046.72 m * 100 = 804672 m"),
        ("reorder", "reverse that", "m 276408"),
    ]:
        assert handlers[agent](Request(text, context)) == expected
        context += (Turn(text, expected),)


def test_threads_get_the_same_answers(handlers):
    def answer(case):
        return handlers[case["agent"]](request(case["text"], case["last_answer"]))

    cases = [case for case in CASES if case["agent"] not in ("time_zones", "unix_time")]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(answer, cases)) == list(map(answer, cases))


def test_importing_the_handlers_loads_no_slow_library(data):
    script = (
        "import sys; from dmas.catalog.rows import read_agents; read_agents(sys.argv[1]);"
        "assert not {'pint', 'sympy', 'holidays'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, data / "agents.csv"], check=True, cwd=data.parent)
