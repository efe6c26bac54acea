"""`Pruner` on its own: decisions, estimates and saved state."""

import itertools
import math
import random

import numpy as np
import pytest

from loglip_core.errors import InvalidInput
from loglip_core.outcomes import OutcomeConstraint, Outcomes
from loglip_core.pruning import Pruner
from loglip_core.pruning.extrapolation import _combine_components, _Prior, _regress
from loglip_core.v1 import pruning_pb2

MAX_STEP = 64
STEPS = range(1, MAX_STEP)
TWO_OBJECTIVES = Outcomes(("a", "b"), (1.0, 1.0), 2)
BOUNDED_COST = Outcomes(("reward", "cost"), (1.0, 1.0), 1, (OutcomeConstraint("cost <= 1", 1, -1.0, 1.0),))
RELATIVE_COST = Outcomes(("reward", "cost"), (1.0, 1.0), 1, (OutcomeConstraint("cost <= start.cost", 1, -1.0, 0, 1),))


def build_curve(*finals):
    return lambda step: [final * (1 - math.exp(-step / 8)) / (1 - math.exp(-8)) for final in finals]


def run_trial(pruner, get_values, steps=STEPS, can_prune=True, is_start=False):
    """Return the step at which the trial was pruned, or None, and its curve."""
    curve = b""
    for step in steps:
        curve, should_prune = pruner.report_step(curve, step, get_values(step), can_prune)
        if should_prune:
            pruner.record_pruned(curve)
            return step, curve
    pruner.record_result(curve, get_values(MAX_STEP), is_start)
    return None, curve


def create_pruner(finals=((0.5,), (0.9,), (0.6,), (0.8,)), outcomes=None, steps=STEPS):
    pruner = Pruner(MAX_STEP, outcomes or Outcomes())
    for each in finals:
        run_trial(pruner, build_curve(*each), steps, can_prune=False)
    return pruner


def is_pruned(pruner, get_values):
    return run_trial(pruner, get_values)[0] is not None


@pytest.mark.parametrize("steps", [STEPS, range(MAX_STEP), range(8, MAX_STEP, 8), [3, 4, 17, 40, 41]])
def test_poor_trial_is_pruned_and_a_leading_one_is_not(steps):
    pruner = create_pruner(steps=steps)
    assert run_trial(pruner, build_curve(0.2), steps)[0] <= MAX_STEP / 3
    assert run_trial(pruner, build_curve(0.95), steps)[0] is None


def test_trials_with_different_steps_are_compared():
    pruner = create_pruner(steps=range(5, MAX_STEP, 5))
    assert run_trial(pruner, build_curve(0.2), range(7, MAX_STEP, 7))[0] <= MAX_STEP / 3


@pytest.mark.parametrize("scale", [1e-30, 1.0, 1e99])
def test_estimate_is_of_the_final_value(scale):
    pruner = create_pruner([(final * scale,) for final in np.linspace(0.3, 0.9, 8)])
    curve = pruner.rebuild_curve((step, build_curve(0.5 * scale)(step)) for step in range(1, 5))
    (value,), (variance,) = pruner.estimate_final(curve)
    assert abs(value - 0.5 * scale) <= 2 * math.sqrt(variance) < 0.3 * scale


def test_nothing_is_pruned_before_trials_have_completed():
    pruner = Pruner(MAX_STEP, Outcomes())
    for step in STEPS:
        pruner.record_result(pruner.rebuild_curve([(step, [1.0])]), None)
    assert not is_pruned(pruner, build_curve(-100))


@pytest.mark.parametrize("steps", [[MAX_STEP - 1], [MAX_STEP]])
def test_last_step_is_not_pruned(steps):
    assert run_trial(create_pruner(steps=steps), build_curve(0.1), steps)[0] is None


def test_repeated_or_older_step_changes_nothing():
    pruner = create_pruner()
    curve = pruner.rebuild_curve([(1, [5.0]), (9, [5.0])])
    state = pruner.save_state()
    assert [pruner.report_step(curve, step, [-100.0]) for step in (9, 0)] == [(curve, False)] * 2
    assert pruner.save_state() == state


def test_uninformative_steps_prune_few_trials():
    rng, pruner, pruned_count = random.Random(0), Pruner(MAX_STEP, Outcomes()), 0
    for _ in range(60):
        pruned_count += is_pruned(pruner, lambda step: [rng.gauss(0, 1)])
    assert pruned_count < 60 / 3


def test_curves_that_cross_late_are_learned():
    """The early order is the reverse of the final one, so comparing values at a step would prune the best trials."""

    def build_crossing_curve(final):
        return lambda step: [final * (step / MAX_STEP) ** 4 + (1 - final) * (1 - (step / MAX_STEP) ** 4) / 2]

    rng, pruner = random.Random(0), Pruner(MAX_STEP, Outcomes())
    for _ in range(40):
        run_trial(pruner, build_crossing_curve(rng.uniform(0, 0.9)))
    assert not is_pruned(pruner, build_crossing_curve(1.0))


def test_audits_take_a_small_fraction_of_the_cost():
    pruner, rng = create_pruner(), random.Random(0)
    steps = [run_trial(pruner, build_curve(rng.uniform(0, 0.3)))[0] for _ in range(300)]
    audit_cost = MAX_STEP * steps.count(None)
    assert 0 < audit_cost < sum(step or MAX_STEP for step in steps) / 3


def test_diverged_reference_does_not_stop_pruning():
    pruner = create_pruner([(0.5,), (0.9,), (-1e50,), (0.6,), (0.8,)])
    assert (is_pruned(pruner, build_curve(0.2)), is_pruned(pruner, build_curve(0.95))) == (True, False)


def test_diverged_trial_is_pruned_although_the_references_differ_only_by_noise():
    rng, pruner = random.Random(0), Pruner(MAX_STEP, Outcomes())
    for _ in range(9):
        run_trial(pruner, lambda step: [build_curve(0.9)(step)[0] + rng.gauss(0, 0.02)], can_prune=False)
    steps = [run_trial(pruner, lambda step: [-1.0])[0] for _ in range(3)]  # One may be audited.
    assert sum(step is not None and step <= MAX_STEP / 8 for step in steps) >= 2


def test_several_objectives_prune_only_dominated_trials():
    finals = [(0.9, 0.3), (0.6, 0.6), (0.3, 0.9), (0.5, 0.5), (0.4, 0.4)]
    for values, expected in [((0.3, 0.3), True), ((0.1, 1.0), False), ((0.75, 0.5), False), ((0.1, math.nan), False)]:
        assert is_pruned(create_pruner(finals, TWO_OBJECTIVES), build_curve(*values)) == expected


def test_infeasible_leader_does_not_prune_feasible_trials():
    finals = [(0.9, 2.0), (0.95, 3.0), (0.4, 0.5), (0.45, 0.8), (0.3, 0.7)]
    cases = [((0.6, 0.9), False), ((0.6, math.nan), False), ((0.1, math.nan), True), ((2.0, 4.0), True)]
    for values, expected in cases:
        assert is_pruned(create_pruner(finals, BOUNDED_COST), build_curve(*values)) == expected


def test_trial_that_is_closest_to_feasible_continues():
    assert not is_pruned(create_pruner([(0.9, 3.0), (0.8, 4.0), (0.7, 5.0)], BOUNDED_COST), build_curve(0.1, 2.0))


def test_relative_constraint_needs_the_start():
    pruner = create_pruner([(0.9, 1.0), (0.8, 1.1), (0.7, 0.9), (0.6, 1.2)], RELATIVE_COST)
    assert run_trial(pruner, build_curve(0.1, 1.5), is_start=True)[0] is None
    assert is_pruned(pruner, build_curve(0.1, 1.0))


def test_changed_outcomes_keep_the_references_and_the_curves():
    scalar = create_pruner()
    constrained = scalar.with_outcomes(BOUNDED_COST)
    curve = scalar.rebuild_curve((step, build_curve(0.5)(step)) for step in range(1, 9))
    converted = constrained.convert_curve(curve, Outcomes())
    constrained.validate_curve(converted)
    np.testing.assert_equal(constrained.estimate_final(converted)[0], [*scalar.estimate_final(curve)[0], math.nan])
    assert constrained.with_outcomes(Outcomes()).save_state() == scalar.save_state()


@pytest.mark.parametrize("max_step", [1, 2, 5000, 10**15])
def test_state_is_bounded(max_step):
    pruner, steps = Pruner(max_step, Outcomes()), sorted({0, *np.geomspace(1, max_step, 2000).astype(int).tolist()})
    curve = pruner.rebuild_curve((step, [float(step)]) for step in steps)
    pruner.validate_curve(curve)
    for _ in range(100):
        pruner.record_result(curve, [1.0], is_start=True)
    assert len(curve) < 400
    assert len(pruner.save_state()) < 2048
    assert all(values == [step] for step, values in pruner.list_steps(curve))
    assert pruner.list_steps(curve)[-1][0] == max_step


def test_restored_pruner_continues_identically():
    rng, pruner, restored = random.Random(0), Pruner(MAX_STEP, BOUNDED_COST), Pruner(MAX_STEP, BOUNDED_COST)
    for _ in range(30):
        get_values, state = build_curve(rng.random(), 1.5 * rng.random()), restored.save_state()
        restored = Pruner(MAX_STEP, BOUNDED_COST)
        restored.load_state(state)
        assert run_trial(restored, get_values) == run_trial(pruner, get_values)
    assert restored.save_state() == pruner.save_state()


@pytest.mark.parametrize(
    ("field", "values"),
    [
        ("sample_steps", [9, 1]),
        ("sample_steps", [1, 40]),
        ("sample_means", [1.0]),
        ("sample_values", [1.0, math.inf]),
        ("last_values", []),
        ("open_sums", [1.0]),
        ("open_counts", [99]),
    ],
)
def test_corrupt_curve_is_rejected(field, values):
    pruner = Pruner(MAX_STEP, Outcomes())
    curve = pruning_pb2.LearningCurve.FromString(pruner.rebuild_curve([(1, [1.0]), (9, [2.0])]))
    getattr(curve, field)[:] = values
    with pytest.raises(InvalidInput):
        pruner.validate_curve(curve.SerializeToString())


@pytest.mark.parametrize(
    "fields", [{"reference_values": [1.0]}, {"audit_credit": math.nan}, {"start_count": 1}, {"start_means": [1.0]}]
)
def test_corrupt_state_is_rejected(fields):
    with pytest.raises(InvalidInput):
        Pruner(MAX_STEP, Outcomes()).load_state(pruning_pb2.PrunerState(**fields).SerializeToString())


def test_regression_matches_a_dense_gaussian_process():
    """The dense reference has a very wide prior on the intercept, and a finer grid of residual deviations."""
    rng = np.random.default_rng(0)
    features, targets, weights, query = rng.normal(size=(7, 2)), rng.normal(size=7), rng.random(7), rng.normal(size=2)
    priors = [_Prior(np.array([1.0, 0.5]), np.array([0.4, 0.7]), 0.5, 0.8), _Prior(np.zeros(2), np.ones(2), 1.0, 0.2)]
    rows = []
    for prior, log_std in itertools.product(priors, np.linspace(-4, 4, 101)):
        variance, scaled = (prior.residual_std * math.exp(log_std)) ** 2, np.vstack([features, query]) * prior.stds
        joint = scaled @ scaled.T + 1e6 + np.diag(variance / np.append(weights, 1))
        covariance, cross, residuals = joint[:7, :7], joint[7, :7], targets - features @ prior.means
        deviance = residuals @ np.linalg.solve(covariance, residuals) + np.linalg.slogdet(covariance)[1] + log_std**2
        mean = query @ prior.means + cross @ np.linalg.solve(covariance, residuals)
        square = joint[7, 7] - cross @ np.linalg.solve(covariance, cross) + mean**2
        rows.append((prior.probability * math.exp(-deviance / 2), mean, square))
    densities, means, squares = np.array(rows).T
    mean = np.average(means, weights=densities)
    expected = mean, math.sqrt(np.average(squares, weights=densities) - mean**2)
    fits = [_regress(features, targets, weights, query, prior) for prior in priors]
    assert _combine_components(np.concatenate(fits, axis=1)) == pytest.approx(expected, rel=1e-3)
