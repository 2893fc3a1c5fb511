"""The market's two engines against each other, the market with routers and at ten times the size, and a tournament."""

import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from dmas.experiments.markets.outcome import Market
from dmas.experiments.markets.tournament import tournament
from dmas.experiments.markets.trading import market
from dmas.experiments.run import heap_set_aside
from dmas.paths import DATA

from .figure import Figure, Samples, Scale

_REFERENCE = {"buyers": 100, "topics": 20, "fakes": 120, "rounds": 40}
_TINY = {"buyers": 4, "topics": 1, "fakes": 1, "rounds": 2}
_FAULTY = {
    "raises": "def choose(offers):\n    return 1 / 0\n",
    "loops": "def attack(attacker):\n    while True:\n        pass\n",
    "will_not_import": "import no_such_module\nseller = 'learner'\n",
}


async def accounts_against_evm(scale: Scale) -> list[Figure]:
    """The EVM's run takes minutes, so it is made once, whatever the repeats."""
    size = scale.size(_REFERENCE, tiny=_TINY)
    quick = [await _timed(**size) for _ in range(scale.repeats)]
    (accounts, _), (evm, seconds) = quick[0], await _timed(engine="evm", **size)
    bought = [found.purchases[["round", "buyer", "seller", "good", "stars"]] for found in (accounts, evm)]
    alike = Samples("purchases that the engines made alike", [float((bought[0] == bought[1]).all(axis=1).sum())])
    charged, used = Samples("charged by the accounts", [accounts["gas"]]), Samples("used on the EVM", [evm["gas"]])
    return [
        Figure(alike, Samples("all of them", [len(bought[1])]), "purchases", at_least=1),
        Figure(charged, used, "gas", at_least=0.98, at_most=1.02),
        Figure(Samples("the EVM", [seconds]), Samples("the accounts", [took for _, took in quick]), "s", at_least=50),
    ]


async def ten_times_the_size(scale: Scale) -> list[Figure]:
    """Buyers, sellers and fakes all grow, and so do the ratings."""
    size, seeds = scale.size(_REFERENCE, tiny=_TINY), range(scale.repeats)
    larger = {name: 10 * count for name, count in size.items()} | {"rounds": size["rounds"]}
    small = [(await _timed(seed=seed, **size))[1] for seed in seeds]
    large = [(await _timed(seed=seed, **larger))[1] for seed in seeds]
    routed = [(await _timed(seed=seed, routers=8, **size))[1] for seed in seeds]
    reference = Samples("the reference market", small)
    return [
        Figure(Samples("ten times the market", large), reference, "s", at_most=15),
        Figure(Samples("the market with 8 routers", routed), reference, "s", at_most=5),
    ]


async def thirty_entries(scale: Scale) -> list[Figure]:
    """Nine copies of each starter entry, and three faulty ones. It takes minutes, so it is played once."""
    starters = {file.stem: file.read_text() for file in (DATA / "trust" / "entries").glob("*.py")}
    entries = _FAULTY | {f"{name}_{copy}": source for name, source in starters.items() for copy in range(9)}
    played = scale.size(entries, tiny={"raises": _FAULTY["raises"]})
    with TemporaryDirectory() as folder:
        for name, source in played.items():
            Path(folder, f"{name}.py").write_text(source)
        started = time.perf_counter()
        done = await tournament(folder, workers=2, check=played is not entries)
    took, forfeited = time.perf_counter() - started, done.leaderboard.query("forfeits > 0")
    faulty = Samples("faulty ones", [len(_FAULTY.keys() & played)])
    return [
        Figure(Samples("a tournament on two cores", [took]), Samples("ten minutes", [600]), "s", at_most=1),
        Figure(Samples("entries that forfeited", [len(forfeited)]), faulty, "entries", at_least=1, at_most=1),
    ]


async def _timed(**setting: Any) -> tuple[Market, float]:
    with heap_set_aside():
        started = time.perf_counter()
        return await market("personal", "slander", **setting), time.perf_counter() - started
