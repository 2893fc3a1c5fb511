"""What a run takes from outside its function: files, listings of folders, and environment variables.

A study's child process notes each as "KIND NAME" with a digest. A kept run is reused only while all of them still hold.
"""

import ast
import functools
import hashlib
import json
import os
import re
import site
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from contextvars import ContextVar
from importlib.util import source_from_cache
from pathlib import Path
from types import ModuleType
from typing import Any

from dmas.paths import DATA
from dmas.protocol.errors import InputError

_STANDARD = Path(os.__file__).parent
_LIBRARIES = [_STANDARD, *site.getsitepackages(), site.getusersitepackages(), "/proc", "/sys", "/etc", "/usr/share"]
_WORKBENCH = [Path(__file__).parents[1], *(DATA / name for name in ("specialists", "agents.csv", "requests.csv"))]
_NOT_THE_USERS = (*(f"{place}{os.sep}" for place in _LIBRARIES + _WORKBENCH), "<frozen")
# Python also looks for its build's files, and for its library as a zip file.
_NOT_THE_USERS += (f"{Path(sys.executable).resolve().parent}{os.sep}Modules", str(_STANDARD.with_name("python3")))
_EVENTS = {"open": "file", "os.listdir": "folder", "os.scandir": "folder", "path": "path", "variable": "variable"}
_EVENTS |= {"os.mkdir": "", "os.rename": ""}  # these only write
_PASSING_ON = {__name__, "os", "collections.abc", "genericpath", "glob", "pathlib", "pathlib._local"}
_MODEL_SETTINGS = ("OPENAI_BASE_URL", "OPENAI_MODEL")  # libraries read these on the user's behalf
_CHANGES = r"(?:\[.*\])? *(?::[^=\n]*)?[-+*/|]?=(?!=)|\.(?:add|append|extend|pop|setdefault|update)\("

_HOME = f"{Path.cwd()}{os.sep}"  # names are relative to it, so that a project's folder can be moved
_busy = ContextVar("dmas noting an input", default=False)
_seen: dict[str, str] = {}  # by all runs of this process, as a later one may use what an earlier one loaded
_written: set[Path] = set()


def digest(key: str) -> str:
    """What an input holds now. It is empty for one that is missing."""
    kind, _, name = key.partition(" ")
    with suppress(OSError, KeyError, ValueError):
        if kind == "variable":
            return _slow_digest(os.environ[name])
        if kind == "folder":
            entries = {entry.name for entry in Path(name).iterdir()} - {"__pycache__", ".ipynb_checkpoints"}
            return hashlib.sha256(ascii(sorted(entries)).encode()).hexdigest()
        status = Path(name).stat()
        if kind == "file" and Path(name).is_file():
            return _file_digest(Path(name).absolute(), status.st_mtime_ns, status.st_size)
        return "exists"
    return ""


def listen() -> None:
    """Note this process's inputs from now on. Python announces most of them, and the others are wrapped to do so."""

    def announcing(function: Callable[..., Any], event: str) -> Callable[..., Any]:
        def announced(*given: Any, **named: Any) -> Any:
            _hear(event, given)
            return function(*given, **named)

        return announced

    sys.addaudithook(_hear)
    for owner, name in [(os, "stat"), (os.path, "exists"), (os.path, "isfile"), (type(os.environ), "__getitem__")]:
        setattr(owner, name, announcing(getattr(owner, name), "variable" if name == "__getitem__" else "path"))


def noted() -> dict[str, str]:
    """The inputs so far. What this process wrote itself is an output."""
    paths = {key: Path(_HOME, key.partition(" ")[2]) for key in list(_seen)}
    return {key: _seen[key] for key, path in paths.items() if _written.isdisjoint([path, *path.parents])}


def watch_kernel(shell: Any) -> None:
    """Have a sweep's kernel write its inputs to `inputs.json` beside the run's folder, after each cell.

    What is in that folder is left out: the sweep put it there, and the run's key covers it.
    """

    def report(result: object) -> None:
        outside = {k: was for k, was in noted().items() if k.startswith("variable") or Path(k.split(" ", 1)[1]).anchor}
        Path(_HOME).with_name("inputs.json").write_text(json.dumps(outside))

    listen()
    shell.events.register("post_run_cell", report)


def users_modules() -> dict[str, ModuleType]:
    """Those that this process has imported, by their files."""
    files = {str(getattr(module, "__dict__", {}).get("__file__")): module for module in list(sys.modules.values())}
    return {file: m for file, m in files.items() if file.endswith(".py") and not file.startswith(_NOT_THE_USERS)}


def require_as_written(keys: Iterable[str]) -> None:
    """Refuse a module among these inputs that has another constant here than in its file, which is what runs import."""
    files = {str(Path(key.removeprefix("file ")).absolute()) for key in keys if re.fullmatch(r"file .*\.py", key)}
    for file, module in users_modules().items() if files else ():
        source = Path(file).read_text(errors="replace") if file in files and module.__name__ != "__main__" else ""
        for statement in ast.parse(source.lstrip("\ufeff")).body:
            match statement:
                case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
                    with suppress(ValueError, TypeError):  # it is no literal
                        written = ast.literal_eval(value)
                        constant = len(re.findall(rf"^\s*{name}(?:{_CHANGES})", source, re.MULTILINE)) == 1
                        if constant and written not in (None, [], {}) and vars(module).get(name, written) != written:
                            raise InputError(
                                f"{module.__name__}.{name} has another value here than in its file, which the runs "
                                "import; reload the module, and use the grid to vary the value"
                            )


def _hear(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _EVENTS and arguments and not _busy.get() and not isinstance(arguments[0], int):
        token = _busy.set(True)
        with suppress(TypeError, ValueError, OSError):  # the call itself will complain
            _note(event, arguments)
        _busy.reset(token)


def _note(event: str, arguments: tuple[Any, ...]) -> None:
    caller = sys._getframe()
    while caller.f_back and caller.f_globals.get("__name__") in _PASSING_ON:
        caller = caller.f_back
    if event == "variable":
        name = arguments[1]
        by_the_user = not caller.f_code.co_filename.startswith(_NOT_THE_USERS) and not name.endswith("_API_KEY")
        if by_the_user or name in _MODEL_SETTINGS:
            _seen.setdefault(f"variable {name}", digest(f"variable {name}"))
        return
    path = Path(os.fsdecode(arguments[event == "os.rename"] or ".")).absolute()
    if not _EVENTS[event] or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)):
        _written.update([] if path.is_dir() else [path])
    elif event == "open" or not str(caller.f_globals.get("__name__")).startswith(("importlib", "linecache")):
        name = source_from_cache(str(path)) if path.suffix == ".pyc" else str(path)
        key = f"{_EVENTS[event]} {'.' if path == Path(_HOME) else name.removeprefix(_HOME)}"
        imported = name.endswith(".py") and key in _seen  # a module is read only once
        if not (name + os.sep).startswith(_NOT_THE_USERS) and path.name != "__pycache__" and not imported:
            _seen[key] = digest(f"{_EVENTS[event]} {name}")


@functools.cache
def _file_digest(file: Path, changed: int, size: int) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


@functools.cache
def _slow_digest(value: str) -> str:
    """A variable may hold a password."""
    return hashlib.scrypt(os.fsencode(value), salt=b"dmas variable", n=2**14, r=8, p=1, dklen=16).hex()
