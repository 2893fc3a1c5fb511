"""What a user is told when a server cannot have its port."""

import errno

from dmas.protocol.errors import InputError


def cannot_listen(host: str, port: int, error: Exception) -> InputError:
    """The error to raise in place of the socket's."""
    taken = getattr(error, "errno", None) == errno.EADDRINUSE
    reason = "the port is in use; stop the program that has it, or choose another" if taken else error
    return InputError(f"cannot listen on {host}:{port}: {reason}")
