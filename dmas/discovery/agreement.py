"""Stopping when answers agree, for questions whose answers nobody can check. This goes beyond the paper."""

import asyncio
import json
import re
import unicodedata
from collections.abc import Awaitable, Callable
from decimal import Decimal
from weakref import WeakKeyDictionary

from dmas.clock import resolved
from dmas.discovery.termination import Progress, Stop
from dmas.protocol.errors import InputError
from dmas.protocol.replies import Answer

Same = Callable[[Answer, Answer], bool | Awaitable[bool]]


def result_of(answer: Answer) -> tuple[str, str]:
    """The answer's `value` as text, or else the answer's own text, and its unit if it has one."""
    value = answer.value
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, sort_keys=True)
    unit = answer.data.get("unit") if isinstance(answer.data, dict) and "value" in answer.data else None
    return text, unit if isinstance(unit, str) else ""


def normalised(answer: Answer) -> tuple[str | Decimal, ...]:
    """Its result, without regard to letter case, spacing, a full stop at the end or how a number is written."""
    text = unicodedata.normalize("NFKC", " ".join(result_of(answer))).casefold()
    words = text.strip().removesuffix(".").split()
    return tuple(Decimal(word) if re.fullmatch(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?", word) else word for word in words)


def agreement(n: int = 2, same: Same | None = None) -> Stop:
    """Stop once the answers of `n` agents agree. The search's `consensus` is then the first of them.

    `same` is a plain or async function of two answers. By default their results are compared, after normalising.
    """
    if not isinstance(n, int) or isinstance(n, bool) or n < 1:
        raise InputError(f"agreement takes a whole number of agents, 1 or more, not {n!r}")
    if same is not None and not callable(same):
        raise InputError(f"`same` is a function of two answers, not {same!r}")
    agree = same or (lambda first, second: normalised(first) == normalised(second))
    searches: WeakKeyDictionary[Progress, tuple[asyncio.Lock, list[list[Answer]]]] = WeakKeyDictionary()

    async def place(answer: Answer, groups: list[list[Answer]]) -> None:
        """Put it in the first group with all of whose members it agrees, or else in a new one."""
        for group in groups:
            if all([await resolved(agree(member, answer)) for member in group]):
                return group.append(answer)
        groups.append([answer])

    async def consensus(run: Progress) -> Answer | None:
        lock, groups = searches.setdefault(run, (asyncio.Lock(), []))
        async with lock:
            while (placed := sum(map(len, groups))) < len(run.answers):
                await place(run.answers[placed], groups)
        votes = [len({answer.did for answer in group}) for group in groups]  # an agent cannot second itself
        most = max(votes, default=0)
        return groups[votes.index(most)][0] if most >= n and votes.count(most) == 1 else None

    async def agreed(run: Progress) -> bool:
        return await consensus(run) is not None

    return Stop(agreed, f"agreement({n})", consensus=consensus)
