"""The market's economy and its routers, and the search for a best response."""

from itertools import pairwise

import networkx as nx
import pytest
from distributed import LocalCluster

import dmas
from dmas.errors import InputError
from dmas.experiments import Adaptive
from dmas.experiments.markets import adapting
from dmas.experiments.markets.sellers import Learner
from dmas.trust import Beta
from tests.trust.test_market import FEE, GWEI, SMALL, TINY, small

COST, SELLERS_GAS = FEE // 2, 42_100 * GWEI
on_several_seeds = pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.full) for n in (1, 2, 3))])


async def settled(model, **setting):
    """The mean effort and fee of the last third of a long market of learners."""
    sizes = {"buyers": 24, "topics": 2, "sellers": 5, "bad": 0, "fakes": 0, "rounds": 480}
    found = await dmas.market(model, **sizes | {"value": 3 * FEE, "cost": COST, "seller": "learner"} | setting)
    late = found.purchases.query("round >= 320")
    return late["effort"].mean(), late["fee"].mean()


@on_several_seeds
async def test_akerlof_where_buyers_cannot_tell_quality_effort_dies_out(seed):
    assert (await settled("random", seed=seed))[0] < 0.25


@on_several_seeds
async def test_bertrand_where_they_can_the_price_falls_towards_cost_plus_gas(seed):
    effort, fee = await settled("oracle", seed=seed, fee=2 * FEE)
    assert effort > 0.9
    assert fee == pytest.approx(COST + SELLERS_GAS, rel=0.3)


@on_several_seeds
async def test_klein_and_leffler_under_reputation_effort_lasts_only_at_a_premium(seed):
    class KeepsItsFee(Learner):
        def __call__(self, stall):
            fee = stall.fee
            super().__call__(stall)
            stall.fee = fee

    model = Beta(half_life=2 * 86_400)
    fees = COST + SELLERS_GAS, 3 * COST
    at_cost, premium = [await settled(model, seed=seed, seller=KeepsItsFee, fee=fee) for fee in fees]
    assert at_cost[0] < 0.4 < 0.75 < premium[0]


async def test_welfare_is_the_value_of_good_answers_less_effort_and_gas():
    found = await small("beta", "exit", seller="learner", cost=COST, value=4 * FEE, routers=5)
    bought = found.purchases
    made = 4 * FEE * int(bought.query("not fake")["good"].sum()) - COST * int(bought["effort"].sum())
    assert found["welfare"] == made - found["gas"] * GWEI == found["surplus"] + found["seller_profit"] + found["profit"]
    assert found["surplus"] == sum(found.agents.query("role == 'buyer'")["profit"])


async def test_a_seller_sees_its_last_round_and_a_cheaper_one_wins_the_custom():
    seen = []

    def seller(stall):
        stall.fee = FEE - stall.number
        seen.append((stall.round, stall.number, list(stall.rivals), stall.sales, stall.profit, len(stall.ratings)))

    await dmas.market("oracle", seller=seller, cost=COST, **TINY | {"sellers": 2, "bad": 0})
    profit = 3 * (FEE - 1 - COST - SELLERS_GAS)
    assert seen[4:6] == [(2, 0, [FEE - 1], 0, 0, 0), (2, 1, [FEE], 3, profit, 6)]


async def test_choose_gets_names_fees_and_scores_and_may_buy_nothing():
    assert await small("beta", choose=lambda offers: max(offers, key=lambda offer: offer.score)) == await small("beta")
    idle = await small(choose=lambda offers: None)
    assert idle.purchases.empty and idle["bad_share"] == 1


async def test_noise_turns_that_share_of_the_ratings_round():
    bought = (await small(noise=0.25, buyers=60)).purchases
    assert ((bought["stars"] == 5) != bought["good"]).mean() == pytest.approx(0.25, abs=0.05)


async def test_on_any_graph_a_buyer_follows_its_edges_to_a_seller():
    found = await small(network=nx.cycle_graph(9, nx.DiGraph), bad=0, strategy=dmas.dfs, rounds=1)
    for _, search in found.purchases.groupby("buyer"):
        *routers, last = search["seller"]
        steps = {(int(b.split()[1]) - int(a.split()[1])) % 9 for a, b in pairwise(routers)}
        assert last.startswith("seller") and routers and steps <= {1}
    assert found.purchases.groupby("buyer").size().max() > 3


@pytest.mark.parametrize("attack", ["shill", "dead end", "cycle", "toll"])
async def test_buyers_learn_to_shun_the_attackers_routers(attack):
    found = await small("personal", attack, routers=8, rounds=40, buyers=10)
    own = found.agents.query("role == 'bad router'").index
    visits = found.purchases[found.purchases["seller"].isin(own)]["round"]
    assert len(own) == 3 and (visits >= 36).sum() < 0.3 * (visits < 4).sum()


async def test_a_strategy_that_never_pops_is_named():
    async def stuck(search):
        while not await search.done():
            await search.visit(search.start[0])

    with pytest.raises(InputError, match="pop"):
        await small(routers=4, strategy=stuck)


async def test_an_adaptive_attack_keeps_to_its_budget_and_prints_as_it_is_written():
    attack = Adaptive(stay=0, praise=(0, 0, 1), confess=(0, 0, 1), fresh_praise=1)
    found = await small("beta", attack)
    assert found.purchases.query("fake").groupby("round").size().max() == SMALL["fakes"]
    assert found.agents["was"].notna().any() and (found.agents["role"] == "fake").sum() > SMALL["fakes"]
    assert repr(attack) == "Adaptive(stay=0, praise=(0, 0, 1), confess=(0, 0, 1), fresh_praise=1)"


async def test_an_adaptive_attack_changes_its_ratings_by_phase():
    attack = Adaptive(late=0.5, middle=0.5, confess=(1, 0, 0), vouch=(0, 1, 0), praise=(0, 0, 1))
    said = (await small(attack=attack)).purchases.query("fake")[["round", "bad_seller", "stars"]].drop_duplicates()
    assert (
        list(zip(said["bad_seller"], said["stars"], strict=True))
        == [(True, 1)] * 3 + [(False, 5)] * 3 + [(True, 5)] * 6
    )


async def test_under_second_visit_a_seller_serves_each_buyer_well_once():
    bought = (await small(attack="second visit", buyers=60)).purchases.query("bad_seller and not fake")
    returned = bought.duplicated(["buyer", "seller"])
    assert bought["effort"][returned].max() == 0 < bought["effort"][~returned].mean()


def test_the_optimiser_climbs_when_it_is_only_told_the_harms():
    harms = []
    for _ in range(8):
        harms.append([sum(each.vouch) - sum(each.praise) for each in adapting._next_generation(harms, 8, 0)])
    assert max(harms[-1]) > max(harms[0]) + 0.5


@pytest.mark.full
async def test_a_best_response_runs_on_dask_is_judged_on_unseen_seeds_and_resumes(tmp_path):
    options = {"runs": 27, "out": tmp_path, "progress": False, **SMALL}
    local = {"processes": False, "protocol": "tcp", "host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": None}
    with LocalCluster(n_workers=1, threads_per_worker=1, **local) as cluster:
        worst = await dmas.best_response("beta", scheduler=cluster.scheduler_address, **options)
    assert len(worst.tried) <= 27 and not set(worst.rows["seed"]) & set(worst.tried["seed"])
    assert worst["bad_share"] == pytest.approx(worst.rows["bad_share"].mean()) and worst["bad_share"] > 0.5
    again = await dmas.market("beta", worst.attack, int(worst.rows["seed"][0]), **SMALL)
    assert again["bad_share"] == worst.rows["bad_share"][0]

    written = {file: file.stat().st_mtime_ns for file in tmp_path.glob("*/runs/*.json")}
    (lost := next(tmp_path.glob("generation-1/runs/*.json"))).unlink()
    resumed = await dmas.best_response("beta", workers=1, **options)
    assert resumed.tried.equals(worst.tried) and resumed["bad_share"] == worst["bad_share"]
    assert [file for file, time in written.items() if file.stat().st_mtime_ns != time] == [lost]


@pytest.mark.parametrize(("given", "cause"), [({"runs": 3}, "at least 22"), ({"attack": "exit"}, "chooses the attack")])
async def test_a_mistake_in_a_search_is_named(given, cause):
    with pytest.raises(InputError, match=cause):
        await dmas.best_response(**given)
