"""Decides whether a program still gives the rewards that a study recorded, by repeating recorded trials.

A reference is repeated with its own parameters, seed and trial number. The comparison stops as early as it can:

1. If every repeat equals its reference, the program is unchanged.
2. If differing rewards are themselves repeatable, the program is deterministic and has changed.
3. Otherwise it is noisy. For an unchanged program a recorded reward is exchangeable with its repeats under any noise
   distribution, so a permutation test decides, on more runs at each stage.
"""

import enum
import math
import statistics
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from loglip_core.space import Params, Space
from loglip_core.trial import Estimate

SLOW_RUN_SECONDS = 10.0  # A program with longer runs gets the fewest repeats.
_MIN_REFERENCES, _MAX_REFERENCES = 3, 8  # In step 1.
_FAST_STAGES: Sequence[tuple[int, int]] = ((3, 2), (6, 3), (9, 4), (12, 6))  # (references, repeats) in step 3.
_SLOW_STAGES: Sequence[tuple[int, int]] = ((3, 2), (4, 3))
_FAST_ALPHA, _SLOW_ALPHA = 5e-4, 5e-3  # The false-alarm rate of each stage. (4, 3) cannot go below 1 / 4**4.
_UNCHANGED_P_VALUE = 0.15  # A stage with a larger p-value, and no suspicious difference, ends the comparison.
_SUSPICIOUS_DEVIATIONS, _GROSS_DEVIATIONS = 4.0, 10.0  # Differences in standard deviations of the noise.
_MIN_CHANGE_FRACTION = 0.1  # Of the rewards' spread. A smaller change of a noisy program is ignored.
_PERMUTATION_COUNT = 50_000


class Reference(NamedTuple):
    """A recorded successful trial."""

    params: Params
    seed: int
    number: int
    reward: float


class Mismatch(NamedTuple):
    reference: Reference
    reward: float | None  # The mean of the repeats, or None if all failed.


class Evidence(enum.Enum):
    """Whether the program's files and environment differ from the baseline, as known before any run."""

    UNCHANGED = enum.auto()
    UNKNOWN = enum.auto()
    CHANGED = enum.auto()


# Runs references, and returns the reward (None for a failure) and the duration in seconds of each.
BatchRunner: TypeAlias = Callable[[Sequence[Reference]], list[tuple[float | None, float]]]


def select_references(candidates: Sequence[Reference], space: Space, sign: float) -> list[Reference]:
    """Return the best candidate, and then repeatedly the one farthest from those selected.

    A change may affect only part of the space, so the references must cover it. `sign` is 1 to maximize, else -1.
    """
    points = np.array([space.encode_observation(candidate.params) for candidate in candidates])
    indices = [int(np.argmax([sign * candidate.reward for candidate in candidates]))]
    distances = np.full(len(candidates), np.inf)
    while len(indices) < min(len(candidates), _FAST_STAGES[-1][0] + 1):
        distances = np.minimum(distances, np.linalg.norm(points - points[indices[-1]], axis=1))
        distances[indices[-1]] = -1
        indices.append(int(np.argmax(distances)))
    return [candidates[index] for index in indices]


class RewardComparison:
    """One comparison of `references`, as ordered by `select_references`, with the program.

    `failure_rate` is the fraction of the study's trials that failed. For a noisy program, a reward that changed by
    less than `relative_tolerance` times its magnitude is ignored.
    """

    def __init__(
        self,
        references: Sequence[Reference],
        run_batch: BatchRunner,
        evidence: Evidence,
        failure_rate: float,
        relative_tolerance: float = 0.0,
    ) -> None:
        self._references, self._run_batch, self._evidence = references, run_batch, evidence
        self._failure_rate, self._relative_tolerance = failure_rate, relative_tolerance
        self._repeats: list[list[float | None]] = [[] for _ in references]
        self._durations: list[float] = []
        rewards = np.array([reference.reward for reference in references])
        self._spread = float(np.median(np.abs(rewards - np.median(rewards))))

    def find_mismatch(self, initial_count: int = _MIN_REFERENCES) -> Mismatch | None:
        """Return a reference whose reward has changed, or None if the program appears unchanged."""
        indices = range(len(self._references))
        self._run_repeats(indices[:initial_count], 1)
        if self._evidence is Evidence.UNCHANGED and not self._list_differing():
            return None
        is_slow = statistics.median(self._durations) > SLOW_RUN_SECONDS
        self._run_repeats(indices[:_MIN_REFERENCES], 1)
        self._run_repeats(self._list_differing()[:2], 2)
        if not is_slow and self._is_repeatable():
            self._run_repeats(indices[:_MAX_REFERENCES], 1)
            self._run_repeats(self._list_differing()[:2], 3)
        if not (differing := self._list_differing()):
            return None
        # Discrete noisy rewards repeat by chance, and a single difference may be a rare event in the recorded run.
        required_count = 2 if self._evidence is Evidence.UNCHANGED else 1
        if self._is_repeatable() and self._has_continuous_rewards() and len(differing) >= required_count:
            return self._get_mismatch(differing[0])
        return self._test_noisy_program(is_slow)

    def _run_repeats(self, indices: Sequence[int], repeat_count: int) -> None:
        batch = [index for count in range(repeat_count) for index in indices if len(self._repeats[index]) <= count]
        outcomes = self._run_batch([self._references[index] for index in batch]) if batch else []
        for index, (reward, seconds) in zip(batch, outcomes, strict=True):
            self._repeats[index].append(reward)
            self._durations.append(seconds)

    def _is_equal(self, first: float | None, second: float | None) -> bool:
        """Allow for rounding differences between machines and libraries. A failure equals nothing."""
        if first is None or second is None:
            return False
        return math.isclose(first, second, rel_tol=1e-12, abs_tol=min(1e-6 * abs(first), 1e-4 * self._spread))

    def _list_differing(self) -> list[int]:
        return [
            index
            for index, repeats in enumerate(self._repeats)
            if not all(self._is_equal(self._references[index].reward, reward) for reward in repeats)
        ]

    def _is_repeatable(self) -> bool:
        return all(self._is_equal(repeats[0], reward) for repeats in self._repeats for reward in repeats)

    def _has_continuous_rewards(self) -> bool:
        """Return True if the repeated trials' rewards are varied enough that two are unlikely to tie by chance."""
        rewards = [self._references[index].reward for index, repeats in enumerate(self._repeats) if repeats]
        rewards += [self._repeats[index][0] or 0.0 for index in self._list_differing()]
        # With few significant digits, rounding can hide most of the noise.
        has_many_digits = any(float(f"{reward:.3g}") != reward and reward % 1 for reward in rewards)
        return has_many_digits and len(set(rewards)) >= 0.6 * len(rewards)

    def _get_successes(self, index: int) -> list[float]:
        return [reward for reward in self._repeats[index] if reward is not None]

    def _get_mismatch(self, index: int) -> Mismatch:
        successes = self._get_successes(index)
        return Mismatch(self._references[index], statistics.fmean(successes) if successes else None)

    def _test_noisy_program(self, is_slow: bool) -> Mismatch | None:
        stages, alpha = (_SLOW_STAGES, _SLOW_ALPHA) if is_slow else (_FAST_STAGES, _FAST_ALPHA)
        if self._evidence is Evidence.CHANGED and not is_slow:
            stages = stages[1:]  # Three references would miss a change in part of the space.
        # The first reference was selected for its reward, which biases it.
        candidates = range(len(self._references) > _MIN_REFERENCES, len(self._references))
        for stage in stages:
            indices, is_last = candidates[: stage[0]], stage == stages[-1]
            self._run_repeats(indices, stage[1])
            failing = [index for index in indices if not self._get_successes(index)]
            is_failure_unlikely = self._failure_rate ** (stage[1] * len(failing)) < alpha
            is_failure_explained = self._evidence is Evidence.CHANGED and is_last
            if is_failure_unlikely and (len(failing) == len(indices) or is_failure_explained):
                return self._get_mismatch(failing[0])
            if len(failing) == len(indices):
                if is_last:
                    return self._get_mismatch(failing[0])
                continue
            indices_with_rewards = [index for index in indices if index not in failing]
            groups = [[self._references[index].reward, *self._get_successes(index)] for index in indices_with_rewards]
            p_value, deviations = _compute_p_value(groups), self._compute_deviations(groups)
            gross_count = sum(deviation > _GROSS_DEVIATIONS for deviation in deviations)
            is_gross = self._evidence is not Evidence.UNCHANGED and 2 * gross_count >= max(len(groups), 2)
            is_final = is_last or (is_slow and math.inf not in deviations)  # A few ties do not show zero noise.
            if any(deviations) and (p_value <= alpha or (is_gross and is_final)):
                return self._get_mismatch(indices_with_rewards[int(np.argmax(deviations))])
            if not failing and p_value > _UNCHANGED_P_VALUE and max(deviations) < _SUSPICIOUS_DEVIATIONS:
                return None
        # No noise was seen in any repeat, so a difference is real even if the rewards are discrete.
        differing = self._list_differing()
        if differing and self._evidence is Evidence.CHANGED and not is_slow:
            self._run_repeats(differing[:1], stages[-1][1])
            if self._is_repeatable() and (differing != [0] or len(self._references) == 1):
                return self._get_mismatch(differing[-1])
        return None

    def _compute_deviations(self, groups: Sequence[Sequence[float]]) -> list[float]:
        """Return each recorded reward's distance from its repeats, in pooled standard deviations; 0 if negligible."""
        variances = [float(np.var(group[1:], ddof=1)) for group in groups if len(group) > 2]
        noise_std = math.sqrt(statistics.fmean(variances)) if variances else 0.0
        deviations = []
        for recorded, *repeats in groups:
            mean = statistics.fmean(repeats)
            tolerance = self._relative_tolerance * min(abs(recorded), abs(mean)) + _MIN_CHANGE_FRACTION * self._spread
            is_negligible = abs(mean - recorded) <= tolerance or self._is_equal(recorded, mean)
            deviations.append(0.0 if is_negligible else abs(mean - recorded) / noise_std if noise_std else math.inf)
        return deviations


def _compute_p_value(groups: Sequence[Sequence[float]]) -> float:
    """Permutation test of whether each group's first value lies unusually far from the group's other values."""
    rng = np.random.default_rng(0)
    observed, permuted = 0.0, np.zeros(_PERMUTATION_COUNT)
    for group in groups:
        distances = np.abs(np.array(group) - np.mean(group))
        observed += distances[0]
        permuted += rng.choice(distances, _PERMUTATION_COUNT)
    return float(np.mean(permuted >= observed * (1 - 1e-9)))


def compare_with_estimate(estimate: Estimate, name: str, first_number: int, run_batch: BatchRunner) -> Mismatch | None:
    """Compare an estimate's output `name` with new runs, for a study whose individual trials are unavailable."""
    interval = estimate.metrics.get(name, estimate)
    half_width = (interval.high - interval.low) / 2
    rewards: list[float] = []
    for numbers in range(2), range(2, 4), range(4, 10):
        batch = [Reference(estimate.params, 1 + index, first_number + index, interval.mean) for index in numbers]
        rewards += [reward for reward, _ in run_batch(batch) if reward is not None]
        if len(rewards) > 1:
            standard_error = float(np.std(rewards, ddof=1)) * math.sqrt(1 / len(rewards) + 1 / max(estimate.count, 1))
            tolerance = 6 * standard_error + (2 * half_width if math.isfinite(half_width) else 0)
            if math.isclose(statistics.fmean(rewards), interval.mean, rel_tol=1e-6, abs_tol=tolerance):
                return None
    return Mismatch(batch[0], statistics.fmean(rewards) if rewards else None)
