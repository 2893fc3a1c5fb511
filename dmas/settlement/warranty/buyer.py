"""The buyer's half: it checks the terms, examines the answer, challenges, and finds out how a challenge ended."""

import asyncio
from contextlib import suppress
from functools import cached_property

from dmas.chain.connection import Contract
from dmas.protocol import errors, messages
from dmas.protocol.capability import Profile
from dmas.protocol.ids import NO_CONDITION, hex_of, keccak
from dmas.protocol.messages import Body, Payload
from dmas.protocol.replies import Answer, Request
from dmas.settlement.escrow import EscrowBuyer
from dmas.settlement.interface import Accept
from dmas.settlement.paper import done_before
from dmas.settlement.records import PurchaseRecord, Stage, Standing
from dmas.settlement.warranty.judges import arbiter_at, checker_accepts, judge_name
from dmas.settlement.warranty.terms import BOND_GAS, UNDISPUTED, State, Terms, digest, salt_of
from dmas.transport import exchange_with

_DISPUTE_GAS = 450_000  # to fund, to challenge and to take a refund
_NEEDS_ACCEPT = "an arbiter judges only what is challenged, so say which answers to keep, with accept= or --accept"


class WarrantyBuyer(EscrowBuyer):
    """Trusts the judges in its resources. When settling, it releases the fees of the answers that it kept."""

    gas = 480_000  # to commit, to fund, to challenge, to take a refund and to withdraw it

    @cached_property
    def contract(self) -> Contract:
        return self.contracts.warranty

    @property
    def bond(self) -> int:
        """The quarter on top is for a base fee that rises meanwhile."""
        return BOND_GAS * self.chain.gas.base_fee * 5 // 4

    def sendable(self, request: Request) -> Request:
        """As a judge would see it: its text, with no earlier turns."""
        if request.data is not None:
            raise errors.InputError("under warranty a request is its text alone, because a judge sees no data")
        return Request(request.text)

    def check_accept(self, accept: Accept | None) -> None:
        if accept is not None and not callable(accept):
            raise errors.InputError(f"accept is a function from an answer to True or False, not {accept!r}")
        if accept is None and self.resources.judges and not self._checkers(self.resources.judges):
            raise errors.InputError(_NEEDS_ACCEPT)

    def price(self, service: Profile) -> int:
        return service.capability.fee if service.capability.judge else 0

    def condition(self, service: Profile) -> str:
        if judge := service.capability.judge:
            self._require_trusted(judge, service.name)
        return super().condition(service)

    async def commit_request(self, deal: PurchaseRecord) -> None:
        if judge := self.contracts.directory.profile(deal.service).capability.judge:
            self._require_examinable(deal, judge, errors.InputError)
        await super().commit_request(deal)

    def check_terms(self, deal: PurchaseRecord, asked: Payload, terms: bytes) -> None:
        offered = Terms.decode(terms)
        if offered.question != digest(salt_of(deal), asked.text):
            raise errors.Tampered("the terms warrant the answer to another question")
        if offered.fund_by != deal.expiry:
            raise errors.Tampered("the terms' deadline for funding is not the request's expiry")
        self._require_trusted(offered.judge, "the response")
        self._require_examinable(deal, offered.judge, errors.UntrustedCondition)

    async def prepare(self, deal: PurchaseRecord) -> None:
        if deal.response.condition != NO_CONDITION:
            held = await self.chain.balance(address := self.identity.account.address)
            if held < (needed := deal.response.fee + self.bond + await self.chain.gas_money(_DISPUTE_GAS)):
                raise errors.InsufficientFunds(
                    f"{address} holds {held:,} wei; the fee, a bond and the gas to challenge take {needed:,}"
                )
        await super().prepare(deal)

    def read(self, deal: PurchaseRecord) -> Body:
        """A judge sees only the text, so nothing else is warranted."""
        return super().read(deal).but(data=None)

    async def objection(self, deal: PurchaseRecord, accept: Accept | None) -> str:
        charged = deal.response.condition != NO_CONDITION
        if not deal.secret:  # the seller could claim for anything once the buyer has gone
            exposed = charged and await State.of(self.contract, deal.id) in UNDISPUTED
            return "no key came before the buyer left" if exposed and not await self._window_closed(deal) else ""
        try:
            body = self.read(deal)
        except errors.PeerError as garbage:
            return str(garbage) if charged else ""
        if body.kind != "answer":
            return f"it charged for a {body.kind}" if charged else ""
        answer = Answer(body.text, question=Payload.decode(deal.payload).text)
        return await (self._ask_caller(accept, answer) if accept else self._ask_checkers(deal, answer))

    async def dispute(self, deal: PurchaseRecord, reserved: int, wait: bool) -> Body:
        """With `wait`, the seller is told, and has until `response_timeout` to defend."""
        seller = self.contracts.directory.profile(deal.service, revoked=True)
        if deal.response.condition == NO_CONDITION:
            return Body.failure(f"the free answer of {seller.name} is of no use: {deal.objection}")
        if await State.of(self.contract, deal.id) in UNDISPUTED:
            enough = BOND_GAS * self.chain.gas.base_fee * 9 // 8  # the next block's is at most an eighth higher
            account, bond = self.identity.account, reserved if enough <= reserved < self.bond else self.bond
            with done_before("WrongState", "WindowClosed"):
                await self.contract.send(
                    account, "challenge", deal.response.abi, value=bond, urgent=True, in_exchange=True
                )
        if wait:
            with suppress(errors.PeerError):  # one that this does not reach still finds the challenge on the chain
                message, timeout = messages.frame(deal.id), self.limits.response_timeout
                await exchange_with(self.resources.transport, seller, "challenge", message, timeout)
                await self.chain.watcher.sync()
        if (answer := await self._upheld(deal)) is not None:
            return Body(kind="answer", text=answer)
        if await self._is_past_challenge(deal):
            return Body.failure(f"it is too late to challenge {seller.name}: {deal.objection}")
        raise errors.Rejected(
            f"the answer of {seller.name} is challenged, because {deal.objection}. Unless it is defended within "
            f"{self.contracts.escrow_window} seconds, the fee and the bond come back"
        )

    async def bond_out(self, deal: PurchaseRecord) -> int:
        return (await self.contract.read("challenges", deal.id))[0] if deal.objection else 0

    async def standing(self, deal: PurchaseRecord) -> Standing:
        if deal.response.condition == NO_CONDITION or self.saw("Paid", deal.id):
            return "paid"
        state = await State.of(self.contract, deal.id)
        if state in (State.FUNDED, State.CHALLENGED):
            return "open"
        return "paid" if state in (State.CLAIMED, State.UPHELD, State.PAID) else "void"

    async def upkeep(self, settling: bool) -> None:
        if settling:
            unpaid = [each for each in self.resources.reviews if self.saw("Fulfilled", each)]
            records = (self.journal.get("purchase", e, PurchaseRecord) for e in unpaid if not self.saw("Paid", e))
            await self.send_batches("release", [r.response.abi for r in records if r and r.stage == Stage.DONE])

    async def _ask_caller(self, accept: Accept, answer: Answer) -> str:
        try:
            async with asyncio.timeout(min(self.limits.handler_timeout, self.contracts.escrow_window / 8)):
                return "" if await self.chain.clock.call(accept, answer) else "accept said no"
        except Exception as error:  # or a seller could earn its fee by making it raise or hang
            return f"accept failed with {errors.describe(error)[:200]}"

    async def _ask_checkers(self, deal: PurchaseRecord, answer: Answer) -> str:
        """A free answer has no terms, so any checker that the buyer trusts may vouch for it."""
        charged = deal.response.condition != NO_CONDITION
        checkers = self._checkers([Terms.decode(deal.response.terms).judge] if charged else self.resources.judges)
        for checker in checkers:
            if await checker_accepts(self.contracts, checker, answer.question, answer.text):
                return ""
        if checkers:
            return "the checker does not accept it"
        if deal.has_accept:
            return "accept was lost in a restart"
        return "" if charged or deal.by_hand else "there is neither an accept nor a checker to examine it"

    async def _upheld(self, deal: PurchaseRecord) -> str | None:
        """The answer that the judge accepted, if it has: from the chain, or from the arbiter."""
        if not any(approved := (await self.contract.read("challenges", deal.id))[2]):
            return None
        if (arbiter := arbiter_at(self.contracts, Terms.decode(deal.response.terms).judge)) is None:
            log = await self.contracts.find(self.contract.address, "Upheld", deal.id)
            answer = log["answer"] if log else b""
        else:
            request = messages.frame(deal.id)
            sealed = await exchange_with(self.resources.transport, arbiter, "ruling", request, self.limits.patience)
            answer = self.cipher.unseal(sealed, self.identity.keys, "ruling", deal.id)
        if keccak(salt_of(deal) + answer) != approved:
            raise errors.Tampered(f"the judge gave another answer than it approved for exchange {hex_of(deal.id)}")
        return answer.decode(errors="replace")

    async def _is_past_challenge(self, deal: PurchaseRecord) -> bool:
        """Whether the fee is the seller's, with no challenge made and none possible."""
        state = await State.of(self.contract, deal.id)
        over = state == State.PAID or (state == State.CLAIMED and await self._window_closed(deal))
        return over and not any((await self.contract.read("challenges", deal.id))[2])

    def _checkers(self, judges: list[str]) -> list[str]:
        return [judge for judge in judges if not arbiter_at(self.contracts, judge)]

    def _require_examinable(self, deal: PurchaseRecord, judge: str, error: type[errors.DmasError]) -> None:
        if not (deal.has_accept or deal.by_hand or self._checkers([judge])):
            raise error(f"it is judged by {judge_name(self.contracts, judge)}, and {_NEEDS_ACCEPT}")

    def _require_trusted(self, judge: str, who: str) -> None:
        judged = f"{who} is judged by {judge_name(self.contracts, judge)}"
        if judge not in self.resources.judges:
            raise errors.UntrustedCondition(f"{judged}; to trust it, use add_proxy(judges=[...]) or --judge")
        if (arbiter := arbiter_at(self.contracts, judge)) and arbiter.revoked:
            raise errors.UntrustedCondition(f"{judged}, which was revoked")
