"""An agent's private keys."""

from collections.abc import Callable
from typing import Literal

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from eth_account import Account
from eth_account.signers.local import LocalAccount
from eth_keys.datatypes import PrivateKey

from dmas.protocol.errors import InputError

KeyKind = Literal["controller", "encryption"]


class Identity:
    """Accounts that sign, and X25519 keys that decrypt. Old ones are kept, so that open exchanges can end.

    The first account's address is the identity. `save` is given each new key before it is used.
    """

    def __init__(
        self,
        controllers: list[bytes] | None = None,
        encryption: list[bytes] | None = None,
        save: Callable[[KeyKind, bytes], None] = lambda kind, key: None,
    ) -> None:
        self._save = save
        self._accounts: dict[str, LocalAccount] = {a.address: a for a in map(Account.from_key, controllers or [])}
        self._signers: dict[str, PrivateKey] = {}
        self.keys = [X25519PrivateKey.from_private_bytes(key) for key in encryption or []]
        self.account: LocalAccount = next(iter(self._accounts.values()), None) or self.add_account()
        self.address: str = self.account.address
        if not self.keys:
            self.add_key()

    def __repr__(self) -> str:
        return f"Identity({self.address})"

    @property
    def addresses(self) -> list[str]:
        """Of every account held, past and present."""
        return list(self._accounts)

    @property
    def public_keys(self) -> list[bytes]:
        """Of every encryption key held, the newest last."""
        return [key.public_key().public_bytes_raw() for key in self.keys]

    def add_account(self, account: LocalAccount | None = None) -> LocalAccount:
        """Hold one more account; by default a new one."""
        account = account or Account.create()
        if account.address not in self._accounts:
            self._save("controller", bytes(account.key))
            self._accounts[account.address] = account
        return account

    def add_key(self) -> bytes:
        """Make a new encryption key, and give its public half."""
        key = X25519PrivateKey.generate()
        self._save("encryption", key.private_bytes_raw())
        self.keys.append(key)
        return self.public_keys[-1]

    def use(self, controller: str) -> None:
        """Send transactions from this account from now on."""
        self.account = self._held(controller)

    def signer(self, address: str) -> PrivateKey:
        """The key of one of the accounts, to sign off the chain."""
        if address not in self._signers:
            self._signers[address] = PrivateKey(bytes(self._held(address).key))
        return self._signers[address]

    def _held(self, address: str) -> LocalAccount:
        if address not in self._accounts:
            raise InputError(f"identity {self.address} needs the key of {address}, which is not among its keys")
        return self._accounts[address]
