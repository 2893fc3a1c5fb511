"""What a handler is given, and the three things it can reply."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Turn:
    """One earlier question and its answer."""

    question: str
    answer: str


@dataclass(frozen=True)
class Request:
    """What a handler is asked."""

    text: str
    context: tuple[Turn, ...] = ()


@dataclass(frozen=True)
class Decline:
    """The request is not this agent's to answer."""

    reason: str
