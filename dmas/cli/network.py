"""What the commands of a lasting network share: default files, keys, the store, and stopping on a signal."""

import asyncio
import signal
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import dmas
from dmas.cli import common as cli
from dmas.protocol.errors import InputError

if TYPE_CHECKING:
    from dmas.agents.state import Home, Role
    from dmas.chain.connection import Chain

DEPLOYMENT = Path("deployment.json")
STATE = Path("dmas-state")
NODE_PORT = 8545

DeploymentOption = Annotated[Path, typer.Option(metavar="FILE", help="Written by `dmas deploy`.")]
StateOption = Annotated[
    Path, typer.Option(metavar="DIR", help="Where keys and journals are kept. DMAS_PASSWORD holds the keys' password.")
]
RpcOption = Annotated[str | None, typer.Option(metavar="URL", help="The node. Default: the deployment's.")]
HostOption = Annotated[str, typer.Option(help="The address to listen on.")]
KeystoreOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Use the account in this keystore, not a new one.")
]
IpfsOption = Annotated[
    str | None, typer.Option(metavar="URL", help="Your IPFS daemon's RPC interface, as the store of envelopes.")
]


def store(ipfs: str | None) -> "dmas.IpfsStore | None":
    """What `--ipfs` asks for."""
    return dmas.IpfsStore(ipfs) if ipfs else None


async def ready_keys(chain: "Chain", state: Path, role: "Role", names: Sequence[str], keystore: Path | None) -> None:
    """Take in the user's keystore. Off a development chain, make the missing keys and name every unfunded account."""
    from dmas.agents.state import Home
    from dmas.chain.keystore import address_in, open_identity

    unfunded = []
    for name in names:
        home = Home.of(state, role, name)
        if keystore:
            _adopt(chain, state, home, keystore)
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


def _adopt(chain: "Chain", state: Path, home: "Home", keystore: Path) -> None:
    from dmas.agents.state import Home
    from dmas.chain.keystore import address_in, adopt, read_account

    account = read_account(keystore, cli.password(), development=chain.is_development)
    for other in Home.all(state):
        if other != home and address_in(other.path) == account.address:
            raise InputError(f"{account.address} is already the agent in {other.path}, and an account has one DID")
    adopt(home.path, account, cli.password())


def stop_signal() -> asyncio.Event:
    """Set by the first SIGTERM or Ctrl-C. A second one ends the process at once."""
    stop, loop = asyncio.Event(), asyncio.get_running_loop()
    signals = (signal.SIGTERM, signal.SIGINT)

    def handle(*_: object) -> None:
        for number in signals:
            signal.signal(number, signal.SIG_DFL)
        loop.call_soon_threadsafe(stop.set)

    for number in signals:
        signal.signal(number, handle)
    return stop
