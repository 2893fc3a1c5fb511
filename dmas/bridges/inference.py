"""A language model's call: which part of its reply is an answer, why it failed, and the event that reports it."""

import asyncio
import re
from collections.abc import Sequence
from functools import partial
from http.client import responses
from typing import Any, NoReturn

from autogen_core.models import CreateResult, LLMMessage, ModelInfo, RequestUsage

from dmas.protocol.errors import DmasError, InputError, ModelFailed
from dmas.protocol.events import ModelCall
from dmas.protocol.replies import Decline
from dmas.protocol.trace import current_scope

ANY_MODEL = ModelInfo(family="unknown", vision=False, function_calling=True, json_output=True, structured_output=True)
DECLINED = Decline("its model says that the request is not for it")

_TAG = r"(?:think|thinking|thought)[>\]]"
_OPENING = re.compile(rf"[<\[]{_TAG}", re.IGNORECASE)
_CLOSING = re.compile(rf"(?<!`)[<\[]/{_TAG}|[<\[]/{_TAG}(?!`)", re.IGNORECASE)  # not one that is quoted as code
# The word alone, or in capitals before a reason, through any Markdown. A heading such as DECLINE OF ROME is neither.
_DECLINE = re.compile(r"[\W_]*(?:(?i:decline)[\W_]*$|DECLINED?(?![^\W_]|-\w| [A-Z]{2})[\s*_`\]:.,;!–—-]*)")
_WHOLE = ("unknown", "stop", "stop_sequence", "end_turn", "eos", "eos_token", "tool_calls", "function_calls")
_KNOWN_TO_AUTOGEN = ("length", "content_filter")
_OF_SET_UP = {
    "APIConnectionError": "the model's endpoint cannot be reached",
    "HTTP 401": "the model's endpoint refused the API key",
    "HTTP 402": "the account at the model's endpoint has no credit left",
    "HTTP 403": "the model's endpoint denied access",
    "HTTP 404": "the endpoint has no such model, or its address lacks /v1",
}


async def call(client: Any, name: str, messages: Sequence[LLMMessage], **options: Any) -> CreateResult:
    """A whole reply, less the model's thoughts, or else `ModelFailed`. The agent at work gets a `ModelCall` event."""
    scope, used = current_scope(), RequestUsage(0, 0)
    started = scope.trace.now() if scope else 0
    try:
        used = (result := await create(client, messages, **options)).usage
    finally:
        if scope:
            scope.emit(ModelCall, started=started, model=name, **vars(used))
    _require(result.finish_reason, _WHOLE)
    content = without_thoughts(result.content) if isinstance(result.content, str) else result.content
    if not content:
        raise ModelFailed("the model gave no text")
    return result.model_copy(update={"content": content})


async def create(client: Any, messages: Sequence[LLMMessage], **options: Any) -> CreateResult:
    """What an AutoGen client gives. Whatever it raises becomes a `ModelFailed` that names the cause."""
    api: Any = getattr(client, "_client", None)
    if type(api).__module__.startswith("openai"):
        if on_virtual_time():
            fail_run(InputError('a live model does not follow the virtual clock: give it record=, or use clock="real"'))
        if "request" not in vars(api):  # AutoGen has no public way to see a reply before it misreads it
            api.request = partial(_mended, api.request)
            api._client.event_hooks["response"].append(_refuse_long_wait)
    try:
        return await client.create(messages, **options)
    except DmasError:
        raise
    except Exception as error:  # an endpoint that sends something else can make the client raise anything
        status = getattr(error, "status_code", 0)  # its text may hold an address, a prompt or part of a key
        kind = f"HTTP {status}" if status else type(error).__name__
        if kind in _OF_SET_UP:
            fail_run(ModelFailed(f"{_OF_SET_UP[kind]} ({kind})"))
        raise ModelFailed(f"the model's endpoint gave {responses.get(status, 'no usable reply')} ({kind})") from error


def _require(finish_reason: str, allowed: Sequence[str]) -> None:
    if finish_reason.lower() not in allowed:
        raise ModelFailed(f"the model's reply was cut off (finish_reason {finish_reason[:40]})")


async def _mended(request: Any, *arguments: Any, **options: Any) -> Any:
    """AutoGen takes a finish reason that it does not know for none, and fails on a null count or a list of texts."""
    reply = await request(*arguments, **options)
    for choice in getattr(reply, "choices", None) or ():
        _require(choice.finish_reason or "unknown", _WHOLE + _KNOWN_TO_AUTOGEN)
        if isinstance(parts := choice.message.content, list):
            choice.message.content = "".join(part["text"] for part in parts if part.get("type") == "text")
    if usage := getattr(reply, "usage", None):
        usage.prompt_tokens, usage.completion_tokens = usage.prompt_tokens or 0, usage.completion_tokens or 0
    return reply


async def _refuse_long_wait(response: Any) -> None:
    """The client would wait out a `Retry-After` until its time was up, and the refusal would pass for a timeout."""
    wait, request = response.headers.get("retry-after", "0"), response.request
    waits, timeout = int(request.headers.get("x-stainless-retry-count", 0)) + 1, request.extensions["timeout"]["read"]
    if timeout and not (wait.replace(".", "", 1).isdecimal() and waits * float(wait) < timeout):
        response.headers["x-should-retry"] = "false"


def on_virtual_time() -> bool:
    """Whether the running loop jumps to its next timer, as a study's does."""
    return getattr(asyncio.get_running_loop(), "looptime_on", False)


def fail_run(error: DmasError) -> NoReturn:
    """Raise a mistake of set-up. A study's run fails with it, where a search would take it for a seller's failure."""
    if fail := getattr(asyncio.get_running_loop(), "fail", None):
        fail(error)
    raise error


def without_thoughts(text: str) -> str:
    """What follows a reasoning model's thoughts. The opening tag may be missing: some servers put it in the prompt."""
    text = text.strip()
    closing = _CLOSING.search(text)
    if closing and not text.startswith("{") and not _OPENING.search(text, 0, closing.start()):
        text = text[closing.end() :].lstrip()
    while _OPENING.match(text):
        closing = _CLOSING.search(text)
        text = text[closing.end() :].lstrip() if closing else ""
    return text


def reply_of(text: str) -> str | Decline:
    """A `Decline` if the model's text starts with DECLINE, and otherwise the text."""
    if word := _DECLINE.match(text):
        return Decline(text[word.end() :].rstrip("*_`") or DECLINED.reason)
    return text
