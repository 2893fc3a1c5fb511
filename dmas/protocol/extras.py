"""Says how to install an optional part when it is missing."""

from collections.abc import Iterator
from contextlib import contextmanager

from dmas.protocol.errors import MissingProgram


@contextmanager
def needing(extra: str) -> Iterator[None]:
    """Wraps the imports that an extra provides."""
    try:
        yield
    except ImportError as error:
        raise MissingProgram(
            f'this needs the {extra!r} extra ({error}). In the project\'s folder, run `pip install ".[{extra}]"`, or '
            f"name it before any command, as in `python run.py --extras {extra} lab`. Then restart a notebook's kernel"
        ) from error
