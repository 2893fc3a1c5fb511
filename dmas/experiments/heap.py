"""Keeps what a process held before a measurement out of it."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def heap_set_aside() -> Iterator[None]:
    """The garbage collector stays on, but walks only what is made inside the block.

    Otherwise a full collection also walks the notebook's libraries and the set-up, and stops every agent meanwhile.
    """
    gc.collect()
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
