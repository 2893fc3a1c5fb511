"""The tables and figures of docs/trust.md."""

import io
import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import networkx as nx
import pandas as pd

from dmas.discovery.strategies import bfs, dfs, parallel_bfs
from dmas.experiments.markets.adapting import best_response
from dmas.experiments.markets.attacks import ATTACKS, ON_RATINGS, ON_ROUTES, Attacker
from dmas.experiments.markets.trading import market
from dmas.experiments.ratings import replay
from dmas.experiments.study import study
from dmas.experiments.summary import with_margin
from dmas.paths import DATA, read_file, write_file
from dmas.protocol.errors import InputError
from dmas.protocol.limits import GWEI
from dmas.trust import Beta, Personal, Staked
from dmas.trust.personal import PARTS
from dmas.views.figures.chart import Chart
from dmas.views.figures.study import chart
from dmas.views.figures.trust import break_even, league

from .aimed import AIMED

ROWS = DATA / "trust" / "markets.csv"
SEEDS = range(1_000, 1_005)  # `Personal`'s defaults were chosen on others

_FEE = 10**15  # the market's default
_STAKE = 2 * _FEE
_MONEY = ("loss", "profit", "slashed", "surplus", "seller_profit", "welfare")
_ABLATIONS = {f"without {part}": Personal(without=part) for part in PARTS}
_HARDEST = ["smear and run", "seed and compound", "vanish", "second visit", "informers"]
_NETWORKS = {"ring": nx.cycle_graph(12), "star": nx.star_graph(11), "chords": nx.circulant_graph(12, [1, 4])}
_ROUTED = {"buyers": 30, "topics": 6, "rounds": 30, "fakes": 0}
_ECONOMY = {"buyers": 20, "topics": 2, "sellers": 4, "bad": 0, "fakes": 0, "rounds": 160, "seller": "learner"}


def _topping_up(attacker: Attacker) -> None:
    attacker.top_up()
    ATTACKS["exit"](attacker)


_STAKED: dict[str, Any] = {"model": {"staked personal": Staked(enough=_STAKE)}, "friends": 0, "stake": _STAKE}
GRIDS: dict[str, list[dict[str, Any]]] = {
    "league": [
        {"model": ["personal", "eigentrust"], "attack": list(ON_RATINGS), "friends": [3, 0]},
        {"model": ["random", "own", "beta", "travos", "oracle"], "attack": list(ON_RATINGS)},  # they ignore friends
    ],
    "aimed": [{"model": "personal", "attack": AIMED, "friends": [3, 0]}, {"model": "own", "attack": AIMED}],
    "ablation": [
        {"model": _ABLATIONS, "attack": "second visit", "friends": 0},
        {"model": {"without newcomers": _ABLATIONS["without newcomers"]}, "attack": "praise", "friends": 0},
    ],
    "ten cheats": [
        {"model": "personal", "attack": _HARDEST, "friends": [3, 0], "sellers": 13, "bad": 10},
        {"model": "random", "attack": "alone", "sellers": 13, "bad": 10},
    ],
    "stakes": [
        {"model": "personal", "attack": "exit", "friends": 0, "stake": [1, _STAKE]},
        _STAKED | {"attack": {"exit": "exit", "exit, topping up": _topping_up}},
    ],
    "routes": [{"network": _NETWORKS, "strategy": [dfs, bfs, parallel_bfs], "attack": list(ON_ROUTES), **_ROUTED}],
    "economy": [
        {"model": ["random", "personal"], "stake": [0, 20 * _FEE], "cost": [0, _FEE // 4, _FEE // 2, _FEE], **_ECONOMY}
    ],
}
SEARCHES = [  # a model, its friends, the runs of one search, and its seed
    *(("personal", friends, 500, seed) for seed in range(3) for friends in (0, 3)),
    ("own", 0, 500, 0),
    *((model, 0, 37, 0) for model in ("beta", "travos", "eigentrust")),  # a short search already breaks these
]


async def run(out: Path) -> Path:
    """Run every market that is not yet in `out`. Gives the file of their rows."""
    parts = []
    for part, grids in GRIDS.items():
        done = await study(market, [grid | {"seed": SEEDS} for grid in grids], out=out / "runs" / part)
        if done.failures:
            raise InputError(f"{len(done.failures)} markets failed, the first with: {done.failures[0].error}")
        parts.append(done.rows.assign(part=part))
    for model, friends, runs, seed in SEARCHES:
        folder = out / "runs" / f"{model}-{friends}-{seed}"
        worst = await best_response(model, friends=friends, runs=runs, seed=seed, out=folder)
        parts.append(worst.rows.assign(part="best response", model=model, friends=friends, runs=runs, restart=seed))
    write_file(out / ROWS.name, pd.concat(parts).to_csv(index=False, lineterminator="\n").encode())
    return out / ROWS.name


def read(path: Path) -> pd.DataFrame:
    """The rows, with money as floats. `part` says which table or figure a row is for."""
    return pd.read_csv(path, dtype=dict.fromkeys(_MONEY, float))


def worst_cases(rows: pd.DataFrame) -> pd.DataFrame:
    """For each model, the rows of the most harmful named attack, best response and aimed attack."""
    keys = ["part", "model", "friends", "attack"]
    played = rows.query("part in ('league', 'best response', 'aimed')")
    worst = played.groupby(keys)["bad_share"].mean().groupby(keys[:3]).idxmax()
    return played[played.set_index(keys).index.isin(worst)]


def draw(rows: pd.DataFrame, out: Path) -> None:
    """Write the figures."""
    for name, drawn in _charts(rows):
        for form in ("pdf", "png"):
            drawn.save(out / f"trust-{name}.{form}")


def _charts(rows: pd.DataFrame) -> Iterator[tuple[str, Chart]]:
    has_friends = rows["model"].isin(["personal", "eigentrust"])
    friends = rows["friends"].map({0: ", no friends", 3: ", 3 friends"}).where(has_friends, "")
    named = rows.assign(model=rows["model"] + friends)
    yield "league", league(named.query("part == 'league'"))
    yield "break-even", break_even(rows.query("part == 'league' and friends == 3"))

    worst = named.loc[worst_cases(rows).index].query("model not in ('random', 'oracle')").sort_values("bad_share")
    labels = {"bad": "Bad purchases", "part": "Attack", "league": "the worst named one"}
    labels |= {"aimed": "the worst aimed one"}
    runs = worst.assign(bad=100 * worst["bad_share"], model=worst["model"].str.replace(", ", ",\n"))[
        ["model", "part", "seed", "bad"]
    ]
    yield "best-response", chart(runs, "model", "bad", "part", 100, labels, "Simulated in the reference market.")

    routed = rows.query("part == 'routes'")
    yield "routes", league(routed.assign(search=routed["network"] + ", " + routed["strategy"]), y="search")

    economy = rows.query("part == 'economy'")
    trust, warranty = economy["model"].map({"random": "no trust", "personal": "trust"}), economy["stake"] > 0
    runs = pd.DataFrame({"cost": economy["cost"] / GWEI / 1_000, "seed": economy["seed"]})
    runs["market"] = trust + warranty.map({False: "", True: " and warranty"})
    labels = {"cost": "Cost of a good answer (thousands of gwei)", "effort": "Sellers' effort"}
    labels |= {"welfare": "Welfare of a request (thousands of gwei)", "no trust and warranty": "warranty alone"}
    requests = economy["buyers"] * economy["rounds"]
    for name, values in (
        ("effort", 100 * economy["effort"]),
        ("welfare", economy["welfare"] / requests / GWEI / 1_000),
    ):
        how, whole = "Simulated, with sellers that learn.", 100 if name == "effort" else None
        yield name, chart(runs.assign(**{name: values}), "cost", name, "market", whole, labels, how)


def tables(rows: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """By title. Each cell is a mean over the seeds, with its 95% interval."""
    rows = rows.assign(**{name: rows[name] / _FEE for name in _MONEY})
    shares, whole, tenths = (partial(with_margin, digits=digits) for digits in (3, 0, 1))
    waits: dict[str, Any] = {"bad_share": shares, "newcomer_wait": tenths}

    def means(part: str, by: list[str], figures: dict[str, Any] | None = None) -> pd.DataFrame:
        return rows[rows["part"] == part].groupby(by, sort=False).agg(figures or {"bad_share": shares})

    found = {
        "The worst cases": worst_cases(rows).groupby(["model", "friends", "part", "attack"]).agg({"bad_share": shares}),
        "Each search": means("best response", ["model", "friends", "runs", "restart"]),
        "Aimed attacks": means("aimed", ["attack", "model", "friends"]).unstack([1, 2]),
        "Personal": means("league", ["model", "friends", "attack"], waits).loc["personal"],
        "The ablation, with no friends": means("ablation", ["model", "attack"], waits).unstack(),
        "Ten cheats in a topic": means("ten cheats", ["model", "friends", "attack"]),
        "Stakes, in fees": means("stakes", ["attack", "stake", "model"], waits | dict.fromkeys(_MONEY[:3], whole)),
        "Routers, in fees": means("routes", ["network", "strategy"], {"bad_share": shares, "surplus": whole}),
    }
    return {f"{title} (simulated)": pd.DataFrame(table) for title, table in found.items()}


def replay_otc(path: Path) -> dict[str, pd.DataFrame]:
    """The file has no header, and ratings from -10 to 10."""
    try:
        ratings = pd.read_csv(io.BytesIO(read_file(path)), names=["rater", "subject", "stars", "time"])
    except ValueError as error:
        raise InputError(f"{path} is not a CSV file of rater, rated, rating and time: {error}") from None
    models: dict[str, Any] = {"own": "own", "beta, no ageing": Beta(math.inf), "beta": "beta", "travos": "travos"}
    models |= {"eigentrust": "eigentrust", "personal": "personal"} | _ABLATIONS
    found = {name: replay(ratings, model, stars=_stars) for name, model in models.items()}
    return {"The replay of Bitcoin OTC (measured)": pd.DataFrame(found.values(), index=list(found)).round(3)}


def _stars(rating: float) -> int:
    return 1 if rating < -4 else 2 if rating < 0 else 5 if rating > 4 else 4
