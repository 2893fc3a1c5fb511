"""Runs each cell of a notebook twice in a row, and compares what the two runs print with what the notebook stores.

The stored output is what the prose around a cell describes. A cell whose output cannot be the same each time, because
it shows a measured time, a running total or an optional extra, has the tag `varies`.
"""

import math
import re
from itertools import chain

import nbformat

from tests.course.execute import execute
from tests.course.prose import with_prose

NUMBER = r"\d[\d,]*(?:\.\d+)?"
WATCH_WORLDS = """_seen = set()
def _worlds():
    return {value for name, value in list(globals().items()) if name[0] != "_" and type(value).__name__ == "World"}
get_ipython().events.register("post_run_cell", lambda result: _seen.update(_worlds()))"""
NO_WORLD_IS_LOST = """_lost = [world for world in _seen - _worlds() if not world.closed]
assert not _lost, "a cell that creates a world must close the one from its earlier run"
"""


def execute_once(notebook, **parameters):
    return execute(with_prose(notebook), **parameters)


def execute_in_turn(notebooks):
    """Each once, in one kernel, which saves starting one and loading the workbench. No name is left for the next."""
    parts = [[nbformat.v4.new_code_cell("%reset -f"), *with_prose(notebook).cells] for notebook in notebooks]
    cells = [nbformat.from_dict({**cell, "id": f"cell-{at}"}) for at, cell in enumerate(chain(*parts))]
    ran = iter(execute(nbformat.v4.new_notebook(cells=cells, metadata=notebooks[0].metadata)).cells)
    return [nbformat.from_dict({"cells": [{**next(ran), "id": cell.id} for cell in part]}) for part in parts]


def execute_twice(notebook, *afterwards, **parameters):
    """The folded answers are run twice too. `afterwards` is code for further cells, which run once."""
    cells = [nbformat.v4.new_code_cell(WATCH_WORLDS)]
    for cell in with_prose(notebook).cells:
        if "prose" in cell.metadata.get("tags", []):
            cells.append(cell)
        elif cell.cell_type == "code":
            cells += [nbformat.v4.new_code_cell(cell.source, id=f"first-{cell.id}"), cell]
    cells += map(nbformat.v4.new_code_cell, [*afterwards, NO_WORLD_IS_LOST])
    return execute(nbformat.v4.new_notebook(cells=cells, metadata=notebook.metadata), **parameters)


def changes(ran, stored=None):
    """A report on each cell that printed something else than on an earlier run, or than it does in `stored`."""
    cells = {cell.id: cell for cell in ran.cells}
    kept = {cell.id: cell for cell in stored.cells} if stored else {}
    reports = []
    for cell in ran.cells:
        if cell.cell_type == "code" and "varies" not in cell.metadata.get("tags", []):
            runs = {"stored": kept.get(cell.id), "first run": cells.get(f"first-{cell.id}"), "last run": cell}
            texts = {label: printed(run) for label, run in runs.items() if run}
            if not all(alike(text, texts["last run"]) for text in texts.values()):
                reports.append("\n".join([cell.source, *(f"--- {label}:\n{text}" for label, text in texts.items())]))
    return reports


def printed(cell):
    shown = [output for output in cell.outputs if output.get("name") != "stderr"]
    return "".join(output.get("text") or output.data.get("text/plain", "") + "\n" for output in shown)


def alike(one, other):
    """Hashes, addresses and the numbers of blocks may differ, and so gas may, by less than 1%. Nothing else may."""
    one, other = (re.sub(r"0x[0-9a-fA-F…]+|in block +\d+", "any", text) for text in (one, other))
    words = [re.sub(NUMBER, " # ", text).split() for text in (one, other)]
    numbers = [[float(number.replace(",", "")) for number in re.findall(NUMBER, text)] for text in (one, other)]
    return words[0] == words[1] and all(math.isclose(a, b, rel_tol=0.01) for a, b in zip(*numbers, strict=True))
