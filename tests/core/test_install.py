"""The ways in: a wheel and a git URL outside the checkout, run.py, and the pins."""

import json
import os
import re
import secrets
import ssl
import subprocess
import sys
import threading
import tomllib
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psutil
import pytest
import requests
import trustme
from packaging.requirements import Requirement

from dmas import paths
from dmas.cli.lab import TOUR
from run import uv_variables
from tests.course.lab import address_of

ROOT = paths.ROOT
PYTHONS = ["3.11", "3.12", "3.13"]
SYSTEMS = {  # by uv's name: the locks to check, each with its oldest macOS. dev.lock holds every pin.
    "x86_64-pc-windows-msvc": {"locks/dev.lock": ""},
    "x86_64-manylinux_2_28": {"locks/dev.lock": ""},
    "x86_64-apple-darwin": {"locks/dev.lock": "13.0", "requirements.lock": "12.0"},
    "aarch64-apple-darwin": {"locks/dev.lock": "14.0", "requirements.lock": "12.0"},
}
BUY_OVER_MCP = """
import asyncio, sys, dmas.a2a, mcp

async def buy():
    async with mcp.Client(mcp.StdioServerParameters(command=sys.argv[1], args=sys.argv[2:])) as client:
        print((await client.call_tool("discover", {"text": "Convert 5 miles to kilometers"})).content[0].text)

asyncio.run(buy())
"""


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace", **options)
    assert done.returncode == 0, f"{command}\n{done.stdout}\n{done.stderr}"
    return done.stdout


@cache
def index_settings():
    return uv_variables(sys.executable)


def uv(*arguments, **variables):
    return run(sys.executable, "-m", "uv", *arguments, env=index_settings() | variables)


class Laptop:
    """A new environment that holds the package and its base dependencies only, and an empty folder to work in."""

    def __init__(self, home, package):
        self.folder, environment = home / "my work", home / "my python"
        self.programs = environment / ("Scripts" if os.name == "nt" else "bin")
        self.package = package
        self.folder.mkdir()
        uv("venv", "--python", sys.executable, environment)
        uv("pip", "install", "--python", environment, "--constraints", (ROOT / "requirements.lock").as_uri(), package)
        self.variables = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")} | {
            "PATH": os.pathsep.join([str(self.programs), os.environ["PATH"]]),
            **{f"JUPYTER_{kind}_DIR": str(home / "jupyter" / kind.lower()) for kind in ("CONFIG", "DATA", "RUNTIME")},
        }

    def run(self, program, *arguments, folder="."):
        return run(self.programs / program, *arguments, cwd=self.folder / folder, env=self.variables)

    @contextmanager
    def lab(self, folder="."):
        """`dmas lab`, until the block ends. Gives a function that asks its server for a path."""
        token, home = secrets.token_hex(), self.folder.parent / "jupyter"
        home.mkdir(exist_ok=True)
        command = [self.programs / "dmas", "lab", "--no-browser", "--ip=127.0.0.1", "--port=0"]
        options = {"cwd": self.folder / folder, "env": self.variables | {"JUPYTER_TOKEN": token}}
        with (home / "lab.log").open("wb") as output, requests.Session() as session:
            server = psutil.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, **options)
            session.trust_env, session.headers["Authorization"] = False, f"token {token}"
            try:
                url = address_of(server, home)["url"]
                yield lambda path: session.get(url + path)
            finally:
                if server.poll() is None:
                    for process in [*server.children(recursive=True), server]:
                        process.terminate()
                server.wait()

    def answers(self):
        where = self.run("python", "-c", "import dmas.paths; print(dmas.paths.ROOT)")
        assert Path(where.strip()).is_relative_to(self.programs.parent.resolve())
        assert "units: 5 mi = 8.04672 km" in self.run("dmas", "ask", "Convert 5 miles to kilometers")

    def opens_the_course(self):
        with self.lab() as get:
            assert TOUR in get("").url
            assert get(f"api/contents/{TOUR}").json()["type"] == "notebook"
            notices = get("lab/api/settings/@jupyterlab/apputils-extension:notification").json()
            assert notices["schema"]["properties"]["fetchNews"]["default"] == "false"  # or it opens with a question
        course = self.folder / "dmas-course"
        for pattern in (
            "notebooks/*.ipynb",
            "notebooks/*/*.sol",
            "contracts/*.*",
            "data/*.*",
            "data/specialists/**/*.py",
        ):
            assert {file.name for file in course.glob(pattern)} == {file.name for file in ROOT.glob(pattern)}

    def runs_the_tour(self):
        course = self.folder / "dmas-course"
        self.run("papermill", course / TOUR, self.folder / "ran.ipynb", folder="dmas-course/notebooks")
        cells = json.loads((self.folder / "ran.ipynb").read_bytes())["cells"]
        assert "Answer(text=" in json.dumps([cell.get("outputs") for cell in cells])

    def takes_the_extras(self):
        gateway = [self.programs / "dmas", "gateway", "mcp", "--budget", str(10**17)]
        refused = subprocess.run(gateway, capture_output=True, text=True, cwd=self.folder, env=self.variables)
        assert refused.returncode == 2 and "pip install" in refused.stderr and "[mcp]" in refused.stderr

        source = self.package.as_uri() if isinstance(self.package, Path) else self.package
        pins = ["--constraints", (ROOT / "locks/dev.lock").as_uri()]
        uv("pip", "install", "--python", self.programs.parent, *pins, f"dmas-workbench[mcp,a2a] @ {source}")
        assert "8.04672 km" in self.run("python", "-c", BUY_OVER_MCP, *gateway)


@pytest.fixture(scope="module")
def from_wheel(tmp_path_factory):
    home = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", home, cwd=ROOT)
    return Laptop(home, *home.glob("*.whl"))


def test_a_wheel_answers_opens_the_course_and_holds_its_benchmarks_and_specialists(from_wheel):
    """One test, so that parallel workers do not each install the wheel."""
    from_wheel.answers()
    from_wheel.opens_the_course()
    from_wheel.run("python", "-c", "import dmas.cli.bench; from dmas.catalog.specialists.conversions import units")
    benchmarks = {file.relative_to(ROOT).as_posix() for file in ROOT.glob("benchmarks/**/*.*") if file.suffix != ".pyc"}
    with zipfile.ZipFile(from_wheel.package) as wheel:
        assert {f"dmas/bundled/{name}" for name in benchmarks} <= set(wheel.namelist())


@pytest.mark.full
def test_a_wheel_runs_the_tour_and_a_second_lab_keeps_a_students_work(from_wheel):
    from_wheel.opens_the_course()
    from_wheel.runs_the_tour()

    course = from_wheel.folder / "dmas-course"
    edited, added, lost = course / TOUR, course / "notebooks/mine.ipynb", course / "data/agents.csv"
    for file in (edited, added):
        file.write_text("my answers")
    lost.unlink()
    with from_wheel.lab("dmas-course/notebooks") as get:
        assert get("files/notebooks/mine.ipynb").text == "my answers"
    assert edited.read_text() == "my answers"
    assert lost.read_bytes() == (paths.DATA / "agents.csv").read_bytes()
    assert not list(course.rglob("dmas-course"))


@pytest.mark.full
@pytest.mark.needs("npm")
def test_a_wheel_starts_anvil(from_wheel):
    assert "391" in from_wheel.run("dmas", "ask", "What is 17 times 23?", "--chain", "anvil")


@pytest.mark.full
@pytest.mark.needs("git")
def test_a_git_url_does_the_main_job(tmp_path):
    """The repository is made here, so that it holds changes that are not committed yet."""
    run("git", "init", "--bare", repository := tmp_path / "workbench.git")
    settings = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for step in (["add", "--all"], ["commit", "--no-verify", "--message", "The working tree"]):
        run("git", "--git-dir", repository, "--work-tree", ROOT, *settings, *step, cwd=ROOT)
    laptop = Laptop(tmp_path, f"git+{repository.as_uri()}")
    laptop.answers()
    laptop.opens_the_course()
    laptop.runs_the_tour()
    laptop.takes_the_extras()


@pytest.mark.full
def test_a_wheel_takes_the_extras(from_wheel, tmp_path):
    Laptop(tmp_path, from_wheel.package).takes_the_extras()


@pytest.mark.full
@pytest.mark.parametrize("system", SYSTEMS)
def test_every_pin_has_a_wheel(system, tmp_path):
    """Nothing is installed. Where this fails, hold the package back for that system in pyproject.toml."""
    dry_run = ["pip", "install", "--dry-run", "--no-deps", "--only-binary=:all:", "--python", sys.executable]

    def check(python):
        target = ["--target", tmp_path / python, "--python-platform", system, "--python-version", python]
        for lock, macos in SYSTEMS[system].items():
            uv(*dry_run, *target, "--requirements", ROOT / lock, MACOSX_DEPLOYMENT_TARGET=macos)

    with ThreadPoolExecutor() as pool:  # the time goes in waiting for the index
        list(pool.map(check, PYTHONS))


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
    assert (done.returncode, done.stderr) == (2, "--extras takes one or more of llm,embeddings,mcp,a2a.\n")


@pytest.fixture
def mirror(tmp_path):
    """A package index on HTTPS, under an authority that no system knows. Gives its URL, and that authority's file."""
    (project := tmp_path / "simple/mirrored").mkdir(parents=True)
    with zipfile.ZipFile(project / "mirrored-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("mirrored-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: mirrored\nVersion: 1\n")
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"https://127.0.0.1:{server.server_port}/simple", tmp_path / "authority.pem"
        server.shutdown()


@pytest.mark.needs(module="pip")
def test_the_set_up_uses_the_mirror_and_the_certificate_that_pip_has(mirror, tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(name)
    settings = "[install]\nindex-url = {}\ncert = {}\n[global]\nindex-url = file:///overridden\n".format(*mirror)
    (tmp_path / "pip.conf").write_text(settings + "extra-index-url =\nfind-links =\n")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    resolve = [
        sys.executable,
        "-m",
        "uv",
        "pip",
        "compile",
        "--no-cache",
        "--no-config",
        "--python",
        sys.executable,
        "-",
    ]
    assert "mirrored==1" in run(*resolve, input="mirrored", env=uv_variables(sys.executable))
