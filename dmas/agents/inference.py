"""What is recorded of a language model's call, and what its caller is told when it fails."""

from autogen_core.models import RequestUsage

from dmas.protocol.errors import ModelFailed
from dmas.protocol.events import ModelCall
from dmas.protocol.trace import current_scope

# By the name of the client's exception. Its text is left out: it may hold an address, a prompt or part of a key.
_CAUSES = {
    "APITimeoutError": "the model timed out",
    "APIConnectionError": "the model's endpoint cannot be reached",
    "RateLimitError": "the model is over its rate limit or quota (HTTP 429)",
    "AuthenticationError": "the model's endpoint refused the API key (HTTP 401)",
    "PermissionDeniedError": "the model's endpoint denied access (HTTP 403)",
    "NotFoundError": "the endpoint has no such model, or its address lacks /v1 (HTTP 404)",
    "BadRequestError": "the model's endpoint refused the request, which may be too long (HTTP 400)",
    "InternalServerError": "the model's endpoint failed (HTTP 5xx)",
}


def model_failure(error: Exception) -> ModelFailed | None:
    """The failure that an OpenAI client's error stands for. An AutoGen team wraps it as "Name: text"."""
    name = str(error).partition(":")[0] if type(error) is RuntimeError else type(error).__name__
    return ModelFailed(_CAUSES[name]) if name in _CAUSES else None


def now() -> float:
    """The time on the clock of the agent that the running task acts for."""
    scope = current_scope()
    return scope.trace.now() if scope else 0


def record_call(model: str, started: float, usage: RequestUsage | None) -> None:
    """Add a `ModelCall` to that agent's events. A call that failed has no usage."""
    if scope := current_scope():
        read, written = (usage.prompt_tokens, usage.completion_tokens) if usage else (0, 0)
        scope.emit(ModelCall, started=started, model=model, prompt_tokens=read, completion_tokens=written)
