"""What the buyer, the seller, the store and the public know of one exchange, read from their state."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from dmas.agents.purchase import Purchase
from dmas.agents.service import ServiceAgent
from dmas.chain.watcher import Log
from dmas.protocol.errors import InputError, PeerError
from dmas.protocol.events import Message, StepDone, Stored
from dmas.protocol.messages import Body
from dmas.protocol.plural import count
from dmas.settlement.records import Deal, Sale, Stage
from dmas.views.accounts import was_refunded
from dmas.views.drawing.palette import CHAIN, INK, MUTED, PANEL, PAPER, PROXY, RULE, SERVICE, STORE
from dmas.views.drawing.picture import COLUMN, Canvas, Picture, fitted, wrapped
from dmas.views.drawing.wording import abridged, money, words
from dmas.views.runs import only, require

_CARD, _GAP, _LINE, _TOP = COLUMN // 2 - 6, 6, 15, 70
_SECRETS = ("question", "answer", "key")

Holder = Literal["buyer", "contract", "seller"]


class Fact(NamedTuple):
    """Something that a party has held since `step`. `reveals` is one of the three secrets, or nothing."""

    step: int
    text: str
    reveals: str = ""


def fee_place(purchase: Purchase) -> tuple[Holder, str]:
    """Who has the fee now according to the chain, and that in words."""
    record, settlement = purchase.record, purchase.settlement
    collected = published(purchase) if settlement.locked else record.cost
    if _saw(purchase, "Paid") or (collected and not settlement.judged):
        return "seller", f"{purchase.service.name} has it"
    if not record.cost:
        return "buyer", f"{purchase.proxy.name} {'has it back' if was_refunded(record) else 'has not paid it'}"
    if _saw(purchase, "Upheld"):
        return "contract", "the judge has accepted an answer, so it can go only to the seller"
    if _saw(purchase, "Challenged"):
        return "contract", "it waits, with a bond, for a defence that has not come"
    if published(purchase):
        return "contract", "it waits until the answer can no longer be challenged"
    return "contract", "it waits in the contract for the secret s"


def published(purchase: Purchase) -> bool:
    """Whether the seller has put the secret on the chain."""
    return purchase.record.commitment is not None and purchase.side.published(purchase.record) is not None


def deposited(purchase: Purchase) -> int:
    """The wei that the buyer has locked up in order to pay off the chain."""
    return sum(locked.wei for locked in purchase.side.locked_up())


def _saw(purchase: Purchase, event: str) -> Log | None:
    contracts = purchase.proxy.contracts
    contract = contracts.ledger.address if event.endswith("Committed") else purchase.payload.condition
    return contracts.exchanges.get(contract, event, purchase.record.id)


def knowledge(purchase: Purchase, service: ServiceAgent) -> Picture:
    """Four cards, one for each party. What the latest step added is marked. No key or salt is ever printed."""
    known = facts(purchase, service)
    steps = [done.number for done in only(StepDone, purchase.events)[-1:]]
    latest = max(steps + [fact.step for held in known.values() for fact in held])
    headings = [(purchase.proxy.name, "buyer", PROXY), (service.name, "seller", SERVICE)]
    headings += [("The store", "", STORE), ("The public", "", CHAIN)]
    canvas, cards, y = Canvas(), list(zip(headings, known.values(), strict=True)), 0
    for pair in (cards[:2], cards[2:]):
        height = _TOP + 6 + max(_LINE, *(sum(map(_height, held)) for _, held in pair))
        for at, (heading, held) in enumerate(pair):
            canvas.place(_card(height, heading, held, latest), 3 + at * (_CARD + _GAP), y)
        y += height + _GAP
    return canvas.picture("What each party knows", COLUMN, y)


def facts(purchase: Purchase, service: ServiceAgent) -> dict[str, list[Fact]]:
    """What each party knows, under the keys "buyer", "seller", "store" and "public"."""
    require(purchase, Purchase, "a purchase from `proxy.prepare`")
    require(service, ServiceAgent, "a seller")
    if service.did != purchase.service.did:
        raise InputError(f"this purchase is from {purchase.service.name}, not from {service.name}")
    done = {event.number for event in only(StepDone, purchase.events)}
    sale = service.journal.get("sale", purchase.record.id, Sale)
    return {
        "buyer": list(_of_buyer(purchase, done)),
        "seller": list(_of_seller(purchase, sale, done)),
        "store": [Fact(4, f"An envelope: {e.size:,} bytes of ciphertext") for e in only(Stored, purchase.events)],
        "public": list(_of_public(purchase)),
    }


def _of_buyer(purchase: Purchase, done: set[int]) -> Iterator[Fact]:
    record = purchase.record
    yield Fact(0, f"The question: “{purchase.payload.text}”", "question")
    yield Fact(0, "A secret salt")
    if record.request_proof:
        yield Fact(1, "Its own signature on the request")
    if record.commitment:
        yield Fact(5, "The envelope, with the hash that was committed")
    if record.request_proof and record.proof:
        yield Fact(5, f"A voucher that it signed: {money(record.response.fee)} for the secret s")
    if record.secret:
        yield from _unlocked(purchase, record, 7)
    elif published(purchase):
        yield Fact(7, "The secret s, which it can read from the chain", "key")
    elif 6 in done:
        yield Fact(6, "A sealed key, not yet opened")


def _of_seller(purchase: Purchase, sale: Sale | None, done: set[int]) -> Iterator[Fact]:
    if 3 in done:
        yield Fact(3, f"The question: “{purchase.payload.text}”", "question")
        yield Fact(3, "The salt")
    elif sent := [message for message in only(Message, purchase.events) if message.kind == "payload"]:
        yield Fact(2, f"A sealed message of {sent[-1].size:,} bytes, not yet opened")
    if sale and sale.envelope:
        yield from _unlocked(purchase, sale, 4)
    if sale and sale.stage == Stage.RELEASED and sale.response.fee:
        proof = "A signed voucher" if sale.request_proof else "The chain shows the payment"
        yield Fact(6, f"{proof}: {money(sale.response.fee)}")


def _unlocked(purchase: Purchase, deal: Deal, step: int) -> Iterator[Fact]:
    """What a party that has the key can read. A seller knows its own answer, even if it spoils the key or envelope."""
    settlement = purchase.settlement
    yield Fact(step, "The secret s, and so the key κ" if settlement.locked else "The key κ", "key")
    try:
        body = Body.decode(settlement.cipher.decrypt(deal.envelope, settlement.key(deal, deal.secret), deal.id))
        yield Fact(step, f"The {body.kind}: “{body.text or count(len(body.dids), 'agent')}”", "answer")
    except PeerError:
        yield Fact(step, "The answer that it wrote", "answer") if isinstance(deal, Sale) else Fact(step, "No answer")


def _of_public(purchase: Purchase) -> Iterator[Fact]:
    buyer, seller = purchase.proxy.name, purchase.service.name
    if wei := deposited(purchase):
        yield Fact(1, f"{buyer} has a deposit in a contract: {money(wei)}")
    if request := _saw(purchase, "RequestCommitted"):
        yield Fact(1, f"{buyer} asked {seller}")
        yield Fact(1, f"The payload's hash: {words(request['requestHash'])}")
    if response := _saw(purchase, "ResponseCommitted"):
        yield Fact(4, f"The envelope's hash: {words(response['envelopeHash'])}")
        lock = ", and a lock: the hash of s" if purchase.settlement.locked and response["fee"] else ""
        yield Fact(4, f"The fee: {money(response['fee'])}{lock}")
    if _saw(purchase, "Fulfilled"):
        yield Fact(5, f"The fee was paid: {fee_place(purchase)[1]}")
    if published(purchase):
        yield Fact(7, "The secret s, which opens nothing without the salt")
    if challenge := _saw(purchase, "Challenged"):
        yield Fact(8, f"A challenge, with a bond of {money(challenge['bond'])}")
    if (upheld := _saw(purchase, "Upheld")) and upheld["answer"]:
        yield Fact(8, f"The question: “{purchase.payload.text}”", "question")
        yield Fact(8, f"The answer that the checker accepted: “{upheld['answer'].decode(errors='replace')}”", "answer")
    elif upheld:
        yield Fact(8, "The judge's approval. Only the judge was shown the texts")


def _lines(fact: Fact) -> list[str]:
    return wrapped(abridged(fact.text), _CARD - 22, 11, most=4)


def _height(fact: Fact) -> int:
    return _LINE * len(_lines(fact)) + 7


def _card(height: float, heading: tuple[str, str, str], held: list[Fact], latest: int) -> Picture:
    canvas = Canvas()
    name, role, colour = heading
    canvas.box(0, 3, _CARD, height, PANEL, 6)
    canvas.tinted(0, 3, _CARD, 28, colour)
    canvas.text(10, 17, fitted(name, _CARD - 60, 13, bold=True), 13, bold=True)
    canvas.text(_CARD - 10, 17, role, 11, MUTED, "end")
    left = 6
    for secret, width in zip(_SECRETS, (88, 82, 62), strict=True):
        has = any(fact.reveals == secret for fact in held)
        canvas.box(left, 39, width, 19, INK if has else PANEL, 9, stroke=INK if has else RULE)
        canvas.text(left + width / 2, 48.5, f"{'✓' if has else '✕'} {secret}", 11, PAPER if has else MUTED, "middle")
        left += width + 3
    y = float(_TOP)
    for fact in held:
        if fact.step == latest:
            canvas.box(4, y - 2, _CARD - 8, _height(fact) - 3, colour, 3, fill_opacity=0.2)
            canvas.box(4, y - 2, 3, _height(fact) - 3, colour, 1)
        for at, line in enumerate(_lines(fact)):
            canvas.text(12, y + 7.5 + at * _LINE, line, 11)
        y += _height(fact)
    if not held:
        canvas.text(12, y + 7.5, "Nothing of this exchange", 11, MUTED)
    return canvas.picture(name, _CARD, height)
