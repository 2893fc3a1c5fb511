"""What geth, Besu, Nethermind and hosted nodes do that anvil does not, imitated by a gateway in front of anvil."""

import asyncio

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

import dmas
from dmas.chain import watcher
from dmas.chain.nodes import http
from dmas.chain.nodes.anvil import AnvilNode
from dmas.chain.nodes.rpc import Rpc
from dmas.clock import closing
from dmas.protocol import errors
from dmas.protocol.limits import ETHER, GWEI
from tests.chain.nodes import commit, refusal, result, stage, until

pytestmark = pytest.mark.needs("npm")

CUTS = {"empty": lambda found: [], "short": lambda found: found[:-1], "halved": lambda found: found[: len(found) // 2]}


@pytest.fixture
async def world(gateway):
    world = await gateway.create_world()
    world.chain.sender.patience = 0.2
    yield world
    gateway.habit = None
    await world.close(settle=False)


@pytest.fixture
async def elsewhere(gateway, world):
    """Another process, which talks to anvil itself."""
    async with await dmas.World.create(gateway.node, deployment=world.deployment) as other:
        yield other


def cut_logs(gateway, cut, times=1):
    """Cut the next replies to eth_getLogs that have events in them. Gives a list that is empty once that is done."""
    left = [cut] * times

    async def habit(method, params):
        if method == "eth_getLogs":
            found = (await gateway.forward(method, *params))["result"]
            return result(left.pop()(found) if found and left else found)

    gateway.habit = habit
    return left


def refuse(gateway, refused, times, **error):
    left = [error] * times

    async def habit(method, params):
        if method == refused and left:
            return web.json_response({"jsonrpc": "2.0", "id": 1, "error": left.pop()})

    gateway.habit = habit
    return left


async def names(world):
    return [profile.name for profile in await world.registered()]


async def test_another_s_event_that_a_reply_left_out_is_found(gateway, world, elsewhere):
    for name, cut in CUTS.items():
        left = cut_logs(gateway, cut)
        agent = await elsewhere.add_service(name, str)
        assert (await world.resolve(agent)).name == name and not left
        left = cut_logs(gateway, cut)
        agent = await elsewhere.add_service(f"{name} too", str)
        assert (await world.contracts.directory.resolve(agent)).name == f"{name} too" and not left


async def test_a_hole_closes_while_nobody_asks(gateway, world, elsewhere, monkeypatch):
    monkeypatch.setattr(watcher, "_DOUBT_SECONDS", 0.5)
    world.chain.watcher._doubt_until = 0
    left = cut_logs(gateway, CUTS["empty"])
    agent = await elsewhere.add_service("late", str)

    async def found():
        return world.contracts.directory.lookup(agent.did)

    await until(found)
    assert not left


async def test_our_own_events_are_indexed_before_the_receipt_comes(gateway, world, shout):
    for name, cut in CUTS.items():
        buyer = await world.add_proxy(name, settlement="channel")
        left = cut_logs(gateway, cut, times=3)
        assert (await buyer.ask(shout, "hello")).text == "HELLO" and not left


async def test_an_event_that_is_read_twice_counts_once(gateway, world, shout, alice):
    applied, apply = [], world.contracts.exchanges.apply
    world.contracts.exchanges.apply = lambda log: applied.append(log.name) or apply(log)
    await alice.ask(shout, "hello")
    for _ in range(3):
        await world.chain.watcher.sync()
    assert len(applied) == len(set(applied)) >= 3


async def test_history_is_whole_however_it_is_cut(gateway, world, shout, alice):
    for cut, times in [*((cut, 1) for cut in CUTS.values()), (lambda found: found[:5], 99)]:
        cut_logs(gateway, cut, times)
        async with await dmas.World.create(gateway.url, deployment=world.deployment) as late:
            assert [profile.name for profile in late.contracts.directory.everyone()] == ["alice", "shout"]


async def test_an_empty_piece_in_the_middle_of_history_is_asked_for_again(gateway, world, shout):
    await gateway.forward("anvil_mine", 20)
    await world.add_proxy("alice")
    left = cut_logs(gateway, CUTS["empty"])
    cutting = gateway.habit

    async def capped(method, params):
        if method == "eth_getLogs" and int(params[0]["toBlock"], 16) - int(params[0]["fromBlock"], 16) >= 10:
            return refusal("Requested range exceeds maximum range limit", code=-32005)  # Besu; not a rate limit
        return await cutting(method, params)

    gateway.habit = capped
    async with await dmas.World.create(gateway.url, deployment=world.deployment) as late:
        assert await names(late) == ["alice", "shout"] and not left


@pytest.mark.parametrize("lacks_ours", [0, 2], ids=["only the head is old", "it lacks our block too"])
async def test_a_stale_head_causes_no_second_reading_of_history(gateway, world, shout, alice, lacks_ours):
    height, lacking, starts = world.chain.watcher.height, [None] * lacks_ours, []

    async def behind(method, params):
        if method == "eth_getLogs":
            starts.append(int(params[0]["fromBlock"], 16))
        elif method == "eth_getBlockByNumber" and params[0] == "latest":
            return web.json_response(await gateway.forward(method, hex(height - 1), False))
        elif method == "eth_getBlockByNumber" and lacking:
            return result(lacking.pop())

    gateway.habit = behind
    assert await names(world) == ["alice", "shout"]
    assert world.chain.watcher.height == height and all(start >= height for start in starts)


async def test_off_a_development_chain_a_node_that_stays_behind_is_not_taken_for_a_reorganisation():
    async with closing(await AnvilNode.start(chain_id=424_242)) as node:
        await Rpc(node)("anvil_mine", 5)
        async with closing(await dmas.Chain.connect(node.url, confirmations=1)) as chain:
            await chain.rpc("anvil_rollback", 2)
            await chain.watcher.sync()
            assert chain.watcher.height == 5


async def test_a_receipt_that_lags_its_block_is_waited_for(gateway, world, shout, alice):
    left = [None] * 2

    async def lagging(method, params):
        return result(left.pop()) if method == "eth_getTransactionReceipt" and left else None

    gateway.habit, world.chain.sender.patience = lagging, 3_600
    assert (await asyncio.wait_for(commit(world, alice, shout), 20)).succeeded


async def test_errors_that_pass_are_waited_out(gateway, shout, alice):
    for method, code, message in [
        ("eth_sendRawTransaction", -32005, "project ID request rate exceeded"),
        ("eth_sendRawTransaction", -32005, "limit exceeded"),
        ("eth_sendRawTransaction", 429, "Your app has exceeded its compute units per second capacity"),
        ("eth_getLogs", -32005, "Too many requests"),
        ("eth_getTransactionReceipt", -32000, "transaction indexing is in progress"),
        ("eth_getBalance", -32000, "header not found"),
    ]:
        left = refuse(gateway, method, 2, code=code, message=message)
        assert (await alice.ask(shout, "hello")).text == "HELLO" and await alice.balance() and not left


async def test_a_rate_limit_that_lasts_is_named(gateway, alice, monkeypatch):
    monkeypatch.setattr(http, "_RATE_LIMIT_SECONDS", 0.1)
    refuse(gateway, "eth_getBalance", 99, code=-32005, message="limit exceeded")
    with pytest.raises(errors.NodeUnreachable, match="limits the rate"):
        await alice.balance()


async def test_every_node_s_refusal_of_a_transaction_is_named(gateway, world, shout, alice):
    poor, dear = (errors.InsufficientFunds, "alice cannot pay"), (errors.GasTooDear, "max_gas_price is")
    for message, (error, said) in {
        "insufficient funds for gas * price + value": poor,  # geth
        "transaction would cause overdraft": poor,
        "Upfront cost exceeds account balance": poor,  # Besu
        "InsufficientFunds, Balance is 1 less than sending value + gas 2": poor,  # Nethermind
        "insufficient sender balance": poor,
        "Sender doesn't have enough funds to send tx.": poor,  # Hardhat
        "max fee per gas less than block base fee": dear,
        "Gas price below current base fee": dear,
        "FeeTooLowToCompete": dear,
        "tx fee (1.10 ether) exceeds the configured cap (1.00 ether)": (errors.GasTooDear, "of its own"),
    }.items():
        refuse(gateway, "eth_sendRawTransaction", 99, code=-32000, message=message)
        with pytest.raises(error, match=said):
            await commit(world, alice, shout)


async def test_every_node_s_revert_is_read(gateway, world, shout, alice):
    await commit(world, alice, shout)
    call, ledger = (alice.address, shout.address, (1).to_bytes(32)), world.contracts.ledger
    data = "0x" + ledger.artifact.functions["commitRequest"].encode(call).hex()
    output = (await gateway.forward("eth_call", {"from": alice.address, "to": ledger.address, "data": data}))["error"]
    for message, data, name in [
        ("VM execution error.", f"Reverted {output['data']}", "WrongStage"),  # Nethermind
        ("VM execution error.", f"err: {output['data']} (supplied gas 36000000)", "WrongStage"),
        ("execution reverted: insufficient funds, or a rate limit", output["data"], "WrongStage"),
        ("execution reverted", None, ""),  # geth, for a bare revert
    ]:
        refuse(gateway, "eth_estimateGas", 1, code=-32015, message=message, data=data)
        with pytest.raises(errors.Reverted) as caught:
            await ledger.send(alice.account, "commitRequest", *call)
        assert caught.value.error == name


async def test_a_transaction_that_the_node_knows_already_is_not_a_failure(gateway, world, shout, alice):
    async def known(method, params):
        if method == "eth_sendRawTransaction":
            await gateway.forward(method, *params)
            return refusal("AlreadyKnown")
        return result(None) if method == "eth_getTransactionByHash" else None

    gateway.habit = known
    assert (await commit(world, alice, shout)).succeeded


async def test_the_priority_fee_follows_the_node(gateway, world, shout, alice, monkeypatch):
    monkeypatch.setattr("dmas.chain.sender._TIP_SECONDS", 0)
    await world.chain.gas.refresh()

    async def dearer(method, params):
        return result(hex(40 * GWEI)) if method == "eth_maxPriorityFeePerGas" else None

    gateway.habit = dearer
    assert 40 * GWEI <= (await commit(world, alice, shout)).gas_price < 42 * GWEI


async def test_gas_limits_are_learnt_again_after_one_ran_out(gateway, world, shout, alice):
    async def dearer_storage(method, params):
        return result(hex(625_626)) if method == "eth_estimateGas" else None

    assert await world.chain.gas.limit(90_000) == 90_000
    gateway.habit = dearer_storage
    with pytest.raises(errors.Reverted, match="out of gas"):
        await world.contracts.ledger.send(
            alice.account, "commitRequest", alice.address, shout.address, bytes(32), gas=30_000
        )
    assert await world.chain.gas.limit(90_000) == 450_000


async def test_a_spike_is_paid_below_the_cap_and_named_above_it(gateway, world, shout, alice):
    await gateway.forward("anvil_setNextBlockBaseFeePerGas", hex(100 * GWEI))
    assert (await alice.ask(shout, "hello")).text == "HELLO"
    await gateway.forward("anvil_setNextBlockBaseFeePerGas", hex(1_000 * GWEI))
    held = await alice.balance()
    with pytest.raises(errors.GasTooDear, match=r"alice did not send.*1,001 gwei.*max_gas_price.*500 gwei"):
        await alice.ask(shout, "hello")
    assert await alice.balance() == held


async def test_a_transaction_stuck_under_the_cap_does_not_hold_up_an_urgent_one(gateway, world, shout, alice):
    async def waiting():
        return (await gateway.forward("txpool_status"))["result"]["pending"] != "0x0"

    await gateway.forward("evm_setAutomine", False)
    await world.chain.set_balance(alice.address, 100 * ETHER)
    stuck = commit(world, alice, shout, 1)
    await until(waiting)
    await gateway.forward("anvil_setNextBlockBaseFeePerGas", hex(1_000 * GWEI))
    urgent = commit(world, alice, shout, 2, urgent=True)
    async with asyncio.timeout(30):
        while not (urgent.done() and stuck.done()):
            await gateway.forward("anvil_setNextBlockBaseFeePerGas", hex(1_000 * GWEI))
            await gateway.forward("evm_mine")
            await gateway.forward("anvil_setNextBlockBaseFeePerGas", hex(1_000 * GWEI))
            await asyncio.sleep(0.1)
    assert urgent.result().gas_price > 1_000 * GWEI and isinstance(stuck.exception(), errors.GasTooDear)
    assert [await stage(world, alice, shout, number) for number in (1, 2)] == [0, 1]


@pytest.fixture
async def proxy(gateway, monkeypatch):
    """A campus proxy. It passes plain HTTP on to anvil and refuses tunnels. Gives what it was asked for."""
    asked = []

    async def handle(request):
        asked.append((request.method, request.headers["Host"], "Proxy-Authorization" in request.headers))
        if request.method == "CONNECT":
            return web.Response(status=407)
        call = await request.json()
        return web.json_response(await gateway.forward(call["method"], *call["params"]))

    async with RawTestServer(handle) as server:
        monkeypatch.setenv("http_proxy", f"student:hunter2@127.0.0.1:{server.port}")
        monkeypatch.setenv("https_proxy", f"http://student:hunter2@127.0.0.1:{server.port}")
        monkeypatch.setenv("no_proxy", "direct.invalid")
        yield asked


async def test_a_distant_node_is_reached_by_the_proxy_and_a_local_one_is_not(gateway, proxy):
    await (await dmas.Chain.connect(gateway.url)).close()
    assert not proxy
    await (await dmas.Chain.connect("http://node.invalid")).close()
    assert set(proxy) == {("POST", "node.invalid", True)}
    with pytest.raises(errors.NodeUnreachable, match=r"by the proxy 127\.0\.0\.1.*HTTP 407") as caught:
        await dmas.Chain.connect("https://node.invalid/secret-api-key")
    assert proxy[-1][0] == "CONNECT" and "hunter2" not in str(caught.value) and "secret" not in str(caught.value)


async def test_a_distant_ipfs_daemon_is_reached_by_the_proxy_too(proxy):
    with pytest.raises(errors.Unreachable):
        await dmas.IpfsStore("https://ipfs.invalid").check()
    assert [method for method, *_ in proxy] == ["CONNECT"]


def test_which_hosts_need_no_proxy(monkeypatch):
    monkeypatch.setenv("https_proxy", "socks5://127.0.0.1:1")
    monkeypatch.setenv("no_proxy", "direct.invalid")
    for host in ("localhost", "127.0.0.2", "[::1]", "192.168.1.20:8545", "node", "laptop.local", "a.direct.invalid"):
        assert http.proxy_for(f"https://{host}") is None
    with pytest.raises(errors.InputError, match="HTTPS_PROXY must name an HTTP proxy"):
        http.proxy_for("https://node.invalid")
