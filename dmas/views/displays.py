"""How a notebook shows worlds, agents, replies and discoveries."""

from collections.abc import Callable
from typing import Any

from IPython.core.getipython import get_ipython

from dmas.agents.agent import Agent
from dmas.chain.artifacts import Build
from dmas.discovery.search import Discovery
from dmas.discovery.solving import Solution
from dmas.protocol.capability import Capability, Profile
from dmas.protocol.errors import DmasError
from dmas.protocol.plural import count
from dmas.protocol.replies import Answer, Decline, Exchange, Referral, Reply
from dmas.views import accounts
from dmas.views.diagrams.progress import Progress
from dmas.views.drawing import listings
from dmas.views.drawing.markup import card, page, paragraph
from dmas.views.drawing.palette import CHAIN, NEUTRAL, OUTCOMES, PROXY, SERVICE
from dmas.views.drawing.tables import Table
from dmas.views.drawing.wording import abridged, clipped, money
from dmas.views.failures import BRIEF, show_briefly
from dmas.world import World


def profile_card(profile: Profile) -> str:
    """Who an agent is and what it sells."""
    capability, selling = profile.capability, profile.capability.type == "ServiceAgent"
    facts = [accounts.role(profile), f"fee {money(capability.fee)}" if selling else "", abridged(profile.did)]
    children = ", ".join(child.name or count(len(child.dids), "agent") for child in capability.children)
    body = paragraph(capability.description) + paragraph(children and f"Refers to {children}")
    colour = NEUTRAL if profile.revoked else SERVICE if selling else PROXY
    return card(colour, profile.name, " · ".join(filter(None, facts)), body)


def _world(world: World) -> str:
    facts = [str(world.chain.node), f"block {world.chain.watcher.height}", f"{world.settlement.name} settlement"]
    facts += [count(len(world.services), "seller"), count(len(world.proxies), "buyer")]
    body = paragraph(clipped(", ".join(agent.name for agent in world), 600))
    return card(CHAIN, "A closed world" if world.closed else "A world", " · ".join(facts), body)


def _exchange(exchange: Exchange) -> str:
    outcome, text, fee = accounts.said(exchange)
    colour, mark = OUTCOMES[outcome]
    cost = f"fee {fee} · {count(len(exchange.transactions), 'transaction')} · buyer's gas {money(exchange.gas_cost)}"
    return card(colour, f"{mark} {outcome} from {exchange.agent}", cost, paragraph(text))


def _reply(reply: Reply) -> str | None:
    try:
        return _exchange(reply.exchange)
    except DmasError:  # made by hand
        return None


def _discovery(found: Discovery) -> str:
    facts = f"{accounts.bill(accounts.totals(found))} · {Progress.of(found.events).ending}"
    heading = f"{count(len(found.answers), 'answer')} to “{clipped(found.text, 80)}”"
    return card(PROXY, heading, facts) + accounts.exchanges(found).markup


def _solution(solved: Solution) -> str:
    facts = f"{count(len(solved.steps), 'step')} · {accounts.bill(accounts.totals(solved))}"
    heading = f"{'The answer' if solved.answer else 'No answer'} to “{clipped(solved.question, 80)}”"
    return card(PROXY, heading, facts, paragraph(solved.text or "")) + accounts.steps(solved).markup


def _build(build: Build) -> str:
    rows = [{"contract": name, "bytes": len(a.runtime)} for name, a in build.contracts.items() if a.bytecode]
    return Table(rows, f"Compiled by {build.compiler}").markup


_DISPLAYS: dict[type, Callable[[Any], str | None]] = {
    World: _world,
    Build: _build,
    Agent: lambda agent: profile_card(agent.profile),
    Profile: profile_card,
    Capability: lambda capability: listings.schema(capability).markup,
    Exchange: _exchange,
    **dict.fromkeys((Answer, Referral, Decline), _reply),
    Discovery: _discovery,
    Solution: _solution,
}


def html_of(value: object) -> str | None:
    """The rich display of one of the workbench's objects."""
    markup = next(show(value) for kind, show in _DISPLAYS.items() if isinstance(value, kind))
    return markup and page(markup)


def register() -> None:
    """Tell IPython, if it is running. A user's own handler of exceptions stays."""
    if (shell := get_ipython()) and shell.display_formatter:
        if not shell.custom_exceptions:
            shell.set_custom_exc(BRIEF, show_briefly)
        for kind in _DISPLAYS:
            shell.display_formatter.formatters["text/html"].for_type(kind, html_of)
