"""Caps on what a buyer spends, however many exchanges run at once."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from typing import Self

from dmas.protocol.errors import BudgetExceeded, StrangerLimit
from dmas.protocol.limits import Limits, require_wei


class Budget:
    """A cap on fees, in wei. An exchange reserves its advertised fee before it starts, so none can overrun it."""

    name = ""  # if it lives in a journal
    _unit, _label = "wei", "the budget"

    def __init__(self, wei: int) -> None:
        self.limit = require_wei("the budget", wei)
        self.spent = 0
        self._reserved = 0
        self._changed = asyncio.Event()

    def __repr__(self) -> str:
        return f"Budget({self.spent:,} of {self.limit:,} {self._unit} spent)"

    @property
    def left(self) -> int:
        """What has not been spent."""
        return max(0, self.limit - self.spent)

    def require(self, amount: int, agent: str, error: type[BudgetExceeded] = BudgetExceeded) -> None:
        """Raise unless the amount could be paid."""
        if amount > self.left:
            raise error(f"{agent} asks {amount:,} {self._unit}, and {self.left:,} is left of {self._label}")

    async def reserve(self, amount: int, agent: str, error: type[BudgetExceeded]) -> None:
        """Wait, if other exchanges hold money that they may yet give back."""
        while amount and self.left - self._reserved < amount:
            self.require(amount, agent, error)
            self._changed.clear()
            await self._changed.wait()
        self._reserved += amount

    def release(self, reserved: int, spent: int) -> None:
        """End a reservation. `spent` is below zero for a fee that came back."""
        self._reserved -= reserved
        self.spent += spent
        self._changed.set()


@asynccontextmanager
async def reserving(
    budgets: Iterable[Budget], amount: int, agent: str, error: type[BudgetExceeded]
) -> AsyncIterator[None]:
    """Set an amount aside in each budget, until the block ends."""
    with ExitStack() as reserved:
        for budget in budgets:
            await budget.reserve(amount, agent, error)
            reserved.callback(budget.release, amount, 0)
        yield


@dataclass(frozen=True)
class Bounds:
    """What one call may spend. A world's own agents count only against the caller's `budget`."""

    budget: Budget | None
    stranger_fees: tuple[Budget, ...]
    stranger_gas: tuple[Budget, ...]
    deposits: Budget  # what it may lock up with strangers, in all
    deadline: float  # on the event loop's clock, for starting an exchange with a stranger

    @classmethod
    def of(cls, budget: int | Budget | None, stranger_budget: int | None, limits: Limits) -> Self:
        """For the arguments of a call."""
        budget, fees = budget if budget is None or isinstance(budget, Budget) else Budget(budget), []
        if stranger_budget is not None:
            fees = [_bound(stranger_budget, "wei", "what this call may pay strangers, its stranger_budget")]
        elif budget is None:
            label = "what a call pays strangers; budget= or --budget raises that"
            fees = [_bound(limits.stranger_budget, "wei", label)]
        label = "what a call burns on strangers; Limits(stranger_gas=) or --stranger-gas raises that"
        deposits = Budget(min(each.left for each in [budget, *fees] if each))
        deadline = asyncio.get_running_loop().time() + limits.stranger_seconds
        return cls(budget, tuple(fees), (_bound(limits.stranger_gas, "gas", label),), deposits, deadline)

    def halved(self) -> Self:
        """For the first part of a search, which must leave something for the second."""

        def with_half(bounds: tuple[Budget, ...]) -> tuple[Budget, ...]:
            halves = (_bound(each.left // 2, each._unit, f"the first half of {each._label}") for each in bounds)
            return (*bounds, *halves)

        fees, gas = with_half(self.stranger_fees), with_half(self.stranger_gas)
        midway = (asyncio.get_running_loop().time() + self.deadline) / 2
        return replace(self, stranger_fees=fees, stranger_gas=gas, deadline=midway)

    def require_time(self, stranger: str) -> None:
        """Raise once it is too late to start an exchange with a stranger."""
        if asyncio.get_running_loop().time() >= self.deadline:
            advice = "Limits(stranger_seconds=) or --stranger-seconds raises that"
            raise StrangerLimit(f"{stranger} was not asked, because the time for strangers had run out; {advice}")

    def on_fees(self, stranger: bool) -> list[Budget]:
        """Those that an agent's fee must fit."""
        return [*([self.budget] if self.budget else []), *(self.stranger_fees if stranger else ())]


def _bound(limit: int, unit: str, label: str) -> Budget:
    bound = Budget(limit)
    bound._unit, bound._label = unit, label
    return bound
