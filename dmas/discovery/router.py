"""The handler of a routing agent."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from dmas.discovery.selection import Selector, select
from dmas.protocol.capability import Profile
from dmas.protocol.ids import did_of
from dmas.protocol.replies import Decline, Referral, Request


@dataclass(frozen=True)
class Router:
    """Refers a request to those of its children that `selector` picks, and to nobody else."""

    children: Callable[[], Sequence[Profile]]
    selector: Selector

    async def __call__(self, request: Request) -> Referral | Decline:
        children = self.children()
        own = {child.did for child in children}
        chosen = [did for did in map(did_of, await select(self.selector, request.text, children)) if did in own]
        return Referral(chosen) if chosen else Decline("none of my agents does that")
