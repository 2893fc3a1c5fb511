import statistics

import nbformat
import pytest

from tests.course.execute import NOTEBOOKS, WIDGET, answers_in, execute, with_answers

every_notebook = pytest.mark.parametrize("name", sorted(path.stem for path in NOTEBOOKS.glob("*.ipynb")))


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


@every_notebook
def test_it_runs_in_a_fresh_kernel_and_its_answers_hold(name):
    assert complaints(execute(with_answers(read(name)))) == []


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
def test_it_has_short_cells_no_drawing_code_and_exercises(name):
    notebook = read(name)
    assert statistics.median(len(cell.source.strip().splitlines()) for cell in code_cells(notebook)) <= 5
    assert not [cell for cell in code_cells(notebook) if any(w in cell.source for w in ("matplotlib", "plt.", "<svg"))]
    answers = [answer for cell in notebook.cells for answer in answers_in(cell)]
    assert answers
    assert all("assert" in answer for answer in answers)


def test_a_wrong_answer_fails():
    answer = "<details><summary>Answer</summary>\n\n```python\nassert 1 + 1 == 3\n```\n</details>"
    notebook = nbformat.v4.new_notebook(
        cells=[nbformat.v4.new_markdown_cell(answer)], metadata=read("00_tour").metadata
    )
    with pytest.raises(Exception, match="AssertionError"):
        execute(with_answers(notebook))


def test_the_tour_links_to_every_notebook():
    tour = "\n".join(cell.source for cell in read("00_tour").cells)
    assert [path.name for path in NOTEBOOKS.glob("*.ipynb") if f"({path.name})" not in tour] == ["00_tour.ipynb"]


@pytest.mark.needs("node")
def test_one_parameter_moves_deployment_to_anvil():
    ran = execute(with_answers(read("01_deploy_contracts")), chain="anvil")
    assert complaints(ran) == []
    assert "the node at 127.0.0.1" in text_of(ran)


def test_deployment_runs_without_node(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "Install it from nodejs.org" in text_of(execute(with_answers(read("01_deploy_contracts"))))


def test_one_parameter_moves_retrieval_to_http():
    ran = execute(with_answers(read("04_encrypted_retrieval")), transport="http")
    assert complaints(ran) == []
    assert "http://127.0.0.1" in text_of(ran)
