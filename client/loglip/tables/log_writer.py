"""Converts a study's trial log to dicts or to CSV."""

import datetime
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TextIO

from loglip import files
from loglip.study import Study
from loglip.tables.table import ColumnNames, Table
from loglip_core import checks
from loglip_core.engine import StudyEngine
from loglip_core.outcomes import DEFAULT_OBJECTIVE
from loglip_core.serialization.checkpoint import restore_engine
from loglip_core.space import Params
from loglip_core.spec import Spec
from loglip_core.trial import Correction, Record

_STANDARD_COLUMNS = ("trial", "failure", "seed", "started", "seconds")
_OPTIONAL_COLUMNS = ("state", "step", "replaced")  # Written only if some record has a value for them.


def records(study: Study) -> list[dict[str, Any]]:
    """Return the log as flat dicts, for `pandas.DataFrame`, with the columns of `write_csv`. An empty cell is None.

    `failure` is the first line of the failure's reason; `Study.log` has the whole text.
    """
    return build_log_table(study).to_dicts()


def write_csv(study: Study, file: str | os.PathLike[str] | TextIO) -> None:
    """Write the log. Text that a spreadsheet would read as a formula gets a `'` prefix, which `read_csv` removes."""
    table = build_log_table(study)
    if isinstance(file, str | os.PathLike):
        files.write_atomically(Path(file), table.encode_csv())
    else:
        file.write(table.format_csv())


def build_log_table(study: Study) -> Table:
    log, spec = read_records(study), study.spec
    checks.require(
        spec.log or log, "this study keeps no log; `loglip update --log` or update_spec(log=True) starts one"
    )
    columns = _LogColumns(spec, log)
    return Table(columns.names, [columns.build_row(record) for record in log])


def read_records(study: Study) -> list[Record]:
    """Return the log. A record from before a parameter was added gets the value that the parameter had."""
    log = list(study.log())
    if previous_values := read_previous_values(study):
        fill_params = study.spec.space.fill_params
        return [replace(record, params=record.params | fill_params(record.params, previous_values)) for record in log]
    return log


def read_previous_values(study: Study) -> Params:
    return restore_engine(StudyEngine, study.checkpoint()).history.previous_values if study.backend.revision else {}


class _LogColumns:
    def __init__(self, spec: Spec, log: list[Record]) -> None:
        names, self._objective = ColumnNames(spec), spec.outcomes.names[0]
        self._modeled_names = spec.outcomes.names
        self._fields = {key: names.reserve(key) for key in _STANDARD_COLUMNS}
        is_used = {
            "state": any(record.is_pruned or record.is_discarded for record in log),
            "step": any(record.steps for record in log),
            "replaced": any(record.corrections for record in log),
        }
        self._fields |= {key: names.reserve(key) for key in _OPTIONAL_COLUMNS if is_used[key]}
        sem_names = {name for record in log for name in self._get_sems(record)}
        self._sems = {name: names.reserve(_get_sem_name(name)) for name in names.outputs if name in sem_names}
        other_names = sorted({name for record in log for name in record.metrics} - names.outputs.keys())
        self._outputs = names.outputs | {name: names.reserve(name) for name in other_names}
        self._sems |= {name: names.reserve(_get_sem_name(name)) for name in other_names if name in sem_names}
        # An update may have removed a conditional parameter that earlier trials had.
        parameter_names = dict.fromkeys([*spec.space, *(name for record in log for name in record.params)])
        trial, *other_fields = self._fields.values()
        modeled_columns, other_columns = map(self._list_output_columns, (list(names.outputs), other_names))
        self.names = [trial, *parameter_names, *modeled_columns, *other_fields, *other_columns]

    def _list_output_columns(self, names: list[str]) -> list[str]:
        return [column for name in names for column in (self._outputs[name], self._sems.get(name)) if column]

    def _get_sems(self, record: Record) -> Mapping[str, float]:
        return record.metric_sems if record.sem is None else {**record.metric_sems, self._objective: record.sem}

    def build_row(self, record: Record) -> dict[str, Any]:
        fields = {
            "trial": record.number,
            "failure": (record.reason.partition("\n")[0] or "failed") if record.state == "failed" else None,
            "seed": record.seed,
            "started": datetime.datetime.fromtimestamp(record.started, datetime.UTC),
            "seconds": round(record.finished - record.started, 6),
            "state": record.state,
            "step": record.steps[-1].step if record.steps else None,
            "replaced": "; ".join(map(self._format_correction, record.corrections)) or None,
        }
        cells = {column: fields[key] for key, column in self._fields.items()}
        cells |= {
            self._outputs[name]: value for name, value in {**record.metrics, self._objective: record.reward}.items()
        }
        cells |= {self._sems[name]: sem for name, sem in self._get_sems(record).items()}
        return {column: value for column, value in cells.items() if value is not None} | record.params

    def _format_correction(self, old: Correction) -> str:
        if old.reward is None:
            return old.state
        values = {**old.metrics, self._objective: old.reward}
        return " ".join(f"{name}={values[name]!r}" for name in self._modeled_names if name in values)


def _get_sem_name(output_name: str) -> str:
    return "sem" if output_name == DEFAULT_OBJECTIVE else f"{output_name}_sem"
