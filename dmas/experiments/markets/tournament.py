"""A tournament: students' buyers, sellers and attacks, each in one file, meet each other in small markets."""

import hashlib
import itertools
import mmap
import re
import symtable
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import Any, NamedTuple

import pandas as pd

from dmas.experiments.intervals import interval
from dmas.experiments.markets.attacks import Attacker
from dmas.experiments.markets.sellers import Stall
from dmas.experiments.markets.trading import market, player
from dmas.experiments.study import study
from dmas.experiments.tables import as_csv
from dmas.paths import read_file, write_file
from dmas.protocol.errors import InputError
from dmas.protocol.limits import GWEI

_ROLES = {"buyer": ("model", "choose", "strategy"), "seller": ("seller",), "attack": ("attack",)}
_SCORES = {
    "buyer": "Buyers, by the value of a request's answer less its fees and gas",
    "seller": "Sellers, by the profit of a stall in a round",
    "attack": "Attacks, by what a request loses in fees, gas and the value of bad answers",
    "none": "Files with no role",
}
_ABOUT = "<p>Scores are simulated, in gwei, with a 95% interval over the seeds. A name in brackets is a baseline.</p>"
_STYLE = "<style>body {font-family: sans-serif} td, th {padding: 0.2em 1em; text-align: right}</style>"
_MARKET: dict[str, Any] = {"buyers": 30, "topics": 6, "fakes": 36, "rounds": 20, "value": 3 * 10**15, "routers": 5}
_SELLERS_MARKET: dict[str, Any] = _MARKET | {"routers": 0, "sellers": 4, "bad": 0, "rounds": 60, "cost": 5 * 10**14}
_OPPOSING = {"buyer": "attack", "seller": "seller", "attack": "buyer"}


class Entry(NamedTuple):
    """One role of one file."""

    name: str
    role: str
    source: bytes

    def load(self) -> dict[str, Any]:
        """Run the file, and give what it defines for this role."""
        module = sys.modules[f"entry {self.name}"] = ModuleType(f"entry {self.name}")
        exec(compile(self.source, f"{self.name}.py", "exec"), vars(module))  # noqa: S102 (running entries is the job)
        return {name: vars(module)[name] for name in _ROLES.get(self.role, ()) if name in vars(module)}


_BASELINES = [  # an entry's trial is against the first one of the opposing role
    *(Entry(f"({name})", "attack", f"attack = {name!r}".encode()) for name in ("betrayal", "smear and run", "shill")),
    *(Entry(f"({name})", "buyer", f"model = {name!r}".encode()) for name in ("personal", "own", "beta")),
    Entry("(steady)", "seller", b"def seller(stall): pass"),
    Entry("(learner)", "seller", b"seller = 'learner'"),
]


@dataclass(frozen=True, repr=False)
class Tournament:
    """`leaderboard` has a row for each role of each entry. `matches` has a row for each side of each match."""

    leaderboard: pd.DataFrame
    matches: pd.DataFrame

    def __repr__(self) -> str:
        return self.leaderboard.to_string(index=False, na_rep="", float_format="{:,.0f}".format)

    def feedback(self, entry: str) -> str:
        """How an entry did against each opponent, and why it forfeited."""
        own = self.matches[self.matches["entry"] == entry]
        table = own.groupby(["role", "opponent"])["score"].mean().round().dropna()
        scores = [f"Mean scores in gwei:\n{table.to_string()}"] if len(table) else []
        forfeits = own[own["error"] != ""].drop_duplicates(["role", "error"])
        errors = [f"As {row.role}, it forfeited against {row.opponent}: {row.error}" for row in forfeits.itertuples()]
        return "\n\n".join([entry, *errors, *scores]) + "\n"


async def tournament(
    entries: str | Path,
    *,
    out: str | Path | None = None,
    seed: int = 0,
    repeats: int = 3,
    timeout: float = 30,
    check: bool = False,
    workers: int | None = None,
) -> Tournament:
    """Rank the Python files of the folder `entries`. They run with your rights, so read them first: it is no sandbox.

    A file defines any of `model`, `choose` and `strategy` (a buyer), `seller`, or `attack`. Every buyer meets every
    attack, and every seller every other, on `repeats` seeds. One that raises, or takes more than `timeout` seconds,
    forfeits that match. Each first plays a trial against a baseline, and one that fails it takes no further part.
    `check` plays only the trials, and `entries` may then be one file. `out` gets the results, and lets it resume.
    """
    if not isinstance(repeats, int) or repeats < 1:
        raise InputError(f"repeats is a whole number of 1 or more, not {repeats!r}")
    entered, seeds = list(_read(Path(entries))), range(seed * repeats, (seed + 1) * repeats)
    with TemporaryDirectory(prefix="dmas-tournament-") as scratch:
        folder = Path(out or scratch).resolve()
        if folder.exists() and any(folder.iterdir()) and not (folder / "turns").is_dir():
            raise InputError(f"{out} has files that no tournament wrote; choose a new or empty folder")
        (folder / "turns").mkdir(parents=True, exist_ok=True)
        options: dict[str, Any] = {"timeout": timeout, "workers": workers}
        first = {_OPPOSING[each.role]: each for each in reversed(_BASELINES)}
        trials = [(each, first.get(each.role, first["buyer"])) for each in entered]
        matches = (await _play(trials, seeds[:1], folder / "trials", options)).iloc[::2]
        failed = matches[matches["error"] != ""]
        if not check:
            out_of_it = set(zip(failed["entry"], failed["role"], strict=True))
            field = [each for each in entered + _BASELINES if each[:2] not in out_of_it]
            pairs = [(a, b) for a, b in itertools.combinations(field, 2) if _OPPOSING[a.role] == b.role]
            matches = pd.concat([failed, await _play(pairs, seeds, folder / "matches", options)], ignore_index=True)
    done = Tournament(_leaderboard(matches), matches)
    if out:
        _publish(done, folder, {each.name for each in entered})
    return done


def _read(path: Path) -> Iterator[Entry]:
    """Roles are read from a file's names, without running it."""
    files = [path] if path.is_file() else sorted(file for file in path.glob("*.py") if not file.name.startswith("."))
    if not files:
        raise InputError(f"{path} is not a folder with .py files; `dmas tournament DIR --start` writes some")
    for file in files:
        source = read_file(file)
        try:
            symbols = symtable.symtable(source, file.name, "exec").get_symbols()  # type: ignore[arg-type]
        except (SyntaxError, ValueError):  # its trial will say so
            symbols = []
        defined = {symbol.get_name() for symbol in symbols if symbol.is_local()}
        roles = [role for role, names in _ROLES.items() if defined.intersection(names)]
        yield from (Entry(file.stem, role, source) for role in roles or ["none"])


async def _play(pairs: list[tuple[Entry, Entry]], seeds: range, folder: Path, options: dict[str, Any]) -> pd.DataFrame:
    """Two rows for each match, with a score or else an error for the side that forfeited."""
    named, turns = {f"{a.name} as {a.role} against {b.name}": (a, b) for a, b in pairs}, str(folder.with_name("turns"))
    done = await study(_match, {"pair": named, "turns": turns, "seed": seeds}, out=folder, **options)
    scores = {(row["pair"], row["seed"]): (row["first"], row["second"]) for row in done.rows.to_dict("records")}
    errors = {(each.values["pair"], each.values["seed"]): each for each in done.failures}
    rows = []
    for (name, pair), seed in itertools.product(named.items(), seeds):
        failure = errors.get((name, seed))
        blamed = failure and (0 if folder.name == "trials" else read_file(_turn(turns, pair, seed))[0])
        for side, entry in enumerate(pair):
            score = None if failure else scores[name, seed][side]
            error = _told(failure, entry) if side == blamed else ""
            rows.append((entry.name, entry.role, pair[1 - side].name, seed, score, error))
    return pd.DataFrame(rows, columns=["entry", "role", "opponent", "seed", "score", "error"]).astype({"score": float})


def _told(failure: Any, entry: Entry) -> str:
    """The error, with the last line of the entry that led to it."""
    lines = re.findall(rf'File "{re.escape(entry.name)}\.py", (line \d+)', failure.traceback)
    return f"{failure.error} ({lines[-1]})" if lines else str(failure.error)


def _turn(turns: str, pair: tuple[Entry, Entry], seed: int) -> Path:
    """A file of one byte, which says whose code a match is running. It outlives a process that is killed."""
    return Path(turns, hashlib.sha256(repr((pair, seed)).encode()).hexdigest()[:16])


async def _match(pair: tuple[Entry, Entry], turns: str, seed: int) -> dict[str, float]:
    """Both sides' scores, in gwei."""
    with _turn(turns, pair, seed).open("w+b") as file:
        file.truncate(1)
        turn = mmap.mmap(file.fileno(), 1)
    parts = []
    for turn[0], entry in enumerate(pair):
        if not (part := entry.load()):
            raise InputError("an entry defines model, choose, strategy, seller or attack, and this one has none")
        parts.append({"attack": player("attack", part["attack"])} if entry.role == "attack" else part)
    scores = await (_sellers if pair[0].role == "seller" else _buyer_and_attack)(parts, turn, seed)
    return dict(zip(("first", "second"), (wei / GWEI for wei in scores), strict=True))


async def _sellers(parts: list[dict[str, Any]], turn: mmap.mmap, seed: int) -> list[float]:
    """Each side has two of a topic's four stalls."""
    stalls: dict[str, tuple[int, Any]] = {}

    def seller(stall: Stall) -> None:
        turn[0] = side = stall.number % 2
        if stall.name not in stalls:
            stalls[stall.name] = side, player("seller", parts[side]["seller"])
        stalls[stall.name][1](stall)

    found = await market("personal", "alone", seed, seller=seller, **_SELLERS_MARKET)
    profits = ([found.agents["profit"][name] for name, (own, _) in stalls.items() if own == side] for side in (0, 1))
    return [sum(each) / len(each) / len(found.rounds) for each in profits]


async def _buyer_and_attack(parts: list[dict[str, Any]], turn: mmap.mmap, seed: int) -> list[float]:
    """The market puts no bound on an attack, so this does."""
    side, lured = int("attack" in parts[1]), set[str]()

    def attack(attacker: Attacker) -> None:
        turn[0] = side
        parts[side]["attack"](attacker)
        moves, most = attacker._moves, _MARKET["fakes"] * 2
        lured.update(set(attacker.buyers).intersection(follower for follower, _ in moves.lured))
        if max(len(moves.ratings), len(moves.renamed), len(moves.lured)) > most:
            raise InputError(f"an attack rates, renames or lures at most {most} times a round")
        if 5 * len(lured) > len(attacker.buyers):
            raise InputError("an attack lures at most a fifth of the buyers")
        turn[0] = 1 - side

    turn[0] = 1 - side
    found = await market(attack=attack, seed=seed, **parts[1 - side], **_MARKET)
    surplus = found["surplus"] / _MARKET["buyers"] / _MARKET["rounds"]
    return [_MARKET["value"] - surplus if place == side else surplus for place in (0, 1)]


def _leaderboard(matches: pd.DataFrame) -> pd.DataFrame:
    """A forfeit counts as the worst score that anyone made against that opponent, and a win by forfeit as the best."""
    forfeits, against = matches["error"] != "", matches.groupby(["role", "opponent"])["score"]
    scores = matches["score"].fillna(against.transform("min").where(forfeits, against.transform("max")))
    rows = []
    for (entry, role), own in matches.assign(counted=scores, forfeits=forfeits).groupby(["entry", "role"]):
        seeds = own.groupby("seed")["counted" if own["score"].notna().any() else "score"].mean()
        rows.append((entry, role, seeds.mean(), *interval(seeds), own["forfeits"].sum()))
    table = pd.DataFrame(rows, columns=["entry", "role", "score", "low", "high", "forfeits"]).round()
    return table.sort_values(["role", "score"], ascending=[True, False], ignore_index=True)


def _publish(done: Tournament, folder: Path, names: set[str]) -> None:
    write_file(folder / "leaderboard.csv", as_csv(done.leaderboard))
    page = ['<!doctype html><meta charset="utf-8"><title>Tournament</title><h1>Tournament</h1>', _STYLE, _ABOUT]
    for role, table in done.leaderboard.groupby("role"):
        cells = table.drop(columns="role").to_html(index=False, na_rep="", float_format="{:,.0f}".format, border=0)
        page.append(f"<h2>{_SCORES[str(role)]}</h2>{cells}")
    write_file(folder / "index.html", "\n".join(page).encode(errors="replace"))
    (folder / "feedback").mkdir(exist_ok=True)
    for name in names:
        write_file(folder / "feedback" / f"{name}.txt", done.feedback(name).encode(errors="replace"))
