"""Scenario files."""

import sys

import pytest

from dmas import paths
from dmas.experiments.scenario import read_scenario
from dmas.protocol.errors import InputError


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "mine.yml").write_bytes(text.encode(encoding))
        return read_scenario(tmp_path / "mine.yml")

    return read


def test_the_scenarios_without_stored_rows_expand():
    assert [len(read_scenario(paths.DATA / f"{name}.yml").jobs) for name in ("smoke", "strategies")] == [8, 36]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_every_point_gets_the_same_seeds_and_no_run_comes_twice(read, encoding):
    text = "repeats: 2\r\nparameters: {seed: 010}\r\ngrid:\r\n- {proxies: [1, 2]}\r\n- {proxies: 2, bypass: no}\r\n"
    runs = [(job.parameters.proxies, job.parameters.seed) for job in read(text, encoding).jobs]
    assert runs == [(1, 10), (2, 10), (1, 11), (2, 11)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("repeat: 2", "did you mean 'repeats'"),
        ("proxies: [1, 2]", "under `parameters` or `grid`"),
        ("grid: {setlement: [paper]}", "did you mean 'settlement'"),
        ("grid: {proxies: [1, many]}", "proxies cannot be 'many'"),
        ("grid: {proxies: []}", "proxies cannot be .*at least 1 item"),
        ("grid: [1, 2]", "gives each parameter its values"),
        ("parameters: {proxies: [1, 2]}", "parameters.proxies cannot be"),
        ("parameters: {strategy: dsf}", "no strategy 'dsf'"),
        ("parameters: {selector: 'nowhere:pick'}", "cannot import.*your own modules are looked for beside it"),
        ("grid:\n  proxies: 1, 2", "proxies cannot be '1, 2'"),
        ("parameters: {world: missing.csv}", "missing.csv"),
        ("parameters: {world: 1}", "from 2 to"),
        ("parameters: {censoring: 5}", "4 routers"),
        ("parameters: {selector: reputation}", "cannot affect a run"),
        ("parameters: {open_channels: no}", "open_channels cannot affect a run: it needs settlement: channel"),
        ("grid: {block_time: [1, 2], settlement: none}", "block_time cannot affect"),
        ("parameters: {gas_limit: 10000000, block_time: 0}", "gas_limit cannot affect"),
        ("parameters: {model_seconds: 0, model_sigma: 1}", "model_sigma cannot affect"),
        ("parameters: {model_seconds: 0, slots: 1}", "slots cannot affect"),
        ("grid: {bypass: [no, yes]}", "bypass cannot affect"),
        ("parameters: {failing: 0.01}", "0.01 of 32 agents is none"),
        ("parameters: {chain: anvil}", "clock=real"),
        ("grid:\n  proxies: [1]\n  proxies: [2]", "line 3 gives 'proxies' a second time"),
        ("grid: {seed: [0, 1]}\nrepeats: 2", "repeats already vary the seed"),
        ("repeats: 9000\ngrid: {proxies: [1, 2]}", "18,000 runs"),
        ("files: [../other.py]", "scenario's folder"),
        ("notebook: mine.yml", "not a notebook"),
        ("version: 2", "version cannot be '2'"),
        ("grid: {proxies: [1", "not valid YAML"),
        ("", "holds the keys"),
        ("[" * 5_000, "not valid YAML"),
    ],
    ids=lambda value: value[:24],
)
def test_a_bad_file_is_refused_with_its_cause(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_a_section_that_holds_only_comments_is_empty(read):
    assert [job.parameters.proxies for job in read("parameters:\n  # seed: 1\ngrid: {proxies: 2}").jobs] == [2]


def test_a_run_changes_with_the_files_that_it_uses(read, tmp_path):
    def key(module, agents):
        (tmp_path / "keyed_strategy.py").write_text(f"from dmas import {module} as walk\n")
        (tmp_path / "agents.csv").write_text(f"name,description\n{agents},Answers\n")
        [job] = read("parameters: {strategy: 'keyed_strategy:walk', world: agents.csv}").jobs
        assert set(job.files) == {"keyed_strategy.py", "agents.csv"}
        return job.key

    assert key("dfs", "a") == key("dfs", "a")
    assert len({key("dfs", "a"), key("bfs", "a"), key("dfs", "b")}) == 3


def test_a_no_break_space_is_a_space(read):
    assert [job.parameters.proxies for job in read("version:\xa01\ngrid:\n\xa0\xa0proxies: [1, 2]").jobs] == [1, 2]


def test_a_catalogues_handlers_go_to_the_workers_with_it(read, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "town").mkdir()
    (tmp_path / "town/agents.csv").write_text("name,description,handler\na,x,baker:f\nb,y,miller:f\nc,z,os:fspath")
    for module in ("town/baker.py", "miller.py"):
        (tmp_path / module).write_text("def f(request): return 'bread'")
    [job] = read("parameters: {world: town/agents.csv}").jobs
    assert job.files.keys() == {"town/agents.csv", "town/baker.py", "miller.py"}
