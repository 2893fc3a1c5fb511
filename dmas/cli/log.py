"""A server's log, which holds no request and no secret unless DMAS_DEBUG asks for whole tracebacks."""

import logging
import os
import traceback

from dmas.cli.common import printable
from dmas.protocol.errors import ModelFailed


class _Discreet(logging.Formatter):
    """Says where an error was raised and of what type, but not its message, which may quote a request or a secret."""

    def format(self, record: logging.LogRecord) -> str:
        line = f"{self.formatTime(record)} {' '.join(record.getMessage().split())}"
        if record.exc_info and (error := record.exc_info[1]):
            line += f": {type(error).__name__}{_detail(error)}"
        return printable(line)


def start() -> None:
    """Write the workbench's log to standard error."""
    handler, log = logging.StreamHandler(), logging.getLogger("dmas")
    handler.setFormatter(_Discreet())
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False  # a handler's module may have set up logging that prints whole tracebacks


def _detail(error: BaseException) -> str:
    if os.environ.get("DMAS_DEBUG"):
        return "\n" + "".join(traceback.format_exception(error)).rstrip()
    if isinstance(error, ModelFailed):  # our own wording, which leaves out what the endpoint said
        return f": {' '.join(str(error).split())}"
    places = [f" at {frame.filename}:{frame.lineno}" for frame in traceback.extract_tb(error.__traceback__)]
    return f"{''.join(places[-1:])} (DMAS_DEBUG=1 logs the message and the stack)"
