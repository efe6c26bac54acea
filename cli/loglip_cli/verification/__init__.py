"""Keeps `loglip tune` from recording rewards of a changed program, or of runs that interfered with each other."""
