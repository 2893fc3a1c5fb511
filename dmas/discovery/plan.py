"""A plan: numbered questions, in which `{1}` stands for the result of the first. The last one gives the answer."""

import re
from collections.abc import Awaitable, Callable, Mapping, Sequence

from dmas.discovery.agreement import result_of
from dmas.protocol.errors import InputError, TooLarge
from dmas.protocol.limits import MAX_BODY_BYTES, MAX_STEPS
from dmas.protocol.replies import Answer

Planner = Callable[[str], Sequence[str] | Awaitable[Sequence[str]]]
"""Given a question, returns its steps, such as `["the mean of 60 and 80", "Convert {1} F to C"]`."""

_LITERAL = r"write \{ or \} for a brace that is part of the text"
_BRACED = re.compile(r"(\\[{}]|\{[0-9]{1,9}\}|[{}])")  # a literal brace, a step's number, or a stray brace
_POWER = re.compile(r"\s*(?:[\^²³!]|\*\*|(?:squared|cubed|raised|to the|factorial)\b)", re.IGNORECASE)


def braces(text: str) -> list[str]:
    """The default planner. What stands in braces is a step of its own, and comes before the step around it."""
    steps: list[str] = []
    unclosed: list[list[str]] = [[]]
    for token in re.split(r"(\\[{}]|[{}])", text):
        if token == "{":
            unclosed.append([])
        elif token != "}":
            unclosed[-1].append(token)
        elif len(unclosed) == 1:
            raise InputError(f"the braces are unbalanced: a }} closes nothing; {_LITERAL}")
        else:
            steps.append("".join(unclosed.pop()).strip())
            unclosed[-1].append(f"{{{len(steps)}}}")
    if len(unclosed) > 1:
        raise InputError(f"the braces are unbalanced: a {{ is never closed; {_LITERAL}")
    last = "".join(unclosed[0]).strip()
    return steps if steps and last == f"{{{len(steps)}}}" else [*steps, last]


def read_plan(steps: object) -> list[str]:
    """Check what a planner gave."""
    if not (isinstance(steps, list | tuple) and steps and all(isinstance(step, str) for step in steps)):
        raise InputError('a planner returns a list of questions, such as ["2 + 3", "{1} in binary"]')
    if len(steps) > MAX_STEPS:
        raise TooLarge(f"the plan has {len(steps):,} steps; the limit is {MAX_STEPS}")
    for number, step in enumerate(steps, 1):
        if not step.strip():
            raise InputError(f"step {number} of the plan is empty")
        if {"{", "}"} & set(_BRACED.findall(step)):
            raise InputError(f"step {number} has a brace around no step's number; {_LITERAL}")
        if wrong := [needed for needed in needs(step) if not 1 <= needed < number]:
            raise InputError(f"step {number} needs {{{wrong[0]}}}, which is no earlier step; a plan may have no cycle")
    return list(steps)


def needs(step: str) -> tuple[int, ...]:
    """The numbers of the steps whose results this one uses."""
    return tuple(dict.fromkeys(int(part[1:-1]) for part in _BRACED.findall(step) if part.startswith("{")))


def filled(step: str, answers: Mapping[int, Answer], *, quoted: bool = False) -> str:
    """The question to ask, with the results of those answers in it. A result is never searched for braces."""
    parts, pieces = ["", *filter(None, _BRACED.split(step)), ""], []
    for before, part, after in zip(parts, parts[1:], parts[2:], strict=False):
        if part.startswith("{"):
            pieces.append(_written(answers[int(part[1:-1])], before, after, quoted))
        else:
            pieces.append(part[1] if part in (r"\{", r"\}") else part)
    if sum(map(len, pieces)) > MAX_BODY_BYTES:
        raise TooLarge(f"with its results filled in, the step passes {MAX_BODY_BYTES:,} bytes")
    return "".join(pieces)


def _written(answer: Answer, before: str, after: str, quoted: bool) -> str:
    """A result with its unit, unless the words `after` it begin with that unit."""
    value, unit = result_of(answer)
    if quoted and isinstance(answer.value, str) and not unit and len(value.split()) > 1:
        return f"“{value}”"
    if unit and not re.match(rf"\s*{re.escape(unit)}(?![\w/^])", after):
        value = f"{value} {unit}"
    is_compound = value.startswith("-") or unit  # the square of -2 is not -2^2, nor is that of 5 m "5 m squared"
    is_factor = value.startswith("-") and re.match(r"[\w)}]", before[-1:])  # 3{1} with -2 is no subtraction
    return f"({value})" if is_factor or (is_compound and _POWER.match(after)) else value
