"""The delegation graph: who refers to whom, and the order in which a search asked them."""

from collections.abc import Iterable, Mapping

from dmas.protocol.capability import Profile
from dmas.protocol.errors import InputError
from dmas.protocol.ids import AgentRef, did_of
from dmas.protocol.plural import count
from dmas.views.diagrams.layout import NODE_HEIGHT, Layout, Node, lay_out
from dmas.views.diagrams.progress import FIRST, Progress
from dmas.views.drawing.palette import BAD, INK, MUTED, NEUTRAL, OUTCOMES, PAPER, PROXY, RULE, SERVICE
from dmas.views.drawing.picture import Canvas, Picture, side_by_side, text_width
from dmas.views.runs import Run, events_of
from dmas.world import World


def delegation(run: Run | Mapping[str, Run], world: World | None = None) -> Picture:
    """A search, numbered in the order of visit. A dict of searches goes side by side.

    Given a `world` of up to 48 agents, those that the search never heard of are drawn too.
    """
    named = run if isinstance(run, Mapping) else {"": run}
    if not named:
        raise InputError("there is no search to draw")
    searches = {str(name): Progress.of(events_of(each)) for name, each in named.items()}
    services = services_of(world) if world else []
    start = [did for search in searches.values() for referrer, did in search.offered if referrer == FIRST]
    layout = lay_out(list(searches.values()), services, start)
    pictures = {name: draw(layout, search, absent(world) if world else {}) for name, search in searches.items()}
    return with_legend(side_by_side("Delegation graphs", pictures) if isinstance(run, Mapping) else pictures[""])


def network(world: World, start: Iterable[AgentRef] = ()) -> Picture:
    """The sellers in the registry, each router beside those that it lists. `start` goes leftmost."""
    layout = lay_out([], services_of(world), [did_of(agent) for agent in start])
    return draw(layout, None, absent(world))


def services_of(world: World) -> list[Profile]:
    """Every registered seller, revoked or not, oldest first."""
    directory = world.contracts.directory
    services = (profile for profile in directory.everyone() if profile.capability.type == "ServiceAgent")
    return sorted(services, key=lambda profile: directory.records[profile.address].rank)


def absent(world: World) -> dict[str, str]:
    """Why an agent will not answer, by DID."""
    off = {service.did: "off" for service in world.services if not service.online}
    return off | {profile.did: "revoked" for profile in services_of(world) if profile.revoked}


def draw(layout: Layout, search: Progress | None, away: Mapping[str, str]) -> Picture:
    """Draw a layout, marked with what `search` has done so far. With no search, it shows only the routers' lists."""
    canvas, progress = Canvas(), search or Progress()
    for node in sorted(layout.nodes, key=lambda node: node.edge in progress.followed):
        _draw_edge(canvas, node, progress)
    outcomes = progress.outcomes
    for node in layout.nodes:
        if search is None:
            _draw_node(canvas, node, SERVICE if node.children else NEUTRAL, None, "", away.get(node.did))
        else:
            _draw_visit(canvas, node, progress, outcomes.get(node.did), away.get(node.did))
    remark = f"{count(layout.hidden, 'agent')} not drawn" if layout.hidden else "" if layout.nodes else "nobody to ask"
    canvas.text(12, layout.height + 8, remark, 11, MUTED)
    return canvas.picture("A delegation graph", max(layout.width, 200), layout.height + (20 if remark else 0))


def with_legend(picture: Picture) -> Picture:
    """The picture, with a legend of its colours and marks below it."""
    canvas = Canvas()
    canvas.place(picture, 0, 0)
    entries = {f"{mark} {outcome}": colour for outcome, (colour, mark) in list(OUTCOMES.items())[:4]}
    width = canvas.legend(12, picture.height + 14, entries | {"waiting": PROXY})
    canvas.text(width, picture.height + 14, "↺ drawn elsewhere", 11, MUTED)
    return canvas.picture(picture.title, max(picture.width, width + 116), picture.height + 28)


def _draw_edge(canvas: Canvas, node: Node, search: Progress) -> None:
    followed = node.edge in search.followed
    colour, weight = (INK, 1.5) if followed else (MUTED, 1.0) if node.edge in search.offered else (RULE, 1.0)
    x, y = (node.parent.x + node.parent.width, node.parent.y) if node.parent else (node.x - 16, node.y)
    if node.parent or node.edge in search.offered:
        bend = (x + node.x - 4) / 2
        path = f"M{x:.1f} {y:.1f}C{bend:.1f} {y:.1f} {bend:.1f} {node.y:.1f} {node.x - 4:.1f} {node.y:.1f}"
        dashes = "3 2" if node.echo and not followed else None
        canvas.add("path", d=path, fill="none", stroke=colour, stroke_width=weight, stroke_dasharray=dashes)
        canvas.arrowhead(node.x, node.y, colour, size=5)


def _draw_visit(canvas: Canvas, node: Node, search: Progress, outcome: str | None, away: str | None) -> None:
    number = search.followed.get(node.edge) if node.echo else search.numbers.get(node.did)
    if number is None:
        waiting = node.edge in search.waiting if node.echo else any(did == node.did for _, did in search.waiting)
        _draw_node(canvas, node, PROXY if waiting else None, None, "", away)
    else:
        colour, mark = OUTCOMES[outcome] if outcome else (PROXY, "…")
        _draw_node(canvas, node, colour, number, mark, away)


def _draw_node(canvas: Canvas, node: Node, colour: str | None, number: int | None, mark: str, away: str | None) -> None:
    shape, dashes = (node.x, node.y - NODE_HEIGHT / 2, node.width, NODE_HEIGHT), "3 2" if node.echo or away else None
    if colour and (number or colour != PROXY) and not (node.echo and not number):
        canvas.tinted(*shape, colour, stroke_dasharray=dashes)
    else:
        canvas.box(*shape, PAPER, stroke=colour or RULE, stroke_dasharray=dashes)
    if number:
        canvas.badge(node.x + 10, node.y, number, radius=7.8)
    elif node.echo or away:
        sign = "↺" if node.echo else "⊘" if away == "revoked" else "○"
        canvas.text(node.x + 10, node.y, sign, 12, BAD if away else MUTED, "middle")
    canvas.text(node.x + 21, node.y, node.label, fill=INK if colour and not away else MUTED)
    if away:
        canvas.line(node.x + 19, node.y, node.x + 22 + text_width(node.label) * 0.92, node.y, BAD, stroke_width=1.3)
    canvas.text(node.x + node.width - 8, node.y, mark, 11, anchor="middle")
