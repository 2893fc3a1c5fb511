"""Intervals, and a study's figure and comparison, from rows whose truth is known."""

import itertools
import math
from xml.dom import minidom

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from dmas import Study
from dmas.experiments.intervals import difference, interval, method

# How to draw a run's value, its true mean, and the whole if it is a share.
KINDS = {
    "lognormal cost": (lambda rng, n: rng.lognormal(0, 1, n), math.exp(0.5), None),
    "exponential cost": (lambda rng, n: rng.exponential(1, n), 1, None),
    "agents asked": (lambda rng, n: rng.geometric(0.2, n), 5, None),
    "cost that is mostly 0": (lambda rng, n: rng.exponential(1, n) * (rng.random(n) < 0.3), 0.3, None),
    "share of 4 requests": (lambda rng, n: rng.binomial(4, 0.9, n) / 4, 0.9, 1),
    "skewed share": (lambda rng, n: rng.beta(1, 6, n), 1 / 7, 1),
}


def coverage(kind, runs, trials, paired=False):
    draw, mean, whole = KINDS[kind]
    rng = np.random.default_rng(1)
    if paired:  # against a condition that has half of it
        found = [difference(draw(rng, runs) - draw(rng, runs) / 2, whole) for _ in range(trials)]
        return np.mean([one["low"] <= mean / 2 <= one["high"] for one in found])
    return np.mean([low <= mean <= high for low, high in (interval(draw(rng, runs), whole) for _ in range(trials))])


@pytest.mark.full
@pytest.mark.parametrize("paired", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_at_20_seeds_they_cover_the_true_mean(kind, paired):
    assert coverage(kind, 20, 2_000, paired) >= 0.93


@pytest.mark.parametrize("runs", [5, 20])
def test_those_of_hits_and_misses_cover_every_true_share(runs):
    ends = np.array([interval([1] * hits + [0] * (runs - hits), 1) for hits in range(runs + 1)])
    for share in np.linspace(0.01, 0.99, 99):
        covered = (ends[:, 0] <= share) & (share <= ends[:, 1])
        assert stats.binom.pmf(range(runs + 1), runs, share)[covered].sum() >= 0.93


def test_a_long_tail_stretches_students_interval_and_too_few_seeds_are_said_to_be():
    costs = np.exp(stats.norm.ppf(np.linspace(0.03, 0.97, 20)))
    students = stats.ttest_1samp(costs, 0).confidence_interval()
    assert interval(costs)[0] == pytest.approx(students.low) and interval(costs)[1] > 1.2 * students.high
    assert interval([1, 2, 3]) == pytest.approx((2 - 2.484, 2 + 2.484), abs=1e-3)
    assert "too few seeds" in method([5, 20]) and "too few" not in method([20])


@settings(max_examples=30)
@given(st.lists(st.integers(0, 100), min_size=2, max_size=30))
def test_that_of_a_share_holds_its_mean_within_the_whole_and_has_a_width(shares):
    low, high = interval(shares, 100)
    assert 0 <= low <= sum(shares) / len(shares) <= high <= 100 and low < high


def test_that_of_a_share_is_wilsons():
    """For 50 successes in 100 trials it is 0.404 to 0.596; here t stands in for z."""
    assert interval([0, 1] * 50, 1) == pytest.approx((0.404, 0.596), abs=0.003)


def study_of(**ways):
    rows = pd.DataFrame({"way": way, "seed": n, "y": y} for way, ys in ways.items() for n, y in enumerate(ys))
    return Study(rows, [], {"grid": [{"way": list(ways)}], "how": ["Simulated"], "hardware": []})


def whiskers(figure):
    return [tuple(bar[:, 1]) for bars in figure.axes[0].containers for bar in bars.lines[2][0].get_segments()]


def test_a_difference_of_shares_stays_within_its_bounds_and_has_a_width():
    table = study_of(a=[False] * 3, b=[True] * 3, c=[True, True, False], d=[False] * 3).compare("y", "way")
    assert ((table["low"] >= -1) & (table["low"] < table["high"]) & (table["high"] <= 1)).all()
    assert list(table["difference"]) == pytest.approx([1, 2 / 3, 0])


def test_a_figure_and_a_comparison_agree_and_neither_hides_an_infinite_run():
    study = study_of(none=[0] * 20, some=np.arange(20) ** 3, endless=[math.inf, *[1] * 19])
    some, endless = study.compare("y", "way").itertuples()
    figure = study.plot("way", "y")
    assert whiskers(figure)[1] == pytest.approx((some.low, some.high)) and some.interval in figure.get_supxlabel()
    assert endless.difference == math.inf and math.isnan(endless.low)
    assert [text.get_text() for text in figure.axes[0].texts] == ["infinite"]


def test_a_share_that_is_the_same_in_every_run_has_a_bar():
    study = study_of(a=[True, True, True, False] * 4)
    study.rows["seed"] //= 4
    [(low, high)] = whiskers(study.plot("way", "y"))
    assert 0 < low < 75 < high < 100


def test_labels_stay_apart_distinct_and_harmless(tmp_path):
    study = study_of(**{f"a strategy with a long name \x1b[3{n}m": [n, n + 1] for n in range(5)})
    figure = study.plot("way", "y", labels={"y": "Fees (gwei)"}, columns=1)
    figure.savefig(svg := tmp_path / "figure.svg")
    assert "Fees (gwei)" in minidom.parse(str(svg)).toxml()
    boxes = [label.get_window_extent() for label in figure.axes[0].get_xticklabels()]
    assert not any(one.overlaps(other) for one, other in itertools.combinations(boxes, 2))
    study.rows["way"] = 1_000_001.0 + study.rows.index // 2
    assert study.plot("way", "y").axes[0].get_xticklabels()[1].get_text() == "1000002"
