"""Measures a server's durability and resource use under crashes and long use. See docs/benchmarks/soak.md."""
