"""A buyer can walk away after the work, so a seller caps how much of that it risks."""

from collections import Counter

from dmas.protocol.errors import Busy
from dmas.protocol.ids import make_did
from dmas.settlement.interface import Resources
from dmas.settlement.records import Deal


class Unpaid:
    """The exchanges that were accepted, and whose keys have not been released.

    Finished work counts for the seller's own `lifetime`, whatever expiry the buyer chose.
    """

    def __init__(self, resources: Resources) -> None:
        self._resources, self._now = resources, resources.contracts.chain.now
        self._open: dict[bytes, tuple[str, float]] = {}  # the buyer, and until when it counts
        self._finished: dict[bytes, float] = {}
        self._by_proxy: Counter[str] = Counter()

    def admit(self, deal: Deal, allowance: float | None) -> None:
        """Count one more, or raise `Busy`. `allowance` is this buyer's cap, or None if no work can go unpaid."""
        if allowance is None or deal.id in self._open:
            return
        now, limits = self._now(), self._resources.limits
        if self._cap_met(deal.proxy, allowance):
            for exchange in [exchange for exchange, (_, until) in self._open.items() if until <= now]:
                self.remove(exchange)
        if cap := self._cap_met(deal.proxy, allowance):
            raise Busy(f"it is at its cap of {cap}")
        self._open[deal.id] = deal.proxy, now + max(limits.lifetime, limits.handler_timeout)
        self._by_proxy[deal.proxy] += 1

    def finish(self, deal: Deal) -> None:
        """Its notice has just gone out."""
        if deal.id in self._open:
            self._finished[deal.id] = self._now()
            self._open[deal.id] = deal.proxy, self._now() + self._resources.limits.lifetime

    def release(self, deal: Deal) -> None:
        """Its key has gone out. A free reply to a stranger still counts if committing to it cost real money."""
        contracts = self._resources.contracts
        cost_gas = not (deal.signature or contracts.chain.is_development)
        self._finished.pop(deal.id, None)
        if deal.response.fee or not cost_gas or make_did(contracts.chain.id, deal.proxy) in contracts.directory.own:
            self.remove(deal.id)

    def any_finished_since(self, time: float) -> bool:
        """Whether a notice that went out after `time` is still unpaid."""
        return any(finished > time for finished in self._finished.values())

    def remove(self, exchange: bytes) -> None:
        """Stop counting one."""
        self._finished.pop(exchange, None)
        if entry := self._open.pop(exchange, None):
            self._by_proxy[entry[0]] -= 1
            if not self._by_proxy[entry[0]]:
                del self._by_proxy[entry[0]]

    def _cap_met(self, proxy: str, allowance: float) -> str | None:
        limits = self._resources.limits
        if self._by_proxy[proxy] >= limits.unpaid_per_proxy:
            return f"{limits.unpaid_per_proxy} unpaid exchanges for one proxy agent"
        if self._by_proxy[proxy] >= allowance:
            return f"{allowance} unpaid exchanges for a channel with so little left of its deposit"
        if len(self._open) >= limits.unpaid_total:
            return f"{limits.unpaid_total} unpaid exchanges in all"
        return None
