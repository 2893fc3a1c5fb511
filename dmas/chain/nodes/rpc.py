"""What the workbench needs of a node, and JSON-RPC calls to it, with its refusals as named errors."""

import re
from collections import Counter
from collections.abc import Callable
from typing import Any

from web3.providers.async_base import AsyncJSONBaseProvider

from dmas.protocol.errors import ChainError, InsufficientFunds, NodeUnreachable
from dmas.protocol.ids import bytes_of

Json = dict[str, Any]
Place = tuple[int, ...]  # of an event: block, transaction and index. A block alone comes before all of its events.

_NUMBERS = {"eth_chainId", "eth_getBalance", "eth_getTransactionCount"}
_NUMBERS |= {"eth_estimateGas", "eth_gasPrice", "eth_maxPriorityFeePerGas"}
_RESULTS = dict.fromkeys([*_NUMBERS, "eth_call", "eth_getCode"], str) | {"eth_getLogs": list}

# How geth, Besu, Nethermind, Hardhat, anvil and hosted nodes word each fault. The first that matches counts.
_WORDING = {
    "reverted": "revert",  # a contract's own reason may hold any of the words below
    "funds": "insufficient ?(funds|balance|sender balance)|enough funds|outoffunds|up-?front cost|overdraft",
    "busy": "rate.?limit|rate exceeded|too many requests|request limit|per second|indexing is in progress",
    "behind": "(header|block) not found|unknown block|beyond current head",
    "known": "already ?(known|imported)|known transaction",
    "fee cap": "exceeds the configured cap|fee cap exceeded",
    "nonce": "nonce",
    "price": "price|fee",
    "size": "range|results|size|timeout|gas|blocks|logs",
}
_LIMIT_EXCEEDED = (-32005, 429)  # codes of a rate limit; -32005 also stands for a query that is too large
_SPANS = [0, *(digit * 10**power for power in range(9) for digit in (1, 2, 5))]  # as nodes cap a range of blocks
_OUTPUT = re.compile(r"(?:Reverted |err: )?(0x(?:[0-9a-fA-F]{2})*)\b")  # Nethermind puts a word in front


class Node(AsyncJSONBaseProvider):
    """A web3 provider that can be closed."""

    label = "the node"
    url: str | None = None
    reliable = False  # true if it announces every block to its `listeners`, and never drops a transaction
    temporary = False  # true if its chain ends with this process

    def __init__(self) -> None:
        super().__init__()
        self.listeners: list[Callable[[], None]] = []

    async def close(self) -> None:
        """Release what it holds."""

    def __repr__(self) -> str:
        return self.label


class Refused(ChainError):
    """The node answered a call with an error. `revert` is the contract's output, if a contract caused it."""

    def __init__(self, message: str, revert: bytes | None = None, fault: str | None = None) -> None:
        super().__init__(message)
        self.revert, self.fault = revert, fault


def fault_of(error: Json) -> str | None:
    """What a JSON-RPC error means, whichever node worded it: a key of `_WORDING`."""
    data = error.get("data")
    said = f"{error.get('message')} {data if isinstance(data, str) else ''}"[:1_000].lower()
    fault = next((fault for fault, words in _WORDING.items() if re.search(words, said)), None)
    return fault or ("busy" if error.get("code") in _LIMIT_EXCEEDED else None)


def place_of(raw: Json) -> Place:
    """Where an event stands in the chain."""
    return int(raw["blockNumber"], 16), int(raw["transactionIndex"], 16), int(raw["logIndex"], 16)


class Rpc:
    """`await rpc("eth_chainId")`. Results are as the node sent them; `calls` counts them by method."""

    def __init__(self, node: Node) -> None:
        self.node = node
        self.calls: Counter[str] = Counter()

    async def __call__(self, method: Any, *params: Any) -> Any:
        self.calls[method] += 1
        response: Any = await self.node.make_request(method, list(params))
        match response:
            case {"error": dict(error)}:
                raise self._named(method, error)
            case {"result": result} if isinstance(result, _RESULTS.get(method, object)):
                return result
        raise NodeUnreachable(f"{self.node} does not speak JSON-RPC")

    async def logs(self, first: int, last: int, query: Json, *, last_word: bool = True) -> list[Json]:
        """`eth_getLogs`, in pieces if the node caps it. Without `last_word`, the caller will ask for the end again.

        A node that is behind, or cuts its results short, answers as if the missing events had never happened. So a
        reply is trusted only up to its last event, and what lies after that is asked for again.
        """
        logs: list[Json] = []
        span = last - first + 1
        while first <= last and query["address"]:
            end = min(last, first + span - 1)
            again = not self.node.reliable and (last_word or end < last)
            try:
                piece = await self._after((first,), end, query)
                while again and (more := await self._after(place_of(piece[-1]) if piece else (first,), end, query)):
                    piece += more
                logs += piece
                first = end + 1
            except Refused:
                if not (span := max(size for size in _SPANS if size <= (end - first + 1) // 2)):
                    raise
        return logs

    async def _after(self, place: Place, last: int, query: Json) -> list[Json]:
        logs = await self("eth_getLogs", {"fromBlock": hex(place[0]), "toBlock": hex(last), **query})
        return [raw for raw in logs if place_of(raw) > place]

    def _named(self, method: str, error: Json) -> ChainError:
        message = f"{self.node} refused {method}: {str(error.get('message'))[:300]}"
        fault, data = fault_of(error), error.get("data")
        if fault == "funds":
            return InsufficientFunds(message)
        if fault == "busy":
            return NodeUnreachable(f"{message}. It is busy or limits the rate of calls; try later, or use another node")
        if output := _OUTPUT.match(str(data.get("data") if isinstance(data, dict) else data)):  # Hardhat nests it
            return Refused(message, bytes_of(output[1]), fault)
        return Refused(message, b"" if fault == "reverted" else None, fault)
