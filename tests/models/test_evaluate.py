import json

import pytest

import dmas
from dmas.catalog.rows import RequestRow
from dmas.cli import main
from dmas.protocol.errors import ModelFailed

AGENTS = """name,router,description,examples
food,,Food,
baker,food,Bakes bread,a rye loaf
brewer,food,Brews beer,some stout
"""
REQUESTS = """text,agent
rye bread,baker
stout,brewer
beer,baker
crumpets,baker
quantum gravity,
bread of heaven,
"""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "agents.csv").write_text(AGENTS)
    (tmp_path / "requests.csv").write_text(REQUESTS)


@pytest.fixture
def refusal(monkeypatch, capsys):
    """What the command says to bad input, having started no chain."""

    def run(*arguments):
        monkeypatch.setattr(dmas.World, "create", lambda *args, **options: pytest.fail("a chain was started"))
        monkeypatch.setattr("sys.argv", ["dmas", *arguments])
        with pytest.raises(SystemExit) as ended:
            main()
        assert ended.value.code == 2
        return capsys.readouterr().err

    return run


async def test_the_default_world_answers_nine_in_ten_and_declines_nonsense():
    result = await dmas.evaluate()
    assert result.accuracy >= 0.9, result.confusions()
    assert (result.out_of_scope_recall, result.summary()["failures"]) == (1, 0)


async def test_the_command_reports_figures_worked_out_by_hand(run_dmas):
    status, out, progress = await run_dmas("evaluate", "--agents", "agents.csv", "--requests", "requests.csv", "--json")
    assert (status, progress) == (0, "")  # the bar is for terminals
    assert json.loads(out) == {
        "version": 1,
        "requests": 6,
        "accuracy": 2 / 4,
        "out_of_scope_recall": 1 / 2,
        "exchanges_per_request": 8 / 6,
        "failures": 0,
        "confusions": [
            {"expected": "baker", "answered_by": "brewer", "count": 1},
            {"expected": "baker", "answered_by": None, "count": 1},
            {"expected": None, "answered_by": "baker", "count": 1},
        ],
    }


def test_a_terminal_is_shown_the_progress(monkeypatch, capsys):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    monkeypatch.setattr("sys.argv", ["dmas", "evaluate", "--agents", "agents.csv", "--requests", "requests.csv"])
    with pytest.raises(SystemExit) as ended:
        main()
    assert ended.value.code == 0
    assert "0/6" in capsys.readouterr().err


async def test_a_settlement_changes_no_figure_and_a_missing_kind_has_no_share():
    result = await dmas.evaluate("agents.csv", [RequestRow("stout", "brewer")], settlement="paper")
    assert (result.accuracy, result.out_of_scope_recall, result.exchanges_per_request) == (1, None, 2)


async def test_a_failure_is_not_counted_as_a_decline():
    def broken(text, agents):
        raise ModelFailed("the model timed out")

    result = await dmas.evaluate("agents.csv", "requests.csv", selector=broken)
    assert (result.accuracy, result.out_of_scope_recall, result.summary()["failures"]) == (0, 0, 6)


@pytest.mark.parametrize(
    ("row", "column"),
    [
        ("baker,,Again,,", "name"),
        ("cook,kitchen,Cooks,,", "router"),
        ("cook,,Cooks,-5,", "fee"),
        ("cook,,Cooks,,no_such_module:cook", "handler"),
    ],
)
def test_a_bad_catalogue_is_refused_before_anything_is_deployed(refusal, tmp_path, row, column):
    (tmp_path / "bad.csv").write_text(f"name,router,description,fee,handler\nbaker,,Bakes,,\n{row}\n")
    assert f"row 3, column '{column}'" in refusal("ask", "bread", "--agents", "bad.csv")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("evaluate --agents agents.csv", "needs --requests"),
        ("evaluate --requests requests.csv", "row 2, column 'agent'"),
        ("evaluate --selector reputation", "needs a proxy agent"),
        ("ask bread --selector cosine", "choose from bm25, embedding, reputation, llm"),
        ("ask bread --selector dmas:Bm25", "not a function or an instance"),
    ],
)
def test_bad_flags_are_refused_before_anything_is_deployed(refusal, arguments, cause):
    assert cause in refusal(*arguments.split())
