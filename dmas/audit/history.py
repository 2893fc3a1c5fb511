"""What an audit reads from a chain that nobody has indexed: the code of contracts, and single events."""

from contextlib import suppress

from dmas.audit.report import CannotTell, CheckFailed, require
from dmas.chain.artifacts import built_in
from dmas.chain.connection import Chain, Contract
from dmas.chain.deployment import CONTRACT_NAMES, Deployment
from dmas.chain.nodes.rpc import Json, Refused
from dmas.chain.watcher import Log
from dmas.protocol.capability import Capability
from dmas.protocol.errors import MalformedMessage
from dmas.protocol.events import Party
from dmas.protocol.ids import bytes_of, hex_of, keccak, make_did

_MAX_CHANGES = 100  # of a DID, in search of its name
_CONSTRUCTED_WITH = {  # the getters of each constructor's arguments
    "registry": (),
    "ledger": ("registry",),
    "payment": ("ledger",),
    "credential": ("ledger",),
    "escrow": ("ledger", "window"),
    "warranty": ("ledger", "window", "stakes"),
    "channels": ("registry", "noticePeriod"),
}


class Verified:
    """The contracts behind one bundle, each checked on first use. `addresses` lists them by role."""

    ledger: Contract  # these two are checked first, since the others must be wired to them
    registry: Contract

    def __init__(self, chain: Chain, deployment: Deployment | None) -> None:
        self.chain, self._deployment = chain, deployment
        self.addresses: dict[str, str] = {}
        self._known: dict[str, tuple[str, Contract]] = {}
        self._names: dict[str, str] = {}

    async def require(self, role: str, address: str) -> Contract:
        """The contract, which must be a released build of this role."""
        match await self.identify(address):
            case (found, contract) if found == role:
                return contract
        raise CheckFailed("code", f"{address} does not hold a released build of {CONTRACT_NAMES[role]} on this chain")

    async def identify(self, address: str) -> tuple[str, Contract] | None:
        """The role and the contract, or None for code that is not ours."""
        if address not in self._known:
            code = bytes_of(await self.chain.rpc("eth_getCode", address, "latest"))
            for role in _CONSTRUCTED_WITH:
                if (artifact := built_in()[CONTRACT_NAMES[role]]).is_code_of(code):
                    await self._check(role, contract := Contract(self.chain, artifact, address), code)
                    self._known[address] = role, contract
        return self._known.get(address)

    async def party(self, identity: str) -> Party:
        """An agent's DID and name."""
        name = self._names[identity] = self._names.get(identity) or await _name(self.registry, identity)
        return Party(make_did(self.chain.id, identity), name)

    async def _check(self, role: str, contract: Contract, code: bytes) -> None:
        if self._deployment:
            pinned = self._deployment.addresses.get(role, "any that the deployment has")
            require(contract.address == pinned, "deployment", f"the {role} is {contract.address}, not {pinned}")
        # A constructor's argument is copied to each place that uses it, and a getter shows only one of the copies.
        # So the constructor is run again, without a transaction, and must give this very code.
        arguments = [self.addresses.get(name) or await contract.read(name) for name in _CONSTRUCTED_WITH[role]]
        creation = contract.artifact.bytecode + contract.artifact.functions["constructor"].encode(tuple(arguments))
        rebuilt = bytes_of(await self.chain.rpc("eth_call", {"data": hex_of(creation)}, "latest"))
        require(rebuilt == code, "wiring", f"{contract} is not wired to this bundle's ledger and registry")
        if self.addresses.setdefault(role, contract.address) != contract.address:
            self.addresses[f"{role} {len(self.addresses)}"] = contract.address


async def event_in(
    transaction: bytes, contract: Contract, name: str, subject: bytes, check: str, *, stored: bool
) -> Log:
    """The contract's event about `subject`, which this transaction must have emitted.

    A node answers alike for a transaction that never was and for one that it has dropped from its index. So a missing
    one fails the check only if the contract has not `stored` what the event announces, or another one emitted it.
    """
    sent = hex_of(transaction)
    receipt = await contract.chain.rpc("eth_getTransactionReceipt", sent)
    if receipt is None and stored and not await _emitted_by_another(sent, contract, name, subject):
        causes = "Either it has pruned its transaction index or the hash is wrong: ask a node that keeps a full index"
        raise CannotTell(check, f"the node does not know transaction {sent}. {causes}")
    for log in _decoded(contract, receipt["logs"] if receipt else []):
        if log.name == name and log["id"] == subject:
            if log.block > contract.chain.watcher.height:
                raise CannotTell(check, f"transaction {sent} does not have its confirmations yet")
            return log
    raise CheckFailed(check, f"no transaction {sent} emitted {name} for {hex_of(subject)}")


async def events_about(contract: Contract, subject: bytes, first: int, last: int | None = None) -> list[Log]:
    """The contract's confirmed events whose first indexed argument is `subject`."""
    last = contract.chain.watcher.height if last is None else last
    return _decoded(contract, await contract.chain.rpc.logs(first, last, _about(contract, subject)))


async def _name(registry: Contract, identity: str) -> str:
    """The name that an identity has now, found as a DID resolver would: from the last change backwards."""
    _, _, block, _, schema_hash = await registry.read("agents", identity)
    for _ in range(_MAX_CHANGES):
        logs = await events_about(registry, bytes_of(identity), block, block)
        for schema in (log["value"] for log in logs if "value" in log.args and keccak(log["value"]) == schema_hash):
            with suppress(MalformedMessage):
                return Capability.decode(schema).name
        if not (block := min((log.args.get("previousChange", block) for log in logs), default=0)):
            break
    return identity[:10]


async def _emitted_by_another(transaction: str, contract: Contract, name: str, subject: bytes) -> bool:
    """One query, because reading a whole chain in the pieces that a node allows can take hours."""
    try:
        logs = await contract.chain.rpc("eth_getLogs", {"fromBlock": "0x0"} | _about(contract, subject))
    except Refused:
        return False
    return any(log.name == name and log.transaction != transaction for log in _decoded(contract, logs))


def _about(contract: Contract, subject: bytes) -> Json:
    return {"address": contract.address, "topics": [None, hex_of(subject.rjust(32, b"\0"))]}


def _decoded(contract: Contract, logs: list[Json]) -> list[Log]:
    ours = (raw for raw in logs if raw["address"].lower() == contract.address.lower())
    return [Log.decode(contract.address, contract.artifact, raw) for raw in ours]
