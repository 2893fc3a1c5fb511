"""What a Dask worker does: execute one notebook in a folder of its own, and send everything back."""

import logging
import os
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import papermill
from distributed import get_worker
from nbclient.exceptions import CellTimeoutError, DeadKernelError

from dmas.experiments.results import COLUMNS
from dmas.experiments.scenario import Job

# A kernel ends with its parent, but on Linux it may not notice one that went while it was starting.
_END_IF_ORPHANED = "__import__('psutil').pid_exists({parent}) or __import__('os')._exit(1)"


@dataclass(frozen=True)
class Outcome:
    """The executed notebook, and either the text of each table's CSV file or an error."""

    notebook: str
    tables: dict[str, str] = field(default_factory=dict)
    error: str = ""


def execute(job: Job) -> Outcome:
    """A failure of the run is an outcome. One of the machine, such as a kernel that cannot start, raises."""
    within = get_worker().local_directory  # which Dask removes, even after a worker is killed
    with tempfile.TemporaryDirectory(prefix="dmas-run-", dir=within, ignore_cleanup_errors=True) as scratch:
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
    logging.getLogger("papermill").setLevel(logging.CRITICAL)  # it reports unused parameters, and kernels we stop
    try:
        papermill.execute_notebook(
            source,
            executed,
            job.parameters.model_dump() | {"out": "rows"},
            kernel_name="python3",
            progress_bar=False,
            start_timeout=180,
            extra_arguments=[
                "--IPKernelApp.log_level=CRITICAL",  # or each kernel writes over the progress
                f"--IPKernelApp.exec_lines={_END_IF_ORPHANED.format(parent=os.getpid())}",
            ],
            execution_timeout=job.timeout,
            resources={"metadata": {"path": str(folder)}},  # `cwd` would move the worker's other threads too
        )
    except papermill.PapermillExecutionError as failure:
        error = f"{failure.ename}: {failure.evalue}"[:500]
        lacks_a_file = "ModuleNotFoundError" in error or "FileNotFoundError" in error
        return f"{error}; list any file of yours that the run needs under `files`" if lacks_a_file else error
    except CellTimeoutError:
        return f"a cell took more than the scenario's timeout of {job.timeout} seconds"
    except DeadKernelError:
        return "the kernel died, perhaps for lack of memory"
    return ""
