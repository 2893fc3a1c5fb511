"""The proxy agent's end of its channels."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from dmas.chain.indexes import ChannelState
from dmas.protocol import signatures
from dmas.protocol.capability import Profile
from dmas.protocol.crypto import new_secret
from dmas.protocol.errors import ConditionUnmet, KeyWithheld, MalformedMessage, Tampered
from dmas.protocol.ids import keccak
from dmas.protocol.messages import Commitment, Notice
from dmas.settlement.channel.vouchers import Book, Voucher, channel_id, response_hash, split_request_proof
from dmas.settlement.interface import Buyer, Deal, Seat
from dmas.settlement.paper import done_before

_OPENINGS_PER_TRANSACTION = 100


@dataclass
class _Line:
    """A channel in use. Work runs concurrently, but whoever holds `turn` has the one outstanding voucher."""

    book: Book
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    outstanding: bytes | None = None  # that exchange's id
    since: float = 0
    needed_until: int = 0  # the latest expiry among its exchanges
    funding: asyncio.Lock = field(default_factory=asyncio.Lock)


class ChannelBuyer(Buyer):
    """Opens channels, signs requests and vouchers, tops up, and leaves."""

    def __init__(self, seat: Seat) -> None:
        super().__init__(seat)
        self.channels, self._states = self.contracts.channels, self.contracts.channel_states
        self._domain = signatures.Domain(self.chain.id, self.channels.address)
        self._lines = {book.channel: _Line(book) for book in self.journal.entries("buying channel", Book)}
        self._opening: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    def condition(self, service: Profile) -> str:
        return self.channels.address

    async def open(self, services: Sequence[Profile], deposit: int | None = None) -> None:
        """Open a channel to each service agent that has none, a hundred to a transaction."""
        lacking = list({s.address: s for s in services if self._usable(s) is None}.values())
        for at in range(0, len(lacking), _OPENINGS_PER_TRANSACTION):
            batch, salt = lacking[at : at + _OPENINGS_PER_TRANSACTION], new_secret()
            deposits = await self._deposits(batch) if deposit is None else [deposit] * len(batch)
            for service in batch:
                self._write(Book(channel=channel_id(self.identity.address, service.address, salt)))
            arguments = self.identity.address, [service.address for service in batch], deposits, salt
            await self.channels.send(self.identity.account, "open", *arguments, value=sum(deposits))

    async def commit_request(self, deal: Deal) -> None:
        service = self.contracts.directory.profile(deal.service)
        async with self._opening[service.address]:
            await self.open([service])
        if (state := self._usable(service)) is None:
            raise ConditionUnmet(f"the channel to {service.name} was closed as soon as it was opened")
        line = self._lines[state.id]
        self._refuse_if_stuck(line)
        line.needed_until = deal.expiry
        deal.request_proof = state.id + self._sign(state, signatures.REQUEST.hash(state.id, deal.id))

    async def commitment(self, deal: Deal, notice: Notice) -> Commitment:
        state, response = self._state(deal), notice.commitment
        if response.condition != self.channels.address or len(response.terms) != 32:
            raise MalformedMessage("a response in a channel names the channels contract and a 32-byte lock")
        if self._domain.signer(response_hash(state.id, response), notice.signature) != state.service_signer:
            raise Tampered("the response commitment is not signed by the channel's service agent")
        deal.signature = notice.signature
        return response

    async def prepare(self, deal: Deal) -> None:
        line = await self._take_turn(deal)
        try:
            await self._keep_funded(self._state(deal), deal.response.fee)
            if not (state := self._state(deal)).open:
                raise ConditionUnmet("the channel is closing, so it takes no more vouchers")
        except BaseException:
            self._end_turn(line)
            raise
        voucher = line.book.next_voucher(deal.response)
        deal.proof = voucher.but(signature=self._sign(state, voucher.hash)).encode()

    def received(self, deal: Deal) -> None:
        voucher = Voucher.decode(deal.proof)
        if (line := self._lines.get(voucher.channel)) and line.outstanding == deal.id:
            self._write(Book.after(voucher))
            self._end_turn(line)

    async def resume(self, deal: Deal) -> None:
        voucher = Voucher.decode(deal.proof)
        if (line := self._lines.get(voucher.channel)) and voucher.sequence > line.book.sequence:
            await self._take_turn(deal)

    def published(self, deal: Deal) -> bytes | None:
        return next((secret for secret in self._state(deal).secrets if keccak(secret) == deal.response.terms), None)

    async def reclaim(self, deal: Deal, leaving: bool) -> bool:
        if leaving or self.chain.now() >= deal.expiry:
            await self._leave(self._state(deal))
        return self._state(deal).closed and self.published(deal) is None

    async def rate(self, deal: Deal, stars: int) -> None:
        await self.contracts.reputation.send(self.identity.account, "rateChannel", self._state(deal).id, stars)

    async def tend(self, leaving: bool) -> None:
        states = self._states.live(self.identity.address)
        await asyncio.gather(*(self._tend(state, leaving) for state in states))
        for channel in [c for c in self._lines if c in self._states.by_id and self._states.by_id[c].closed]:
            self.journal.delete("buying channel", channel)
            del self._lines[channel]

    async def _tend(self, state: ChannelState, leaving: bool) -> None:
        line = self._lines.get(state.id)
        service = self.contracts.directory.profile(state.service, revoked=True)
        if line and not leaving and not service.revoked and self._usable(service) is state:
            if line.book.sequence:  # top up before an exchange has to wait for it
                await self._keep_funded(
                    state, min(state.deposit // 10, service.capability.fee * self.limits.channel_fees)
                )
        elif leaving or line is None or not state.open or self.chain.now() > line.needed_until:
            await self._leave(state)

    async def _leave(self, state: ChannelState) -> None:
        with done_before("WrongState"):
            if state.open:
                await self.channels.send(self.identity.account, "giveNotice", state.id)
            elif not state.closed and self.chain.now() >= (state.closes_at or 0) + 1:
                await self.channels.send(self.identity.account, "close", state.id)

    async def _keep_funded(self, state: ChannelState, need: int) -> None:
        line = self._lines[state.id]
        if state.deposit - line.book.total >= need:
            return
        async with line.funding:
            if state.open and state.deposit - line.book.total < need:
                [usual] = await self._deposits([self.contracts.directory.profile(state.service, revoked=True)])
                await self.channels.send(self.identity.account, "topUp", state.id, value=max(usual, need))

    async def _deposits(self, services: Sequence[Profile]) -> list[int]:
        """Many fees each, but never more than a twentieth of the wallet each, nor half of it together."""
        share = await self.chain.balance(self.identity.account.address) // max(20, 2 * len(services))
        fees = [service.capability.fee for service in services]
        return [max(fee, min(fee * self.limits.channel_fees, share)) for fee in fees]

    async def _take_turn(self, deal: Deal) -> _Line:
        while line := self._lines.get(self._state(deal).id):
            self._refuse_if_stuck(line)
            with suppress(TimeoutError):
                async with asyncio.timeout(self.limits.patience):
                    await line.turn.acquire()
                line.outstanding, line.since = deal.id, self.chain.clock.now()
                return line
        raise ConditionUnmet("the channel was closed")

    def _end_turn(self, line: _Line) -> None:
        line.outstanding = None
        line.turn.release()

    def _refuse_if_stuck(self, line: _Line) -> None:
        waited = self.chain.clock.now() - line.since
        if line.outstanding and waited >= self.limits.patience and not line.funding.locked():
            raise KeyWithheld("the channel is held up: the secret for its last voucher has not come")

    def _usable(self, service: Profile) -> ChannelState | None:
        """An open channel that is in the journal, and whose signers still control both identities."""
        signers = self.identity.account.address, service.controller
        for state in self._states.live(self.identity.address):
            ours = state.service == service.address and state.id in self._lines
            if ours and state.open and (state.proxy_signer, state.service_signer) == signers:
                return state
        return None

    def _state(self, deal: Deal) -> ChannelState:
        if (state := self._states.by_id.get(split_request_proof(deal.request_proof)[0])) is None:
            raise ConditionUnmet("the exchange's channel is not on the chain")
        return state

    def _sign(self, state: ChannelState, struct_hash: bytes) -> bytes:
        return self._domain.sign(self.identity.signer(state.proxy_signer), struct_hash)

    def _write(self, book: Book) -> None:
        self.journal.put("buying channel", book.channel, book)
        self._lines.setdefault(book.channel, _Line(book)).book = book
