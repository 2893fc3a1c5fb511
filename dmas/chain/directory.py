"""Resolves DIDs, from an index of the events of the registry and the stakes. It makes no call per agent."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from dmas.chain.connection import Chain
from dmas.chain.watcher import Log
from dmas.protocol.capability import Capability, Listing, Profile
from dmas.protocol.errors import AmbiguousName, DmasError, PeerError, RevokedAgent, Tampered, UnknownAgent, UnknownName
from dmas.protocol.ids import AgentRef, address_of, did_of, keccak, make_did

_CAPABILITY = b"did/svc/AgentCapability".ljust(32, b"\0")
_NAME_SECONDS = 1  # how stale the registry may be when a name is looked up
_REVOKED = 2  # AgentRegistry.Status


@dataclass
class Record:
    """What the registry has said about one identity."""

    rank: int = 0  # how many registered before it
    schema: bytes = b""
    stored: dict[str, Any] = field(default_factory=dict)  # the arguments of the latest AgentChanged
    keys: set[bytes] = field(default_factory=set)  # every key that it has registered
    stake: int = 0
    profile: Profile | None = None  # parsed on first use


class Directory:
    """Everyone in the registry, as of the watcher's last block."""

    def __init__(self, chain: Chain) -> None:
        self._chain = chain
        self.records: dict[str, Record] = {}  # by identity address
        self.own: set[str] = set()  # the DIDs of the agents that this world added. All others are strangers
        self._services: tuple[Profile, ...] | None = None

    def apply(self, log: Log) -> None:
        if log.name == "Withdrawn":  # anyone can have the stakes say this of any address
            return
        record = self.records.setdefault(log["identity"], Record(len(self.records)))
        if log.name == "DIDAttributeChanged" and log["name"] == _CAPABILITY and log["validTo"]:
            record.schema = log["value"]
        elif log.name == "AgentChanged":
            record.stored, record.profile, self._services = log.args, None, None
            record.keys.add(log["key"])
        elif log.name == "StakeChanged":
            record.stake, record.profile, self._services = 0 if log["leavesAt"] else log["amount"], None, None

    def clear(self) -> None:
        self.records, self._services = {}, None

    async def resolve(self, agent: AgentRef, *, revoked: bool = False) -> Profile:
        """An agent's profile. A revoked one is an error, unless `revoked` allows it."""
        return await self.resolve_did(await self.did_for(agent), revoked=revoked)

    async def did_for(self, agent: AgentRef) -> str:
        """The DID of an agent or of a name. Anyone can register any name, so a shared one is refused, never guessed."""
        if (name := did_of(agent)).startswith("did:"):
            return name
        await self._chain.watcher.sync(max_age=_NAME_SECONDS)
        await self._chain.watcher.look_for(lambda: self._named(name))
        if not (named := self._named(name)):
            raise UnknownName(f"{name[:80]!r} is neither a DID nor the name of a registered agent")
        if len(named) > 1:
            dids = ", ".join(profile.did for profile in named[:5])
            raise AmbiguousName(f"{len(named)} agents are named {name!r}; give the DID of one, such as {dids}")
        return named[0].did

    async def dids_for(self, agents: Iterable[AgentRef]) -> list[str]:
        """For a search, in which an unknown name fails alone, as an unknown DID does."""
        dids = list(map(did_of, agents))
        for at, did in enumerate(dids):
            with suppress(UnknownName):
                dids[at] = await self.did_for(did)
        return dids

    async def resolve_did(self, did: str, *, revoked: bool = False) -> Profile:
        """As `resolve`, for what a peer sent: a name is not a DID."""
        address = address_of(did, self._chain.id)
        await self._chain.watcher.look_for(lambda: self.records.get(address, Record()).stored)
        return self._parsed(address) if revoked else self.profile(address)

    def profile(self, address: str, *, revoked: bool = False) -> Profile:
        """By address, and without looking for new blocks.

        With `revoked`, it is for finishing what is open, which a peer must not be able to block: a revoked agent will
        do, and so will one that has since published junk as its schema.
        """
        try:
            profile = self._parsed(address)
        except PeerError:
            if not revoked:
                raise
            return self._profile(address, Capability(name=address))
        if profile.revoked and not revoked:
            raise RevokedAgent(f"{profile.name} ({profile.did}) was revoked")
        return profile

    def lookup(self, did: str) -> Profile | None:
        """The profile, revoked or not; None for anything that does not resolve."""
        with suppress(DmasError):
            return self._parsed(address_of(did, self._chain.id))
        return None

    async def listings(self, agents: Iterable[AgentRef]) -> tuple[Listing, ...]:
        """How a router lists these agents."""
        profiles = [await self.resolve(agent) for agent in agents]
        return tuple(profile.capability.listing(profile.did) for profile in profiles)

    async def require_key(self, address: str, key: bytes) -> None:
        """Raise unless the identity registered this key. An old one will do: it may have rotated since."""
        await self._chain.watcher.look_for(lambda: key in self.records.get(address, Record()).keys)
        if key not in self.records.get(address, Record()).keys:
            raise Tampered("the key in the payload is not one that the proxy agent registered")

    def everyone(self) -> list[Profile]:
        """By name. Anyone can register any bytes as a schema, so those that do not parse are left out."""
        profiles = (self.lookup(make_did(self._chain.id, address)) for address in self.records)
        return sorted(filter(None, profiles), key=lambda profile: profile.name)

    def services(self) -> tuple[Profile, ...]:
        """The service agents that can be asked. One that accepts no settlement is off sale."""
        if self._services is None:
            sellers = (p for p in self.everyone() if p.capability.type == "ServiceAgent")
            self._services = tuple(p for p in sellers if p.capability.settlements and not p.revoked)
        return self._services

    def _named(self, name: str) -> list[Profile]:
        """Service agents that can be asked come before any others."""
        return [p for p in self.services() if p.name == name] or [p for p in self.everyone() if p.name == name]

    def _parsed(self, address: str) -> Profile:
        if (record := self.records.get(address)) is None or not record.stored:
            raise UnknownAgent(f"{make_did(self._chain.id, address)} is not in the registry")
        if record.profile is None:
            what = f"the capability schema of {make_did(self._chain.id, address)}"
            if keccak(record.schema) != record.stored["capabilityHash"]:
                raise Tampered(f"{what} is not the one whose hash the registry stores")
            record.profile = self._profile(address, Capability.decode(record.schema, what))
        return record.profile

    def _profile(self, address: str, capability: Capability) -> Profile:
        record, did = self.records[address], make_did(self._chain.id, address)
        keys, revoked = (record.stored["controller"], record.stored["key"]), record.stored["status"] == _REVOKED
        return Profile(did, address, *keys, capability, capability.name, revoked, record.stake, record.rank)
