"""The manual's code blocks and links.

Each page's blocks run from the top, with the README's `world`, `alice` and `shout` and a scripted language model. A
`console` block's output is compared, `yaml` is read as a scenario, and `text` is skipped. A block that names an address
or starts a server needs `<!-- tested: PATH -->` or `<!-- parsed: REASON -->` above it, and is then only parsed.
"""

import ast
import asyncio
import json
import re
import shlex
import subprocess
import sys
import tomllib
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml

import dmas
from dmas import paths
from dmas.cli.lab import copy_course
from dmas.clock import resolved
from dmas.experiments.scenario import read_scenario
from tests.models.conftest import endpoint  # noqa: F401  (a fixture)
from tests.network.commands import call
from tests.promises.surface import command_line

ROOT = paths.ROOT
PAGES = {page.relative_to(ROOT).as_posix(): page for page in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])}
FENCE = re.compile(r"^(?:<!-- (parsed|tested): (.+) -->\n)? *```(\w*)\n((?s:.*?))^ *```$", re.M)
SELF_CONTAINED = [["dmas", command] for command in ("ask", "doctor", "evaluate", "figures", "solve", "sweep")]


@dataclass(frozen=True)
class Block:
    mark: str
    note: str
    language: str
    code: str

    @property
    def commands(self):
        """The words of each line, with `python run.py` as the `dmas` that it stands for."""
        code = self.code.replace("\\\n", "")
        lines = re.findall(r"^\$ (.*)", code, re.M) if self.language == "console" else code.splitlines()
        lines = [re.sub(r"^python run\.py (?:--extras \S+ )?(?!test\b)", "dmas ", line) for line in lines]
        return [words for line in lines if (words := shlex.split(line, comments=True))]

    def compiled(self):
        return compile(self.code, "<the page>", "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)


def text_of(page):
    return page.read_text(encoding="utf-8")


def blocks(page):
    return [Block(*found) for found in FENCE.findall(text_of(PAGES[page]))]


def to_run(page):
    return [block for block in blocks(page) if not block.mark and block.language != "text"]


def parse(name, command, words):
    """As the real command line does, but nothing is invoked."""
    if hasattr(command, "commands"):
        assert words[0] in command.commands, f"there is no `{name} {words[0]}`"
        parse(f"{name} {words[0]}", command.commands[words[0]], words[1:])
    else:
        command.make_context(name, words)


class Reader:
    """Follows a page from the top, in a copy of the course, with the names that the README's example makes."""

    def __init__(self, capsys, **names):
        self.capsys, self.names = capsys, {"dmas": dmas, **names}

    async def follow(self, block):
        assert hasattr(self, block.language), f"give this block a language that can be run, or a mark: {block}"
        assert not re.search(r"://|\d+(\.\d+){3}", block.code), f"mark this block, which names an address: {block}"
        await getattr(self, block.language)(block)

    async def python(self, block):
        await resolved(eval(block.compiled(), self.names))  # noqa: S307  (the page is ours)

    async def sh(self, block):
        assert all(words[:2] in SELF_CONTAINED for words in block.commands), f"mark this block: {block}"
        self.capsys.readouterr()
        for words in block.commands:
            assert await call(shlex.join(words)) == 0, words
        return self.capsys.readouterr().out

    async def console(self, block):
        """Gas varies with a transaction's random bytes, so amounts are rounded to thousands."""
        shown, said = re.sub(r"^\$ .*\n", "", block.code, flags=re.M), await self.sh(block)

        def rounded(text):
            return re.sub(r"\d+(,\d{3})+", lambda amount: str(round(int(amount[0].replace(",", "")), -3)), text)

        assert rounded(shown) in rounded(said)

    async def yaml(self, block):
        """A scenario. Whatever it names in `mine.py` is there."""
        names = re.findall(r"mine:(\w+)", block.code)
        Path("mine.py").write_text("".join(f"from dmas import dfs as {name}\n" for name in names))
        Path("scenario.yml").write_text(block.code, encoding="utf-8")
        try:
            assert read_scenario("scenario.yml").jobs
        finally:
            sys.modules.pop("mine", None)


@pytest.fixture
def agreeable_model(endpoint):  # noqa: F811
    """It picks the first agent on offer, and is satisfied with any answer."""

    def script(body):
        if endpoint.form(body) == "Choice":
            return json.dumps({"agents": list(json.loads(body["messages"][-1]["content"])["agents"])[:1]})
        return '{"fulfilled": true}' if endpoint.form(body) else "An answer."

    endpoint.script = script


@pytest.mark.usefixtures("agreeable_model")
@pytest.mark.parametrize("page", [page for page in PAGES if to_run(page)])
async def test_a_pages_blocks_run(page, tmp_path, monkeypatch, capsys, world, alice, shout):
    if "dmas.llm" in "".join(block.code for block in to_run(page)):
        pytest.importorskip("autogen_ext")
    await asyncio.to_thread(copy_course, tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr("dmas.experiments.pool.cpu_count", lambda: 1)  # starting a worker takes longer than these runs
    reader = Reader(capsys, world=world, alice=alice, shout=shout, agents=[shout])
    for block in to_run(page):
        await reader.follow(block)


@pytest.mark.parametrize("page", [page for page in PAGES if any(block.mark for block in blocks(page))])
def test_a_pages_marked_blocks_parse(page):
    for block in (block for block in blocks(page) if block.mark):
        assert block.mark == "parsed" or (ROOT / block.note).is_file(), f"there is no {block.note}"
        if block.language == "python":
            block.compiled()
        for words in block.commands if block.language in ("sh", "console") else ():
            if words[0] == "dmas":
                parse("dmas", command_line(), words[1:])
            for word in words:
                if re.match(r"(tests|notebooks|locks|\.ci)/|data/[\w-]+\.", word):
                    assert (ROOT / word).exists(), f"there is no {word}"


@pytest.mark.needs("node")
def test_the_javascript_parses():
    scripts = [block.code for page in PAGES for block in blocks(page) if block.language == "js"]
    assert scripts
    for script in scripts:
        subprocess.run(["node", "--check", "--input-type=module"], input=script.encode(), check=True)


def test_no_block_is_overlooked():
    for name, page in PAGES.items():
        assert text_of(page).count("```") == 2 * len(blocks(name)), name


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", text_of(page)), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    broken = []
    for name, page in PAGES.items():
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", FENCE.sub("", text_of(page))):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{name} links to {file}#{anchor}")
    assert broken == []


def test_the_readme_lists_every_page():
    assert [page for page in PAGES if page != "README.md" and f"]({page})" not in text_of(PAGES["README.md"])] == []


def test_the_citation_and_the_wheel_are_of_this_version():
    assert yaml.safe_load(text_of(ROOT / "CITATION.cff"))["version"] == dmas.__version__
    assert tomllib.loads(text_of(ROOT / "pyproject.toml"))["project"]["version"] == dmas.__version__
