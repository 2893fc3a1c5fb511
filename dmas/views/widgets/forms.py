"""Reads what was typed into a widget."""

from decimal import Decimal, DecimalException

from dmas.protocol.errors import InputError
from dmas.protocol.limits import MAX_WEI
from dmas.views.wording import GWEI


def wei_in(gwei: str, what: str) -> int | None:
    """An amount typed in gwei; None if the box is empty."""
    if not gwei.strip():
        return None
    try:
        wei = Decimal(gwei.replace(",", "")) * GWEI
        if 0 <= wei < MAX_WEI and wei == int(wei):
            return int(wei)
    except DecimalException:
        pass
    raise InputError(f"{what} is a number of gwei, such as 250 or 0.5, not {gwei[:40]!r}")
