"""A real node, started for one world and stopped with it."""

import asyncio
import socket
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

import psutil

from dmas.chain import programs
from dmas.chain.nodes.http import HttpNode
from dmas.protocol.errors import NodeUnreachable, cannot_listen
from dmas.protocol.ids import DEVELOPMENT_CHAIN_ID

# Runs a program until our end of its standard input closes. That also happens when we are killed or a kernel is
# restarted, so no node is left behind.
_SUPERVISOR = """
import subprocess, sys, threading
child = subprocess.Popen(sys.argv[1:], stdin=subprocess.DEVNULL)
threading.Thread(target=lambda: (sys.stdin.buffer.raw.read(), child.terminate()), daemon=True).start()
sys.exit(child.wait())
"""
_START_SECONDS = 60


class Server:
    """A program that listens on a port, and ends when this process does."""

    def __init__(self, command: Sequence[str | Path], folder: str | Path | None = None) -> None:
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-c", _SUPERVISOR, *command],
            cwd=folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=self._output,
            start_new_session=True,  # Ctrl-C reaches us alone, so that we can settle before the node goes
        )

    @property
    def running(self) -> bool:
        """Whether the program is still there."""
        return self._process.poll() is None

    async def listening(self) -> int:
        """The port that the program has bound, once it has. So it can be given port 0, and no other can take it."""
        for _ in range(_START_SECONDS * 20):
            if not self.running:
                break
            with suppress(psutil.Error):  # it has just ended
                for program in psutil.Process(self._process.pid).children(recursive=True):
                    if ports := [each.laddr[1] for each in program.net_connections() if each.status == "LISTEN"]:
                        return ports[0]
            await asyncio.sleep(0.05)
        self._output.seek(0)
        raise NodeUnreachable(f"the node did not start: {self._output.read()[-500:].decode(errors='replace').strip()}")

    async def stop(self) -> None:
        """End the program, and wait until it has."""
        await asyncio.to_thread(self._process.communicate if self.running else self._process.wait)
        self._output.close()


class AnvilNode(HttpNode):
    """Foundry's anvil. `state` is a file in which the chain outlives the node."""

    temporary = True

    server: Server
    _cache: tempfile.TemporaryDirectory[str]

    @classmethod
    async def start(
        cls,
        block_time: float | None = None,
        *,
        host: str = "127.0.0.1",
        port: int = 0,
        state: Path | None = None,
        chain_id: int = DEVELOPMENT_CHAIN_ID,
    ) -> Self:
        """Install anvil if need be, and start it."""
        binary = await asyncio.to_thread(programs.anvil)
        try:  # this names the cause better than anvil does
            socket.create_server((host, port)).close()
        except (OSError, OverflowError) as error:
            raise cannot_listen(host, port, error) from None
        cache = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        options = ["--host", host, "--port", str(port), "--quiet", "--cache-path", cache.name]
        options += ["--chain-id", str(chain_id)]
        options += ["--prune-history", "64"]  # or old states fill the disk
        options += ["--block-time", str(block_time)] if block_time else []
        options += ["--state", str(state), "--state-interval", "5"] if state else []
        server = Server([binary, *options])
        try:
            node = cls(f"http://{'127.0.0.1' if host == '0.0.0.0' else host}:{await server.listening()}")
        except BaseException:
            await server.stop()
            cache.cleanup()
            raise
        node.server, node._cache = server, cache
        return node

    async def close(self) -> None:
        await super().close()
        await self.server.stop()
        self._cache.cleanup()
