"""Finds a user's handler, strategy or selector from its name in a file or a flag."""

import filecmp
import importlib.util
import inspect
import pkgutil
import sys
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

from dmas.protocol.errors import InputError, describe
from dmas.protocol.extras import needing


def load(what: str, spec: str, arguments: Sequence[str], folder: Path | None = None) -> Any:
    """Import `module:attribute`, which must be a function of `arguments`.

    `folder` and the current folder are searched after installed packages.
    """
    loaded = _resolve(spec, folder)
    if not callable(loaded) or isinstance(loaded, type):
        problem = "is not a function or an instance that can be called"
    elif not _takes(loaded, arguments):
        problem = f"must take the arguments ({', '.join(arguments)})"
    else:
        return loaded
    if what == "handler" and "autogen_agentchat" in sys.modules:
        problem += "; for AutoGen, name the result of dmas.autogen.handler(make), where make() builds the agent"
    raise InputError(f"the {what} {spec!r} {problem}")


def _resolve(spec: str, folder: Path | None) -> Any:
    module, colon, attribute = spec.rpartition(":")
    if not colon:
        raise InputError(f"{spec!r} is not of the form module:attribute, such as mine:shout for `def shout` in mine.py")
    if (file := PureWindowsPath(module)).suffix == ".py" or file.name != module:  # it takes either kind of slash
        raise InputError(f"{spec!r} names a file; write {file.stem}:{attribute} and run the command in its folder")
    places = [place.resolve() for place in (folder, Path.cwd()) if place]
    sys.path += [place for place in dict.fromkeys(map(str, places)) if place not in sys.path]
    _refuse_hidden(module.partition(".")[0], places)
    try:
        return pkgutil.resolve_name(spec)
    except SystemExit:
        raise InputError(f'importing {module!r} exits; put its script under `if __name__ == "__main__":`') from None
    except Exception as error:  # importing runs the user's module, which may raise anything
        if isinstance(error, ModuleNotFoundError) and error.name in ("autogen_ext", "openai"):
            with needing("llm"):
                raise
        raise InputError(f"cannot import {spec!r}: {describe(error)}") from error


def _takes(function: Any, arguments: Sequence[str]) -> bool:
    try:
        inspect.signature(function, follow_wrapped=False).bind(*arguments)  # a decorator may supply some
    except (TypeError, ValueError) as error:
        return isinstance(error, ValueError)  # a compiled function may not say what it takes
    return True


def _refuse_hidden(module: str, places: list[Path]) -> None:
    """Python would import its own `select` or `test`, and never look at the user's file of that name."""
    own = [file for place in places if (file := place / f"{module}.py").is_file()]
    if own and module.isidentifier() and module != "__main__" and (found := importlib.util.find_spec(module)):
        origin = Path(found.origin or "")
        if not (origin.is_file() and any(filecmp.cmp(origin, file) for file in own)):
            raise InputError(f"Python has another module named {module!r}, which hides {own[0]}; rename your file")
