"""Compares the quality of loglip's recommendations with other tuners'. See docs/benchmarks/quality.md."""
