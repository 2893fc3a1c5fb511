"""Runs `dmas` as a user would: in a process of its own, in the test's folder."""

import asyncio
import os
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Command:
    process: asyncio.subprocess.Process
    log: Path

    @property
    def output(self):
        """Standard output and standard error together."""
        return self.log.read_text(encoding="utf-8")

    async def saying(self, text):
        while text not in self.output:
            assert self.process.returncode is None or text in self.output, self.output
            await asyncio.sleep(0.05)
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
        program, *arguments = shlex.split(line)
        log = self.folder / f"{len(self.started)}.log"
        with log.open("wb") as file:
            process = await asyncio.create_subprocess_exec(
                sys.executable, "-m", program, *arguments, stdout=file, stderr=file, env=os.environ | variables
            )
        self.started.append(Command(process, log))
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
    from dmas.cli import ask, deploy, node, serve, solve, withdraw  # noqa: F401  (each adds its command)
    from dmas.cli.common import app

    return await asyncio.to_thread(app, shlex.split(line)[1:], standalone_mode=False) or 0
