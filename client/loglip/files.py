"""File I/O for user-named paths: reads with a size limit, and atomic writes."""

import contextlib
import os
import secrets
import shutil
from pathlib import Path

from loglip_core import checks
from loglip_core.errors import InvalidInput, LimitExceeded


def read_bytes(path: str | os.PathLike[str], max_bytes: int) -> bytes:
    """Read a file, pipe or device. Raise `LimitExceeded` as soon as it is known to exceed `max_bytes`."""
    try:
        with Path(path).open("rb") as file:
            checks.check_limit(f"the size of {path} in bytes", os.fstat(file.fileno()).st_size, max_bytes)
            data = file.read(max_bytes + 1)  # A pipe or a device reports size 0.
    except OSError as error:
        raise InvalidInput(f"{path} cannot be read: {error.strerror}") from None
    if len(data) > max_bytes:
        raise LimitExceeded(f"{path} is longer than the limit of {max_bytes:,} bytes")
    return data


def read_text(path: str | os.PathLike[str], max_bytes: int) -> str:
    """Read UTF-8, UTF-16 with a byte-order mark, or Windows-1252."""
    from bs4.dammit import UnicodeDammit  # Rule-based: statistical detection misreads some short UTF-8 files.

    return UnicodeDammit(read_bytes(path, max_bytes), user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""


def write_atomically(path: Path, data: bytes) -> None:
    """Replace the file at `path`, or leave it unchanged on any error. Symbolic links and the file mode are kept."""
    if path.exists() and not path.is_file():  # A device or a pipe cannot be replaced.
        path.write_bytes(data)
        return
    target_path = path.resolve()
    temporary_path = target_path.with_name(f".loglip-{secrets.token_hex(8)}")
    try:
        with temporary_path.open("xb") as file:
            with contextlib.suppress(FileNotFoundError):
                shutil.copymode(target_path, temporary_path)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(target_path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        temporary_path.unlink(missing_ok=True)
