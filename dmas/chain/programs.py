"""solc and anvil, installed from their makers' npm packages into the user's cache on first use."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import platformdirs
from filelock import FileLock

from dmas import paths
from dmas.protocol.errors import MissingProgram

# py-solc-x expects the native compiler's command line. This answers the two calls that it makes.
_SOLC_LAUNCHER = """\
const solc = require("solc");
process.stdout.write(process.argv.includes("--version")
    ? `Version: ${solc.version()}\\n`
    : solc.compile(require("fs").readFileSync(0, "utf8")));
"""


def cache() -> Path:
    """Where installed programs are kept. `DMAS_CACHE` moves it."""
    return Path(os.environ.get("DMAS_CACHE") or platformdirs.user_cache_dir("dmas"))


def require(program: str, purpose: str) -> str:
    """The path of one of Node.js's programs."""
    found = shutil.which(program)
    if found is None:
        raise MissingProgram(
            f"{purpose} needs Node.js 20 or later, and `{program}` is not on the PATH. Install it from nodejs.org. "
            "The embedded chain works without it."
        )
    return found


def install(packages: dict[str, str], purpose: str) -> Path:
    """The folder in which these npm packages are installed, at these versions."""
    manifest = json.dumps({"private": True, "dependencies": packages})
    folder = cache() / "node" / hashlib.sha256(manifest.encode()).hexdigest()[:12]
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "lock"):
        if not (folder / "ready").exists():
            command = [require("npm", purpose), "install", "--ignore-scripts", "--no-audit", "--no-fund"]
            print(f"Installing {', '.join(packages)} with npm (first use only)...", file=sys.stderr)
            (folder / "package.json").write_text(manifest, encoding="utf-8")
            done = subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8", errors="replace")
            if done.returncode:
                raise MissingProgram(f"npm could not install {', '.join(packages)}: {done.stderr.strip()[-500:]}")
            (folder / "ready").touch()
    return folder


def pinned(package: str) -> dict[str, str]:
    """A package with its version from `contracts/package.json`."""
    return {package: json.loads((paths.CONTRACTS / "package.json").read_bytes())["dependencies"][package]}


def anvil() -> Path:
    """The anvil binary."""
    folder = install(pinned("@foundry-rs/anvil"), "anvil")
    for binary in folder.glob("node_modules/@foundry-rs/anvil-*/bin/anvil*"):
        return binary
    raise MissingProgram(f"anvil has no build for {sys.platform}; use the embedded chain or an RPC URL")


def solc() -> Path:
    """A program that behaves like `solc --standard-json`."""
    require("node", "Compiling Solidity")
    folder = install(pinned("solc"), "Compiling Solidity")
    launcher = folder / ("solc.cmd" if os.name == "nt" else "solc")
    with FileLock(folder / "lock"):
        if not launcher.exists():
            (folder / "launcher.js").write_text(_SOLC_LAUNCHER, encoding="utf-8")
            script = '@node "%~dp0launcher.js" %*\n' if os.name == "nt" else f"#!/usr/bin/env node\n{_SOLC_LAUNCHER}"
            launcher.write_text(script, encoding="utf-8")
            launcher.chmod(0o755)
    return launcher
