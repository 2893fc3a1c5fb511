"""What a secret makes of a committed envelope. The collector and the auditor must agree on it."""

from dmas.protocol.crypto import ENCRYPTED
from dmas.protocol.errors import PeerError
from dmas.protocol.messages import Body
from dmas.settlement import PAID
from dmas.settlement.interface import Deal


def is_committed(deal: Deal, secret: bytes) -> bool:
    """Whether the service agent committed to this secret: by the lock if there is one, or else in the envelope."""
    settlement = PAID[deal.settlement]
    try:
        locked = settlement.check_lock(deal.response, secret)
    except PeerError:
        return False
    return locked or ENCRYPTED.commits_to(deal.envelope, settlement.key(deal, secret))


def opened(deal: Deal, secret: bytes) -> Body | None:
    """The reply in the envelope, or None if the secret does not turn it into one."""
    try:
        return Body.decode(ENCRYPTED.decrypt(deal.envelope, PAID[deal.settlement].key(deal, secret), deal.id))
    except PeerError:
        return None
