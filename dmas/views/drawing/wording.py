"""Values as a reader wants them, and other people's text made harmless."""

import html
import re
from decimal import Decimal, DecimalException
from numbers import Integral, Real

from dmas.protocol.amounts import in_gwei as in_gwei
from dmas.protocol.amounts import money as money
from dmas.protocol.errors import InputError, describe
from dmas.protocol.limits import ETHER, GWEI, MAX_WEI

_LONG_HEX = re.compile(r"\b(0x[0-9a-fA-F]{6})[0-9a-fA-F]{30,}([0-9a-fA-F]{4})\b")
_THOUSANDS = re.compile(r"(?<!\b0),(?=\d{3}(?!\d))")  # any other comma may be a decimal mark
_AMOUNT = re.compile(r"(.*?)\s*(wei|gwei|eth)?", re.IGNORECASE | re.DOTALL)
_HIDDEN = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_UNITS = {"wei": 1, "gwei": GWEI, "eth": ETHER}


def wei_in(typed: str, what: str) -> int | None:
    """An amount as typed into a form: in gwei, unless it names its unit. None if the box is empty."""
    if not (amount := _AMOUNT.fullmatch(typed.strip())) or not amount[0]:
        return None
    try:
        wei = Decimal(_THOUSANDS.sub("", amount[1])) * _UNITS[(amount[2] or "gwei").lower()]
        if 0 <= wei < MAX_WEI and wei == int(wei):
            return int(wei)
    except DecimalException:
        pass
    raise InputError(f"{what} is a number of gwei, such as 250 or 0.5, or one like 2,000 wei; not {typed[:40]!r}")


def abridged(text: str) -> str:
    """The text, with every address and hash cut down to its ends."""
    return _LONG_HEX.sub(r"\1…\2", text)


def clipped(text: str, length: int) -> str:
    """At most `length` characters."""
    return text if len(text) <= length else text[: length - 1] + "…"


def printable(text: str) -> str:
    """The text, without the characters that XML forbids or that reorder the text around them."""
    return _HIDDEN.sub("�", text)


def escaped(text: str) -> str:
    """HTML that shows `text`. A dollar sign gets an element of its own, so that MathJax finds no pair."""
    return html.escape(printable(text)).replace("$", "<span>$</span>")


def words(value: object) -> str:
    """Any value as a table cell. An agent is its name."""
    match value:
        case None:
            return ""
        case str():
            return abridged(value)
        case bool():
            return "yes" if value else "no"
        case Integral():
            return f"{int(value):,}"
        case Real():
            return f"{float(value):,.0f}" if abs(float(value)) >= 1_000 else f"{float(value):.3g}"
        case bytes():
            return abridged("0x" + value.hex())
        case list() | tuple():
            return ", ".join(map(words, value))
        case BaseException():
            return abridged(in_gwei(describe(value)))
    return str(value.name) if hasattr(value, "did") and hasattr(value, "name") else abridged(str(value))
