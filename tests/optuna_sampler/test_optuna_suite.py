"""The tests that Optuna ships for any sampler."""

import pytest
from optuna.testing import pytest_samplers

from loglip.optuna import LoglipSampler


class TestLoglipSampler(
    pytest_samplers.BasicSamplerTestCase,
    pytest_samplers.RelativeSamplerTestCase,
    pytest_samplers.MultiObjectiveSamplerTestCase,
):
    @pytest.fixture
    def sampler(self):
        return lambda: LoglipSampler(seed=0)
