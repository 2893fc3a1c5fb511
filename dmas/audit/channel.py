"""The audit of exchanges in a channel: signatures, and the redemption that anchors them."""

from dataclasses import dataclass
from typing import Self

from eth_keys.constants import SECPK1_N

from dmas.audit.builds import Verified
from dmas.audit.bundle import Exhibit, Trail
from dmas.audit.history import event_in, events_about
from dmas.audit.report import CheckFailed, Finding, require
from dmas.chain.watcher import Log
from dmas.protocol import signatures
from dmas.protocol.ids import ZERO_HASH, keccak
from dmas.protocol.messages import Commitment, Payload
from dmas.settlement.channel.vouchers import Voucher, response_hash
from dmas.settlement.interface import Deal


def low_s(signature: bytes) -> bytes:
    """Every signature has a mirror image that is as valid. A bundle carries the one that EIP-2 allows."""
    s = int.from_bytes(signature[32:64])
    if len(signature) != 65 or signature[64] not in (27, 28) or not SECPK1_N // 2 < s < SECPK1_N:
        return signature
    return signature[:32] + (SECPK1_N - s).to_bytes(32) + bytes([27 + 28 - signature[64]])


@dataclass(frozen=True)
class CheckedChannel:
    """A channel as the chain has it, with the roots along a bundle's trail."""

    domain: signatures.Domain
    opened: Log
    history: list[Log]
    places: dict[bytes, int]  # how far along the trail each root is
    responses: tuple[bytes, ...]

    @classmethod
    async def of(cls, contracts: Verified, address: str, trail: Trail) -> Self:
        """Check a trail against the Channels contract at `address`."""
        channels = await contracts.require("channels", address)
        opened = await event_in(trail.opened, channels, "Opened", trail.channel, "channel")
        roots = [trail.root]
        for response in trail.responses:
            roots.append(keccak(roots[-1] + response))
        history = await events_about(channels, trail.channel, opened.block)
        places = {root: place for place, root in enumerate(roots)}
        self = cls(signatures.Domain(contracts.chain.id, address), opened, history, places, trail.responses)
        if trail.last:
            self._require_voucher(trail.last, "trail")
        end = trail.last.root if trail.last else ZERO_HASH
        require(roots[-1] == end, "trail", "the hash chain does not lead to the root of its last voucher")
        return self

    def check(self, exhibit: Exhibit, payload: Payload, deal: Deal, found: Finding) -> None:
        """Check one exchange's signatures, and read what became of the fee."""
        signed, response, channel = exhibit.signed, exhibit.commitment, self.opened["id"]
        if signed is None or exhibit.transactions:
            raise CheckFailed("fields", "an exchange in a channel has signatures and no transactions")
        filled = signed.response is not None, signed.voucher is not None
        wanted = response is not None, exhibit.envelope is not None
        require(filled == wanted, "fields", "a response comes with its signature, and an envelope with its voucher")
        ours = payload.condition, payload.proxy, payload.service
        theirs = self.opened.address, self.opened["proxy"], self.opened["service"]
        require(ours == theirs, "channel", "the channel is not one between these two agents")

        self._require_signed("proxySigner", signatures.REQUEST.hash(channel, deal.id), signed.request, "request")
        found.proven.append("The proxy agent's key for this channel signed this question, for this agent.")
        if response is None:
            return
        require(response.condition == self.opened.address, "response", "it does not name the channels contract")
        require(len(response.terms) == 32, "response", "its terms are not a lock")
        self._require_signed("serviceSigner", response_hash(channel, response), signed.response or b"", "response")
        found.proven.append(f"The service agent's key for this channel signed its response, at {response.fee:,} wei.")
        if signed.voucher:
            self._require_voucher(signed.voucher, "voucher")
            pays_for_it = (signed.voucher.fee, signed.voucher.lock) == (response.fee, response.terms)
            require(pays_for_it, "voucher", "it is for another fee or another lock")
            self._read_redemptions(response, signed.voucher, found)
        if not found.anchored:
            found.not_proven.append(
                "When it was signed. Until a redemption anchors it on the chain, it is only signatures, "
                "which whoever holds the two keys could make at any time."
            )

    def _read_redemptions(self, response: Commitment, voucher: Voucher, found: Finding) -> None:
        redemptions = [log for log in self.history if log.name == "Redeemed"]
        place = self.places.get(voucher.root, 0)
        on_trail = place and self.responses[place - 1] == response_hash(voucher.channel, response)
        anchors = [log for log in redemptions if on_trail and self.places.get(log["root"], 0) >= place]
        if anchors:
            found.anchored = True
            found.proven.append(f"The service agent anchored this response on the chain in block {anchors[0].block}.")
        if any(keccak(log["secret"]) == voucher.lock for log in redemptions):
            found.proven.append("The service agent published the secret on the chain: the key was not withheld.")

        if not voucher.fee:
            found.payment = "free"
        elif any(log["paid"] >= voucher.total + voucher.fee for log in anchors):
            found.payment = "paid"
            found.proven.append("The service agent redeemed the fee.")
        elif any(log["sequence"] >= voucher.sequence and log not in anchors for log in redemptions):
            found.payment = "unknown"
            found.not_proven.append(
                "That this fee was redeemed: the service agent redeemed a voucher that the bundle's hash chain does "
                "not lead to. A bundle that is written now may."
            )
        elif any(log.name == "Closed" for log in self.history):
            found.payment = "refunded"
            found.proven.append("The channel closed without this fee, so it stayed the proxy agent's.")
        else:
            found.payment = "promised"
            found.proven.append("The proxy agent signed a voucher for the fee, which has not been redeemed.")

    def _require_voucher(self, voucher: Voucher, check: str) -> None:
        require(voucher.channel == self.opened["id"], check, "the voucher is of another channel")
        self._require_signed("proxySigner", voucher.hash, voucher.signature, check)

    def _require_signed(self, role: str, struct_hash: bytes, signature: bytes, check: str) -> None:
        valid = signature == low_s(signature) and self.domain.signer(struct_hash, signature) == self.opened[role]
        require(valid, check, f"it is not signed by {self.opened[role]}, whom the channel pins")
