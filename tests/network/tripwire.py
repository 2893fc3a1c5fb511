"""Runs inside an agent's process: names each effect once it has happened, and SIGKILLs the process after one.

The effects are journal writes, messages, transactions handed to the node, stored envelopes, the handler's run and the
seven steps. Nothing else outlives a process, so "after this one" is also "just before the next".
"""

import os
import signal
from collections import Counter
from dataclasses import dataclass
from inspect import iscoroutinefunction

import rlp

import dmas
from dmas.chain.artifacts import built_in
from dmas.protocol.events import StepDone


@dataclass(frozen=True)
class Tripwire:
    fatal: str | None = None

    def __call__(self, world, part):
        seen = Counter()

        def passed(effect):
            seen[effect] += 1
            name = effect if seen[effect] == 1 else f"{effect} #{seen[effect]}"
            part.append("effects", name)
            if name == self.fatal and not part.file("tripped").exists():
                part.file("tripped").touch()
                os.kill(os.getpid(), signal.SIGKILL)

        def follow(owner, method, name):
            original = getattr(owner, method)

            def after(args, result):
                if effect := name(*args):
                    passed(effect)
                return result

            async def awaiting(*args):
                return after(args, await original(*args))

            setattr(owner, method, awaiting if iscoroutinefunction(original) else lambda *a: after(a, original(*a)))

        follow(dmas.SqliteJournal, "put", lambda _, kind, key, record, *rest: _written(kind, record))
        follow(world.chain.trace, "add", lambda event: isinstance(event, StepDone) and f"step {event.number}")
        follow(world.chain.node, "make_request", _sent)
        follow(world.transport, "send", lambda endpoint, route, message: f"response to {route}")
        follow(dmas.ServiceAgent, "receive", lambda _, route, message: f"about to answer {route}")
        follow(dmas.DiskStore, "put", lambda *_: "envelope stored")
        follow(world.chain.clock, "call", lambda *_: "handler ran")


def _written(kind, record):
    return f"journal {kind} {getattr(record, 'stage', '')}".strip()


def _sent(method, params):
    if method != "eth_sendRawTransaction":
        return None
    selector = rlp.decode(bytes.fromhex(params[0][4:]))[7][:4]
    functions = (entry for artifact in built_in().contracts.values() for entry in artifact.functions.values())
    return "sent " + next(entry.name for entry in functions if entry.topic[:4] == selector)
