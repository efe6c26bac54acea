"""Early stopping. `curve` summarizes a trial's steps, `extrapolation` predicts its result, and `pruner` decides."""

from loglip_core.pruning.pruner import Pruner

__all__ = ["Pruner"]
