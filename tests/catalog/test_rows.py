import sys

import pytest

from dmas.catalog.rows import AgentRow, RequestRow, read_agents, read_requests
from dmas.protocol.errors import InputError

CLEAN = 'name,router,description,examples,fee\nhub,,Routes,,\ncafé,hub,"Brews, pours",a | b,1000\n'


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8"):
        path = tmp_path / "table.csv"
        path.write_bytes(text.encode(encoding))
        return path

    return save


def test_a_clean_file(saved):
    assert read_agents(file := saved(CLEAN)) == [
        AgentRow("hub", None, "Routes", (), 0, None, str(file)),
        AgentRow("café", "hub", "Brews, pours", ("a", "b"), 1000, None, str(file)),
    ]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "My agents,,\n\n" + CLEAN.replace("\n", "\n,,,,\n\n"),
        "sep=;\n Fee ;NAME;Notes;Description;Router;Examples\n;hub;x;Routes\n1000; café ;;Brews, pours;hub;a|b|\n",
        CLEAN.replace(",", "\t").replace("Brews\t", "Brews,"),
    ],
)
def test_files_as_spreadsheets_save_them(saved, text):
    assert [(a.name, a.router, a.description, a.examples, a.fee) for a in read_agents(saved(text))] == [
        ("hub", None, "Routes", (), 0),
        ("café", "hub", "Brews, pours", ("a", "b"), 1000),
    ]


@pytest.mark.parametrize(
    ("cell", "fee"),
    [
        ("1,000", 1000),
        ("1.000.000", 10**6),
        ("1 000 000 wei", 10**6),
        ("1,000.00", 1000),
        ("1000.0", 1000),
        ("1E+12", 10**12),
        ("1,5E+12", 15 * 10**11),
        ("9" * 38, 10**38 - 1),
    ],
)
def test_fees(saved, cell, fee):
    assert read_agents(saved(f'name,description,fee\na,b,"{cell}"'))[0].fee == fee


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name,description\na,x\n\na,y", "row 4, column 'name': 'a' is already the name in row 2"),
        ("name,description\n,x", "row 2, column 'name'"),
        ("name,description\na,", "row 2, column 'description'"),
        ("Title\nname,fee\na,1", "row 2, column 'description': it is missing"),
        ("name,description,name\na,b,c", "row 1, column 'name'"),
        ("name,description,Fees\na,b,1", "row 1, column 'fees': it would be ignored; did you mean 'fee'"),
        ("name,description,fee (wei)\na,b,1", "would be ignored; did you mean 'fee'"),
        ('name,description,router\na,"two\nlines",\nb,x,c', "row 4, column 'router': no agent is named 'c'"),
        ("name,description,router\na,x,b\nb,x,a", "column 'router': the routers form a cycle"),
        ("name,description,router\na,x,a", "row 2, column 'router': the routers form a cycle"),
        *((f"name,description,fee\na,x,{fee}", "row 2, column 'fee'.*whole") for fee in ("-1", "1.5", "1 ETH", "1e99")),
        (f"name,description,fee\na,x,{2**128}", "row 2, column 'fee'.*whole"),
        pytest.param(f"name,description\n{'a' * 201},x", "row 2, column 'name'.*200", id="long name"),
        pytest.param(f"name,description,examples\na,x,{'e|' * 5000}", "row 2, column 'examples'.*limit", id="long"),
        ("name,description,fee\na,x,1.000", "row 2, column 'fee'.*ambiguous"),
        ("name;description;fee\na;x;1,000", "row 2, column 'fee'.*ambiguous"),
        ("name,description,fee\na,x,1.23457E+12", "row 2, column 'fee'.*rounded"),
        ("name,description,fee\na,x,1,000", "row 2, column 'fee': more cells"),
        ("name,description,handler\na,x,no_such_module:f", "row 2, column 'handler'.*no_such_module"),
        ("name,description,handler\na,x,math:pi", "row 2, column 'handler'.*not a function"),
        ('name,description\na,"open\nb,x', "row 2: a cell is badly quoted"),
        ("name,description\n", "no rows"),
    ],
)
def test_a_bad_file_is_refused_with_its_place(saved, text, message):
    with pytest.raises(InputError, match=rf"table\.csv.*{message}"):
        read_agents(saved(text))


def test_an_unreadable_file_says_why(saved, tmp_path):
    with pytest.raises(InputError, match="CSV UTF-8"):
        read_agents(saved(CLEAN, "cp1252"))
    with pytest.raises(InputError, match="cannot read"):
        read_agents(tmp_path / "absent.csv")


def test_a_handler_beside_the_file_is_found(saved, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "beside_the_table.py").write_text("def shout(text): return text.upper()")
    [agent] = read_agents(saved("name,description,handler\na,x,beside_the_table:shout"))
    assert agent.handler("hi") == "HI"


def test_requests(saved):
    agents = read_agents(saved(CLEAN))
    path = saved('Agent;Text\ncafé;"one; two"\n;nonsense\n')
    assert read_requests(path, agents) == [RequestRow("one; two", "café"), RequestRow("nonsense", None)]
    with pytest.raises(InputError, match="row 2, column 'agent': no agent is named 'café'"):
        read_requests(path, agents[:1])


def test_requests_pasted_from_a_chat_with_another_spelling_of_an_accent(saved):
    agents = read_agents(saved(CLEAN))
    path = saved("```csv\ntext,agent\nhello,cafe\N{COMBINING ACUTE ACCENT}\n```\n")
    assert read_requests(path, agents) == [RequestRow("hello", "café")]
