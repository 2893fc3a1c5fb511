"""Compiled contracts: their ABI and code, and the encoding of their calls, events and errors."""

from functools import cache, cached_property
from pathlib import Path
from typing import Any, Literal

from eth_abi import abi as eth_abi
from eth_abi.exceptions import DecodingError, EncodingError
from eth_utils.abi import abi_to_signature, collapse_if_tuple
from pydantic import Field

from dmas.paths import read_file, write_file
from dmas.protocol.errors import DamagedFile, InputError, Reverted
from dmas.protocol.ids import checksum, hex_of, keccak
from dmas.protocol.model import Hex, Model

COMPILED = Path(__file__).with_name("compiled.json")

_SUCCESSORS = {"Factoring": "StrictFactoring", "SubsetSum": "StrictSubsetSum"}  # a released contract is never changed
_SOLIDITY_ERRORS = [
    {"type": "error", "name": "Error", "inputs": [{"name": "reason", "type": "string"}]},
    {"type": "error", "name": "Panic", "inputs": [{"name": "code", "type": "uint256"}]},
]


class Entry:
    """One function, event or error of an ABI."""

    def __init__(self, abi: Any) -> None:
        self.name: str = abi.get("name", "constructor")
        self.inputs: list[Any] = abi["inputs"]
        self.outputs: list[Any] = abi.get("outputs", [])
        self.indexed = [field for field in self.inputs if field.get("indexed")]  # an event has these in its topics
        self.unindexed = [field for field in self.inputs if not field.get("indexed")]
        self.topic = keccak(abi_to_signature(abi).encode()) if "name" in abi else b""
        self._types = [collapse_if_tuple(field) for field in self.inputs]

    def encode(self, args: tuple[Any, ...]) -> bytes:
        """A call's data. Arguments that are contracts stand for their addresses."""
        try:
            return self.topic[:4] + eth_abi.encode(self._types, [getattr(arg, "address", arg) for arg in args])
        except (EncodingError, TypeError, ValueError) as error:
            raise InputError(f"{self.name} takes ({', '.join(self._types)}): {error}") from None

    def decode_result(self, data: bytes) -> Any:
        """What a function returned: one value, or a tuple of several. A struct is a dict."""
        values = [value for _, value in decode_fields(self.outputs, data)]
        return values[0] if len(values) == 1 else tuple(values)


def decode_fields(fields: list[Any], data: bytes) -> list[tuple[str, Any]]:
    """Each field's name and value."""
    values = eth_abi.decode([collapse_if_tuple(field) for field in fields], data)
    return [(field["name"], _readable(field, value)) for field, value in zip(fields, values, strict=True)]


def _readable(field: Any, value: Any) -> Any:
    if field["type"] == "tuple":
        return {part["name"]: _readable(part, item) for part, item in zip(field["components"], value, strict=True)}
    return checksum(value) if field["type"] == "address" else value


class Artifact(Model):
    """One compiled contract."""

    name: str
    abi: list[dict[str, Any]] = Field(repr=False)
    bytecode: Hex = Field(repr=False)
    runtime: Hex = Field(repr=False)
    immutables: tuple[int, ...] = Field(repr=False)  # where in `runtime` the constructor writes a 32-byte word

    @cached_property
    def functions(self) -> dict[str, Entry]:
        """By name; the constructor too."""
        entries = [Entry(abi) for abi in self.abi if abi["type"] in ("function", "constructor")]
        return {"constructor": Entry({"inputs": []})} | {entry.name: entry for entry in entries}

    @cached_property
    def events(self) -> dict[str, Entry]:
        """By first topic."""
        entries = [Entry(abi) for abi in self.abi if abi["type"] == "event"]
        return {hex_of(entry.topic): entry for entry in entries}

    def is_code_of(self, deployed: bytes) -> bool:
        """Whether deployed code is this build, whatever its constructor was given."""
        blanked = bytearray(deployed)
        for at in self.immutables:
            blanked[at : at + 32] = bytes(32)
        return blanked == self.runtime

    def explain(self, action: str, data: bytes) -> Reverted:
        """Read revert data. It may come from a contract that this one called, so ours are tried too."""
        abis = [self.abi, _SOLIDITY_ERRORS, *(artifact.abi for artifact in built_in().contracts.values())]
        for entry in (Entry(item) for abi in abis for item in abi if item["type"] == "error"):
            if entry.topic[:4] == data[:4]:
                try:
                    values = dict(decode_fields(entry.inputs, data[4:]))
                except (DecodingError, ValueError, OverflowError):
                    break
                shown = ", ".join(f"{key}={hex_of(v) if isinstance(v, bytes) else v}" for key, v in values.items())
                return Reverted(f"{action} reverted with {entry.name}({shown[:400]})", entry.name, values)
        return Reverted(f"{action} reverted without a reason; it may have run out of gas")


class Build(Model):
    """The result of one compilation. `build["Payment"]` is an `Artifact`.

    The name of a checker that was superseded gives its successor. `contracts` has each under its own name.
    """

    version: Literal[1] = 1
    compiler: str
    contracts: dict[str, Artifact]

    def __getitem__(self, name: str) -> Artifact:
        if name not in self.contracts:
            raise InputError(f"no contract {name!r} in this build; it has {', '.join(self.contracts)}")
        return self.contracts.get(_SUCCESSORS.get(name, name), self.contracts[name])

    def text(self) -> str:
        """As it is saved."""
        return self.model_dump_json(indent=1) + "\n"

    def save(self, path: str | Path) -> None:
        """Write the build, so that others can deploy it without a compiler."""
        write_file(path, self.text().encode())

    @classmethod
    def load(cls, path: str | Path) -> "Build":
        """Read what `save` wrote."""
        return cls.decode(read_file(path), str(path), DamagedFile)

    @staticmethod
    def built_in() -> "Build":
        """The workbench's own contracts, as committed."""
        return built_in()


@cache
def built_in() -> Build:
    """The committed build of `contracts/`."""
    return Build.load(COMPILED)
