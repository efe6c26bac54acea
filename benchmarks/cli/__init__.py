"""Benchmarks of the CLI: its overhead, and its results on the wing example."""
