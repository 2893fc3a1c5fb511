"""Where a search stands, worked out from its events so far."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from dmas.protocol import events
from dmas.protocol.events import Event, ExchangeEnded, Party
from dmas.protocol.plural import count
from dmas.views.drawing.wording import in_gwei

Edge = tuple[str, str]  # a referrer's DID, and the DID that it named
FIRST = "FirstSelect"  # the referrer of those that a search starts with


@dataclass
class Progress:
    """Agents are known by DID. `waiting` is a stack if `is_stack`, and otherwise a queue, with the next first."""

    is_stack: bool = False
    names: dict[str, str] = field(default_factory=dict)
    offered: dict[Edge, None] = field(default_factory=dict)  # an ordered set
    waiting: list[Edge] = field(default_factory=list)
    followed: dict[Edge, int] = field(default_factory=dict)  # the number of the first visit along it
    numbers: dict[str, int] = field(default_factory=dict)  # of each agent's first visit
    visits: int = 0
    ended: list[ExchangeEnded] = field(default_factory=list)
    reason: str = ""
    rule: str = ""

    @classmethod
    def of(cls, heard: Iterable[Event], is_stack: bool = False) -> "Progress":
        """The state after these events. If they hold several searches, it is that of the last."""
        progress = cls()
        for event in heard:
            if isinstance(event, events.SearchStarted):
                progress = cls(is_stack)
            progress._apply(event)
        return progress

    @property
    def outcomes(self) -> dict[str, str]:
        """How each agent's last exchange ended."""
        return {event.service.did: event.outcome for event in self.ended}

    @property
    def ending(self) -> str:
        """Why the search ended, in words."""
        if self.reason == "stopped":
            return f"τ held: {self.rule}"
        if self.reason == "limit":
            return f"a limit ended it: {in_gwei(self.rule) or 'the most exchanges that a search may make'}"
        if unasked := {did for _, did in self.waiting} - self.numbers.keys():
            return f"the strategy returned, with {count(len(unasked), 'agent')} not asked"
        if too_dear := sum(e.outcome == "failed" and e.summary.startswith("BudgetExceeded") for e in self.ended):
            return f"the budget ran out, with {count(too_dear, 'agent')} too dear to ask"
        return "nobody was left to ask"

    def _apply(self, event: Event) -> None:
        match event:
            case events.SearchStarted():
                self._offer(FIRST, event.candidates)
            case events.Referred():
                self._offer(event.agent.did, event.candidates)
            case events.Visited():
                self.visits += 1
                self.followed.setdefault(self._take(event.referrer, event.agent), self.visits)
                self.numbers.setdefault(event.agent.did, self.visits)
            case events.Skipped():
                self._take(event.referrer, event.agent)
            case events.ExchangeEnded():
                self.ended.append(event)
            case events.SearchEnded():
                self.reason, self.rule = event.reason, event.rule

    def _offer(self, referrer: str, candidates: tuple[Party, ...]) -> None:
        edges = [(referrer, party.did) for party in candidates]
        self.names |= {party.did: party.name for party in candidates}
        self.offered |= dict.fromkeys(edges)
        self.waiting = edges + self.waiting if self.is_stack else self.waiting + edges

    def _take(self, referrer: Party | None, agent: Party) -> Edge:
        edge = (referrer.did if referrer else FIRST, agent.did)
        self.names[agent.did], self.offered[edge] = agent.name, None
        if edge in self.waiting:
            self.waiting.remove(edge)
        return edge
