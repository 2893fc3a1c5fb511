"""`Personal`, the recommended model. docs/trust.md gives its rules in words, and its limits."""

import math
from bisect import bisect, bisect_left, insort
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import repeat
from operator import attrgetter, mul

from dmas.protocol.errors import InputError
from dmas.trust.model import ANYBODY, DAY, NEUTRAL_STARS, Rating, WeightedMean, Word

PARTS = ("prior", "crowd", "proven", "fading", "bad news", "rationing", "newcomers")

# Weights, in units of the prior's. The viewer's own praise has 1, and so has a stranger at most.
_FRIEND = 100.0
_STRANGERS = 0.3  # the bound on all strangers together: too little to get a seller cut off
_ON_A_TRIED_SELLER = 10.0  # their bound once it has served the viewer well, so that they can warn of an exit
_CROWD = 0.0005  # the bound on the weight that strangers have without earning it
_OWN_WARNING = 2.0  # each earlier own rating has half the weight of the next
_HANDED_ON = 0.8  # of a friend's weight, to all whom it follows together
_DEPTH = 3
_KEPT = 0.1  # the part of its weight that a rater keeps after being wrong, and every stranger after a bad deal

_BAD_NEWS = 200.0  # a warning counts this many times as much as praise
_RATION = 90 * DAY  # a rater's nth warning in this time has 1/n² of the strength
_UNTRIED = 3  # a rater's warnings are divided by 1 + this / (1 + the praise that it gave in that time)
_FADING = 14 * DAY  # a rating of this age has a quarter of its strength
_YOUTH = 4 * DAY  # a name of this age has lost half of the suspicion that a new one meets
_LATEST = 0.6  # the part of `burnt` that the latest deal decides
_WARY = 0.005  # a bad deal keeps `burnt` above this for five more deals
_STREAK = 12  # after so many good deals in a row, the viewer tries a new name

_TIME, _ORDER = attrgetter("time"), attrgetter("time", "stars", "subject", "rater")

_Side = tuple[list[str], list[float], float]  # those who praise a subject or warn of it, their strengths, and the sum


@dataclass(slots=True)
class _Said:
    """A rating. Its `strength` depends on its rater's other ratings."""

    time: float
    rater: str
    subject: str
    stars: int
    strength: float = 0


@dataclass
class _View:
    """What a viewer's first `taken` deals have taught it."""

    circle: dict[str, float]  # its friends and theirs, with the weights that they start with
    friends: dict[str, float]  # their weights now
    strangers: dict[str, float] = field(default_factory=dict)  # the weights that all others have earned
    own: dict[str, list[_Said]] = field(default_factory=dict)  # its deals, by subject
    taken: int = 0
    burnt: float = 0  # the recent share of its deals that were bad
    streak: int = 0  # its good deals since the last bad one


class Personal(WeightedMean):
    """Weighs each rater by how its ratings turned out in the viewer's own deals. Friends start with a high weight.

    The order in which ratings are observed does not matter, and one that is observed twice counts once. `without` names
    parts to leave out, for an ablation: "prior", "crowd", "proven", "fading", "bad news", "rationing" or "newcomers".
    """

    def __init__(self, *, without: Iterable[str] = ()) -> None:
        super().__init__()
        self.without = (without,) if isinstance(without, str) else tuple(without)
        if unknown := [part for part in self.without if part not in PARTS]:
            raise InputError(f"Personal has no part {unknown[0]!r}; it has {', '.join(map(repr, PARTS))}")
        self._fading = math.inf if "fading" in self.without else _FADING
        self._bad_news = 1 if "bad news" in self.without else _BAD_NEWS
        self._crowd = 0 if "crowd" in self.without else _CROWD
        self._heard: set[Rating] = set()
        self._given: dict[str, list[_Said]] = {}  # by rater, in order of time
        self._warned: dict[str, list[float]] = {}  # the times of each rater's warnings, in order
        self._received: dict[str, list[_Said]] = {}  # by subject, in order of time
        self._latest: dict[str, dict[str, _Said]] = {}  # by subject and rater

        # All the rest is worked out when it is needed.
        self._views: dict[str, _View] = {}
        self._unweighed: dict[str, float] = {}  # by rater, the time from which its ratings' strengths are out of date
        self._sides: dict[str, dict[bool, _Side]] = {}  # by subject, as of `_now`
        self._newest = self._used = self._now = -math.inf  # `_used` is the newest rating's time at the last score

    def follow(self, viewer: str, others: Iterable[str]) -> None:
        """Add to those whom `viewer` trusts to begin with."""
        super().follow(viewer, others)
        self._views.clear()

    def _learn(self, rating: Rating) -> None:
        if rating in self._heard:
            return
        self._heard.add(rating)
        rater, subject, time = rating.rater, rating.subject, rating.time
        said = _Said(time, rater, subject, rating.stars)
        insort(self._given.setdefault(rater, []), said, key=_ORDER)
        insort(self._received.setdefault(subject, []), said, key=_ORDER)
        if rating.stars < NEUTRAL_STARS:
            insort(self._warned.setdefault(rater, []), time)
        latest = self._latest.setdefault(subject, {})
        latest[rater] = max(said, latest.get(rater, said), key=_ORDER)
        self._unweighed[rater] = min(time, self._unweighed.get(rater, time))
        self._newest, self._now = max(time, self._newest), math.nan
        if time <= self._used:  # it came late, so lessons were drawn without it
            self._views, self._used = {}, -math.inf

    def _words(self, viewer: str, subject: str, now: float, named: bool) -> list[Word]:
        view = self._view(viewer)
        wary, own = min(1, view.burnt / _WARY), view.own.get(subject)
        usual, suspicion = (0.5, 0) if "prior" in self.without else (0.5 - view.burnt / 15, wary / 3)
        unknown = usual * (1 - suspicion)
        if subject not in self._latest:
            is_tried = subject != ANYBODY and self._is_curious(viewer, view, now)
            return [("a newcomer's chance", "prior", 1, 1) if is_tried else ("a new name", "prior", unknown, 1)]
        if own and own[-1].stars < NEUTRAL_STARS:  # then nobody else is heard
            past = [(viewer, "own", (deal.stars - 1) / 4, _OWN_WARNING / 2**n) for n, deal in enumerate(own[:-9:-1])]
            return [("a new name", "prior", unknown, 1), *past]
        age = max(0, now - self._received[subject][0].time)
        words: list[Word] = [("a name of its age", "prior", usual * (1 - suspicion / (1 + age / _YOUTH)), 1)]
        if own:
            words.append((viewer, "own", (own[-1].stars - 1) / 4, 1))
        warned, bound = (unknown, _ON_A_TRIED_SELLER) if own else (unknown * wary, _STRANGERS)
        return words + self._others(viewer, self._sides_of(subject, now), warned, bound, named)

    def _others(self, viewer: str, sides: dict[bool, _Side], warned: float, bound: float, named: bool) -> list[Word]:
        """What friends and strangers say of one subject. A warning's opinion is `warned`; strangers share `bound`."""
        view, crowd = self._views[viewer], self._crowd / (10 + sides[True][2] + sides[False][2])
        friends: list[Word] = []
        strangers: list[Word] = []
        for praises, side in sides.items():
            opinion, stress = (1, 1) if praises else (warned, self._bad_news)
            for rater, weight in _weighed(side, view.friends, named):
                role = "friend" if rater in self._follows[viewer] else "friend's friend"
                friends.append((rater, role, opinion, stress * weight))
            if praises and view.burnt and not view.streak:  # its latest deal was bad
                continue
            who = "those who praise" if praises else "those who warn"
            strangers.append((who, "crowd", opinion, stress * crowd * side[2]))
            for rater, weight in _weighed(side, view.strangers, named):
                strangers.append((rater, "proven", opinion, stress * weight))
        part = bound / (bound + sum([word[3] for word in strangers]))
        return friends + [(who, role, opinion, part * weight) for who, role, opinion, weight in strangers]

    def _is_curious(self, viewer: str, view: _View, now: float) -> bool:
        """It explores only while things go well, so an attacker gains little by it."""
        is_due = view.streak > 0 and view.streak % _STREAK == 0 and "newcomers" not in self.without
        return is_due and now - self._given[viewer][-1].time <= DAY

    def _sides_of(self, subject: str, now: float) -> dict[bool, _Side]:
        """Each rater's latest rating, faded by its age."""
        if now != self._now:
            self._sides, self._now = {}, now
        if subject not in self._sides:
            latest, sides = self._latest[subject].values(), self._sides.setdefault(subject, {})
            for praises in (True, False):
                side = [said for said in latest if (said.stars > NEUTRAL_STARS) is praises]
                strengths = self._faded(side, now)
                sides[praises] = [said.rater for said in side], strengths, sum(strengths)
        return self._sides[subject]

    def _faded(self, ratings: Iterable[_Said], now: float) -> list[float]:
        fading = self._fading
        return [said.strength / ((worn := 1 + abs(now - said.time) / fading) * worn) for said in ratings]

    def _weigh(self, rater: str, first: float) -> None:
        """Two or four stars say half as much as one or five. A rater's ratings of one day share one voice.

        Warnings are rationed by the rater's record, so that neither many warnings nor many new names say more.
        """
        given, warned = self._given[rater], self._warned.get(rater, ())
        for said in given[bisect_left(given, first, key=_TIME) :]:
            so_far, since = bisect(given, said.time, key=_TIME), said.time - _RATION
            ration: float = so_far - bisect(given, said.time - DAY, key=_TIME)
            if said.stars < NEUTRAL_STARS:
                nth = bisect(warned, said.time) - bisect(warned, since)
                praised = so_far - bisect(given, since, key=_TIME) - nth
                ration *= nth**2 * (1 + _UNTRIED / (1 + praised))
            said.strength = abs(said.stars - NEUTRAL_STARS) / 2 / (1 if "rationing" in self.without else ration)

    def _view(self, viewer: str) -> _View:
        while self._unweighed:
            self._weigh(*self._unweighed.popitem())
        self._used, deals = self._newest, self._given.get(viewer, ())
        if (view := self._views.get(viewer)) is None:
            view = self._views[viewer] = _View(circle := self._circle(viewer), dict(circle))
        while view.taken < len(deals):
            self._test(view, deals[view.taken])
        return view

    def _test(self, view: _View, deal: _Said) -> None:
        """Hold against one deal what others said of its subject before it, and since the viewer's previous one."""
        own, received = view.own.setdefault(deal.subject, []), self._received[deal.subject]
        first = bisect_left(received, own[-1].time, key=_TIME) if own else 0
        span = received[first : bisect_left(received, deal.time, key=_TIME)]
        own.append(deal)
        view.taken += 1
        if deal.stars == NEUTRAL_STARS:
            return
        is_good, circle = deal.stars > NEUTRAL_STARS, view.circle
        view.burnt += (1 - is_good - view.burnt) * _LATEST
        view.streak = view.streak + 1 if is_good else 0
        latest = {said.rater: said for said in span if said.rater != deal.rater}
        if not is_good:  # the strangers did not prevent it, so what fakes have earned is soon spent
            view.strangers = {rater: weight * _KEPT for rater, weight in view.strangers.items()}
        for (rater, said), strength in zip(latest.items(), self._faded(latest.values(), deal.time), strict=True):
            weights, most = (view.friends, circle[rater]) if rater in circle else (view.strangers, 1)
            weight = weights.get(rater, 0.0)
            if (said.stars > NEUTRAL_STARS) is is_good:
                weights[rater] = weight + (most - weight) * strength * ("proven" not in self.without)
            elif weight and strength:  # three stars say nothing
                weights[rater] = weight * _KEPT

    def _circle(self, viewer: str) -> dict[str, float]:
        circle = reach = dict.fromkeys(sorted(self._follows.get(viewer, ())), _FRIEND)
        for _ in range(_DEPTH - 1):
            vouchers, reach = reach, {}
            for voucher, weight in vouchers.items():
                for who in sorted((followed := self._follows.get(voucher, set())) - {viewer} - circle.keys()):
                    reach.setdefault(who, weight * _HANDED_ON / len(followed))
            circle = circle | reach
        return circle


def _weighed(side: _Side, weights: dict[str, float], named: bool) -> Iterable[tuple[str, float]]:
    """Each rater of one side with its weight times its strength. Unless `named`, they are given as one."""
    if not (weights and side[0]):
        return ()
    products = map(mul, map(weights.get, side[0], repeat(0.0)), side[1])
    return zip(side[0], products, strict=True) if named else [("", sum(products))]
