"""A scenario, run to the end however often it is interrupted: each run is kept as it comes in."""

import json
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import filelock
import pandas as pd

from dmas.chain import programs
from dmas.experiments.cluster import connect, run_jobs
from dmas.experiments.parameters import Parameters
from dmas.experiments.results import FAILED, VERSION, Results, as_text
from dmas.experiments.scenario import Job, Scenario
from dmas.experiments.worker import Outcome
from dmas.paths import write_file
from dmas.protocol.errors import DamagedFile, InputError

# Rough seconds, to order the runs and to say how long is left. No result depends on them.
_START_SECONDS = 5
_EXCHANGE_SECONDS = {"none": 0.002, "paper": 0.035, "escrow": 0.04, "channel": 0.03}


@dataclass(frozen=True)
class Failure:
    """A run that gave no rows."""

    run: str
    what: str
    error: str
    notebook: Path


class Sweep:
    """A scenario and its folder. `runs/` keeps each finished run's notebook and rows; `failed/` the other notebooks."""

    def __init__(self, scenario: Scenario, folder: Path) -> None:
        if folder.is_file():
            raise InputError(f"{folder} is a file; a sweep's rows and notebooks need a folder")
        self.scenario, self.folder = scenario, folder
        self.failures: list[Failure] = []
        self.done = {job: rows for job in scenario.jobs if (rows := self._kept(job))}

    @property
    def missing(self) -> list[Job]:
        """What is left to run."""
        return [job for job in self.scenario.jobs if job not in self.done]

    def run(
        self,
        report: Callable[[str], None],
        *,
        scheduler: str | None = None,
        workers: int | None = None,
        gzip: bool = False,
    ) -> None:
        """Run what is missing. However that ends, the tables then hold the scenario's finished runs, and no others."""
        with self._claimed():
            try:
                if missing := self.missing:
                    self._run(missing, report, scheduler, workers or os.cpu_count() or 1)
            finally:
                self._write_tables(gzip)

    def _run(self, jobs: Sequence[Job], report: Callable[[str], None], scheduler: str | None, workers: int) -> None:
        if not scheduler and any(job.parameters.chain == "anvil" for job in jobs):
            programs.anvil()  # without Node.js, say so once and at once
        simulated = [job for job in jobs if job.parameters.clock == "virtual"]
        longest_first = sorted(simulated, key=lambda job: -effort(job.parameters))
        whole, spent = sum(effort(job.parameters) for job in jobs), 0.0
        with connect(scheduler, max(1, min(workers, len(simulated))), report) as client:
            began = time.monotonic()
            for job, outcome in run_jobs(client, [*longest_first, *(job for job in jobs if job not in simulated)]):
                error = self._keep(job, outcome)
                spent += effort(job.parameters)
                left = (time.monotonic() - began) * (whole - spent) / spent
                place = f"[{len(self.done) + len(self.failures)}/{len(self.scenario.jobs)}]"
                verdict = f"FAILED ({error})" if error else "done"
                report(f"{place} {self.scenario.describe(job)}: {verdict}; about {duration(left)} left")

    def _keep(self, job: Job, outcome: Outcome) -> str:
        """Gives what went wrong, if anything did."""
        failed = self.folder / "failed" / f"{job.key}.ipynb"
        try:
            rows = None if outcome.error else self._rows(job, outcome.tables)
        except DamagedFile as damage:
            rows, outcome = None, Outcome(outcome.notebook, error=str(damage))
        if rows is None:
            _write(failed, outcome.notebook)
            self.failures.append(Failure(job.key, self.scenario.describe(job), outcome.error, failed))
        else:
            _write(self._record(job).with_suffix(".ipynb"), outcome.notebook)
            _write(self._record(job), json.dumps({"version": VERSION, **outcome.tables}))  # last: it means "done"
            failed.unlink(missing_ok=True)
            self.done[job] = rows
        return outcome.error

    def _kept(self, job: Job) -> Results | None:
        """A record that cannot be read is as good as none: the run is made again."""
        with suppress(OSError, ValueError, KeyError, TypeError, DamagedFile):
            return self._rows(job, json.loads(self._record(job).read_bytes()))
        return None

    def _rows(self, job: Job, tables: dict[str, str]) -> Results:
        return Results.decode(tables, f"what {job.key} wrote").labelled(scenario=self.scenario.name, run=job.key)

    def _record(self, job: Job) -> Path:
        return self.folder / "runs" / f"{job.key}.json"

    def _write_tables(self, gzip: bool) -> None:
        if self.done:
            Results.join(self.done[job] for job in self.scenario.jobs if job in self.done).write(self.folder, gzip=gzip)
        if self.failures:
            rows = [
                {"version": VERSION, **vars(failure), "notebook": f"failed/{failure.notebook.name}"}
                for failure in self.failures
            ]
            _write(self.folder / FAILED, as_text(pd.DataFrame(rows)).to_csv(index=False, lineterminator="\n"))
        elif not self.missing:
            (self.folder / FAILED).unlink(missing_ok=True)

    @contextmanager
    def _claimed(self) -> Iterator[None]:
        if any(self.folder.glob("runs.csv*")):
            with suppress(DamagedFile):
                if self.scenario.name not in (names := Results.read(self.folder).scenarios):
                    raise InputError(f"{self.folder} holds the rows of {names[0]!r}; give each scenario its own --out")
        (self.folder / "runs").mkdir(parents=True, exist_ok=True)
        try:
            with filelock.FileLock(self.folder / "runs" / "lock", timeout=0):
                yield
        except filelock.Timeout:
            raise InputError(f"another sweep is writing to {self.folder}") from None


def effort(parameters: Parameters) -> float:
    """Roughly how many seconds a run of the default world takes a worker."""
    computing = parameters.proxies * parameters.requests * 4 * (1 + parameters.fanout)
    computing_seconds = computing * _EXCHANGE_SECONDS[parameters.settlement]
    blocks = 2.6 * parameters.block_time if parameters.settlement in ("paper", "escrow") else 0
    waiting = parameters.requests * 2 * (blocks + 2 * parameters.model_seconds)
    return _START_SECONDS + (computing_seconds if parameters.clock == "virtual" else _START_SECONDS + waiting)


def duration(seconds: float) -> str:
    """For people."""
    return f"{max(0, seconds):.0f} s" if seconds < 100 else f"{seconds / 60:.0f} min"


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(exist_ok=True)
    write_file(path, text.encode())
