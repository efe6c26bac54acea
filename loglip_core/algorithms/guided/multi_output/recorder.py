"""Passes one result of a search with constraints or several objectives to each component. It holds no state."""

import math
from collections.abc import Sequence

from loglip_core.algorithms.base import EXTERNAL_TAG
from loglip_core.algorithms.guided import estimates
from loglip_core.algorithms.guided.config import CONFIG
from loglip_core.algorithms.guided.multi_output import proposer
from loglip_core.algorithms.guided.multi_output.components import MultiOutputComponents
from loglip_core.algorithms.guided.observations import Observation
from loglip_core.algorithms.guided.proposal_queue import ACQUISITION, RANDOM, REPLICATE
from loglip_core.space import Point


def record_trial(
    search: MultiOutputComponents,
    point: Point,
    tag: int,
    outputs: Sequence[float] | None,
    variances: Sequence[float | None] | None,
) -> None:
    """`outputs` is None for a failure. `variances` are their squared standard errors, where those were told."""
    store = search.store
    search.queue.end_proposal(point, tag)
    store.visited.update(point, search.is_random)
    if tag == RANDOM and point not in store and not _replace_dominated(search, point, outputs):
        return
    search.invalidate_model()
    row = store.touch(point, tag == EXTERNAL_TAG)
    is_new = not row.has_result
    row.discard_estimate()
    if row.is_merged and tag in (ACQUISITION, REPLICATE):  # A merged row could never be recommended.
        row.clear_means()
        row.is_merged, row.failure_count = False, 0
    if outputs is None:
        row.failure_count += not search.outage.is_active
        search.outage.record_failure(store, row, point in search.front[:1])
        if row.failure_count > 1 + row.count:
            search.queue.cancel(point)
    else:
        _record_outputs(search, row, outputs, variances or [None] * len(outputs))
    if not row.has_result:
        store.remove_if_unused(point, search.get_protected_points())
    elif is_new:
        enforce_capacity(search, is_bulk=tag not in (ACQUISITION, REPLICATE))


def record_estimate(
    search: MultiOutputComponents, point: Point, tag: int, values: Sequence[float], variances: Sequence[float]
) -> None:
    """Take a pruned trial's extrapolated outputs, which are NaN where there is none."""
    store, noises = search.store, [surrogate.noise for surrogate in search.surrogates]
    search.queue.end_proposal(point, tag)
    if tag != RANDOM:
        search.invalidate_model()
        estimates.store_estimate(store, noises, store.touch(point, tag == EXTERNAL_TAG), values, variances)
        enforce_capacity(search, is_bulk=tag != ACQUISITION)


def _record_outputs(
    search: MultiOutputComponents, row: Observation, outputs: Sequence[float], variances: Sequence[float | None]
) -> None:
    if search.outage.failure_streak or search.outage.is_active:
        failure_count = search.outage.record_success(row.point in search.front[:1], row.count > 0)
        for point in search.front[:1]:
            search.store[point].failure_count += failure_count
    for surrogate, output, variance, mean in zip(search.surrogates, outputs, variances, row.means, strict=True):
        noise = surrogate.noise
        noise.add_value(output)
        if variance is not None:
            noise.add_known_variance(variance)
        elif row.count and not row.is_merged:
            noise.add_replicate((output - mean) ** 2 * row.count / (row.count + 1))
    row.add_sample(outputs)
    if any(variance is not None for variance in variances):
        row.add_known_variances([math.nan if variance is None else variance for variance in variances], 1)


def _replace_dominated(search: MultiOutputComponents, point: Point, outputs: Sequence[float] | None) -> bool:
    """Put a perturbation in the front if it is feasible and dominates a point there. Return whether it gets a row."""
    start, count = search.store.get(search.problem.start_point or ()), search.outcomes.objective_count
    if outputs is None or any(
        each.compute_margin(outputs[each.output_index], start.means[each.output_index] if start else 0.0) < 0
        for each in search.outcomes.constraints
    ):
        return False
    objectives = list(outputs[:count])
    for index, other in enumerate(search.front):
        means = search.store[other].means[:count]
        if objectives > means and all(value >= mean for value, mean in zip(objectives, means, strict=True)):
            search.front[index] = point
            return True
    return False


def enforce_capacity(search: MultiOutputComponents, is_bulk: bool) -> None:
    """Compress between batches, once more than one row is in excess. `is_bulk` frees room for many more."""
    store = search.store
    capacity = search.compute_capacity()
    if sum([row.has_result for row in store.values()]) <= capacity + 1:
        return
    if search.has_mean:
        spare_count = int(CONFIG.bulk_fraction * (capacity - len(search.front))) * is_bulk
        proposer.compress_observations(search, *search.update_model(), spare_count)
    else:
        protected = search.get_protected_points()
        del store[next(point for point in store if point not in protected)]
