"""The state folder: what survives a restart, what is pruned, and what happens to a damaged file."""

import json
import os
import shutil
import sqlite3
import stat
from contextlib import closing

import pytest
from eth_account import Account

from dmas.chain.keystore import address_in, adopt, open_identity
from dmas.protocol.errors import DamagedFile, InputError, JournalInUse
from dmas.settlement.records import PurchaseRecord, Sale
from tests.deployed import new_world


@pytest.fixture
async def kept(tmp_path):
    """A world with a state folder, after one paid exchange."""
    async with await new_world(state=tmp_path) as world:
        shout = await world.add_service("shout", lambda request: request.text.upper(), fee=1_000)
        await (await world.add_proxy("alice")).ask(shout, "a private question")
        yield world


def stop(world, name):
    agent = world[name]
    world.agents.remove(agent)
    agent.journal.close()
    return agent


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.stat().st_size}


async def test_identity_and_conversation_survive_a_restart(kept):
    before = stop(kept, "alice")
    alice = await kept.add_proxy("alice")
    recall = await kept.add_service("shout", lambda request: request.context[-1].answer)
    assert alice.did == before.did
    assert (await alice.ask(recall, "what did it say?")).text == "A PRIVATE QUESTION"


async def test_a_service_agent_keeps_no_text_in_the_clear(kept, tmp_path):
    stop(kept, "shout")
    stored = b"".join(contents(tmp_path / "services").values()).lower()
    assert b"private question" not in stored and b"private question".hex().encode() not in stored


async def test_expired_entries_and_envelopes_are_pruned_and_no_sooner(kept, tmp_path):
    shout, alice = kept["shout"], kept["alice"]

    async def left_after(seconds):
        await kept.chain.skip(seconds)
        assert not await shout.upkeep() + await alice.upkeep()
        entries = shout.journal.entries("sale", Sale), alice.journal.entries("purchase", PurchaseRecord)
        return [*map(len, entries), len(list(tmp_path.glob("services/*/envelopes/*")))]

    assert await left_after(kept.limits.retention) == [1, 1, 1]
    assert await left_after(kept.limits.lifetime + 60) == [0, 0, 0]
    assert len(alice.conversation) == 1 and await shout.withdraw() == 1_000


@pytest.mark.skipif(os.name == "nt", reason="POSIX permissions")
async def test_keys_and_journals_are_for_their_owner_alone(kept, tmp_path):
    homes = list(tmp_path.glob("*/*"))
    files = [path for home in homes for path in home.iterdir() if path.is_file()]
    assert {stat.S_IMODE(home.stat().st_mode) for home in homes} == {0o700}
    assert {stat.S_IMODE(path.stat().st_mode) for path in files} == {0o600}


async def test_an_agent_runs_once_at_a_time(kept):
    kept.agents.remove(alice := kept["alice"])  # as if she ran in another process
    with pytest.raises(JournalInUse):
        await kept.add_proxy("alice")
    kept.agents.append(alice)


def run_sql(statement):
    def damage(path):
        with closing(sqlite3.connect(path)) as db, db:
            db.execute(statement)

    return damage


def rewrite(change):
    return lambda path: path.write_bytes(change(path.read_bytes()))


DAMAGES = [
    ("journal-*.sqlite", rewrite(lambda data: b"not a database" * 100)),
    ("journal-*.sqlite", rewrite(lambda data: data[: len(data) // 2])),
    ("journal-*.sqlite", rewrite(lambda data: data[:4096] + b"\xff" * (len(data) - 4096))),
    ("journal-*.sqlite", run_sql("PRAGMA user_version = 2")),
    ("journal-*.sqlite", run_sql("UPDATE entries SET record = '{'")),
    ("controller-0.json", rewrite(lambda data: data[:-9])),
    ("controller-0.json", rewrite(lambda data: b"[" * 100_000)),
    ("controller-0.json", rewrite(lambda data: data.replace(b"pbkdf2", b"rot13"))),
    ("controller-0.json", lambda path: path.unlink()),
    ("controller-0.json", lambda path: path.rename(path.with_name("controller-1.json"))),
    ("encryption-0.json", rewrite(lambda data: b"{}")),
]


async def test_a_damaged_file_is_named_and_left_untouched(kept, tmp_path):
    stop(kept, "alice")
    [home] = tmp_path.glob("proxies/*")
    sound = shutil.copytree(home, tmp_path / "sound")
    for pattern, damage in DAMAGES:
        shutil.rmtree(home)
        [path] = shutil.copytree(sound, home).glob(pattern)
        damage(path)
        before = contents(home)
        with pytest.raises(DamagedFile, match=path.name):
            await kept.add_proxy("alice")
        assert contents(home) == before


def test_keys_are_standard_keystores_that_only_the_password_opens(tmp_path, monkeypatch):
    monkeypatch.setattr("eth_keyfile.keyfile.get_default_work_factor_for_kdf", lambda kdf: 16)
    identity = open_identity(tmp_path, "correct horse", development=False)
    keystore = json.loads((tmp_path / "controller-0.json").read_bytes())
    assert (keystore["version"], keystore["crypto"]["kdf"]) == (3, "scrypt")
    assert keystore["crypto"]["kdfparams"]["n"] == 16, "the password is stretched as much as the library advises"
    assert Account.from_key(Account.decrypt(keystore, "correct horse")).address == identity.address
    assert address_in(tmp_path) == identity.address
    before = contents(tmp_path)
    with pytest.raises(InputError, match="password does not open"):
        open_identity(tmp_path, "battery staple", development=False)
    with pytest.raises(InputError, match="need a password"):
        open_identity(tmp_path, "", development=False)
    assert contents(tmp_path) == before


def test_an_own_account_never_replaces_an_identity(tmp_path):
    account = Account.create()
    adopt(tmp_path, account, "")
    adopt(tmp_path, account, "")
    with pytest.raises(InputError, match="holds the key of"):
        adopt(tmp_path, Account.create(), "")
    assert open_identity(tmp_path, "", development=True).addresses == [account.address]
