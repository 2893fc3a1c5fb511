"""AutoGen on both sides of the protocol: an agent or a team as a handler, a proxy agent as a tool or a chat agent."""

import asyncio
import inspect
import json
import re
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping, Sequence
from typing import Any, Literal

from autogen_agentchat.agents import BaseChatAgent
from autogen_agentchat.base import Response
from autogen_agentchat.messages import BaseChatMessage, HandoffMessage, TextMessage, ToolCallSummaryMessage
from autogen_core import CancellationToken
from autogen_core.tools import BaseStreamTool
from pydantic import BaseModel, ConfigDict, Field

from dmas.agents.budget import Budget
from dmas.agents.proxy import ProxyAgent
from dmas.agents.service import Handler
from dmas.bridges import inference, teams
from dmas.bridges.common import unsaid
from dmas.clock import Tasks, resolved
from dmas.discovery.search import Discovery
from dmas.discovery.solving import why_unanswered
from dmas.discovery.termination import after
from dmas.protocol.errors import DmasError, HandlerFailed, InputError, ModelFailed, validating
from dmas.protocol.replies import Answer, Decline, Request

__all__ = ["BuyerAgent", "BuyerTool", "handler"]

_DESCRIPTION = "Buys the answer to one self-contained request from a market of specialist agents."
_NO_ANSWER = "No answer: "
_SIGN_OFF = "TERMINATE"  # how AutoGen's default prompt asks a model to end
_APPROVE = r"(?:APPROVED?|ACCEPT(?:ED)?|LGTM)"
_APPROVAL = re.compile(rf"^\W*{_APPROVE}\b|\b{_APPROVE}\W*$|^\W*(?i:{_APPROVE})\W*$")
_FROM_A_TEAM = re.compile(r"(?:RuntimeError: )*ModelFailed: (.*)")  # each team around an error wraps it once more


def handler(make: Callable[[], teams.Runner | Awaitable[teams.Runner]], *, answer_from: str | None = None) -> Handler:
    """A handler that runs an AutoGen agent or team, and sells its last message that is not a critic's approval.

    AutoGen agents remember what they are told, so `make` must build new ones for each request; share only the model
    client. `answer_from` names the member whose last message is sold instead. "DECLINE: why" is a free decline.
    """
    if not callable(make):
        raise InputError(
            f"give a function that makes a new agent, as in handler(lambda: {type(make).__name__}(...)): "
            "a shared agent would show one caller's text to the next"
        )
    runs = Tasks()

    async def answer(request: Request) -> str | Decline:
        token = CancellationToken()
        try:
            said, stop_words = await runs.shielded(teams.run(await resolved(make()), request, token))
        except RuntimeError as error:
            if wrapped := _FROM_A_TEAM.match(str(error)):
                raise ModelFailed(wrapped[1]) from error
            raise
        finally:
            token.cancel()
        if answer_from is None:
            return _reply(_without_critics(said, stop_words), stop_words)
        return _reply([message for message in said if message.source == answer_from], stop_words, answer_from)

    answer.__doc__ = make.__doc__ if inspect.isroutine(make) else None  # `dmas serve` publishes it
    return answer


def _without_critics(said: Sequence[BaseChatMessage], stop_words: Sequence[str]) -> list[BaseChatMessage]:
    """The messages of the members that are not critics. A critic approves, and is not the first to speak."""
    awaited = [word for word in stop_words if _APPROVAL.search(word)]
    critics = set()
    for message in said:
        text = _text(message, [_SIGN_OFF])
        if message.source != said[0].source and (_APPROVAL.search(text) or any(word in text for word in awaited)):
            critics.add(message.source)
    if awaited and said and not critics and said[-1].source != said[0].source:
        raise HandlerFailed(f"its AutoGen team ended without {awaited[0]}, and no answer_from says whose text to sell")
    return [message for message in said if message.source not in critics]


def _reply(said: Sequence[BaseChatMessage], stop_words: Sequence[str], author: str = "") -> str | Decline:
    for message in reversed(said):
        from_tool = isinstance(message, ToolCallSummaryMessage)
        if isinstance(message, ToolCallSummaryMessage) and any(result.is_error for result in message.results):
            raise HandlerFailed("a tool of its AutoGen agent failed")
        if isinstance(message, HandoffMessage) and message.content.startswith("Transferred to "):
            continue  # AutoGen's own words
        text = _text(message, [_SIGN_OFF, *stop_words])
        if text.startswith(_NO_ANSWER) and (from_tool or "spent" in message.metadata):
            raise HandlerFailed("its AutoGen agent could not buy an answer")
        if text:
            return inference.reply_of(text)
    raise HandlerFailed(f"its AutoGen agent {author!r} said nothing" if author else "its AutoGen agent said nothing")


def _text(message: BaseChatMessage, sign_offs: Sequence[str]) -> str:
    text = inference.without_thoughts(message.content) if isinstance(message, TextMessage) else message.to_text()
    sign_off = rf"(?<!\w)[*_`]{{0,3}}(?:{'|'.join(map(re.escape, sign_offs))})[\W_]{{0,4}}$"
    return re.sub(sign_off, "", text.strip()).strip()


class _Order(BaseModel):
    model_config = ConfigDict(extra="forbid")

    request: str = Field(description="What to ask, in plain words.")


class _State(BaseModel):
    version: Literal["1.0.0"] = "1.0.0"  # as in AutoGen's own states
    spent: int = Field(default=0, ge=0)


class BuyerTool(BaseStreamTool[_Order, Any, Any]):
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
        super().__init__(_Order, str, name, description, strict=True)
        self.budget = budget if isinstance(budget, Budget) else Budget(budget)
        self.purchases: list[Discovery] = []
        self._proxy, self._options = proxy, {"stop": after(answers=1), **options}

    async def run(self, args: _Order, cancellation_token: CancellationToken) -> str:
        """Each answer and its data after its agent's name, or why there is none."""
        try:
            found = await self.buy(args.request, cancellation_token)
        except asyncio.CancelledError:
            if cancellation_token.is_cancelled():  # an AssistantAgent waits for ever for a tool that ends as cancelled
                raise DmasError("the purchase was cancelled") from None
            raise
        return "\n".join(f"{answer.agent}: {_shown(answer)}" for answer in found.answers) or _no_answer(found)

    async def run_stream(self, args: _Order, cancellation_token: CancellationToken) -> AsyncGenerator[str, None]:
        """As `run`. AutoGen leaves a streaming tool to heed the token, and cancels any other, even before it starts."""
        yield await self.run(args, cancellation_token)

    async def save_state_json(self) -> Mapping[str, Any]:
        """What has been spent of the budget. Wei are a string, since a JSON number may lose digits."""
        return {**_State().model_dump(), "spent": str(self.budget.spent)}

    async def load_state_json(self, state: Mapping[str, Any]) -> None:
        """Count what the saved tool had spent. Loading never gives money back, nor charges a pooled budget twice."""
        with validating("the buyer's saved state"):
            spent = min(_State.model_validate(state).spent, self.budget.limit)
        self.budget.release(0, max(0, spent - self.budget.spent))

    async def buy(self, text: str, token: CancellationToken) -> Discovery:
        """One discovery, paid for from the budget."""
        search = asyncio.ensure_future(self._proxy.discover(text, budget=self.budget, **self._options))
        self.purchases.append(found := await token.link_future(search))
        return found


class BuyerAgent(BaseChatAgent):
    """An AutoGen chat agent that needs no model: it buys the answer to the last message, and says it.

    `phrase` turns that message into the request. The rest is as for `BuyerTool`; a reset does not refill the budget.
    """

    produced_message_types = (TextMessage,)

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

    async def on_messages(self, messages: Sequence[BaseChatMessage], cancellation_token: CancellationToken) -> Response:
        if not messages:
            return Response(chat_message=TextMessage(source=self.name, content=f"{_NO_ANSWER}nothing new was asked."))
        heard = messages[-1].to_model_text().removesuffix(f"\n{messages[-1].metadata.get('data')}")
        found = await self._tool.buy(self._phrase(heard), cancellation_token)
        text = "\n".join(map(_shown, found.answers)) or _no_answer(found)
        receipt = {"sources": ", ".join(answer.agent for answer in found.answers), "spent": str(found.spent)}
        if found.answers and found.answers[-1].data is not None:
            receipt["data"] = json.dumps(found.answers[-1].data, ensure_ascii=False)
        return Response(chat_message=TextMessage(source=self.name, content=text, metadata=receipt))

    async def on_reset(self, cancellation_token: CancellationToken) -> None:
        self._forget()

    async def save_state(self) -> Mapping[str, Any]:
        """What has been spent of the budget."""
        return await self._tool.save_state_json()

    async def load_state(self, state: Mapping[str, Any]) -> None:
        """Count what the saved agent had spent."""
        await self._tool.load_state_json(state)


def _shown(answer: Answer) -> str:
    return "\n".join([answer.text, *unsaid(answer.text, answer.data)])


def _no_answer(found: Discovery) -> str:
    return f"{_NO_ANSWER}{why_unanswered(found)}."
