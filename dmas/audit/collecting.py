"""Builds a bundle from a proxy agent's journal, and saves it for `dmas ask --evidence`."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from dmas.agents.proxy import ProxyAgent
from dmas.agents.purchase import Purchase
from dmas.audit import channel, ledger
from dmas.audit.bundle import SHOWS, Evidence, Exhibit
from dmas.audit.verifying import opened
from dmas.discovery.search import Discovery
from dmas.discovery.solving import Solution
from dmas.protocol.errors import DmasError, InputError
from dmas.protocol.ids import bytes_of
from dmas.protocol.plural import count
from dmas.protocol.replies import Exchange, Reply
from dmas.settlement import ON_CHAIN
from dmas.settlement.records import UNPROMISED, PurchaseRecord

Bought = Reply | Exchange | Purchase | Discovery | Solution | DmasError
_TEMPORARY = "\nThis chain ends with this process, and then nobody can audit it. See `dmas node`."


class NoEvidence(InputError):
    """None of the exchanges left anything that an audit could check."""


async def collect(proxy: ProxyAgent, *bought: Bought | Iterable[Bought]) -> Evidence:
    """The evidence of replies, exchanges, discoveries, or the errors that failed exchanges raised.

    An exchange whose request was never committed is left out.
    """
    await proxy.chain.watcher.sync()
    records = {record.id: record for record in _records(proxy, bought) if record.settlement in ON_CHAIN}
    exhibits = [exhibit for record in records.values() if (exhibit := _exhibit(proxy, record))]
    if not exhibits:
        raise NoEvidence(f"{proxy.name} has no committed exchange to show for this")
    return Evidence(
        chain_id=proxy.chain.id,
        ledger=proxy.contracts.ledger.address,
        exchanges=tuple(exhibits),
        channels=await channel.trails_of(proxy, [exhibit.signed for exhibit in exhibits if exhibit.signed]),
    )


async def save_evidence(proxy: ProxyAgent, bought: Bought | Iterable[Bought], path: str | Path) -> str:
    """Write the bundle for `dmas audit`, if there is one. Gives what the user should know about it."""
    try:
        evidence = await collect(proxy, bought)
    except NoEvidence as lack:
        return f"No evidence was written: {lack}."
    evidence.save(path)
    return (
        f"Wrote the evidence of {count(len(evidence.exchanges), 'exchange')} to {path}. Whoever gets it can read each "
        "question, the conversation that was shared with it, and each answer, and can prove who asked. It holds no "
        "key to your identity or your money."
    ) + (_TEMPORARY if proxy.chain.node.temporary else "")


def _records(proxy: ProxyAgent, bought: object) -> Iterator[PurchaseRecord]:
    match bought:
        case Purchase():
            yield bought.record
        case Discovery() | Solution():
            yield from _records(proxy, bought.exchanges)
        case Exchange():
            if record := proxy.journal.get("purchase", bytes_of(bought.id or ""), PurchaseRecord):
                yield record
        case _ if isinstance(bought, Reply | DmasError):
            yield from _records(proxy, bought.exchange or ())
        case Iterable() if not isinstance(bought, str):
            for item in bought:
                yield from _records(proxy, item)
        case _:
            raise InputError(f"evidence is of replies, exchanges, discoveries or errors, not {type(bought).__name__}")


def _exhibit(proxy: ProxyAgent, record: PurchaseRecord) -> Exhibit | None:
    signed = bool(record.request_proof)  # signatures stand in for its transactions
    commitment, transactions = (channel.signed_response(record), ()) if signed else ledger.committed(proxy, record)
    if not (signed or transactions):
        return None
    promised = record.stage not in UNPROMISED and bool(record.proof or not signed)
    bought = promised and commitment is not None and commitment == record.commitment
    secret = _secret(proxy, record) if bought else None
    reply = opened(record, secret) if secret else None
    envelope = record.envelope if bought else None
    return Exhibit(
        shows=SHOWS[sum(part is not None for part in (commitment, envelope, secret, reply))],
        payload=record.payload.decode(),
        commitment=commitment,
        envelope=envelope,
        secret=secret,
        reply=reply and reply.but(data=None),  # an audit reads the data from the envelope
        transactions=transactions,
        signed=channel.signatures_of(record, commitment is not None, bought) if signed else None,
    )


def _secret(proxy: ProxyAgent, record: PurchaseRecord) -> bytes | None:
    """A wrong key is left out: the proxy agent could have made it up."""
    side = proxy.side(record.settlement)
    secrets = record.secret, side.published(record)
    return next((secret for secret in secrets if secret and side.settlement.is_committed(record, secret)), None)
