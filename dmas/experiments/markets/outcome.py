"""What happened in a market, and what it cost whom."""

import math
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import pandas as pd

from dmas.protocol.events import Outcome
from dmas.trust.model import Model

_PURSES = {"buyer": "surplus", "good seller": "honest_profit", "good router": "honest_profit"}  # the rest is "profit"
_MONEY = ("loss", "profit", "honest_profit", "surplus")


@dataclass
class Member:
    """A registered DID. `profit` is what it has gained so far, in wei."""

    name: str
    role: str  # "buyer", "fake", "good seller", "bad seller", "good router", "bad router" or "decliner"
    topic: int | None
    joined: int  # a round
    was: str | None  # a renamed seller's previous name
    registration_gas: int = 0
    pricing_gas: int = 0
    withdrawal_gas: int = 0
    profit: int = 0


class Trade(NamedTuple):
    """One exchange. Only an answer has `stars`."""

    round: int
    buyer: str
    seller: str
    outcome: Outcome  # "answer", "referral" or "decline"
    fee: int
    effort: float
    good: bool
    stars: int
    buyer_gas: int
    seller_gas: int
    refunded: bool = False
    slashed: int = 0  # wei, from the seller's stake
    repaid: int = 0  # the part of that which went to the buyer


class Books:
    """Every party's money and gas, with a tally for each round."""

    def __init__(self, value: int, cost: int, gas_price: int) -> None:
        self._value, self._cost, self._gas_price = value, cost, gas_price
        self.members: dict[str, Member] = {}
        self.trades: list[Trade] = []
        self.tallies = [Counter[str]()]

    def burn(self, name: str, column: str, gas: int) -> None:
        """Charge a member for gas that belongs to no exchange."""
        member = self.members[name]
        setattr(member, column, getattr(member, column) + gas)
        self._gain(member, 0, gas)

    def enter(self, name: str, trades: Sequence[Trade]) -> None:
        """The exchanges of one request. A good answer is worth its value once, and nothing to a fake."""
        buyer, tally, spent = self.members[name], self.tallies[-1], 0
        is_fake, served = buyer.role == "fake", False
        for trade in trades:
            seller, paid = self.members[trade.seller], 0 if trade.refunded else trade.fee
            spent -= self._gain(buyer, trade.repaid - paid, trade.buyer_gas)
            self._gain(seller, paid - trade.slashed - round(trade.effort * self._cost), trade.seller_gas)
            tally["attacker_sales"] += (seller.role not in _PURSES and paid > 0) - is_fake
            tally["slashed"] += trade.slashed
            served |= trade.good
        self.trades += trades
        if not is_fake:
            self._gain(buyer, served * self._value, 0)
            tally["requests"] += 1
            tally["bad"] += not served
            tally["loss"] += 0 if served else spent

    def _gain(self, member: Member, wei: int, gas: int) -> int:
        purse, tally, net = _PURSES.get(member.role, "profit"), self.tallies[-1], wei - gas * self._gas_price
        member.profit += net
        tally[purse] += net
        tally["attacker_gas" if purse == "profit" else "honest_gas"] += gas
        return net


class Market(dict[str, Any]):
    """A market's figures, as the one row that a study keeps. docs/trust.md says what each means.

    Behind them are three DataFrames, `agents`, `purchases` and `rounds`, and the `model` as the last round left it.
    """

    def __init__(self, books: Books, waits: list[int | None], model: Model | None, fee: int) -> None:
        self._books, self.model = books, model
        total, rounds = Counter[str](), len(books.tallies)
        for tally in books.tallies:
            total.update(tally)
        answers = [t for t in books.trades if t.outcome == "answer" and books.members[t.buyer].role == "buyer"]
        sales, has_one_fee = total["attacker_sales"], all(trade.fee == fee for trade in books.trades)
        break_even = (sales * fee - total["profit"]) / sales if sales > 0 else math.inf
        super().__init__(
            bad_share=total["bad"] / total["requests"],
            **{name: total[name] for name in ("loss", "profit", "attacker_sales", "attacker_gas", "slashed")},
            break_even_fee=break_even if has_one_fee and not total["slashed"] else math.nan,
            newcomer_wait=statistics.fmean(rounds - rounds // 2 if wait is None else wait for wait in waits),
            newcomers_unsold=waits.count(None) / len(waits),
            gas=total["attacker_gas"] + total["honest_gas"],
            surplus=total["surplus"],
            seller_profit=total["honest_profit"],
            welfare=total["surplus"] + total["honest_profit"] + total["profit"],
            price=statistics.fmean([trade.fee for trade in answers] or [math.nan]),
            effort=statistics.fmean([trade.effort for trade in answers] or [math.nan]),
        )

    @cached_property
    def agents(self) -> pd.DataFrame:
        """A row for each DID."""
        agents = pd.DataFrame(map(vars, self._books.members.values()))
        return agents.astype({"topic": "Int64", "profit": object}).set_index("name")

    @cached_property
    def purchases(self) -> pd.DataFrame:
        """A row for each exchange."""
        bought = pd.DataFrame(self._books.trades, columns=Trade._fields)
        return bought.astype({"slashed": object, "repaid": object}).assign(  # wei outgrow 64 bits
            topic=bought["seller"].map(self.agents["topic"]),
            fake=bought["buyer"].map(self.agents["role"]) == "fake",
            bad_seller=bought["seller"].map(self.agents["role"]) == "bad seller",
        )

    @cached_property
    def rounds(self) -> pd.DataFrame:
        """A row for each round."""
        tallies = self._books.tallies
        money = {name: pd.Series([tally[name] for tally in tallies], dtype=object) for name in _MONEY}
        shares = [tally["bad"] / tally["requests"] for tally in tallies]
        return pd.DataFrame({"bad_share": shares, **money}).rename_axis("round")
