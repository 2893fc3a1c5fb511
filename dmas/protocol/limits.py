"""Every limit of size, depth and rate, in one place."""

from dataclasses import dataclass, fields
from decimal import Decimal
from numbers import Real
from typing import Any

from dmas.protocol.errors import InputError, TooLarge

KIB = 1024
MIB = 1024 * KIB
GWEI = 10**9
ETHER = 10**18

MAX_WEI = 2**128
MAX_GAS_PRICE = 500 * GWEI  # the default of `max_gas_price`
MAX_BODY_BYTES = 2 * MIB  # an encoded payload or reply
MAX_MESSAGE_BYTES = 2 * MAX_BODY_BYTES + 64 * KIB  # a body travels as hex, with its proof
SMALL_ENVELOPE_BYTES = 16 * KIB  # so small an envelope travels with its notice
MAX_CAPABILITY_BYTES = 16 * KIB
MAX_TERMS_BYTES = 1 * KIB
MAX_REFERRALS = 1_000
MAX_HOPS = 8  # subcontractors of subcontractors
MAX_SEARCH_EXCHANGES = 10_000
MAX_KEY_CHARACTERS = 500  # of an idempotency key
MAX_STEPS = 16  # of one plan
MAX_DATA_DEPTH = 32  # of the JSON in a request, an answer or a schema
MAX_SCHEMA_SECONDS = 2  # for checking data against a schema
MAX_PATTERN_CHARACTERS = 10_000  # of a text that a schema matches against a pattern

_WHOLE = ("lifetime", "channel_fees", "stranger_budget", "stranger_gas")


@dataclass(frozen=True)
class Limits:
    """What one agent puts up with. Times are in seconds."""

    handler_timeout: float = 60  # an SA gives up on its handler
    response_timeout: float = 180  # a PA gives up on a response commitment
    patience: float = 10  # a PA stops asking for a key, and leaves it to its upkeep
    lifetime: int = 600  # from a request to its expiry
    max_lifetime: int = 3_600  # the furthest expiry that an SA accepts
    retention: int = 86_400  # how long journals keep an exchange after its expiry
    unpaid_per_proxy: int = 64
    unpaid_total: int = 2_048
    channel_fees: int = 1_000  # a channel's deposit covers this many fees, if the wallet allows
    redeem_every: float = 300
    stranger_budget: int = ETHER // 100  # the wei that a call with no budget pays to strangers
    stranger_gas: int = 5_000_000  # the gas that a call burns on strangers, whatever its budget
    stranger_seconds: float = 1_800  # after this long, a call starts no more exchanges with strangers
    missed_defences: float = 0.01  # the share of challenges that a seller expects to lose though it is right

    def __post_init__(self) -> None:
        for field in fields(self):
            value, whole = getattr(self, field.name), field.name in _WHOLE
            if not _is_quantity(value) or (whole and value % 1 != 0):
                raise InputError(f"Limits.{field.name} is a {'whole ' * whole}number, 0 or more, not {value!r}")


def require_size(what: str, data: bytes, limit: int) -> bytes:
    """Pass `data` through, unless it is longer than `limit`."""
    if len(data) > limit:
        raise TooLarge(f"{what} is {len(data):,} bytes; the limit is {limit:,}")
    return data


def require_text(text: object) -> None:
    """Raise unless it can be the text of a request."""
    if not isinstance(text, str):
        raise InputError(f"a request is text, not {type(text).__name__}")
    require_size("the request", text.encode(errors="replace"), MAX_BODY_BYTES)


def require_wei(what: str, amount: Any) -> int:
    """Pass an amount of money through, unless it is not one. A float such as `0.5 * GWEI` will do if it is whole."""
    if not _is_quantity(amount) or amount >= MAX_WEI or amount % 1 != 0:
        raise InputError(f"{what} must be a whole number of wei, from 0 up to 2**128, not {amount!r}")
    return int(Decimal(str(amount)))  # the digits that were written, where a large float is not exact


def _is_quantity(value: Any) -> bool:
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    return is_number and bool(value >= 0)
