"""Language models in every role. Needs the `llm` extra."""

from dmas.agents.llm import *  # noqa: F403
