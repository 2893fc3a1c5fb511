"""An IPFS daemon that talks to nobody."""

import shutil
import subprocess
import tempfile
from contextlib import contextmanager

from dmas.chain.nodes.anvil import Server
from tests.chain.nodes import run_apart


@contextmanager
def kubo():
    """Gives the URL of its RPC interface."""
    with tempfile.TemporaryDirectory() as folder:
        ipfs = [shutil.which("ipfs"), "--repo-dir", folder]
        for setup in (
            ["init", "--profile", "test"],
            ["config", "--json", "Addresses.Gateway", "[]"],
            ["config", "Plugins.Plugins.telemetry.Config.Mode", "off"],
        ):
            subprocess.run([*ipfs, *setup], check=True, capture_output=True)
        daemon = Server([*ipfs, "daemon", "--offline"])
        try:
            yield f"http://127.0.0.1:{run_apart(daemon.listening())}"
        finally:
            run_apart(daemon.stop())
