"""Carries out a plan: each step is an ordinary discovery, which starts once the results that it needs are there."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from dmas.clock import side_by_side
from dmas.discovery.agreement import normalised
from dmas.discovery.plan import filled, needs
from dmas.discovery.search import Discovery
from dmas.discovery.termination import Stop
from dmas.protocol.errors import DmasError
from dmas.protocol.events import Event
from dmas.protocol.replies import Answer, Exchange

Discover = Callable[..., Awaitable[Discovery]]


@dataclass(frozen=True)
class Step:
    """One question of a plan, and what came of it. `question` is what was asked, with earlier results filled in."""

    number: int
    question: str
    needs: tuple[int, ...]  # the numbers of earlier steps
    outcome: Literal["answer", "failed", "skipped"]
    answer: Answer | None = None
    reason: str = ""  # why there is no answer
    error: DmasError | None = field(default=None, repr=False)
    searches: tuple[Discovery, ...] = field(default=(), repr=False)  # two, if it was asked again with quotes

    @property
    def search(self) -> Discovery | None:
        """The discovery that ended the step, unless nobody was asked."""
        return self.searches[-1] if self.searches else None

    @property
    def fee(self) -> int:
        """The wei paid for this step, to routers too."""
        return sum(search.spent for search in self.searches)


@dataclass(frozen=True)
class Solution:
    """A plan that was carried out as far as it could be."""

    question: str
    steps: list[Step]

    @property
    def answer(self) -> Answer | None:
        """The last step's answer, or None."""
        return self.steps[-1].answer

    @property
    def text(self) -> str | None:
        """The text of that answer, or None."""
        return self.answer.text if self.answer else None

    @property
    def spent(self) -> int:
        """Fees paid, in wei, as `Discovery.spent` counts them."""
        return sum(step.fee for step in self.steps)

    @property
    def exchanges(self) -> list[Exchange]:
        """The exchanges of all steps, in the order of the steps."""
        return [exchange for step in self.steps for search in step.searches for exchange in search.exchanges]

    @property
    def events(self) -> list[Event]:
        """The events of all steps, oldest first."""
        events = (event for step in self.steps for search in step.searches for event in search.events)
        return sorted(events, key=lambda event: event.time)


async def carry_out(text: str, plan: Sequence[str], discover: Discover, stop: Stop, **options: Any) -> Solution:
    """Once anybody has been asked, an expected failure ends only its own step, so that what was paid for is kept."""
    tasks: list[asyncio.Task[Step]] = []

    async def run(step: Step) -> Step:
        return await _step(step, [await tasks[number - 1] for number in step.needs], discover, stop, options)

    tasks += [asyncio.create_task(run(Step(at, step, needs(step), "failed"))) for at, step in enumerate(plan, 1)]
    solution = Solution(text, await side_by_side(tasks))
    if not solution.exchanges and (errors := [step.error for step in solution.steps if step.error]):
        raise errors[0]
    return solution


async def _step(step: Step, earlier: list[Step], discover: Discover, stop: Stop, options: Any) -> Step:
    """Ask with the results as they are. If nobody answers, ask again with those of several words in quotes."""
    answers = {each.number: each.answer for each in earlier if each.answer}
    if missing := [number for number in step.needs if number not in answers]:
        return replace(step, outcome="skipped", reason=f"step {missing[0]} has no answer")
    try:
        for question in dict.fromkeys(filled(step.question, answers, quoted=quoted) for quoted in (False, True)):
            step = replace(step, question=question)
            found = await discover(question, stop=stop, **options)
            step = replace(step, searches=(*step.searches, found))
            if answer := found.consensus if stop.consensus else _commonest(found):
                return replace(step, outcome="answer", answer=answer)
            if found.answers:
                return replace(step, reason="too few answers agree")
    except DmasError as error:
        return replace(step, reason=str(error), error=error)
    return replace(step, reason=why_unanswered(found))


def _commonest(found: Discovery) -> Answer | None:
    """The result that most agents gave. A tie goes to the agent that was asked first, and not to the quickest."""
    places = {exchange.id: place for place, exchange in enumerate(found.exchanges)}
    votes = Counter(result for result, _ in {(normalised(answer), answer.did) for answer in found.answers})
    return min(found.answers, key=lambda a: (-votes[normalised(a)], places[a.exchange.id]), default=None)


def why_unanswered(found: Discovery) -> str:
    """Why a search has no answer, in words."""
    if found.reason.startswith("limit"):  # it names the bound on strangers, and how to raise it
        return found.reason
    if errors := [exchange.error for exchange in found.exchanges if exchange.error]:
        return str(errors[0])
    return "no agent that was asked gave an answer" if found.exchanges else "no agent matches the question"
