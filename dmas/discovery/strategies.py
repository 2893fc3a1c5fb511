"""The order in which agents are asked. A strategy is an async function of a `Search`."""

import asyncio
from collections import deque

from dmas.discovery.search import Search


async def dfs(search: Search) -> None:
    """The paper's Algorithm 1. Candidates are pushed in reverse, so the first listed is the first asked."""
    stack = list(reversed(search.start))
    while stack and not await search.done():
        forwarded = await search.visit(stack.pop())
        stack.extend(reversed(forwarded))


async def bfs(search: Search) -> None:
    """Algorithm 1 with a queue in place of the stack."""
    queue = deque(search.start)
    while queue and not await search.done():
        forwarded = await search.visit(queue.popleft())
        queue.extend(forwarded)


async def parallel_bfs(search: Search) -> None:
    """Breadth-first, asking a whole level at once. Its exchanges share blocks, but may buy more than τ needed."""
    level = list(search.start)
    while level and not await search.done():
        forwarded = await asyncio.gather(*map(search.visit, level))
        level = [candidate for candidates in forwarded for candidate in candidates]
