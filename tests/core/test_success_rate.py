"""The error rates of `assert_success_rate`, on simulated outcomes."""

import random

import pytest

from tests.success_rate import FALSE_ALARM_RATE, MISS_RATE, REQUIRED_RATE, assert_success_rate


def measure_pass_rate(success_rate, defective_rate, repeat_count=10_000):
    rng, pass_count = random.Random(0), 0
    for _ in range(repeat_count):
        try:
            assert_success_rate(lambda seed: rng.random() < success_rate, defective_rate)
        except AssertionError:
            continue
        pass_count += 1
    return pass_count / repeat_count


@pytest.mark.parametrize("defective_rate", [0.3, 0.6])
def test_error_rates_are_within_the_stated_bounds(defective_rate):
    """Each bound includes four standard errors of the simulation."""
    assert 1 - measure_pass_rate(REQUIRED_RATE, defective_rate) < FALSE_ALARM_RATE + 0.0013
    assert measure_pass_rate(defective_rate, defective_rate) < MISS_RATE + 0.009
