"""The exit code of each error."""

from loglip_core import errors

EXIT_STOP_TRIAL = 10
EXIT_INTERRUPTED = 130


class EmptyFront(errors.LoglipError):
    """A study with several objectives has results, but none that is feasible."""


_EXIT_CODES: dict[type[errors.LoglipError], int] = {
    errors.InvalidInput: 2,
    errors.BadCheckpoint: 2,
    errors.Finished: 3,
    errors.NothingNow: 4,
    errors.NotFound: 5,
    errors.AlreadyExists: 6,
    errors.Unavailable: 7,
    errors.AccessDenied: 8,
    errors.Infeasible: 9,
    EmptyFront: 9,
}


def get_exit_code(error: Exception) -> int:
    return next((code for kind, code in _EXIT_CODES.items() if isinstance(error, kind)), 1)
