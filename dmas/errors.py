"""Every expected failure, by name."""

from dmas.protocol.errors import *  # noqa: F403
