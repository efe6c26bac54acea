"""The optimization algorithms. A new one needs a module, a state message and an entry in `registry.ALGORITHMS`."""
