"""Reproduces the experiments of the Log-Li paper and its predecessors. See docs/benchmarks/experiments.md."""
