"""A model's replies in a folder, one JSON file each. AutoGen's own cache keeps one reply a prompt, and no latency."""

import asyncio
import hashlib
import json
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from pathlib import Path
from typing import Any, Literal
from weakref import WeakKeyDictionary

from autogen_core.models import CreateResult, LLMMessage
from filelock import FileLock
from pydantic import Field

from dmas.bridges import inference
from dmas.paths import read_file, write_file
from dmas.protocol.errors import DmasError, ModelFailed
from dmas.protocol.model import Model

_asked: WeakKeyDictionary[asyncio.AbstractEventLoop, Counter[object]] = WeakKeyDictionary()  # each run has its own loop


class _Entry(Model):
    version: Literal[1]
    prompt: dict[str, Any]
    seed: int | None
    number: int
    reply: CreateResult
    seconds: float = Field(ge=0, allow_inf_nan=False)


class Recording:
    """Stands in for an AutoGen client. `ask` gives the reply that the folder lacks, and the seconds that it took."""

    def __init__(self, folder: Path, model: dict[str, Any], ask: Callable[..., Awaitable[Any]]) -> None:
        self._folder, self._model, self._ask, self.model_info = folder, model, ask, inference.ANY_MODEL

    async def create(self, messages: Sequence[LLMMessage], **options: Any) -> CreateResult:
        """The n-th equal prompt of a seed gets the n-th reply. Those recorded outside a study serve every seed."""
        options.pop("cancellation_token", None)  # it belongs to this loop, and cancelling the task is enough
        loop, prompt = asyncio.get_running_loop(), self._prompt(messages, options)
        seed, started, asked = getattr(loop, "seed", None), loop.time(), _asked.setdefault(loop, Counter())
        name = hashlib.sha256(json.dumps(prompt, sort_keys=True).encode()).hexdigest()[:20]
        number = asked[self, name] = asked[self, name] + 1
        shared, own = (self._folder / f"{name}-{number}{mark}.json" for mark in ("", f"-seed{seed}"))
        path = shared if seed is None or (shared.exists() and not own.exists()) else own
        try:
            if not path.exists():
                reply, seconds = await self._ask(messages, **options)
                entry = _Entry(version=1, prompt=prompt, seed=seed, number=number, reply=reply, seconds=seconds)
                with FileLock(self._folder / ".lock"):
                    if not path.exists():  # two workers that asked at once go on with one reply, as a replay will
                        write_file(path, entry.model_dump_json(indent=1).encode())
            entry = _Entry.decode(read_file(path), path.name)
        except (DmasError, OSError) as error:
            inference.fail_run(ModelFailed(f"the recording has no usable reply {number} to this prompt: {error}"))
        if seed is not None or inference.on_virtual_time():
            await asyncio.sleep(entry.seconds - (loop.time() - started))
        return entry.reply

    async def create_stream(self, messages: Sequence[LLMMessage], **options: Any) -> AsyncIterator[CreateResult]:
        """Yield the whole reply at once."""
        yield await self.create(messages, **options)

    def _prompt(self, messages: Sequence[LLMMessage], options: dict[str, Any]) -> dict[str, Any]:
        """All that a reply depends on."""
        given = {name: value for name, value in options.items() if value}
        chat = [message.model_dump(mode="json", exclude_none=True) for message in messages]
        return json.loads(json.dumps({**self._model, "messages": chat, **given}, default=_schema))


def _schema(thing: Any) -> Any:
    """The JSON schema of a tool, or of a class that describes the output."""
    return thing.model_json_schema() if hasattr(thing, "model_json_schema") else thing.schema
