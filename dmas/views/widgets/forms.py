"""Reads what was typed into a widget."""

import re
from decimal import Decimal, DecimalException

from dmas.protocol.errors import InputError
from dmas.protocol.limits import GWEI, MAX_WEI

_THOUSANDS = re.compile(r"(?<!\b0),(?=\d{3}\b)")  # any other comma may be a decimal mark


def wei_in(gwei: str, what: str) -> int | None:
    """An amount typed in gwei; None if the box is empty."""
    if not gwei.strip():
        return None
    try:
        wei = Decimal(_THOUSANDS.sub("", gwei)) * GWEI
        if 0 <= wei < MAX_WEI and wei == int(wei):
            return int(wei)
    except DecimalException:
        pass
    raise InputError(f"{what} is a number of gwei, such as 250 or 0.5, not {gwei[:40]!r}")
