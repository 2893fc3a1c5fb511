"""The first promise: a program written against a release keeps working."""

import pytest

from tests.promises import reference, snapshot
from tests.promises.surface import ATTRIBUTES, surface

RECORD = "run `python -m tests.promises.record`"


def test_nothing_that_was_promised_is_broken():
    assert snapshot.breaks(snapshot.read(), snapshot.of(surface())) == []


def test_additions_are_recorded():
    assert snapshot.read() == snapshot.of(surface()), RECORD


def test_the_reference_is_current():
    current = reference.FILE.read_text(encoding="utf-8") == reference.text(surface())
    assert current, RECORD


def test_the_listed_attributes_exist():
    found = {tuple(name.split(".")[-2:]) for name in surface()}
    assert {(owner, name) for owner, names in ATTRIBUTES.items() for name in names.split()} - found == set()


OLD = {
    "f": ["function", "(a, b=1, *, c=2, **rest)"],
    "Busy": ["class", "", "PeerError"],
    "dmas ask": ["command", ""],
    "dmas ask --top": ["value", "3"],
    "dmas ask --out": ["value", "required"],
}


@pytest.mark.parametrize(
    ("name", "entry", "problem"),
    [
        ("f", ["function", "(a=0, b=1, c=2, *more, d=3, **rest)"], None),
        ("g", ["function", "(a)"], None),
        ("Busy", ["class", "(why)", "Later", "PeerError"], None),
        ("dmas ask --out", ["value", "here"], None),
        ("dmas ask --json", ["flag", ""], None),
        ("dmas new --out", ["value", "required"], None),
        ("f", None, "removed"),
        ("f", ["async function", "(a, b=1, *, c=2, **rest)"], "was function"),
        ("f", ["function", "(a, *, b=1, c=2, **rest)"], "positional"),
        ("f", ["function", "(a, z=0, b=1, *, c=2, **rest)"], "positional"),
        ("f", ["function", "(a, b=1, **rest)"], "c was removed"),
        ("f", ["function", "(a, b=1, *, c=2)"], "no longer takes **"),
        ("f", ["function", "(a, b=1, *, c, **rest)"], "default of c"),
        ("f", ["function", "(a, b=5, *, c=2, **rest)"], "default of b"),
        ("f", ["function", "(a, b=1, *, c=2, d, **rest)"], "d is new and required"),
        ("Busy", ["class", "", "InputError"], "no longer a PeerError"),
        ("dmas ask --top", ["flag", "3"], "was value"),
        ("dmas ask --top", ["value", "required"], "was 3"),
        ("dmas ask --key", ["value", "required"], "new and required"),
    ],
)
def test_what_counts_as_a_break(name, entry, problem):
    found = snapshot.breaks(OLD, OLD | {name: entry})
    assert [problem in each for each in found] == ([True] if problem else [])
