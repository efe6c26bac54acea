import math
import statistics

import numpy as np
import pytest

from loglip_core.gp import normal


def test_log_cdf_matches_erfc():
    z = np.linspace(-30, 8, 777)
    expected = [math.log(math.erfc(-each / math.sqrt(2)) / 2) for each in z]
    assert normal.compute_log_cdf(z) == pytest.approx(expected, rel=1e-3, abs=1e-5)


@pytest.mark.parametrize(("difference", "std"), [(0, 1), (1.5, 0.5), (-2, 0.7), (-0.006, 0.001), (100, 0.1)])
def test_expected_improvement_matches_quadrature(difference, std):
    z, step = np.linspace(-12, 12, 48_001, retstep=True)
    densities = np.array([statistics.NormalDist().pdf(each) for each in z])
    expected = np.maximum(difference + std * z, 0) @ densities * step
    actual = normal.compute_log_expected_improvement(np.array([float(difference)]), np.array([float(std)]))
    assert math.exp(actual[0]) == pytest.approx(expected, rel=1e-3, abs=0)


def test_log_expected_improvement_is_monotone_where_it_underflows():
    values = normal.compute_log_expected_improvement(-np.logspace(4, 0, 50), np.ones(50))
    assert np.isfinite(values).all()
    assert (np.diff(values) > 0).all()
