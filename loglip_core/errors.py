"""Every error that loglip raises. A study in process and a remote one raise the same classes."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from loglip_core.trial import Estimate


class LoglipError(Exception):
    """The base class of every loglip error."""


class InvalidInput(LoglipError, ValueError):
    """An argument is invalid. Nothing was changed."""


class LimitExceeded(InvalidInput):
    """An argument exceeds a documented limit. Nothing was changed."""


class BadCheckpoint(LoglipError, ValueError):
    """The bytes are corrupt, are not a checkpoint, or were written by a newer loglip."""


class Finished(LoglipError):
    """The budget is spent."""


class NothingNow(LoglipError):
    """No trial can be issued until a pending one is reported."""


class Infeasible(LoglipError):
    """No configuration meets the outcome constraints with 95% probability. `closest` comes nearest to it."""

    def __init__(self, message: str, closest: "Estimate") -> None:
        super().__init__(message)
        self.closest = closest

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.closest)


class NotFound(LoglipError):
    """No study has this name, or the study behind a handle was deleted."""


class AlreadyExists(LoglipError):
    """The name belongs to another study."""


class AccessDenied(LoglipError):
    """The server did not accept the caller's credentials."""


class StorageError(LoglipError):
    """The store could not be read or written."""


class Unavailable(LoglipError):
    """No server responded in time."""
