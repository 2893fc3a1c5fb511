"""An identity on disk: each key in a standard encrypted keystore file that only its owner can read."""

import json
from functools import cache, partial
from pathlib import Path

from eth_account import Account
from eth_account.hdaccount import key_from_seed, seed_from_mnemonic
from eth_account.signers.local import LocalAccount
from pydantic import Field
from pydantic_core import from_json  # unlike json.loads, it limits the depth of nesting

from dmas.chain.identity import Identity, KeyKind
from dmas.paths import read_file, write_file
from dmas.protocol.errors import DamagedFile, InputError
from dmas.protocol.ids import checksum
from dmas.protocol.model import Model

_PUBLIC_MNEMONIC = "test test test test test test test test test test test junk"  # anvil's and Hardhat's


class _Label(Model):
    address: str = Field(pattern=r"^(0x)?[0-9a-fA-F]{40}$")


def open_identity(folder: Path, password: str, *, development: bool) -> Identity:
    """The identity kept in `folder`; a new one if there is none. Only a development chain allows an empty password."""
    _require_password(password, development)
    controllers = [read_account(path, password, development=development) for path in _files(folder, "controller")]
    encryption = [read_key(path, password) for path in _files(folder, "encryption")]
    if encryption and not controllers:
        raise DamagedFile(f"{folder / 'controller-0.json'} is missing")
    return Identity([bytes(account.key) for account in controllers], encryption, partial(_save, folder, password))


def address_in(folder: Path) -> str | None:
    """The address of the identity kept in `folder`, as its file is labelled. It takes no password."""
    for path in _files(folder, "controller"):
        label = _Label.decode(read_file(path), f"the keystore file {path}", DamagedFile)
        return checksum("0x" + label.address[-40:])
    return None


def adopt(folder: Path, account: LocalAccount, password: str) -> None:
    """Make `account` the identity kept in `folder`. One that is there already is never replaced."""
    if (held := address_in(folder)) is None:
        _save(folder, password, "controller", bytes(account.key))
    elif held != account.address:
        raise InputError(
            f"{folder} holds the key of {held}, not of {account.address}; use another name or state folder"
        )


def read_account(path: Path, password: str, *, development: bool) -> LocalAccount:
    """The account in a keystore file. Off a development chain, one whose key everybody knows is refused."""
    _require_password(password, development)
    try:
        account = Account.from_key(read_key(path, password))
    except ValueError:
        raise DamagedFile(f"{path} does not hold an account's key") from None
    if not development and bytes(account.key) in _development_keys():
        raise InputError(f"{account.address} is a development account: everyone has its key")
    return account


def read_key(path: Path, password: str) -> bytes:
    """The private key in a version 3 keystore file."""
    text = read_file(path)
    try:
        key = bytes(Account.decrypt(from_json(text), password))
    except Exception as error:  # the library checks nothing, so damage shows as any error at all
        if "MAC mismatch" in str(error):
            advice = "commands read it from DMAS_PASSWORD, which must be unset for a key that was saved with none"
            raise InputError(f"the password does not open {path}, or the file is damaged; {advice}") from None
        raise DamagedFile(f"{path} is not a keystore file") from None
    if len(key) != 32:
        raise DamagedFile(f"{path} does not hold a 32-byte key")
    return key


def _require_password(password: str, development: bool) -> None:
    if not password and not development:
        raise InputError("off a development chain, keys need a password; commands read it from DMAS_PASSWORD")


def _files(folder: Path, kind: KeyKind) -> list[Path]:
    """Numbered from 0. A gap is an error: filling it would put a new key in the place of a lost one."""
    found = set(folder.glob(f"{kind}-*.json"))
    files = [folder / f"{kind}-{number}.json" for number in range(len(found))]
    if missing := set(files) - found:
        raise DamagedFile(f"{min(missing)} is missing")
    return files


def _save(folder: Path, password: str, kind: KeyKind, key: bytes) -> None:
    # Stretching an empty password protects nothing, and would cost a second for each key.
    keystore = Account.encrypt(key, password) if password else Account.encrypt(key, "", "pbkdf2", 1)
    write_file(folder / f"{kind}-{len(_files(folder, kind))}.json", json.dumps(keystore).encode(), private=True)


@cache
def _development_keys() -> set[bytes]:
    seed = seed_from_mnemonic(_PUBLIC_MNEMONIC, "")
    return {key_from_seed(seed, f"m/44'/60'/0'/0/{number}") for number in range(20)}
