"""Fills a new search with what an earlier one had learned: by replaying a log, or by converting its state.

The new search keeps the trial count, which sets its phase and its shared seeds. It is waiting for no result, its
regret budgets are unspent, and its hyperparameters are fitted anew.
"""

import copy
import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

from loglip_core.algorithms.base import Algorithm
from loglip_core.algorithms.guided import planner
from loglip_core.algorithms.guided.algorithm import GuidedSearch
from loglip_core.algorithms.guided.components import Components
from loglip_core.algorithms.guided.multi_output import recorder
from loglip_core.algorithms.guided.multi_output.components import MultiOutputComponents
from loglip_core.algorithms.guided.multi_output.search import MultiOutputSearch
from loglip_core.algorithms.guided.nuisance.noise import NoiseEstimator
from loglip_core.algorithms.guided.observations import (
    MISSING_VARIANCE,
    NO_OUTLIERS,
    OBJECTIVE,
    Observation,
    ObservationStore,
)
from loglip_core.algorithms.guided.proposal_queue import REPLICATE
from loglip_core.space import Point

_Search: TypeAlias = Components | MultiOutputComponents

_FIT_COUNT = 6  # Each fit takes one step on the hyperparameters, which start from their prior.


def _get_components(algorithm: Algorithm) -> _Search:
    assert isinstance(algorithm, GuidedSearch | MultiOutputSearch)
    return algorithm.components


def _get_noises(search: _Search) -> list[NoiseEstimator]:
    return search.noises if isinstance(search, Components) else [each.noise for each in search.surrogates]


class Replay:
    """Spreads the trial count of `previous` over `trial_count` logged trials that the caller tells to `algorithm`."""

    def __init__(self, algorithm: Algorithm, previous: Algorithm, trial_count: int) -> None:
        self._search, self._end_time = _get_components(algorithm), _get_components(previous).store.trial_count
        self._trial_count, self._position = trial_count, 0

    def advance_time(self) -> None:
        self._position += 1
        self._advance_to(self._end_time * self._position // self._trial_count)

    def _advance_to(self, time: int) -> None:
        while self._search.store.trial_count < time:
            self._search.store.advance_time()

    def finish(self) -> None:
        self._advance_to(self._end_time)
        _refit(self._search, has_recommendation=False)


def copy_knowledge(
    source: Algorithm,
    target: Algorithm,
    convert_point: Callable[[Point], Point],
    source_indexes: Sequence[int | None],
    has_pruned_trials: bool,
) -> None:
    """`source_indexes` has, for each output of `target`, its index in `source`, or None if `source` lacks it."""
    old, new = _get_components(source), _get_components(target)
    new.store.trial_count = old.store.trial_count
    for noise, index in zip(_get_noises(new), source_indexes, strict=True):
        if index is not None:
            noise.load(_get_noises(old)[index].encode())
    for row in old.store.values():
        if row.has_result:
            converted = _convert_row(row, old, new, source_indexes)
            if not has_pruned_trials:  # Then an estimate is a real result that lacked an output, perhaps a removed one.
                converted.is_estimate &= _lacks_output(converted)
            _insert_row(new.store, converted, convert_point(row.point))
    new.store.validate_rows(new.store.values())
    best = source.best()
    point = None if best is None else convert_point(best.point)
    is_valid = point is not None and point in new.store and new.store[point].is_valid
    if isinstance(old, Components) and isinstance(new, Components):
        new.drift = old.drift
        if is_valid and point is not None and old.recommender.incumbent is not None:
            new.recommender.incumbent = dataclasses.replace(copy.deepcopy(old.recommender.incumbent), point=point)
    elif isinstance(new, MultiOutputComponents) and None in source_indexes and is_valid and point is not None:
        new.queue.enqueue(point, 1, REPLICATE)  # The first trial measures the new outputs of the recommendation.
    _refit(new, has_recommendation=is_valid)


def _convert_row(row: Observation, old: _Search, new: _Search, source_indexes: Sequence[int | None]) -> Observation:
    """Return a copy with the outputs of `new`. If it lacks one, it becomes an estimate, which is never recommended."""
    row = dataclasses.replace(
        row, means=list(row.means), pending_count=0, recent_count=0, seeds=[], sample_variances=()
    )
    if isinstance(old, Components) and isinstance(new, MultiOutputComponents) and row.reward_count:
        row.means[OBJECTIVE] = row.include_outliers(row.mean) + old.drift.level  # `new` separates neither.
        row.count, row.outliers = row.reward_count, NO_OUTLIERS
    variances = row.known_variances or [math.nan] * len(row.means)
    row.means = [0.0 if index is None else row.means[index] for index in source_indexes]
    variances = [MISSING_VARIANCE if index is None else variances[index] for index in source_indexes]
    known_count, row.known_count, row.known_variances = row.known_count or row.count, 0, ()
    if not all(map(math.isnan, variances)):
        row.add_known_variances(variances, known_count)
    row.is_estimate |= row.count > 0 and None in source_indexes
    return row


def _lacks_output(row: Observation) -> bool:
    """A known variance is a rounded mean over `row.count` results, of which only one may lack the output."""
    return any(2 * row.count * variance >= MISSING_VARIANCE for variance in row.known_variances)


def _insert_row(store: ObservationStore, row: Observation, point: Point) -> None:
    if point in store:
        store[point].merge(row)
    else:
        store[point] = dataclasses.replace(row, point=point, packed_point=store.get_or_create(point).packed_point)


def _refit(search: _Search, has_recommendation: bool) -> None:
    """Bring the model and the recommendation up to date, since the study may have no trial left that would."""
    if isinstance(search, MultiOutputComponents):
        search.invalidate_model()
        for _ in range(_FIT_COUNT if search.has_mean else 0):
            search.update_model()
        recorder.enforce_capacity(search, is_bulk=False)
        return
    if search.recommender.incumbent is None:
        search.recommender.select_by_results()
    if any(row.count for row in search.store.values()):
        for _ in range(_FIT_COUNT):
            search.surrogate.update(search.seed_groups)
        planner.enforce_capacity(search, is_bulk=False)
    if search.recommender.incumbent is not None:
        planner.update_recommendation(search, is_reselected=not has_recommendation)
