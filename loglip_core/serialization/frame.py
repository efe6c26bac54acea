"""The frame around a serialized checkpoint: a magic prefix, a format version, the message and a CRC-32."""

import struct
import zlib

from google.protobuf.message import DecodeError

from loglip_core import checks, limits
from loglip_core.errors import BadCheckpoint
from loglip_core.v1 import checkpoint_pb2

FORMAT_VERSION = 2

_MAGIC = b"LGLP"
_HEADER = struct.Struct("<4sH")
_CHECKSUM = struct.Struct("<I")


def encode_frame(payload: bytes) -> bytes:
    """Frame a serialized `Checkpoint` message of the current format."""
    body = _HEADER.pack(_MAGIC, FORMAT_VERSION) + payload
    checks.check_limit("the size of the checkpoint in bytes", len(body) + _CHECKSUM.size, limits.CHECKPOINT_BYTES)
    return body + _CHECKSUM.pack(zlib.crc32(body))


def read_format_version(data: bytes) -> int:
    """Validate a frame's header, and return its format version."""
    if not isinstance(data, bytes | bytearray | memoryview):
        raise BadCheckpoint(f"a checkpoint must be bytes, got {type(data).__name__}")
    if len(data) > limits.CHECKPOINT_BYTES:
        raise BadCheckpoint(f"the checkpoint has {len(data):,} bytes, and the limit is {limits.CHECKPOINT_BYTES:,}")
    if not _MAGIC.startswith(bytes(data[: len(_MAGIC)])):
        raise BadCheckpoint("this is not a loglip checkpoint: it does not begin with LGLP")
    if len(data) < _HEADER.size + _CHECKSUM.size:
        raise BadCheckpoint(f"the checkpoint is truncated: it has only {len(data)} bytes")
    version: int = _HEADER.unpack_from(data)[1]
    if not 1 <= version <= FORMAT_VERSION:
        raise BadCheckpoint(
            f"the checkpoint has format version {version}, and this loglip reads versions 1 to {FORMAT_VERSION}: "
            "it is corrupt, or was written by a newer loglip"
        )
    return version


def decode_frame(data: bytes) -> checkpoint_pb2.Checkpoint:
    """Return a frame's message as it was written. `migrations.decode_checkpoint` also converts older formats."""
    read_format_version(data)
    body = data[: -_CHECKSUM.size]
    if _CHECKSUM.unpack_from(data, len(body)) != (zlib.crc32(body),):
        raise BadCheckpoint("the checkpoint is corrupt or truncated: its checksum does not match")
    try:
        return checkpoint_pb2.Checkpoint.FromString(bytes(body[_HEADER.size :]))
    except DecodeError as error:
        raise BadCheckpoint(f"the checkpoint is corrupt: {error}") from None
