"""`predict`, `Measurement` and `failure_count`, on every backend."""

import math
import random

import pytest

import loglip
from loglip import InvalidInput, Measurement
from tests.service.studies import LINE, MIXED


def compute_cost(x):
    return 5 + 10 * (x - 0.3) ** 2


def test_prediction_interpolates_in_the_users_sign_and_changes_nothing(create):
    study = create(direction="minimize")
    assert study.predict({"x": 0.5}) is None
    study.add([({"x": index / 10}, compute_cost(index / 10)) for index in range(11)])
    checkpoint = study.checkpoint()
    for x in (0.05, 0.333, 0.85):
        prediction = study.predict({"x": x})
        assert (prediction.params, prediction.count) == ({"x": x}, 0)
        assert prediction.low <= prediction.mean <= prediction.high
        assert prediction.mean == pytest.approx(compute_cost(x), abs=0.1)  # 2% of the range of the costs.
    assert study.checkpoint() == checkpoint


@pytest.mark.parametrize("options", [{}, {"algorithm": loglip.Guided(window=100)}], ids=["plain", "window"])
def test_prediction_equals_that_of_the_restored_study(create, options):
    params = {"x": 0.5, "n": 5, "solver": 1.0, "ad": "golf"}
    study, rng = create(MIXED, start=params, **options), random.Random(0)
    for _ in range(20):
        trial = study.ask()
        study.tell(trial, Measurement(rng.gauss(trial.params["x"], 0.1), sem=0.1))
    assert repr(study.predict(params)) == repr(loglip.Study.restore(study.checkpoint()).predict(params))
    assert study.predict(params).count >= 1


def test_prediction_beyond_a_cliff_is_the_penalty(create):
    study = create(direction="minimize")
    study.add([({"x": index / 20}, 1e6 if index > 14 else compute_cost(index / 20)) for index in range(21)])
    assert study.predict({"x": 0.33}).high < 6
    assert [study.predict({"x": x}).low for x in (0.75, 0.93)] == pytest.approx([1e6, 1e6])
    boundary = study.predict({"x": 0.725})
    assert boundary.low < compute_cost(0.725) + 0.1 < 1e6 <= boundary.high


def test_prediction_does_not_interpolate_noise_without_replicates(create):
    study, rng = create(), random.Random(0)
    study.add([({"x": index / 24}, rng.gauss(0, 1)) for index in range(25)])
    predictions = [study.predict({"x": index / 24}) for index in range(0, 25, 3)]
    assert sum(prediction.low <= 0 <= prediction.high for prediction in predictions) >= 7


def test_prediction_rejects_an_invalid_configuration(create):
    with pytest.raises(InvalidInput, match="parameter 'x'"):
        create().predict({"x": 2})


def test_precise_measurement_outweighs_an_imprecise_one(create):
    """The inverse-variance mean of 1 +- 0.01 and 3 +- 1 is 1.0002; the unweighted mean is 2."""
    study = create()
    study.add([({"x": x}, Measurement(1.0, sem=0.01)) for x in (0.1, 0.3, 0.5, 0.7, 0.9)])
    study.add([({"x": 0.5}, Measurement(3.0, sem=1.0))])
    assert study.predict({"x": 0.5}).mean == pytest.approx(1.0, abs=0.03)


def test_log_keeps_the_standard_error(create):
    study = create(log=True, direction="minimize")
    first, second, third = study.ask_batch(3)
    assert study.tell(first, Measurement(1.0, sem=0.5), metrics={"drag": 2})
    assert study.tell_batch([(second, Measurement(2.0, sem=0)), (third, 3.0)]) == [True, True]
    study.add([({"x": 0.5}, Measurement(4.0, sem=0.25))])
    assert [(record.reward, record.sem) for record in study.log()] == [(1, 0.5), (2, 0), (3, None), (4, 0.25)]


@pytest.mark.parametrize(
    ("algorithm", "measurement", "cause"),
    [
        ("guided", Measurement(1.0, sem=-1), "sem .*must be from 0"),
        ("guided", Measurement(1.0, sem=math.nan), "sem .*must be a finite number"),
        ("guided", Measurement(math.inf, sem=1), "the reward must be a finite number"),
        ("logli", Measurement(1.0, sem=1), "needs algorithm 'guided', and this study uses 'logli'"),
    ],
)
def test_invalid_measurement_changes_nothing(create, algorithm, measurement, cause):
    study = create(algorithm=algorithm)
    first, second = study.ask_batch(2)
    checkpoint = study.checkpoint()
    with pytest.raises(InvalidInput, match=cause):
        study.tell_batch([(first, 1.0), (second, measurement)])
    with pytest.raises(InvalidInput, match=cause):
        study.add([({"x": 0.5}, 1.0), ({"x": 0.5}, measurement)])
    assert study.checkpoint() == checkpoint


def test_algorithm_without_a_model_rejects_predict(create):
    with pytest.raises(InvalidInput, match="predict needs algorithm 'guided', and this study uses 'logli'"):
        create(LINE, algorithm="logli").predict({"x": 0.5})


@pytest.mark.parametrize("algorithm", ["guided", "logli"])
def test_estimate_counts_the_failures_of_its_configuration(create, algorithm):
    study = create({"x": loglip.Float(1, 1)}, algorithm=algorithm, start={"x": 1}, budget=12)
    for trial in study:
        assert study.fail(trial) if trial.number in (5, 8) else study.tell(trial, 1.0)
    best = study.best()
    assert (best.failure_count, best.start.failure_count) == (2, 2)


def test_prediction_covers_the_truth_after_a_converged_log_is_added():
    rng, space = random.Random(0), {"x": loglip.Float(0, 1), "y": loglip.Float(0, 1)}
    points = [(rng.random(), rng.random()) for _ in range(25)]
    points += [(rng.gauss(0.3, 0.002), rng.gauss(0.6, 0.002)) for _ in range(100)]
    study = loglip.Study(space, direction="maximize")
    study.add(({"x": x, "y": y}, -math.hypot(x - 0.3, y - 0.6)) for x, y in points)
    for x in (0, 0.7, 1):
        prediction = study.predict({"x": x, "y": 0.6})
        assert prediction.low <= -abs(x - 0.3) <= prediction.high
