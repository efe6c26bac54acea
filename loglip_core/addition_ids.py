"""Recognizes a repeated request to add results, from a bounded list of 64-bit entries.

An ordinary request id takes one entry, which later requests evict. A caller that adds results continually numbers its
requests instead, and sends each only after the previous one has succeeded. Its whole sequence takes one entry: a hash
of its name in the high bits, and the latest number in the low bits. So a retry is recognized however many requests
other such callers have made in the meantime.
"""

import re

from loglip_core import inputs, limits

SEQUENCE_LENGTH = 2**24  # A caller then starts a sequence with a new name.

_SEQUENCED_ID = re.compile(r"sequence:([^:]+):([0-9]{1,8})")


def format_sequenced_id(name: str, number: int) -> str:
    return f"sequence:{name}:{number}"


def record_request(entries: list[int], request_id: str) -> list[int] | None:
    """Return `entries` with the request recorded, or None if it is a repeated one. An empty id never repeats."""
    if (entry := inputs.hash_request_id(request_id)) is None:
        return entries
    if (match := _SEQUENCED_ID.fullmatch(request_id)) and int(match[2]) < SEQUENCE_LENGTH:
        first_entry = (inputs.hash_request_id(match[1]) or 0) // SEQUENCE_LENGTH * SEQUENCE_LENGTH
        entry = first_entry + int(match[2])
        if any(entry <= each < first_entry + SEQUENCE_LENGTH for each in entries):
            return None
        entries = [each for each in entries if not first_entry <= each < entry]
    return None if entry in entries else [*entries, entry][-limits.RECENT_ADDITIONS :]
