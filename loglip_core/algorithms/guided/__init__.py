"""The default algorithm: Bayesian optimization in bounded state, with Log-Li's cell elimination for coverage."""

from loglip_core.algorithms.guided.algorithm import Guided

__all__ = ["Guided"]
