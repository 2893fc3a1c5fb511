"""One connection to a chain, and the contracts on it."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, Self

from eth_abi.exceptions import DecodingError
from eth_account import Account
from eth_account.signers.local import LocalAccount
from web3 import AsyncWeb3

from dmas.chain.artifacts import Artifact, Entry
from dmas.chain.nodes.rpc import Json, Node, Refused, Rpc
from dmas.chain.sender import Gas, Sender
from dmas.chain.watcher import Watcher
from dmas.clock import Clock, Tasks
from dmas.protocol.crypto import new_secret
from dmas.protocol.errors import ChainError, GasTooDear, InputError, InsufficientFunds
from dmas.protocol.events import Party, Transaction
from dmas.protocol.ids import DEVELOPMENT_CHAIN_ID, bytes_of, checksum, hex_of, keccak, make_did
from dmas.protocol.limits import ETHER, MAX_GAS_PRICE, require_wei
from dmas.protocol.trace import Trace, current_scope, on_chain

ALLOWANCE = 10 * ETHER  # what a development chain gives a new account
_CONFIRMATIONS = 3  # reorganisations of one or two blocks are the common ones


class Chain:
    """A node, with the one sender and the one watcher that everyone in a world shares."""

    def __init__(self, rpc: Rpc, chain_id: int, clock: Clock, trace: Trace, confirmations: int, cap: int) -> None:
        self.rpc, self.id, self.clock, self.trace = rpc, chain_id, clock, trace
        self.node = rpc.node
        self.is_development = chain_id == DEVELOPMENT_CHAIN_ID
        self.watcher = Watcher(rpc, clock, confirmations, self.is_development)
        self.gas = Gas(rpc, self.watcher, cap)
        self.sender = Sender(rpc, self.watcher, self.gas, chain_id, patience=3 if self.is_development else 30)
        self.parties: dict[str, Party] = {}  # names for the accounts that send from here
        self.seed: int | None = None  # of every key that is made here, if the world has one
        self._keys_made: Counter[str] = Counter()
        self.tasks = Tasks()  # the transactions that wait for their receipts
        self.closed = False

    @classmethod
    async def connect(
        cls,
        chain: str | Node = "embedded",
        *,
        block_time: float | None = None,
        confirmations: int | None = None,
        clock: Clock | None = None,
        keep_events: int | None = 200_000,
        max_gas_price: int = MAX_GAS_PRICE,
    ) -> Self:
        """Start `"embedded"` or `"anvil"`, or connect to an RPC URL. Nothing is deployed.

        A block counts once it has `confirmations`: by default 1 on a development chain, and 3 on any other.
        `max_gas_price` is the most, in wei a gas, that a transaction pays unless it is urgent.
        """
        max_gas_price = require_wei("max_gas_price", max_gas_price)
        if confirmations is not None and (not isinstance(confirmations, int) or confirmations < 1):
            raise InputError(f"confirmations must be 1 or more, not {confirmations!r}")
        if confirmations not in (None, 1) and chain in ("embedded", "anvil") and not block_time:
            raise InputError("more than 1 confirmation needs a block_time, or the blocks to wait for never come")
        clock = clock or Clock()
        node = chain if isinstance(chain, Node) else await _node(chain, block_time, clock)
        try:
            rpc = Rpc(node)
            chain_id = int(await rpc("eth_chainId"), 16)
            confirmations = confirmations or (1 if chain_id == DEVELOPMENT_CHAIN_ID else _CONFIRMATIONS)
            self = cls(rpc, chain_id, clock, Trace(clock.now, keep_events), confirmations, max_gas_price)
            await self.watcher.start()
        except BaseException:
            await node.close()
            raise
        return self

    async def close(self) -> None:
        """Let go of the node, and stop it if it was started here."""
        self.closed = True
        await self.tasks.finish()
        await self.watcher.close()
        await self.node.close()

    def __repr__(self) -> str:
        return f"Chain({self.node}, id={self.id}, block={self.watcher.height})"

    @property
    def web3(self) -> AsyncWeb3[Any]:
        """A stock web3 on the same node, to look at blocks, transactions and logs."""
        return AsyncWeb3(self.node, middleware=[])

    def now(self) -> float:
        """Chain time, which expiries and windows are measured in."""
        return self.watcher.now()

    async def balance(self, address: str) -> int:
        """In wei."""
        return int(await self.rpc("eth_getBalance", address, "latest"), 16)

    async def gas_money(self, gas: int) -> int:
        """The wei that a wallet must hold, at today's price, to send what takes `gas` under the Cancun rules."""
        return await self.gas.money(gas)

    async def set_balance(self, address: str, wei: int) -> None:
        """On a development chain only. It takes no transaction and no key."""
        self._require_development("setting a balance")
        await self.rpc("hardhat_setBalance", address, hex(wei))

    async def skip(self, seconds: int) -> None:
        """Move a development chain's time forward."""
        self._require_development("skipping time")
        await self.rpc("evm_increaseTime", seconds)
        await self.rpc("evm_mine")
        await self.watcher.sync()

    def new_key(self, owner: str) -> bytes:
        """32 bytes for a private key. With a seed they follow from it and from `owner`, in any order of calls."""
        self._keys_made[owner] += 1
        return new_secret() if self.seed is None else keccak(repr((self.seed, owner, self._keys_made[owner])).encode())

    async def new_account(self, name: str) -> LocalAccount:
        """A fresh, funded account on a development chain."""
        account = Account.from_key(self.new_key(name))
        await self.set_balance(account.address, ALLOWANCE)
        self.parties[account.address] = Party(make_did(self.id, account.address), name)
        return account

    async def deploy(self, account: LocalAccount, artifact: Artifact, *args: Any) -> "Contract":
        """Deploy a contract. Arguments that are contracts stand for their addresses."""
        if not artifact.bytecode:
            raise InputError(f"{artifact.name} is abstract or an interface, so it cannot be deployed")
        data = artifact.bytecode + artifact.functions["constructor"].encode(args)
        receipt, _ = await Contract(self, artifact, "").transact(account, "deploy", data)
        return Contract(self, artifact, checksum(receipt["contractAddress"]))

    async def receipt(self, transaction: str) -> Json | None:
        """The receipt of anyone's transaction."""
        with on_chain():
            return await self.rpc("eth_getTransactionReceipt", transaction)

    def record(
        self, receipt: Json, actor: Party, action: str, started: float, exchange: str | None, value: int = 0
    ) -> Transaction:
        """Add a receipt to the trace."""
        event = Transaction(
            time=self.clock.now(),
            actor=actor,
            exchange=exchange,
            started=started,
            action=action,
            hash=receipt["transactionHash"],
            block=int(receipt["blockNumber"], 16),
            gas=int(receipt["gasUsed"], 16),
            gas_price=int(receipt["effectiveGasPrice"], 16),
            value=value,
            succeeded=receipt["status"] == "0x1",
        )
        self.trace.add(event)
        return event

    def _require_development(self, action: str) -> None:
        if not self.is_development:
            raise InputError(f"{action} needs a development chain (id {DEVELOPMENT_CHAIN_ID}), and this is {self.id}")


async def _node(chain: str, block_time: float | None, clock: Clock) -> Node:
    if block_time is not None and not (isinstance(block_time, int | float) and block_time >= 0):
        raise InputError(f"block_time is a number of seconds, not {block_time!r}")
    if chain == "embedded":
        from dmas.chain.nodes.embedded import EmbeddedNode

        return EmbeddedNode(clock, block_time)
    if chain == "anvil":
        from dmas.chain.nodes.anvil import AnvilNode

        return await AnvilNode.start(block_time)
    if not str(chain).startswith(("http://", "https://")):
        raise InputError(f'the chain is "embedded", "anvil" or an http(s) URL, not {str(chain)[:20]!r}')
    if block_time:
        raise InputError("block_time is for a chain that is started here; a node at a URL has its own")
    from dmas.chain.nodes.http import HttpNode

    return HttpNode(chain)


@dataclass(frozen=True, repr=False)
class Contract:
    """A deployed contract. A revert raises `Reverted`, with the Solidity error's name and values."""

    chain: Chain
    artifact: Artifact
    address: str

    def __repr__(self) -> str:
        return f"{self.artifact.name} at {self.address}"

    async def read(self, function: str, *args: Any) -> Any:
        """Call a function without a transaction, at the confirmed block."""
        entry, watcher = self._entry(function), self.chain.watcher
        block = "latest" if watcher.confirmations == 1 else hex(watcher.height)
        with on_chain():
            result = await self._simulate("eth_call", function, {"data": hex_of(entry.encode(args))}, block)
        try:
            return entry.decode_result(bytes_of(result))
        except DecodingError:
            raise ChainError(f"there is no {self.artifact.name} at {self.address}") from None

    async def send(
        self,
        account: LocalAccount,
        function: str,
        *args: Any,
        value: int = 0,
        gas: int | None = None,
        in_exchange: bool = False,
        urgent: bool = False,
    ) -> Transaction:
        """Call a function in a transaction. Without `gas` it is tried first, so that a revert costs nothing.

        `urgent` is for what must meet a deadline: it pays the going price, even above `max_gas_price`.
        Cancelling the wait does not take the transaction back.
        """
        data, value = self._entry(function).encode(args), require_wei("the value", value)
        exchange = scope.exchange if in_exchange and (scope := current_scope()) else None
        sending = self.transact(account, function, data, value, gas, exchange, urgent)
        with on_chain():
            return (await self.chain.tasks.shielded(sending))[1]

    async def transact(
        self,
        account: LocalAccount,
        function: str,
        data: bytes,
        value: int = 0,
        gas: int | None = None,
        exchange: str | None = None,
        urgent: bool = False,
    ) -> tuple[Json, Transaction]:
        """Send `data` and record its confirmed receipt. A contract that has no address yet is deployed."""
        chain, action, started = self.chain, f"{self.artifact.name}.{function}", self.chain.clock.now()
        if chain.closed:
            raise InputError(f"{action} was not sent, because its world is closed; create a new one")
        actor = chain.parties.get(account.address) or Party(make_did(chain.id, account.address), account.address[:10])
        call = {"from": account.address, "data": hex_of(data), "value": hex(value)}
        try:
            # Against the pending block: on an idle node the latest is old, and a window may have passed since.
            gas = gas or int(await self._simulate("eth_estimateGas", function, call, "pending"), 16) * 6 // 5 + 25_000
            receipt = await chain.sender.send(account, self.address, data, value, gas, urgent)
        except InsufficientFunds as error:
            held = f"{account.address} holds {await chain.balance(account.address):,} wei"
            raise InsufficientFunds(f"{actor.name} cannot pay for {action}: {held}, and {error}") from None
        except GasTooDear as error:
            raise GasTooDear(f"{actor.name} did not send {action}: {error}") from None
        event = chain.record(receipt, actor, action, started, exchange, value)
        if not event.succeeded:
            await self._simulate("eth_call", function, call, "latest")  # a receipt holds no reason, so ask again
            chain.gas.factor = None  # it ran out of gas, so the chain may have changed its rules
            raise self.artifact.explain(action, b"")
        return receipt, event

    async def _simulate(self, method: str, function: str, call: Json, block: str) -> str:
        try:
            return await self.chain.rpc(method, call | {"to": self.address} if self.address else call, block)
        except Refused as refusal:
            if refusal.revert is None:
                raise
            raise self.artifact.explain(f"{self.artifact.name}.{function}", refusal.revert) from None

    def _entry(self, function: str) -> Entry:
        if function not in self.artifact.functions:
            raise InputError(f"{self.artifact.name} has no function {function!r}")
        return self.artifact.functions[function]
