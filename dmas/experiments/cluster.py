"""Runs jobs on Dask: simulated ones side by side, and then measured ones with the cluster to themselves."""

import logging
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import dask
import psutil
from distributed import Client, LocalCluster, as_completed

from dmas.experiments import provenance
from dmas.experiments.scenario import Job
from dmas.experiments.worker import Outcome, execute
from dmas.protocol.errors import DmasError, InputError, describe

_CONNECT_SECONDS = 10
_WORKER_SECONDS = 120  # for a scheduler that has no worker
# A terminal sends Ctrl-C to the workers too. It is ours to handle: each of them would print a traceback.
_IGNORE_CTRL_C = "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)"


@contextmanager
def connect(scheduler: str | None, workers: int, report: Callable[[str], None]) -> Iterator[Client]:
    """The cluster at `scheduler`, or else one of `workers` processes that listens on loopback only."""
    with ExitStack() as stack:
        if scheduler:
            try:
                client = stack.enter_context(Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False))
            except (OSError, ValueError) as error:
                raise InputError(f"no Dask scheduler answers at {scheduler}: {error}") from None
            if not client.nthreads():
                report(f"Waiting up to {_WORKER_SECONDS} seconds for a worker. Start one with: dask worker {scheduler}")
            _require_workers(client)
            _require_same_code(client)
        else:
            stack.enter_context(dask.config.set({"distributed.worker.profile.enabled": False}))  # it takes CPU time
            cluster = LocalCluster(
                n_workers=workers,
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",
                scheduler_kwargs={"dashboard": False},
                local_directory=stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)),
                silence_logs=logging.CRITICAL,
                preload=[_IGNORE_CTRL_C],
            )
            stack.enter_context(cluster)
            stack.callback(_kill_kernels, cluster)
            client = stack.enter_context(Client(cluster, set_as_default=False))
        yield client


def run_jobs(client: Client, jobs: Sequence[Job]) -> Iterator[tuple[Job, Outcome]]:
    """Each job as it ends. Dask gives those of a lost worker to another."""
    yield from _side_by_side(client, [job for job in jobs if job.parameters.clock == "virtual"])
    for job in jobs:
        if job.parameters.clock == "real":
            while any(client.run(_is_busy, on_error="ignore").values()):  # say, with what an interrupted sweep left
                time.sleep(0.5)
            yield from _side_by_side(client, [job])


def _side_by_side(client: Client, jobs: Sequence[Job]) -> Iterator[tuple[Job, Outcome]]:
    waiting = {client.submit(execute, job, pure=False, retries=1): job for job in jobs}
    finished = as_completed(waiting, loop=client.loop)
    while waiting:
        while not finished.has_ready():
            _require_workers(client)
            time.sleep(0.2)
        job = waiting.pop(future := next(finished))
        try:
            outcome = future.result()
        except Exception as error:  # whatever a worker raised, or Dask's word that the job killed its workers
            outcome = Outcome(job.notebook, error=describe(error)[:500])
        future.release()
        yield job, outcome


def _require_workers(client: Client) -> None:
    try:
        client.wait_for_workers(1, timeout=_WORKER_SECONDS)
    except TimeoutError:
        raise DmasError(f"the scheduler has had no worker for {_WORKER_SECONDS} seconds") from None


def _require_same_code(client: Client) -> None:
    ours = provenance.software()
    for worker, theirs in client.run(provenance.software, on_error="return").items():
        if theirs != ours:
            raise InputError(f"the worker at {worker} must have the same code, {ours}, and it reports: {theirs}")


def _kill_kernels(cluster: LocalCluster) -> None:
    """Dask would wait for a run that is under way, and then leave its kernel behind."""
    for nanny in cluster.workers.values():
        if nanny.pid:
            with suppress(psutil.NoSuchProcess):
                for kernel in psutil.Process(nanny.pid).children():
                    if "ipykernel_launcher" in kernel.cmdline():
                        kernel.kill()


def _is_busy(dask_worker: Any) -> bool:
    return bool(dask_worker.active_threads)
