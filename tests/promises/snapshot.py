"""The recorded surface, and what counts as breaking it."""

import ast
import json
from pathlib import Path

FILE = Path(__file__).with_name("surface.json")


def of(items):
    return {name: [item.kind, item.shape, *item.bases] for name, item in sorted(items.items())}


def read():
    return json.loads(FILE.read_bytes())


def text(snapshot):
    """One line for each item, so that a review shows what changed."""
    return "{\n" + ",\n".join(f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in snapshot.items()) + "\n}\n"


def breaks(old, new):
    """The ways in which a program written against `old` would fail with `new`."""
    found = [f"{name}: {problem}" for name, entry in old.items() for problem in _changes(entry, new.get(name))]
    commands = tuple(f"{name} " for name, (kind, *_) in old.items() if kind == "command")
    added = [name for name in new if name not in old and name.startswith(commands)]
    return found + [f"{name}: new and required" for name in added if new[name][1] == "required"]


def _changes(old, new):
    if new is None:
        yield "removed"
        return
    (kind, shape, *bases), (new_kind, new_shape, *new_bases) = old, new
    yield from (f"no longer a {base}" for base in bases if base not in new_bases)
    if kind != new_kind:
        yield f"was {kind}, is {new_kind}"
    elif kind.endswith(("class", "function")):
        yield from _signature_changes(shape, new_shape or "()") if shape else ()
    elif shape not in (new_shape, "required"):
        yield f"was {shape or 'unset'}, is {new_shape or 'unset'}"


def _signature_changes(old, new):
    (places, defaults, rest), (new_places, new_defaults, new_rest) = _parse(old), _parse(new)
    if new_places[: len(places)] != places:
        yield f"the positional parameters no longer start with {', '.join(places)}"
    yield from (f"no longer takes {stars}" for stars in sorted(rest - new_rest))
    for name, default in defaults.items():
        if name not in new_defaults:
            yield f"{name} was removed"
        elif default not in (None, new_defaults[name]):
            yield f"the default of {name} was {default}, is {new_defaults[name]}"
    yield from (f"{n} is new and required" for n, d in new_defaults.items() if d is None and n not in defaults)


def _parse(signature):
    """The positional names, each parameter's default or None, and which of * and ** it takes."""
    given = ast.parse(f"def _{signature}: ...").body[0].args
    positional = given.posonlyargs + given.args
    values = [None] * (len(positional) - len(given.defaults)) + given.defaults + given.kw_defaults
    defaults = {p.arg: v and ast.unparse(v) for p, v in zip(positional + given.kwonlyargs, values, strict=True)}
    rest = {stars for stars, taken in (("*", given.vararg), ("**", given.kwarg)) if taken}
    return [parameter.arg for parameter in positional], defaults, rest
