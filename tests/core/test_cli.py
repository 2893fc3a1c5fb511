import json
import re
import subprocess
import sys

import pytest

from dmas import __version__
from dmas.catalog.populate import COURSE_AGENTS
from dmas.catalog.rows import read_agents
from dmas.chain.artifacts import COMPILED
from dmas.cli import main
from dmas.cli.lab import copy_course


@pytest.fixture
def dmas(folder, monkeypatch, capsys):
    """The command, without the seconds that a new process takes to start."""
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["dmas", *arguments])
        with pytest.raises(SystemExit) as ended:
            main()
        return subprocess.CompletedProcess(arguments, ended.value.code, *capsys.readouterr())

    yield run
    for module in ("mine", "judge"):
        sys.modules.pop(module, None)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "agents.csv").write_text(
        "name,router,description,fee,handler\ndesk,,front desk,1,\nloud,desk,says hello,2,mine:loud\n"
    )
    (tmp_path / "mine.py").write_text(
        "def loud(request): return 'HELLO\\x1b[2J'\n"
        "async def first_only(search): await search.visit(search.start[0])\n"
        "def crashes(search): raise KeyError('oops')\n"
    )
    return tmp_path


def test_ask_shows_the_tree_and_the_answer(dmas):
    done = dmas("ask", "Convert 5 miles to kilometers")
    assert (done.returncode, done.stderr) == (0, "")
    assert "1. quantities  referral" in done.stdout and "`- 2. units    answer" in done.stdout
    cost = re.search(r"you under paper: (\S+) gwei, of which (\S+) gwei in fees and (\S+) gwei for", done.stdout)
    total, fees, gas = (int(amount.replace(",", "")) for amount in cost.groups())
    assert total == fees + gas and fees == 200_000 < gas and " wei" not in done.stdout
    assert done.stdout.endswith("units: 5 mi = 8.04672 km\n")


def test_the_version(dmas):
    assert dmas("--version").stdout == f"dmas {__version__}\n"


def test_what_a_users_module_prints_on_import_stays_out_of_the_json(dmas, folder):
    (folder / "judge.py").write_text("print('loading')\nfrom dmas import dfs")
    done = dmas("ask", "hello", "--agents", "agents.csv", "--strategy", "judge:dfs", "--json")
    assert json.loads(done.stdout)["answers"] and done.stderr == "loading\n"


def test_ask_json(dmas):
    result = json.loads(dmas("ask", "Convert 5 miles to kilometers", "--strategy", "bfs", "--json").stdout)
    [answer], exchanges = result["answers"], result["exchanges"]
    assert (result["version"], answer["agent"], answer["did"]) == (1, "units", exchanges[-1]["did"])
    assert [exchanges[0]["outcome"], exchanges[-1]["outcome"]] == ["referral", "answer"]
    assert [exchanges[-1]["fee"]] == [str(row.fee) for row in read_agents(COURSE_AGENTS) if row.name == "units"]
    assert all(len(exchange["transactions"]) == 3 and exchange["gas"] > 63_000 for exchange in exchanges)
    assert {sent["action"] for sent in result["other_transactions"]} == {"Payment.withdraw"}


def test_a_peers_text_cannot_steer_the_terminal(dmas):
    assert dmas("ask", "hello", "--agents", "agents.csv").stdout.endswith("loud: HELLO\\x1b[2J\n")


@pytest.mark.parametrize(
    ("options", "status", "told"),
    [
        (["--budget", "2"], 1, "BudgetExceeded"),
        (["--strategy", "mine:first_only"], 1, "No answer"),
        (["--strategy", "mine:crashes"], 2, "KeyError: 'oops'"),
        (["--strategy", "sideways"], 2, "choose from dfs, bfs"),
        (["--settlement", "cash"], 2, "choose from paper"),
        (["--answers", "0"], 2, "--answers"),
        (["--agents", "missing.csv"], 2, "missing.csv"),
    ],
)
def test_exit_status(dmas, options, status, told):
    done = dmas("ask", "hello", "--agents", "agents.csv", *options)
    assert done.returncode == status
    assert told in done.stdout + done.stderr


def test_doctor(dmas):
    result = json.loads(dmas("doctor", "--json").stdout)
    assert result["ok"] and result["checks"][-1]["found"] == "works"


@pytest.mark.needs("node", "npm")
def test_the_committed_build_is_not_stale(dmas, folder):
    assert dmas("compile", "--out", "fresh.json").returncode == 0
    assert (folder / "fresh.json").read_bytes() == COMPILED.read_bytes(), "`dmas compile` builds it again"


@pytest.mark.full
@pytest.mark.needs("node", "npm")
def test_compiling_ones_own_file(dmas, tmp_path):
    source = "// SPDX-License-Identifier: MIT\npragma solidity ^0.8.0;\ncontract Mine { uint public x = %s; }"
    for value, status, told in [
        ("1", 0, "Mine"),
        ("?", 2, "Mine.sol:3"),
    ]:
        (tmp_path / "Mine.sol").write_text(source % value)
        done = dmas("compile", "Mine.sol", "--out", "mine.json")
        assert done.returncode == status and told in done.stdout + done.stderr


def test_copying_the_course_overwrites_nothing(tmp_path):
    assert copy_course(tmp_path) > 10
    (tmp_path / "data/agents.csv").write_text("my work")
    (tmp_path / "contracts/Payment.sol").unlink()
    assert copy_course(tmp_path) == 1
    assert (tmp_path / "data/agents.csv").read_text() == "my work"


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("import dmas; dmas.World, dmas.add_agents", "matplotlib seaborn ipywidgets dask autogen_core onnxruntime"),
        ("import sys, dmas.cli; sys.argv = ['dmas', '--help']; dmas.cli.main()", "web3 eth numpy"),
    ],
)
def test_heavy_libraries_load_only_when_needed(code, absent):
    report = f"import atexit, sys; atexit.register(lambda: print(set({absent.split()}) & set(sys.modules))); "
    done = subprocess.run([sys.executable, "-c", report + code], capture_output=True, text=True, check=True)
    assert done.stdout.endswith("set()\n")


def test_ask_with_a_trust_model_and_a_grade_of_the_users(dmas, folder):
    (folder / "agents.csv").write_text("name,router,description\ncensor,,front desk\nloud,censor,says hello\n")
    (folder / "judge.py").write_text("from dmas.trust import Beta\ndef harsh(question, answer): return 2\n")
    options = "--agents", "agents.csv", "--trust", "judge:Beta", "--grade", "judge:harsh", "--json"
    result = json.loads(dmas("ask", "hello", *options).stdout)
    assert [exchange["agent"] for exchange in result["exchanges"]] == ["loud"]
    assert [sent["action"] for sent in result["other_transactions"]].count("Reputation.rate") == 1


def test_solve_shows_each_step_and_the_answer(dmas):
    done = dmas("solve", "hello {hello}", "--agents", "agents.csv")
    assert done.returncode == 0 and "\x1b" not in done.stdout
    assert done.stdout.startswith("1. hello\n   loud: HELLO") and "0.000000006 gwei in fees" in done.stdout


def test_solve_says_why_there_is_no_answer(dmas):
    done = dmas("solve", "hello {hello}", "--agents", "agents.csv", "--agree", "2", "--json")
    reasons = [step["reason"] for step in json.loads(done.stdout)["steps"]]
    assert (done.returncode, reasons) == (1, ["too few answers agree", "step 1 has no answer"])
    refused = dmas("solve", "hello {hello")
    assert refused.returncode == 2 and "never closed" in refused.stderr
