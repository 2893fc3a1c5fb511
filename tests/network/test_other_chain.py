"""An engineer's first day off a development chain: anvil under another chain id, where nobody is funded."""

import json
import re
import sys
from pathlib import Path

import pytest
from eth_account import Account

from dmas.chain.nodes.anvil import AnvilNode
from dmas.chain.nodes.rpc import Rpc
from dmas.protocol.errors import InputError
from tests.network.commands import call

pytestmark = [pytest.mark.needs("node"), pytest.mark.skipif(sys.platform == "win32", reason="needs SIGTERM")]

PASSWORD = "correct horse"


@pytest.fixture
async def node(shell, monkeypatch):
    monkeypatch.setenv("DMAS_PASSWORD", PASSWORD)
    monkeypatch.setattr("eth_keyfile.keyfile.get_default_work_factor_for_kdf", lambda kdf: 2)
    with Path("handlers.py").open("a") as handlers:  # a server imports it, and so stretches no password either
        handlers.write("import eth_keyfile\neth_keyfile.keyfile.get_default_work_factor_for_kdf = lambda kdf: 2\n")
    node = await AnvilNode.start(chain_id=424_242)
    yield node
    await node.close()


def keystore(account):
    Path("own.json").write_text(json.dumps(Account.encrypt(account.key, PASSWORD, "pbkdf2", 1)))
    return "--keystore own.json"


async def fund(node, address):
    await Rpc(node)("anvil_setBalance", address, hex(10**18))


async def fund_what_it_names(node, line):
    with pytest.raises(InputError, match="Fund these accounts on chain 424242") as refusal:
        await call(line)
    [address] = re.findall(r"0x\w{40}", str(refusal.value))
    assert await Rpc(node)("eth_getTransactionCount", address, "pending") == "0x0"
    await fund(node, address)


async def test_from_an_empty_folder_to_a_withdrawal(shell, node, capsys):
    chain = f"--chain {node.url} --confirmations 1"
    await fund_what_it_names(node, f"dmas deploy {chain}")
    await call(f"dmas deploy {chain}")
    assert node.url not in Path("deployment.json").read_text()

    await fund(node, (own := Account.create()).address)
    serve = f"dmas serve handlers:shout --fee 1000 {chain} {keystore(own)}"
    with pytest.raises(InputError, match="others cannot reach 127.0.0.1"):
        await call(serve)
    server = await shell.daemon(f"{serve} --allow-private")
    assert own.address.lower() in server.output.lower()

    ask = f"dmas ask 'shout hello' --deployment deployment.json --budget 1000 {chain}"
    with pytest.raises(InputError, match="an account has one DID"):
        await call(f"{ask} --keystore own.json")
    await fund_what_it_names(node, ask)
    assert await call(ask) == 1 and "private address" in capsys.readouterr().out
    assert await call(f"{ask} --allow-private") == 0 and "SHOUT HELLO" in capsys.readouterr().out

    assert PASSWORD not in await server.stop()
    assert await call(f"dmas withdraw {chain} --name shout") == 0 and "shout: 1,000 wei" in capsys.readouterr().out


async def test_a_development_key_and_an_empty_password_are_refused(node, monkeypatch):
    Account.enable_unaudited_hdwallet_features()
    public = Account.from_mnemonic("test " * 11 + "junk", account_path="m/44'/60'/0'/0/3")
    assert int(await Rpc(node)("eth_getBalance", public.address, "latest"), 16), "it is one that anvil funds"
    with pytest.raises(InputError, match="everyone has its key"):
        await call(f"dmas deploy --chain {node.url} --confirmations 1 {keystore(public)}")
    monkeypatch.delenv("DMAS_PASSWORD")
    with pytest.raises(InputError, match="DMAS_PASSWORD"):
        await call(f"dmas deploy --chain {node.url} --confirmations 1")
    assert await Rpc(node)("eth_getTransactionCount", public.address, "pending") == "0x0"


async def test_the_default_is_three_confirmations_which_need_blocks(node):
    with pytest.raises(InputError, match="3 confirmations need blocks"):
        await call(f"dmas deploy --chain {node.url}")
