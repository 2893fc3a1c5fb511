"""`dmas node`, `compile` and `deploy`: a chain that lasts, and the contracts on it."""

import asyncio
import os
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import dmas
from dmas import paths
from dmas.cli import common as cli
from dmas.cli import network
from dmas.clock import closing
from dmas.protocol.errors import InputError, NodeUnreachable

if TYPE_CHECKING:
    from eth_account.signers.local import LocalAccount

    from dmas.chain.artifacts import Artifact
    from dmas.chain.deployment import Contracts


_NODE_PORT = 8545


@cli.command
async def node(
    host: network.HostOption = "127.0.0.1",
    port: network.PortOption = _NODE_PORT,
    block_time: Annotated[float, typer.Option(min=0, help="Seconds a block; 0 mines each transaction at once.")] = 0,
    state: network.StateOption = None,
) -> None:
    """Run a development chain (anvil) that keeps its history between runs, as chain.json in the state folder."""
    from filelock import FileLock, Timeout

    from dmas.chain.nodes.anvil import AnvilNode
    from dmas.serving import stop_signal

    (state := network.folder(state)).mkdir(parents=True, exist_ok=True)
    try:
        lock, saved = FileLock(state / "chain.lock").acquire(timeout=0), state / "chain.json"
    except Timeout:
        raise InputError(f"another node is running on {state}") from None
    with lock:
        async with closing(await AnvilNode.start(block_time, host=host, port=port, state=saved)) as anvil:
            stop = stop_signal()
            cli.say(f"A development chain is at {anvil.url}, saved in {saved}. Ctrl-C stops it.")
            while not stop.is_set():
                if not anvil.server.running:
                    raise NodeUnreachable("anvil stopped by itself")
                await asyncio.sleep(0.1)


@cli.app.command("compile")
def compile_command(
    files: Annotated[list[Path] | None, typer.Argument(help="Solidity files of your own. Default: contracts/.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Where to write the build.")] = None,
) -> None:
    """Build the contracts through py-solc-x. Needs Node.js."""
    from dmas.chain.artifacts import COMPILED
    from dmas.chain.compiler import compile_contracts, read_sources

    if out is None and (files or not paths.IN_CHECKOUT):
        raise InputError("say where the build goes, with --out; only a checkout's own build is replaced in place")
    build = compile_contracts(read_sources(files) if files else None)
    build.save(target := out or COMPILED)
    cli.say(f"Compiled {', '.join(build.contracts)} with {build.compiler} into {target.name}")


@cli.command
async def deploy(
    sending: network.Sending,
    chain: Annotated[str, typer.Option(metavar="URL", help="The node.")] = f"http://127.0.0.1:{_NODE_PORT}",
    out: Annotated[Path, typer.Option(metavar="FILE", help="The deployment file to write.")] = network.DEPLOYMENT,
    escrow_window: Annotated[
        int | None, typer.Option(min=1, help="Seconds until an unclaimed fee can be taken back. Default: 600.")
    ] = None,
    notice_period: Annotated[
        int | None, typer.Option(min=1, help="Seconds to redeem a channel that is closing. Default: 600.")
    ] = None,
    add_warranty: Annotated[
        bool,
        typer.Option("--add-warranty", help="Add warranty and stakes to a deployment that is older than they are."),
    ] = False,
    checker: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Also deploy a checker: Factoring, SubsetSum, or BUILD.json:NAME."),
    ] = None,
    keystore: network.KeystoreOption = None,
    state: network.StateOption = None,
) -> None:
    """Deploy the contracts, and write the file by which others find them. Running it again keeps them."""
    from dmas.chain.deployment import CONTRACT_NAMES, deploy_contracts, deploy_warranty

    if not chain.startswith(("http://", "https://")):
        raise InputError("--chain is the http:// or https:// URL of a lasting node; `dmas node` runs one")
    if not os.access(out.resolve().parent, os.W_OK):
        raise InputError(f"cannot write {out}: its folder is missing or read-only")
    given = {"escrow_window": escrow_window, "notice_period": notice_period}
    periods = {name: seconds for name, seconds in given.items() if seconds}
    artifact = _checker(checker) if checker else None

    await network.require_blocks(chain, sending.confirmations)
    async with closing(await dmas.Chain.connect(chain, **asdict(sending))) as connection:
        standing = await _standing(connection, out, periods) if out.exists() else None
        if standing and not (artifact or (add_warranty and not standing.has_warranty)):
            cli.note(f"{out} is deployed already, so nothing was sent.")
            deployment = standing.deployment
        else:
            account = await _deployer(connection, network.folder(state), keystore)
            deployment = standing.deployment if standing else await deploy_contracts(connection, account, **periods)
            if standing and add_warranty and not standing.has_warranty:
                added = await deploy_warranty(connection, account, deployment.ledger, standing.escrow_window)
                deployment = deployment.but(warranty_contracts=added)
            deployment.save(out)
        judge = await connection.deploy(account, artifact) if artifact else None
    for role, address in deployment.addresses.items():
        cli.say(f"{CONTRACT_NAMES[role]:15} {address}")
    cli.say(f"The deployment on chain {deployment.chain_id} is in {out}.")
    if judge:
        cli.say(f"The checker {judge.artifact.name} is not in that file. Name it with --judge {judge.address}")


def _checker(name: str) -> "Artifact":
    file, _, name = name.rpartition(":")
    artifact = (dmas.Build.load(file) if file else dmas.Build.built_in())[name]
    if "accepts" not in artifact.functions or len(artifact.functions["accepts"].inputs) != 2:
        raise InputError(f"{name} is no checker: it has no function accepts(question, answer)")
    return artifact


async def _standing(chain: "dmas.Chain", path: Path, periods: dict[str, int]) -> "Contracts | None":
    """The file's contracts; None if its development chain was reset. Any other file may be the only way to money."""
    from dmas.chain.deployment import Contracts

    old = dmas.Deployment.load(path)
    same_node = chain.is_development and old.rpc == chain.node.url
    if same_node and await chain.rpc("eth_getCode", old.registry, "latest") == "0x":
        return None
    try:
        contracts = await Contracts.attach(chain, old)
        if any(getattr(contracts, name) != seconds for name, seconds in periods.items()):
            raise InputError("its escrow window or notice period differs")
    except InputError as error:
        raise InputError(f"{path} holds another deployment ({error}); name a new file with --out") from None
    return contracts


async def _deployer(chain: "dmas.Chain", state: Path, keystore: Path | None) -> "LocalAccount":
    """It only pays for the gas: the contracts have no owner."""
    from dmas.chain.keystore import open_identity, read_account
    from dmas.storage.state import AgentFolder

    if keystore:
        return read_account(keystore, cli.password(), development=chain.is_development)
    if chain.is_development:
        return await chain.new_account("deployer")
    await network.ready_keys(chain, state, "deployers", ["deployer"], None)
    return open_identity(AgentFolder.of(state, "deployers", "deployer").path, cli.password(), development=False).account
