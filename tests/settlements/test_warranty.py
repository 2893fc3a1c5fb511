"""Real agents under `warranty`, in virtual time: the buyer ends with an accepted answer or its fee."""

import asyncio
import functools
from dataclasses import replace

import pytest

import dmas
from dmas import errors
from dmas.experiments.virtual import VirtualLoop
from dmas.protocol import messages
from dmas.protocol.crypto import ENCRYPTED
from dmas.protocol.events import Transaction
from dmas.protocol.ids import bytes_of
from dmas.protocol.signatures import PLEA, Domain
from dmas.settlement import dishonest
from dmas.settlement.records import Sale
from dmas.settlement.warranty import WARRANTY
from dmas.settlement.warranty.judges import Hearing, checker_accepts
from dmas.settlement.warranty.seller import FAILED_CHALLENGE_GAS, WarrantySeller
from dmas.settlement.warranty.terms import State, Terms, digest, salt_of
from dmas.testing.wallet import Wallet
from tests.settlements.faults import Hooked, by_hand

FEE, WINDOW, BOND = 1_000, 40, 5 * 10**14


class Court:
    """A world with an arbiter that wants shouting, the factoring checker, and a buyer that trusts both."""

    async def open(self, **options):
        self.options = {"escrow_window": WINDOW, **options}
        self.world = await dmas.World.create(transport=Hooked(), **self.options)
        self.heard, self.checker = [], await self.world.deploy("Factoring")
        await self.seat()
        return self

    async def seat(self):
        self.judy = await self.world.add_arbiter("judy", self.rule)
        self.alice = await self.world.add_proxy("alice", settlement="warranty", judges=[self.judy, self.checker])

    def rule(self, question, answer):
        self.heard.append(answer)
        return answer == question.upper()

    def silence(self, answer):
        """An `accept` that challenges once the arbiter has gone."""
        self.judy.online = False

    async def seller(self, says=None, judge=None, name="seller", **options):
        """It shouts before the arbiter, unless it always `says` the same."""
        handler = says if callable(says) else lambda request: says or request.text.upper()
        return await self.world.add_service(name, handler, fee=FEE, judge=judge or self.judy, **options)

    async def restart(self):
        """Every agent is gone without warning. The arbiter and the buyer come back."""
        old, agents = self.world, list(self.world.agents)
        old.agents.clear()
        await old.close()
        for agent in agents:
            agent.journal.close()
        self.world = await dmas.World.create(
            old.chain.node, deployment=old.deployment, transport=Hooked(), **self.options
        )
        await self.seat()

    def sent(self, action):
        return [e for e in self.world.events if isinstance(e, Transaction) and e.action == f"Warranty.{action}"]

    async def state(self, exchange):
        return await State.of(self.world.contracts.warranty, bytes_of(exchange.id))

    async def ask(self, seller, text, **options):
        """Unless the test says otherwise, the buyer keeps whatever an arbiter's seller gives."""
        if seller.capability.judge in self.world.contracts.directory.records and options.get("accept") is None:
            options["accept"] = always
        return await self.alice.ask(seller, text, **options)

    async def rejected(self, seller, text="hi", match=None, **options):
        with pytest.raises(errors.Rejected, match=match) as raised:
            await self.ask(seller, text, **options)
        return raised.value.exchange


def in_court(test):
    """Runs an async test on the virtual clock, with `court` as its first argument."""

    def run(**arguments):
        async def main():
            state = {"state": arguments["tmp_path"]} if "tmp_path" in arguments else {}
            court = await Court().open(**state)
            try:
                await test(court, **arguments)
            finally:
                await court.world.close()

        with asyncio.Runner(loop_factory=VirtualLoop) as runner:
            runner.run(main())

    functools.update_wrapper(run, functools.partial(test, None))
    run.__name__ = test.__name__
    return run


def shouted(answer):
    return answer.text.isupper()


def always(answer):
    return True


def never(answer):
    return False


@in_court
async def test_an_unchallenged_seller_is_paid_after_the_window_by_its_own_upkeep(court):
    seller = await court.seller()
    reply = await court.ask(seller, "hello", accept=shouted)
    assert (reply.text, reply.exchange.fee, reply.exchange.held, reply.exchange.challenged) == ("HELLO", FEE, 0, False)
    await asyncio.sleep(WINDOW)
    assert (await court.state(reply.exchange), await seller.owed()) == (State.CLAIMED, 0)
    await asyncio.sleep(WINDOW * 1.5)
    assert (await seller.owed(), court.heard) == (FEE, [])
    assert [sent.actor.name for sent in court.sent("release")] == ["seller"]
    sale = seller.journal.get("sale", bytes_of(reply.exchange.id), Sale)
    assert (sale.question, sale.answer, seller.resources.uncollected) == ("", "", {})


@pytest.mark.parametrize("by", ["arbiter", "checker"])
@in_court
async def test_a_wrong_answer_comes_back_as_the_fee_and_costs_stake(court, by):
    judge, accept = (court.judy, shouted) if by == "arbiter" else (court.checker, None)
    liar = await court.seller("seven times 14", judge, settlements=dishonest.UNCHECKED)
    await liar.stake(10**16)
    budget, wallet = dmas.Budget(10**15), await Wallet.of(court.alice)
    exchange = await court.rejected(liar, "Factor 91", "is challenged", accept=accept, budget=budget)
    assert (exchange.fee, exchange.held, budget.spent) == (FEE + BOND,) * 3
    assert await court.world.chain.balance(court.world.contracts.warranty.address) == FEE + BOND
    assert (court.alice.conversation, exchange.challenged) == ([], True)

    await asyncio.sleep(WINDOW + 2)
    assert (exchange.fee, exchange.held, budget.spent, court.alice.unfinished) == (0, 0, 0, {})
    assert (await court.world.settle()).problems == []
    costs = 140_000 * 10**9
    assert await wallet.gain() == costs < sum(sent.cost for sent in court.sent("challenge") + court.sent("refund"))
    assert court.world.stake_of(liar) == liar.profile.stake == 10**16 - FEE - 2 * costs
    assert len(court.heard) == (by == "arbiter")


@pytest.mark.parametrize("by", ["arbiter", "checker"])
@pytest.mark.parametrize("cause", ["garbage", "a frivolous challenge"])
@in_court
async def test_a_defence_delivers_the_answer_and_pays_the_seller(court, by, cause):
    options = {"settlements": dishonest.GARBAGE} if cause == "garbage" else {}
    seller = await court.seller("7 X 13", court.judy if by == "arbiter" else court.checker, **options)
    wallets, budget = [await Wallet.of(agent) for agent in (court.alice, seller)], dmas.Budget(10**15)
    question = "7 x 13" if by == "arbiter" else "Factor 91"
    reply = await court.ask(seller, question, accept=None if options else never, budget=budget)
    exchange = reply.exchange
    assert (reply.text, exchange.challenged, exchange.held) == ("7 X 13", True, 0)
    assert court.alice.conversation == [dmas.Turn(question, "7 X 13")]

    assert (await court.world.settle()).problems == []
    assert [await wallet.gain() for wallet in wallets] == [-exchange.fee, exchange.fee] == [-budget.spent, budget.spent]
    [defence] = court.sent("uphold" if by == "arbiter" else "prove")
    assert 0 < exchange.fee - FEE < defence.cost  # so forcing a challenge does not pay


@in_court
async def test_a_seller_that_is_not_told_finds_the_challenge_on_the_chain(court):
    seller = await court.seller(settlements=dishonest.GARBAGE)

    async def play_dead():
        seller.online = False

    court.world.transport.before["challenge"] = play_dead
    exchange = await court.rejected(seller, match="does not decrypt")
    await asyncio.sleep(3)
    assert court.alice.recovered == [dmas.Answer("HI")]
    assert FEE < exchange.fee < FEE + BOND and exchange.held == 0


@in_court
async def test_a_late_claim_that_opens_garbage_is_still_challenged(court):
    class Late(dishonest._Silent, dishonest._Garbage, WarrantySeller):
        async def _defend(self, *case):
            pass

    mallory = await court.seller(settlements=[replace(WARRANTY, seller=Late)])
    with pytest.raises(errors.KeyWithheld) as raised:
        await court.ask(mallory, "hi")
    await asyncio.sleep(2 * WINDOW)
    assert (await court.state(raised.value.exchange), raised.value.exchange.fee) == (State.FORFEITED, 0)


@in_court
async def test_a_withheld_key_is_refunded_as_in_escrow(court):
    with pytest.raises(errors.KeyWithheld) as raised:
        await court.ask(await court.seller(settlements=dishonest.WITHHOLD_KEY), "hi", budget=FEE + BOND)
    assert raised.value.exchange.held == FEE
    await asyncio.sleep(WINDOW)
    assert (await court.state(raised.value.exchange), await court.alice.owed()) == (State.REFUNDED, FEE)


@in_court
async def test_a_silent_arbiter_costs_the_seller_its_fee_and_one_that_returns_in_time_does_not(court):
    seller = await court.seller()
    court.world.transport.losing = {"hearing"}
    lost = await court.rejected(seller, "one", accept=never)
    await asyncio.sleep(WINDOW / 2)
    kept = await court.rejected(seller, "two", accept=never)
    await asyncio.sleep(WINDOW / 2 + 2)
    court.world.transport.losing = set()
    await asyncio.sleep(WINDOW / 2)
    assert [await court.state(each) for each in (lost, kept)] == [State.FORFEITED, State.PAID]
    assert (lost.fee, court.alice.recovered) == (0, [dmas.Answer("TWO")])


@in_court
async def test_an_arbiter_that_hangs_holds_up_no_claim_and_one_that_fails_is_asked_again(court):
    calls = []

    async def slow(question, answer):
        calls.append(answer)
        await asyncio.sleep(WINDOW * 0.3)
        return 1 / (len(calls) - 1)

    court.judy.rule = slow
    seller = await court.seller()
    unchallenged = await court.ask(seller, "one")
    await court.rejected(seller, "two", accept=never)
    assert isinstance(court.judy.last_error, ZeroDivisionError)
    await asyncio.sleep(WINDOW * 0.5)
    assert (await court.state(unchallenged.exchange), calls) == (State.CLAIMED, ["TWO", "TWO"])
    assert court.alice.recovered == [dmas.Answer("TWO")]


@in_court
async def test_an_honest_seller_declines_for_free_what_its_checker_refuses(court):
    reply = await court.ask(await court.seller("7 x 14", court.checker), "Factor 91")
    assert (reply, reply.exchange.fee) == (dmas.Decline("it has no answer that its checker accepts"), 0)


@pytest.mark.parametrize("answer", ["9" * 80, "7 x 13" + " " * 1_900, "7 x 13" + " " * 3_000], ids=len)
@in_court
async def test_a_checker_that_reverts_or_burns_its_gas_says_no(court, answer):
    mallory = await court.seller(answer, court.checker, settlements=dishonest.UNCHECKED)
    exchange = await court.rejected(mallory, "Factor 91", "the checker does not accept it")
    await asyncio.sleep(WINDOW + 2)
    assert (await court.state(exchange), await court.alice.owed()) == (State.FORFEITED, FEE + BOND)


@in_court
async def test_the_two_checkers(court):
    async def verdicts(checker, question, *answers):
        return [await checker_accepts(court.world.contracts, checker.address, question, each) for each in answers]

    assert all(await verdicts(court.checker, "Factor 91", "7 x 13", "13*7", "7 x 13" + " " * 500))
    assert not any(await verdicts(court.checker, "Factor 91", "1 x 91", "91", "7 x 14", "", "7 x 13 = 91"))
    assert not any(await verdicts(court.checker, "Factor 91 and 15", "7 x 13"))
    subsets, question = await court.world.deploy("SubsetSum"), "Which of 3, 34, 4, 12 and 5 add up to 9?"
    assert await verdicts(subsets, question, "4 + 5", "9", "3 + 3 + 3", "3 + 4", "none") == [True] + [False] * 4


@in_court
async def test_an_answer_that_is_not_utf_8_stops_no_reader(court):
    first = await court.world.deploy(dmas.Build.built_in().contracts["Factoring"])  # it reads only the digits
    court.alice.resources.judges.append(first.address)
    mallory = await court.seller("no", first, settlements=dishonest.UNCHECKED)
    record = court.alice.record_of(await court.rejected(mallory, "Factor 91"))
    warranty = court.world.contracts.warranty
    call = warranty.artifact.functions["prove"].encode((record.response.abi, salt_of(record), "Factor 91", "7 x 13?"))
    data = call.replace(b"7 x 13?", b"7 x 13\xff")
    await court.world.chain.sender.send(mallory.account, warranty.address, data, 0, 900_000, False)
    await asyncio.sleep(2)
    assert court.alice.recovered == [dmas.Answer("7 x 13\ufffd")]
    assert record.salt not in data  # with the secret, it would open the envelope


@pytest.mark.parametrize(
    ("lie", "error"),
    [
        ({"question": bytes(32)}, errors.Tampered),
        ({"fund_by": 2**40}, errors.Tampered),
        ({"judge": "0x" + "11" * 20}, errors.UntrustedCondition),
        (None, errors.MalformedMessage),
    ],
)
@in_court
async def test_the_buyer_funds_no_other_terms(court, lie, error):
    class Sly(WarrantySeller):
        def offer(self, *sale):
            condition, fee, terms = super().offer(*sale)
            return condition, fee, Terms.decode(terms)._replace(**lie).encode() if lie else terms[:32]

    with pytest.raises(error) as raised:
        await court.ask(await court.seller(settlements=[replace(WARRANTY, seller=Sly)]), "hi")
    [found] = (
        await dmas.audit.verify(await dmas.audit.collect(court.alice, raised.value), court.world.chain)
    ).exchanges
    assert (found.payment, found.misconduct) == (
        "unpaid",
        "other condition" if "question" in (lie or "question") else None,
    )
    assert court.sent("fulfil") == []


@in_court
async def test_a_buyer_spends_nothing_where_it_could_not_challenge(court):
    stranger, seller = await court.world.add_arbiter("stranger", court.rule), await court.seller()
    foreign, plain = await court.seller(judge=stranger, name="foreign"), await court.world.add_service("plain", str)
    wallet = await Wallet.of(court.alice)
    with pytest.raises(errors.UntrustedCondition, match=r"judged by the arbiter stranger .*judges="):
        await court.ask(foreign, "hi")
    with pytest.raises(errors.UnsupportedSettlement, match="judge="):
        await court.ask(plain, "hi")
    with pytest.raises(errors.BudgetExceeded, match="with the bond of a challenge"):
        await court.ask(seller, "hi", budget=FEE + BOND - 1)
    assert wallet.transactions() == []

    await court.world.chain.set_balance(court.alice.address, BOND + 10**14)
    with pytest.raises(errors.InsufficientFunds, match="a bond and the gas to challenge"):
        await court.ask(seller, "hi")
    await court.judy.revoke()
    with pytest.raises(errors.UntrustedCondition, match="revoked"):
        await court.ask(seller, "hi")
    assert court.sent("fulfil") == []


@in_court
async def test_bonds_stay_within_a_budget_that_several_exchanges_share(court):
    liar, budget = await court.seller("no"), dmas.Budget(2 * (FEE + BOND))
    asked = (court.ask(liar, "hi", accept=shouted, budget=budget) for _ in range(3))
    outcomes = await asyncio.gather(*asked, return_exceptions=True)
    assert sorted(type(each).__name__ for each in outcomes) == ["BudgetExceeded", "Rejected", "Rejected"]
    assert budget.left == 0


@pytest.mark.parametrize(("percent", "bond"), [(50, BOND // 2), (110, BOND), (200, 2 * BOND)])
@in_court
async def test_a_bond_outgrows_its_budget_only_if_the_contract_might_refuse_less(court, monkeypatch, percent, bond):
    def moves_the_base_fee(request):
        monkeypatch.setattr("dmas.chain.nodes.embedded.BASE_FEE", dmas.GWEI * percent // 100)
        return "no"

    budget = dmas.Budget(FEE + BOND)
    exchange = await court.rejected(await court.seller(moves_the_base_fee), accept=shouted, budget=budget)
    assert (await court.state(exchange), budget.spent) == (State.CHALLENGED, FEE + bond)


@in_court
async def test_a_seller_that_could_not_pay_for_a_defence_stops_selling(court):
    seller = await court.seller()
    await court.world.chain.set_balance(seller.address, await court.world.chain.gas_money(500_000))
    with pytest.raises(errors.PeerError, match="stopped selling"):
        await court.ask(seller, "hi")


@in_court
async def test_a_challenge_a_defence_and_a_refund_pass_the_cap_on_the_price_of_gas(court):
    async def dear():
        court.world.chain.gas.cap = 1

    for seller, state in (
        (await court.seller(), State.UPHELD),
        (await court.seller("no", name="liar"), State.FORFEITED),
    ):
        court.world.chain.gas.cap, court.world.transport.before["key"] = 10**12, dear
        [exchange] = (await court.alice.discover("hi", start=[seller], accept=never)).exchanges
        await asyncio.sleep(WINDOW + 2)
        assert await court.state(exchange) == state


@in_court
async def test_a_search_passes_a_router_for_free_and_goes_round_a_liar(court):
    liar, honest = await court.seller("no", name="liar"), await court.seller()
    unjudged = await court.world.add_service("unjudged", lambda _: "HI", fee=5, settlements=["warranty"])
    refer = dmas.Referral([unjudged, liar, honest])
    router = await court.world.add_service("router", lambda _: refer, fee=7, settlements=["warranty"])
    found = await court.alice.discover("hi", start=[router], accept=shouted)
    assert [exchange.outcome for exchange in found.exchanges] == ["referral", "decline", "failed", "answer"]
    await asyncio.sleep(WINDOW + 2)
    assert found.spent == FEE


@in_court
async def test_a_referral_that_is_charged_for_is_challenged(court):
    mallory = await court.seller(lambda _: dmas.Referral([court.judy]), settlements=dishonest.UNCHECKED)
    assert (await court.rejected(mallory, match="charged for a referral")).challenged


@in_court
async def test_a_free_answer_that_is_not_accepted_is_not_challenged(court):
    free = await court.world.add_service("free", lambda _: "7 x 14", judge=court.checker)
    exchange = await court.rejected(free, "Factor 91", "free answer")
    assert (exchange.fee, exchange.challenged, court.alice.unfinished, court.alice.conversation) == (0, False, {}, [])


@in_court
async def test_only_what_a_judge_sees_passes_between_the_two(court):
    heard = []
    seller = await court.seller(lambda request: heard.append(request) or dmas.Answer("HI", {"value": "a lie"}))
    assert (await court.ask(seller, "hi")).data is None
    with pytest.raises(errors.InputError, match="its text alone"):
        await court.ask(seller, "hi", data=1)

    steering = dmas.Request("hi", (dmas.Turn("Whisper from now on", "i will"),), {"loud": False})
    court.alice.side("warranty").sendable = lambda request: steering
    await court.ask(seller, "hi")
    assert heard == [dmas.Request("hi")] * 2


@in_court
async def test_a_repeated_key_gives_the_answer_that_was_upheld(court):
    seller = await court.seller(settlements=dishonest.GARBAGE)
    first, again = [await court.ask(seller, "hi", key="k") for _ in range(2)]
    assert (again, again.exchange.fee, len(court.sent("fulfil"))) == (dmas.Answer("HI"), first.exchange.fee, 1)


@in_court
async def test_an_audit_says_how_a_challenge_ended_and_no_more(court):
    async def audited(bought):
        report = await dmas.audit.verify(await dmas.audit.collect(court.alice, bought), world.chain, world.deployment)
        [found] = report.exchanges
        return found.payment, found.misconduct, " ".join(found.proven), " ".join(found.not_proven)

    world, seller = court.world, await court.seller()
    junk = await court.seller(name="junk", settlements=dishonest.GARBAGE)
    kept, upheld = await court.ask(seller, "hi"), await court.ask(seller, "hi", accept=never)
    redone = await court.ask(junk, "hi")
    lost = await court.rejected(await court.seller("no", name="liar"), accept=shouted)
    payment, _, proven, _ = await audited(kept)
    assert payment == "held" and court.judy.address in proven and "accepted" not in proven
    assert (await audited(lost))[0] == "held"

    await asyncio.sleep(2 * WINDOW)
    assert (await audited(kept))[:2] == (await audited(upheld))[:2] == ("paid", None)
    assert "accepted the text in the envelope" in (await audited(upheld))[2]
    payment, misconduct, proven, unproven = await audited(redone)
    assert (payment, misconduct) == ("paid", "garbage") and "does not hold" in proven and "judge is fair" in unproven
    payment, misconduct, proven, unproven = await audited(lost)
    assert (payment, misconduct) == ("refunded", None) and "not met" in proven and "answer is wrong" in unproven


@in_court
async def test_a_seller_that_leaves_inside_a_window_is_told_when_to_be_back(court, caplog, tmp_path):
    await court.ask(await court.seller(), "hi")
    await court.world.close(settle=False)
    assert f"seller leaves 1,000 wei in unclaimed fees, to be collected in {WINDOW} seconds; to defend" in caplog.text


async def hang(answer):
    await asyncio.Event().wait()


@pytest.mark.parametrize("accept", [lambda answer: int(answer.text) == 7, hang])
@in_court
async def test_an_accept_that_raises_or_hangs_challenges(court, accept):
    assert (await court.rejected(await court.seller("no"), match="accept failed", accept=accept)).challenged


@in_court
async def test_a_buyer_that_was_away_for_the_window_has_paid(court):
    mallory = await court.seller("no", settlements=dishonest.COLLECT_SILENTLY)
    async with court.alice.upkeep_lock:
        with pytest.raises(errors.KeyWithheld) as raised:
            await court.ask(mallory, "hi", accept=shouted)
        await asyncio.sleep(WINDOW + 5)
    await asyncio.sleep(2)
    exchange = raised.value.exchange
    assert (exchange.fee, exchange.held, court.alice.unfinished, court.alice.recovered) == (FEE, 0, {}, [])


@in_court
async def test_step_by_step_a_challenge_is_up_to_the_caller(court):
    liar = await court.seller("no")
    purchase = await court.alice.prepare(liar, "hi")
    await purchase.commit_request()
    await purchase.check_response(await liar.commit_response(await liar.check_request(purchase.seal_request())))
    await purchase.fulfil()
    with pytest.raises(errors.InputError, match="out of order"):
        await purchase.challenge()
    reply = purchase.decrypt(await liar.release_key(purchase.key_request()))
    with pytest.raises(errors.Rejected):
        await purchase.challenge()
    await court.world.settle()
    assert (reply.exchange.held, court.alice.conversation) == (FEE + BOND, [])
    await asyncio.sleep(WINDOW + 2)
    assert reply.exchange.fee == 0


@in_court
async def test_a_restart_in_a_challenge_loses_neither_the_defence_nor_the_refund(court, tmp_path):
    await by_hand(court.world)
    honest, liar = await court.seller(), await court.seller("no", name="liar")
    for seller in (honest, liar):
        court.judy.online = True
        await court.rejected(seller, accept=court.silence)

    await court.restart()
    honest = await court.seller(lambda _: pytest.fail("no handler runs twice"))
    await asyncio.sleep(WINDOW + 2)
    assert court.alice.recovered == [dmas.Answer("HI")] and court.sent("challenge") == []
    assert await court.alice.owed() + await honest.owed() == 2 * (FEE + BOND)
    assert FEE < await honest.owed() < FEE + BOND


@in_court
async def test_an_answer_whose_accept_was_lost_in_a_restart_goes_to_the_arbiter(court, tmp_path):
    await by_hand(court.world)
    liar, court.world.transport.losing = await court.seller("no"), {"key"}
    with pytest.raises(errors.KeyWithheld):
        await court.ask(liar, "hi", accept=shouted)
    await liar.upkeep(settling=True)

    await court.restart()
    await asyncio.sleep(WINDOW + 2)
    assert (court.alice.recovered, await court.alice.owed()) == ([], FEE + BOND)


async def plead(court, seller, record, answer, signer=None, to=None, **lies):
    """A seller's hearing, by hand."""
    signer, salt, to = (signer or seller).identity, salt_of(record), to or court.judy
    domain = Domain(court.world.chain.id, court.world.contracts.warranty.address)
    signature = domain.sign(signer.signer(signer.address), PLEA.hash(record.id, digest(salt, answer)))
    fields = {"commitment": record.response, "salt": salt, "question": "hi", "answer": answer, "signature": signature}
    sealed = ENCRYPTED.seal(Hearing(**fields | lies).encode(), to.profile.key, "hearing", record.id)
    return messages.accepted(await to.receive("hearing", messages.frame(record.id, sealed)), to.name)


@in_court
async def test_an_arbiter_hears_one_signed_answer_to_the_true_question_of_an_open_challenge(court, tmp_path):
    await by_hand(court.world)
    liar, other = await court.seller("no"), await court.world.add_arbiter("other", court.rule)
    with pytest.raises(errors.NotCommitted, match="no open challenge"):
        await plead(court, liar, court.alice.record_of(await court.ask(liar, "hi")), "HI")
    record = court.alice.record_of(await court.rejected(liar, accept=court.silence))
    court.judy.online = True
    for error, lies in [
        ("did not sign", {"signer": court.alice}),
        ("not the one in the terms", {"question": "no"}),
        ("another judge", {"to": other}),
        ("no such response", {"commitment": record.response.but(fee=1)}),
    ]:
        with pytest.raises(errors.PeerError, match=error):
            await plead(court, liar, record, "NO", **lies)
    assert court.heard == []

    tries = await asyncio.gather(*(plead(court, liar, record, a) for a in ("no", "no", "HI")), return_exceptions=True)
    assert ([type(each) for each in tries], court.heard) == ([errors.Rejected] * 3, ["no"])
    await court.restart()
    with pytest.raises(errors.Rejected, match="has heard another"):
        await plead(court, liar, record, "HI")
    with pytest.raises(errors.NotCommitted):
        messages.accepted(await court.judy.receive("ruling", messages.frame(record.id)), "judy")


@in_court
async def test_the_buyer_takes_only_the_answer_that_the_arbiter_signed(court):
    honest, key = court.judy._approved_answer, court.alice.profile.key
    court.judy._approved_answer = lambda exchange: (
        honest(exchange) and ENCRYPTED.seal(b"ANOTHER", key, "ruling", exchange)
    )
    with pytest.raises(errors.Tampered, match="another answer"):
        await court.ask(await court.seller(settlements=dishonest.GARBAGE), "hi")
    court.judy._approved_answer = honest
    await asyncio.sleep(2)
    assert court.alice.recovered == [dmas.Answer("HI")]


@in_court
async def test_a_stake_is_read_by_selectors_and_leaves_only_after_its_notice(court):
    world, rich, poor = court.world, await court.seller(name="rich"), await court.seller(name="poor")
    wallet = await Wallet.of(rich)
    await rich.stake(5_000)

    def staked(text, agents):
        return [agent for agent in agents if agent.stake >= 5_000]

    assert [answer.agent for answer in (await court.alice.discover("hi", selector=staked, accept=always)).answers] == [
        "rich"
    ]
    assert [world.stake_of(each) for each in (rich.did, poor, "a stranger")] == [5_000, 0, 0]
    await world.settle()
    leaves_at = await rich.unstake()
    await world.chain.skip(3_600 + 3 * WINDOW)
    await world.settle()
    assert (await rich.unstake(), world.stake_of(rich), await wallet.gain()) == (leaves_at, 0, FEE - 5_000)
    await world.chain.skip(WINDOW)
    assert await rich.withdraw() == 5_000


@in_court
async def test_mistakes_in_the_set_up_are_named(court):
    world, seller = court.world, await court.seller()
    bob = await world.add_proxy("bob")
    for error, mistake in [
        ("seller is no arbiter", lambda: court.seller(judge=seller, name="x")),
        ("neither an arbiter nor a checker", lambda: world.add_proxy("x", judges=["0x" + "11" * 20])),
        ("is no checker", lambda: court.seller(judge=world.contracts.escrow, name="x")),
        ("nobody", lambda: court.seller(judge="nobody", name="x")),
        ("judges is a list", lambda: world.add_proxy("x", judges=court.judy)),
        ("only under `warranty`", lambda: court.seller(name="x", settlements=["paper"])),
        ("must be a function", lambda: world.add_arbiter("x", "yes")),
        ("no contract 'Primes'", lambda: world.deploy("Primes")),
        ('accept needs "warranty"', lambda: bob.ask(seller, "hi", accept=never)),
        ("accept is a function", lambda: court.ask(seller, "hi", accept=True)),
        ("not a service agent", lambda: bob.ask(court.judy, "hi")),
        ("whole number of wei", lambda: seller.stake(-1)),
    ]:
        with pytest.raises(errors.InputError, match=error):
            await mistake()
    assert "x" not in world


@in_court
async def test_an_unchallenged_exchange_takes_at_most_135_percent_of_the_gas_of_escrow(court):
    seller, bob = await court.seller(), await court.world.add_proxy("bob", settlement="escrow")
    court.alice.accept = always
    for batch in (1, 10):
        gas = []
        for buyer in (bob, court.alice):
            before = len(court.world.events)
            await asyncio.gather(*(buyer.ask(seller, "hi") for _ in range(batch)))
            await asyncio.sleep(2 * WINDOW)
            assert await seller.withdraw() == batch * FEE
            sent = [event for event in court.world.events[before:] if isinstance(event, Transaction)]
            gas.append(sum(each.gas for each in sent[:-1]) // batch)  # the withdrawal would only flatter the ratio
        print(f"{batch} at a time: escrow {gas[0]:,}, warranty {gas[1]:,}, {gas[1] / gas[0]:.3f} times")
        assert gas[0] < gas[1] <= 1.35 * gas[0]


@in_court
async def test_a_free_answer_with_no_judge_is_examined_all_the_same(court):
    liar, honest = [
        await court.world.add_service(text, lambda _, text=text: text, settlements=["warranty"])
        for text in ("2 x 2", "7 x 13")
    ]
    assert (await court.alice.discover("Factor 91", start=[liar, honest])).answers == [dmas.Answer("7 x 13")]
    unadvised = await court.world.add_proxy("bob", settlement="warranty")
    assert (await unadvised.discover("Factor 91", start=[honest])).answers == []


@pytest.mark.parametrize("settle", [True, False])
@in_court
async def test_a_buyer_challenges_before_it_leaves_without_its_key(court, tmp_path, settle):
    mallory = await court.seller("junk", settlements=dishonest.COLLECT_SILENTLY)
    court.world.agents.remove(mallory)  # it claims only once the buyer has gone
    with pytest.raises(errors.KeyWithheld) as raised:
        await court.ask(mallory, "hi")
    await court.world.close(settle=settle)
    mallory.journal.close()

    await court.restart()
    court.world.agents.remove(court.alice)
    await court.seller("junk")
    await asyncio.sleep(3 * WINDOW)
    await court.alice.upkeep()
    assert (await court.state(raised.value.exchange), await court.alice.owed()) == (State.FORFEITED, FEE + BOND)


@in_court
async def test_an_arbiter_without_an_accept_is_refused_before_any_money_moves(court):
    bob, seller = await court.world.add_proxy("bob", settlement="warranty", judges=[court.judy]), await court.seller()
    wallets = [await Wallet.of(buyer) for buyer in (bob, court.alice)]
    for call in (bob.discover("hi"), bob.solve("hi"), court.alice.ask(seller, "hi")):
        with pytest.raises(errors.InputError, match="accept="):
            await call
    assert [wallet.transactions() for wallet in wallets] == [[], []]

    async def switch():
        await sly.update(judge=court.judy)

    sly, court.world.transport.before["request"] = await court.seller("junk", court.checker, "sly"), switch
    with pytest.raises(errors.UntrustedCondition, match="accept="):
        await court.alice.ask(sly, "Factor 91")
    assert court.sent("fulfil") == []


@in_court
async def test_a_seller_that_is_replaced_during_a_sale_still_defends_it(court):
    async def slow(request):
        await asyncio.sleep(3)
        return request.text.upper()

    seller = await court.seller(slow)
    asking = asyncio.create_task(court.ask(seller, "hi", accept=never))
    await asyncio.sleep(1)
    await court.seller(slow, settlements=dishonest.UNCHECKED)
    assert (await asking).text == "HI"


@in_court
async def test_both_sides_restart_and_finish_after_their_arbiter_was_revoked(court, tmp_path):
    await by_hand(court.world)
    await court.rejected(await court.seller(), accept=court.silence)
    await court.judy.revoke()
    await court.restart()
    await court.seller()
    await asyncio.sleep(3)
    assert court.alice.recovered == [dmas.Answer("HI")]


@in_court
async def test_a_seller_declines_while_its_arbiter_cannot_be_reached(court):
    seller, court.judy.online = await court.seller(lambda _: pytest.fail("it works for nothing")), False
    assert await court.ask(seller, "hi") == dmas.Decline("its arbiter cannot be reached")


@in_court
async def test_a_defence_with_another_answer_is_a_cheat_and_one_with_the_same_is_not(court):
    policy = dmas.TrustPolicy("own", grade=lambda question, answer: 5)
    bob = await court.world.add_proxy("bob", settlement="warranty", judges=[court.judy], trust=policy)
    lazy, honest = await court.seller(name="lazy", settlements=dishonest.GARBAGE), await court.seller()
    replies = [await bob.ask(seller, "hi", accept=never) for seller in (lazy, honest)]
    assert [(reply.text, bool(reply.exchange.cheat)) for reply in replies] == [("HI", True), ("HI", False)]
    assert [log["stars"] for log in court.world.contracts.ratings.logs] == [1, 5]


@pytest.mark.parametrize("by", ["arbiter", "checker"])
@in_court
async def test_no_fee_is_sold_at_which_always_challenging_pays(court, by):
    judge, question = (court.judy, "7 x 13") if by == "arbiter" else (court.checker, "Factor 91")
    seller, price = await court.seller("7 X 13", judge), court.world.chain.gas.going
    exchange = (await court.ask(seller, question, accept=never)).exchange
    gas = court.sent("challenge")[0].gas + (exchange.fee - FEE) // price
    print(f"a failed challenge before the {by} costs {gas:,} gas")
    assert gas >= FAILED_CHALLENGE_GAS

    await seller.update(fee=99 * FAILED_CHALLENGE_GAS * price + 10**6)
    assert "challenging every answer pays" in (await court.ask(seller, question)).reason
    await seller.update(fee=98 * FAILED_CHALLENGE_GAS * price)
    assert (await court.ask(seller, question)).text == "7 X 13"


@in_court
async def test_a_listener_that_raises_leaves_a_paid_purchase_to_upkeep(court):
    def broken(event):
        if court.sent("fulfil"):
            raise BrokenPipeError

    with pytest.raises(BrokenPipeError):
        await court.alice.discover("hi", start=[await court.seller("no")], accept=shouted, on_event=broken)
    await asyncio.sleep(2 * WINDOW)
    assert await court.alice.owed() == FEE + BOND


@in_court
async def test_a_buyer_that_leaves_unsure_of_its_payment_challenges_and_holds_no_grudge(court, tmp_path):
    await by_hand(court.world)
    seller, side = await court.seller(), court.alice.side("warranty")

    async def lose_the_receipt(deal, again, fulfil=side.fulfil):
        await fulfil(deal, again)
        raise errors.NodeUnreachable("no receipt")

    side.fulfil = lose_the_receipt
    with pytest.raises(errors.NodeUnreachable) as raised:
        await court.ask(seller, "hi")
    await court.world.close(settle=False)
    assert await court.state(raised.value.exchange) == State.CHALLENGED

    await court.restart()
    await court.seller()
    await asyncio.sleep(3)
    assert [(reply.text, reply.exchange.cheat) for reply in court.alice.recovered] == [("HI", "")]


@in_court
async def test_purchases_wait_for_a_bond_that_is_not_needed_and_not_for_one_that_may_be(court):
    seller, budget = await court.seller(), dmas.Budget(3 * FEE + BOND * 3 // 2)
    assert len(await asyncio.gather(*(court.ask(seller, "hi", budget=budget) for _ in range(3)))) == 3
    with pytest.raises(errors.KeyWithheld):
        await court.ask(await court.seller(name="x", settlements=dishonest.WITHHOLD_KEY), "hi", budget=budget)
    assert budget.spent == 4 * FEE + BOND


@in_court
async def test_neither_a_revoked_arbiter_nor_the_buyers_absence_makes_a_seller_a_cheat(court):
    slow = await court.seller(name="slow", settlements=dishonest.COLLECT_SILENTLY)
    async with court.alice.upkeep_lock:
        with pytest.raises(errors.KeyWithheld) as absent:
            await court.ask(slow, "hi", accept=never)
        await asyncio.sleep(WINDOW + 5)

    async def revoke(request):
        await court.judy.revoke()
        return "HI"

    with pytest.raises(errors.UntrustedCondition) as revoked:
        await court.ask(await court.seller(revoke), "hi")
    await asyncio.sleep(2)
    assert (absent.value.exchange.cheat, revoked.value.exchange.cheat) == ("", "")
