"""Solidity to a `Build`, through py-solc-x."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import solcx
from solcx.exceptions import SolcError

from dmas import paths
from dmas.chain import programs
from dmas.chain.artifacts import Artifact, Build
from dmas.protocol.errors import InputError

_OUTPUTS = ["abi", "evm.bytecode.object", "evm.deployedBytecode.object", "evm.deployedBytecode.immutableReferences"]
_SETTINGS = {
    "evmVersion": "cancun",
    "optimizer": {"enabled": True, "runs": 1_000},
    "metadata": {"appendCBOR": False},  # so that a changed comment does not change the code
}


def read_sources(files: Iterable[Path] | None = None) -> dict[str, str]:
    """The text of Solidity files, by file name; by default the workbench's own."""
    files = sorted(paths.CONTRACTS.glob("*.sol"), key=str) if files is None else files
    return {file.name: paths.read_file(file).decode("utf-8-sig", errors="replace") for file in files}


def compile_contracts(sources: Mapping[str, str] | None = None) -> Build:
    """Compile `sources`, a text for each file name; by default the workbench's own.

    They can import the workbench's contracts, and a file of the same name replaces ours. Needs Node.js.
    """
    own = read_sources()
    sources = own if sources is None else sources
    request = {
        "language": "Solidity",
        "sources": {name: {"content": text} for name, text in {**own, **sources}.items()},
        "settings": {**_SETTINGS, "outputSelection": {name: {"*": _OUTPUTS} for name in sources}},
    }
    try:
        output = solcx.compile_standard(request, solc_binary=programs.solc())
    except SolcError as error:
        raise InputError(f"the Solidity does not compile:\n{error.message}") from None
    files = output.get("contracts", {}).values()
    artifacts = {name: _artifact(name, compiled) for file in files for name, compiled in file.items()}
    return Build(compiler=f"solc {programs.pinned('solc')['solc']}", contracts=artifacts)


def _artifact(name: str, compiled: Any) -> Artifact:
    deployed = compiled["evm"]["deployedBytecode"]
    return Artifact(
        name=name,
        abi=compiled["abi"],
        bytecode=compiled["evm"]["bytecode"]["object"],
        runtime=deployed["object"],
        immutables=tuple(sorted(at["start"] for uses in deployed["immutableReferences"].values() for at in uses)),
    )
