"""The kernel, the posterior and the likelihood's gradient agree with dense references and finite differences."""

import numpy as np
import pytest

from loglip import Choice, Float
from loglip_core.algorithms.guided.surrogate import build_domain
from loglip_core.gp import fit
from loglip_core.gp.arrays import compute_inverse_cholesky
from loglip_core.gp.kernel import NOISE, Domain, Hyperparameters, Kernel
from loglip_core.gp.posterior import ConditionedPosterior, Dataset, Posterior
from loglip_core.gp.transform import OutputTransform
from loglip_core.space import Space
from tests.gp.problems import (
    CONFIG,
    DOMAIN,
    compute_reference_errors,
    compute_reference_matrix,
    create_problem,
    sample_points,
)

TOLERANCE = 1e-4  # The additive kernel's features are float32.
STEP = 2.0**-9  # Of the finite differences in a point; exact in float32.


def test_kernel_matches_its_formula():
    hyperparameters, data = create_problem(0, 12)
    kernel = Kernel(DOMAIN, hyperparameters, CONFIG)
    inputs, expected = kernel.prepare(data.points), compute_reference_matrix(hyperparameters, data.points, data.points)
    assert kernel.compute_covariance(inputs, inputs) == pytest.approx(expected, abs=1e-6)
    assert kernel.compute_variances(inputs) == pytest.approx(expected.diagonal())


@pytest.mark.parametrize("size", [1, 32, 33, 150])
def test_blocked_inverse_cholesky_inverts_the_factor(size):
    root = np.random.default_rng(size).normal(size=(size, 2 * size))
    assert compute_inverse_cholesky(root @ root.T) == pytest.approx(np.linalg.inv(np.linalg.cholesky(root @ root.T)))


def test_posterior_matches_the_dense_formulas():
    hyperparameters, data = create_problem(1, 20)
    queries, posterior = sample_points(np.random.default_rng(2), 6), Posterior(DOMAIN, hyperparameters, data, CONFIG)
    covariance = compute_reference_matrix(hyperparameters, data.points, data.points)
    covariance += compute_reference_errors(hyperparameters, data)
    cross = compute_reference_matrix(hyperparameters, queries, data.points)
    expected_means = cross @ np.linalg.solve(covariance, data.values)
    expected = compute_reference_matrix(hyperparameters, queries, queries) - cross @ np.linalg.solve(
        covariance, cross.T
    )

    assert posterior.predict_mean(queries) == pytest.approx(expected_means, abs=TOLERANCE)
    assert posterior.predict(queries)[1] == pytest.approx(expected.diagonal(), abs=TOLERANCE)
    assert posterior.predict_joint(queries)[1] == pytest.approx(expected, abs=TOLERANCE)
    log_likelihood = -(np.linalg.slogdet(covariance)[1] + data.values @ np.linalg.solve(covariance, data.values)) / 2
    assert posterior.compute_log_likelihood() == pytest.approx(log_likelihood, rel=TOLERANCE)


def test_conditioning_on_pending_points_equals_refitting_with_them():
    hyperparameters, data = create_problem(3, 20)
    data = data._replace(group_weights=np.zeros(20), loadings=np.zeros((20, 0)))
    whole = Posterior(DOMAIN, hyperparameters, data, CONFIG)
    part = Posterior(DOMAIN, hyperparameters, Dataset(*(column[:15] for column in data)), CONFIG)
    model, queries = ConditionedPosterior(part), sample_points(np.random.default_rng(4), 6)
    model.condition(data.points[15:18], whole.error_variances[15:18])
    model.condition(data.points[18:], whole.error_variances[18:])
    means, variances, _ = model.predict(model.kernel.prepare(queries))
    assert means == pytest.approx(part.predict_mean(queries))
    assert variances == pytest.approx(whole.predict(queries)[1], abs=1e-6)


def test_derivatives_of_the_mean_match_finite_differences():
    hyperparameters, data = create_problem(5)
    posterior = Posterior(DOMAIN, hyperparameters, data, CONFIG)
    kernel, point, steps = posterior.kernel, np.array([0.25, 0.5, 0.5, 0.625]), STEP * np.eye(4)[DOMAIN.is_ordered]
    gradient, curvature = kernel.compute_derivatives(posterior.inputs, posterior.weights, point)
    differences = (posterior.predict_mean(point + steps) - posterior.predict_mean(point - steps)) / (2 * STEP)
    assert gradient[DOMAIN.is_ordered] == pytest.approx(differences, rel=0.01)
    for step, row in zip(steps, curvature[DOMAIN.is_ordered], strict=True):
        after, before = (
            kernel.compute_derivatives(posterior.inputs, posterior.weights, point + sign * step)[0] for sign in (1, -1)
        )
        assert row == pytest.approx((before - after) / (2 * STEP), rel=0.01, abs=0.01)
    covariances = kernel.compute_gradient_covariance(posterior.inputs, point, steps / STEP)
    assert posterior.weights @ covariances == pytest.approx(differences, rel=0.01)


def test_gradient_variances_match_finite_differences():
    kernel = Kernel(DOMAIN, create_problem(6)[0], CONFIG)
    basis, point = kernel.get_basis(DOMAIN.is_ordered), np.array([0.125, 0.25, 0.5, 0.875])
    assert basis @ kernel.metric @ kernel.metric.T @ basis.T == pytest.approx(np.eye(3))
    steps = np.eye(4)[DOMAIN.is_ordered]
    after, before = (
        kernel.compute_gradient_covariance(kernel.prepare(point + sign * STEP * steps), point, steps)
        for sign in (1, -1)
    )
    expected = (basis @ steps.T @ (after - before) @ steps @ basis.T).diagonal() / (2 * STEP)
    assert kernel.compute_gradient_variances(point, basis) == pytest.approx(expected, rel=0.01)


def test_inactive_axis_has_no_effect_and_branches_share_the_common_axis():
    space = Space({"kind": Choice(["a", "b"]), "common": Float(0, 1), "own": Float(0, 1, when={"kind": ["a"]})})
    domain, rng = build_domain(space), np.random.default_rng(0)
    points = space.snap_points(rng.random((25, 3)) * [0.5, 1, 1])  # All in branch "a".
    values = np.sin(5 * points[:, 1]) + points[:, 2]
    data = Dataset(points, values, np.ones(25), np.zeros(25), np.zeros(25), np.zeros((25, 0)))
    posterior = Posterior(domain, fit.get_prior_mode(domain, CONFIG, is_deterministic=True), data, CONFIG)
    queries = space.snap_points(np.array([[0.9, 0.3, 0.1], [0.9, 0.3, 0.9], [0.9, 0.95, 0.1]]))
    means = posterior.predict_mean(queries)
    assert means[0] == pytest.approx(means[1], abs=1e-12)
    assert means[0] - means[2] > 0.5  # It is 2 in branch "a", and would be 0 for independent branches.
    own_features = posterior.kernel.prepare(queries).features[:, :-1].reshape(3, 3, -1)[:, 2]
    assert not own_features.any()


def test_point_far_outside_the_cube_is_independent_of_those_inside():
    kernel = Kernel(DOMAIN, create_problem(0)[0], CONFIG)
    inside = kernel.prepare(np.array([[0.25, 0.75, 0.5, 0.125]]))
    outside = kernel.prepare(inside.points + np.array([20, 1000, -1500, -20]))  # The additive kernel's period is 2.
    expected = kernel.categorical_variance * np.exp(-3)  # That of two different choices.
    assert kernel.compute_covariance(inside, outside)[0, 0] == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("seed", [7, 8])
def test_likelihood_gradient_matches_finite_differences(seed):
    (values, log_shear), data = create_problem(seed)

    def differentiate(value_step, shear_step, base_shear):
        after, before = (
            Posterior(DOMAIN, Hyperparameters(values + size * value_step, base_shear + size * shear_step), data, CONFIG)
            for size in (1e-5, -1e-5)
        )
        return (after.compute_log_likelihood() - before.compute_log_likelihood()) / 2e-5

    gradient, information, _ = fit.differentiate_log_likelihood(
        Posterior(DOMAIN, Hyperparameters(values, log_shear), data, CONFIG)
    )
    assert gradient == pytest.approx([differentiate(step, 0, log_shear) for step in np.eye(len(values))], rel=TOLERANCE)
    assert np.linalg.eigvalsh(information).min() > -1e-9

    no_shear, step = np.zeros((4, 4)), np.zeros((4, 4))
    step[0, 3] = step[3, 0] = 1
    shear_gradient = fit.differentiate_log_likelihood(
        Posterior(DOMAIN, Hyperparameters(values, no_shear), data, CONFIG)
    )[2]
    assert shear_gradient[0, 3] == pytest.approx(differentiate(0, step, no_shear), rel=TOLERANCE)


def test_fit_finds_the_noise_and_the_irrelevant_axis():
    rng, domain, count = np.random.default_rng(9), Domain(2, {}), 120
    points = rng.random((count, 2))
    values = np.sin(6 * points[:, 0]) + rng.normal(0, 0.1, count)
    data = Dataset(points, values, np.ones(count), np.zeros(count), np.zeros(count), np.zeros((count, 0)))
    hyperparameters = fit.get_prior_mode(domain, CONFIG, is_deterministic=False)
    for _ in range(25):
        hyperparameters = fit.update_hyperparameters(
            Posterior(domain, hyperparameters, data, CONFIG), fit.NoiseSample(0, 0), CONFIG
        )
    assert np.exp(hyperparameters.values[NOISE] / 2) == pytest.approx(0.1, rel=0.2)  # 3 standard errors
    assert hyperparameters.values[1] > hyperparameters.values[0] + 1


def test_output_transform_is_invertible_and_has_the_stated_slope():
    outputs = np.array([-40.0, -2, -0.5, 0, 0.3, 1, 2])
    transform = OutputTransform.from_outputs(outputs, reference=0, scale=2, width=2, config=CONFIG)
    values = transform.apply(outputs)
    assert transform.invert(values) == pytest.approx(outputs)
    slopes = (transform.apply(outputs + 1e-6) - values) / 1e-6 * transform.unit
    assert transform.compute_relative_slopes(values)[1:] == pytest.approx(slopes[1:], rel=1e-4)


@pytest.mark.parametrize("factor", [1e-9, 1, 1e9])
def test_exact_transform_standardizes_and_magnifies_the_best_outputs(factor):
    outputs = factor * np.array([-40.0, -3, -2, 0, 1, 2])
    transform = OutputTransform.from_exact_outputs(outputs, 4 * factor, 3, CONFIG)
    values = transform.apply(outputs)
    assert transform.invert(values) == pytest.approx(outputs, abs=1e-9 * factor)
    assert (values.mean(), values.std()) == pytest.approx((CONFIG.gap_mean, 1))
    assert values[5] - values[4] > 2 * (values[2] - values[1]) > 0
