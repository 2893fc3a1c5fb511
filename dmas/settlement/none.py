"""The paper's centralized baseline: the same agents with no commitment, no encryption and no payment."""

from dmas.protocol.capability import Profile
from dmas.protocol.crypto import PLAIN
from dmas.protocol.ids import NO_CONDITION
from dmas.protocol.limits import MAX_BODY_BYTES
from dmas.protocol.messages import Commitment, Notice
from dmas.protocol.replies import Request
from dmas.settlement.interface import Buyer, Deal, Seller, Settlement


class TrustingBuyer(Buyer):
    """Takes the service agent's word, and pays nothing."""

    def condition(self, service: Profile) -> str:
        return NO_CONDITION

    async def commit_request(self, deal: Deal) -> None:
        """There is nothing to commit to."""

    async def commitment(self, deal: Deal, notice: Notice) -> Commitment:
        return notice.commitment


class TrustingSeller(Seller):
    """Serves anyone, for nothing."""

    async def check_request(self, deal: Deal) -> None:
        """There is nothing to check against."""

    def offer(self, deal: Deal, request: Request, fee: int | None) -> tuple[str, int, bytes]:
        return NO_CONDITION, 0, b""

    async def commit_response(self, deal: Deal) -> None:
        """There is nothing to commit to."""

    async def check_fulfilled(self, deal: Deal, proof: bytes) -> None:
        """There is no condition."""


NONE = Settlement("none", TrustingBuyer, TrustingSeller, cipher=PLAIN, encloses=MAX_BODY_BYTES)
