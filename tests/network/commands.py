"""Runs `dmas` in the test's folder: in this process, or where that is the point, in one of its own."""

import asyncio
import importlib
import multiprocessing
import os
import pkgutil
import re
import runpy
import shlex
import sys
from contextlib import chdir
from dataclasses import dataclass
from multiprocessing import forkserver
from pathlib import Path

import dmas.cli
from dmas.cli.common import app


def start_fork_server():
    """Unless it runs already. It finds the tests only from the top of the checkout."""
    if sys.platform != "win32":
        with chdir(Path(__file__).parents[2]):
            forkserver.set_forkserver_preload(["tests.network.preloaded"])
            forkserver.ensure_running()


class Process:
    """Like asyncio's, but forked from a server that has done the imports, which take a new process seconds."""

    def __init__(self, words, folder, variables, log):
        context = multiprocessing.get_context("spawn" if sys.platform == "win32" else "forkserver")
        start_fork_server()
        self._process = context.Process(target=_run, args=(words, folder, variables, log))
        self._process.start()
        self.pid, self.terminate, self.kill = self._process.pid, self._process.terminate, self._process.kill

    @property
    def returncode(self):
        return self._process.exitcode

    def send_signal(self, number):
        os.kill(self.pid, number)

    async def wait(self):
        while self.returncode is None:
            await asyncio.sleep(0.01)
        return self.returncode


def _run(words, folder, variables, log):
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    with log.open("ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    sys.argv = words
    runpy.run_module(words[0], run_name="__main__")


@dataclass
class Command:
    process: Process
    log: Path

    @property
    def output(self):
        """Standard output and standard error together."""
        return self.log.read_text(encoding="utf-8")

    @property
    def port(self):
        """The one that it has said it listens on."""
        return re.search(r"http://[\d.]+:(\d+)", self.output)[1]

    async def saying(self, text):
        while text not in self.output:
            assert self.process.returncode is None or text in self.output, self.output
            await asyncio.sleep(0.01)
        return self

    async def ending(self, status=0):
        assert await self.process.wait() == status, self.output
        assert "Traceback" not in self.output
        return self.output

    async def stop(self):
        self.process.terminate()
        return await self.ending()


class Shell:
    def __init__(self, folder):
        self.folder, self.started = folder, []

    async def start(self, line, **variables):
        (log := self.folder / f"{len(self.started)}.log").write_bytes(b"")
        self.started.append(Command(Process(shlex.split(line), self.folder, os.environ | variables, log), log))
        return self.started[-1]

    async def run(self, line, status=0, **variables):
        return await (await self.start(line, **variables)).ending(status)

    async def daemon(self, line):
        return await (await self.start(line)).saying("Ctrl-C stops it")

    async def close(self):
        for command in self.started:
            if command.process.returncode is None:
                command.process.kill()
            await command.process.wait()


async def call(line):
    """The same in this process, which is quicker: gives the exit status, and a `DmasError` is raised."""
    for module in pkgutil.iter_modules(dmas.cli.__path__):
        importlib.import_module(f"dmas.cli.{module.name}")  # each adds its command
    return await asyncio.to_thread(app, shlex.split(line)[1:], standalone_mode=False) or 0
