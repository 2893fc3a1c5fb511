"""Worlds that each start on their own copy of one embedded chain, so that the contracts are deployed only once."""

from copy import deepcopy

import dmas
from dmas.chain.nodes.embedded import EmbeddedNode
from dmas.chain.nodes.rpc import Node
from dmas.clock import Clock

_first = []


async def new_world(settlement="paper", **options):
    if not _first:
        async with await dmas.World.create() as first:
            _first.append(first)
    node, not_copied = EmbeddedNode(clock := Clock()), (*vars(Node()), "_clock", "_tasks", "_state")
    vars(node).update(deepcopy({name: it for name, it in vars(_first[0].chain.node).items() if name not in not_copied}))
    node._state = node._chain.get_vm().state
    return await dmas.World.create(node, deployment=_first[0].deployment, settlement=settlement, clock=clock, **options)
