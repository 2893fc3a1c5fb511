"""Slither finds nothing in the contracts that is not explained beside the code."""

import json
import subprocess

import pytest

from dmas import paths
from dmas.chain import programs
from dmas.chain.compiler import read_sources


@pytest.mark.full
@pytest.mark.needs("node", "slither")
def test_every_finding_is_explained_beside_the_code(tmp_path):
    sources = {name: {"content": text} for name, text in read_sources().items()}
    (request := tmp_path / "input.json").write_text(json.dumps({"language": "Solidity", "sources": sources}))
    command = ["slither", request, "--compile-force-framework", "solc-json", "--solc", programs.solc()]
    done = subprocess.run([*command, "--fail-pedantic"], cwd=paths.CONTRACTS, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert " 0 result(s) found" in done.stderr
