"""SDK defaults that `loglip tune --help` shows. This module imports nothing, so that help starts quickly."""

MAX_FAILURES = 20  # A larger value wastes trials on a broken program; a smaller one stops in failure-prone spaces.
