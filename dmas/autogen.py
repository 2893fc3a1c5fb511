"""AutoGen agents as sellers and as buyers."""

from dmas.agents.autogen import *  # noqa: F403
