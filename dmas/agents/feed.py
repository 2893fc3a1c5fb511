"""Tells a trust model of the chain's ratings and of its buyers' own, each once."""

import asyncio
from collections import Counter
from collections.abc import Iterable

from dmas.chain.deployment import Contracts
from dmas.protocol.ids import make_did
from dmas.trust.model import Model, Rating

_Said = tuple[str, str, int]  # rater, subject and stars


class Feed:
    """There is one for each model, however many buyers share it.

    An own rating may come again from the chain. So of like ratings, the model hears as many as either source has.
    Anybody can draw a free decline and rate it, so a rating of an unpaid exchange counts only from a known rater.
    """

    def __init__(self, model: Model, contracts: Contracts) -> None:
        self.model, self._contracts = model, contracts
        self._known: set[str] = set()  # the buyers that use the model, and those whom they follow
        self.lowest: dict[str, int] = {}  # the lowest fee that each agent is known to have taken
        self.judges: dict[str, list[str]] = {}  # those whom each of its buyers trusts
        self._unpaid: list[Rating] = []
        self._told: Counter[_Said] = Counter()
        self._own: Counter[_Said] = Counter()
        self._on_chain: Counter[_Said] = Counter()
        self._added: set[tuple[bytes, _Said]] = set()
        self._news: list[Rating] = []
        self._logs, self._read = contracts.ratings.logs, 0
        self._turn = asyncio.Lock()
        if use_stakes := getattr(model, "use_stakes", None):
            use_stakes(self._stake_at_risk)

    def add(self, exchange: bytes, rating: Rating) -> None:
        """A buyer's own rating. The model hears of it at the next `catch_up`."""
        if (key := (exchange, _said(rating))) not in self._added:
            self._added.add(key)
            self._count(rating, self._own)

    def know(self, raters: Iterable[str]) -> None:
        """Count these raters' ratings of unpaid exchanges too, the earlier ones included."""
        self._known.update(raters)
        unpaid, self._unpaid = self._unpaid, []
        for rating in unpaid:
            self._read_rating(rating, paid=False)

    def note_fee(self, agent: str, fee: int) -> None:
        """An agent has taken this fee."""
        self.lowest[agent] = min(fee, self.lowest.get(agent, fee))

    def committed_fee(self, exchange: bytes) -> int:
        """The fee in an exchange's commitment on the chain, or 0 if it has none."""
        log = self._contracts.exchanges.get(self._contracts.ledger.address, "ResponseCommitted", exchange)
        return int(log["fee"]) if log else 0

    async def catch_up(self) -> None:
        """Tell the model what is new, oldest first."""
        async with self._turn:
            await self._read_chain()
            self._news.sort(key=lambda rating: rating.time)
            news, self._news = self._news, []
            for rating in news:
                self.model.observe(rating)

    def _stake_at_risk(self, did: str) -> int:
        """Only its own judge can cut a seller's stake, so one that names a puppet has risked nothing."""
        seller = self._contracts.directory.lookup(did)
        return seller.stake if seller and any(seller.capability.judge in each for each in self.judges.values()) else 0

    async def _read_chain(self) -> None:
        chain, index = self._contracts.chain, self._contracts.ratings
        if self._logs is not index.logs:  # built anew, after a reorganisation
            self._logs, self._read, self._on_chain, self._unpaid = index.logs, 0, Counter(), []
        logs = self._logs[self._read :]
        times = await index.times(chain.rpc, logs)
        self._read += len(logs)
        for log, time in zip(logs, times, strict=True):
            rater, subject = (make_did(chain.id, log[party]) for party in ("proxy", "service"))
            if fee := self.committed_fee(log["subject"]):
                self.note_fee(subject, fee)
            paid = fee > 0 or log["subject"] in self._contracts.channel_states.by_id  # a channel is rated once paid
            self._read_rating(Rating(rater, subject, log["stars"], time), paid)

    def _read_rating(self, rating: Rating, paid: bool) -> None:
        if paid or rating.rater in self._known:
            self._count(rating, self._on_chain)
        else:
            self._unpaid.append(rating)

    def _count(self, rating: Rating, source: Counter[_Said]) -> None:
        source[said := _said(rating)] += 1
        if source[said] > self._told[said] and rating.rater != rating.subject:
            self._told[said] += 1
            self._news.append(rating)


def _said(rating: Rating) -> _Said:
    return rating.rater, rating.subject, rating.stars
