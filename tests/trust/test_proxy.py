"""A proxy agent with a trust model: what the model hears, and what the agent does with its scores."""

import asyncio
import shutil

import numpy as np
import pytest

import dmas
from dmas import TrustPolicy, errors
from dmas.agents.judgement import Outcome
from dmas.testing import cheats
from tests.promises.store import OUTCOMES
from tests.trust.bazaar import REQUEST, Listener, asked, grade, rated, referrer, seller, virtual

# UNCHECKED cheats only under warranty, which has a test of its own.
SELLERS_CHEATS = ["COLLECT_SILENTLY", "DENY_RESPONSE", "GARBAGE", "OVERCHARGE", "WITHHOLD_KEY", "WRONG_KEY"]


async def test_the_model_hears_each_rating_once_with_its_time_even_if_it_is_shared(world, shout, alice):
    await rated(alice, shout, 2)
    await world.chain.skip(1_000)
    model = Listener()
    bob = await world.add_proxy("bob", trust=TrustPolicy(model, follows=[alice.did.lower()]))
    carol = await world.add_proxy("carol", trust=model)
    assert [await rated(buyer, shout, 5) for buyer in (bob, carol, bob)] == [True] * 3
    bob = await world.add_proxy("bob", trust=model, replace=True)
    await asyncio.gather(bob.judgement.score(shout), carol.judgement.score(shout))
    assert model.words(world) == [
        ("alice", "shout", 2),
        ("bob", "shout", 5),
        ("carol", "shout", 5),
        ("bob", "shout", 5),
    ]
    assert model.heard[1].time - model.heard[0].time >= 1_000
    assert model.followed == {bob.did: [alice.did]} and bob.judgement.model is model

    world.contracts.chain.watcher._rebuild = True  # as after a reorganisation
    await rated(alice, shout, 2)
    await bob.judgement.score(shout)
    assert model.words(world)[4:] == [("alice", "shout", 2)]
    assert (await world.add_proxy("bob", replace=True)).judgement is None


async def test_it_hears_of_an_unpaid_exchange_only_from_a_friend_and_never_of_a_dids_rating_of_itself(
    world, shout, alice
):
    ledger, itself, zero = world.contracts.ledger, (shout.address, shout.address), bytes(32)
    await ledger.send(shout.account, "commitRequest", *itself, zero)
    response = (await ledger.read("exchangeId", *itself, zero), *itself, zero, "0x" + "0" * 40, 0, b"")
    await ledger.send(shout.account, "commitResponse", response, zero)
    await world.contracts.reputation.send(shout.account, "rate", response, 5)
    await rated(alice, await seller(world, "shy", dmas.Decline("no")), 1)
    await rated(alice, await seller(world, "free", fee=0), 5)
    await rated(alice, shout, 4)
    await (await world.add_proxy("bob", trust=(model := Listener()))).judgement.score(shout)
    assert model.words(world) == [("alice", "shout", 4)]
    await (await world.add_proxy("carol", trust=TrustPolicy(model, follows=[alice]))).judgement.score(shout)
    assert model.words(world)[1:] == [("alice", "shy", 1), ("alice", "free", 5)]


@pytest.mark.parametrize("named", ["a decliner", "a ring"])
async def test_a_router_that_charges_for_a_dead_end_is_marked_down_and_asked_last(world, named):
    bob, honest = await world.add_proxy("bob", trust="personal"), await seller(world, "honest")
    end = await seller(world, "end", dmas.Decline("no"), fee=0)
    toll, fair = await referrer(world, "toll", [end]), await referrer(world, "fair", [end, honest])
    if named == "a ring":
        await seller(world, "end", dmas.Referral([toll]), fee=0)
    assert [await asked(bob, start=[toll, fair]) for _ in range(2)] == [
        ["toll", "end", "fair", "honest"],
        ["fair", "end", "honest"] if named == "a decliner" else ["fair", "end", "toll", "honest"],
    ]
    assert await bob.judgement.score(toll) < await bob.judgement.score(fair) / 2


async def test_a_trusted_seller_keeps_its_custom_against_a_free_stranger_but_not_after_a_steep_rise(world):
    bob, usual = await world.add_proxy("bob", trust="personal"), await seller(world, "usual")
    await rated(bob, usual, 5)
    await seller(world, "twin", fee=0)
    for fee, first in [(1_000, "usual"), (1_500, "usual"), (10**13, "twin")]:
        await usual.update(fee=fee)
        assert await asked(bob) == [first]


async def test_of_equals_the_cheaper_is_first_and_a_value_weighs_score_against_fee(world):
    model, seen = Listener(), []
    best, cheap, _ = [
        await seller(world, name, fee=fee) for name, fee in [("best", 500), ("cheap", 100), ("dear", 200)]
    ]

    async def look(search):
        seen.append([(candidate.name, candidate.score, candidate.fee) for candidate in search.start])

    await asked(await world.add_proxy("bob", trust=model), strategy=look)
    model.scores = {best.did: 0.9, cheap.did: 0.8}
    for value in (10_000, 1_000):
        await asked(await world.add_proxy("bob", trust=TrustPolicy(model, value=value)), strategy=look)
    assert seen[0] == [("cheap", 0.5, 100), ("dear", 0.5, 200), ("best", 0.5, 500)]
    assert [order[0] for order in seen[1:]] == [("best", 0.9, 500), ("cheap", 0.8, 100)]


async def test_every_referral_is_ordered_and_cut(world):
    scores = {"awful": 0.1, "poor": 0.4, "new": 0.5, "good": 0.9}
    agents = [await seller(world, name) for name in scores]
    model = Listener()
    model.scores = {agent.did: scores[agent.name] for agent in agents}
    inner = await seller(world, "inner", dmas.Referral([agent.did.lower() for agent in agents]))
    options = {"start": [await referrer(world, "outer", [inner])], "stop": None}
    bob = await world.add_proxy("bob", settlement="channel", trust=model)
    for strategy in (dmas.dfs, dmas.bfs, dmas.parallel_bfs):
        assert await asked(bob, strategy=strategy, **options) == ["outer", "inner", "good", "new", "poor"]
    assert await asked(bob, start=agents, stop=None) == ["good", "new", "poor", "awful"]  # named, so not cut
    assert "awful" not in await asked(bob, selector=dmas.Bm25(top=9), stop=None)
    bob = await world.add_proxy("bob", settlement="channel", trust=TrustPolicy(model, cutoff=0), replace=True)
    assert (await asked(bob, **options))[-1] == "awful"


async def test_routers_answer_for_whom_they_refer_to_and_are_forgiven_once(world):
    bob = await world.add_proxy("bob", trust=TrustPolicy(grade=grade))
    crooks = [await seller(world, f"crook {number}", "non", f"{number}") for number in range(2)]
    shady, fair = (
        await referrer(world, "shady", crooks, description="Knows people"),
        await referrer(world, "fair", [await seller(world, "honest")]),
    )
    desk = await seller(world, "desk", dmas.Referral([shady, fair]), "Sends callers on")
    assert await asked(bob, start=[desk]) == ["desk", "shady", "crook 0"]
    assert max([await bob.judgement.score(agent) for agent in (desk, shady)]) < await bob.judgement.score(fair)
    assert await asked(bob, start=[desk], stop=None) == ["desk", "fair", "honest", "shady", "crook 1"]
    assert await asked(bob, start=[desk], stop=None) == ["desk", "fair", "honest"]
    assert await bob.judgement.score(fair) > 2 * await bob.judgement.score(shady)
    assert set(world.contracts.ratings.stars) == {world["honest"].address, *(crook.address for crook in crooks)}


async def test_a_later_rating_reaches_the_routers_too_and_a_paid_referral_to_nobody_is_bad(world, shout):
    bob = await world.add_proxy("bob", trust=(model := Listener()))
    [answer] = (await bob.discover(REQUEST, start=[await referrer(world, "desk", [shout])])).answers
    assert model.heard == []
    assert [await bob.rate(answer, 2), await bob.rate(answer, 2)] == [True, False]
    await bob.judgement.note(await bob.ask(shout, "hi"), 4)
    await asked(bob, start=[await seller(world, "void", dmas.Referral(["", "did:nobody", bob]))])
    assert model.words(world) == [("bob", "shout", 2), ("bob", "desk", 2), ("bob", "shout", 4), ("bob", "void", 1)]
    assert world.contracts.ratings.stars == {shout.address: {bob.address: [2]}}


async def test_a_grade_may_be_stars_a_truth_or_none_and_a_faulty_one_loses_no_answer(world, shout, caplog):
    verdicts = {"a": 4, "b": True, "c": np.False_, "d": None, "e": 9, "f": "good"}

    async def judge(question, answer):
        assert answer == question.upper()
        return verdicts[question]

    bob = await world.add_proxy("bob", trust=TrustPolicy(model := Listener(), grade=judge, publish=False))
    assert [(await bob.ask(shout, question)).text for question in "abcdefg"] == list("ABCDEFG")
    assert [rating.stars for rating in model.heard] == [4, 5, 1] and world.contracts.ratings.stars == {}
    assert [message.partition(": ")[2][:30] for message in caplog.messages] == [
        *["InputError: stars are a whole "] * 2,
        "KeyError: 'g'",
    ]


@pytest.mark.parametrize("settlement", ["paper", "escrow", "channel"])
@virtual
async def test_after_every_cheat_the_buyer_goes_elsewhere_and_can_rate(settlement):
    async with await dmas.World.create(settlement=settlement, limits=dmas.Limits(patience=0.5)) as world:
        bob, honest = await world.add_proxy("bob", trust="personal"), await seller(world, "honest")
        public = set()
        for name in SELLERS_CHEATS:
            mallory = await seller(world, name, settlements=getattr(cheats, name))
            with pytest.raises(errors.PeerError) as cheated:
                await bob.ask(mallory, REQUEST)
            assert await bob.judgement.score(mallory) < 0.2
            if await bob.rate(cheated.value.exchange, 1):
                public.add(name)
        assert await asked(bob, stop=None) == [honest.name]
        paid = set() if settlement == "channel" else {"COLLECT_SILENTLY", "GARBAGE", "WITHHOLD_KEY", "WRONG_KEY"}
        assert public - {"GARBAGE", "COLLECT_SILENTLY"} <= paid <= public


async def test_under_any_model_a_cheat_goes_behind_a_stranger(world):
    await seller(world, "mallory", description=REQUEST, settlements=cheats.OVERCHARGE)
    await seller(world, "honest")
    for model in ("own", "beta", "eigentrust", "travos"):
        bob = await world.add_proxy(model, trust=model)
        assert [await asked(bob), await asked(bob)] == [["mallory", "honest"], ["honest"]], model


@virtual
async def test_an_answer_that_is_rejected_under_warranty_counts_as_a_cheat():
    async with await dmas.World.create() as world:
        judy = await world.add_arbiter("judy", grade)
        mallory = await seller(world, "mallory", "non", judge=judy)
        bob = await world.add_proxy(
            "bob", settlement="warranty", judges=[judy], trust="personal", accept=lambda answer: answer.text == "oui"
        )
        with pytest.raises(errors.PeerError) as rejected:
            await bob.ask(mallory, REQUEST)
        assert await asked(bob) == []
        await bob.rate(rejected.value.exchange, 1)
        assert await bob.judgement.score(mallory) < 0.2


async def test_an_outage_is_not_rated_and_puts_an_agent_last_for_an_hour(world):
    bob, usual = await world.add_proxy("bob", trust="personal"), await seller(world, "usual")
    await rated(bob, usual, 5)
    await seller(world, "spare")
    usual.online, before = False, await bob.judgement.score(usual)
    assert [await asked(bob), await asked(bob)] == [["usual", "spare"], ["spare"]]
    usual.online = True
    await world.chain.skip(3_700)
    assert await asked(bob) == ["usual"] and await bob.judgement.score(usual) == pytest.approx(before, abs=0.001)


async def test_what_it_has_learnt_survives_a_restart_and_a_late_answer_is_graded(tmp_path):
    first = await dmas.World.create(state=tmp_path)
    bob = await first.add_proxy("bob", trust=TrustPolicy(before := Listener(), grade=grade))
    honest, mallory = await seller(first, "honest"), await seller(first, "mallory", settlements=cheats.OVERCHARGE)
    await asked(bob, start=[await referrer(first, "desk", [mallory, honest])], stop=None)
    await bob.upkeep_lock.acquire()
    await (await cheats.walk_away(bob, honest, REQUEST)).fulfil()
    agents, first.agents[:] = list(first.agents), []  # so that nothing is settled
    await first.close()
    for agent in agents:
        agent.journal.close()

    async with await dmas.World.create(first.chain.node, deployment=first.deployment, state=tmp_path) as second:
        await seller(second, "honest")
        bob = await second.add_proxy("bob", trust=TrustPolicy(after := Listener(), grade=grade))
        await bob.judgement.score(honest)
        assert len(before.heard) == 4 and after.heard[:4] == before.heard
        assert [(rating.subject, rating.stars) for rating in after.heard[4:]] == [(honest.did, 5)]


async def test_a_repeated_call_under_a_key_keeps_its_order_and_is_graded_once(world):
    one, other = await seller(world, "one", description="1"), await seller(world, "other", description="2")
    desk, model, graded = await referrer(world, "desk", [one, other]), Listener(), []
    bob = await world.add_proxy("bob", trust=TrustPolicy(model, grade=lambda question, answer: graded.append(answer)))

    async def cut_short(search):
        await dmas.dfs(search)
        raise errors.InputError("cut short")

    with pytest.raises(errors.InputError, match="cut short"):
        await asked(bob, start=[desk], key="k", strategy=cut_short)
    model.scores[other.did] = 1
    assert (await asked(bob, start=[desk], key="k"), graded) == (["desk", "one"], ["oui"])


async def test_only_unrated_outcomes_are_forgotten(world, shout):
    bob = await world.add_proxy("bob", trust="personal")
    await rated(bob, shout, 1)
    await bob.ask(shout, "hi")
    assert len(bob.journal.entries("outcome", Outcome)) == 2
    await world.chain.skip(31 * 86_400)
    await bob.upkeep()
    assert [len(outcome.marks) for outcome in bob.journal.entries("outcome", Outcome)] == [1]


async def test_the_stored_sample_opens_and_a_later_version_is_refused(world, tmp_path):
    journal = dmas.SqliteJournal(shutil.copy(OUTCOMES, tmp_path))
    bob = await world.add_proxy("bob", trust=(model := Listener()), journal=journal)
    await bob.judgement.score(bob)
    cheat, answer = [outcome for outcome in journal.entries("outcome", Outcome) if outcome.marks]
    [router] = cheat.referrers
    heard = [(rating.subject, rating.stars) for rating in model.heard]
    assert heard == [(cheat.agent, 1), (router, 1), (answer.agent, 5), (router, 5)]
    journal.put("outcome", cheat.exchange, cheat.but(version=2))
    with pytest.raises(errors.DamagedFile, match="version"):
        await world.add_proxy("bob", trust="personal", replace=True)


async def test_a_score_explains_itself_by_name(world, shout, alice):
    await rated(alice, shout, 5)
    bob = await world.add_proxy("bob", trust=TrustPolicy(follows=[alice]))
    told = await bob.judgement.explain(shout)
    assert told.score == pytest.approx(await bob.judgement.score(shout)) and "alice (friend)" in str(told)


async def test_bad_input_is_named_and_registers_nobody(world, shout, alice):
    for trust, cause in [
        ("best", "'personal'"),
        (3, "follow, observe"),
        (TrustPolicy(follows=["bob"]), "registered agent"),
    ]:
        with pytest.raises(errors.InputError, match=cause):
            await world.add_proxy("bob", trust=trust)
    assert "bob" not in world
    for name, value in [("follows", alice), ("follows", alice.did), ("grade", 5), ("cutoff", 2), ("value", 0)]:
        with pytest.raises(errors.InputError, match=name):
            TrustPolicy(**{name: value})

    bob = await world.add_proxy("bob", trust=Listener)
    for bought, stars, cause in [
        (await bob.ask(shout, "hi"), 0, "1 to 5"),
        (await alice.ask(shout, "hi"), 5, "no exch"),
    ]:
        with pytest.raises(errors.InputError, match=cause):
            await bob.rate(bought, stars)
    with pytest.raises(errors.InputError, match="no method explain"):
        await bob.judgement.explain(shout)
    bob.judgement.model.scores[shout.did] = float("nan")
    with pytest.raises(errors.InputError, match="from 0 to 1"):
        await bob.discover("shouts")
