"""The audit: every field of a bundle against the chain."""

import os

from dmas.audit.bundle import SHOWS, Evidence, Exhibit
from dmas.audit.channel import SIGNED_BY, CheckedChannel
from dmas.audit.history import Verified
from dmas.audit.ledger import check_on_ledger
from dmas.audit.report import CheckFailed, Failure, Finding, Report, require
from dmas.chain.connection import Chain
from dmas.chain.deployment import Deployment, require_same_chain
from dmas.protocol.errors import InputError, MalformedMessage, PeerError
from dmas.protocol.ids import NO_CONDITION, exchange_id, hex_of, keccak
from dmas.protocol.messages import Body, Commitment, Payload
from dmas.settlement import ON_CHAIN, settlement_named
from dmas.settlement.records import Deal

_NEVER_PROVEN = [
    "That an answer is right or useful, or that the bundle holds every exchange that took place.",
    "Who is behind a DID: an agent chooses its own name.",
]


async def verify(
    evidence: Evidence | str | os.PathLike[str], chain: Chain, deployment: Deployment | None = None
) -> Report:
    """Audit a bundle, or a file that holds one. It needs no key and sends nothing.

    `deployment` says which contracts to trust. Without it, the verdict is at best `undecided`, unless `chain` is that
    of a world on the bundle's ledger. A failed check is in the report; only a damaged file or a failing node raises.
    """
    if not isinstance(chain, Chain):
        raise InputError(f"an audit reads a Chain, such as world.chain, not {type(chain).__name__}")
    if deployment:
        require_same_chain(deployment, chain)
    evidence = Evidence.decode(evidence.encode()) if isinstance(evidence, Evidence) else Evidence.load(evidence)
    await chain.watcher.sync()
    contracts = Verified(chain, deployment)
    report = Report(chain.id, chain.watcher.height, deployment is not None, contracts.addresses)
    with report.checking():
        await _check_bundle(evidence, contracts)
    findings, channels = [], dict[bytes, CheckedChannel]()
    for number, exhibit in enumerate(evidence.exchanges if report.passed else (), 1):
        with report.checking(number):
            findings.append(await _check_exchange(evidence, exhibit, contracts, channels))
    if report.passed:
        report.exchanges, report.not_proven = findings, list(_NEVER_PROVEN)
        if not (deployment or chain.watcher.watches(evidence.ledger)):
            doubt = "anyone can deploy these contracts with a made-up past, so give the deployment that you trust"
            report.undecided.append(Failure("deployment", f"{doubt}. What follows holds only if they are its own"))
    return report


async def _check_bundle(evidence: Evidence, contracts: Verified) -> None:
    exhibits = evidence.exchanges
    require(evidence.chain_id == contracts.chain.id, "chain", f"it is of chain {evidence.chain_id}")
    require(len({exhibit.payload for exhibit in exhibits}) == len(exhibits), "fields", "an exchange is in it twice")
    used = {exhibit.signed.channel for exhibit in exhibits if exhibit.signed}
    listed = sorted(trail.channel for trail in evidence.channels)
    require(listed == sorted(used), "fields", "its channels are not those of its exchanges")
    contracts.ledger = await contracts.require("ledger", evidence.ledger)
    contracts.registry = await contracts.require("registry", await contracts.ledger.read("registry"))


async def _check_exchange(
    evidence: Evidence, exhibit: Exhibit, contracts: Verified, channels: dict[bytes, CheckedChannel]
) -> Finding:
    payload, deal = _read(evidence, exhibit)
    parties = await contracts.party(payload.proxy), await contracts.party(payload.service)
    fee = exhibit.commitment.fee if exhibit.commitment else 0
    found = Finding(hex_of(deal.id), *parties, payload.settlement, exhibit.shows, payload.text, exhibit.reply, fee)
    found.context, found.data = payload.context, payload.data
    if signed := exhibit.signed:
        if signed.channel not in channels:
            [trail] = (trail for trail in evidence.channels if trail.channel == signed.channel)
            channels[signed.channel] = await CheckedChannel.of(contracts, payload.condition, trail)
        channels[signed.channel].check(exhibit, signed, payload, deal, found)
    else:
        await check_on_ledger(contracts, exhibit, payload, deal, found)
    if exhibit.commitment:
        _check_terms(exhibit.commitment, payload, deal, found)
        _check_contents(exhibit, deal, found)
    else:
        found.not_proven.append("That the question reached the service agent.")
    if payload.context:
        found.proven.append("The question came with this context, which can change what it means.")
        found.not_proven.append("That the turns of the context ever took place: the proxy agent wrote them.")
    return found


def _read(evidence: Evidence, exhibit: Exhibit) -> tuple[Payload, Deal]:
    parts = [part is not None for part in (exhibit.commitment, exhibit.envelope, exhibit.secret, exhibit.reply)]
    wanted = [place < SHOWS.index(exhibit.shows) for place in range(len(parts))]
    require(parts == wanted, "fields", f'its fields are not those of an exchange that shows "{exhibit.shows}"')
    try:
        payload = Payload.decode(exhibit.payload.encode())
    except MalformedMessage as error:
        raise CheckFailed("payload", str(error)) from None
    require(payload.settlement in ON_CHAIN, "payload", f"it is settled by none of {', '.join(ON_CHAIN)}")
    require(bool(exhibit.signed) == (payload.settlement == SIGNED_BY), "fields", "only a channel has signatures")
    request_hash = keccak(exhibit.payload.encode())
    return payload, Deal(
        id=exchange_id(evidence.chain_id, evidence.ledger, payload.proxy, payload.service, request_hash),
        request_hash=request_hash,
        commitment=exhibit.commitment,
        envelope=exhibit.envelope or b"",
        **payload.deal_fields,
    )


def _check_terms(response: Commitment, payload: Payload, deal: Deal, found: Finding) -> None:
    ours = (response.id, response.proxy, response.service) == (deal.id, deal.proxy, deal.service)
    require(ours, "response", "it is the response of another exchange")
    if response.fee > payload.fee_cap:
        found.misconduct = "overcharge"
        found.proven.append(f"The service agent asked for more than the request's cap of {payload.fee_cap:,} wei.")
    elif response.condition not in (payload.condition, NO_CONDITION):
        found.misconduct = "other condition"
        found.proven.append(f"The service agent set a condition that was not asked for: {response.condition}.")


def _check_contents(exhibit: Exhibit, deal: Deal, found: Finding) -> None:
    if exhibit.envelope is None:
        found.not_proven.append("What the response holds, or whether its envelope was ever served.")
        return
    require(keccak(exhibit.envelope) == deal.response.envelope_hash, "envelope", "it does not have the committed hash")
    if exhibit.secret is None:
        found.not_proven.append(
            "That the service agent withheld the key or sent a wrong one. Keys travel off the chain, so a proxy agent "
            "that got the right one could show this same bundle."
        )
        return
    committed = settlement_named(deal.settlement).is_committed(deal, exhibit.secret)
    require(committed, "secret", "it is not the one that the service agent committed to")
    found.reply = held = opened(deal, exhibit.secret)
    require((held and held.but(data=None)) == exhibit.reply, "reply", "it is not what the envelope holds")
    if exhibit.reply is None:
        found.misconduct = "garbage"
        found.proven.append("The service agent committed garbage: its own key does not open the envelope to a reply.")
        return
    found.proven.append(f"The committed envelope holds exactly this {exhibit.reply.kind}.")
    if found.fee and not exhibit.reply.billable:
        found.misconduct = "charged decline"
        found.proven.append(f"The service agent charged for this {exhibit.reply.kind}, which should have been free.")


def opened(deal: Deal, secret: bytes) -> Body | None:
    """The reply in the envelope, or None if the secret does not turn it into one."""
    try:
        return settlement_named(deal.settlement).reply_in(deal, secret)
    except PeerError:
        return None
