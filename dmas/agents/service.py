"""The service agent, and its side of one exchange: steps 3, 4 and 6 of the seven that `purchase.py` numbers.

`side` is this agent's side of a settlement, which talks to the chain. A comment beside each call says what the
paper's own settlement does there.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from dmas.agents.agent import Listening, log
from dmas.agents.unpaid import Unpaid
from dmas.clock import is_async
from dmas.protocol import errors, events, messages
from dmas.protocol.crypto import ENCRYPTED, PLAIN, Cipher, new_secret
from dmas.protocol.ids import AgentRef, exchange_id, hex_of, keccak, make_did
from dmas.protocol.limits import MAX_HOPS, require_wei
from dmas.protocol.messages import Body, Commitment, Delivery, Notice, Payload, Release, Route
from dmas.protocol.replies import Reply, Request
from dmas.settlement.interface import Locked, Resources, Seller, Settlement
from dmas.settlement.records import Sale, Stage
from dmas.storage.journal import FOREVER
from dmas.storage.store import Store

Handler = Callable[[Request], str | Reply | Awaitable[str | Reply]]

_MISTAKES = (NameError, ImportError, errors.MissingProgram)  # of a study's set-up, which must not pass as a seller's


@dataclass(frozen=True)
class Order:
    """A request that has passed step 3."""

    sale: Sale
    payload: Payload
    waited: float  # on-chain seconds, for measurements only


class ServiceAgent(Listening[Seller]):
    """Sells what its handler returns. It keeps no conversation, only a journal."""

    role = "services"
    handler: Handler
    store: Store

    def __init__(self, name: str, resources: Resources) -> None:
        super().__init__(name, resources)
        self._unpaid = Unpaid(resources)
        self._working: dict[bytes, asyncio.Timeout] = {}  # by the message that would withdraw the request
        self._draining = False

    async def _respond_to(self, route: Route, message: bytes) -> bytes:
        """Each message of the buyer's takes a sale a stage further, or gets the same response as before."""
        match route:
            case "request" | "plain":
                order = await self.check_request(message, PLAIN if route == "plain" else ENCRYPTED)  # 3
                return await self.commit_response(order, inline=True)  # 4
            case "envelope":
                return await self.serve_envelope(message)  # for step 5
            case "key":
                return await self.tasks.shielded(self.release_key(message))  # 6
            case "withdraw":
                self._withdraw(message)
            case "challenge":
                sale = self._answered(messages.unframe(message)[0])
                await self.tasks.shielded(self.side(sale.settlement).defend(sale.id))
            case _:
                raise errors.MalformedMessage("it is a service agent, and judges nothing")
        return b""

    # Step 3. The seller checks the payload against the commitment.

    async def check_request(self, message: bytes, cipher: Cipher = ENCRYPTED) -> Order:
        """Step 3: open the payload, and check it against its commitment. Until that passes, nothing is recorded."""
        exchange, sealed = messages.unframe(message)
        with self.trace.acting(self.party, hex_of(exchange)) as scope:
            delivery = Delivery.decode(cipher.unseal(sealed, self.identity.keys, "payload", exchange))
            payload, request_hash = Payload.decode(delivery.payload), keccak(delivery.payload)
            ledger = self.contracts.ledger.address
            if exchange != exchange_id(self.chain.id, ledger, payload.proxy, self.address, request_hash):
                raise errors.Tampered("the payload is not the one that was committed for this agent")
            if payload.service != self.address:
                raise errors.Tampered("the payload is addressed to another agent")
            if (side := self.side(payload.settlement)).cipher is not cipher:
                raise errors.UnsupportedSettlement(f"it does not settle by {payload.settlement!r}")
            if payload.expiry <= self.chain.now():
                raise errors.Expired("the request has expired")
            if payload.expiry > self.chain.now() + self.limits.max_lifetime:
                raise errors.TooLarge(f"a request may last {self.limits.max_lifetime} seconds at most")

            fields: dict[str, Any] = payload.deal_fields | {
                "request_hash": request_hash,
                "request_proof": delivery.proof,
                "key": payload.key,
            }
            sale = Sale(id=exchange, **fields)
            await side.check_request(sale)  # the ledger must have a RequestCommitted event with this id
            await side.check_key(payload.proxy, payload.key)
            if self.journal.get("sale", exchange, Sale) is None:
                if self._draining:
                    raise errors.Unreachable("it is shutting down")
                self._admit(sale)
            scope.emit(events.StepDone, number=3)
            return Order(sale, payload, scope.waited)

    # Step 4. The seller works, encrypts and stores its response, and commits to it and to a condition.

    async def commit_response(self, order: Order, *, inline: bool = False) -> bytes:
        """Step 4, the paper's X(response). Gives the sealed notice, which says where the envelope is.

        With `inline`, a small envelope goes in the notice. The work is done once, even if the connection is lost.
        """
        gone = errors.Unreachable("it shut down before it had answered")
        return await self.tasks.shared(order.sale.id, partial(self._commit_response, order, inline), gone)

    async def _commit_response(self, order: Order, inline: bool) -> bytes:
        asked, side, exchange = order.payload, self.side(order.sale.settlement), hex_of(order.sale.id)
        request = Request(asked.text, asked.context, asked.data, make_did(self.chain.id, asked.proxy), exchange)
        with self.trace.acting(self.party, exchange, hops=asked.hops + 1) as scope:
            if (sale := self.journal.get("sale", order.sale.id, Sale)) is None:
                sale, fee = order.sale, side.price  # as checked against the cap, even if it changes during the work
                side.save(sale)
                body = _refusal(side, asked) or await side.work(sale, request, partial(self._work, sale))
                self._encrypt_and_offer(sale, request, body, fee)
            elif sale.stage == Stage.STARTED:
                self._encrypt_and_offer(sale, request, Body.failure(f"{self.name} was restarted during the work"), 0)
            if not sale.location and (location := await side.store(sale, self.store)):
                sale.location = location
                side.save(sale)
            await side.commit_response(sale)  # the transaction ExchangeLedger.commitResponse
            scope.emit(events.StepDone, number=4)
        self._unpaid.finish(sale)
        inline = not sale.location or (inline and len(sale.envelope) <= side.settlement.inline_bytes)
        notice = Notice(
            commitment=sale.response,
            signature=sale.signature,
            location=sale.location,
            envelope=sale.envelope if inline else None,
            waited=order.waited + scope.waited,
        )
        return side.cipher.seal(notice.encode(), sale.key, "notice", sale.id)

    def _encrypt_and_offer(self, sale: Sale, request: Request, body: Body, fee: int) -> None:
        """The envelope is the response under a one-time key, the paper's κ. The condition for that key is its η."""
        side, sale.secret = self.side(sale.settlement), new_secret()
        key = side.settlement.key(sale, sale.secret)
        sale.envelope = side.cipher.encrypt(messages.padded(body.encode()), key, sale.id)
        condition, fee, terms = side.offer(sale, request, fee if body.billable else None)  # the buyer must pay the fee
        with errors.validating("the condition"):
            sale.commitment = Commitment(
                id=sale.id,
                proxy=sale.proxy,
                service=sale.service,
                envelope_hash=keccak(sale.envelope),
                condition=condition,
                fee=fee,
                terms=terms,
            )
        sale.stage = Stage.ANSWERED
        side.save(sale)

    async def serve_envelope(self, message: bytes) -> bytes:
        """An envelope from the store. It is ciphertext, so anyone may have it."""
        if not (location := self._answered(messages.unframe(message)[0]).location):
            raise errors.NotCommitted("it stored no envelope for that exchange")
        return await self.store.get(location)

    # Step 6. The seller sees that the condition is fulfilled, and releases the key.

    async def release_key(self, message: bytes) -> bytes:
        """Step 6: once the condition is fulfilled, give the paper's κ̄: the key, wrapped for the buyer alone."""
        exchange, sealed = messages.unframe(message)
        sale = self._answered(exchange)
        side = self.side(sale.settlement)
        with self.trace.acting(self.party, hex_of(exchange)) as scope:
            proof = side.cipher.unseal(sealed, self.identity.keys, "key request", exchange)
            if sale.stage != Stage.RELEASED:
                await side.check_fulfilled(sale, proof)  # the condition's contract must show it as fulfilled
                sale.proof, sale.stage = proof, Stage.RELEASED
                side.save(sale)
                self._unpaid.release(sale)
                log.info("%s released a key to %s for %d wei", self.name, sale.proxy, sale.response.fee)
            scope.emit(events.StepDone, number=6)
        release = Release(secret=sale.secret, waited=scope.waited)
        return side.cipher.seal(release.encode(), sale.key, "key", exchange)

    # Running the handler.

    async def _work(self, sale: Sale, request: Request) -> Body:
        """The handler's reply, unless the buyer withdraws its request first."""
        withdrawal = messages.withdrawal(sale.id, sale.salt)
        deadline = self._working[withdrawal] = asyncio.timeout(self.limits.handler_timeout)
        try:
            body, error = await self._run_handler(request, deadline)
        finally:
            withdrawn = self._working.pop(withdrawal, None) is None
        if withdrawn:
            self._unpaid.remove(sale.id)
            raise errors.Expired("the request was withdrawn")
        if error:
            self.last_error = error
            log.info("the handler of %s failed", self.name, exc_info=error)
        return body

    async def _run_handler(self, request: Request, deadline: asyncio.Timeout) -> tuple[Body, BaseException | None]:
        """Of an error, only the type goes to the caller, unless it is a `HandlerFailed`."""
        failed = f"the handler of {self.name}"
        try:
            async with deadline:
                reply = await self._call_handler(request)
        except (Exception, asyncio.CancelledError) as error:
            if (task := asyncio.current_task()) and task.cancelling():
                raise  # we are shutting down; otherwise it was something that the handler awaited
            if isinstance(error, _MISTAKES) and (fail_run := getattr(asyncio.get_running_loop(), "fail", None)):
                fail_run(error)
            if deadline.expired():
                how = f"did not finish in {self.limits.handler_timeout:g} seconds, its handler_timeout"
            elif type(error) in (errors.HandlerFailed, errors.ModelFailed):  # worded for the caller
                how = f"failed: {error}"
            else:
                how = f"raised {type(error).__name__}"
            return Body.failure(f"{failed} {how}"), error
        try:
            messages.encode_body("the reply", body := Body.of(reply))
        except errors.InputError as error:
            return Body.failure(f"{failed} failed: {error}"), None
        return body, None

    async def _call_handler(self, request: Request) -> Any:
        if self.capability.input_schema is None and self.capability.output_schema is None:
            return await self.clock.call(self.handler, request)
        from dmas.agents.schemas import call_within

        return await call_within(self.capability, self.clock, self.handler, request)

    def _withdraw(self, message: bytes) -> None:
        """A thread cannot be stopped, so a plain handler's work counts as unpaid until it ends."""
        if (deadline := self._working.pop(message, None)) and is_async(self.handler) and not deadline.expired():
            deadline.reschedule(0)

    def _answered(self, exchange: bytes) -> Sale:
        sale = self.journal.get("sale", exchange, Sale)
        if sale is None or sale.stage == Stage.STARTED:
            raise errors.NotCommitted(f"it holds no response for exchange {hex_of(exchange)}")
        return sale

    def _admit(self, sale: Sale) -> None:
        self._unpaid.admit(sale, self.side(sale.settlement).allowance(sale))
        self.has_traded = True

    # Its entry in the registry, its stake, upkeep, and the end.

    async def update(self, *, children: Sequence[AgentRef] | None = None, **changes: Any) -> None:
        """Change fields of the capability schema. `children` are the agents that it lists, as a router."""
        if "fee" in changes:
            changes["fee"] = require_wei("the fee", changes["fee"])
        if children is not None:
            changes["children"] = await self.directory.listings(children)
        if changes.get("judge") is not None:
            from dmas.settlement.warranty.judges import judge_address

            changes["judge"] = await judge_address(self.contracts, changes["judge"])
        await super().update(**changes)

    async def stake(self, wei: int) -> None:
        """Add to the deposit that it loses from when it loses a challenge. This also takes back a notice."""
        self.has_traded = True
        await self.contracts.stakes.send(self.account, "deposit", self.address, value=require_wei("the stake", wei))

    async def unstake(self) -> int:
        """Give notice: the stake reads as 0 from now on. Gives the chain time from which `withdraw` pays it out."""
        stakes = self.contracts.stakes
        if self.profile.stake:  # a second notice would start the delay again
            await stakes.send(self.account, "giveNotice", self.address)
        return (await stakes.read("stakes", self.address))[1]

    async def locked_up(self) -> list[Locked]:
        staked, leaves_at = (0, 0)
        if self.contracts.has_warranty:
            staked, leaves_at = await self.contracts.stakes.read("stakes", self.address)
        when = f"in {leaves_at - self.chain.now():,.0f} seconds" if leaves_at else "after notice: use --unstake"
        unpaid = staked if not leaves_at or leaves_at > self.chain.now() else 0  # or else it is among the payouts
        return [Locked(unpaid, "its stake", when), *await super().locked_up()]

    async def drain(self, *, finish_work: bool = True) -> None:
        """Start nothing new, and finish what must not be lost."""
        self._draining = True
        await self.tasks.finish(self.limits.handler_timeout + self.limits.patience if finish_work else 0)

    async def linger(self) -> None:
        """After `drain`: buyers elsewhere that have only just got their notices are about to pay and be back."""
        while self._unpaid.any_finished_since(self.chain.now() - 3 * self.limits.patience):
            await asyncio.sleep(0.1)

    def _half(self, settlement: Settlement) -> Seller:
        return settlement.selling(self.resources)

    async def _resume(self) -> None:
        now = self.chain.now()
        for sale in self.journal.entries("sale", Sale, kept_until=FOREVER):
            with suppress(errors.UnsupportedSettlement):  # one of the user's that it no longer has
                self.side(sale.settlement).save(sale)  # which watches its fee again
        for sale in self.journal.entries("sale", Sale, kept_until=now + self.limits.retention):
            if sale.stage != Stage.RELEASED and sale.expiry >= now:
                with suppress(errors.DmasError):  # over the cap, or of a deposit or a settlement that is gone
                    self._admit(sale)

    async def _prune(self) -> None:
        for sale in self.journal.expired("sale", Sale, self.chain.now()):
            with suppress(errors.Unreachable, errors.UnsupportedSettlement):  # of a part that it no longer uses
                if sale.envelope and not sale.location:  # a crash may have come before it was noted
                    sale.location = await self.side(sale.settlement).store(sale, self.store)
                if sale.location:
                    await self.store.delete(sale.location)
            self.journal.delete("sale", sale.id)


def _refusal(side: Seller, payload: Payload) -> Body | None:
    """A reason to decline before any work."""
    if payload.settlement not in (offered := side.profile.capability.settlements):
        reason = f"it settles by {', '.join(offered)}, not by {payload.settlement}"
    elif payload.condition != side.condition:
        reason = f"it asks for the condition at {side.condition}"
    elif payload.fee_cap < side.price:
        reason = f"its fee is {side.price} wei, above the cap of {payload.fee_cap}"
    elif payload.hops > MAX_HOPS:
        reason = f"the request has been subcontracted more than {MAX_HOPS} times"
    else:
        return None
    return Body(kind="decline", text=reason)
