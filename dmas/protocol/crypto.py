"""The two kinds of encryption in an exchange, both from `cryptography`, and the curve that signs.

Messages are sealed to a public key with HPKE. An answer goes into an envelope under a one-time key.
"""

import os
from functools import lru_cache
from types import SimpleNamespace

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hashes, hpke
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from eth_keys.backends import get_backend
from eth_keys.backends.coincurve import CoinCurveECCBackend

from dmas.protocol.errors import MalformedMessage, Tampered
from dmas.protocol.ids import keccak

VERSION = b"\x01"

_HPKE = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.CHACHA20_POLY1305)
_HEADER_BYTES = 1 + 32  # the version and the commitment to the key
_NONCE_BYTES = 12

CURVE = get_backend()  # left to itself, eth-keys looks for one at every signature
if isinstance(CURVE, CoinCurveECCBackend):  # it would also parse the key each time, which costs more than signing
    _parsed = lru_cache(1_024)(CURVE.keys.PrivateKey)
    CURVE.keys = SimpleNamespace(PrivateKey=_parsed, PublicKey=CURVE.keys.PublicKey)  # type: ignore[assignment]


def new_secret() -> bytes:
    """32 random bytes: a salt, a key or a secret."""
    return os.urandom(32)


def derive_key(secret: bytes, salt: bytes, exchange: bytes) -> bytes:
    """The envelope's key when the secret may become public. The salt never does."""
    return HKDF(hashes.SHA256(), 32, salt=None, info=b"dmas envelope key" + exchange).derive(secret + salt)


class Cipher:
    """The paper's Enc and Dec."""

    def seal(self, data: bytes, public_key: bytes, kind: str, exchange: bytes) -> bytes:
        """Only the key's owner can open the result, and only as this kind of message of this exchange."""
        try:
            return _HPKE.encrypt(data, X25519PublicKey.from_public_bytes(public_key), _info(kind, exchange))
        except ValueError:
            raise MalformedMessage("the peer's registered key is not a usable X25519 key") from None

    def unseal(self, sealed: bytes, keys: list[X25519PrivateKey], kind: str, exchange: bytes) -> bytes:
        """Try the newest key first: a message may have been sealed just before a rotation."""
        for key in reversed(keys):
            try:
                return _HPKE.decrypt(sealed, key, _info(kind, exchange))
            except InvalidTag:
                continue
        raise Tampered(f"the {kind} does not open: it was changed on the way, or sealed for someone else")

    def encrypt(self, data: bytes, key: bytes, exchange: bytes, nonce: bytes | None = None) -> bytes:
        """Make an envelope: version, commitment to the key, nonce, ciphertext."""
        header = VERSION + _commit_to(key)
        nonce = nonce or os.urandom(_NONCE_BYTES)
        return header + nonce + ChaCha20Poly1305(key).encrypt(nonce, data, header + exchange)

    def commits_to(self, envelope: bytes, key: bytes) -> bool:
        """Whether this is the envelope's key. The commitment rules out a second key that opens it to another answer."""
        return len(key) == 32 and envelope[:_HEADER_BYTES] == VERSION + _commit_to(key)

    def decrypt(self, envelope: bytes, key: bytes, exchange: bytes) -> bytes:
        """Open an envelope."""
        header, rest = envelope[:_HEADER_BYTES], envelope[_HEADER_BYTES:]
        if header[:1] != VERSION or len(rest) < _NONCE_BYTES:
            raise MalformedMessage(f"the envelope is not of version {VERSION[0]}")
        if not self.commits_to(envelope, key):
            raise Tampered("the released key is not the one that the envelope commits to")
        try:
            return ChaCha20Poly1305(key).decrypt(rest[:_NONCE_BYTES], rest[_NONCE_BYTES:], header + exchange)
        except InvalidTag:
            raise Tampered("the envelope does not decrypt under the key that it commits to") from None


class Plain(Cipher):
    """No encryption, for the centralized baseline."""

    def seal(self, data: bytes, public_key: bytes, kind: str, exchange: bytes) -> bytes:
        return data

    def unseal(self, sealed: bytes, keys: list[X25519PrivateKey], kind: str, exchange: bytes) -> bytes:
        return sealed

    def encrypt(self, data: bytes, key: bytes, exchange: bytes, nonce: bytes | None = None) -> bytes:
        return data

    def decrypt(self, envelope: bytes, key: bytes, exchange: bytes) -> bytes:
        return envelope


ENCRYPTED = Cipher()
PLAIN = Plain()


def _info(kind: str, exchange: bytes) -> bytes:
    return VERSION + kind.encode() + exchange


def _commit_to(key: bytes) -> bytes:
    return keccak(b"dmas key commitment" + key)
