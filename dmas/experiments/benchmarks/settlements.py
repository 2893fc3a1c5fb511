"""The three settlements against plain HTTP and x402, on one anvil in one run."""

import asyncio
import statistics
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec

from dmas.chain.connection import Chain
from dmas.experiments.benchmarks.contenders import Call, Contender, Stall, answer, plain_http, workbench
from dmas.protocol.errors import InputError, PeerError
from dmas.world import World

X402 = "x402 exact"
_QUESTION = "What is 5 miles in kilometres?"
_SLOWED_BY_BLOCKS = ("paper", "escrow", "channel", X402)


@dataclass(frozen=True)
class Row:
    """One contender at one block time. A `block_time` of 0 mines each transaction at once.

    Times leave out each caller's first exchange, which opens its channel. Gas and transactions leave out nothing from
    that exchange to the last withdrawal, and are per exchange.
    """

    name: str
    block_time: int
    exchanges: int
    per_second: float
    median_ms: float
    p99_ms: float
    gas: float
    transactions: float


def contenders() -> dict[str, Contender]:
    """By name. x402 is a development dependency, and takes part if it is installed."""
    found: dict[str, Contender] = {"plain HTTP (aiohttp)": plain_http}
    found |= {mode: partial(workbench, mode) for mode in ("paper", "escrow", "channel")}
    if all(map(find_spec, ("x402", "flask"))):
        from dmas.experiments.benchmarks import x402_exact

        found |= {"plain HTTP (Flask)": x402_exact.plain_flask, X402: x402_exact.exact}
    return found


def not_compared() -> Iterator[str]:
    """What a reader might expect among the rows, and why it is not."""
    if X402 not in contenders():
        yield 'x402 exact: it is not installed (pip install "x402[evm,flask,requests]")'
    yield "x402 batch settlement: the package has the addresses of its contracts on public chains, but not their code"


async def compare(*, callers: int, seconds: float, block_time: int) -> AsyncIterator[Row]:
    """Measure everyone with instant blocks; then those that use the chain again, unless `block_time` is 0."""
    if callers < 1 or not 0 <= seconds <= 3_600 or block_time < 0:
        raise InputError("a benchmark takes at least 1 caller, 0 to 3,600 seconds and a block time of 0 or more")
    runs = [(name, 0) for name in contenders()]
    runs += [(name, block_time) for name, _ in runs if block_time and name in _SLOWED_BY_BLOCKS]
    async with await World.create("anvil") as host:
        for name, interval in runs:
            async with contenders()[name](host, callers) as stall, _mining(host.chain, interval):
                row = await _measure(name, interval, stall, host.chain, seconds)
            yield row


def ratios(rows: list[Row]) -> dict[str, float]:
    """The comparisons that the two settlements were built for."""
    found = {}
    for block_time in sorted({row.block_time for row in rows}):
        at = {row.name: row for row in rows if row.block_time == block_time}
        blocks = f"{block_time} s blocks" if block_time else "instant blocks"
        found[f"escrow / paper, median latency, {blocks}"] = at["escrow"].median_ms / at["paper"].median_ms
        if X402 in at:
            found[f"channel / {X402}, exchanges a second, {blocks}"] = at["channel"].per_second / at[X402].per_second
    return found


async def _measure(name: str, block_time: int, stall: Stall, chain: Chain, seconds: float) -> Row:
    first_block = await _height(chain) + 1
    await asyncio.gather(*(_time(name, call) for call in stall.calls))
    started = time.perf_counter()
    timed = await asyncio.gather(*(_time_until(name, call, started + seconds) for call in stall.calls))
    elapsed = time.perf_counter() - started
    await stall.settle()

    # From the blocks, so that nobody's own account of its costs is believed.
    numbers = range(first_block, await _height(chain) + 1)
    blocks = [await chain.rpc("eth_getBlockByNumber", hex(number), False) for number in numbers]
    latencies = sorted(1_000 * latency for caller in timed for latency in caller)
    sold = len(latencies) + len(stall.calls)
    return Row(
        name,
        block_time,
        exchanges=len(latencies),
        per_second=len(latencies) / elapsed,
        median_ms=statistics.median(latencies),
        p99_ms=latencies[len(latencies) * 99 // 100],
        gas=sum(int(block["gasUsed"], 16) for block in blocks) / sold,
        transactions=sum(len(block["transactions"]) for block in blocks) / sold,
    )


async def _time_until(name: str, call: Call, deadline: float) -> list[float]:
    latencies = [await _time(name, call)]
    while time.perf_counter() < deadline:
        latencies.append(await _time(name, call))
    return latencies


async def _time(name: str, call: Call) -> float:
    started = time.perf_counter()
    if (reply := await call(_QUESTION)) != answer(_QUESTION):
        raise PeerError(f"{name} gave {reply[:200]!r} instead of the answer")
    return time.perf_counter() - started


async def _height(chain: Chain) -> int:
    return int(await chain.rpc("eth_blockNumber"), 16)


@asynccontextmanager
async def _mining(chain: Chain, block_time: int) -> AsyncIterator[None]:
    if not block_time:
        yield
        return
    await chain.rpc("evm_setIntervalMining", block_time)
    try:
        yield
    finally:
        await chain.rpc("evm_setAutomine", True)
