"""The stored form of a study: the checkpoint frame, the limits of the format, and migrations from older formats."""
