"""`dmas doctor`."""

import platform
import shutil
from importlib import metadata

import dmas
from dmas.cli import common as cli
from dmas.protocol.errors import DmasError, describe

_REQUIRED = {
    "web3": "the chain",
    "py-evm": "the embedded chain",
    "py-solc-x": "compiling",
    "cryptography": "encryption",
    "pyautogen": "AutoGen agents",
    "jupyterlab": "the notebooks",
    "ipywidgets": "the widgets",
    "papermill": "sweeps",
    "seaborn": "figures",
}
_OPTIONAL = {
    "coincurve": "fast signatures",
    "onnxruntime": "the embedding selector: the `embeddings` extra",
    "autogen-ext": "language models: the `llm` extra",
    "mcp": "MCP clients and servers: the `mcp` extra",
    "a2a-sdk": "A2A clients and agents: the `a2a` extra",
}
_PROGRAMS = {
    "node": "anvil and compiling Solidity: Node.js 20 or later",
    "npm": "installing anvil and solc on first use: it comes with Node.js",
    "ipfs": "envelopes on IPFS: Kubo",
}


@cli.command
async def doctor(as_json: cli.JsonFlag = False) -> int:
    """Say what is installed and what is missing, and try one paid exchange."""
    checks = [
        ("python", platform.python_version(), True, "everything"),
        *((name, _version(name), name in _REQUIRED, purpose) for name, purpose in (_REQUIRED | _OPTIONAL).items()),
        *((name, "found" if shutil.which(name) else None, False, purpose) for name, purpose in _PROGRAMS.items()),
        await _exchange(),
    ]
    healthy = all(found for _, found, required, _ in checks if required)
    if as_json:
        fields = ("name", "found", "required", "purpose")
        cli.say_json({"ok": healthy, "checks": [dict(zip(fields, check, strict=True)) for check in checks]})
    else:
        for name, found, required, purpose in checks:
            status = "ok" if found else "MISSING" if required else "optional"
            cli.say(f"{status:9}{name:14}{found or 'not found':12}{purpose}")
    return 0 if healthy else 1


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


async def _exchange() -> tuple[str, str | None, bool, str]:
    try:
        async with await dmas.World.create() as world:
            echo = await world.add_service("echo", lambda request: request.text, fee=1)
            reply = await (await world.add_proxy("doctor")).ask(echo, "hello")
    except (DmasError, ImportError) as error:
        return "exchange", None, True, describe(error)
    return "exchange", "works", True, f"a paid exchange on the embedded chain took {reply.exchange.gas:,} gas"
