"""The `dmas` command. Each module here adds its commands to `app`, and imports heavy things only when they run."""

import os
import sys


def main() -> None:
    """Exit with 0 when done, 1 for no answer or a failed check, and 2 for bad input. Never with a traceback."""
    try:
        _run()
    except KeyboardInterrupt:  # during the imports, which is why they are not at the top; later, Typer does the same
        sys.exit(130)


def _run() -> None:
    import importlib
    import pkgutil
    import traceback
    from pathlib import Path

    from dmas.cli.common import app, complain, note
    from dmas.protocol.errors import DmasError, InputError, NodeUnreachable

    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="dmas")
    except (DmasError, OSError) as error:
        complain(error)
        sys.exit(2 if isinstance(error, InputError | NodeUnreachable | OSError) else 1)
    except Exception as error:  # from the user's own strategy or selector, or a bug of ours
        if os.environ.get("DMAS_DEBUG"):
            raise
        place = traceback.extract_tb(error.__traceback__)[-1]
        complain(error)
        note(f"Raised in {Path(place.filename).name}, line {place.lineno}. Set DMAS_DEBUG=1 to see the whole stack.")
        sys.exit(2)
