"""CLI defaults that `--help` shows. This module imports nothing, so that help starts quickly."""

STORE = "loglip.db"
RUNS = "loglip-runs"  # Parent of the run directories.
KEEP = ("failed", "all", "none")  # Values of --keep; the first is the default.
