"""An EIP-1559 transaction, signed.

eth-account's `sign_transaction` validates and converts every field twice, which was the largest cost of an exchange on
a real node. The tests compare the result with its.
"""

from typing import Any

import rlp
from eth_keys.datatypes import PrivateKey

from dmas.protocol.ids import bytes_of, keccak
from dmas.protocol.signatures import sign_hash

_TYPE = b"\x02"


def sign_transaction(key: PrivateKey, fields: dict[str, Any]) -> bytes:
    """What `eth_sendRawTransaction` takes. The fields have JSON-RPC's names, and a deployment has no `to`."""
    numbers = [fields[name] for name in ("chainId", "nonce", "maxPriorityFeePerGas", "maxFeePerGas", "gas")]
    to = bytes_of(fields.get("to", ""))
    unsigned: list[Any] = [*numbers, to, fields["value"], fields["data"], []]  # the last is the access list
    signature = sign_hash(key, keccak(_TYPE + rlp.encode(unsigned)))
    return _TYPE + rlp.encode([*unsigned, signature.v, signature.r, signature.s])
