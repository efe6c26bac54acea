"""The keys by which a study recognizes a table that it has imported.

The study stores an `ImportKey(digest, row_count)` atomically with each batch of rows. The digest of some rows is the
sum of their hashes, so it does not depend on their order.

| Key | Digest | row_count | Recognizes |
|---|---|---|---|
| final | all rows | all rows | the same rows, also as the prefix of a longer table |
| progress | all rows, and the rows so far | rows so far | an interrupted import of the same table |
| source | the file name and the configurations | 1 | the same file with other rewards |
| sample | one row | 0 | a changed copy, if there is no log to compare with |
| unkeyed | 0 | results added with no key | a study that release 0.1.0 started from a table |
"""

import itertools
from collections.abc import Sequence

from loglip.study import Study
from loglip.tables.fingerprints import DIGEST_MODULUS, Fingerprint, hash_values, sum_hashes
from loglip_core.trial import ImportKey

_UNKEYED_DIGEST = 0


def build_rows_key(rows: Sequence[Fingerprint]) -> ImportKey:
    return ImportKey(sum_hashes(row.exact for row in rows), len(rows))


def build_progress_key(final_key: ImportKey, rows_key: ImportKey) -> ImportKey:
    return ImportKey(hash_values(final_key.digest, rows_key.digest), rows_key.row_count)


def build_source_key(file_name: str, rows: Sequence[Fingerprint]) -> ImportKey:
    return ImportKey(hash_values(file_name, sum_hashes(row.configuration for row in rows)), 1)


def build_unkeyed_key(result_count: int) -> ImportKey:
    return ImportKey(_UNKEYED_DIGEST, result_count)


class StoredKeys:
    """A study's import keys, and its status from just before they were read."""

    def __init__(self, study: Study) -> None:
        self.status = study.status()  # Read first, so that the keys account for each result that it counts.
        self._keys = dict.fromkeys(study.backend.list_imports())
        counts = [key.row_count for key in self._keys if key.digest == _UNKEYED_DIGEST]
        self.unkeyed_count = min(counts, default=0) if self._keys else self.status.added

    def __contains__(self, key: ImportKey) -> bool:
        return key in self._keys

    def match_prefix(self, rows: Sequence[Fingerprint], final_key: ImportKey, is_forced: bool) -> tuple[int, bool]:
        """Return the length of the longest imported prefix, and whether it is an interrupted import of `final_key`.

        With `is_forced`, only such a prefix counts.
        """
        match, row_counts = (0, False), {key.row_count for key in self._keys}
        for row_count, total in enumerate(itertools.accumulate(row.exact for row in rows), 1):
            if row_count in row_counts:
                rows_key = ImportKey(total % DIGEST_MODULUS, row_count)
                if build_progress_key(final_key, rows_key) in self:
                    match = row_count, True
                elif rows_key in self and not is_forced:
                    match = row_count, False
        return match

    def list_samples(self) -> list[list[int]]:
        """Return the sampled row hashes of each imported table."""
        groups = itertools.groupby(self._keys, lambda key: key.row_count == 0 and key.digest != _UNKEYED_DIGEST)
        return [[key.digest for key in keys] for is_sample, keys in groups if is_sample]
