"""The search space that the benchmarks share."""

from loglip import Float


def create_float_space(dimension: int) -> dict[str, Float]:
    return {f"x{index}": Float(0, 1) for index in range(dimension)}
