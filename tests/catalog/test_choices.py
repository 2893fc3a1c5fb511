"""A user's own strategy or selector, by name, and the mistakes that one makes with it."""

import sys

import pytest

import dmas
from dmas.catalog.choices import choose_selector, choose_strategy, choose_trust
from dmas.protocol.errors import InputError


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.mark.parametrize("name", ["mine.py:walk", "ideas/mine.py:walk", "./mine:walk", r"C:\ideas\mine.py:walk"])
def test_a_file_name_is_corrected(name):
    with pytest.raises(InputError, match="names a file; write mine:walk and run the command in its folder"):
        choose_strategy(name)


@pytest.mark.parametrize("module", ["code", "time", "select"])  # written in Python, built in, and compiled
def test_a_file_that_another_module_hides_is_named(tmp_path, module):
    (tmp_path / f"{module}.py").write_text("def select(text, agents): return agents")
    with pytest.raises(InputError, match=rf"hides .*{module}\.py; rename your file"):
        choose_selector(f"{module}:select")


def test_a_function_with_other_arguments_is_refused_at_once():
    with pytest.raises(InputError, match=r"must take the arguments \(search\)"):
        choose_strategy("operator:add")
    with pytest.raises(InputError, match=r"must take the arguments \(text, agents\)"):
        choose_selector("dmas:dfs")


async def test_a_strategy_must_be_async(alice, shout):
    with pytest.raises(InputError, match="async def"):
        await alice.discover("shouts", strategy=lambda search: None)


async def test_a_selector_must_return_a_list(alice, shout):
    for choose in (lambda text, agents: agents[0], lambda text, agents: None):
        with pytest.raises(InputError, match="returns a list of agents"):
            await alice.discover("shouts", selector=choose)


def test_a_trust_model_by_name_or_by_default():
    assert choose_trust(None) is None
    assert isinstance(choose_trust("Beta").model, dmas.trust.Beta)
    assert isinstance(choose_trust(None, ["did:ethr:1"]).model, dmas.trust.Personal)
    for name, grade, cause in [
        ("best", None, "'personal'"),
        ("os:sep", None, "observe"),
        (None, "os:getcwd", "answer"),
    ]:
        with pytest.raises(InputError, match=cause):
            choose_trust(name, (), grade)
