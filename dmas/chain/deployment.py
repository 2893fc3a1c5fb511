"""The workbench's contracts on one chain: deploying them, the file that says where they are, and attaching."""

import asyncio
import logging
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Literal, Self

from cachetools import FIFOCache
from eth_account.signers.local import LocalAccount
from pydantic import Field

from dmas.chain.artifacts import built_in
from dmas.chain.connection import Chain, Contract
from dmas.chain.directory import Directory
from dmas.chain.indexes import ChannelIndex, RatingIndex
from dmas.chain.watcher import Index, Log
from dmas.paths import read_file, write_file
from dmas.protocol.errors import DamagedFile, InputError, Reverted, UnsupportedSettlement
from dmas.protocol.ids import bytes_of
from dmas.protocol.model import Address, Count, Model

DEFAULT_WINDOW = 600  # seconds, for the escrow window and the channel notice period
_RECENT_EVENTS = 200_000  # at least 50,000 exchanges
_SAMPLE_BLOCKS = 6  # from which a chain's block time is read

CONTRACT_NAMES = {
    "registry": "AgentRegistry",
    "ledger": "ExchangeLedger",
    "payment": "Payment",
    "credential": "Credential",
    "escrow": "Escrow",
    "channels": "Channels",
    "reputation": "Reputation",
    "stakes": "Stakes",
    "warranty": "Warranty",
}


class WarrantyContracts(Model):
    """The part of a deployment that release 0.1.0 did not have. That release reads past it."""

    version: Literal[1] = 1
    stakes: Address
    warranty: Address


class Deployment(Model):
    """Where the contracts are. `rpc` is kept only for a development chain: elsewhere a URL may hold an API key."""

    version: Literal[1] = 1
    chain_id: Count
    rpc: str | None = None
    block: Count  # no event is older
    registry: Address
    ledger: Address
    payment: Address
    credential: Address
    escrow: Address
    channels: Address
    reputation: Address
    warranty_contracts: WarrantyContracts | None = Field(default=None, exclude_if=lambda part: part is None)

    @property
    def addresses(self) -> dict[str, str]:
        """Of the contracts that it has, by role."""
        known = dict(self) | dict(self.warranty_contracts or {})
        return {role: known[role] for role in CONTRACT_NAMES if role in known}

    def save(self, path: str | Path) -> None:
        """Write the file that `--deployment` reads."""
        write_file(path, self.model_dump_json(indent=2).encode() + b"\n")

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Read what `save` wrote."""
        return cls.decode(read_file(path), f"the deployment file {path}", DamagedFile)


def require_same_chain(deployment: Deployment, chain: Chain) -> None:
    """Refuse a node of another chain."""
    if deployment.chain_id != chain.id:
        raise InputError(f"the deployment is for chain {deployment.chain_id}, and {chain.node} is chain {chain.id}")


async def require_time_to_collect(chain: Chain, block_time: float | None, window: int, notice_period: int) -> None:
    """A seller hears of a payment or a notice only once it is confirmed, and must still have time to act."""
    confirmations = chain.watcher.confirmations
    if not block_time and confirmations > 1:
        numbers = range(max(1, chain.watcher.height - _SAMPLE_BLOCKS), chain.watcher.height + 1)
        blocks = await asyncio.gather(*(chain.rpc("eth_getBlockByNumber", hex(number), False) for number in numbers))
        times = [int(block["timestamp"], 16) for block in blocks]
        block_time = median([later - earlier for earlier, later in pairwise(times)] or [0])
    lag = confirmations * (block_time or 0)
    for name, seconds in (("escrow window", window), ("notice period", notice_period)):
        if lag > seconds / 2:
            raise InputError(
                f"{confirmations} confirmations of {block_time:g} s blocks take {lag:g} s, which is more than half of "
                f"the {name} of {seconds} s, so a seller could not collect in time; use fewer, or a longer {name}"
            )


async def deploy_contracts(
    chain: Chain, account: LocalAccount, *, escrow_window: int = DEFAULT_WINDOW, notice_period: int = DEFAULT_WINDOW
) -> Deployment:
    """Deploy all of them, in three blocks."""
    if min(escrow_window, notice_period) < 1:
        raise InputError("the escrow window and the notice period must be at least 1 second")
    block, build = chain.watcher.height, built_in()
    registry = await chain.deploy(account, build["AgentRegistry"])
    ledger, channels = await asyncio.gather(
        chain.deploy(account, build["ExchangeLedger"], registry),
        chain.deploy(account, build["Channels"], registry, notice_period),
    )
    payment, credential, escrow, reputation, added = await asyncio.gather(
        chain.deploy(account, build["Payment"], ledger),
        chain.deploy(account, build["Credential"], ledger),
        chain.deploy(account, build["Escrow"], ledger, escrow_window),
        chain.deploy(account, build["Reputation"], ledger, channels),
        _warranty_if_it_fits(chain, account, ledger.address, escrow_window),
    )
    return Deployment(
        chain_id=chain.id,
        rpc=chain.node.url if chain.is_development else None,
        block=block,
        registry=registry.address,
        ledger=ledger.address,
        payment=payment.address,
        credential=credential.address,
        escrow=escrow.address,
        channels=channels.address,
        reputation=reputation.address,
        warranty_contracts=added,
    )


async def deploy_warranty(chain: Chain, account: LocalAccount, ledger: str, window: int) -> WarrantyContracts:
    """In one transaction: the stakes deploy their warranty."""
    stakes = await chain.deploy(account, built_in()["Stakes"], ledger, window)
    return WarrantyContracts(stakes=stakes.address, warranty=await stakes.read("warranty"))


async def _warranty_if_it_fits(
    chain: Chain, account: LocalAccount, ledger: str, window: int
) -> WarrantyContracts | None:
    """Where code is priced as in EIP-8037, that transaction can be over a node's cap on gas. The rest still works."""
    try:
        return await deploy_warranty(chain, account, ledger, window)
    except Reverted as error:
        logging.getLogger("dmas").warning("This deployment has no warranty and no stakes: %s", error)
        return None


class ExchangeIndex:
    """The recent events of the ledger and the built-in conditions, by exchange."""

    def __init__(self) -> None:
        self._logs: FIFOCache[tuple[str, str, bytes], Log] = FIFOCache(_RECENT_EVENTS)

    def apply(self, log: Log) -> None:
        if "id" in log.args:
            self._logs[log.address, log.name, log["id"]] = log

    def clear(self) -> None:
        self._logs.clear()

    def get(self, contract: str, event: str, exchange: bytes) -> Log | None:
        """The event, if the watcher has seen it."""
        return self._logs.get((contract, event, exchange))


class Contracts:
    """A deployment's contracts, and the indexes that the watcher keeps of them."""

    escrow_window: int
    notice_period: int

    def __init__(self, chain: Chain, deployment: Deployment) -> None:
        self.chain, self.deployment, self._addresses = chain, deployment, deployment.addresses
        self.registry = self._contract("registry")
        self.ledger = self._contract("ledger")
        self.payment = self._contract("payment")
        self.credential = self._contract("credential")
        self.escrow = self._contract("escrow")
        self.channels = self._contract("channels")
        self.reputation = self._contract("reputation")
        self.has_warranty = deployment.warranty_contracts is not None
        self.directory = Directory(chain)
        self.exchanges = ExchangeIndex()
        self.channel_states = ChannelIndex()
        self.ratings = RatingIndex()

    @classmethod
    async def attach(cls, chain: Chain, deployment: Deployment) -> Self:
        """Check that the deployment is on this chain, then read its history. Nothing is sent."""
        require_same_chain(deployment, chain)
        self = cls(chain, deployment)
        for contract, index in self._indexed():
            if (code := await chain.rpc("eth_getCode", contract.address, "latest")) == "0x":
                raise InputError(f"{chain.node} has no code for {contract}; was the chain reset? Deploy again")
            if not contract.artifact.is_code_of(bytes_of(code)):
                raise InputError(f"the deployment's {contract} has other code than the workbench's, and could steal")
            chain.watcher.watch(contract.address, contract.artifact, index, deployment.block)
        await chain.watcher.sync()
        self.escrow_window = await self.escrow.read("window")
        self.notice_period = await self.channels.read("noticePeriod")
        return self

    def __repr__(self) -> str:
        return f"Contracts({', '.join(self.deployment.addresses)})"

    @property
    def warranty(self) -> Contract:
        """Raises if the deployment is from before there was one."""
        return self._contract("warranty")

    @property
    def stakes(self) -> Contract:
        """Raises if the deployment is from before there were any."""
        return self._contract("stakes")

    @property
    def payers(self) -> list[Contract]:
        """Those that can owe an agent money."""
        roles = ("payment", "credential", "escrow", "channels", "warranty", "stakes")
        return [self._contract(role) for role in roles if role in self._addresses]

    def require_warranty(self) -> None:
        """Raise unless the deployment has the contracts of warranty and stakes."""
        if not self.has_warranty:
            raise UnsupportedSettlement(
                "this deployment has no contracts for warranty and stakes; `dmas deploy --add-warranty`, with its "
                "--chain and --out, adds them and keeps its agents and money"
            )

    async def find(self, contract: str, event: str, exchange: bytes) -> Log | None:
        """An exchange's event, looking for new blocks if it has not been seen yet."""
        await self.chain.watcher.look_for(lambda: self.exchanges.get(contract, event, exchange))
        return self.exchanges.get(contract, event, exchange)

    def _contract(self, role: str) -> Contract:
        if role not in self._addresses:
            self.require_warranty()
        return Contract(self.chain, built_in()[CONTRACT_NAMES[role]], self._addresses[role])

    def _indexed(self) -> list[tuple[Contract, Index]]:
        indexed: list[tuple[Contract, Index]] = [
            (self.registry, self.directory),
            *((contract, self.exchanges) for contract in (self.ledger, self.payment, self.credential, self.escrow)),
            (self.channels, self.channel_states),
            (self.reputation, self.ratings),
        ]
        if self.has_warranty:
            indexed += [(self.warranty, self.exchanges), (self.stakes, self.directory)]
        return indexed
