"""The groups of options with which a command reaches a lasting network, and what they open."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

import dmas
from dmas.cli import common as cli
from dmas.clock import closing
from dmas.protocol.errors import ChainError, InputError
from dmas.protocol.limits import MAX_GAS_PRICE

DEPLOYMENT = Path("deployment.json")

StateOption = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Where keys are kept. Default: DMAS_STATE or dmas-state.")
]
HostOption = Annotated[str, typer.Option(help="The address to listen on.")]
PortOption = Annotated[int, typer.Option(min=0, max=65_535, help="0 takes any free one.")]
KeystoreOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Use the account in this keystore, not a new one.")
]
IpfsOption = Annotated[
    str | None, typer.Option(metavar="URL", help="Your IPFS daemon's RPC interface, as the store of envelopes.")
]


@dataclass(kw_only=True)
class Sending:
    """How transactions are sent."""

    confirmations: cli.ConfirmationsOption = None
    max_gas_price: Annotated[
        int, typer.Option(min=0, metavar="WEI", help="The most to pay for a unit of gas, except near a deadline.")
    ] = MAX_GAS_PRICE


@dataclass(kw_only=True)
class Joining(Sending):
    """Which deployment to join, and where the agents' keys are. DMAS_PASSWORD holds their password."""

    deployment: Annotated[Path | None, typer.Option(metavar="FILE", help="Written by `dmas deploy`.")] = None
    chain: Annotated[
        str | None, typer.Option(help="An RPC URL. Default: the deployment's. Without one, embedded or anvil too.")
    ] = None
    state: StateOption = None
    allow_private: Annotated[
        bool, typer.Option("--allow-private", help="Reach private addresses, and publish one.")
    ] = False

    def __post_init__(self) -> None:
        self.deployment, self.state = self.deployment or DEPLOYMENT, folder(self.state)

    @asynccontextmanager
    async def world(self, llm: "dmas.llm.Model | None" = None, **options: Any) -> "AsyncIterator[dmas.World]":
        """`options` are those of `World.create`. Agents that will be back keep their channels, and `llm` is closed."""
        async with llm or nullcontext():
            world = await dmas.World.create(
                self.chain,
                deployment=await self._read(self.deployment) if self.deployment else None,
                confirmations=self.confirmations,
                max_gas_price=self.max_gas_price,
                allow_private=self.allow_private,
                state=self.state,
                password=cli.password(),
                **options,
            )
            try:
                yield world
            finally:
                await world.close(settle=self.state is None)

    async def _read(self, path: Path) -> "dmas.Deployment":
        if not path.exists():
            raise InputError(f"cannot read {path}: there is none; `dmas deploy` writes it, and --deployment names it")
        deployment = dmas.Deployment.load(path)
        await require_blocks(node_of(self.chain, deployment, deployment.chain_id), self.confirmations)
        return deployment


def folder(state: Path | None) -> Path:
    """What `--state` asks for."""
    from dmas.storage.state import default_state

    return state or default_state()


def store(ipfs: str | None) -> "dmas.IpfsStore | None":
    """What `--ipfs` asks for."""
    return dmas.IpfsStore(ipfs) if ipfs else None


def node_of(chain: str | None, deployment: "dmas.Deployment | None", chain_id: int) -> str:
    """The URL of a node that has the chain's history: `--chain`, or else the deployment's."""
    if chain in ("embedded", "anvil"):
        raise InputError(f"--chain {chain} would start an empty chain; give the URL of a node on chain {chain_id}")
    if not (url := chain or (deployment and deployment.rpc)):
        raise InputError(f"no deployment names a node; give --chain with the URL of one on chain {chain_id}")
    return url


async def require_blocks(url: str, confirmations: int | None) -> None:
    """A node that mines only when it is sent a transaction would never confirm the last one."""
    async with closing(await dmas.Chain.connect(url, confirmations=confirmations)) as chain:
        with suppress(ChainError):  # it is not anvil
            if (wanted := chain.watcher.confirmations) > 1 and await chain.rpc("anvil_getAutomine") is True:
                raise InputError(f"{wanted} confirmations need blocks at intervals; start anvil with --block-time")


async def ready_keys(
    chain: "dmas.Chain", state: Path | None, role: str, names: Sequence[str], keystore: Path | None
) -> None:
    """Take in the user's keystore. Off a development chain, make the missing keys and name every unfunded account."""
    from dmas.chain.keystore import address_in, adopt, open_identity, read_account
    from dmas.storage.state import AgentFolder

    state, unfunded = folder(state), []
    for name in names if keystore or not chain.is_development else ():
        home = AgentFolder.of(state, role, name)
        if keystore:
            account = read_account(keystore, cli.password(), development=chain.is_development)
            for other in AgentFolder.all(state):
                if other != home and address_in(other.path) == account.address:
                    raise InputError(f"{account.address} is the agent in {other.path}, and an account has one DID")
            adopt(home.path, account, cli.password())
        if not chain.is_development:
            address = address_in(home.path) or open_identity(home.path, cli.password(), development=False).address
            used = int(await chain.rpc("eth_getTransactionCount", address, "latest"), 16)  # it may have rotated since
            if not used and not await chain.balance(address):
                unfunded.append(f"\n  {address}  {name}")
    if unfunded:
        raise InputError(
            f"nothing was sent. Fund these accounts on chain {chain.id}, then run this again; "
            f"their keys are in {state}:{''.join(unfunded)}"
        )
