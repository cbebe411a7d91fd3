"""Failures that are told to a user in one line, with no traceback."""


class StokerError(Exception):
    """Something cannot be done. The message names the cause and, where there is one, the fix."""

    def __init__(self, message: str, *, exit_status: int = 1) -> None:
        super().__init__(message)
        self.exit_status = exit_status


class NotFound(StokerError):
    """No such job, step, node or file."""


class NotPermitted(StokerError):
    """The caller is known, and may not do this."""


class Untrusted(StokerError):
    """A credential, permit or invitation is missing, forged or expired."""


class Unavailable(StokerError):
    """A daemon cannot be reached; trying again later may work."""
