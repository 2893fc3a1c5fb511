"""A student edits the agents file, a handler of their own or a specialist, and gets the new answer."""

import ast
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import dmas
from dmas import paths
from dmas.catalog.rows import read_agents
from dmas.cli.lab import copy_course
from dmas.experiments.scenario import read_scenario
from dmas.protocol.errors import InputError
from tests.promises.store import SAMPLES

MILES = "Convert 5 miles to kilometers"
OWN_UNITS = '\n\ndef units(request):\n    return "edited"\n'


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    yield
    for name in ("stall", "stall_words", "specialists"):
        sys.modules.pop(name, None)


def answer(file, name, text=MILES):
    [handler] = [row.handler for row in read_agents(file) if row.name == name]
    return handler(dmas.Request(text))


def append(file, text):
    file.write_text(file.read_text(encoding="utf-8") + text, encoding="utf-8")


def stall(folder, source):
    (folder / "stall.py").write_text(source)
    (file := folder / "agents.csv").write_text("name,description,handler\nstall,Sells,stall:sell")
    return file


def test_the_specialists_use_only_public_names():
    files = list(paths.DATA.glob("specialists/**/*.py"))
    nodes = [node for file in files for node in ast.walk(ast.parse(file.read_bytes()))]
    ours = [node for node in nodes if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("dmas")]
    assert {node.module for node in ours} == {"dmas"}
    assert {name.name for node in ours for name in node.names} <= set(dmas.__all__)


def test_the_default_file_works_wherever_it_is_saved_and_leaves_a_users_module_alone(tmp_path):
    (tmp_path / "specialists.py").write_text("def mine(request): return 'mine'")
    append(file := shutil.copyfile(paths.DATA / "agents.csv", tmp_path / "a.csv"), "me,,Mine,,,specialists:mine\n")
    assert (answer(file, "units"), answer(file, "me")) == ("5 mi = 8.04672 km", "mine")


def test_each_copy_of_the_specialists_has_its_own_edits(tmp_path):
    mine, yours = (shutil.copytree(paths.DATA / "specialists", tmp_path / n / "specialists") for n in ("a", "b"))
    files = [shutil.copy(paths.DATA / "agents.csv", folder.parent) for folder in (mine, yours)]
    assert "8.04672" in answer(files[0], "units")
    append(mine / "conversions.py", OWN_UNITS)
    append(yours / "reading/numbers.py", '\n\ndef show(value, digits=0):\n    return "many"\n')
    assert answer(files[0], "units") == "edited"
    assert "many km" in answer(files[1], "units")
    assert "8.04672" in answer(paths.DATA / "agents.csv", "units")


def test_a_copy_of_the_course_sells_its_own_specialists(tmp_path):
    copy_course(tmp_path)
    append(tmp_path / "data/specialists/conversions.py", OWN_UNITS)
    (tmp_path / "data/agents.csv").write_text(f"name,description,handler\nunits,{MILES},specialists.conversions:units")
    command = [sys.executable, "-m", "dmas", "ask", MILES]
    assert "units: edited" in subprocess.check_output(command, cwd=tmp_path / "notebooks", text=True)


def test_a_folder_that_merely_lies_below_a_copy_does_not_run_its_code(tmp_path, monkeypatch):
    copy_course(tmp_path)
    (tmp_path / "other").mkdir()
    for folder, data in [(".", tmp_path / "data"), ("notebooks/extend", tmp_path / "data"), ("other", paths.DATA)]:
        monkeypatch.chdir(tmp_path / folder)
        assert paths.course_data().samefile(data)


def test_an_edit_of_the_same_length_within_a_second_is_seen_even_in_a_module_that_the_handler_imports(tmp_path):
    file, words = stall(tmp_path, "from stall_words import WORD\ndef sell(request): return WORD"), "stall_words.py"
    for tenths, word in enumerate(["one", "two"]):
        (tmp_path / words).write_text(f"WORD = {word!r}")
        os.utime(words, (1e9, 1e9 + tenths / 10))
        assert answer(file, "stall") == word


def test_a_module_that_was_not_edited_keeps_its_state(tmp_path):
    file = stall(tmp_path, "asked = []\ndef sell(request): asked.append(1); return len(asked)")
    assert [answer(file, "stall") for _ in range(2)] == [1, 2]


def test_a_broken_edit_is_named_and_its_repair_is_seen(tmp_path):
    assert answer(stall(tmp_path, "def sell(request): return 'old'"), "stall") == "old"
    with pytest.raises(InputError, match=r"row 2, column 'handler'.*SyntaxError.*stall\.py, line 1"):
        read_agents(stall(tmp_path, "def sell(request) return"))
    assert answer(stall(tmp_path, "def sell(request): return 'mended'"), "stall") == "mended"


async def on_sale(world):
    return {profile.name for profile in await world.registered() if not profile.revoked} - {"alice"}


async def test_adding_again_sells_the_edited_rows_and_handlers_under_the_same_dids(world, alice, tmp_path):
    file, header = stall(tmp_path, "def sell(request): return 'old'"), "name,router,description,fee,handler\n"
    file.write_text(header + "desk,,Desk,,\nstall,desk,Sells,1,stall:sell\nsign,desk,Shut,2,\ngone,,Soon gone,3,")
    await world.add_service("other", lambda request: "not from the file")
    first = await dmas.add_agents(world, file, replace=True)
    assert (await alice.ask(first["stall"], "?")).text == "old"

    (tmp_path / "stall.py").write_text("def sell(request): return 'newer'")
    file.write_text(header + "desk,,Desk,,\nstall,desk,Sells,10,stall:sell\nsign,desk,Open,20,\nnew,desk,Fresh,30,")
    second = await dmas.add_agents(world, file.name, replace=True, selector=lambda text, agents: agents)
    assert all(second[name].did == first[name].did for name in ("desk", "stall", "sign"))
    assert await on_sale(world) == {"other", "desk", "stall", "sign", "new"}
    found = await alice.discover("?", start=[second["desk"]], stop=dmas.after(answers=9))
    assert ([reply.text for reply in found.answers], found.spent) == (["newer", "Open", "Fresh"], 60)


async def test_without_replace_a_second_call_is_refused_and_revokes_nobody(world, tmp_path):
    first = await dmas.add_agents(world, file := stall(tmp_path, "def sell(request): return 'old'"))
    with pytest.raises(InputError, match="stall"):
        await dmas.add_agents(world, file, replace=False)
    assert len(world.services) == 1 and not first["stall"].profile.revoked


@pytest.mark.parametrize("load", [Path, read_agents], ids=["by its path", "as `dmas serve` does"])
async def test_with_a_state_folder_a_dropped_row_goes_off_sale_and_can_return(world, alice, tmp_path, load):
    file, header = tmp_path / "agents.csv", "name,description\n"

    def restarted():
        return dmas.World.create(world.chain.node, deployment=world.deployment, state=tmp_path / "state")

    async def found():
        return {agent.name: agent.did for agent in await alice.search("bread")}

    async with await restarted() as shop:
        file.write_text(header + "a,Bread\nb,Bread\nc,Bread\nd,Bread")
        dids = {name: agent.did for name, agent in (await dmas.add_agents(shop, load(file))).items()}
        await shop.add_service("other", str, description="Bread, from no file")
        file.write_text(header + "a,Bread\nb,Bread\nc,Bread")
        await dmas.add_agents(shop, load(file))
        assert (await found()).keys() == {"a", "b", "c", "other"}
    [stored] = (tmp_path / "state").glob("catalogue-*.json")
    assert stored.read_bytes() == (SAMPLES / "catalogue-1.json").read_bytes()
    async with await restarted() as shop:
        await shop.add_service("c", str, description="Bread, now sold by a program")
        file.write_text(header + "a,Bread")
        await dmas.add_agents(shop, load(file))
        assert (await found()).keys() == {"a", "c", "other"}
    async with await restarted() as shop:
        file.write_text(header + "a,Bread\nb,Bread")
        await dmas.add_agents(shop, load(file))
        assert (await found())["b"] == dids["b"]


async def test_generating_again_leaves_only_the_new_world_and_none_of_the_old_faults(world, alice):
    await dmas.generate_world(world, 4, 1, dead=0.5, dishonest=0.5)
    again = await dmas.generate_world(world, 2, 1, replace=True)
    assert await on_sale(world) == set(again.agents)
    for request in again.requests:
        assert (await alice.ask(again.agents[request.agent], request.text)).text.endswith(request.text)


def test_a_sweep_of_an_edited_world_takes_all_of_its_specialists_to_the_workers(tmp_path):
    copy_course(tmp_path)
    (file := tmp_path / "data/mine.yml").write_text("parameters: {world: agents.csv}")
    sent = {name for name in read_scenario(file).jobs[0].files if name.startswith("specialists/")}
    assert sent == {file.relative_to(paths.DATA).as_posix() for file in paths.DATA.glob("specialists/**/*.py")}


async def test_an_agent_from_another_file_is_not_taken_over_until_it_is_revoked(world, alice, tmp_path):
    (mine := tmp_path / "mine.csv").write_text("name,description\nshop,Mine")
    (yours := tmp_path / "yours.csv").write_text("name,description\nnew,Fresh\nshop,Yours")
    first = await dmas.add_agents(world, mine, replace=True)
    with pytest.raises(InputError, match=r"'shop' came from .*mine\.csv; rename it in .*yours\.csv"):
        await dmas.add_agents(world, yours, replace=True)
    assert await on_sale(world) == {"shop"} and (await alice.ask(first["shop"], "?")).text == "Mine"
    await first["shop"].revoke()
    assert (await alice.ask((await dmas.add_agents(world, yours, replace=True))["shop"], "?")).text == "Yours"
