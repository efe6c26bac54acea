"""The Gaussian process of one output. Owns its hyperparameters and its scale; each fit is rebuilt from them."""

import math
from typing import NamedTuple

import numpy as np

from loglip_core import checks
from loglip_core.algorithms.guided.config import CONFIG, RARE_REWARD_CONFIG, GuidedConfig
from loglip_core.algorithms.guided.nuisance import outliers
from loglip_core.algorithms.guided.nuisance.noise import NoiseEstimator
from loglip_core.algorithms.guided.nuisance.seed_groups import SeedGroups
from loglip_core.algorithms.guided.observations import (
    HIGH,
    MAX_OUTPUT,
    OBJECTIVE,
    Observation,
    ObservationStore,
    validate_output,
)
from loglip_core.algorithms.guided.quantization import round_to_float32, validate_float32
from loglip_core.gp import fit as hyperfit
from loglip_core.gp.arrays import Array, compute_lower_median
from loglip_core.gp.kernel import BROAD, GROUP_CORRELATION, NOISE, Domain, Hyperparameters
from loglip_core.gp.posterior import Dataset, Posterior
from loglip_core.gp.transform import OutputTransform, estimate_domain_median
from loglip_core.space import Space, Tree
from loglip_core.v1 import guided_pb2

_MIN_SCALE = 1e-150
_MIN_SPACING_RATIO = 0.7  # Rows whose spacing has shrunk more, by compression, no longer represent the space.
_INITIAL_STEP_COUNT = 4  # Newton steps from the prior's mode; later fits take one.
_MAX_SCALE_CHANGE = 30.0  # A larger change of the scale between two fits restarts the hyperparameters from the prior.


class Fit(NamedTuple):
    posterior: Posterior
    transform: OutputTransform
    rows: list[Observation]  # The training data, in the posterior's order: rows with a mean that is not a penalty.
    counts: Array
    is_noisy: bool
    scale: float
    noise: hyperfit.NoiseSample | None  # In standardized units.
    config: GuidedConfig

    @property
    def noise_std(self) -> float:
        """In output units."""
        return math.sqrt(self.posterior.noise_variance) * self.transform.unit if self.is_noisy else 0.0


def build_domain(space: Space) -> Domain:
    unordered = [(index, axis) for index, axis in enumerate(space.axes) if not axis.ordered]
    return Domain(
        space.dimension,
        {
            index: axis.compute_distance if isinstance(axis, Tree) else _compute_hamming_distance
            for index, axis in unordered
        },
        is_finite=all(axis.size for axis in space.axes),
        get_active_mask=space.get_active_mask if space.has_conditions else None,
    )


def _compute_hamming_distance(a: Array, b: Array) -> Array:
    """Equal to `Choice.compute_distance` on snapped coordinates, and several times faster."""
    return np.not_equal(a, b).astype(np.float64)


class Surrogate:
    def __init__(self, store: ObservationStore, output: int, noise: NoiseEstimator, design_size: int) -> None:
        self._store, self._output, self._noise, self._design_size = store, output, noise, design_size
        self._domain = build_domain(store.space)
        self._hyperparameters: Hyperparameters | None = None
        # The median output over the space. It is fixed after the initial design, before compression biases the rows.
        self.reference: float | None = None
        self._reference_spacing = 0.0  # The largest spacing of the rows in an estimate of `reference`, until then.
        self._is_deterministic = False
        self.scale = 0.0  # The distance from `reference` to the best output; 0 before the first fit.
        self.maximum = self._relative_maximum_std = 0.0
        self.noise_std = 0.0  # As fitted, in output units; 0 without noise.

    @property
    def maximum_lower_bound(self) -> float:
        return self.maximum - 2 * self._relative_maximum_std * self.scale

    def _update_noise_std(self) -> None:
        self.noise_std = 0.0
        if self._hyperparameters is not None and not self._is_deterministic:
            self.noise_std = math.exp(self._hyperparameters.values[NOISE] / 2) * CONFIG.output_unit * self.scale

    def get_residual_variance(self) -> float:
        """Return the noise variance of a result whose seed's effect is known."""
        logit = 0.0 if self._hyperparameters is None else self._hyperparameters.values[GROUP_CORRELATION]
        return self.noise_std**2 / (1 + math.exp(logit))

    def update(self, groups: SeedGroups) -> Fit:
        """Fit the observations, of which at least one has a mean, and move the hyperparameters one step."""
        is_due = self.reference is None or self._store.trial_count <= self._design_size
        if is_due and sum(row.has_result for row in self._store.values()) >= self._design_size - 1:
            reference, spacing = self._estimate_reference()
            if spacing >= _MIN_SPACING_RATIO * self._reference_spacing:
                self.reference = reference
                self._reference_spacing = max(round_to_float32(spacing), self._reference_spacing)
        if self._store.trial_count > self._design_size:
            self._reference_spacing = 0.0
        fit = self.build_fit(groups)
        self._hyperparameters = hyperfit.update_hyperparameters(fit.posterior, fit.noise, fit.config)
        self.scale, self._is_deterministic = fit.scale, fit.noise is None
        self._update_noise_std()
        self.set_maximum(fit, float(fit.posterior.fitted_values.max()), 0.0)
        return fit

    def set_maximum(self, fit: Fit, mean: float, std: float) -> None:
        """Take the maximum of the posterior mean and its deviation, in standardized units."""
        self.maximum = min(max(float(fit.transform.invert(np.array(mean))), -MAX_OUTPUT), MAX_OUTPUT)
        self._relative_maximum_std = round_to_float32(std * fit.transform.unit / fit.scale)

    def build_fit(self, groups: SeedGroups) -> Fit:
        """Return the posterior under the current hyperparameters. It changes no state."""
        rows, means, counts, noise_variance = self._collect_outputs()
        points = np.array([row.point for row in rows])
        noise_std = self.noise_std if self._noise.is_untested else math.sqrt(noise_variance)
        reference = self._estimate_reference()[0] if self.reference is None else self.reference
        if self._output == OBJECTIVE:
            threshold, reference = outliers.find_penalty_threshold(points, means, reference, noise_std)
            if not (is_kept := means >= threshold).all():
                rows = [row for row, keep in zip(rows, is_kept, strict=True) if keep]
                points, means, counts = points[is_kept], means[is_kept], counts[is_kept]
        reference = min(reference, compute_lower_median(means))
        scale, transform, config = self._build_transform(means, counts, reference, noise_variance)
        # Many added results may arrive before any replicate, and must not be interpolated.
        is_noisy, is_large = noise_variance > 0, len(rows) > 3 * self._design_size
        has_noise_term = is_noisy or (
            self._noise.is_untested and is_large and counts.sum() > CONFIG.exploration_trial_count
        )
        if not has_noise_term:
            density = max(self._store.trial_count, counts.sum()) / self._domain.dimension
            transform = OutputTransform.from_exact_outputs(means, scale, density, config)

        values = transform.apply(means)
        slopes = transform.compute_relative_slopes(values)
        known_counts, known_sums = np.zeros((2, len(rows)))
        for index, row in enumerate(rows):
            if row.known_count:
                known_counts[index] = row.known_count
                known_sums[index] = row.known_count * min(row.known_variances[self._output] / transform.unit**2, 1e12)
        grouped_counts, loadings = groups.build_design(rows, counts - known_counts)
        squares = (slopes / counts) ** 2
        noise_weights = (counts - known_counts) * squares if has_noise_term else np.ones(len(rows))
        data = Dataset(
            points,
            values,
            noise_weights,
            known_sums * squares,
            grouped_counts * squares,
            loadings * (slopes / counts)[:, None],
        )
        sample = hyperfit.NoiseSample(
            noise_variance / transform.unit**2, min(max(self._noise.replicate_count, 1), CONFIG.noise_memory)
        )
        noise = sample if has_noise_term else None
        return Fit(
            self._build_posterior(data, scale, noise, config), transform, rows, counts, is_noisy, scale, noise, config
        )

    def _estimate_reference(self) -> tuple[float, float]:
        rows = [row for row in self._store.values() if row.count]
        points, means = np.array([row.point for row in rows]), np.array([row.means[self._output] for row in rows])
        return estimate_domain_median(self._domain, points, means, self._design_size // 2)

    def _collect_outputs(self) -> tuple[list[Observation], Array, Array, float]:
        """Return the rows with a mean, their means and counts, and the noise variance, with recurring high outliers."""
        rows, variance = [row for row in self._store.values() if row.count], self._noise.variance
        means, counts = np.array([(row.means[self._output], row.count) for row in rows], float).T
        high = outliers.sum_outliers(self._store, HIGH)
        if self._output == OBJECTIVE and high.size >= CONFIG.min_event_count:
            excess, sizes = high.mean - compute_lower_median(means), np.array([row.outliers[HIGH].size for row in rows])
            counts = counts + sizes
            means, variance = means + excess * sizes / counts, variance + excess * excess * high.size / counts.sum()
        return rows, means, counts, variance

    def _build_transform(
        self, means: Array, counts: Array, reference: float, variance: float
    ) -> tuple[float, OutputTransform, GuidedConfig]:
        """For a rare reward, the scale is measured on means that are shrunk towards the overall mean."""
        overall_mean, noise = float(means @ counts / counts.sum()), self._noise
        bounds = NoiseEstimator(
            variance,
            has_known_error=noise.has_known_error,
            minimum=min(noise.minimum, float(means.min())),
            maximum=max(noise.maximum, float(means.max())) + math.sqrt(variance - noise.variance),
        )
        prior_count = bounds.compute_prior_count(overall_mean)
        if prior_count:
            means = means + (overall_mean - means) * (prior_count / (prior_count + counts))
            reference = min(reference, overall_mean)
        top = float(means.max())
        scale = max(top - reference or float(np.ptp(means)), math.sqrt(variance / (1 + prior_count))) or abs(top) or 1.0
        scale = max(scale, _MIN_SCALE)
        config = RARE_REWARD_CONFIG if prior_count > CONFIG.rare_reward_count else CONFIG
        return scale, OutputTransform.from_outputs(means, reference, scale, (1 + prior_count) * scale, config), config

    def _build_posterior(
        self, data: Dataset, scale: float, noise: hyperfit.NoiseSample | None, config: GuidedConfig
    ) -> Posterior:
        prior = hyperfit.get_prior_mode(self._domain, config, noise is None)
        has_new_prior = self._is_deterministic != (noise is None)
        log_ratio = math.log(self.scale or scale) - math.log(scale)
        if self._hyperparameters is None or abs(log_ratio) > math.log(_MAX_SCALE_CHANGE) or has_new_prior:
            values, log_shear, step_count = prior.values, prior.log_shear, _INITIAL_STEP_COUNT
        else:
            values, log_shear, step_count = (
                self._hyperparameters.values.copy(),
                self._hyperparameters.log_shear,
                0,
            )
            values[BROAD:] += (
                2 * log_ratio * (noise is not None)
            )  # With noise, the variances keep their size in output units.
        if noise is not None and noise.variance and noise.degrees_of_freedom >= CONFIG.discrete_test_count:
            values[NOISE] = max(values[NOISE], math.log(noise.variance) - 1)
        posterior = Posterior(self._domain, hyperfit.constrain(Hyperparameters(values, log_shear)), data, config)
        for _ in range(step_count):
            posterior = Posterior(self._domain, hyperfit.update_hyperparameters(posterior, noise, config), data, config)
        return posterior

    def encode(self) -> guided_pb2.SurrogateState:
        state = guided_pb2.SurrogateState(
            reference=self.reference,
            scale=self.scale,
            maximum=self.maximum,
            relative_maximum_std=self._relative_maximum_std,
            is_deterministic=self._is_deterministic,
            reference_spacing=self._reference_spacing,
        )
        if self._hyperparameters is not None:
            state.hyperparameters = hyperfit.pack_hyperparameters(self._domain, self._hyperparameters)
        return state

    def load(self, state: guided_pb2.SurrogateState) -> None:
        self.reference = validate_output("the reference", state.reference) if state.HasField("reference") else None
        self.scale = checks.validate_float("the scale", state.scale, 0, MAX_OUTPUT * 1e10)
        self.maximum, self._is_deterministic = validate_output("the maximum", state.maximum), state.is_deterministic
        self._relative_maximum_std = validate_float32("relative_maximum_std", state.relative_maximum_std, 0)
        self._reference_spacing = validate_float32("reference_spacing", state.reference_spacing, 0)
        if state.hyperparameters:
            self._hyperparameters = hyperfit.unpack_hyperparameters(self._domain, state.hyperparameters)
        self._update_noise_std()
