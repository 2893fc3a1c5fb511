"""Tending many channels at once."""

import asyncio
from collections.abc import Awaitable, Iterable


async def side_by_side(jobs: Iterable[Awaitable[None]]) -> None:
    """Run all to their end before one's failure is raised, so that no channel's trouble cuts another's work short."""
    for result in await asyncio.gather(*jobs, return_exceptions=True):
        if result is not None:
            raise result
