"""A study's folder. Each run is kept in `runs/` as it ends, so the study can be stopped at any time and resumed."""

import json
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any

import filelock
import pandas as pd
from tqdm import tqdm

from dmas.experiments import inputs, provenance
from dmas.experiments.plan import Plan
from dmas.experiments.pool import perform_all
from dmas.experiments.tables import FAILED, MANIFEST, as_csv, existing, harmless, require_ours, write_tables
from dmas.experiments.worker import Outcome, Row, Run
from dmas.paths import read_file, write_file
from dmas.protocol.errors import InputError

_RECORD_VERSION = 2  # earlier records belong to earlier code, so they are left alone and never reused


@dataclass(frozen=True)
class Failure:
    """A run that gave no rows. `values` are the grid's and the seed. A notebook's traceback is in its `notebook`."""

    run: str = field(repr=False)
    what: str
    error: str
    notebook: Path | None = field(repr=False)
    traceback: str = field(repr=False)
    values: Row = field(repr=False)


class Folder:
    """Opening one only reads. `records` has what each finished run gave, while the run's inputs are unchanged."""

    def __init__(self, plan: Plan, path: Path) -> None:
        self.plan, self.path, self.failures = plan, path, list[Failure]()
        require_ours(path, [MANIFEST, FAILED, *plan.tables])
        for file in existing(path, [MANIFEST]):
            if (owner := json.loads(read_file(file))["study"]) != plan.name:
                raise InputError(f"{path} holds the rows of {owner!r}; give {plan.name!r} a folder of its own")
        now = cache(inputs.digest)
        self.records = {run: record for run in plan.runs if (record := self._record(run, now))}
        self._inputs = {key: was for record in self.records.values() for key, was in record["inputs"].items()}
        inputs.require_as_written(self._inputs)

    @property
    def missing(self) -> list[Run]:
        """What is left to run."""
        return [run for run in self.plan.runs if run not in self.records]

    @property
    def tables(self) -> list[pd.DataFrame]:
        """The rows of the finished runs, in the order of the plan."""
        return self.plan.tabulate({run: self.records[run]["rows"] for run in self.plan.runs if run in self.records})

    @property
    def manifest(self) -> dict[str, Any]:
        """What is needed to repeat the study. Its date is that of the last run."""
        found = {key: sorted({record[key] for record in self.records.values()}) for key in ("date", "hardware", "how")}
        ours = {"version": 1, "workbench": provenance.software(), "study": self.plan.name}
        made = {"date": max(found["date"], default=""), "inputs": self._inputs, "libraries": provenance.libraries()}
        return ours | found | self.plan.about | made

    async def finish(
        self, workers: int | None, scheduler: str | None, *, progress: bool = True, packed: bool = False
    ) -> None:
        """Make the missing runs. However that ends, the tables then hold the finished ones."""
        if scheduler and workers:
            raise InputError("workers is for local processes; the cluster at scheduler has its own")
        try:
            (self.path / "runs").mkdir(parents=True, exist_ok=True)
            claim = filelock.FileLock(self.path / "runs" / "lock", timeout=0).acquire()
        except filelock.Timeout:
            raise InputError(f"another sweep or study is writing to {self.path}") from None
        except OSError as error:
            raise InputError(f"cannot write to {self.path}: {error.strerror}") from None
        counts: Row = {"total": len(self.plan.runs), "initial": len(self.records), "unit": "run"}

        def ended(run: Run, outcome: Outcome) -> None:
            self._keep(run, outcome)
            if outcome.error and progress and len(self.failures) == 1:
                say(f"The run with {run} failed: {outcome.error}")
            bar.set_postfix_str(f"{len(self.failures)} failed" if self.failures else "", refresh=False)
            bar.update()

        with claim, tqdm(**counts, disable=not (progress and self.missing), file=_screen(), ncols=80) as bar:
            try:
                if self.missing:
                    await perform_all(self.plan.function, self.missing, ended, workers, scheduler)
            finally:
                self._write(packed)

    def _record(self, run: Run, digest: Callable[[str], str]) -> Row | None:
        """A record that cannot be read is as good as none: the run is made again."""
        with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
            record = json.loads((self.path / "runs" / f"{run.key}.json").read_bytes())
            if record["version"] == _RECORD_VERSION and all(digest(k) == was for k, was in record["inputs"].items()):
                return record
        return None

    def _keep(self, run: Run, outcome: Outcome) -> None:
        if outcome.refused:
            raise InputError(f"the run with {run} is refused: {outcome.error}")
        for name, value in run.values.items():
            if any(row.get(name, value) != value and str(row[name]) != str(value) for row in outcome.rows):
                raise InputError(f"the run with {run} gave another value for {name!r}; give that column its own name")
        inputs.require_as_written(outcome.inputs.keys() - self._inputs.keys())
        notebook = None
        if outcome.notebook:
            (self.path / "failed" / f"{run.key}.ipynb").unlink(missing_ok=True)
            notebook = self.path / ("failed" if outcome.error else "runs") / f"{run.key}.ipynb"
            notebook.parent.mkdir(exist_ok=True)
            write_file(notebook, outcome.notebook.encode())
        if outcome.error:
            error, traceback = harmless(outcome.error), harmless(outcome.traceback)
            self.failures.append(Failure(run.key, harmless(str(run)), error, notebook, traceback, run.values))
            return
        record = {"version": _RECORD_VERSION, "run": str(run), "date": datetime.now(UTC).isoformat(timespec="seconds")}
        record |= {name: getattr(outcome, name) for name in ("rows", "inputs", "how", "hardware")}
        write_file(self.path / "runs" / f"{run.key}.json", json.dumps(record).encode())  # last: it means "done"
        self.records[run] = record
        self._inputs |= outcome.inputs

    def _write(self, packed: bool) -> None:
        if self.records:
            if kept := write_tables(self.path, dict(zip(self.plan.tables, self.tables, strict=True)), packed=packed):
                say(f"The earlier rows are kept in {kept}.")
            write_file(self.path / MANIFEST, json.dumps(self.manifest, indent=1).encode())
        if self.failures:
            listed = pd.DataFrame({"version": 1, **vars(failure)} for failure in self.failures).drop(columns="values")
            write_file(self.path / FAILED, as_csv(listed))
        elif not self.missing:
            (self.path / FAILED).unlink(missing_ok=True)


def say(line: str) -> None:
    """A line beside the progress bar."""
    tqdm.write(harmless(line), _screen())


def _screen() -> Any:
    in_notebook = type(sys.stdout).__module__.startswith("ipykernel")
    return sys.stdout if in_notebook else sys.stderr  # a notebook shows stderr as an alarm
