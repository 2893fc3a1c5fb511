"""A discovery as `dmas ask` prints it."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from dmas.cli.common import say
from dmas.protocol.errors import describe
from dmas.protocol.events import Event, Transaction

if TYPE_CHECKING:
    from dmas.discovery.search import Discovery
    from dmas.protocol.replies import Exchange


def as_object(found: "Discovery", events: Sequence[Event]) -> dict[str, Any]:
    """The fields of `ask --json`."""
    return {
        "answers": [{"agent": answer.agent, "did": answer.did, "text": answer.text} for answer in found.answers],
        "exchanges": [
            {
                "id": exchange.id,
                "agent": exchange.agent,
                "did": exchange.did,
                "referrer": exchange.referrer,
                "outcome": exchange.outcome,
                "reason": _reason(exchange) or None,
                "fee": str(exchange.fee),
                "transactions": exchange.transactions,
                "gas": exchange.gas,
            }
            for exchange in found.exchanges
        ],
        "other_transactions": [
            {"agent": sent.actor.name, "action": sent.action, "hash": sent.hash, "gas": sent.gas}
            for sent in _apart(events)
        ],
    }


def print_report(found: "Discovery", events: Sequence[Event], settlement: str, reply: str | None) -> None:
    """The delegation tree, numbered in the order of visit; the totals; the answers; a model's reply."""
    rows = list(_tree(list(enumerate(found.exchanges, 1)), None, 0))
    width = max((len(label) for label, _ in rows), default=0)
    if rows:
        say(f"{'':{width}}  {'outcome':11} {'fee (wei)':>19} {'gas':>8}")
    for label, exchange in rows:
        line = f"{label:{width}}  {exchange.outcome:11} {exchange.fee:>19,} {exchange.gas:>8,}"
        say(f"{line}  {' '.join(_reason(exchange).split())}".rstrip())
    if rows:
        gas = sum(exchange.gas for exchange in found.exchanges)
        say(f"{'total':{width}}  {settlement:11} {found.spent:>19,} {gas:>8,}")
        if apart := _apart(events):
            actions = ", ".join(dict.fromkeys(sent.action for sent in apart))
            say(f"Apart from the exchanges: {sum(sent.gas for sent in apart):,} gas ({actions})")
        say()
    for answer in found.answers:
        say(f"{answer.agent}: {answer.text}")
    if reply:
        say(f"\n{reply}")
    if not found.answers:
        say("No answer: " + ("no agent that was asked gave one." if rows else "no agent matches the request."))


def _tree(numbered: "list[tuple[int, Exchange]]", referrer: str | None, depth: int) -> "Iterator[tuple[str, Exchange]]":
    for number, exchange in numbered:
        if (exchange.referrer, exchange.depth) == (referrer, depth):
            branch = "   " * (depth - 1) + "`- " if depth else ""
            yield f"{branch}{number}. {' '.join(exchange.agent.split())[:40]}", exchange
            yield from _tree(numbered, exchange.did, depth + 1)


def _reason(exchange: "Exchange") -> str:
    return describe(exchange.error) if exchange.error else getattr(exchange.reply, "reason", "")[:200]


def _apart(events: Sequence[Event]) -> list[Transaction]:
    return [event for event in events if isinstance(event, Transaction) and event.exchange is None]
