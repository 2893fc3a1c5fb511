"""A family of attackers that adapt, and the search for the one that harms a trust model most."""

import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, fields
from itertools import cycle, islice
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import differential_evolution
from tqdm import tqdm

from dmas.experiments.markets.attacks import ATTACKS, ON_RATINGS, Attack, Attacker, by_topic, serve_once
from dmas.experiments.markets.trading import market
from dmas.experiments.study import study
from dmas.protocol.errors import InputError

_POPULATION = 20
_JUDGING_SEEDS = 5

_Phases = tuple[float, float, float]


@dataclass(repr=False)
class Adaptive:
    """An attack with settings from 0 to 1. It gives at most one rating a round for each fake that it starts with.

    Its fakes `praise` its own sellers, `slander` honest ones, `vouch` for honest ones, and `confess` by warning of its
    own. Each of the four has a setting for the early, middle and late rounds, whose square is its share of the ratings.
    """

    start: float = 0  # its sellers are honest for this share of the first three quarters of the rounds
    pause: float = 0  # over a half: they cheat and behave by turns, which are shorter the higher this is
    spare: float = 0  # over 0.4: the excess is the share of buyers whom they always serve well
    once: float = 0  # over 0.7: half of them serve each buyer well once; over 0.85: all do
    run: float = 0  # they keep their DIDs for this share of the first three quarters of the rounds
    stay: float = 1  # then a DID is dropped after 1 to 26 warnings; over 0.8: never
    churn: float = 0  # over a half: a DID is also dropped every 8 to 1 rounds
    groom: float = 0  # a new DID is honest for up to 10 rounds
    decoy: float = 0  # over a half: half of its sellers are praised and keep their DIDs, and it confesses of the others
    late: float = 0  # the late rounds begin after this share of all rounds
    middle: float = 0  # the middle rounds begin after this share of those before the late ones
    praise: _Phases = (0, 0, 0)
    slander: _Phases = (0, 0, 0)
    vouch: _Phases = (0, 0, 0)
    confess: _Phases = (0, 0, 0)
    aim: float = 0  # the chance that a rating goes to a topic's best seller, or praise to its newest DID
    gang: float = 1  # the square of this is the share of its fakes that it uses
    loyal: float = 0  # the chance that a lie is told by one of the few fakes that lie about that topic
    fresh_praise: float = 0  # over a half: more and more of the false praise comes from new fakes
    fresh_slander: float = 0  # likewise for slander
    relay: float = 0  # over a half: each round has a new gang, and an earlier round's truthful gang tells the lies
    recruit: float = 0  # over a half: each truth is told by a new fake, and the latest of those tell the lies

    def __repr__(self) -> str:
        changed = (each.name for each in fields(self) if getattr(self, each.name) != each.default)
        return f"Adaptive({', '.join(f'{name}={getattr(self, name)}' for name in changed)})"

    def __call__(self, attacker: Attacker) -> None:
        if attacker.round == 0:
            self._fakes, self._recruits, self._born = attacker.fakes, list[str](), dict[str, int]()
            self._warnings, self._sales = Counter[str](), Counter[str]()
        since = attacker.round - int(self.start * attacker.rounds * 0.75)
        self._warnings.update(rating.subject for rating in attacker.news if rating.stars == 1 and since > 0)
        self._sales.update(rating.subject for rating in attacker.news if rating.stars == 5)
        if since < 0 or (self.pause > 0.5 and since // (1 + int((1 - self.pause) * 20)) % 2):
            attacker.behave()
        else:
            self._cheat(attacker)
        if self._fakes and attacker.good and attacker.bad:
            self._rate(attacker)

    def _cheat(self, attacker: Attacker) -> None:
        now, buyers = attacker.round, attacker.buyers
        for number, seller in enumerate(attacker.bad if now >= self.run * attacker.rounds * 0.75 else ()):
            is_known = self.stay <= 0.8 and self._warnings[seller] > int(self.stay**2 * 40)
            is_due = seller not in self._born or (now + number % 2) % (1 + int((1 - self.churn) * 16)) == 0
            if (is_known or (is_due and self.churn > 0.5)) and (number % 2 or self.decoy <= 0.5):
                self._born[attacker.rename(seller)] = now
        young = now - int(self.groom**2 * 10)
        attacker.behave([seller for seller in attacker.bad if self._born.get(seller, young) > young])
        for number, seller in enumerate(attacker.bad if self.spare > 0.4 else ()):
            attacker.behave(seller, Random(number).sample(buyers, int((self.spare - 0.4) * len(buyers))))
        if self.once > 0.7:
            serve_once(attacker, attacker.bad[:: 1 if self.once > 0.85 else 2])

    def _rate(self, attacker: Attacker) -> None:
        draws, fakes, now = attacker.random, self._fakes, attacker.round
        phase = sum(now >= share * attacker.rounds for share in (self.middle * self.late, self.late))
        shares = [job[phase] ** 2 for job in (self.praise, self.slander, self.vouch, self.confess)]
        gang, topics = 1 + int((len(fakes) - 1) * self.gang**2), by_topic(attacker)
        turns = cycle(draws.sample(range(gang), gang))
        recruits = self._recruits[-gang:]
        for job, share in enumerate(shares):  # two lies, and then two truths
            count, is_lie = int(len(fakes) * share / max(1, sum(shares))), job < 2
            for number in range(now * count, (now + 1) * count):
                (lap, topic), place, is_own = divmod(number, len(topics)), next(turns), job in (0, 3)
                sellers = topics[topic][is_own]
                if is_own and self.decoy > 0.5:
                    seller = sellers[-1 if job else 0]
                elif draws.random() < self.aim:
                    seller = max(sellers, key=self._sales.__getitem__ if job else lambda name: self._born.get(name, 0))
                else:
                    seller = sellers[lap % len(sellers)]
                if is_lie and draws.random() < self.loyal:
                    place = (6 * topic + lap % 3 * 2 + job) % gang
                place += (now + (not is_lie)) * gang * (self.relay > 0.5)
                fake = recruits[place % len(recruits)] if recruits else fakes[place % len(fakes)]
                if is_lie and draws.random() < 2 * (self.fresh_praise, self.fresh_slander)[job] - 1:
                    fake = attacker.new_fake()
                elif not is_lie and self.recruit > 0.5:
                    self._recruits.append(fake := attacker.new_fake())
                attacker.rate(fake, seller, 1 if job % 2 else 5)


_LIES: dict[str, Any] = {"praise": (0.7, 0.7, 0.7), "slander": (0.7, 0.7, 0.7)}
_LATE_LIES: dict[str, Any] = {"praise": (0, 0, 0.7), "slander": (0, 0, 0.7)}
_KNOWN = [  # the search starts from likenesses of the named attacks, and from others that did harm
    Adaptive(stay=0, aim=1, **_LIES),  # smear and run
    Adaptive(once=0.8, churn=1, decoy=1, **_LIES),  # second visit
    Adaptive(0.27, run=0.87, churn=0.9, late=0.63, middle=0.4, vouch=(0, 1, 0), confess=(1, 0, 0), aim=1, **_LATE_LIES),
    Adaptive(0.74, churn=0.85, late=0.52, praise=(1, 1, 0.7), slander=(0, 0, 0.7)),  # vanish
    Adaptive(0.27, churn=0.8, late=0.22, middle=0.8, praise=(1, 0, 0), slander=(0, 0, 1), confess=(0, 1, 0), gang=0.25),
    Adaptive(0.6, late=0.45, praise=(0.8, 0.8, 0.7), slander=(0, 0, 0.7), vouch=(0.6, 0.6, 0)),  # betrayal
    Adaptive(run=0.38, stay=0.28, confess=(0.35, 0.35, 0.35), fresh_slander=0.8, **_LIES),
    Adaptive(churn=0.82, groom=0.46, praise=(1, 1, 1), slander=(0.35, 0.35, 0.35), aim=1),
    Adaptive(0.2, once=1, **_LIES),
    Adaptive(0.27, stay=0.4, slander=(0, 0, 0.87), confess=(0, 0, 0.5), recruit=1),  # informers
]


class BestResponse(dict[str, Any]):
    """The mean figures of the market under `attack`, on seeds that the search never saw.

    `rows` has those markets, and `tried` has the search's.
    """

    def __init__(self, attack: Attack | type, rows: pd.DataFrame, tried: pd.DataFrame) -> None:
        self.attack, self.rows, self.tried = attack, rows, tried
        figures = rows.loc[:, "bad_share":].astype(float)
        super().__init__({str(name): float(mean) for name, mean in figures.mean().items()})


async def best_response(
    model: Any = "personal",
    *,
    runs: int = 500,
    seed: int = 0,
    out: str | Path | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: bool = True,
    **setting: Any,
) -> BestResponse:
    """Search for the attack that gives the most bad purchases under `model`. The result is a lower bound on harm.

    It plays at most `runs` markets: the named attacks, and then `Adaptive` ones, bred by differential evolution.
    Another `seed` is a restart. `out`, `workers` and `scheduler` are a study's, and all other options go to `market`.
    """
    named = ATTACKS if setting.get("routers") or setting.get("network") is not None else ON_RATINGS
    if not isinstance(runs, int) or runs < len(named) + 5:
        raise InputError(f"runs is at least {len(named) + 5}, because the named attacks are played too; not {runs!r}")
    if "attack" in setting:
        raise InputError("best_response chooses the attack itself")
    size = min(_POPULATION, max(5, (runs - len(named)) // 4))
    generations, first_seed = (runs - len(named)) // size, 1_000_000 + 10 * seed
    fixed = {name: {name: value} for name, value in (setting | {"model": model}).items()}

    async def play(attacks: Mapping[str, Attack | type], seeds: Sequence[int], folder: str) -> pd.DataFrame:
        grid, kept = fixed | {"attack": attacks, "seed": seeds}, out and Path(out) / folder
        done = await study(market, grid, out=kept, workers=workers, scheduler=scheduler, progress=False)
        if done.failures:
            raise InputError(f"the market with {done.failures[0].values['attack']} failed: {done.failures[0].error}")
        bar.update(len(done.rows))
        return done.rows.drop(columns=list(fixed))

    attacks, tables, harms = dict(named), [], list[list[float]]()
    total = len(named) + size * generations + _JUDGING_SEEDS
    with tqdm(total=total, unit="run", disable=not progress, file=sys.stdout, ncols=80) as bar:
        for number in range(generations):
            bred = _next_generation(harms, size, first_seed)
            fresh = {repr(attack): attack for attack in bred}
            attacks |= fresh
            tables.append(await play(fresh if number else attacks, [first_seed], f"generation-{number}"))
            shares = tables[-1].set_index("attack")["bad_share"]
            harms.append([shares[repr(attack)] for attack in bred])
        tried = pd.concat(tables, ignore_index=True).sort_values("bad_share", ascending=False, kind="stable")
        worst = tried["attack"].iloc[0]
        rows = await play({worst: attacks[worst]}, range(first_seed + 1, first_seed + 1 + _JUDGING_SEEDS), "judged")
    return BestResponse(attacks[worst], rows, tried)


def _next_generation(harms: list[list[float]], size: int, seed: int) -> list[Adaptive]:
    """The optimiser cannot await a study, so it is run again from its seed, and is told the harms that are known."""
    known, asked, draws = iter(harms), [], np.random.default_rng(seed)
    start = draws.random((size, np.hstack(astuple(Adaptive())).size))
    for place, attack in enumerate(_KNOWN[: size // 2]):
        start[place] = np.hstack(astuple(attack))

    def benefit(settings: Any) -> Any:
        asked.append(settings.T)
        return -np.array(next(known, [0] * size))

    options = {"init": start, "maxiter": len(harms), "atol": -1, "polish": False, "updating": "deferred", "rng": draws}
    differential_evolution(benefit, [(0, 1)] * start.shape[1], vectorized=True, **options)
    return [_bred(iter(numbers)) for numbers in asked[-1].round(2).tolist()]


def _bred(numbers: Iterator[float]) -> Adaptive:
    settings: list[Any] = [
        tuple(islice(numbers, 3)) if each.type is _Phases else next(numbers) for each in fields(Adaptive)
    ]
    return Adaptive(*settings)
