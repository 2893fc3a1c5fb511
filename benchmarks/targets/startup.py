"""Whole processes, from start to exit."""

import asyncio
import re
import sys
import time

from dmas.protocol.errors import DmasError

from .figure import Figure, Samples, Scale

_ASK = ("-m", "dmas", "ask", "What is 5 miles in kilometres?")
_START = "async def start(): EmbeddedNode(Clock())\nasyncio.run(start())"
_BARE = ("-c", f"import asyncio, web3; from dmas.chain.nodes.embedded import Clock, EmbeddedNode\n{_START}")
_HEAVY = re.compile(r"\| +(?:web3|eth)(?:\.|$)", re.MULTILINE)  # a line of `-X importtime`


async def of_ask(scale: Scale) -> list[Figure]:
    """Imports are counted first, which also brings the files into the system's cache."""
    helping = Samples("web3 and py-evm in dmas --help", [await _heavy_imports("-m", "dmas", "--help")])
    loading = Samples("in the baseline", [await _heavy_imports(*_BARE)])
    asking, starting = Samples("dmas ask on the default world", []), Samples("importing web3, starting py-evm", [])
    for samples, arguments in [(asking, _ASK), (starting, _BARE)] * scale.repeats:
        started = time.perf_counter()
        await _python(*arguments)
        samples.values.append(time.perf_counter() - started)
    return [Figure(asking, starting, "s", at_most=2.5), Figure(helping, loading, "modules", at_most=0)]


async def _heavy_imports(*arguments: str) -> int:
    return len(_HEAVY.findall(await _python("-X", "importtime", *arguments)))


async def _python(*arguments: str) -> str:
    """What it wrote to its standard error."""
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(sys.executable, *arguments, stdout=pipe, stderr=pipe)
    errors = (await process.communicate())[1].decode(errors="replace")
    if process.returncode:
        raise DmasError(f"python {' '.join(arguments)} failed: {errors[-500:].strip()}")
    return errors
