"""Amounts of money as people read them: in gwei, the unit of every view and of `dmas ask`."""

import re

from dmas.protocol.limits import GWEI

_IN_WEI = re.compile(r"\b(\d[\d,]{0,100}) wei\b|(?<= wei, and )(\d[\d,]{0,100})(?= is left)")


def money(wei: int) -> str:
    """An amount of wei, written exactly in gwei, which is the unit of every view."""
    whole, part = divmod(abs(int(wei)), GWEI)
    return f"{'-' * (wei < 0)}{whole:,}.{part:09}".rstrip("0").rstrip(".") + " gwei"


def in_gwei(message: str) -> str:
    """An error's message, with its amounts in the unit of the views."""
    return _IN_WEI.sub(lambda amount: money(int((amount[1] or amount[2]).replace(",", ""))), message)
