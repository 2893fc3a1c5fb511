"""The ways in: run.py, the pins, and a wheel outside the checkout."""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).resolve().parents[2]


def example():
    """The README's Python example, as a script."""
    code = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(encoding="utf-8"), re.S)[1]
    body = "".join(f"    {line}\n" for line in code.splitlines())
    return f"import asyncio\nasync def main():\n{body}    print(reply.text, len(found.answers))\nasyncio.run(main())"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """Runs Python on a wheel's copy of the package, from an empty folder."""
    folder = tmp_path_factory.mktemp("outside the checkout")
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder], cwd=ROOT, check=True)
    [wheel] = folder.glob("*.whl")
    install = [
        "pip",
        "install",
        "--python",
        sys.executable,
        "--no-deps",
        "--offline",
        "--target",
        folder / "site",
        wheel,
    ]
    subprocess.run([sys.executable, "-m", "uv", *install], check=True)

    def python(*arguments):
        environment = os.environ | {"PYTHONPATH": str(folder / "site")}
        done = subprocess.run([sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    assert python("-c", "import dmas.paths; print(dmas.paths.ROOT)").startswith(str(folder.resolve()))
    return python


@pytest.mark.parametrize("chain", ["embedded", pytest.param("anvil", marks=pytest.mark.needs("npm"))])
def test_the_readmes_example_runs_from_a_wheel(installed, chain):
    assert 'chain="embedded"' in example()
    assert installed("-c", example().replace('chain="embedded"', f'chain="{chain}"')) == "HELLO 1\n"


def test_a_wheel_carries_the_course(installed):
    assert "8.04672 km" in installed("-m", "dmas", "ask", "Convert 5 miles to kilometers")
    copy = "from dmas.cli.lab import *; copy_course(Path('c')); print(*(p.name for p in Path('c').glob('*/*')))"
    assert {"00_tour.ipynb", "Payment.sol", "package.json", "agents.csv"} <= set(installed("-c", copy).split())


def test_the_pins_cover_the_dependencies():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    wanted = {
        "requirements.lock": project["project"]["dependencies"],
        "locks/dev.lock": project["dependency-groups"]["dev"],
        **{f"locks/{extra}.lock": needs for extra, needs in project["project"]["optional-dependencies"].items()},
    }
    everything = (ROOT / "locks/dev.lock").read_text()
    for lock, requirements in wanted.items():
        pins = re.findall(r"^([\w.-]+)==(\S+)", (ROOT / lock).read_text(), re.M)
        assert all(f"{name}=={version}" in everything for name, version in pins), "run locks/update.sh"
        for requirement in map(Requirement, requirements):
            versions = [version for name, version in pins if name == requirement.name]
            assert any(requirement.specifier.contains(v, prereleases=True) for v in versions), f"{lock}: {requirement}"


def test_run_py_needs_only_the_standard_library_and_names_a_bad_extra():
    done = subprocess.run([sys.executable, "-S", ROOT / "run.py", "--extras", "magic"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (2, "--extras takes one or more of llm,embeddings.\n")
