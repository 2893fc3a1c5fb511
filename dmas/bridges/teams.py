"""Runs an AutoGen agent or team for one buyer's request.

AutoGen has no public way to list a team's parts, to see why a member's model stopped, or to keep a task from a
termination condition. Every use of its agents' private attributes is in this file.
"""

import asyncio
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import Any

from autogen_agentchat.base import ChatAgent, Team, TerminationCondition
from autogen_agentchat.conditions import TextMentionTermination
from autogen_agentchat.messages import BaseAgentEvent, BaseChatMessage, StopMessage, TextMessage
from autogen_core import CancellationToken
from autogen_core.model_context import ChatCompletionContext
from autogen_core.models import CreateResult
from autogen_core.tools import BaseTool, Workbench

from dmas.bridges import inference
from dmas.protocol.errors import HandlerFailed
from dmas.protocol.replies import Request

Runner = ChatAgent | Team

_PARTS = (ChatAgent, Team, ChatCompletionContext, BaseTool, Workbench, TerminationCondition)


async def run(runner: object, request: Request, token: CancellationToken) -> tuple[list[BaseChatMessage], list[str]]:
    """Gives all that the members said, and the words that end their talk. It needs a task that `token` may cancel."""
    _end_with(token)
    if not isinstance(runner, Runner):
        raise HandlerFailed(f"expected an AutoGen agent or team, and got {type(runner).__name__}")
    earlier = [f"Earlier question: {turn.question}\nEarlier answer: {turn.answer}" for turn in request.context]
    task = [TextMessage(source="user", content=text) for text in (*earlier, request.text)]
    parts = list(_parts(runner, set()))
    for part in parts:
        if isinstance(part, Runner | ChatCompletionContext):
            _claim(part, task, token)
    try:
        result = await runner.run(task=task, cancellation_token=token, output_task_messages=False)
    finally:
        if isinstance(runner, ChatAgent):
            await runner.close()
    said = [each for each in result.messages if isinstance(each, BaseChatMessage) and not isinstance(each, StopMessage)]
    return said, [part._termination_text for part in parts if isinstance(part, TextMentionTermination)]


def _claim(part: Any, task: Sequence[TextMessage], token: CancellationToken) -> None:
    """Refuse a part that has served any handler before. Otherwise mark it, and wrap its model and its condition."""
    if "_dmas_has_served" in vars(part):
        what = f"agent {part.name!r}" if isinstance(part, Runner) else "model_context"
        raise HandlerFailed(f"the AutoGen {what} must be made anew for each request")
    part._dmas_has_served = True
    for name, held in vars(part).items():
        if hasattr(held, "model_info") and isinstance(part, Runner):
            setattr(part, name, _CheckedClient(held, part.name, token))
        elif name == "_termination_condition" and held:
            setattr(part, name, _MembersOnly(held, task))


class _CheckedClient:
    """A member's model client. An agent drops the finish reason, and passes thoughts on as if it had said them."""

    def __init__(self, client: Any, member: str, token: CancellationToken) -> None:
        self._client, self._member, self._token = client, member, token

    def __getattr__(self, name: str) -> Any:
        return getattr(self._client, name)

    async def create(self, *arguments: Any, **options: Any) -> CreateResult:
        _end_with(self._token)
        return await inference.call(self._client, self._member, *arguments, **options)

    async def create_stream(self, *arguments: Any, **options: Any) -> AsyncIterator[CreateResult]:
        """Yield the reply whole: a buyer sees no chunks, and in a stream AutoGen can miss that it was cut off."""
        yield await self.create(*arguments, **options)


class _MembersOnly(TerminationCondition):
    """A team's condition, which the buyer cannot meet: it sees no shared turn, and the request without its text."""

    def __init__(self, condition: TerminationCondition, task: Sequence[TextMessage]) -> None:
        self._condition = condition
        self._earlier, self._request = {message.id for message in task[:-1]}, task[-1].id

    @property
    def terminated(self) -> bool:
        return self._condition.terminated

    async def __call__(self, messages: Sequence[BaseAgentEvent | BaseChatMessage]) -> StopMessage | None:
        blank = TextMessage(source="user", content="")
        seen = [message for message in messages if message.id not in self._earlier]
        return await self._condition([blank if message.id == self._request else message for message in seen])

    async def reset(self) -> None:
        await self._condition.reset()


def _parts(thing: object, seen: set[int]) -> Iterator[object]:
    """The agents, tools, contexts and conditions that `thing` holds, at any depth."""
    if id(thing) in seen:
        return
    seen.add(id(thing))
    if isinstance(thing, _PARTS):
        yield thing
        thing = vars(thing)
    if isinstance(thing, dict | list | tuple):
        for held in thing.values() if isinstance(thing, dict) else thing:
            yield from _parts(held, seen)


def _end_with(token: CancellationToken) -> None:
    """Let `token` cancel the current task, since an assistant waits for ever for a tool that it has cancelled."""
    if task := asyncio.current_task():
        token.link_future(task)
