"""Chooses each trial and learns from each result: the algorithm, and the rules around it that the spec sets."""

from loglip_core.policy.policy import Policy

__all__ = ["Policy"]
