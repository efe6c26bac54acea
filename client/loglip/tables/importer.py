"""Adds a table of results to a study exactly once, however often the command is repeated or interrupted.

`import_keys` recognizes a table or its prefix, and `overlap` compares the remaining rows with the study's results.
"""

import itertools
from collections.abc import Sequence
from pathlib import Path

from loglip.study import Study
from loglip.tables import import_keys, overlap
from loglip.tables.csv_reader import ResultTable
from loglip.tables.fingerprints import compute_fingerprint, hash_values, list_values, sum_hashes
from loglip.tables.overlap import ConflictError, LoggedResult, NewRows
from loglip_core import limits
from loglip_core.errors import Infeasible
from loglip_core.trial import ImportKey


class TableImport:
    def __init__(self, study: Study, table: ResultTable) -> None:
        self._study, self._table, self._stored = study, table, import_keys.StoredKeys(study)
        self._values = [list_values(study.spec.outcomes.names, result) for _, result in table.results]
        self._rows = [*map(compute_fingerprint, (params for params, _ in table.results), self._values)]
        self._final_key = import_keys.build_rows_key(self._rows)
        self._source_key = import_keys.build_source_key(Path(table.path).name, self._rows)

    def add_new_rows(self, is_initial: bool) -> Sequence[int]:
        """Add the rows that the study lacks, and return their indexes. Raise `ConflictError` for a changed table.

        Args:
            is_initial: The study starts from this table, so any results that it added before came from the table.
        """
        known_count, is_resumed = self._stored.match_prefix(self._rows, self._final_key, is_forced=False)
        indexes: Sequence[int] = range(known_count, len(self._rows))
        if indexes and not is_resumed:
            indexes = self._find_new_rows(indexes, is_initial)
        self._add_rows(indexes, self._final_key)
        if is_initial and self._stored.unkeyed_count and len(indexes) < len(self._rows):
            self._add_keys(import_keys.build_unkeyed_key(0))  # Those results have a key now.
        return indexes

    def add_all_rows(self) -> Sequence[int]:
        """Add every row, as a replicate if the study has it. Only an interrupted call of this method is resumed."""
        final_key = self._final_key
        while final_key in self._stored:
            final_key = final_key._replace(digest=hash_values(final_key.digest))
        indexes = range(self._stored.match_prefix(self._rows, final_key, is_forced=True)[0], len(self._rows))
        self._add_rows(indexes, final_key)
        return indexes

    def _find_new_rows(self, indexes: Sequence[int], is_initial: bool) -> list[int]:
        status, log = self._stored.status, overlap.read_logged_results(self._study)
        added = [result for result in log if result.number is None]
        if len(indexes) == len(self._rows):
            indexes = sorted(set(indexes) - set(self._match_unkeyed_rows(added, is_initial)))
        new_rows, is_log_export = NewRows(self._rows, indexes), any(self._table.start_times)
        groups = [list(batch) for _, batch in itertools.groupby(added, lambda result: result.start_time)]
        if is_log_export:
            new_rows.remove_exported(self._table.start_times, log)
        else:
            groups.append([result for result in log if result.number is not None and result.is_exported])
        new_rows.remove_logged([result.fingerprint for result in group] for group in groups)
        if len(added) < status.added:
            new_rows.check_samples(self._stored.list_samples())
        indexes = new_rows.list_indexes()

        is_resumed = (
            import_keys.build_progress_key(self._final_key, self._summarize_other_rows(indexes)) in self._stored
        )
        if indexes and not is_resumed and self._source_key in self._stored:
            raise ConflictError("a file with this name and these configurations was added before, with other rewards")
        if is_log_export and self._study.spec.log and len(log) - len(added) < status.spent:
            self._check_restored_study(indexes)
        if is_initial and status.added and len(indexes) == len(self._rows):
            raise ConflictError(f"its rows are not the {status.added:,} earlier results that the study has")
        return indexes

    def _match_unkeyed_rows(self, added: list[LoggedResult], is_initial: bool) -> list[int]:
        """Return the rows that release 0.1.0 added: those inside the space, in order, up to a batch's end."""
        indexes = [index for index in range(len(self._rows)) if index not in self._table.outside_indexes]
        if (count := self._stored.unkeyed_count) < len(indexes) and count % limits.BATCH:
            return []
        indexes = indexes[:count]
        if len(added) < self._stored.status.added:  # With no log, only the count is known.
            return indexes if is_initial else []
        # That release logged rounded parameter values, so only the outputs are compared.
        is_logged = all(self._values[index] == result.values for index, result in zip(indexes, added, strict=False))
        return indexes if is_logged else []

    def _check_restored_study(self, indexes: list[int]) -> None:
        """A checkpoint has no log, but the log of the study that it came from has the recommended configurations."""
        study = self._study
        try:
            estimates = study.get_pareto_front() if len(study.spec.objectives) > 1 else [study.best()]
        except Infeasible as error:
            estimates = [error.closest]
        configurations = {compute_fingerprint(each.params, []).configuration for each in estimates if each}
        if any(self._rows[index].configuration in configurations for index in indexes):
            raise ConflictError("it appears to be the log of the study whose checkpoint this study continues")

    def _add_rows(self, indexes: Sequence[int], final_key: ImportKey) -> None:
        if self._stored.unkeyed_count:
            self._add_keys(import_keys.build_unkeyed_key(self._stored.unkeyed_count))
        rows_key = self._summarize_other_rows(indexes)
        for start in range(0, len(indexes) or 1, limits.BATCH):
            batch = indexes[start : start + limits.BATCH]
            digest = sum_hashes([rows_key.digest, *(self._rows[index].exact for index in batch)])
            rows_key = ImportKey(digest, rows_key.row_count + len(batch))
            is_last = rows_key.row_count == len(self._rows)
            key = final_key if is_last else import_keys.build_progress_key(final_key, rows_key)
            if key not in self._stored:
                self._study.backend.add([self._table.results[index] for index in batch], import_key=key)
            if not start:
                self._add_keys(self._source_key, *(ImportKey(each, 0) for each in overlap.sample_hashes(self._rows)))

    def _summarize_other_rows(self, indexes: Sequence[int]) -> ImportKey:
        """Return the digest and the count of the rows that are not at `indexes`."""
        digest = sum_hashes([self._final_key.digest, *(-self._rows[index].exact for index in indexes)])
        return ImportKey(digest, len(self._rows) - len(indexes))

    def _add_keys(self, *keys: ImportKey) -> None:
        for key in keys:
            if key not in self._stored:
                self._study.backend.add([], import_key=key)
