"""loglip as an Optuna sampler, so that existing objective functions, pruners and storages work unchanged.

`search_space` infers a space from the trials, and `results` reads their outputs. `model` keeps an algorithm in step
with them, and `recommendation` maps its recommendation back to a trial.
"""

from loglip.optuna.sampler import LoglipSampler

__all__ = ["LoglipSampler"]
