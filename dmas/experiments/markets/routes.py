"""The routers of a market: who knows which topic's sellers, and whom an honest router refers a buyer to."""

from random import Random
from typing import Any

from dmas.protocol.errors import InputError

_KEEPERS = 3  # the routers that list each topic's sellers
_ENTRANCES = 3  # the routers that each buyer starts from


class Routes:
    """The nodes of `network` are routers, and its edges are referrals. By default, each refers to four in a ring."""

    def __init__(self, count: int, network: Any, topics: int, buyers: tuple[str, ...], draws: Random) -> None:
        import networkx as nx

        network = nx.circulant_graph(count, [1, 2]) if network is None else network
        if not isinstance(network, nx.Graph) or not len(network):
            raise InputError(f"network is a networkx graph with a node for each router, not {network!r}")
        if count not in (0, len(network)):
            raise InputError(f"the network has {len(network)} nodes, and routers is {count}; give only one of them")
        self.names = [f"router {number}" for number in range(len(network))]
        graph = nx.DiGraph(nx.relabel_nodes(network, dict(zip(network, self.names, strict=True))))
        self.keepers = [draws.sample(self.names, min(_KEEPERS, len(graph))) for _ in range(topics)]
        self.entrances = {buyer: draws.sample(self.names, min(_ENTRANCES, len(graph))) for buyer in buyers}
        self.onward: list[dict[str, list[str]]] = []  # by topic and router: its neighbours, nearest a keeper first
        backwards = graph.reverse()
        for keepers in self.keepers:
            hops = {name: hop for hop, layer in enumerate(nx.bfs_layers(backwards, keepers)) for name in layer}
            leads = {name: [to for to in graph[name] if to in hops and to != name] for name in graph}
            self.onward.append({name: sorted(leads[name], key=hops.__getitem__) for name in graph})
