"""Places the agents of a delegation graph: a tree from left to right, one leaf to a row, so nothing overlaps."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby, islice

import networkx as nx

from dmas.discovery.selection import entry_points
from dmas.protocol.capability import Profile
from dmas.views.diagrams.progress import FIRST, Edge, Progress
from dmas.views.drawing.picture import fitted, text_width
from dmas.views.drawing.wording import abridged

WHOLE_WORLD = 48  # with more agents than this, only those that a search touched are drawn
MAX_NODES = 120
NODE_HEIGHT = 20
_ROW, _GAP, _MARGIN, _LONGEST = 24, 22, 22, 210


@dataclass
class Node:
    """An agent's box. An `echo` stands for an agent that is drawn elsewhere: a cycle, or a second way to it."""

    did: str
    label: str
    parent: "Node | None"
    echo: bool
    depth: int
    children: list["Node"] = field(default_factory=list)
    x: float = 0
    y: float = 0  # of its middle
    width: float = 0

    @property
    def edge(self) -> Edge:
        """The referral that leads here."""
        return self.parent.did if self.parent else FIRST, self.did


@dataclass(frozen=True)
class Layout:
    """Nodes in breadth-first order, the room that they need, and how many agents were left out."""

    nodes: list[Node]
    width: float
    height: float
    hidden: int


def lay_out(searches: Sequence[Progress], services: Sequence[Profile] = (), start: Iterable[str] = ()) -> Layout:
    """One layout for all of `searches`, so that they can be compared, within the world of `services`."""
    shown = services if len(services) <= WHOLE_WORLD or not searches else ()
    graph, names = _listings(shown, start), {profile.did: profile.name for profile in services}
    for search in searches:
        names = search.names | names
        graph.add_edges_from(search.offered)
    followed = {edge for search in searches for edge in search.followed}
    if followed and len(graph.edges) > (MAX_NODES if shown else WHOLE_WORLD):
        graph.remove_edges_from(graph.edges - followed)  # too many to draw, so only the ways that were taken

    nodes: list[Node] = []
    placed: dict[str, Node] = {}
    for referrer, did in islice(nx.edge_bfs(graph, FIRST), MAX_NODES):
        parent, label = placed.get(referrer), fitted(abridged(names[did]), _LONGEST)
        nodes.append(node := Node(did, label, parent, did in placed, parent.depth + 1 if parent else 0))
        placed.setdefault(did, node)
        if parent:
            parent.children.append(node)
    height = _place_rows([node for node in nodes if node.parent is None], 6) + 2
    return Layout(nodes, _place_columns(nodes), height, len(names) - len(placed))


def _listings(services: Sequence[Profile], start: Iterable[str]) -> "nx.DiGraph[str]":
    """Who lists whom. `FIRST` lists `start`, the entry points, and a router of each cycle that these do not reach."""
    graph: nx.DiGraph[str] = nx.DiGraph()
    graph.add_nodes_from([FIRST, *(profile.did for profile in services)])
    listed = [(profile.did, did) for profile in services for child in profile.capability.children for did in child.dids]
    graph.add_edges_from(edge for edge in [*((FIRST, did) for did in start), *listed] if edge[1] in graph)
    entries, routers = entry_points(services), [each for each in reversed(services) if each.capability.children]
    for profile in [*(entries if len(entries) < len(services) else ()), *routers, *services]:
        if not nx.has_path(graph, FIRST, profile.did):
            graph.add_edge(FIRST, profile.did)
    return graph


def _place_columns(nodes: list[Node]) -> float:
    """Give each depth a column that is as wide as its longest label. Returns the width of them all."""
    x = float(_MARGIN)
    for _, level in groupby(nodes, lambda node: node.depth):
        column = list(level)
        width = max(text_width(node.label) for node in column) + 36
        for node in column:
            node.x, node.width = x, width
        x += width + _GAP
    return x - _GAP + 8


def _place_rows(siblings: list[Node], y: float) -> float:
    """Give each leaf a row, from `y` down, and centre each router beside its children. Returns the bottom."""
    for node in siblings:
        if node.children:
            y = _place_rows(node.children, y) + (0 if node.children[-1].children else 5)
            node.y = (node.children[0].y + node.children[-1].y) / 2
        else:
            node.y, y = y + _ROW / 2, y + _ROW
    return y
