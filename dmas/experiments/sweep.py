"""A sweep: the study of a scenario, whose function executes a notebook with papermill."""

import csv
import io
import json
import logging
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import pandas as pd

from dmas.experiments import provenance
from dmas.experiments.parameters import Parameters
from dmas.experiments.plan import Plan, run_key
from dmas.experiments.results import FILES, Results
from dmas.experiments.tables import ROWS
from dmas.experiments.worker import Outcome, Row, Run
from dmas.protocol.errors import DamagedFile

# Rough seconds, for a dry run's estimate. No result depends on them.
_START_SECONDS = 5
_EXCHANGE_SECONDS = {"none": 0.002, "paper": 0.035, "escrow": 0.04, "channel": 0.03}
_WATCH = "--IPKernelApp.exec_lines=__import__('dmas.experiments.inputs').experiments.inputs.watch_kernel(get_ipython())"


@dataclass(frozen=True, eq=False)
class Job:
    """One run, with all that a worker needs for it: workers share no disk with us."""

    parameters: Parameters | None  # the workload's, if the notebook runs it
    own: dict[str, Any]  # the notebook's other parameters
    notebook: str
    code: str  # of its cells, since its prose and outputs change no result
    files: dict[str, bytes]  # by path in the run's folder
    timeout: int
    watched: bool  # it runs code of the user's, so its inputs are noted; noting them takes time from a measured run

    @property
    def values(self) -> dict[str, Any]:
        """What the notebook is given."""
        return (self.parameters.model_dump() if self.parameters else {}) | self.own

    @property
    def clock(self) -> str:
        """A run on the real one is timed."""
        return self.values.get("clock", "virtual")

    @cached_property
    def key(self) -> str:
        """Changes with anything that could change the result, so that a stale one is never taken for it."""
        return run_key(self.values, self.code, self.files, provenance.software())


class Scenario(Plan):
    """The plan of a scenario file. A run of the workload gives one row, which holds the text of its three tables."""

    @classmethod
    def of(cls, name: str, jobs: list[Job], written: dict[str, Any]) -> Self:
        """A run is named by its seed, and by the parameters in which it differs from another."""
        varied, runs = {key for job in jobs for key, _ in job.values.items() - jobs[0].values.items()}, []
        for job in jobs:
            values = {key: value for key, value in job.values.items() if key in {*varied, *job.own, "seed"}}
            runs.append(Run(job.key, values, {"job": job}, job.clock, job.clock == "real", job.timeout))
        return cls(name, execute, runs, {"scenario": written}, FILES if jobs[0].parameters else [ROWS])

    @property
    def jobs(self) -> list[Job]:
        """One for each run."""
        return [run.arguments["job"] for run in self.runs]

    def tabulate(self, rows: Mapping[Run, list[Row]]) -> list[pd.DataFrame]:
        """A notebook's own parameters have no columns, so they go into the scenario's name and are never averaged."""
        if ROWS in self.tables:
            return super().tabulate(rows)
        parts = []
        for run, [texts] in rows.items():
            own = "".join(f", {name}={value}" for name, value in run.arguments["job"].own.items())
            parts.append(Results.decode(texts, run.key).labelled(scenario=self.name + own, run=run.key))
        return list(vars(Results.join(parts)).values())


def execute(job: Job) -> Outcome:
    """One notebook, in a folder of its own."""
    import papermill

    logging.getLogger("papermill").setLevel(logging.CRITICAL)  # it reports unused parameters
    with tempfile.TemporaryDirectory(prefix="dmas-run-", ignore_cleanup_errors=True) as scratch:
        notebook, folder = Path(scratch, "run.ipynb"), Path(scratch, "run")
        rows, read, error = list[Row](), dict[str, str](), ""
        folder.mkdir()
        for file, content in {notebook: job.notebook.encode(), **{folder / n: c for n, c in job.files.items()}}.items():
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)
        options = {"kernel_name": "python3", "progress_bar": False, "start_timeout": 180, "cwd": folder}
        quiet = "--IPKernelApp.log_level=CRITICAL"  # or each kernel writes over the progress bar
        options["extra_arguments"] = [quiet, _WATCH] if job.watched else [quiet]
        try:
            papermill.execute_notebook(notebook, notebook, job.values | {"out": "rows"}, **options)
            rows = _written(job, folder / "rows")
            read = json.loads(Path(scratch, "inputs.json").read_bytes()) if job.watched else {}
        except papermill.PapermillExecutionError as failure:
            error = f"{failure.ename}: {failure.evalue}"[:500]
            error += "; list any file of yours that the run needs under `files`" * ("NotFoundError" in error)
        except FileNotFoundError:
            error = "the notebook wrote no rows to its parameter `out`"
        except (ValueError, csv.Error, DamagedFile) as damage:
            error = f"the notebook's rows cannot be read: {damage}"
        how = "Measured" if job.clock == "real" else "Simulated in virtual time" if job.parameters else "By a notebook"
        return Outcome(rows, error, notebook=notebook.read_text(encoding="utf-8"), inputs=read, how=how)


def seconds_for(job: Job) -> float:
    """Roughly how long a run of the default world takes a worker."""
    if not (run := job.parameters):
        return _START_SECONDS
    computing = run.proxies * run.requests * 4 * (1 + run.fanout) * _EXCHANGE_SECONDS[run.settlement]
    blocks = 2.6 * run.block_time if run.settlement in ("paper", "escrow") else 0
    waiting = run.requests * 2 * (blocks + 2 * run.model_seconds)
    return _START_SECONDS + (computing if run.clock == "virtual" else _START_SECONDS + waiting)


def _written(job: Job, out: Path) -> list[Row]:
    if job.parameters:
        texts = {name.removesuffix(".csv"): (out / name).read_bytes().decode() for name in FILES}
        Results.decode(texts, "a table")
        return [texts]
    header, *lines = filter(None, csv.reader(io.StringIO(out.read_bytes().decode("utf-8-sig"), newline="")))
    if len(set(header)) < len(header):
        raise ValueError("two columns have one name")
    return [dict(zip(header, map(_cell, line), strict=True)) for line in lines]


def _cell(text: str) -> Any:
    """A number only if it would be written back as the same text, so `007` and `1.10` stay as they are."""
    with suppress(ValueError, RecursionError):
        if type(number := json.loads(text)) in (int, float) and str(number) == text:
            return number
    return text
