import os
import re
import shutil
import statistics
from itertools import pairwise
from pathlib import Path

import nbformat
import pytest

import dmas
from tests.course.execute import NOTEBOOKS, WIDGET, execute
from tests.course.prose import blocks_in, with_prose
from tests.course.rerun import changes, execute_in_turn, execute_once, execute_twice, printed
from tests.course.students import blocks

NAMES = sorted(path.stem for path in NOTEBOOKS.glob("*.ipynb"))
QUICK = [name for name in NAMES if name[:2] in ("00", "01", "02", "03", "04", "07")]  # the others run experiments
every_notebook = pytest.mark.parametrize("name", NAMES)

SMALLER = {"08_scalability_run": {"requests": 2}, "10_extend": {"repeats": 1}, "11_your_own_study": {"repeats": 1}}
SMALLER["13_getting_it_right"] = {"purchases": 1}
# What a notebook says when it has to go without something.
DOES_WITHOUT = {
    "01_deploy_contracts": "Install it from nodejs.org",
    "05_your_own_agents": "Skipped embeddings",
    "10_extend": "Loaded the shipped build",
}


@pytest.fixture
def offline(monkeypatch, tmp_path):
    """New kernels have no Node.js, no cache and no network; no test has a key. Gives the file of refused hosts."""
    if shell := shutil.which("sh"):  # for a cell's `!`
        (tmp_path / "sh").symlink_to(shell)
    for name in [name for name in os.environ if name.lower().endswith("_proxy") or name.startswith("HF_")]:
        monkeypatch.delenv(name)
    for name in ("PATH", "DMAS_CACHE", "HF_HOME"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).with_name("offline")), prepend=os.pathsep)
    monkeypatch.setenv("REFUSED", str(refused := tmp_path / "refused"))
    refused.touch()
    return refused


def read(name):
    return nbformat.read(NOTEBOOKS / f"{name}.ipynb", as_version=4)


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def outputs(notebook):
    return [output for cell in code_cells(notebook) for output in cell.outputs]


def complaints(notebook):
    streams = [output.text for output in outputs(notebook) if output.get("name") == "stderr"]
    return [text for text in streams if "first use only" not in text]  # npm may have to fetch the compiler


def text_of(notebook):
    return "\n".join(str(output.get("data", {}).get("text/html", output.get("text"))) for output in outputs(notebook))


@pytest.mark.timeout(600)
def test_the_quick_ones_run_offline_and_their_conclusions_hold(offline):
    for name, ran in zip(QUICK, execute_in_turn([read(name) for name in QUICK]), strict=True):
        check(name, ran, offline)


@pytest.mark.full
@every_notebook
def test_it_runs_alone_with_each_cell_twice(name, offline):
    check(name, execute_twice(read(name), **SMALLER.get(name, {})), offline)


def check(name, ran, offline):
    changed = changes(ran, stored=None if name in SMALLER else read(name))
    assert not changed, "\n\n======\n".join(changed)
    assert complaints(ran) == []
    assert DOES_WITHOUT.get(name, "") in text_of(ran)
    assert "The run with" not in text_of(ran)  # a study goes on without a run that fails, and says so
    optional = {"huggingface.co"} if name == "05_your_own_agents" else set()  # asked only with the embeddings extra
    assert set(offline.read_text().split()) <= optional


@every_notebook
def test_it_is_stored_executed_and_clean(name):
    notebook = read(name)
    nbformat.validate(notebook)
    cells = code_cells(notebook)
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    assert not [
        output for output in outputs(notebook) if output.output_type == "error" or output.get("name") == "stderr"
    ]
    assert not [output for output in outputs(notebook) if WIDGET in output.get("data", {})]
    assert "widgets" not in notebook.metadata
    assert notebook.metadata.kernelspec.name == "python3"


@every_notebook
def test_it_has_short_cells_no_drawing_code_exercises_and_readings(name):
    notebook = read(name)
    assert statistics.median(len(cell.source.strip().splitlines()) for cell in code_cells(notebook)) <= 5
    assert not [cell for cell in code_cells(notebook) if any(w in cell.source for w in ("matplotlib", "plt.", "<svg"))]
    folded = re.findall(r"<details>.*?</details>", "\n".join(cell.source for cell in notebook.cells), re.DOTALL)
    answers = [answer for text in folded for answer in blocks_in(text)]
    assert answers
    assert all("assert" in answer for answer in answers)
    assert any("## Readings" in cell.source for cell in notebook.cells)
    with_prose(notebook)  # each edit that the prose suggests fits a cell


def test_the_study_takes_twenty_plain_lines_from_import_to_exported_figure():
    cells = code_cells(read("11_your_own_study"))
    last = next(at for at, cell in enumerate(cells) if ".savefig(" in cell.source)
    lines = [line for cell in cells[: last + 1] for line in cell.source.splitlines() if line.strip()]
    assert len(lines) <= 20
    assert "import dmas" in lines and not [line for line in lines if ";" in line or len(line) > 120]


def notebook_of(*cells):
    return nbformat.v4.new_notebook(cells=list(cells), metadata=read("00_tour").metadata)


@pytest.mark.full
def test_a_wrong_answer_fails_and_the_kernel_is_cut_off(offline):
    announce = """import pytest, shutil, sys
assert not shutil.which("node") and not shutil.which("npm")
pytest.raises(OSError, sys.audit, "socket.getaddrinfo", "a-name", 443)  # only the announcements: no socket is made
pytest.raises(OSError, sys.audit, "socket.connect", None, ("an-address", 443))"""
    answer = "<details><summary>Answer</summary>\n\n```python\nassert 1 + 1 == 3\n```\n</details>"
    cells = [nbformat.v4.new_code_cell(announce), nbformat.v4.new_markdown_cell(answer)]
    with pytest.raises(Exception, match="AssertionError"):
        execute_once(notebook_of(*cells))
    assert offline.read_text().split() == ["a-name", "an-address"]


@pytest.mark.full
def test_a_line_of_prose_without_its_await_fails():
    cells = [nbformat.v4.new_code_cell("import asyncio"), nbformat.v4.new_markdown_cell("Try `asyncio.sleep(0)`.")]
    with pytest.raises(Exception, match="lacks an await"):
        execute_once(notebook_of(*cells))


def test_each_notebook_leads_to_the_next():
    paths = sorted(NOTEBOOKS.glob("*.ipynb"))
    for path, following in pairwise(paths):
        assert any(f"({following.name})" in cell.source for cell in read(path.stem).cells), path.name


def test_the_tour_links_to_every_notebook():
    tour = "\n".join(cell.source for cell in read("00_tour").cells)
    assert [path.name for path in NOTEBOOKS.glob("*.ipynb") if f"({path.name})" not in tour] == ["00_tour.ipynb"]


@pytest.mark.full
@pytest.mark.needs("node")
def test_one_parameter_moves_deployment_to_anvil():
    one_node = """import psutil
assert [child.name() for child in psutil.Process().children(recursive=True)].count("anvil") == 1"""
    ran = execute_twice(read("01_deploy_contracts"), one_node, chain="anvil")
    assert complaints(ran) == []
    assert "Chain(the node at 127.0.0.1" in str(list(outputs(ran)))
    assert "CapabilityTooLarge" in text_of(ran)  # from the recompiled registry


@pytest.mark.full
def test_without_node_js_notebook_1_says_what_it_cannot_do(offline):
    notebook = read("01_deploy_contracts")
    edit = """from pathlib import Path
file = Path("../contracts/AgentRegistry.sol")
file.write_bytes(file.read_bytes().replace(b"16 * 1024", b"100"))"""
    notebook.cells.insert(0, nbformat.v4.new_code_cell(edit))
    said = "".join(map(printed, code_cells(execute_once(notebook))))
    for words in ("none of your edits", "Skipped: there is no compiler", "16384"):
        assert words in said
    with pytest.raises(Exception, match="anvil needs Node.js"):
        execute(notebook, chain="anvil")
    assert offline.read_text() == ""


@pytest.mark.needs("node")
def test_the_shipped_condition_is_what_its_source_compiles_to(tmp_path, monkeypatch):
    [rebuild] = [block for block in blocks(NOTEBOOKS.parent / "docs/architecture.md", "python") if "Puzzle" in block]
    copy = shutil.copytree(NOTEBOOKS / "extend", tmp_path / "notebooks/extend", ignore=shutil.ignore_patterns("*.json"))
    monkeypatch.chdir(tmp_path)
    exec(rebuild)  # noqa: S102  (the page is ours)
    shipped, fresh = (dmas.Build.load(folder / "Puzzle.json") for folder in (NOTEBOOKS / "extend", copy))
    assert shipped.text() == fresh.text(), "docs/architecture.md says how to rebuild it"


@pytest.mark.full
def test_one_parameter_moves_retrieval_to_http():
    ran = execute_twice(read("04_encrypted_retrieval"), transport="http")
    assert complaints(ran) == []
    assert "http://127.0.0.1" in text_of(ran)
