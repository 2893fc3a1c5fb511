"""Where the contracts, the data and the notebooks are: beside the package in a checkout, inside it in a wheel."""

from pathlib import Path

from dmas.protocol.errors import InputError

_PACKAGE = Path(__file__).resolve().parent

IN_CHECKOUT = not (_PACKAGE / "bundled").is_dir()
ROOT = _PACKAGE.parent if IN_CHECKOUT else _PACKAGE / "bundled"
CONTRACTS = ROOT / "contracts"
DATA = ROOT / "data"
NOTEBOOKS = ROOT / "notebooks"


def read_file(path: str | Path) -> bytes:
    """A file that the user named."""
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
