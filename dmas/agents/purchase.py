"""The buyer's side of one exchange, the paper's Com(u, s) in its §III-B2.

We number the exchange in seven steps. The buyer, which is the paper's proxy agent u, takes steps 1, 2, 5 and 7 here.
The seller, its service agent s, takes steps 3, 4 and 6 in `service.py`. Steps 1 and 2 are the paper's request
commitment, 3 and 4 its response commitment, and 5 to 7 its response retrieval.

`self.side` is the buyer's side of a settlement, which talks to the chain. A comment beside each call says what the
paper's own settlement does there.
"""

from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

from dmas.agents.agent import Agent
from dmas.agents.books import Books
from dmas.agents.budget import Budget, reserving
from dmas.agents.peer import Peer
from dmas.protocol import errors, events
from dmas.protocol.capability import Profile
from dmas.protocol.crypto import new_secret
from dmas.protocol.events import Event, Outcome
from dmas.protocol.ids import NO_CONDITION, exchange_id, hex_of, keccak
from dmas.protocol.messages import Body, Commitment, Delivery, Notice, Payload, Release, encode_body, frame, padded
from dmas.protocol.plural import count
from dmas.protocol.replies import Answer, Exchange, Referral, Reply, Request, Turn
from dmas.protocol.trace import Listener, Scope
from dmas.settlement.interface import NOT_SENT, Accept, Buyer
from dmas.settlement.records import UNFINISHED, UNPROMISED, PurchaseRecord, Stage


def new_record(buyer: Buyer, service: Profile, request: Request, hops: int) -> PurchaseRecord:
    """Build the payload, the paper's P. The exchange's id is a hash of it and of both parties."""
    with errors.validating("the request"):
        payload = Payload(
            proxy=buyer.identity.address,
            service=service.address,
            text=request.text,
            context=request.context,
            data=request.data,
            salt=new_secret(),
            key=buyer.profile.key,
            settlement=buyer.settlement.name,
            condition=buyer.condition(service),
            fee_cap=buyer.price(service),
            expiry=int(buyer.chain.now()) + buyer.limits.lifetime,
            hops=hops,
        )
    encoded = encode_body("the request", payload)
    request_hash, ledger = keccak(encoded), buyer.contracts.ledger.address
    exchange = exchange_id(buyer.chain.id, ledger, payload.proxy, payload.service, request_hash)
    return PurchaseRecord(id=exchange, request_hash=request_hash, payload=encoded, **payload.deal_fields)


class Purchase:
    """Moves one record from stage to stage. A live call, a restart and the stepper all use it."""

    def __init__(
        self, proxy: Agent[Buyer], buyer: Buyer, books: Books, record: PurchaseRecord, accept: Accept | None
    ) -> None:
        self.proxy, self.side, self.settlement, self._books = proxy, buyer, buyer.settlement, books
        self.record, self.id, self.peer = record, hex_of(record.id), Peer(proxy, record)
        self.events: list[Event] = list(record.transactions)
        self.has_caller = record.stage == Stage.NEW  # whether a call waits for it; if not, upkeep carries it on
        self.budgets: Sequence[Budget] = ()
        self.accept = accept
        self.listener: Listener | None = None
        self._bond = buyer.bond  # set aside with the fee, in case of a challenge
        self._is_reserved = False
        self._body: Body | errors.PeerError | None = None  # what the envelope holds, once it has been read
        self._track()

    async def run(self) -> Reply:
        """The whole exchange, from whichever stage its record has reached."""
        async with self._until_it_ends():
            while True:
                match self.record.stage:
                    case Stage.NEW:
                        await self.commit_request()  # 1
                    case Stage.REQUESTED:
                        notice = await self.peer.request(self.side.route, self.seal_request())  # 2; then 3 and 4
                        await self.check_response(notice)  # 5, first half
                    case Stage.CHECKED | Stage.PROMISED:
                        await self.fulfil()  # 5, second half
                    case Stage.PAID:
                        await self._retrieve()  # the seller does 6, and then comes 7
                    case Stage.CHALLENGED:
                        await self._dispute()  # beyond the paper
                    case _:
                        return self._reply()

    # Step 1. The buyer commits to its request.

    async def commit_request(self) -> None:
        """Step 1, the paper's X(request): commit to the payload's hash, so that the request cannot be denied."""
        with self._step(1):
            await self.side.commit_request(self.record)  # the transaction ExchangeLedger.commitRequest
            self._advance(Stage.NEW, Stage.REQUESTED)

    # Step 2. The buyer sends the payload, off the chain.

    def seal_request(self) -> bytes:
        """Step 2: the payload, sealed so that only the seller's registered key opens it."""
        with self._step(2):
            delivery = padded(Delivery(payload=self.record.payload, proof=self.record.request_proof).encode())
            return self._sealed("payload", delivery)

    # Step 5. The buyer checks the response against the commitment, and fulfils the condition.
    # The envelope is the encrypted response, and the notice is the seller's message that says where it is.

    async def check_response(self, sealed_notice: bytes) -> None:
        """Step 5, first half: check the condition and the envelope against what the seller committed."""
        record = self.record
        with self._step():
            notice = Notice.decode(self._unsealed("notice", sealed_notice))
            self.peer.waited(notice.waited)
            # The ledger's own ResponseCommitted event, whatever the notice says.
            commitment = await self.peer.allowing_lag(lambda: self.side.commitment(record, notice))
            record.refused = commitment  # cleared below, once every check has passed
            self._check_condition(commitment)
            envelope = notice.envelope if notice.envelope is not None else await self.peer.fetch(notice.location)
            if keccak(envelope) != commitment.envelope_hash:
                raise errors.Tampered(f"the envelope from {self.service.name} does not have the committed hash")
            record.commitment, record.envelope, record.refused = commitment, envelope, None
            self._advance(Stage.REQUESTED, Stage.CHECKED)

    def _check_condition(self, commitment: Commitment) -> None:
        """The paper's η must be the one that was asked for."""
        asked, name = self.payload, self.service.name
        if (commitment.id, commitment.proxy, commitment.service) != (self.record.id, asked.proxy, asked.service):
            raise errors.Tampered(f"{name} sent the commitment of another exchange")
        if commitment.fee > asked.fee_cap or commitment.condition not in (asked.condition, NO_CONDITION):
            self.record.cheat = "it committed to other terms than it had advertised"
        if commitment.condition not in (asked.condition, NO_CONDITION):
            other = f"{commitment.condition}, not {asked.condition}"
            raise errors.UntrustedCondition(f"{name} committed the condition {other}")
        if commitment.fee > asked.fee_cap:
            raise errors.Overcharged(f"{name} advertised {asked.fee_cap:,} wei and committed {commitment.fee:,}")
        if commitment.condition != NO_CONDITION:
            self.side.check_terms(self.record, asked, commitment.terms)  # a plain payment has none

    async def fulfil(self) -> None:
        """Step 5, second half: pay, once, however often this is called."""
        record = self.record
        again = record.stage in UNFINISHED  # it was promised before, so an earlier attempt may have paid
        async with self._within_budget(record.response.fee):
            with self._step(5):
                if record.stage == Stage.DONE:
                    return
                if not again:
                    await self._promise()
                try:
                    await self.side.fulfil(record, again)  # the transaction Payment.fulfil, which carries the fee
                except (*NOT_SENT, errors.Expired):
                    if not again:  # so nothing was paid; an earlier attempt may still be mined
                        self._abandon(standing="void")
                    raise
                self._advance(Stage.PROMISED, Stage.PAID)

    async def _promise(self) -> None:
        """Write the record to the journal before any money moves. From then on, even a restart finishes it."""
        if self.proxy.chain.now() >= self.record.expiry:
            raise errors.Expired("the exchange expired before it was paid for")
        await self.side.prepare(self.record)
        try:
            self._change(stage=Stage.PROMISED, standing="open" if self.settlement.locked else "paid")
        except BaseException:
            self.side.abandon(self.record)
            self.record.proof = b""
            raise

    # Step 6 is the seller's. The buyer only asks for it.

    def key_request(self) -> bytes:
        """The message that asks for the key. It carries what the chain cannot show the seller, such as a voucher."""
        with self._step():
            return self._sealed("key request", self.record.proof)

    async def _ask_for_key(self) -> bytes:
        """Gives the wrapped key, or nothing if the secret is on the chain."""

        async def ask() -> bytes:
            if self.side.published(self.record) is not None:
                return b""
            self.peer.look_up()
            return await self.peer.send("key", self.key_request())

        seconds = self.proxy.limits.patience if self.has_caller else 0
        try:
            return await self.peer.retrying(ask, errors.PeerError, seconds)
        except errors.PeerError as error:
            raise errors.KeyWithheld(f"{self.service.name} gave no key for {self.fee:,} wei: {error}") from error

    # Step 7. The buyer unwraps the key, decrypts the response, and remembers it.

    async def _retrieve(self) -> None:
        """Ask for the key, and take step 7. Only a settlement with a judge ever has an objection to the reply."""
        record = self.record
        try:
            wrapped_key = await self._ask_for_key()
            with self._step(7):
                self._unwrap(wrapped_key)
                if objection := await self.side.objection(record, self.accept):
                    self._object(objection)
                else:
                    self._decrypt()
        except errors.PeerError:
            if record.cost and not (record.cheat or self._is_forgotten) and await self.side.standing(record) != "void":
                self._change(cheat="it took a fee and gave no key that opens its reply")
            raise

    def decrypt(self, wrapped_key: bytes) -> Reply:
        """Step 7, by hand: open the key, check it against its commitment, and decrypt."""
        with self._step(7):
            self._unwrap(wrapped_key)
            self._decrypt()
        return self._reply()

    def _unwrap(self, wrapped_key: bytes) -> None:
        """The secret is the paper's κ or, in the other settlements, what κ is derived from."""
        if wrapped_key or (secret := self.side.published(self.record)) is None:
            release = Release.decode(self._unsealed("key", wrapped_key))
            self.peer.waited(release.waited)
            secret = release.secret
        if self.settlement.has_lock(self.record.response) and not self.settlement.is_committed(self.record, secret):
            raise errors.Tampered("the released secret does not open the committed lock")
        self.record.secret = secret

    def _decrypt(self, judged: Body | None = None) -> None:
        """Read the envelope, add an answer to the conversation (Γ(u)), and end. `judged` comes of a challenge."""
        record = self.record
        delivered = self._body = self._read()
        body = judged or delivered
        if isinstance(body, errors.PeerError) and not self.settlement.has_lock(record.response):
            if not self.settlement.is_committed(record, record.secret):
                record.secret = b""  # a made-up key is no key
            raise body  # no lock pins this key, so a better one may still come
        if isinstance(body, Body) and body.kind == "answer" and not self.payload.hops:  # no subcontract's
            self._books.conversation.add(record.id, Turn(self.payload.text, body.text), self.service.did)
        self.side.received(record)
        cheat = _cheat(delivered, judged) if record.cost and record.secret else ""
        self._change(stage=Stage.DONE, judged=judged, cheat=cheat, review_at=record.expiry if record.cost else 0)
        if isinstance(body, errors.PeerError):
            raise body

    def _read(self) -> Body | errors.PeerError:
        """The paper's Dec: the envelope, decrypted with the secret. Gives the error if that fails."""
        try:
            return self.side.read(self.record)
        except errors.PeerError as garbage:
            return garbage

    # Beyond the paper: challenges, refunds, and what a reorganisation of the chain undoes.

    async def challenge(self) -> Reply:
        """Dispute the answer, once. Gives the one that the judge accepts, or raises `Rejected` if there is none yet."""
        record = self.record
        if not self.settlement.judged:
            raise errors.InputError(f"an exchange settled by {record.settlement!r} cannot be challenged")
        if not (record.secret or record.objection):
            raise errors.InputError("the steps are out of order: there is no answer to challenge yet")
        if record.stage == Stage.ABANDONED:
            raise errors.Rejected(f"the fee of the answer of {self.service.name} has come back already")
        self._object(record.objection or "it was not accepted")
        self.has_caller = True
        return await self.run()

    def _object(self, objection: str) -> None:
        self._books.conversation.remove(self.record.id)
        cheat = f"its answer was challenged, because {objection}" if self.record.cost else ""
        self._change(stage=Stage.CHALLENGED, objection=objection, standing="open", cheat=cheat, review_at=0)

    async def _dispute(self) -> None:
        record = self.record
        with self._step():
            try:
                judged = await self.side.dispute(record, record.spare_bond or self._bond, wait=self.has_caller)
            finally:
                if (bond := await self.side.bond_out(record)) != record.bond:
                    self._change(bond=bond)
            record.secret = record.secret or self.side.published(record) or b""
            self._decrypt(judged)

    async def resume(self, settling: bool) -> Exchange | None:
        """Upkeep: try once for the key. However that goes, the money is then sought on the chain alone.

        Gives the exchange, if it has now ended with a reply or by the seller's fault.
        """
        self.has_caller = False
        try:
            self._books.recover(reply := await self.run())
        except Exception as error:
            if self.record.stage in UNFINISHED:
                await self._reclaim(settling)
            if not isinstance(error, errors.PeerError):
                raise
            return None if self.record.stage in UNFINISHED else self.exchange(error)
        return reply.exchange

    async def _reclaim(self, settling: bool) -> None:
        record, now = self.record, self.proxy.chain.now()
        if await self.side.reclaim(record, settling):
            self._abandon(standing="void", review_at=now + self.proxy.contracts.escrow_window)
        elif self._is_forgotten and (standing := await self.side.standing(record)) != "open":
            self._abandon(standing=standing)

    async def leave(self) -> None:
        """The buyer is about to go away without the key, and so would miss its chance to object."""
        if not self.record.objection and (objection := await self.side.objection(self.record, self.accept)):
            self._object(objection)
            await self.resume(settling=False)

    async def review(self) -> None:
        """Check an ended purchase's fee against the chain, until that has said the same for a whole window."""
        record, now = self.record, self.proxy.chain.now()
        standing, bond = await self.side.standing(record), await self.side.bond_out(record)
        later = now + self.proxy.contracts.escrow_window
        if not record.review_at:  # it was challenged meanwhile
            return
        if (record.stage == Stage.ABANDONED and standing != "void") or (record.objection and standing == "open"):
            self._books.conversation.remove(record.id)  # the refund or the defence was undone
            stage = Stage.CHALLENGED if record.objection else Stage.PAID
            self._change(stage=stage, standing=standing, bond=bond, judged=None, review_at=0)
        elif (standing, bond) != (record.standing, record.bond):
            self._change(standing=standing, bond=bond, review_at=max(record.review_at, later))
        elif now > record.review_at:
            self._change(review_at=later if standing == "open" and not self._is_forgotten else 0)

    @property
    def _is_forgotten(self) -> bool:
        """Whether even an honest seller may have pruned the exchange by now."""
        return self.proxy.chain.now() > self.record.expiry + self.proxy.limits.retention

    def _abandon(self, **changes: Any) -> None:
        self._change(stage=Stage.ABANDONED, **changes)
        self.side.abandon(self.record)

    # Views of the record.

    def __repr__(self) -> str:
        return f"Purchase({self.proxy.name!r} from {self.service.name!r}, {self.record.stage})"

    @cached_property
    def payload(self) -> Payload:
        """The request, as it was committed."""
        return Payload.decode(self.record.payload)

    @property
    def service(self) -> Profile:
        """The seller."""
        return self.peer.profile

    @property
    def fee(self) -> int:
        """What has left the buyer, or may have."""
        return self.record.cost

    def result(self) -> Reply | errors.DmasError:
        """The reply, or why there is none."""
        name, stage = self.service.name, self.record.stage
        if stage == Stage.CHALLENGED:
            return errors.Rejected(f"the answer of {name} is still challenged; it is not paid again")
        if stage != Stage.DONE:
            return errors.KeyWithheld(f"{name} has given no key yet for {self.fee:,} wei; it is not paid again")
        if (judged := self.record.judged) and judged.kind == "error":
            return errors.Rejected(judged.text)
        try:
            body = judged or self._body or self._read()
            return body.reply(self.payload.text) if isinstance(body, Body) else body
        except errors.HandlerFailed as failure:
            return failure

    def exchange(self, result: Reply | errors.DmasError | None) -> Exchange:
        """For a result: a reply, an error, or None for an interruption."""
        error, reply = (result, None) if isinstance(result, errors.DmasError) else (None, result)
        seller, outcome = self.service, _verdict(result)[0]
        return Exchange(
            self.id, seller.name, seller.did, outcome, reply, error, events=(*self.events,), record=self.record
        )

    def end(self, result: Reply | errors.DmasError | None) -> Exchange:
        """Its caller is done with it. Upkeep takes over whatever was paid for."""
        with suppress(errors.DmasError):  # the first error is the one to report
            if isinstance(result, errors.DmasError) and self.record.stage in UNPROMISED:
                self._abandon()  # the entry is only evidence
            elif self.record.held and self._bond:
                self._change(spare_bond=self._bond)
        outcome, summary = _verdict(result)
        profiles = map(self.proxy.directory.lookup, result.dids if isinstance(result, Referral) else ())
        details = {"outcome": outcome, "summary": summary, "referred": tuple(p.party for p in profiles if p)}
        ended = {"service": self.service.party, "fee": self.fee, "held": self.record.held, **details}
        self.proxy.trace.followers[self.id], self.has_caller = self._hear, True
        try:
            with self._step() as scope:
                scope.emit(events.ExchangeEnded, **ended)
        finally:  # the caller's listener may have raised
            self.has_caller, self.listener = False, None
            self._track()
        return self.exchange(result)

    def _reply(self) -> Reply:
        if isinstance(result := self.result(), errors.DmasError):
            raise result
        return replace(result, _exchange=self.end(result))

    # What the steps share.

    @asynccontextmanager
    async def _until_it_ends(self) -> AsyncIterator[None]:
        try:
            async with self._within_budget(self.payload.fee_cap):
                yield
        except BaseException as error:
            if self.has_caller and isinstance(error, errors.DmasError):
                error.exchange = self.end(error)
            elif self.has_caller:
                self.end(None)
            raise

    @asynccontextmanager
    async def _within_budget(self, fee: int) -> AsyncIterator[None]:
        """Set a fee aside for as long as the block lasts, unless that was done before."""
        if self._is_reserved or self.record.stage in (*UNFINISHED, Stage.DONE) or not (fee and self.budgets):
            yield
            return
        bond, stranger = self._bond, self.service.did not in self.proxy.directory.own
        who = f"{self.service.name}, with the bond of a challenge," if bond else self.service.name
        error = errors.StrangerLimit if stranger else errors.BudgetExceeded
        try:
            async with reserving(self.budgets, fee + bond, who, error):
                self._is_reserved = True
                yield
        finally:
            self._is_reserved = False

    @contextmanager
    def _step(self, number: int | None = None) -> Iterator[Scope]:
        with self.proxy.trace.acting(self.proxy.party, self.id, self.listener) as scope:
            yield scope
            if number:
                scope.emit(events.StepDone, number=number)

    def _sealed(self, kind: str, data: bytes) -> bytes:
        sealed = self.side.cipher.seal(data, self.service.key, kind, self.record.id)
        return self.peer.sent(kind, frame(self.record.id, sealed))

    def _unsealed(self, kind: str, sealed: bytes) -> bytes:
        return self.side.cipher.unseal(self.peer.received(kind, sealed), self.proxy.identity.keys, kind, self.record.id)

    def _advance(self, before: Stage, after: Stage) -> None:
        """Move on without writing to the journal, which a restart does not need. A repeated step changes nothing."""
        if self.record.stage == before:
            self.record.stage = after

    def _change(self, **changes: Any) -> None:
        self._books.change(self.record, self.budgets, **changes)
        self._track()

    def _track(self) -> None:
        """An unfinished purchase is kept for upkeep. It hears its events for as long as it can change."""
        if unfinished := self.record.stage in UNFINISHED:
            self._books.unfinished[self.record.id] = self
        else:
            self._books.unfinished.pop(self.record.id, None)
        if unfinished or self.has_caller:
            self.proxy.trace.followers[self.id] = self._hear
        else:
            self.proxy.trace.followers.pop(self.id, None)

    def _hear(self, event: Event) -> None:
        """Upkeep asks for a key every second, so of its events only the transactions are kept."""
        if isinstance(event, events.Transaction):
            self.record.transactions += (event,)
        if self.has_caller or isinstance(event, events.Transaction):
            self.events.append(event)
        if self.listener:
            self.listener(event)


def _cheat(delivered: Body | errors.PeerError, judged: Body | None) -> str:
    """What a reply that was paid for proves against its seller, if anything."""
    if isinstance(delivered, errors.PeerError):
        return "it sold an envelope that does not open"
    if not delivered.billable:
        return f"it charged for a {delivered.kind}"
    changed = judged and judged.kind == "answer" and judged != delivered
    return "it defended another answer than it had sold" if changed else ""


def _verdict(result: Reply | errors.DmasError | None) -> tuple[Outcome, str]:
    if result is None:
        return "interrupted", ""
    if isinstance(result, errors.DmasError):
        return "failed", errors.describe(result)[:300]
    if isinstance(result, Referral):
        return "referral", count(len(result.dids), "agent")
    return ("answer", result.text[:300]) if isinstance(result, Answer) else ("decline", result.reason[:300])
