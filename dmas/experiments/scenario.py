"""A scenario file: a grid of parameters with repeats, checked whole before anything runs."""

import ast
import contextlib
import itertools
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import Field, create_model, field_validator

from dmas import paths
from dmas.catalog.choices import choose_selector, choose_strategy
from dmas.catalog.rows import handler_names
from dmas.experiments.parameters import Checked, Parameters, require_effect, require_known
from dmas.experiments.plan import MAX_RUNS, points
from dmas.experiments.sweep import Job, Scenario
from dmas.experiments.workload import catalogue, model_of
from dmas.protocol.errors import InputError

_MAX_BRACKETS = 16
NOTEBOOK = paths.NOTEBOOKS / "08_scalability_run.ipynb"

Values = dict[str, Annotated[list[str], Field(min_length=1)]]

# A value for a notebook's own parameter is read as the kind of thing that its default is.
_KINDS: dict[type, Any] = {bool: bool, str: str, int: int | float, float: float}
_ANY_KIND = Annotated[int | float | str, Field(union_mode="left_to_right")]


@dataclass(frozen=True)
class _Notebook:
    text: str
    settings: list[ast.stmt]  # its parameters cell
    code: str  # of the other cells

    @cached_property
    def declared(self) -> dict[str, Any]:
        """What the parameters cell sets, with the values that are literals."""
        declared: dict[str, Any] = {}
        for statement in self.settings:
            for name in _names(statement, ast.Store) - {"out"}:
                declared[name] = None
                with contextlib.suppress(ValueError, TypeError):
                    literal = ast.literal_eval(getattr(statement, "value", statement))
                    declared[name] = literal if type(literal) in _KINDS else None
        return declared

    @cached_property
    def is_workload(self) -> bool:
        return not self.settings or bool(re.search(r"\brun_workload\b|\bParameters\.among\b", self.code))

    def model_of(self, named: list[str]) -> type[Checked]:
        """Checks the names that a scenario sets. Gives the model of those that are the notebook's own."""
        workloads = Parameters.model_fields if self.is_workload else {}
        require_known(named, {**workloads, **self.declared})
        for statement in self.settings:  # papermill sets its values after this cell has run
            derived = _names(statement, ast.Store) - {*named}
            if derived and (used := _names(statement, ast.Load) & {*named, *workloads, "out"}):
                raise InputError(f"{min(derived)} would not follow {min(used)}; derive it below the parameters cell")
        own = {name: self.declared[name] for name in named if name not in workloads}
        for name in own:
            if not re.search(rf"\b{name}\b", self.code) and (self.is_workload or "globals()" not in self.code):
                raise InputError(f"{name} cannot affect a run: the notebook never uses it")
        fields: Any = {name: (_KINDS.get(type(default), _ANY_KIND), default) for name, default in own.items()}
        return create_model("Own", __base__=Checked, **fields)


class _File(Checked):
    version: Literal["1"] = "1"
    repeats: int = Field(1, ge=1, le=MAX_RUNS)
    parameters: dict[str, str] = Field(default_factory=dict)
    grid: list[Values] = Field(default=[{}], min_length=1)
    notebook: str = ""
    files: list[str] = Field(default_factory=list)
    timeout: int = Field(3_600, ge=1, le=10**6)

    @field_validator("grid", mode="before")
    @classmethod
    def _in_lists(cls, grid: Any) -> Any:
        """One grid stands for a list of one, and so does one value."""
        parts = grid if isinstance(grid, list) else [grid]
        if not all(isinstance(part, dict) for part in parts):
            raise ValueError("it gives each parameter its values, such as `proxies: [1, 8]`")
        return [{key: [v] if isinstance(v, str) else v for key, v in part.items()} for part in parts]


class _Loader(yaml.BaseLoader):
    """Leaves every value as text, for `Parameters` to read, and refuses a repeated key, where YAML keeps the last."""

    def fetch_flow_collection_start(self, token: Any) -> None:
        if self.flow_level >= _MAX_BRACKETS:  # the scanner's time grows with the square of the depth
            raise InputError(f"it is not valid YAML: brackets nest more than {_MAX_BRACKETS} deep")
        super().fetch_flow_collection_start(token)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        keys = [key.value for key, _ in node.value]
        for at, (key, _) in enumerate(node.value):
            if key.value in keys[:at]:
                raise InputError(f"line {key.start_mark.line + 1} gives {str(key.value)[:60]!r} a second time")
        return super().construct_mapping(node, deep)


def read_scenario(path: str | Path) -> Scenario:
    """Paths in the file, and the modules that it names, are looked for beside it. Reading imports those modules."""
    file, content = Path(path).resolve(), paths.read_file(path)
    try:
        written = _parse(content)
        with contextlib.chdir(file.parent):
            notebook = _notebook(written.notebook or NOTEBOOK)
            runs = list(dict.fromkeys(_expand(written, notebook)))
            workloads = [run for run, _ in runs if run]
            require_effect(workloads)
            for one in {(run.world, run.censoring, run.failing, run.processes): run for run in workloads}.values():
                catalogue(one)
            for one in {(run.selector, run.model, run.record): run for run in workloads}.values():
                choose_selector(one.selector, model_of(one))
            others = {_inside(name): paths.read_file(name) for name in written.files}
            behind, jobs = cache(_files), []
            code = "\n".join([*map(ast.unparse, notebook.settings), notebook.code])
            for run, own in runs:
                files = others | (behind(run.strategy, run.selector, run.world_file) if run else {})
                watched = bool(written.notebook or files)
                jobs.append(Job(run, own.model_dump(), notebook.text, code, files, written.timeout, watched))
    except InputError as error:
        advice = "; your own modules are looked for beside it" * isinstance(error.__cause__, ModuleNotFoundError)
        raise type(error)(f"{path}: {error}{advice}") from None
    return Scenario.of(file.stem, jobs, written.model_dump())


def _parse(content: bytes) -> _File:
    try:
        document = yaml.load(content.replace("\N{NO-BREAK SPACE}".encode(), b" "), _Loader)  # pasted from a web page
    except (yaml.YAMLError, RecursionError) as error:
        problem = " ".join(str(error).split()).replace('"<byte string>", ', "")
        raise InputError(f"it is not valid YAML: {problem[:300]}") from None
    if not isinstance(document, dict):
        raise InputError("a scenario holds the keys `parameters`, `grid` and `repeats`")
    if stray := document.keys() & Parameters.model_fields.keys():
        raise InputError(f"{min(stray)!r} belongs under `parameters` or `grid`")
    return _File(**{key: value for key, value in document.items() if value != ""})  # as when all under it is a comment


def _expand(written: _File, notebook: _Notebook) -> Iterator[tuple[Parameters | None, Checked]]:
    seeded = written.repeats > 1 or ("seed" in notebook.declared and "seed" in notebook.code)
    if seeded and not notebook.is_workload and "seed" not in notebook.declared:
        raise InputError("repeats differ only in their seed, and the notebook has no parameter named seed")
    own = notebook.model_of([*written.parameters, *itertools.chain(*written.grid), *["seed"] * seeded])
    for repeat, point in points(written.grid, written.repeats):
        texts: dict[str, Any] = written.parameters | point
        if repeat or "seed" in own.model_fields:
            first = texts.get("seed", 0 if notebook.is_workload else notebook.declared["seed"] or 0)
            texts["seed"] = Parameters(seed=first).seed + repeat
        if notebook.is_workload and texts.get("record"):
            texts["record"] = str(Path(texts["record"]).resolve())  # a run has a folder of its own
        mine = own(**{name: texts.pop(name) for name in own.model_fields if name in texts})
        yield Parameters(**texts) if notebook.is_workload else None, mine


def _notebook(path: str | Path) -> _Notebook:
    content = paths.read_file(path)
    try:  # nbformat takes seconds to load, so only the workers load it
        text = content.decode("utf-8-sig")
        cells = [cell for cell in json.loads(text)["cells"] if cell["cell_type"] == "code"]
        sources = ["".join(cell["source"]) for cell in cells]
        tagged = [at for at, cell in enumerate(cells) if "parameters" in cell["metadata"].get("tags", ())]
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise InputError(f"{path} is not a notebook") from None
    if not tagged:
        raise InputError(f"{path} has no cell with the tag `parameters`")
    try:
        settings = ast.parse(re.sub(r"(?m)^[%!].*", "", sources.pop(tagged[0]))).body  # without IPython's commands
    except SyntaxError as error:
        raise InputError(f"line {error.lineno} of the parameters cell of {path} is not Python") from None
    return _Notebook(text, settings, "\n".join(sources))


def _names(statement: ast.stmt, use: type[ast.expr_context]) -> set[str]:
    return {node.id for node in ast.walk(statement) if isinstance(node, ast.Name) and isinstance(node.ctx, use)}


def _files(strategy: str, selector: str, world: str | None) -> dict[str, bytes]:
    """The user's files behind these names."""
    choose_strategy(strategy)
    modules = {file for spec in (strategy, selector) if ":" in spec for file in _module_files(Path(), spec)}
    if world:
        folders = Path(world).parent, Path()
        modules |= {file for spec in handler_names(world) for at in folders for file in _module_files(at, spec)}
    return {_inside(name): paths.read_file(name) for name in [*filter(None, [world]), *map(str, sorted(modules))]}


def _module_files(folder: Path, spec: str) -> list[Path]:
    """The file behind `module:name`. A module in a package brings all of the package, which it may import."""
    top = spec.partition(":")[0].partition(".")[0]
    return [file for file in (folder / f"{top}.py", *(folder / top).rglob("*.py")) if file.is_file()]


def _inside(name: str) -> str:
    if Path(name).anchor or ".." in Path(name).parts:
        raise InputError(f"files are in the scenario's folder or below it, and {name!r} is not")
    return Path(name).as_posix()
