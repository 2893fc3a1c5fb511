"""A chain in memory, on py-evm, behind the part of Ethereum's JSON-RPC that agents and notebooks use.

The base fee stays at 1 gwei, and blocks may share a timestamp, so that chain time is the clock's time however
many blocks are mined.
"""

import asyncio
from collections import defaultdict
from itertools import count
from typing import Any

from eth.chains.base import MiningChain
from eth.consensus.pos import PosConsensus
from eth.db.atomic import AtomicDB
from eth.vm.forks.cancun import CancunVM
from eth.vm.spoof import SpoofTransaction
from eth_utils.exceptions import ValidationError

from dmas.chain.nodes.rpc import Json, Node, Refused
from dmas.clock import Clock, Tasks
from dmas.protocol.ids import DEVELOPMENT_CHAIN_ID, bytes_of, hex_of

BASE_FEE = 10**9
BLOCK_GAS_LIMIT = 30_000_000

_CONSTANTS = {
    "web3_clientVersion": "dmas/py-evm",
    "eth_chainId": hex(DEVELOPMENT_CHAIN_ID),
    "eth_gasPrice": hex(BASE_FEE),
    "eth_maxPriorityFeePerGas": "0x0",
}


class EmbeddedNode(Node):
    """Mines each transaction at once, or a block every `block_time` seconds."""

    label = "the embedded chain"
    reliable = temporary = True

    def __init__(self, clock: Clock, block_time: float | None = None, gas_limit: int = BLOCK_GAS_LIMIT) -> None:
        super().__init__()
        self._clock, self._block_time = clock, block_time
        self._skipped = 0  # seconds that chain time is ahead of the clock
        vm = CancunVM.configure(consensus_class=PosConsensus)
        chain: Any = MiningChain.configure("EmbeddedChain", vm_configuration=((0, vm),), chain_id=DEVELOPMENT_CHAIN_ID)
        genesis: Any = {"difficulty": 0, "gas_limit": gas_limit, "timestamp": int(clock.now()), "nonce": bytes(8)}
        self._chain: Any = chain.from_genesis(AtomicDB(), genesis)
        self._headers: list[Any] = [self._chain.get_canonical_head()]
        self._state = self._chain.get_vm().state  # the accounts as they are now
        self._blocks: list[list[Json]] = [[]]  # the receipts of each
        self._receipts: dict[str, Json] = {}  # the same, by their transaction's hash
        self.mined: dict[str, Any] = {}  # transactions, by hash
        self.pool: dict[str, Any] = {}  # those that wait, in order of arrival
        self._queued: defaultdict[bytes, list[Any]] = defaultdict(list)  # the same, by sender
        self._tasks = Tasks()
        if block_time:
            self._tasks.start(self._mine_every(block_time), detached=True)

    async def make_request(self, method: Any, params: Any) -> Any:
        reply: Json = {"jsonrpc": "2.0", "id": 0}
        if method not in _CONSTANTS and not hasattr(self, f"_{method}"):
            return reply | {"error": {"code": -32601, "message": f"the embedded chain has no {method}"}}
        try:
            return reply | {"result": _CONSTANTS.get(method) or getattr(self, f"_{method}")(*params)}
        except Refused as error:
            details = {"code": -32000} if error.revert is None else {"code": 3, "data": hex_of(error.revert)}
            return reply | {"error": {"message": str(error), **details}}

    async def close(self) -> None:
        await self._tasks.finish()

    async def _mine_every(self, seconds: float) -> None:
        due = self._clock.now()
        while True:
            due = max(due + seconds, self._clock.now())
            await asyncio.sleep(due - self._clock.now())
            self._evm_mine()

    def _eth_sendRawTransaction(self, raw: str) -> str:
        """Put a signed transaction into the pool, if it is sure to be valid in its turn."""
        sent: Any = CancunVM.get_transaction_builder().decode(bytes_of(raw))
        queue, balance = self._queued[sent.sender], self._state.get_balance(sent.sender)
        if sent.nonce != (expected := self._state.get_nonce(sent.sender) + len(queue)):
            raise Refused(f"nonce too {'low' if sent.nonce < expected else 'high'}: expected {expected}")
        if sent.chain_id not in (None, DEVELOPMENT_CHAIN_ID):
            raise Refused("invalid chain id")
        if not sent.intrinsic_gas <= sent.gas <= self._headers[-1].gas_limit:
            raise Refused("gas is below the intrinsic cost or above the block gas limit")
        if sent.max_fee_per_gas < BASE_FEE:
            raise Refused("transaction underpriced")
        if sum(each.value + each.gas * each.max_fee_per_gas for each in (*queue, sent)) > balance:
            raise Refused("insufficient funds for gas * price + value")
        queue.append(sent)
        self.pool[hex_of(sent.hash)] = sent
        if not self._block_time:
            self._evm_mine()
        return hex_of(sent.hash)

    def _evm_mine(self) -> str:
        """Mine one block with as many waiting transactions as fit, first come first served."""
        header = self._next_header()
        vm, transactions, receipts, runs = self._chain.get_vm(header), [], [], []
        for name, sent in list(self.pool.items()):
            if header.gas_used + sent.gas > header.gas_limit:
                break
            del self.pool[name], self._queued[sent.sender][0]
            try:
                receipt, run = vm.apply_transaction(header, sent)
            except ValidationError:  # its balance was set lower while it waited
                continue
            transactions.append(sent)
            receipts.append(receipt)
            runs.append((sent, run, receipt.gas_used - header.gas_used, receipt.gas_used))
            header = vm.add_receipt_to_header(header, receipt)

        block = vm.set_block_transactions_and_withdrawals(vm.get_block(), header, transactions, receipts)
        header = vm.finalize_block(block).block.header
        self._chain.chaindb.persist_header(header)
        self._chain.header = self._chain.create_header_from_parent(header)
        self._state = self._chain.get_vm().state
        self._keep(header, runs)
        for listener in self.listeners:
            listener()
        return "0x0"

    def _keep(self, header: Any, runs: list[tuple[Any, Any, int, int]]) -> None:
        """Keep a new block, with its receipts as JSON-RPC gives them."""
        self._headers.append(header)
        self._blocks.append([])
        block, log_index = {"blockNumber": hex(header.block_number), "blockHash": hex_of(header.hash)}, count()
        for index, (sent, run, gas, cumulative_gas) in enumerate(runs):
            place = block | {"transactionIndex": hex(index), "transactionHash": (name := hex_of(sent.hash))}
            logs = [
                {
                    **place,
                    "logIndex": hex(next(log_index)),
                    "address": hex_of(address),
                    "topics": [f"0x{topic:064x}" for topic in topics],
                    "data": hex_of(data),
                    "removed": False,
                }
                for address, topics, data in run.get_log_entries()
            ]
            self.mined[name] = sent
            self._receipts[name] = place | {
                "from": hex_of(sent.sender),
                "to": hex_of(sent.to) if sent.to else None,
                "status": hex(run.is_success),
                "gasUsed": hex(gas),
                "cumulativeGasUsed": hex(cumulative_gas),
                "effectiveGasPrice": hex(min(sent.max_fee_per_gas, BASE_FEE + sent.max_priority_fee_per_gas)),
                "contractAddress": hex_of(run.msg.storage_address) if run.msg.is_create else None,
                "logs": logs,
            }
            self._blocks[-1].append(self._receipts[name])

    def _evm_increaseTime(self, seconds: int) -> int:
        self._skipped += seconds
        return self._skipped

    def _hardhat_setBalance(self, address: str, wei: str) -> None:
        self._state.set_balance(bytes_of(address), int(wei, 16))
        self._state.persist()

    def _eth_blockNumber(self) -> str:
        return hex(self._number("latest"))

    def _eth_getBalance(self, address: str, tag: str = "latest") -> str:
        return hex(self._state_at(tag).get_balance(bytes_of(address)))

    def _eth_getCode(self, address: str, tag: str = "latest") -> str:
        return hex_of(self._state_at(tag).get_code(bytes_of(address)))

    def _eth_getTransactionCount(self, address: str, tag: str = "latest") -> str:
        waiting = len(self._queued[bytes_of(address)]) if tag == "pending" else 0
        return hex(self._state_at(tag).get_nonce(bytes_of(address)) + waiting)

    def _eth_call(self, call: Json, tag: str = "latest") -> str:
        return hex_of(self._execute(call, tag)[0])

    def _eth_estimateGas(self, call: Json, tag: str = "latest") -> str:
        # One run and a margin for the gas that each nested call holds back, in place of a search.
        return hex(self._execute(call, tag)[1] * 11 // 10)

    def _eth_getBlockByNumber(self, tag: str, full: bool = False) -> Json | None:
        if (number := self._number(tag)) >= len(self._headers):
            return None
        header, names = self._headers[number], [receipt["transactionHash"] for receipt in self._blocks[number]]
        return {
            "number": hex(number),
            "hash": hex_of(header.hash),
            "parentHash": hex_of(header.parent_hash),
            "timestamp": hex(self._next_header().timestamp if tag == "pending" else header.timestamp),
            "gasLimit": hex(header.gas_limit),
            "gasUsed": hex(header.gas_used),
            "baseFeePerGas": hex(BASE_FEE),
            "transactions": list(map(self._eth_getTransactionByHash, names)) if full else names,
        }

    def _eth_getTransactionByHash(self, name: str) -> Json | None:
        if (receipt := self._eth_getTransactionReceipt(name)) is None:
            return None
        sent = self.mined[receipt["transactionHash"]]
        shared = {field: receipt[field] for field in ("blockNumber", "blockHash", "transactionIndex", "from", "to")}
        numbers = {"nonce": hex(sent.nonce), "gas": hex(sent.gas), "value": hex(sent.value)}
        return shared | numbers | {"hash": hex_of(sent.hash), "input": hex_of(sent.data)}

    def _eth_getTransactionReceipt(self, name: str) -> Json | None:
        return self._receipts.get(hex_of(bytes_of(name)))

    def _eth_getLogs(self, query: Json) -> list[Json]:
        first, last = (self._number(query.get(end, "latest")) for end in ("fromBlock", "toBlock"))
        filters = query.get("address"), *(query.get("topics") or ())  # each is nothing, one value or a list of choices
        wanted = [set(map(str.lower, [one] if isinstance(one, str) else one or ())) for one in filters]
        logs = (log for block in self._blocks[first : last + 1] for receipt in block for log in receipt["logs"])
        return [
            log
            for log in logs
            if len(wanted) <= 1 + len(log["topics"])
            and all(not one or have in one for one, have in zip(wanted, [log["address"], *log["topics"]], strict=False))
        ]

    def _execute(self, call: Json, tag: str) -> tuple[bytes, int]:
        """Run a call and keep nothing. Gives its output, and its gas before refunds."""
        sender, to = bytes_of(call.get("from") or "00" * 20), bytes_of(call.get("to") or "")
        value, data = int(call.get("value", "0x0"), 16), bytes_of(call.get("data") or call.get("input") or "")
        header = self._past(tag) or self._next_header()
        vm = self._chain.get_vm(header.copy(base_fee_per_gas=0))
        nonce, gas = vm.state.get_nonce(sender), header.gas_limit
        unsigned = vm.create_unsigned_transaction(nonce=nonce, gas_price=0, gas=gas, to=to, value=value, data=data)
        if value > vm.state.get_balance(sender):
            raise Refused("insufficient funds for transfer")
        run = vm.state.apply_transaction(SpoofTransaction(unsigned, from_=sender))
        if run.is_error:
            raise Refused("execution reverted", run.output)
        return run.output, max(gas - run.get_gas_remaining(), unsigned.intrinsic_gas)

    def _next_header(self) -> Any:
        """The header of the block that would be mined now."""
        parent = self._headers[-1]
        return self._chain.header.copy(
            timestamp=max(parent.timestamp, int(self._clock.now()) + self._skipped),
            base_fee_per_gas=BASE_FEE,
            gas_limit=parent.gas_limit,
            state_root=self._state.state_root,
        )

    def _number(self, tag: str) -> int:
        if tag.startswith("0x"):
            return int(tag, 16)
        return 0 if tag == "earliest" else len(self._headers) - 1

    def _past(self, tag: str) -> Any:
        """The header of the block that a tag names, or None for the present."""
        return self._headers[number] if (number := self._number(tag)) < len(self._headers) - 1 else None

    def _state_at(self, tag: str) -> Any:
        return self._chain.get_vm(header).state if (header := self._past(tag)) else self._state
