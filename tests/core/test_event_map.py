"""The numerical parts of `logli`'s rare-event model, compared with closed forms."""

import math
import random

import pytest

from loglip import Float
from loglip_core.algorithms.event_map import FAILURE, OUTLIER, EventMap, encode_key
from loglip_core.running_statistics import compute_wilson_interval
from loglip_core.serialization.short_float import decode_short_float, encode_short_float, round_short_float
from loglip_core.space import Space
from tests.success_rate import assert_success_rate

LINE = Space({"x": Float(0, 1)})


def test_two_sites_match_the_closed_form():
    """Both sites have 3 trials. The 3 events are at x = 1."""
    events = EventMap(LINE)
    events.record_results((0.0,), 3, None, [])
    for _ in range(3):
        events.record_results((1.0,), 1, OUTLIER, [])
    ratios = {rho: (2 * rho / (rho + 1)) ** 3 for rho in (1 / 50, 1 / 4, 4, 50)}
    contrast = events.get_contrast(OUTLIER)
    assert contrast.bayes_factor == pytest.approx(sum(ratios.values()) / 4)
    high_rate = (ratios[4] + ratios[50]) / sum(ratios.values())
    for x in 0, 0.2, 1:
        expected = x * high_rate + (1 - x) * (1 - high_rate)
        assert events.predict_high_rate(OUTLIER, contrast, encode_key([x])) == pytest.approx(expected)
    assert events.get_contrast(FAILURE) is None


def test_merging_keeps_the_totals_and_does_not_create_a_contrast():
    def has_no_contrast(seed):
        events, rng, failure_count = EventMap(LINE), random.Random(seed), 0
        for _ in range(300):
            failure_count += (is_failure := rng.random() < 0.1)
            events.record_results((rng.random(),), 1, FAILURE if is_failure else None, [])
        assert events.compute_rate(FAILURE) == failure_count / 300
        return not events.get_contrast(FAILURE).is_significant

    assert_success_rate(has_no_contrast, defective_rate=0.7)


def test_counts_that_overflow_are_halved_and_keep_their_rate():
    events, restored = EventMap(LINE), EventMap(LINE)
    for _ in range(1_000):
        events.record_results((0.5,), 1_000, FAILURE, [])
    restored.load_state(events.save_state())
    assert restored.compute_rate(FAILURE) == pytest.approx(1e-3, rel=0.05)


@pytest.mark.parametrize(("rate", "count"), [(0, 10), (0.04, 25), (0.5, 2), (1, 400)])
def test_wilson_bounds_solve_the_score_equation(rate, count):
    for bound in compute_wilson_interval(rate, count, 2):
        assert 0 <= bound <= 1
        assert (bound - rate) ** 2 == pytest.approx(4 * bound * (1 - bound) / count, abs=1e-12)


def test_short_float_round_trips_after_rounding():
    rng = random.Random(0)
    for value in (rng.uniform(-1, 1) * 10 ** rng.uniform(-280, 280) for _ in range(1_000)):
        rounded = round_short_float(value)
        assert rounded == pytest.approx(value, rel=2**-21, abs=0)
        assert decode_short_float("value", encode_short_float(rounded), -math.inf, math.inf) == rounded
