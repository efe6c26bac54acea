"""Runs a user's program for a trial: renders its inputs, isolates its directory and parses its reward."""
