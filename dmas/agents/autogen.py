"""AutoGen on both sides of the protocol: an agent or a team as a handler, a proxy agent as a tool or a chat agent."""

import asyncio
import inspect
import re
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Any
from weakref import WeakSet

from autogen_agentchat.agents import BaseChatAgent
from autogen_agentchat.base import ChatAgent, Response, TaskResult, Team
from autogen_agentchat.messages import (
    BaseChatMessage,
    ModelClientStreamingChunkEvent,
    StopMessage,
    TextMessage,
    ToolCallSummaryMessage,
)
from autogen_core import CancellationToken
from autogen_core.tools import BaseTool
from pydantic import BaseModel, ConfigDict, Field

from dmas.agents import inference
from dmas.agents.budget import Budget
from dmas.agents.proxy import ProxyAgent
from dmas.agents.service import Handler
from dmas.clock import Tasks, resolved
from dmas.discovery.search import Discovery
from dmas.discovery.termination import after
from dmas.protocol.errors import HandlerFailed, InputError
from dmas.protocol.replies import Decline, Request

__all__ = ["BuyerAgent", "BuyerTool", "handler"]

Runner = ChatAgent | Team

_DESCRIPTION = "Buys the answer to one self-contained request from a market of specialist agents."
_SIGN_OFF = re.compile(r"\bTERMINATE\W{0,4}$")  # how AutoGen's default prompt asks a model to end


def handler(make: Callable[[], Runner | Awaitable[Runner]]) -> Handler:
    """A handler that runs an AutoGen agent or team, and sells its last message.

    AutoGen agents remember what they are told, so `make` must build new ones for each request; share only the model
    client. A last message that starts with "DECLINE:" is a free decline.
    """
    if not callable(make):
        raise InputError(
            f"give a function that makes a new agent, as in handler(lambda: {type(make).__name__}(...)): "
            "a shared agent would show one caller's text to the next"
        )
    used: WeakSet[Runner] = WeakSet()
    runs = Tasks()

    async def answer(request: Request) -> str | Decline:
        runner = await resolved(make())
        for member in _members(runner):
            if member in used:
                raise HandlerFailed(f"the AutoGen agent {member.name!r} must be made anew for each request")
            used.add(member)
        token = CancellationToken()
        try:
            return _reply(await runs.shielded(_run(runner, _task(request), token)))
        except Exception as error:
            if failure := inference.model_failure(error):
                raise failure from error
            raise
        finally:
            token.cancel()  # cancelling its task does not stop a team; this does

    answer.__doc__ = make.__doc__ if inspect.isroutine(make) else None  # `dmas serve` publishes it
    return answer


def _members(runner: object) -> Iterator[Runner]:
    if not isinstance(runner, Runner):
        raise HandlerFailed(f"expected an AutoGen agent or team, and got {type(runner).__name__}")
    yield runner
    for member in getattr(runner, "_participants", ()):  # teams have no public list of them
        yield from _members(member)


def _task(request: Request) -> list[BaseChatMessage]:
    earlier = [f"Earlier question: {turn.question}\nEarlier answer: {turn.answer}" for turn in request.context]
    return [TextMessage(source="user", content=text) for text in (*earlier, request.text)]


async def _run(runner: Runner, task: list[BaseChatMessage], token: CancellationToken) -> list[BaseChatMessage]:
    said, started = [], inference.now()
    try:
        async for message in runner.run_stream(task=task, cancellation_token=token, output_task_messages=False):
            if isinstance(message, TaskResult | ModelClientStreamingChunkEvent):
                continue
            if message.models_usage:
                inference.record_call(message.source, started, message.models_usage)
            if isinstance(message, BaseChatMessage) and not isinstance(message, StopMessage):
                said.append(message)
            started = inference.now()
    finally:
        if isinstance(runner, ChatAgent):
            await runner.close()
    return said


def _reply(said: Sequence[BaseChatMessage]) -> str | Decline:
    for message in reversed(said):
        if isinstance(message, ToolCallSummaryMessage) and any(result.is_error for result in message.results):
            raise HandlerFailed("a tool of its AutoGen agent failed")
        if text := _SIGN_OFF.sub("", message.to_text().strip()).strip():
            return Decline(text.removeprefix("DECLINE:").strip()) if text.startswith("DECLINE:") else text
    raise HandlerFailed("its AutoGen agent said nothing")


class _Order(BaseModel):
    model_config = ConfigDict(extra="forbid")

    request: str = Field(description="What to ask, in plain words.")


class BuyerTool(BaseTool[_Order, Any]):
    """An AutoGen tool that buys answers through `proxy`.

    `budget` covers all its calls together. A model supplies the request's text and nothing else. Other options go to
    `ProxyAgent.discover`; by default it stops at the first answer. `purchases` holds each call's `Discovery`.
    """

    def __init__(
        self,
        proxy: ProxyAgent,
        *,
        budget: int | Budget,
        name: str = "buy_answer",
        description: str = _DESCRIPTION,
        **options: Any,
    ) -> None:
        super().__init__(_Order, str, name, description)
        self.budget = budget if isinstance(budget, Budget) else Budget(budget)
        self.purchases: list[Discovery] = []
        self._proxy, self._options = proxy, {"stop": after(answers=1), **options}

    async def run(self, args: _Order, cancellation_token: CancellationToken) -> str:
        """Each answer after its agent's name, or why there is none."""
        found = await self.buy(args.request, cancellation_token)
        return "\n".join(f"{answer.agent}: {answer.text}" for answer in found.answers) or _no_answer(found)

    async def buy(self, text: str, token: CancellationToken) -> Discovery:
        """One discovery, paid for from the budget."""
        search = asyncio.ensure_future(self._proxy.discover(text, budget=self.budget, **self._options))
        self.purchases.append(found := await token.link_future(search))
        return found


class BuyerAgent(BaseChatAgent):
    """An AutoGen chat agent that needs no model: it buys the answer to the last message, and says it.

    `phrase` turns that message into the request. The rest is as for `BuyerTool`; a reset does not refill the budget.
    """

    def __init__(
        self,
        proxy: ProxyAgent,
        *,
        budget: int | Budget,
        name: str | None = None,
        description: str = _DESCRIPTION,
        phrase: Callable[[str], str] = str,
        **options: Any,
    ) -> None:
        super().__init__(name or re.sub(r"\W|^(?=\d)", "_", proxy.name, flags=re.ASCII), description)
        self._tool, self._phrase = BuyerTool(proxy, budget=budget, **options), phrase
        self.budget, self.purchases = self._tool.budget, self._tool.purchases
        self._forget = proxy.forget

    @property
    def produced_message_types(self) -> Sequence[type[BaseChatMessage]]:
        return (TextMessage,)

    async def on_messages(self, messages: Sequence[BaseChatMessage], cancellation_token: CancellationToken) -> Response:
        if not messages:
            return Response(chat_message=TextMessage(source=self.name, content="No answer: nothing new was asked."))
        found = await self._tool.buy(self._phrase(messages[-1].to_model_text()), cancellation_token)
        text = "\n".join(answer.text for answer in found.answers) or _no_answer(found)
        receipt = {"sources": ", ".join(answer.agent for answer in found.answers), "spent": str(found.spent)}
        return Response(chat_message=TextMessage(source=self.name, content=text, metadata=receipt))

    async def on_reset(self, cancellation_token: CancellationToken) -> None:
        self._forget()


def _no_answer(found: Discovery) -> str:
    errors = [str(exchange.error) for exchange in found.exchanges if exchange.error]
    return f"No answer: {errors[-1] if errors else 'no agent took the request'}."
