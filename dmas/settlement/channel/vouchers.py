"""What the two ends of a channel sign, and the running account that each keeps."""

from typing import Self

from dmas.protocol import signatures
from dmas.protocol.ids import ZERO_HASH, keccak, words
from dmas.protocol.messages import Commitment
from dmas.protocol.model import Count, Hash, Hex, Model, Wei


def channel_id(proxy: str, service: str, salt: bytes) -> bytes:
    """As `Channels.open` computes it."""
    return keccak(words(proxy, service, salt))


def split_request_proof(proof: bytes) -> tuple[bytes, bytes]:
    """A request's proof is the channel's id, then the proxy agent's signature."""
    return proof[:32], proof[32:]


def response_hash(channel: bytes, response: Commitment) -> bytes:
    """What the service agent signs in place of a transaction."""
    return signatures.RESPONSE.hash(channel, response.id, response.envelope_hash, response.fee, response.terms)


class Voucher(Model):
    """The `Voucher` of `Channels.sol`, with its signature."""

    channel: Hash
    sequence: Count
    total: Wei
    fee: Wei
    lock: Hash
    root: Hash
    signature: Hex = b""

    @property
    def abi(self) -> tuple[object, ...]:
        """As the contract's argument."""
        return (self.channel, self.sequence, self.total, self.fee, self.lock, self.root)

    @property
    def hash(self) -> bytes:
        """What the proxy agent signs."""
        return signatures.VOUCHER.hash(*self.abi)


class Book(Model):
    """A channel after its last completed exchange. Both ends work out the next voucher from their own."""

    channel: Hash
    sequence: Count = 0
    total: Wei = 0
    root: Hash = ZERO_HASH

    def next_voucher(self, response: Commitment) -> Voucher:
        """The only voucher that may pay for `response` now, unsigned."""
        return Voucher(
            channel=self.channel,
            sequence=self.sequence + 1,
            total=self.total,
            fee=response.fee,
            lock=response.terms,
            root=keccak(self.root + response_hash(self.channel, response)),
        )

    @classmethod
    def after(cls, voucher: Voucher) -> Self:
        """Once the voucher's secret has been handed over."""
        total = voucher.total + voucher.fee
        return cls(channel=voucher.channel, sequence=voucher.sequence, total=total, root=voucher.root)
