"""The probability that a point lies where trials fail, return a penalty or have low outliers. It holds no state.

The surrogate sees none of these events, so it stays smooth up to the boundary.
"""

import math

import numpy as np

from loglip_core.algorithms.guided.config import CONFIG
from loglip_core.algorithms.guided.observations import LOW, Observation, ObservationStore
from loglip_core.algorithms.guided.surrogate import Fit
from loglip_core.gp.arrays import Array
from loglip_core.gp.classifier import RegionClassifier


class Feasibility:
    def __init__(self, fit: Fit, store: ObservationStore) -> None:
        regressed = set(fit.rows)
        self.infeasible_rows = [row for row in store.values() if row not in regressed and _count_events(row, False)]
        self._classifier: RegionClassifier | None = None
        self.fitted_risks = np.zeros(len(fit.rows))  # For each of `fit.rows`, given its own results too.
        self.fitted_penalties = np.zeros(len(fit.rows))
        self.has_region = self.is_stochastic = self.is_rare = self._has_random_lows = False
        self._region_loss = 0.0  # The standardized expected loss of a point in the region.
        self.background_event_count = 0
        self._test_rows: list[Observation] = []
        self.low_event_count, self.low_event_mean, self._low_fraction = 0, 0.0, 0.0
        if not self.infeasible_rows and not any(row.has_event for row in fit.rows):
            return
        rows = fit.rows + self.infeasible_rows
        event_counts = np.array([_count_events(row, row in regressed) for row in rows], float)
        if not (total := float(event_counts.sum())):
            return
        counts = np.array([row.reward_count + row.failure_count for row in rows], float)
        lows = [row.outliers[LOW] for row in rows] + [(row.count, row.mean) for row in self.infeasible_rows]
        self.low_event_count = sum(size for size, _ in lows)
        self.low_event_mean = sum(size / self.low_event_count * mean for size, mean in lows if size)
        self._low_fraction = self.low_event_count / total
        # A few penalties that fit no region may still be deterministic, unless one's point has also worked.
        has_low_outlier = any(row.outliers[LOW].size for row in fit.rows)
        self._has_random_lows = self.low_event_count >= (2 if has_low_outlier else CONFIG.discrete_test_count)
        depth = min(max(fit.transform.knee - self.low_event_mean, 0) / fit.transform.unit, 1e100) * self._low_fraction

        # The more the events cost, the less evidence it takes to look for a region without them.
        log_prior = min(math.log1p(depth * total / counts.sum()), 2 * CONFIG.rate_penalty) if total > 1 else -math.inf
        points, domain = np.array([row.point for row in rows]), fit.posterior.kernel.domain
        log_prior = max(log_prior * min(8 / total, 1), -1e3)
        min_evidence = CONFIG.failure_region_evidence * (1 - self._low_fraction)
        classifier = RegionClassifier(domain, points, event_counts, counts, log_prior, CONFIG, min_evidence)
        self._classifier, self.fitted_risks = classifier, classifier.fitted_probabilities[: len(fit.rows)]
        self.has_region = classifier.has_region
        self.is_stochastic = classifier.is_stochastic or (
            self.has_region and any(_count_events(row, True) and not row.is_merged for row in fit.rows)
        )
        self.background_event_count = min(int(event_counts[classifier.fitted_probabilities < 0.5].sum()), 2**32) * (
            classifier.background_rate > 1e-6
        )
        self._test_rows = [
            row for row, is_test in zip(fit.rows, classifier.is_test_point, strict=False) if is_test and row.is_valid
        ]
        self.is_rare = has_low_outlier and classifier.inside_rate <= CONFIG.max_rare_rate
        excess_rate = classifier.inside_rate - classifier.background_rate
        self._region_loss = 1e100 if self._low_fraction < 1 else excess_rate * depth
        self.fitted_penalties = self.compute_penalties(self.fitted_risks)

    def predict_risks(self, points: Array) -> Array:
        """Return the probability that each point lies in the region."""
        return np.zeros(len(points)) if self._classifier is None else self._classifier.predict(points)

    def compute_penalties(self, risks: Array) -> Array:
        """Return the standardized cost of these risks: the expected loss, limited by a multiple of the odds.

        Without the limit, a huge loss would drive the search to the safest point, however poor its reward.
        """
        odds = risks / np.maximum(1 - risks, 0.25)
        return np.minimum(self._region_loss * risks, CONFIG.infeasible_cost * odds)

    def compute_weights(self, risks: Array) -> Array:
        """Return the factor on the acquisition value of points with these risks."""
        return np.maximum(1 - CONFIG.risk_aversion * risks, 0) ** 2

    def compute_gains(self, improvements: Array, risks: Array) -> Array:
        """Return the value of recommending points that improve on a feasible one by this much, if they are feasible.

        One trial tests a deterministic boundary, so there a risk costs only the improvement.
        """
        if self.is_stochastic:
            return improvements - self.compute_penalties(risks)
        return np.minimum(improvements, improvements * self.compute_weights(risks))

    def find_test_row(self) -> Observation | None:
        """Return a point whose replicate would decide what the events depend on, if there is one.

        It is the best point outside a suspected region of failures, where one failure refutes the region and a few
        successes confirm it. Otherwise it is a penalty that seems to be random, if no replicate has tested that.
        """
        if self._test_rows:
            return max(self._test_rows, key=lambda row: row.mean)
        rows = [row for row in self.infeasible_rows if row.count]
        may_be_random = self.is_stochastic or not self.has_region
        is_tested = self._has_random_lows or any(row.count > 1 for row in rows)
        return rows[-1] if len(rows) > 1 and may_be_random and not is_tested else None

    def estimate_low_event_rate(self, risk: float) -> float:
        """Return the rate of low outliers and penalties that the interval of a point with this risk must allow for."""
        if self._classifier is None or not self._has_random_lows:
            return 0.0
        is_exposed = self.is_stochastic and risk > 0.05
        rate = self._classifier.inside_rate if is_exposed else self._classifier.background_rate
        return round(rate, 6) * self._low_fraction


def _count_events(row: Observation, is_regressed: bool) -> int:
    return row.failure_count + row.outliers[LOW].size + (0 if is_regressed else row.count)
