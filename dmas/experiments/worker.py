"""What a study's child process does: call the function with the run's seed and clock, and check that it gave rows."""

import inspect
import io
import json
import pickle
import random
import traceback
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dmas.experiments import inputs
from dmas.experiments.child import Link
from dmas.protocol.errors import describe

Row = dict[str, Any]

_GENERATORS = random.Random | np.random.RandomState | np.random.Generator
_POOLS = "; a process pool needs a function that it can import from a file of yours"


@dataclass(frozen=True, eq=False)
class Run:
    """One call of a study's function. `key` changes with its code, its arguments and the workbench."""

    key: str
    values: Row  # what sets it apart from the others, as the rows name it
    arguments: dict[str, Any]
    clock: str
    alone: bool  # it is timed, so no other may be under way
    timeout: float | None

    def __str__(self) -> str:
        return " ".join(f"{name}={value}" for name, value in self.values.items())


@dataclass(frozen=True)
class Outcome:
    """A run's rows, or else its error. A function may return one itself, to have a notebook kept with it."""

    rows: list[Row] = field(default_factory=list)
    error: str = ""
    traceback: str = ""
    notebook: str = ""
    refused: bool = False  # every other run would go the same way, so it ends the study
    inputs: dict[str, str] = field(default_factory=dict)  # as `inputs.noted` gives them
    how: str = ""  # measured, simulated or calculated, for a caption
    hardware: str = ""


class _NotARow(Exception):
    pass


def serve(link: Link) -> None:
    """Make the runs that arrive. `None` is sent back when a run has loaded, which starts its timeout."""
    inputs.listen()
    while True:
        call, run = link.receive()
        try:
            unpickler = pickle.Unpickler(io.BytesIO(call))
            function, arguments = unpickler.load()
            seed = _seed(run.values.get("seed", 0), unpickler.memo.copy().values())
            link.send(None)
            link.send(_call(function, arguments, run.clock, seed))
        except _NotARow as refusal:
            link.send(Outcome(error=str(refusal), refused=True))
        except BaseException as error:
            advice = _POOLS if isinstance(error, pickle.PicklingError) else ""
            link.send(Outcome(error=describe(error)[:500] + advice, traceback=traceback.format_exc()))


def _call(function: Any, arguments: Row, clock: str, seed: int) -> Outcome:
    how = "Calculated by a plain function"
    if inspect.isawaitable(result := function(**arguments)):
        from dmas.experiments.virtual import RealLoop, VirtualLoop  # a third of a worker's time to start

        how, result = "Simulated in virtual time", (RealLoop if clock == "real" else VirtualLoop)(seed).complete(result)
    if isinstance(result, Outcome):
        return result
    return Outcome(_rows(result), inputs=inputs.noted(), how="Measured" if clock == "real" else how)


def _seed(value: object, sent: Iterable[object]) -> int:
    """Seed the global generators, those that were `sent` with the function, and those of the user's modules.

    Each run gets a copy of a notebook's generator, so without this every repeat would draw the same numbers.
    """
    seed = value if isinstance(value, int) else zlib.crc32(repr(value).encode())
    random.seed(seed)
    np.random.seed(seed % 2**32)
    named = [(pickle.dumps(one), one) for one in sent if isinstance(one, _GENERATORS)]
    for module in inputs.users_modules().values():
        named += [(name.encode(), one) for name, one in vars(module).items() if isinstance(one, _GENERATORS)]
    for name, generator in named:
        own = zlib.crc32(b"%d %b" % (seed, name))
        if isinstance(generator, np.random.Generator):
            generator.bit_generator.state = type(generator.bit_generator)(own).state
        else:
            generator.seed(own)
    return seed


def _rows(result: Any) -> list[Row]:
    if hasattr(result, "columns") and hasattr(result, "reset_index"):  # a DataFrame, without the cost of loading pandas
        positions = result.index.names == [None] and result.index.dtype.kind == "i"
        result = result.reset_index(drop=positions or set(result.index.names) <= set(result)).to_dict("records")
    return [_row(row) for row in (result if isinstance(result, list) else [result])]


def _row(row: object) -> Row:
    if not isinstance(row, Mapping):
        raise _NotARow(f'it gave {type(row).__name__}, and a row is a dict such as {{"spent": 3}}')
    cells = {name: value.item() if isinstance(value, np.generic) else value for name, value in row.items()}
    for name, value in cells.items():
        if not isinstance(name, str):
            raise _NotARow(f"it gave the column {name!r}, and a column's name is text")
        if not isinstance(value, int | float | str | None):
            raise _NotARow(f"it gave {type(value).__name__} as {name!r}, and a cell is a number, text, a bool or None")
    return json.loads(json.dumps(cells))  # as a kept run gives them, without subclasses that only this process knows
