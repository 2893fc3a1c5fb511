"""TRAVOS (Teacy, Patel, Jennings and Luck, 2006)."""

import math
from collections.abc import Iterator
from functools import lru_cache

from dmas.trust.beta import UNIFORM
from dmas.trust.model import NEUTRAL_STARS, Rating, WeightedMean, Word, require_share

_BINS = 5
_UNIFORM_DEVIATION = math.sqrt(1 / 12)

_Outcomes = tuple[int, int]  # good deals and bad ones
_NONE = (0, 0)


class Travos(WeightedMean):
    """Own experience, and while that is too thin, everyone's word, discounted by how such words of theirs turned out.

    Own experience is enough once the true rate lies within `error` of its estimate with probability `confidence`.
    Deals are good or bad, so three stars count as neither. Nothing ages, and ratings are taken in the order given.
    """

    def __init__(self, error: float = 0.2, confidence: float = 0.95) -> None:
        super().__init__()
        self.error, self.confidence = require_share("error", error), require_share("confidence", confidence)
        self._deals: dict[str, dict[str, _Outcomes]] = {}  # by subject and rater
        self._followed_by: dict[str, dict[tuple[str, int], _Outcomes]] = {}  # by viewer, then witness and bin

    def _learn(self, rating: Rating) -> None:
        if rating.stars == NEUTRAL_STARS:
            return
        good = rating.stars > NEUTRAL_STARS
        raters, history = self._deals.setdefault(rating.subject, {}), self._followed_by.setdefault(rating.rater, {})
        for witness, report in raters.items():
            key = witness, _bin(report)
            history[key] = _plus(history.get(key, _NONE), good)
        raters[rating.rater] = _plus(raters.get(rating.rater, _NONE), good)

    def _words(self, viewer: str, subject: str, now: float, named: bool) -> Iterator[Word]:
        yield UNIFORM
        raters, history = self._deals.get(subject, {}), self._followed_by.get(viewer, {})
        if sum(own := raters.get(viewer, _NONE)):
            yield viewer, "own", own[0] / sum(own), sum(own)
        if _mass(own, _mean(own) - self.error, _mean(own) + self.error) < self.confidence:
            for witness, report in raters.items():
                if witness != viewer:
                    opinion, weight = _discounted(report, history.get((witness, _bin(report)), _NONE))
                    yield witness, "witness", opinion, weight


def _plus(outcomes: _Outcomes, good: bool) -> _Outcomes:
    return outcomes[0] + good, outcomes[1] + (not good)


def _mean(outcomes: _Outcomes) -> float:
    return (outcomes[0] + 1) / (sum(outcomes) + 2)


def _bin(report: _Outcomes) -> int:
    return _BINS * (report[0] + 1) // (report[0] + report[1] + 2)


@lru_cache(4_096)
def _mass(outcomes: _Outcomes, low: float, high: float) -> float:
    """The probability that the true rate is between the two."""
    from scipy.special import betainc  # slow to load

    below_low, below_high = betainc(outcomes[0] + 1, outcomes[1] + 1, [max(0, low), min(1, high)])
    return float(below_high - below_low)


@lru_cache(4_096)
def _discounted(report: _Outcomes, followed_by: _Outcomes) -> tuple[float, float]:
    """A report as an opinion and a weight, once its mean and deviation are drawn towards the uniform distribution's."""
    accuracy = _mass(followed_by, _bin(report) / _BINS, (_bin(report) + 1) / _BINS)
    mean = _mean(report)
    deviation = math.sqrt(mean * (1 - mean) / (sum(report) + 3))
    mean = 0.5 + accuracy * (mean - 0.5)
    deviation = _UNIFORM_DEVIATION + accuracy * (deviation - _UNIFORM_DEVIATION)
    size = mean * (1 - mean) / deviation**2 - 1
    good, bad = max(0, mean * size - 1), max(0, (1 - mean) * size - 1)
    return (good / (good + bad), good + bad) if good + bad else (0.5, 0)
