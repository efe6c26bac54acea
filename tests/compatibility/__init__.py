"""Data and programs of release 0.1.0 keep working with the current code."""

from pathlib import Path

FORMAT1_DIRECTORY = Path(__file__).resolve().parent / "format1"
REPOSITORY_ROOT = FORMAT1_DIRECTORY.parents[2]
