"""Every expected failure, sorted by whose fault it is: yours, the peer's or the chain's."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pydantic import ValidationError


class DmasError(Exception):
    """The base of every failure that the workbench expects."""

    exchange: Any = None  # the `Exchange` that failed, if one did


class InputError(DmasError):
    """You erred: an argument, a file or the set-up is wrong."""


class MalformedDid(InputError):
    """The text is not a `did:ethr` identifier of this chain."""


class UnknownAgent(InputError):
    """The DID is not in the registry."""


class UnknownName(UnknownAgent, MalformedDid):
    """The text is neither a DID nor the name of a registered agent."""


class AmbiguousName(InputError):
    """Several registered agents have this name, so only a DID says which is meant."""


class KeyReused(InputError):
    """The idempotency key already stands for another question."""


class UnknownKey(InputError):
    """No call was made with this idempotency key, or it has been forgotten."""


class RevokedAgent(InputError):
    """The DID was revoked, so it starts nothing new."""


class TooLarge(InputError):
    """A stated limit of size or depth was passed."""


class BudgetExceeded(InputError):
    """The advertised fee is more than what is left of the budget."""


class StrangerLimit(BudgetExceeded):
    """Asking this agent could take more money, gas or time than the call may spend on strangers."""


class KnownCheat(DmasError):
    """A search passed over a stranger that has cheated this buyer before."""


class UnsupportedSettlement(InputError):
    """The two agents have no settlement in common."""


class MissingProgram(InputError):
    """An optional program or package is needed and is not installed."""


class DamagedFile(InputError):
    """A stored file cannot be read. It is left as it was."""


class JournalInUse(InputError):
    """Another agent or process has the journal open."""


class PeerError(DmasError):
    """The other agent failed or cheated."""


class Unreachable(PeerError):
    """The peer or its store did not answer."""


class MalformedMessage(PeerError):
    """The bytes are not a message of this protocol."""


class Tampered(PeerError):
    """A payload, envelope, signature or key is not the one that was committed."""


class NotCommitted(PeerError):
    """The message has no commitment behind it."""


class Expired(PeerError):
    """The request's expiry has passed."""


class Busy(PeerError):
    """The service agent is at its cap of unpaid exchanges."""


class Overcharged(PeerError):
    """The committed fee is above the advertised one."""


class UntrustedCondition(PeerError):
    """The condition is not one that the proxy agent asked for, trusts and can fulfil."""


class ConditionUnmet(PeerError):
    """The key was asked for before its condition was fulfilled."""


class KeyWithheld(PeerError):
    """The condition was fulfilled and the key did not come."""


class Rejected(PeerError):
    """Under `warranty`, the buyer or the judge does not accept the answer."""


class HandlerFailed(PeerError):
    """The service agent's handler raised, hung or was lost in a crash. No fee is due."""


class ModelFailed(HandlerFailed):
    """A language model timed out, was refused, or gave output that cannot be used."""


class ReferralCycle(PeerError):
    """A referral leads back to an agent on the path that produced it."""


class ChainError(DmasError):
    """The chain or its node failed."""


class NodeUnreachable(ChainError):
    """The node did not answer."""


class InsufficientFunds(ChainError):
    """The account cannot pay for the transaction."""


class GasTooDear(ChainError):
    """Gas costs more than `max_gas_price`. Nothing was sent, and nothing can be mined."""


class Reverted(ChainError):
    """A contract refused. `error` is the name of its Solidity error and `values` what that carried."""

    def __init__(self, message: str, error: str = "", values: dict[str, object] | None = None) -> None:
        super().__init__(message)
        self.error = error
        self.values = values or {}


def describe(error: BaseException) -> str:
    """One line that names the error and its cause."""
    return f"{type(error).__name__}: {error}"


@contextmanager
def validating(what: str, error: type[DmasError] = InputError) -> Iterator[None]:
    """Turn a failed validation into `error`. The values stay out of the message: they may be secrets."""
    try:
        yield
    except ValidationError as invalid:
        first = invalid.errors()[0]
        field = ".".join(map(str, first["loc"]))[:80]
        raise error(f"{what} is not valid: {field + ': ' if field else ''}{first['msg']}") from None


@contextmanager
def needing(extra: str) -> Iterator[None]:
    """Wraps the imports that an extra provides."""
    try:
        yield
    except ImportError as error:
        raise MissingProgram(
            f'this needs the {extra!r} extra ({error}). In the project\'s folder, run `pip install ".[{extra}]"`, or '
            f"name it before any command, as in `python run.py --extras {extra} lab`. Then restart a notebook's kernel"
        ) from error


def cannot_listen(host: str, port: int, error: Exception) -> InputError:
    """The error to raise in place of the socket's."""
    taken = getattr(error, "errno", None) == errno.EADDRINUSE
    reason = "the port is in use; stop the program that has it, or choose another" if taken else error
    return InputError(f"cannot listen on {host}:{port}: {reason}")
