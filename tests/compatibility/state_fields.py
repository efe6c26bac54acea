"""Finds the fields that format-1 bytes set, using only the release's descriptor set and the protobuf runtime."""

from collections.abc import MutableSequence

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import Message

PACKAGE = "loglip_core.v1"
HEADER_BYTES, CHECKSUM_BYTES = 6, 4
STATE_MESSAGE_BY_ALGORITHM = {
    "guided": "GuidedState",
    "logli": "LogLiState",
    "logli-paper": "LogLiPaperState",
    "hoo": "Arms",
    "zooming": "ZoomingState",
    "ablin": "ABLiNState",
    "ucb1": "Ucb1State",
}


class Schema:
    """The state messages of a serialized FileDescriptorSet. Fields are named as "Message.field"."""

    def __init__(self, descriptor_set):
        self._pool = descriptor_pool.DescriptorPool()
        self.fields = set()
        for file in descriptor_pb2.FileDescriptorSet.FromString(descriptor_set).file:
            self._pool.Add(file)
            if file.package == PACKAGE:
                self.fields |= {f"{each.name}.{field.name}" for each in file.message_type for field in each.field}

    def parse_message(self, name, data):
        return message_factory.GetMessageClass(self._pool.FindMessageTypeByName(f"{PACKAGE}.{name}")).FromString(data)

    def parse_frames(self, frames):
        """Return the Checkpoint message of one checkpoint, or of the rows that a store keeps for one study."""
        return self.parse_message("Checkpoint", b"".join(frame[HEADER_BYTES:-CHECKSUM_BYTES] for frame in frames))

    def find_set_fields(self, frames):
        """Return the fields that have a non-default value in `frames`, including the algorithm's nested state."""
        messages = [checkpoint := self.parse_frames(frames)]
        state = checkpoint.algorithm_state
        if "window" in checkpoint.spec.options:
            messages.append(self.parse_message("WindowState", state))
            state = messages[-1].state
        messages.append(self.parse_message(STATE_MESSAGE_BY_ALGORITHM[checkpoint.spec.algorithm], state))
        return self.fields & {field for message in messages for field in _walk_set_fields(message)}


def _walk_set_fields(message):
    """Yield each field that has a non-zero scalar in it, at any depth."""
    for descriptor, value in message.ListFields():
        if descriptor.message_type and descriptor.message_type.GetOptions().map_entry:
            items = list(value.values())
        else:
            items = list(value) if isinstance(value, MutableSequence) and not isinstance(value, Message) else [value]
        nested = [name for item in items for name in _walk_set_fields(item)] if descriptor.message_type else []
        if nested or (not descriptor.message_type and any(items)):
            yield f"{message.DESCRIPTOR.name}.{descriptor.name}"
        yield from nested
