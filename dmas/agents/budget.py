"""A cap on the fees of one call, however many exchanges it runs at once. Gas is not counted."""

import asyncio

from dmas.protocol.errors import BudgetExceeded
from dmas.protocol.limits import require_wei


class Budget:
    """An exchange reserves its advertised fee before it starts, and gives back what it did not spend."""

    def __init__(self, wei: int) -> None:
        self.limit = require_wei("the budget", wei)
        self.spent = 0
        self._reserved = 0
        self._changed = asyncio.Event()

    def __repr__(self) -> str:
        return f"Budget({self.spent:,} of {self.limit:,} wei spent)"

    @property
    def left(self) -> int:
        """What has not been spent."""
        return self.limit - self.spent

    def require(self, fee: int, agent: str) -> None:
        """Raise unless the fee could be paid."""
        if fee > self.left:
            raise BudgetExceeded(f"{agent} asks {fee:,} wei, and {self.left:,} is left of the budget")

    async def reserve(self, fee: int, agent: str) -> None:
        """Wait, if other exchanges hold money that they may yet give back."""
        while self.left - self._reserved < fee:
            self.require(fee, agent)
            self._changed.clear()
            await self._changed.wait()
        self._reserved += fee

    def release(self, reserved: int, spent: int) -> None:
        """End a reservation."""
        self._reserved -= reserved
        self.spent += spent
        self._changed.set()
