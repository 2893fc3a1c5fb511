"""The records of what happens in a run."""

from dmas.protocol.events import *  # noqa: F403
