"""Rewrites Optuna's nested tables to have one column for each parameter. Line numbers are preserved."""

import ast
import csv
import io
import itertools
import re

_NESTED_TABLE_HEADER = re.compile(r"\|\s*number\s*\|.*\|\s*params\s*\|.*state\s*\|\s*")  # Of `optuna trials`.
_MULTI_INDEX_HEADER = re.compile(r",?number,.*,params,.*state\s*")  # Of `trials_dataframe(multi_index=True)`.
_MAX_HEADER_LENGTH = 10_000


def flatten_table(lines: list[str], parameter_names: list[str]) -> list[str]:
    """Return `lines` unchanged unless they are such a table."""
    if len(lines) < 2 or max(len(lines[0]), len(lines[1])) > _MAX_HEADER_LENGTH:
        return lines
    if _MULTI_INDEX_HEADER.fullmatch(lines[0]) and lines[1].startswith(","):
        name_pairs = zip(*csv.reader(lines[:2]), strict=False)
        return ["\n", _format_line(["_".join(filter(None, pair)) for pair in name_pairs]), *lines[2:]]
    if _NESTED_TABLE_HEADER.fullmatch(lines[1]):
        return _flatten_text_table(lines, parameter_names)
    return lines


def _flatten_text_table(lines: list[str], parameter_names: list[str]) -> list[str]:
    # Cells are not quoted, so they are located by the positions of the + signs in the rule above the header.
    boundaries = [match.start() for match in re.finditer(r"\+", lines[0])]
    spans = [slice(start + 1, end) for start, end in itertools.pairwise(boundaries)]
    column_names = [lines[1][span].strip() for span in spans]
    flat_lines = ["\n", _format_line(["state", "value", *(f"params_{name}" for name in parameter_names)])]
    for line in lines[2:]:
        if not line.startswith("|"):
            flat_lines.append("\n")
            continue
        cells = {name: line[span].strip() for name, span in zip(column_names, spans, strict=True)}
        params, value = _parse_dict(cells.get("params", "")), cells.get("value") or cells.get("values", "")
        if params is None:
            return lines
        if len(named_values := _parse_dict(value) or {}) == 1:
            (value,) = map(str, named_values.values())
        values = (str(params.get(name, "")) for name in parameter_names)
        flat_lines.append(_format_line([cells.get("state", ""), value, *values]))
    return flat_lines


def _parse_dict(text: str) -> dict[str, object] | None:
    try:
        value = ast.literal_eval(text)
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def _format_line(cells: list[str]) -> str:
    line = io.StringIO()
    csv.writer(line).writerow(cells)
    return line.getvalue()
