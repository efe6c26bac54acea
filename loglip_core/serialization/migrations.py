"""Converts checkpoints of older formats to the current one, on load.

A store keeps a checkpoint as several frames (the spec, pages of pending trials, and the state) and rewrites only those
that change, so the frames of one study can differ in version. Each frame is therefore migrated separately.
"""

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator

from google.protobuf.message import DecodeError

from loglip_core.errors import BadCheckpoint, InvalidInput
from loglip_core.serialization.frame import FORMAT_VERSION, decode_frame, read_format_version
from loglip_core.space import Space
from loglip_core.v1 import checkpoint_pb2, logli_pb2, spec_pb2

_FORMAT_1_DEFAULT_LEASE_SECONDS = 86_400.0


def decode_checkpoint(frames: Iterable[bytes]) -> checkpoint_pb2.Checkpoint:
    """Merge `frames`, the first of which has the spec, into one message of the current format."""
    checkpoint = checkpoint_pb2.Checkpoint()
    for data in frames:
        part = decode_frame(data)
        for version in range(read_format_version(data), FORMAT_VERSION):
            with translate_decoding_errors():
                _MIGRATIONS[version](part, part.spec if part.HasField("spec") else checkpoint.spec)
        checkpoint.MergeFrom(part)
    return checkpoint


@contextlib.contextmanager
def translate_decoding_errors() -> Iterator[None]:
    try:
        yield
    except (InvalidInput, DecodeError) as error:
        raise BadCheckpoint(f"the checkpoint is not valid: {error}") from None


def _migrate_format_1(part: checkpoint_pb2.Checkpoint, spec: spec_pb2.StudySpec) -> None:
    if part.HasField("pending"):
        _infer_explicit_leases(part.pending)
    if part.algorithm_state:
        convert = _convert_window_state if "window" in spec.options.fields else _convert_algorithm_state
        part.algorithm_state = convert(part.algorithm_state, spec)


def _convert_algorithm_state(state: bytes, spec: spec_pb2.StudySpec) -> bytes:
    """The states of the other algorithms are the same in both formats."""
    # Imported on use, to keep start-up quick.
    from loglip_core.serialization.guided_format1 import migrate_guided_state
    from loglip_core.serialization.logli_format1 import migrate_logli_state

    if spec.algorithm == "guided":
        return migrate_guided_state(state, Space.decode(spec.parameters))
    return migrate_logli_state(state) if spec.algorithm == "logli" else state


def _convert_window_state(state: bytes, spec: spec_pb2.StudySpec) -> bytes:
    """Format 1 stored the previous window's interval as a half-width."""
    window = logli_pb2.WindowState.FromString(state)
    window.low, window.high = window.mean - window.half_width, window.mean + window.half_width
    window.ClearField("half_width")
    window.state = _convert_algorithm_state(window.state, spec)
    return window.SerializeToString()


def _infer_explicit_leases(pending: checkpoint_pb2.PendingTrials) -> None:
    """Format 1 did not record whether the caller specified a lease. Any duration but the default one implies it."""
    pending.explicit_leases[:] = [
        is_renewed or not math.isclose(deadline - issued_at, _FORMAT_1_DEFAULT_LEASE_SECONDS)
        for is_renewed, issued_at, deadline in zip(pending.renewed, pending.issued_at, pending.deadlines, strict=False)
    ]
    pending.previous_deadlines[:] = [0.0] * len(pending.numbers)
    pending.ClearField("renewed")


# By source version: a function that converts one frame's message, in place, to the next version.
_MIGRATIONS: dict[int, Callable[[checkpoint_pb2.Checkpoint, spec_pb2.StudySpec], None]] = {1: _migrate_format_1}
