"""Compares loglip's speed with its peers' and with a gRPC and SQLite baseline. See docs/benchmarks/speed.md."""
