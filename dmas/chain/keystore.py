"""An identity on disk: each key in a standard encrypted keystore file that only its owner can read."""

import json
import os
import tempfile
from functools import cache, partial
from itertools import count, takewhile
from pathlib import Path

from eth_account import Account
from eth_account.hdaccount import key_from_seed, seed_from_mnemonic

from dmas.chain.identity import Identity, KeyKind
from dmas.paths import read_file
from dmas.protocol.errors import DamagedFile, InputError

_PUBLIC_MNEMONIC = "test test test test test test test test test test test junk"  # anvil's and Hardhat's


def open_identity(folder: Path, password: str, *, development: bool) -> Identity:
    """The identity kept in `folder`; a new one if there is none. Only a development chain allows an empty password."""
    if not password and not development:
        raise InputError("keys for this chain need a password; only development keys may go without one")
    controllers = [read_key(path, password) for path in _files(folder, "controller")]
    encryption = [read_key(path, password) for path in _files(folder, "encryption")]
    if encryption and not controllers:
        raise DamagedFile(f"{folder / 'controller-0.json'} is missing")
    if not development and (public := _development_keys().intersection(controllers)):
        raise InputError(f"{Account.from_key(public.pop()).address} is a development account: everyone has its key")
    return Identity(controllers, encryption, partial(_save, folder, password))


def read_key(path: Path, password: str) -> bytes:
    """The private key in a version 3 keystore file."""
    try:
        return bytes(Account.decrypt(json.loads(read_file(path)), password))
    except (ValueError, KeyError, TypeError, AttributeError, NotImplementedError) as error:
        if "MAC mismatch" in str(error):
            raise InputError(f"the password does not open {path}, or the file is damaged") from None
        raise DamagedFile(f"{path} is not a keystore file") from None


def _files(folder: Path, kind: KeyKind) -> list[Path]:
    return list(takewhile(Path.exists, (folder / f"{kind}-{number}.json" for number in count())))


def _save(folder: Path, password: str, kind: KeyKind, key: bytes) -> None:
    # Stretching an empty password protects nothing, and would cost a second for each key.
    keystore = Account.encrypt(key, password) if password else Account.encrypt(key, "", "pbkdf2", 1)
    with tempfile.NamedTemporaryFile("w", dir=folder, delete=False) as file:  # created for its owner alone
        json.dump(keystore, file)
        file.flush()
        os.fsync(file.fileno())
    Path(file.name).replace(folder / f"{kind}-{len(_files(folder, kind))}.json")


@cache
def _development_keys() -> set[bytes]:
    seed = seed_from_mnemonic(_PUBLIC_MNEMONIC, "")
    return {key_from_seed(seed, f"m/44'/60'/0'/0/{number}") for number in range(20)}
