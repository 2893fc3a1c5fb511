"""The parts of an exchange that a settlement supplies. Numbers in docstrings are the protocol's steps."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Container, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from dmas.chain.connection import Contract
from dmas.chain.deployment import Contracts
from dmas.chain.identity import Identity
from dmas.protocol.capability import Profile
from dmas.protocol.crypto import ENCRYPTED, Cipher, derive_key
from dmas.protocol.errors import GasTooDear, InputError, InsufficientFunds, NotCommitted, Reverted
from dmas.protocol.events import Stored
from dmas.protocol.ids import NO_CONDITION, keccak
from dmas.protocol.limits import SMALL_ENVELOPE_BYTES, Limits
from dmas.protocol.messages import Body, Commitment, Notice, Payload, Route
from dmas.protocol.replies import Answer, Request
from dmas.protocol.trace import current_scope
from dmas.settlement.records import Deal, PurchaseRecord, Sale, Standing
from dmas.storage.journal import FOREVER, Journal
from dmas.storage.store import Store
from dmas.transport import Transport

NOT_SENT = (InsufficientFunds, GasTooDear, Reverted)
"""The failures of a transaction that leave no doubt: it moved no money, and never will."""

Accept = Callable[[Answer], bool | Awaitable[bool]]
"""The buyer's own opinion of an answer."""


class Condition:
    """The paper's η: a deployed contract that implements `ICondition`.

    A service agent given one asks for it; a proxy agent given one trusts it. Pass fixed `terms` or a fixed `proof`,
    or override the method of the same name.
    """

    gas: int | None = None  # enough for `fulfil` under the Cancun rules; if None, the node estimates it each time

    def __init__(self, contract: Contract, *, terms: bytes = b"", proof: bytes = b"") -> None:
        self.contract = contract
        self._terms, self._proof = terms, proof

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.contract})"

    def terms(self, request: Request) -> bytes:
        """For the service agent: the terms to commit. They are public."""
        return self._terms

    def proof(self, commitment: Commitment) -> bytes | Awaitable[bytes | None] | None:
        """For the proxy agent: the proof to send with the fee, or None if it cannot meet these terms."""
        return self._proof


class Locked(NamedTuple):
    """Money of an agent's that is still in a contract. `when` says in words when it can be collected."""

    wei: int
    what: str
    when: str


@dataclass
class Resources:
    """What an agent lends its side of a settlement. It outlasts a side that is replaced."""

    contracts: Contracts
    identity: Identity
    journal: Journal
    transport: Transport
    limits: Limits = field(default_factory=Limits)
    conditions: list[Condition] = field(default_factory=list)  # those that a buyer trusts, or a seller's one
    judges: list[str] = field(default_factory=list)  # the addresses of those that a buyer trusts
    reviews: dict[bytes, float] = field(default_factory=dict)  # a buyer's `review_at` of each record that has one
    uncollected: dict[bytes, Sale] = field(default_factory=dict)  # a seller's fees in contracts, without the texts


class Side:
    """What a buyer and a seller have in common."""

    settlement: "Settlement"  # set by `Settlement.buying` and `selling`

    def __init__(self, resources: Resources) -> None:
        self.contracts, self.chain = resources.contracts, resources.contracts.chain
        self.resources, self.identity, self.journal = resources, resources.identity, resources.journal

    @property
    def limits(self) -> Limits:
        """The agent's."""
        return self.resources.limits

    @property
    def profile(self) -> Profile:
        """The agent's own entry in the registry."""
        return self.contracts.directory.profile(self.identity.address, revoked=True)

    @property
    def cipher(self) -> Cipher:
        """What seals the messages and encrypts the envelope."""
        return self.settlement.cipher

    async def upkeep(self, settling: bool) -> None:
        """Do what is due off the critical path. When `settling`, do now what could have waited."""

    def locked_up(self) -> Iterable[Locked]:
        """What it has in contracts, apart from what can be withdrawn and a buyer's unfinished purchases."""
        return ()


class Buyer(Side, ABC):
    """The proxy agent's half."""

    route: Route = "request"  # 2: where the payload goes

    async def read_registry(self) -> None:
        """Before FirstSelect: learn of agents that have only just registered."""
        await self.chain.watcher.sync()

    def sendable(self, request: Request) -> Request:
        """1: what of a request can be sent."""
        return request

    async def most_gas(self, service: Profile) -> int:
        """The most gas that an exchange can cost the buyer, until its money is back."""
        return 0

    def price(self, service: Profile) -> int:
        """1: the most to pay."""
        return service.capability.fee

    @abstractmethod
    def condition(self, service: Profile) -> str:
        """1: the address of the condition to ask for."""

    @abstractmethod
    async def commit_request(self, deal: PurchaseRecord) -> None:
        """1: make the request undeniable."""

    @abstractmethod
    async def commitment(self, deal: PurchaseRecord, notice: Notice) -> Commitment:
        """5: what the seller really committed to, whatever the notice says."""

    def check_terms(self, deal: PurchaseRecord, asked: Payload, terms: bytes) -> None:
        """5: raise unless these are terms to pay on."""

    async def prepare(self, deal: PurchaseRecord) -> None:
        """5: set `deal.proof`. The buyer can still walk away during this, and not after."""

    async def fulfil(self, deal: PurchaseRecord, again: bool) -> None:
        """5: pay. With `again`, an earlier attempt may have done so already."""

    def published(self, deal: PurchaseRecord) -> bytes | None:
        """6: the secret, if the seller has put it on the chain."""
        return None

    def read(self, deal: PurchaseRecord) -> Body:
        """7: the reply, opened with `deal.secret`."""
        return self.settlement.reply_in(deal, deal.secret)

    def received(self, deal: PurchaseRecord) -> None:
        """7: the secret has come."""

    # For an exchange that is cut short.

    def abandon(self, deal: PurchaseRecord) -> None:
        """No secret will come, or the fee was not promised after all: let go of what `prepare` took."""

    async def resume(self, deal: PurchaseRecord) -> None:
        """After a restart: this deal was promised and is not finished."""

    async def reclaim(self, deal: PurchaseRecord, settling: bool) -> bool:
        """No key has come: work towards getting the money back. True once it is back, or never left."""
        return False

    async def standing(self, deal: PurchaseRecord) -> Standing:
        """What the chain says of a fee that was promised."""
        return "open" if self.settlement.locked else "paid"

    # For a settlement in which a judge hears challenges.

    @property
    def bond(self) -> int:
        """What a challenge takes now."""
        return 0

    def check_accept(self, accept: Accept | None) -> None:
        """Before a call: raise unless answers can be examined with this, or without it."""
        if accept is not None:
            raise InputError(f'{self.profile.name} settles by {self.settlement.name!r}; accept needs "warranty"')

    async def objection(self, deal: PurchaseRecord, accept: Accept | None) -> str:
        """The grounds for a challenge, if there are any. Without `deal.secret`, the buyer is leaving with no key."""
        return ""

    async def dispute(self, deal: PurchaseRecord, reserved: int, wait: bool) -> Body:
        """Challenge, once, and give the outcome, or raise `Rejected`. Budgets have `reserved` wei for the bond."""
        raise NotImplementedError

    async def bond_out(self, deal: PurchaseRecord) -> int:
        """By the chain: the bond of an open challenge, or after a defence what that used of it."""
        return 0

    # For a settlement that pays from deposits.

    async def open(self, services: list[Profile], deposit: int | None) -> None:
        """Make deposits ahead of time."""
        raise InputError(f'{self.profile.name} settles by {self.settlement.name!r}; channels need "channel"')

    async def await_deposits(self, passed_over: Container[str]) -> None:
        """After giving notice: allow the sellers, but for those addresses, a moment to hand the deposits back."""

    async def rate(self, deal: PurchaseRecord, stars: int) -> None:
        """Rate the seller on the chain."""
        raise InputError(f"an exchange settled by {deal.settlement!r} cannot be rated")


class Seller(Side, ABC):
    """The service agent's half."""

    def save(self, sale: Sale) -> None:
        """Write a record to the journal, which keeps it at least until its fee is collected."""
        uncollected = sale.id in self.resources.uncollected
        self.journal.put("sale", sale.id, sale, FOREVER if uncollected else sale.expiry + self.limits.retention)

    @property
    def condition(self) -> str:
        """3: the address of the condition that a request must ask for."""
        return NO_CONDITION

    @property
    def price(self) -> int:
        """4: the fee for an answer or a referral."""
        return self.profile.capability.fee

    @abstractmethod
    async def check_request(self, deal: Sale) -> None:
        """3: raise unless the proxy agent committed to this request."""

    async def check_key(self, proxy: str, key: bytes) -> None:
        """3: raise unless the reply would be sealed to a key of that proxy agent."""
        await self.contracts.directory.require_key(proxy, key)

    def allowance(self, deal: Sale) -> float | None:
        """3: how many unpaid exchanges this proxy agent may have, or None if no work can go unpaid."""
        return self.limits.unpaid_per_proxy

    async def store(self, deal: Sale, store: Store) -> str:
        """4: put the envelope where the proxy agent can get it. Gives the location."""
        location = await store.put(deal.envelope)
        if scope := current_scope():
            scope.emit(Stored, location=location, size=len(deal.envelope))
        return location

    async def work(self, deal: Sale, request: Request, handle: Callable[[Request], Awaitable[Body]]) -> Body:
        """4: the reply. `handle` runs the agent's handler."""
        return await handle(request)

    @abstractmethod
    def offer(self, deal: Sale, request: Request, fee: int | None) -> tuple[str, int, bytes]:
        """4: the paper's η as (condition, fee, terms). `fee` is None for a decline or an error."""

    @abstractmethod
    async def commit_response(self, deal: Sale) -> None:
        """4: make the response undeniable, once, however often this is called."""

    @abstractmethod
    async def check_fulfilled(self, deal: Sale, proof: bytes) -> None:
        """6: raise unless the secret may go."""

    async def defend(self, exchange: bytes) -> None:
        """After 7: the buyer says that it has challenged the answer."""
        raise NotCommitted(f"an exchange settled by {self.settlement.name!r} cannot be challenged")


@dataclass(frozen=True, repr=False)
class Settlement:
    """A name and two halves."""

    name: str
    buyer: Callable[[Resources], Buyer]
    seller: Callable[[Resources], Seller]
    cipher: Cipher = ENCRYPTED
    locked: bool = False  # the terms start with the hash of a secret that may become public
    judged: bool = False  # a judge hears challenges of answers
    inline_bytes: int = SMALL_ENVELOPE_BYTES  # an envelope of up to this size travels in the notice

    def __repr__(self) -> str:
        return f"Settlement({self.name!r})"

    def buying(self, resources: Resources) -> Buyer:
        """One proxy agent's half."""
        buyer = self.buyer(resources)
        buyer.settlement = self
        return buyer

    def selling(self, resources: Resources) -> Seller:
        """One service agent's half."""
        seller = self.seller(resources)
        seller.settlement = self
        return seller

    def key(self, deal: Deal, secret: bytes) -> bytes:
        """The envelope's key."""
        return derive_key(secret, deal.salt, deal.id) if self.locked else secret

    def is_committed(self, deal: Deal, secret: bytes) -> bool:
        """Whether the seller committed to this secret: by the lock if there is one, or else in the envelope."""
        if self.has_lock(deal.response):
            return keccak(secret) == deal.response.terms[:32]
        return self.cipher.commits_to(deal.envelope, self.key(deal, secret))

    def reply_in(self, deal: Deal, secret: bytes) -> Body:
        """The paper's Dec: the reply in the envelope."""
        return Body.decode(self.cipher.decrypt(deal.envelope, self.key(deal, secret), deal.id), "the decrypted reply")

    def has_lock(self, commitment: Commitment) -> bool:
        """Whether the commitment pins the secret by its hash."""
        return self.locked and commitment.condition != NO_CONDITION
