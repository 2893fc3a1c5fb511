"""How an exchange is committed and paid for: `paper`, `escrow`, `channel`, or `none` (the centralized baseline)."""

from dmas.protocol.errors import InputError
from dmas.settlement.channel import CHANNEL
from dmas.settlement.escrow import ESCROW
from dmas.settlement.interface import Settlement
from dmas.settlement.none import NONE
from dmas.settlement.paper import PAPER

PAID = {settlement.name: settlement for settlement in (PAPER, ESCROW, CHANNEL)}
SETTLEMENTS = PAID | {NONE.name: NONE}


def settlement_named(name: str | Settlement) -> Settlement:
    """A built-in settlement. One that is given whole is passed through."""
    if isinstance(name, Settlement):
        return name
    if name not in SETTLEMENTS:
        raise InputError(f"there is no settlement {name!r}; choose from {', '.join(SETTLEMENTS)}")
    return SETTLEMENTS[name]
