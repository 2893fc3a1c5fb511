"""What a Dask worker does: execute one notebook in a folder of its own, and send everything back."""

import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import papermill
from nbclient.exceptions import CellTimeoutError, DeadKernelError

from dmas.experiments.results import COLUMNS
from dmas.experiments.scenario import Job


@dataclass(frozen=True)
class Outcome:
    """The executed notebook, and either the text of each table's CSV file or an error."""

    notebook: str
    tables: dict[str, str] = field(default_factory=dict)
    error: str = ""


def execute(job: Job) -> Outcome:
    """A failure of the run is an outcome. One of the machine, such as a kernel that cannot start, raises."""
    with tempfile.TemporaryDirectory(prefix="dmas-run-", ignore_cleanup_errors=True) as scratch:
        source, executed, folder = (Path(scratch, name) for name in ("source.ipynb", "executed.ipynb", "run"))
        source.write_text(job.notebook, encoding="utf-8")
        folder.mkdir()
        for name, content in job.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
        error = _papermill(job, source, executed, folder)
        notebook, files = executed.read_text(encoding="utf-8"), {t: folder / "rows" / f"{t}.csv" for t in COLUMNS}
        if error or not all(file.exists() for file in files.values()):
            return Outcome(notebook, error=error or "the notebook wrote no rows to its parameter `out`")
        return Outcome(notebook, {table: file.read_bytes().decode() for table, file in files.items()})


def _papermill(job: Job, source: Path, executed: Path, folder: Path) -> str:
    try:
        papermill.execute_notebook(
            source,
            executed,
            job.parameters.model_dump() | {"out": "rows"},
            kernel_name="python3",
            progress_bar=False,
            start_timeout=180,
            extra_arguments=["--IPKernelApp.log_level=CRITICAL"],  # or each kernel writes over the progress
            execution_timeout=job.timeout,
            resources={"metadata": {"path": str(folder)}},  # `cwd` would move the worker's other threads too
        )
    except papermill.PapermillExecutionError as failure:
        return f"{failure.ename}: {failure.evalue}"[:500]
    except CellTimeoutError:
        return f"a cell took more than the scenario's timeout of {job.timeout} seconds"
    except DeadKernelError:
        return "the kernel died, perhaps for lack of memory"
    return ""
