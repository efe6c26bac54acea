"""Formats Markdown tables, and writes them between `<!-- table: NAME -->` and `<!-- end -->` in a docs page."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs/benchmarks"
IMAGE_DIRECTORY = DOCS_DIRECTORY / "images"


def format_significant(value: float, digit_count: int = 3) -> str:
    """Round `value` to `digit_count` significant digits, and format it with thousands separators."""
    return f"{float(f'{value:.{digit_count}g}'):,.10g}"


def format_table(header: Sequence[str], rows: Iterable[Sequence[object]], label_count: int = 1) -> str:
    """The first `label_count` columns are left-aligned, and the others are right-aligned."""
    lines = [header, ["---"] * label_count + ["---:"] * (len(header) - label_count), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def publish_tables(page: str, tables: Mapping[str, str], dry_run: bool = False) -> None:
    """Print `tables` and, unless `dry_run`, replace the tables of those names in `DOCS_DIRECTORY / page`."""
    path = DOCS_DIRECTORY / page
    text = path.read_text("utf-8")
    for name, body in tables.items():
        print(f"\n{name}\n{body}", flush=True)
        before, marker, after = text.partition(f"<!-- table: {name} -->")
        assert marker, f"{page} has no table named {name!r}"
        text = f"{before}{marker}\n{body}\n{after[after.index('<!-- end -->') :]}"
    if not dry_run:
        path.write_text(text, "utf-8")
