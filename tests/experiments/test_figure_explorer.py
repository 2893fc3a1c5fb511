"""The figure explorer, and notebook 9 on rows of one's own."""

import io
import re
from random import Random

import nbformat
import pytest
from PIL import Image

from dmas.experiments import Results
from dmas.experiments.summary import worded
from dmas.protocol.errors import InputError
from dmas.views import figures
from dmas.views.drawing.tables import table
from tests.course.execute import NOTEBOOKS, execute
from tests.experiments.rows import made_up, scaling


@pytest.fixture(scope="module")
def results():
    """No run has 4 buyers and one slot, so some filters leave nothing."""
    walks = [made_up(8, off_chain, "walk", strategy=name) for off_chain, name in enumerate(("dfs", "<b>:walk"))]
    broken = [made_up(8, 2, "broken", censoring=routers) for routers in (0, 1)]
    return Results.join([*scaling(), made_up(8, 20, slots=1), *scaling("real", clock="real")[::3], *walks, *broken])


@pytest.fixture
def explorer(results, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return figures.explore(results)


def menus(explorer):
    fixed = [explorer.scenario, explorer.figure, explorer.metric, explorer.axis, explorer.columns]
    return [*fixed, *explorer.filters.values()]


def pixels(png):
    return Image.open(io.BytesIO(png)).size


def expected(results, explorer):
    """The chart that the controls name, made without the widget; None if there is none."""
    chosen = {name: menu.value[name] for name, menu in explorer.filters.items() if menu.label != "all"}
    whole = results.only(scenario=explorer.scenario.value)
    rows = whole.only(**chosen)
    if rows.runs.empty:
        return None
    if explorer.figure.label.startswith("Your own"):
        return figures.compare(rows, explorer.metric.value, explorer.axis.value)
    try:
        [plot] = [p for _, p in figures.portfolio.plots_for(whole) if p(whole).title == explorer.figure.label]
        return plot(rows)
    except InputError:
        return None


@pytest.mark.full
@pytest.mark.parametrize("seed", range(3))
def test_whatever_is_pressed_it_shows_and_saves_what_the_controls_name(results, explorer, tmp_path, seed):
    random = Random(seed)
    for press in range(20):
        menu = random.choice([*menus(explorer), explorer.figure, *explorer.filters.values()])
        menu.index = random.choice([at for at in range(len(menu.options)) if at != menu.index] or [0])
        chart = expected(results, explorer)
        assert explorer.export.disabled == (chart is None)
        if chart is None:
            assert (explorer.image.value, "no such figure" in explorer.numbers.value) == (b"", True)
            continue
        assert table(chart.table).markup in explorer.numbers.value
        assert (explorer.chart.caption, explorer.chart.answer) == (chart.caption, chart.answer)
        shown = figures.chart.rendered(chart.figure(explorer.columns.value), "png", figures.chart.SCREEN_DPI)
        assert explorer.picture.data == explorer.image.value == shown
        if random.random() < 0.3:
            explorer.file.value = f"{press}.svg"
            explorer.export.click()
            chart.save("expected.svg", explorer.columns.value)
            assert (tmp_path / f"{press}.svg").read_bytes() == (tmp_path / "expected.svg").read_bytes()


def test_a_filter_reaches_the_caption_and_saving_warns_and_names_what_it_cannot_write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runs = [made_up(8, 4, "mine", settlement="none", strategy="<b>:walk"), made_up(8, 2, settlement="none", slots=1)]
    explorer = figures.explore(Results.join(runs))
    assert "&lt;b&gt;:walk" in explorer.numbers.value
    explorer.filters["slots"].label = "1"
    explorer.figure.index, explorer.metric.value = len(explorer.figure.options) - 1, "share"
    assert worded("slots", 1) in explorer.chart.caption
    assert "80.00" in explorer.numbers.value and "66.67" not in explorer.numbers.value
    explorer.columns.label, explorer.file.value = "one column", "shown.png"
    assert explorer.export.description == "Save"
    explorer.export.click()
    assert (explorer.export.description, pixels((tmp_path / "shown.png").read_bytes())[0]) == ("Replace", 700)
    for name, cause in [("figure.doc", "not as figure.doc"), ("no/such.tex", "cannot write"), ("", ".pdf")]:
        explorer.file.value = name
        explorer.export.click()
        assert cause in explorer.notice.value
    explorer.filters["strategy"].index = 1
    assert "no run of mine has all of these" in explorer.numbers.value


def test_notebook_9_has_no_result_in_its_prose():
    notebook = nbformat.read(NOTEBOOKS / "09_figures.ipynb", 4)
    prose = "".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown").split("## Exercises")[0]
    assert re.findall(r"\d+(?:\.\d+)? ?(?:%|s\b|times|buyers)", prose) == []


@pytest.mark.full
def test_notebook_9_draws_and_judges_rows_of_ones_own_with_each_cell_run_twice(tmp_path):
    Results.join(scaling("yours")).write(tmp_path)
    notebook = nbformat.read(NOTEBOOKS / "09_figures.ipynb", 4)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    notebook.cells = [cells[0], *(nbformat.v4.new_code_cell(cell.source) for cell in cells[1:] for _ in range(2))]
    ran = execute(notebook, folder=str(tmp_path))
    shown = [output.get("data") or {"text/plain": output.text} for cell in ran.cells for output in cell.outputs]
    text = " ".join(" ".join(data.get("text/plain", "").split()) for data in shown)
    assert text.count("yours, paper: it falls. From 1 to 4 buyers the share goes from 80.0% to 66.7%") == 2
    assert text.count("These rows have no measured runs") == 2
    assert sum("image/png" in data for data in shown) == 2 * 5  # four figures, and the explorer's
