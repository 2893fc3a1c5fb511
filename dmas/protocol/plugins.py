"""Finds a user's handler, strategy or selector from its name in a file or a flag."""

import filecmp
import importlib.util
import pkgutil
import sys
from pathlib import Path, PureWindowsPath
from typing import Any

from dmas.protocol.errors import InputError, describe


def load(spec: str, folder: Path | None = None) -> Any:
    """Import `module:attribute`. The current folder and `folder` are searched after installed packages."""
    module, colon, attribute = spec.rpartition(":")
    if not colon:
        raise InputError(f"{spec!r} is not of the form module:attribute")
    if (file := PureWindowsPath(module)).suffix == ".py" or file.name != module:  # it takes either kind of slash
        raise InputError(f"{spec!r} names a file; write {file.stem}:{attribute} and run the command in its folder")
    places = [place.resolve() for place in (folder, Path.cwd()) if place]
    sys.path += [place for place in dict.fromkeys(map(str, places)) if place not in sys.path]
    _refuse_hidden(module.partition(".")[0], places)
    try:
        return pkgutil.resolve_name(spec)
    except Exception as error:  # importing runs the user's module, which may raise anything
        raise InputError(f"cannot import {spec!r}: {describe(error)}") from error


def _refuse_hidden(module: str, places: list[Path]) -> None:
    """Python would import its own `select` or `test`, and never look at the user's file of that name."""
    own = [file for place in places if (file := place / f"{module}.py").is_file()]
    if own and module.isidentifier() and module != "__main__" and (found := importlib.util.find_spec(module)):
        origin = Path(found.origin or "")
        if not (origin.is_file() and any(filecmp.cmp(origin, file) for file in own)):
            raise InputError(f"Python has another module named {module!r}, which hides {own[0]}; rename your file")
