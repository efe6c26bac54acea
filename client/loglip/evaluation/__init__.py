"""Evaluates a study's trials until its budget is spent, for `Study.optimize` and `loglip tune`."""
