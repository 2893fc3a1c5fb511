"""Each model against an example worked by hand from its paper's formulas, and what all of them promise."""

import math
import random
from functools import partial

import numpy as np
import pytest

from dmas.errors import InputError
from dmas.trust import Beta, EigenTrust, OwnExperience, Personal, Rating, Staked, Travos

DAY = 86_400
MODELS = [OwnExperience, Beta, EigenTrust, Travos, Personal, partial(Staked, enough=10)]


def fed(model, *ratings):
    """Each is a rater, a subject and stars, a second after the one before."""
    for time, rating in enumerate(ratings):
        model.observe(Rating(*rating, time))
    return model


def gossip(count=300):
    draw = random.Random(0)
    names = [f"peer {number}" for number in range(12)]
    return [Rating(*draw.sample(names, 2), draw.randint(1, 5), draw.randrange(10**6)) for _ in range(count)]


def test_beta_is_the_mean_of_a_beta_distribution():
    model = fed(Beta(math.inf), *[("bob", "s", 5)] * 7, ("carol", "s", 1))
    assert model.score("anyone", "s", 10) == pytest.approx((7 + 1) / (8 + 2))


def test_beta_halves_evidence_every_half_life_in_any_order():
    ratings = [Rating("bob", "s", 5, 0), Rating("bob", "s", 4, DAY), Rating("carol", "s", 1, 2 * DAY)]
    good, bad = 1 / 4 + 0.75 / 2, 0.25 / 2 + 1
    for order in (ratings, ratings[::-1]):
        model = Beta(half_life=DAY)
        for rating in order:
            model.observe(rating)
        assert model.score("alice", "s", 2 * DAY) == pytest.approx((good + 1) / (good + bad + 2))


def test_own_experience_hears_nobody_else():
    model = fed(OwnExperience(), ("alice", "s", 5), ("alice", "s", 5), ("alice", "s", 1), *[("bob", "s", 1)] * 9)
    model.follow("alice", ["bob"])
    assert model.score("alice", "s", 20) == pytest.approx(3 / 5)


def test_eigentrust_solves_its_papers_equation():
    deals = [*[("a", "b", 5)] * 4, ("a", "b", 1), ("a", "c", 5), ("b", "c", 5), ("b", "d", 1), ("d", "d", 5)]
    model = fed(EigenTrust(a=0.2), *deals, ("d", "a", 5))
    model.follow("a", ["b"])
    pretrust = np.array([0.5, 0.5, 0, 0])
    local = np.array([[0, 0.75, 0.25, 0], [0, 0, 1, 0], pretrust, [1, 0, 0, 0]])  # c trusts nobody
    trust = np.linalg.solve(np.eye(4) - 0.8 * local.T, 0.2 * pretrust)
    assert [model.score("a", name, 20) for name in "abcd"] == pytest.approx(trust / (trust + 1 / 4))


def test_travos_discounts_a_witness_that_it_has_not_tested():
    """The report (3, 0) has mean 0.8 and deviation 0.1633. A fifth of a uniform distribution lies in its bin."""
    model = fed(Travos(), *[("bob", "s", 5)] * 3)
    assert model.score("alice", "s", 5) == pytest.approx(0.5 + 0.2 * 0.3)
    model.observe(Rating("alice", "s", 1, 5))  # Beta(1, 2) puts 0.04 in that bin
    mean, deviation = 0.5 + 0.04 * 0.3, 0.28868 + 0.04 * (0.16330 - 0.28868)
    size = mean * (1 - mean) / deviation**2 - 1
    assert model.score("alice", "s", 6) == pytest.approx(mean * size / (size + 1), abs=1e-4)


def test_travos_asks_no_witness_once_it_is_confident():
    model = fed(Travos(), *[("bob", "s", 1)] * 5, *[("alice", "s", 5)] * 20)
    assert model.score("alice", "s", 30) == pytest.approx(21 / 22)


def test_a_stake_restores_up_to_half_of_a_score_and_no_more():
    model = Staked("beta", enough=100)
    model.use_stakes(int)
    assert [model.score("alice", stake, 0) for stake in ("0", "50", "100", "900")] == [0.25, 0.375, 0.5, 0.5]


async def test_a_stake_counts_only_while_it_is_at_risk_before_a_judge_that_the_buyer_trusts(world):
    judy, puppet = [await world.add_arbiter(name, lambda question, answer: True) for name in ("judy", "puppet")]
    seller = await world.add_service("seller", str, judge=judy)
    bob = await world.add_proxy("bob", settlement="warranty", judges=[judy], trust=Staked(enough=1_000))
    assert await bob.judgement.score(seller) == 0.25
    await seller.stake(1_000)
    assert await bob.judgement.score(seller) == 0.5

    unprotected = await world.add_proxy("carol", settlement="escrow", trust=Staked(enough=1_000))
    assert await unprotected.judgement.score(seller) == 0.25
    for judge, score in [(puppet, 0.25), (judy, 0.5)]:
        await seller.update(judge=judge)
        assert await bob.judgement.score(seller) == score
    await seller.unstake()
    assert await bob.judgement.score(seller) == 0.25


@pytest.mark.parametrize("make", MODELS)
def test_strangers_get_a_prior_and_praising_oneself_changes_nothing(make):
    model = make()
    prior = model.score("nobody", "new", 0)
    assert 0 <= prior <= 0.5
    assert fed(model, ("new", "new", 5)).score("nobody", "new", 1) == prior


@pytest.mark.parametrize("make", MODELS)
def test_an_explanation_adds_up_to_the_score(make):
    model = make()
    model.follow("peer 0", ["peer 1"])
    for rating in gossip():
        model.observe(rating)
    told = model.explain("peer 0", "peer 2", 10**6)
    assert told.score == model.score("peer 0", "peer 2", 10**6)
    assert sum(voice.share for voice in told.voices) == pytest.approx(1)
    assert sum(voice.share * voice.opinion for voice in told.voices) == pytest.approx(told.score)
    assert told.voices[0].who in str(told)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Rating("a", "b", 0, 0), "from 1 to 5, not 0"),
        (lambda: Rating("a", "b", 4.5, 0), "whole number"),
        (lambda: Rating("a", "b", True, 0), "not True"),
        (lambda: Rating("a", "b", "5", 0), "not '5'"),
        (lambda: Rating("", "b", 5, 0), "a rater"),
        (lambda: Rating("a", 7, 5, 0), "a subject"),
        (lambda: Rating("a", "b", 5, math.nan), "finite"),
        (lambda: Personal().observe(("a", "b", 5, 0)), "Rating, not tuple"),
        (lambda: Personal().follow("alice", "bob"), "list of names"),
        (lambda: Personal().score("alice", "s", "today"), "now is"),
        (lambda: Personal(without="friends"), "no part 'friends'"),
        (lambda: Beta(half_life=0), "half_life"),
        (lambda: EigenTrust(a=0), "at least 0.01"),
        (lambda: Staked(enough=0), "at least 1 wei"),
        (lambda: Travos(error=2), "error is"),
    ],
)
def test_a_mistake_is_named(mistake, message):
    with pytest.raises(InputError, match=message):
        mistake()
