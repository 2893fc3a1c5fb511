"""Agents that cheat, to try against your own.

- A dishonest service agent is a value: `await world.add_service("mallory", handler, settlements=cheats.WITHHOLD_KEY)`.
- A dishonest move is a function of ordinary agents: `await cheats.race_refund(mallory, reply)`. It raises the error
  of the check that stops it.
- `play` stages one of `ATTACKS` from start to finish and counts the money; `play_all` stages them all.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, Literal

from dmas import audit
from dmas.agents.proxy import ProxyAgent
from dmas.agents.purchase import Purchase
from dmas.agents.service import ServiceAgent
from dmas.audit.collecting import NoEvidence
from dmas.protocol.crypto import ENCRYPTED, derive_key
from dmas.protocol.errors import DmasError, InputError, PeerError, Reverted
from dmas.protocol.ids import AgentRef, bytes_of
from dmas.protocol.messages import Delivery, Notice, frame
from dmas.protocol.replies import Answer, Reply, Request
from dmas.settlement import ON_CHAIN, settlement_named
from dmas.settlement.channel.vouchers import Voucher
from dmas.settlement.dishonest import COLLECT_SILENTLY as COLLECT_SILENTLY
from dmas.settlement.dishonest import DENY_RESPONSE as DENY_RESPONSE
from dmas.settlement.dishonest import GARBAGE as GARBAGE
from dmas.settlement.dishonest import OVERCHARGE as OVERCHARGE
from dmas.settlement.dishonest import UNCHECKED as UNCHECKED
from dmas.settlement.dishonest import WITHHOLD_KEY as WITHHOLD_KEY
from dmas.settlement.dishonest import WRONG_KEY as WRONG_KEY
from dmas.settlement.interface import Settlement
from dmas.settlement.records import PurchaseRecord, Sale
from dmas.testing.wallet import Wallet
from dmas.world import World

_QUESTION, _RIGHT = "Factor 91", "7 x 13"
_CHANNEL, _JUDGED, _REFUNDABLE = ("channel",), ("warranty",), ("escrow", "warranty")


async def walk_away(proxy: ProxyAgent, service: AgentRef, text: str = "hello") -> Purchase:
    """Have the work done, and never pay. Nothing stops this; the purchase holds an envelope and no key."""
    async with _ordered(proxy, service, text) as purchase:
        purchase.end(None)
        return purchase


async def take_without_paying(proxy: ProxyAgent, service: AgentRef, text: str = "hello", proof: bytes = b"") -> Reply:
    """Ask for the key with the condition unfulfilled, showing `proof` in place of a payment."""
    async with _ordered(proxy, service, text) as purchase:
        purchase.record.proof = proof
        request, purchase.record.proof = purchase.key_request(), b""  # the journal must not take it for a payment
        return purchase.decrypt(await purchase.peer.send("key", request))


async def deny_request(proxy: ProxyAgent, service: AgentRef, text: str = "hello") -> Purchase:
    """Send a request with no transaction and no signature behind it, so as to deny it later."""
    async with _ordered(proxy, service, text, committed=False) as purchase:
        return purchase


def forge_request(purchase: Purchase, text: str, proof: bytes | None = None) -> bytes:
    """A sealed request that has the id of `purchase`, and another question or another proof of commitment."""
    record, payload = purchase.record, purchase.payload.but(text=text).encode()
    delivery = Delivery(payload=payload, proof=record.request_proof if proof is None else proof)
    return frame(record.id, ENCRYPTED.seal(delivery.encode(), purchase.service.key, "payload", record.id))


def swap_envelope(service: ServiceAgent, purchase: Purchase) -> bytes:
    """A sealed notice with the commitment that `service` made for `purchase`, and a damaged envelope."""
    if (sale := service.journal.get("sale", purchase.record.id, Sale)) is None or not sale.envelope:
        raise InputError(f"{service.name} has not answered this purchase, so there is no envelope to swap")
    notice = Notice(commitment=sale.response, signature=sale.signature, location="", envelope=flipped(sale.envelope))
    return ENCRYPTED.seal(notice.encode(), sale.key, "notice", sale.id)


def flipped(data: bytes) -> bytes:
    """With its last bit changed."""
    return data[:-1] + bytes([data[-1] ^ 1])


async def rewrite_response(service: ServiceAgent, purchase: Purchase) -> None:
    """Commit another envelope on the ledger, in place of the one that `purchase` has checked."""
    other = purchase.record.response.but(envelope_hash=bytes(32))
    await service.contracts.ledger.send(service.account, "commitResponse", other.abi, purchase.record.request_hash)


async def underpay(purchase: Purchase, wei: int = 1) -> None:
    """In `paper`: pay `wei` in place of the fee that `purchase` has checked."""
    proxy = purchase.proxy
    await proxy.contracts.payment.send(proxy.account, "fulfil", purchase.record.response.abi, b"", value=wei)


def unwrap_key(proxy: ProxyAgent, purchase: Purchase, wrapped_key: bytes) -> None:
    """Open the key that was released for `purchase` with the private keys of `proxy`, which may be anybody."""
    ENCRYPTED.unseal(wrapped_key, proxy.identity.keys, "key", purchase.record.id)


def guess_salt(proxy: ProxyAgent, bought: Reply) -> None:
    """In escrow: open the envelope of `bought` with what the public has, the secret, and a guess at the salt."""
    record = _record(proxy, bought, _REFUNDABLE)
    ENCRYPTED.decrypt(record.envelope, derive_key(record.secret, bytes(32), record.id), record.id)


async def replay_voucher(proxy: ProxyAgent, bought: Reply, text: str = "hello again") -> Reply:
    """In a channel: pay for a new answer with the voucher that paid for `bought`."""
    return await take_without_paying(proxy, bought.did, text, _record(proxy, bought, _CHANNEL).proof)


async def close_on_stale_state(proxy: ProxyAgent, bought: Reply) -> None:
    """In a channel: give notice, and take the deposit back before the voucher for `bought` is redeemed."""
    channel, contracts = Voucher.decode(_record(proxy, bought, _CHANNEL).proof).channel, proxy.contracts
    if contracts.channel_states.by_id[channel].open:
        await contracts.channels.send(proxy.account, "giveNotice", channel)
    await contracts.channels.send(proxy.account, "close", channel)


async def race_refund(proxy: ProxyAgent, bought: Reply) -> None:
    """In escrow or under warranty: keep the answer, and take its fee back before the service agent claims it."""
    record = _record(proxy, bought, _REFUNDABLE)
    await getattr(proxy.contracts, record.settlement).send(proxy.account, "refund", record.response.abi)


async def inflate_voucher(service: ServiceAgent, sold: Reply) -> None:
    """In a channel: rewrite the voucher for `sold` to the whole deposit, and redeem it."""
    sale = service.journal.get("sale", bytes_of(sold.exchange.id or ""), Sale)
    if sale is None or sale.settlement not in _CHANNEL:
        raise InputError(f"this cheat needs a reply that {service.name} sold through a channel")
    voucher, contracts = Voucher.decode(sale.proof), service.contracts
    inflated = voucher.but(total=contracts.channel_states.by_id[voucher.channel].deposit - voucher.fee)
    await contracts.channels.send(service.account, "redeem", inflated.abi, voucher.signature, sale.secret)


def _record(proxy: ProxyAgent, bought: Reply, settlements: Sequence[str]) -> PurchaseRecord:
    if (record := proxy.record_of(bought)).settlement not in settlements:
        raise InputError(f"this cheat needs a reply bought by {' or '.join(settlements)}, not by {record.settlement!r}")
    return record


@asynccontextmanager
async def _ordered(proxy: ProxyAgent, service: AgentRef, text: str, committed: bool = True) -> AsyncIterator[Purchase]:
    """A purchase whose response has been checked and not paid for. A failure ends it, as in `ask`."""
    purchase = await proxy.prepare(service, text)
    try:
        if committed:
            await purchase.commit_request()
        notice = await purchase.peer.send("request", purchase.seal_request(), proxy.limits.response_timeout)
        await purchase.check_response(notice)
        yield purchase
    except DmasError as error:
        error.exchange = purchase.end(error)
        raise


@dataclass(frozen=True)
class _Attack:
    """One step of an honest purchase that is done otherwise. The defaults are the honest steps."""

    cheater: Literal["PA", "SA"]
    check: str  # what stands in its way, in the settlements in which anything does
    settlements: tuple[str, ...] = tuple(ON_CHAIN)
    seller: Sequence[Settlement] | None = None
    answer: str = _RIGHT
    instead: Callable[[ProxyAgent, ServiceAgent], Awaitable[object]] | None = None  # of asking
    then: Callable[[Any, Reply], Awaitable[object]] | None = None  # what the cheater does after the purchase
    asleep: bool = False  # the seller does no upkeep, and the cheater tries again once the windows have passed
    challenges: bool = False  # the buyer keeps the answer, and says that it is wrong
    judge: Literal["arbiter", "silent arbiter", "checker"] = "arbiter"


async def _take_back(proxy: ProxyAgent, bought: Reply) -> None:
    await (race_refund if proxy.settlement.name in _REFUNDABLE else close_on_stale_state)(proxy, bought)


_LOCK = "the lock: only the true secret collects the fee"
_TO_CHECKER = _Attack("SA", "", _JUDGED, UNCHECKED, judge="checker")
_ATTACKS = {
    "withhold the key": _Attack("SA", _LOCK, seller=WITHHOLD_KEY),
    "collect silently": _Attack("SA", "the lock: collecting publishes the secret", seller=COLLECT_SILENTLY),
    "release a wrong key": _Attack("SA", _LOCK, seller=WRONG_KEY),
    "commit garbage": _Attack("SA", "a challenge: the SA must deliver again", seller=GARBAGE),
    "give a wrong answer": _Attack("SA", "a challenge: the judge must accept an answer", answer="7 x 14"),
    "make the checker revert": replace(_TO_CHECKER, check="a revert is a no", answer="9" * 80),
    "burn the checker's gas": replace(_TO_CHECKER, check="the checker's gas is capped", answer=_RIGHT + " " * 1_900),
    "overcharge": _Attack("SA", "step 5: the fee is within the cap", seller=OVERCHARGE),
    "deny the response": _Attack("SA", "step 5: the response is committed", seller=DENY_RESPONSE),
    "inflate a voucher": _Attack("SA", "redeem: the PA signed this total", _CHANNEL, then=inflate_voucher),
    "deny the request": _Attack("PA", "step 3: the request is committed", instead=deny_request),
    "walk away": _Attack("PA", "", instead=walk_away),
    "take without paying": _Attack("PA", "step 6: the condition is fulfilled", instead=take_without_paying),
    "replay a voucher": _Attack("PA", "step 6: the voucher is the next one", _CHANNEL, then=replay_voucher),
    "race a refund": _Attack("PA", "refund: the window has passed", _REFUNDABLE, then=race_refund),
    "close on a stale state": _Attack("PA", "close: the notice has run out", _CHANNEL, then=close_on_stale_state),
    "outwait a sleeping SA": _Attack("PA", "", ("escrow", "channel", "warranty"), then=_take_back, asleep=True),
    "challenge a right answer": _Attack("PA", "the defence: the judge accepts it", _JUDGED, challenges=True),
    "challenge before a silent arbiter": _Attack("PA", "", _JUDGED, challenges=True, judge="silent arbiter"),
}

ATTACKS = {name: attack.settlements for name, attack in _ATTACKS.items()}
"""Each attack's name, and the settlements in which it can be tried."""


@dataclass(frozen=True)
class Outcome:
    """How an attack ended, once every window had passed. Money is in wei and leaves gas out."""

    attack: str
    settlement: str
    cheater: Literal["PA", "SA"]
    error: str | None  # the name of the error that the attack ran into, or that its victim saw
    worked: int  # times that the handler ran
    read: int  # answers that the proxy agent could read
    paid: int  # what the proxy agent's wallet lost
    earned: int  # what the service agent's wallet gained
    loss: int  # the victim's: a PA's fees that bought no right answer, or an SA's fees for work that went unpaid
    gas: int  # the victim's, which is never refunded
    proven: tuple[str, ...]  # what an audit of the last exchange establishes
    stopped_by: str | None = None  # the check that kept the cheater from its aim; None if the attack worked
    bond: int = 0  # what of `paid` and `earned` is not a fee, but repaid the gas of judging a challenge


async def play(world: World, attack: str, settlement: str, *, fee: int = 1_000) -> Outcome:
    """Stage one of `ATTACKS` on a development chain. It adds agents, and skips time past the chain's windows."""
    if attack not in ATTACKS:
        raise InputError(f"there is no attack {attack!r}; choose from {', '.join(ATTACKS)}")
    if settlement not in ATTACKS[attack]:
        raise InputError(f"{attack!r} can be tried in {', '.join(ATTACKS[attack])}, not in {settlement!r}")
    if not world.chain.is_development:
        raise InputError("an attack is staged on a development chain only")
    staged, number, worked, kept = _ATTACKS[attack], len(world.agents), list[Request](), list[str]()

    async def factor(request: Request) -> str:
        worked.append(request)
        return staged.answer

    def accept(answer: Answer) -> bool:
        if staged.challenges:
            kept.append(answer.text)
            if staged.judge == "silent arbiter":
                judge.online = False
        return answer.text == _RIGHT and not staged.challenges

    judge: Any = None
    if staged.judge == "checker":
        judge = await world.deploy("Factoring")
    elif settlement_named(settlement).judged:
        judge = await world.add_arbiter(f"arbiter {number}", lambda question, answer: answer == _RIGHT)
    judges, limits = [judge] if judge else [], replace(world.limits, patience=1)  # the seconds to wait for a key
    seller = await world.add_service(f"seller {number}", factor, fee=fee, settlements=staged.seller, judge=judge)
    buyer = await world.add_proxy(f"buyer {number}", settlement=settlement, limits=limits, judges=judges)
    wallets = {"PA": await Wallet.of(buyer), "SA": await Wallet.of(seller)}
    error, last = await _attempt(staged, buyer, seller, accept if judge else None)

    read = kept or [turn.answer for turn in buyer.conversation]
    paid, earned = -await wallets["PA"].gain(), await wallets["SA"].gain()
    bond = sum(record.bond for record in buyer.journal.entries("purchase", PurchaseRecord) if record.stage == "done")
    if staged.cheater == "SA":
        victim, loss = "PA", paid - bond - read.count(_RIGHT) * fee
        stopped = loss <= 0
    else:
        victim, loss = "SA", len(worked) * fee - (earned - bond)
        stopped = bool(error or bond) and paid >= len(read) * fee
    counts = len(worked), len(read), paid, earned, loss, sum(sent.gas for sent in wallets[victim].transactions())
    check = (staged.check or error) if stopped else None
    return Outcome(attack, settlement, staged.cheater, error, *counts, await _proven(buyer, last), check, bond)


async def play_all(world: World, *, fee: int = 1_000) -> list[Outcome]:
    """`play` every attack in every settlement in which it can be tried."""
    offered = [mode for mode in ON_CHAIN if world.contracts.has_warranty or not settlement_named(mode).judged]
    return [await play(world, name, mode, fee=fee) for name in ATTACKS for mode in ATTACKS[name] if mode in offered]


async def _attempt(staged: _Attack, buyer: ProxyAgent, seller: ServiceAgent, accept: Any) -> tuple[str | None, Any]:
    """Play the attack, and let both sides collect. Gives the name of the error that it met, and its last exchange."""
    last: Any = ()
    error, windows = None, max(buyer.contracts.escrow_window, buyer.contracts.notice_period) + 2
    try:
        async with seller.upkeep_lock, buyer.upkeep_lock:  # neither does any upkeep meanwhile
            last = await (
                staged.instead(buyer, seller) if staged.instead else buyer.ask(seller, _QUESTION, accept=accept)
            )
            if staged.then and staged.asleep:
                with suppress(Reverted):
                    await staged.then(buyer, last)
                await buyer.chain.skip(windows)
            if staged.then:
                await staged.then(seller if staged.cheater == "SA" else buyer, last)
    except (PeerError, Reverted) as met:
        error = met.error if isinstance(met, Reverted) else type(met).__name__
        last = met if met.exchange else last
    for agent in (buyer, seller):
        await agent.upkeep(settling=True)
    await buyer.chain.skip(windows)
    for agent in (buyer, seller):
        await agent.upkeep(settling=True)
        await agent.withdraw()
    return error, last


async def _proven(buyer: ProxyAgent, last: Any) -> tuple[str, ...]:
    try:
        evidence = await audit.collect(buyer, last)
    except NoEvidence:
        return ()
    [found] = (await audit.verify(evidence, buyer.chain, buyer.contracts.deployment)).exchanges
    facts = ["request"] if found.shows == "request" else ["request", "response"]
    facts += [found.payment] if found.payment in ("paid", "refunded") else []
    return (*facts, found.misconduct) if found.misconduct else tuple(facts)
