"""How a notebook shows errors: by name and cause, since the workbench's own frames would bury that."""

import sysconfig
import traceback
from asyncio import CancelledError
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from IPython.core.interactiveshell import InteractiveShell
from IPython.display import display

from dmas.protocol.errors import DmasError
from dmas.views.drawing.markup import Html, card, paragraph
from dmas.views.drawing.palette import BAD
from dmas.views.drawing.wording import abridged, in_gwei, printable, words

BRIEF = (DmasError, CancelledError)  # the second is how an interrupt ends a cell that awaits

_LIBRARIES = [Path(__file__).parents[1], *(Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib"))]
_MAX_LINES = 3


@contextmanager
def refused(kind: type[DmasError] = DmasError) -> Iterator[None]:
    """Show the error that the block is meant to raise, with no traceback. If it raises none, that is a failure."""
    try:
        yield
    except kind as error:
        display(Html(error_card(error), printable(words(error))))
    else:
        hint = "If cells were run twice or out of order, restart the kernel and run them from the top."
        raise AssertionError(f"the block was meant to raise {kind.__name__}, and it went through. {hint}")


def error_card(error: BaseException, remark: str = "") -> str:
    """An error's name and cause, and the lines of the user's own functions that led to it."""
    lines = "".join(f"<code>{paragraph(line)}</code>" for line in _own_lines(error))
    return card(BAD, f"✕ {type(error).__name__}", remark, paragraph(abridged(in_gwei(str(error)))) + lines)


def show_briefly(shell: InteractiveShell, *raised: Any, tb_offset: int | None = None) -> None:
    """IPython's handler for a cell that one of `BRIEF` ends. `%tb` still shows the frames."""
    for line in _own_lines(raised[1]):
        raised[1].add_note(line)
    shell.showtraceback(raised, exception_only=True)


def _own_lines(error: BaseException) -> list[str]:
    """The lines of the traceback that are in the user's own functions, innermost last."""
    return [
        f"in {frame.name}, line {frame.lineno}: {frame.line}"
        for frame in traceback.extract_tb(error.__traceback__)
        if frame.line and frame.name != "<module>" and not any(map(Path(frame.filename).is_relative_to, _LIBRARIES))
    ][-_MAX_LINES:]
