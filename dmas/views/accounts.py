"""Tables of blocks, gas, money and exchanges. A fee is read from the buyer's record, which follows the chain."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from dmas.agents.agent import Agent
from dmas.agents.proxy import ProxyAgent
from dmas.discovery.solving import Solution
from dmas.protocol.capability import Profile
from dmas.protocol.errors import InputError
from dmas.protocol.events import Event, ExchangeEnded, Outcome, StepDone, Transaction
from dmas.protocol.ids import hex_of
from dmas.protocol.plural import count
from dmas.protocol.replies import Exchange, Referral, Reply
from dmas.settlement.channel.vouchers import Voucher
from dmas.settlement.records import PurchaseRecord, Stage
from dmas.views.drawing.picture import Picture
from dmas.views.drawing.tables import Table
from dmas.views.drawing.wording import clipped, in_gwei, money, words
from dmas.views.runs import Run, events_of, only, require
from dmas.world import World


def blocks(run: Run, last: int = 12) -> Table:
    """The last transactions of a run, with their blocks."""
    sent = sorted(only(Transaction, events_of(run)), key=lambda transaction: transaction.block)
    rows = [
        {
            "block": transaction.block,
            "from": transaction.actor.name,
            "call": transaction.action + ("" if transaction.succeeded else " (reverted)"),
            "value": money(transaction.value) if transaction.value else None,
            "gas": transaction.gas,
            "hash": transaction.hash,
        }
        for transaction in sent[max(0, len(sent) - last) :]
    ]
    title = f"The last {len(rows)} of {len(sent):,} transactions" if len(rows) < len(sent) else ""
    return Table(rows, title)


def gas(run: Run) -> Table:
    """What each kind of call used, and the total."""
    calls: defaultdict[str, list[Transaction]] = defaultdict(list)
    for transaction in (sent := only(Transaction, events_of(run))):
        calls[transaction.action].append(transaction)

    def row(call: str, group: list[Transaction], each: bool) -> dict[str, Any]:
        used, cost = sum(t.gas for t in group), money(sum(t.cost for t in group))
        mean = used // len(group) if each else None
        return {"call": call, "transactions": len(group), "gas each": mean, "gas": used, "paid for gas": cost}

    return Table([*(row(call, group, True) for call, group in calls.items()), row("total", sent, False)])


async def balances(*agents: Agent[Any]) -> Table:
    """Each agent's money: in its account, ready to withdraw, and still locked in a contract, such as a deposit."""
    rows = []
    for agent in agents:
        require(agent, Agent, "agents")
        owed, in_contracts = await agent.owed(), sum(locked.wei for locked in await agent.locked_up())
        amounts = {"account": await agent.balance(), "can withdraw": owed, "locked": in_contracts - owed}
        rows.append({"agent": agent.name, **amounts})
    return _priced(rows, "account", "can withdraw", "locked")


def vouchers(proxy: ProxyAgent, replies: Iterable[Reply]) -> Table:
    """What `proxy` signed to pay for these replies in a channel."""
    require(proxy, ProxyAgent, "a buyer")
    records = [proxy.record_of(reply) for reply in replies]
    if not all(record.request_proof for record in records):
        raise InputError("only a reply that was bought through a channel has a voucher")
    fields = {"sequence", "total", "fee", "lock", "root"}
    return _priced([Voucher.decode(r.proof).model_dump(include=fields) for r in records], "total", "fee")


def compare(runs: Mapping[str, Run]) -> Table:
    """One row for each named run. Its `cost` is the fees plus the buyer's gas, as in `Discovery.cost`."""
    return _priced([{"run": name, **totals(run)} for name, run in runs.items()], "fees", "buyer's gas", "cost")


def totals(run: Run, exchanges: Iterable[Exchange] = ()) -> dict[str, Any]:
    """The figures of a run. If it is bare events, `exchanges` supplies the records that say where each fee is now.

    A request that was never sent is not counted, and neither is a fee that a contract may still refund.
    """
    events, records = events_of(run), records_of([run, exchanges])
    made = {event.exchange for event in events if isinstance(event, StepDone | Transaction)} - {None}
    ended = {event.exchange: event for event in only(ExchangeEnded, events) if event.exchange in made}
    sent, times = only(Transaction, events), [event.time for event in events]
    fees = sum(r.cost - r.held if (r := records.get(e.exchange)) else e.fee - e.held for e in ended.values())
    gas = sum(t.cost for t in sent if t.exchange in ended and t.actor.did == ended[t.exchange].actor.did)
    return {
        "exchanges": len(ended),
        "answers": sum(event.outcome == "answer" for event in ended.values()),
        "fees": fees,
        "buyer's gas": gas,
        "cost": fees + gas,
        "blocks": len({transaction.block for transaction in sent}),
        "seconds": round(max(times, default=0.0) - min(times, default=0.0), 2),
    }


def bill(sums: Mapping[str, Any]) -> str:
    """The `totals` of a run, in one line."""
    return f"{count(sums['exchanges'], 'exchange')} · fees {money(sums['fees'])} · with gas {money(sums['cost'])}"


def exchanges(run: Run) -> Table:
    """Who was asked, in order, and what came of it. It takes a search, a solution, or a list of exchanges."""
    rows = []
    for at, exchange in enumerate(getattr(run, "exchanges", run if isinstance(run, Iterable) else [run]), 1):
        require(exchange := exchange.exchange if isinstance(exchange, Reply) else exchange, Exchange, "exchanges")
        outcome, text, fee = said(exchange)
        rows.append({"#": at, "agent": exchange.agent, "outcome": outcome, "reply": clipped(text, 160), "fee": fee})
    return Table(rows)


def plan(solved: Solution) -> Picture:
    """What `solve` did: each step, the steps whose results it uses, who answered it and what it cost."""
    require(solved, Solution, "what `solve` gives")
    return steps(solved).picture


def steps(solved: Solution) -> Table:
    """The rows of `plan`."""
    rows = []
    for step in solved.steps:
        reply = f"{step.answer.agent}: {step.answer.text}" if step.answer else f"✕ {in_gwei(step.reason)}"
        sums = {name: totals(step.searches)[name] for name in ("exchanges", "fees", "cost")}
        rows.append({"step": step.number, "uses": step.needs, "question": step.question, "reply": reply, **sums})
    return _priced(rows, "fees", "cost")


def agents(listed: Iterable[Agent[Any] | Profile] | Mapping[str, Agent[Any]]) -> Table:
    """What agents advertise."""
    everyone = listed.values() if isinstance(listed, Mapping) else listed
    profiles = [agent.profile if isinstance(agent, Agent) else agent for agent in everyone]
    rows = [
        {
            "name": profile.name,
            "role": role(profile),
            "fee": money(profile.capability.fee) if profile.capability.type == "ServiceAgent" else None,
            "description": clipped(profile.capability.description, 70),
        }
        for profile in profiles
    ]
    return Table(rows)


def role(profile: Profile) -> str:
    """Buyer, seller, router or judge, and whether it is revoked."""
    capability = profile.capability
    kinds = {"ProxyAgent": "buyer", "Arbiter": "judge"}
    kind = kinds.get(capability.type, "router" if capability.children else "seller")
    return f"{kind}, revoked" if profile.revoked else kind


def said(exchange: Exchange) -> tuple[Outcome, str, str]:
    """An exchange as it stands now: its outcome; the answer, reason, error or referred names; and its fee."""
    text = words(exchange.error) or getattr(exchange.reply, "text", "") or getattr(exchange.reply, "reason", "")
    if isinstance(exchange.reply, Referral):
        ended = only(ExchangeEnded, exchange.events)[-1]
        text = ", ".join(party.name for party in ended.referred) or ended.summary
    record = records_of(exchange).get(exchange.id)
    return *outcome_now(exchange.outcome, text, record), fee_now(record)


def records_of(run: Run) -> dict[str | None, PurchaseRecord]:
    """A run's records, by the id of the exchange. Bare events and a closed world have none."""
    if isinstance(run, World):
        journals = [] if run.closed else [proxy.journal for proxy in run.proxies]
        return {hex_of(r.id): r for journal in journals for r in journal.entries("purchase", PurchaseRecord)}
    if record := getattr(run, "record", None):
        return {run.id: record}
    parts = (
        [run.exchange] if hasattr(run, "exchange") and not isinstance(run, Event) else getattr(run, "exchanges", run)
    )
    return {k: r for part in parts for k, r in records_of(part).items()} if isinstance(parts, Iterable) else {}


def fee_now(record: PurchaseRecord | None) -> str:
    """The fee in words: the amount, and whether a contract holds it or has refunded it."""
    if record is None or not record.cost:
        return f"{money(record.response.fee)}, refunded" if record and was_refunded(record) else money(0)
    amounts = money(record.response.fee) + (f" and a bond of {money(record.bond)}" if record.bond else "")
    until = "the challenge ends" if record.objection else "the key comes"
    return f"{amounts}, held until {until}" if record.held else amounts


def was_refunded(record: PurchaseRecord) -> bool:
    """Whether a fee was paid or promised, and is the buyer's again."""
    return record.standing == "void" and bool(record.proof or any(sent.value for sent in record.transactions))


def outcome_now(outcome: Outcome, text: str, record: PurchaseRecord | None) -> tuple[Outcome, str]:
    """An exchange's outcome and text, corrected for a challenge or a key that came after it had ended."""
    if record and record.objection and record.stage != Stage.DONE:
        return "failed", record.cheat or text
    if record and record.stage == Stage.DONE and record.cost and outcome == "failed" and not record.cheat:
        return outcome, "the reply came late, and the buyer has it now"
    return outcome, text


def _priced(rows: list[dict[str, Any]], *columns: str) -> Table:
    return Table([row | {column: money(row[column]) for column in columns} for row in rows])
