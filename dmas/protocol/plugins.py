"""Finds a user's handler, strategy or selector from its name in a file or a flag."""

import pkgutil
import sys
from pathlib import Path
from typing import Any

from dmas.protocol.errors import InputError, describe


def load(spec: str, folder: Path | None = None) -> Any:
    """Import `module:attribute`. The current folder and `folder` are searched after installed packages."""
    if ":" not in spec:
        raise InputError(f"{spec!r} is not of the form module:attribute")
    for place in (folder, Path.cwd()):
        if place is not None and str(place.resolve()) not in sys.path:
            sys.path.append(str(place.resolve()))
    try:
        return pkgutil.resolve_name(spec)
    except Exception as error:  # importing runs the user's module, which may raise anything
        raise InputError(f"cannot import {spec!r}: {describe(error)}") from error
