"""`Personal`'s rules, one at a time."""

import random

import pytest

import dmas
from benchmarks.aimed import incumbent, tip_off
from dmas.agents.experience import CUTOFF
from dmas.trust import Personal, Rating
from dmas.trust.model import ANYBODY, DAY
from dmas.trust.personal import PARTS
from tests.trust.test_models import fed, gossip


def crowd(subject, stars, count=500):
    return [(f"fake {stars} {number}", subject, stars) for number in range(count)]


def score(model, subject="s"):
    return model.score("alice", subject, 2_000)


def shares(model, subject="s"):
    return {voice.who: voice.share for voice in model.explain("alice", subject, 2_000).voices}


def test_no_crowd_outvotes_one_deal_or_one_friend():
    for rater in ("alice", "bob"):
        model = fed(Personal(), (rater, "good", 5), (rater, "bad", 1), *crowd("good", 1), *crowd("bad", 5))
        model.follow("alice", ["bob"])
        assert score(model, "good") > score(model, "new") > score(model, "bad")


def test_the_crowd_counts_a_little_however_large_it_is():
    model = fed(Personal(), *crowd("one", 5, 1), *crowd("many", 5), *crowd("warned", 1, 1), *crowd("shunned", 1))
    assert (
        0.51 > score(model, "many") > score(model, "one") > 0.5 > score(model, "warned") > score(model, "shunned") > 0.4
    )


def test_saying_it_again_adds_no_weight_and_a_days_ratings_share_one_voice():
    once, often = fed(Personal(), ("bob", "s", 5)), fed(Personal(), *[("bob", "s", 5)] * 50)
    busy = fed(Personal(), *[("bob", f"other {n}", 5) for n in range(9)], ("bob", "s", 5))
    for model in (once, often, busy):
        model.follow("alice", ["bob"])
    assert score(often) < score(once)
    assert shares(busy)["bob"] / shares(busy)["a name of its age"] == pytest.approx(10, rel=0.01)


def test_all_whom_a_friend_follows_weigh_less_than_it():
    fakes = [f"fake {number}" for number in range(10)]
    model = fed(Personal(), *[(rater, "s", 5) for rater in ["bob", *fakes]])
    model.follow("alice", ["bob"])
    model.follow("bob", fakes)
    heard = shares(model)
    assert 0 < sum(heard[fake] for fake in fakes) < heard["bob"]


def test_a_friend_who_misleads_loses_its_voice():
    lies = [rating for n in range(3) for rating in (("bob", f"cheat {n}", 5), ("alice", f"cheat {n}", 1))]
    model = fed(Personal(), *lies, ("bob", "s", 5), ("carol", "s", 5))
    model.follow("alice", ["bob", "carol"])
    assert shares(model)["bob"] < 0.01 < 0.98 < shares(model)["carol"]


def test_a_stranger_is_proven_by_foretelling_and_never_by_copying():
    ratings = [(rater, f"cheat {n}", 1) for n in range(3) for rater in ("seer", "alice", "copier")]
    model = fed(Personal(), *ratings, ("alice", "good", 5), ("seer", "s", 5), ("copier", "s", 5))
    assert "seer" in shares(model) and "copier" not in shares(model)


def test_a_warning_that_was_withdrawn_earns_nothing():
    model = fed(Personal(), ("fake", "cheat", 1), ("fake", "cheat", 3), ("alice", "cheat", 1), ("fake", "s", 1))
    assert "fake" not in shares(model)


def test_a_flood_of_praise_hides_no_true_warning():
    model = fed(Personal(), ("seer", "cheat", 1), *crowd("cheat", 5), ("alice", "cheat", 1), ("seer", "s", 1))
    assert "seer" in shares(model)


def test_after_a_bad_deal_warnings_cancel_praise_but_put_nobody_behind_a_new_name():
    model = fed(Personal(), ("bob", "s", 5), ("carol", "s", 1), *crowd("s", 1), ("carol", "only warned", 1))
    model.follow("alice", ["bob", "carol"])
    assert score(model, "only warned") < 0.1
    model.observe(Rating("alice", "cheat", 1, 1_000))
    assert score(model, "new") <= score(model, "only warned") < score(model) < 0.5


def warned_truly(raters):
    """Ratings by which `raters` earn weight, after which Alice has enough good deals to be calm again."""
    return [*[(rater, "cheat", 1) for rater in raters], ("alice", "cheat", 1), *[("alice", "good", 5)] * 30]


@pytest.mark.parametrize(("rater", "kept"), [("stranger", 0.1), ("friend", 1)])
def test_a_bad_deal_takes_nine_tenths_of_a_strangers_weight_though_it_said_nothing_of_that_seller(rater, kept):
    def weight(stars):
        model = fed(Personal(without=["crowd", "rationing"]), (rater, "good", 5), ("alice", "good", 5))
        model.follow("alice", ["friend"])
        for time, rating in enumerate([("alice", "other", stars), ("alice", "last", 5), (rater, "s", 5)], 10):
            model.observe(Rating(*rating, time))
        heard = shares(model)[rater] / shares(model)["a name of its age"]
        return heard if rater == "friend" else 0.3 * heard / (0.3 - heard)  # before the bound on all strangers

    assert weight(5) > 0.9
    assert weight(1) == pytest.approx(kept * weight(5), rel=0.02)


@pytest.mark.parametrize(("seller", "bound"), [("untried", 0.3), ("good", 10)])
def test_all_proven_strangers_together_have_a_bound_that_is_far_below_one_friend(seller, bound):
    fakes = [f"fake {number}" for number in range(1_000)]
    model = fed(Personal(), *warned_truly(fakes), *[(fake, seller, 1) for fake in fakes])
    heard = shares(model, seller)
    assert 0.99 * bound < sum(map(heard.get, fakes)) / heard["a name of its age"] < bound
    assert score(model, seller) > CUTOFF * score(model, ANYBODY)


@pytest.mark.parametrize(("days", "heard"), [(0, False), (1, True), (3_650, False)], ids=["unseen", "seen", "stale"])
def test_a_warning_earns_weight_only_if_it_came_before_the_deal_and_not_long_before(days, heard):
    model = fed(Personal(), ("alice", "good", 5), ("seer", "s", 5))
    model.observe(Rating("seer", "cheat", 1, -(2 + days) * DAY))
    model.observe(Rating("alice", "cheat", 1, -2 * DAY))
    assert (shares(model).get("seer", 0) > 0.001) == heard


def test_a_raters_nth_warning_has_one_nth_squared_of_the_strength():
    model = Personal()
    model.follow("alice", ["bob"])
    for number, day in enumerate([0, 1, 2, 100]):
        model.observe(Rating("bob", f"s {number}", 1, day * DAY))
    scores = [model.score("alice", f"s {number}", day * DAY) for number, day in enumerate([0, 1, 2, 100])]
    weights = [0.5 / each - 1 for each in scores]
    assert [weights[0] / weight for weight in weights] == pytest.approx([1, 4, 9, 1])


def test_a_warning_from_a_new_name_has_a_quarter_of_the_strength_of_one_with_a_long_record():
    model = Personal(without="crowd")
    model.follow("alice", ["new", "old"])
    for number in range(300):
        model.observe(Rating("old", f"good {number}", 5, -DAY))
    heard = shares(fed(model, ("new", "s", 1), ("old", "s", 1)))
    assert heard["old"] / heard["new"] == pytest.approx(4, rel=0.02)


def test_no_warning_puts_a_seller_that_served_the_viewer_well_behind_a_new_name():
    model = fed(Personal(), *warned_truly(["fake"]), ("fake", "good", 1), ("fake", "s", 1))
    assert score(model) < score(model, "new") < score(model, "good")


def test_only_a_viewer_that_was_lately_cheated_prefers_old_names():
    model = fed(Personal(without="crowd"), ("bob", "young", 5))
    model.observe(Rating("bob", "old", 5, -30 * DAY))
    assert score(model, "old") == score(model, "young") == score(model, "new")
    model.observe(Rating("alice", "cheat", 1, 1_000))
    assert score(model, "old") > 0.4 > score(model, "young") > score(model, "new")


def test_from_a_bad_deal_to_the_next_good_one_only_friends_praise_is_heard():
    model = fed(Personal(), *warned_truly(["fake"]), ("fake", "s", 5), ("bob", "s", 5), ("alice", "first", 1))
    model.follow("alice", ["bob"])
    assert shares(model).keys() == {"bob", "a name of its age"}
    model.observe(Rating("alice", "second", 5, 1_000))
    assert {"bob", "fake", "those who praise"} < shares(model).keys()


def test_after_twelve_good_deals_a_new_name_gets_one_chance_which_lapses():
    firsts = [score(fed(Personal(), *[("alice", "s", 5)] * deals), "new") for deals in (11, 12, 13)]
    assert firsts == [0.5, 1, 0.5]
    model = fed(Personal(), *[("alice", "s", 5)] * 12)
    assert model.score("alice", "new", 2 * DAY) == score(model, ANYBODY) == 0.5


def test_a_long_good_record_does_not_cover_an_exit():
    model = fed(Personal(), *[("alice", "s", 5)] * 100, ("alice", "s", 1), ("alice", "s", 1))
    assert score(model) < score(model, "new")


def test_a_viewer_whom_new_names_cheated_expects_less_of_the_next():
    model = fed(Personal(), *[("alice", f"cheat {n}", 1) for n in range(5)])
    assert score(model, "new") < model.score("bob", "new", 10) == 0.5


def test_order_repeats_and_earlier_questions_change_no_score():
    ratings, tidy, messy = gossip(), Personal(), Personal()
    for model in (tidy, messy):
        model.follow("peer 0", ["peer 1"])
    for rating in sorted(ratings, key=lambda rating: rating.time):
        tidy.observe(rating)
    for rating in random.Random(1).sample(ratings * 2, 600):
        messy.observe(rating)
        messy.score("peer 0", rating.subject, rating.time)
    scores = [[model.score("peer 0", f"peer {n}", 10**6) for n in range(12)] for model in (tidy, messy)]
    assert scores[1] == pytest.approx(scores[0])


@pytest.mark.parametrize("part", PARTS)
def test_each_part_can_be_left_out(part):
    whole, less, names = Personal(), Personal(without=part), [f"peer {n}" for n in range(13)]
    for rating in [*gossip(), *(Rating("lucky", "s", 5, 10**6 - n) for n in range(12))]:
        whole.observe(rating)
        less.observe(rating)
    pairs = [(viewer, subject) for viewer in ("peer 0", "lucky") for subject in names]
    assert any(whole.score(*pair, 10**6) != less.score(*pair, 10**6) for pair in pairs)


@pytest.mark.full
@pytest.mark.parametrize("attack", ["seed and compound", "vanish", "informers", tip_off, incumbent])
async def test_fakes_that_earn_weight_first_do_not_beat_a_viewer_without_friends(attack):
    assert (await dmas.market("personal", attack, friends=0))["bad_share"] < 0.22
