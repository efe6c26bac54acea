"""Passes one result to each component that learns from it. It holds no state."""

import math
from collections.abc import Sequence

from loglip_core.algorithms.base import EXTERNAL_TAG
from loglip_core.algorithms.guided import estimates, planner
from loglip_core.algorithms.guided.components import Components
from loglip_core.algorithms.guided.config import CONFIG
from loglip_core.algorithms.guided.nuisance import outliers, seed_groups
from loglip_core.algorithms.guided.observations import HIGH, LOW, OBJECTIVE, Observation
from loglip_core.algorithms.guided.proposal_queue import ACQUISITION, GLOBAL, INITIAL_DESIGN, RANDOM, REPLICATE
from loglip_core.serialization.format_limits import FIRST_CELL_TAG
from loglip_core.space import Point


def record_trial(
    search: Components,
    point: Point,
    tag: int,
    outputs: Sequence[float] | None,
    variances: Sequence[float] | None,
    is_estimate: bool = False,
) -> None:
    """`outputs` is None for a failure. `variances` are their squared standard errors, if those were told.

    With `is_estimate`, they are a pruned trial's extrapolation, and NaN where there is none.
    """
    store, scheduler, kind = search.store, search.scheduler, seed_groups.strip_seed(tag)
    scheduler.end_proposal(point, kind)
    store.visited.update(point, search.is_random)
    reward = None if outputs is None else outputs[OBJECTIVE] - search.drift.level - search.seed_groups.get_effect(tag)
    if reward is not None and math.isnan(reward):  # Pruned for a constraint: as useless as a failure.
        reward = None
    if kind >= ACQUISITION:
        scheduler.add_regret(reward, kind)
    if kind == RANDOM and (incumbent := search.recommender.incumbent) is not None:
        search.coverage.adapt_radius(reward is not None and reward > store[incumbent.point].mean)
    is_stored = kind < RANDOM or reward is None or _is_informative(search, point, kind, reward)
    is_stored |= variances is not None and not is_estimate
    if is_stored:
        _store_result(search, point, tag, outputs, variances, is_estimate)
    if kind >= FIRST_CELL_TAG and (context := search.build_elimination_context()) is not None:
        cell = search.coverage.cells.tell(kind, reward, context)
        is_promising = cell is not None and cell.statistics.mean > context.best_lower_bound - context.reward_scale
        if cell is not None and outputs is not None and is_promising and not is_stored and not is_estimate:
            row = store.touch(point)
            row.discard_estimate()
            row.add([cell.statistics.mean, *outputs[1:]], cell.statistics.count)
            search.recommender.compare(row)
            planner.enforce_capacity(search, is_bulk=False)


def record_cancellation(search: Components, point: Point, tag: int) -> None:
    """Stop waiting for a trial. Cell elimination takes it as a failure, or its cursor would wait."""
    search.scheduler.end_proposal(point, kind := seed_groups.strip_seed(tag))
    search.store.remove_if_unused(point, search.get_protected_points())
    if kind >= FIRST_CELL_TAG and (context := search.build_elimination_context()) is not None:
        search.coverage.cells.tell(kind, None, context)


def _is_informative(search: Components, point: Point, kind: int, reward: float) -> bool:
    """Whether the result of a cell or a perturbation gets a row.

    Later in a study, a row for each would force a compression for each, which would remove most of them at once.
    """
    store, surrogate, incumbent = search.store, search.surrogate, search.recommender.incumbent
    if point in store or store.trial_count < CONFIG.early_trial_count or incumbent is None:
        return True
    return (
        search.noise.level_count < 2
        or abs(reward - surrogate.maximum) >= CONFIG.outlier_distance * max(surrogate.scale, surrogate.noise_std)
        or (kind == RANDOM and reward > store[incumbent.point].mean)
        or search.has_random_events
    )


def _store_result(
    search: Components,
    point: Point,
    tag: int,
    outputs: Sequence[float] | None,
    variances: Sequence[float] | None,
    is_estimate: bool,
) -> None:
    store, kind = search.store, seed_groups.strip_seed(tag)
    row = store.touch(point, tag == EXTERNAL_TAG)
    is_new = not row.has_result
    if outputs is None:
        row.discard_estimate()
        _record_failure(search, row)
    elif is_estimate and variances is not None:
        estimates.store_estimate(store, search.noises, row, [outputs[OBJECTIVE] - search.drift.level], variances)
    else:
        row.discard_estimate()
        _record_outputs(search, row, tag, outputs, variances)
    if not row.has_result and not row.pending_count and point not in search.get_protected_points():
        del store[point]
    elif is_new or outputs is None:
        is_bulk = kind in (EXTERNAL_TAG, INITIAL_DESIGN, RANDOM) or search.noise.level_count < 2
        planner.enforce_capacity(search, is_bulk)


def _record_failure(search: Components, row: Observation) -> None:
    is_incumbent = row.point in search.recommender.get_points()[:1]
    row.failure_count += not search.outage.is_active
    search.outage.record_failure(search.store, row, is_incumbent)
    _record_event(search, row, is_failure=True)


def _record_event(search: Components, row: Observation, is_failure: bool) -> None:
    """React to a failure or a low outlier. The incumbent is reconsidered each time that its count of them doubles."""
    recommender, scheduler = search.recommender, search.scheduler
    event_count = row.failure_count + row.outliers[LOW].size
    if not recommender.record_event(row, is_failure):
        _reject_challenger(search, row)
    elif row.point not in recommender.get_points()[:1]:
        if not is_failure or event_count > 1 + row.count:
            scheduler.cancel(row.point)
    elif row.count and event_count.bit_count() == 1 and not search.outage.is_active:
        planner.update_recommendation(search)
        if row.point not in recommender.get_points():
            scheduler.cancel()


def _reject_challenger(search: Components, row: Observation) -> None:
    scheduler = search.scheduler
    freed_count = scheduler.cancel(row.point)
    scheduler.enqueue(search.recommender.get_points()[0], freed_count // (1 + scheduler.is_validating), REPLICATE)


def _record_outputs(
    search: Components, row: Observation, tag: int, outputs: Sequence[float], variances: Sequence[float] | None
) -> None:
    recommender, scheduler, groups = search.recommender, search.scheduler, search.seed_groups
    adjusted, previous_count, failure_count = list(outputs), row.count, 0
    adjusted[OBJECTIVE] = reward = outputs[OBJECTIVE] - search.drift.level
    if search.outage.failure_streak or search.outage.is_active:
        failure_count = search.outage.record_success(row.point in recommender.get_points()[:1], row.count > 0)
    if _record_outlier(search, row, reward):
        return
    were_outliers = row.count < previous_count

    for index, noise in enumerate(search.noises):
        noise.add_value(outputs[index])
        if variances is not None:
            noise.add_known_variance(variances[index])
        elif row.count and (noise.is_noisy or not row.is_merged):
            noise.add_replicate((adjusted[index] - row.means[index]) ** 2 * row.count / (row.count + 1))
    if search.noise.is_noisy and seed_groups.strip_seed(tag) in (REPLICATE, ACQUISITION, GLOBAL):
        search.drift.add(row, reward)
    row.add(adjusted)
    if variances is not None:
        row.add_known_variances(variances, 1)
        groups.disable()  # A told error is taken to be independent of the others.
    reward -= groups.get_effect(tag)
    groups.record(row, tag, outputs[OBJECTIVE], search.surrogate.get_residual_variance)

    required_count = scheduler.get_batch_size() // (1 + scheduler.is_validating) if recommender.challenger else 0
    if were_outliers and row.point in recommender.get_points():
        recommender.reset()
        scheduler.cancel()
    elif not recommender.record_reward(row, outputs[OBJECTIVE], reward, required_count):
        scheduler.add_regret(reward, ACQUISITION)
        _reject_challenger(search, row)
    if failure_count:
        _handle_changed_objective(search, row, failure_count)


def _record_outlier(search: Components, row: Observation, reward: float) -> bool:
    """Return whether `reward` was stored as an outlier. A new point with a very high reward is run again at once."""
    noise, surrogate, low_count = search.noise, search.surrogate, row.outliers[LOW].size
    if row.count:
        is_outlier = outliers.separate_outlier(search.store, row, reward, noise, surrogate.scale)
        if is_outlier and row.outliers[LOW].size > low_count:
            _record_event(search, row, is_failure=False)
        return is_outlier
    limit = surrogate.maximum + CONFIG.outlier_distance * max(surrogate.scale, noise.std)
    if not surrogate.scale or reward <= limit or noise.level_count < 3:
        return False
    if (
        row.is_valid
        and not row.outliers[HIGH].size
        and (search.is_random or noise.replicate_count < CONFIG.max_deterministic_replicates)
    ):
        search.scheduler.cancel()
        search.scheduler.enqueue(row.point, 1, REPLICATE)
    if search.is_random:
        outliers.hold_high_reward(row, reward)
        search.recommender.compare(row)
    return search.is_random


def _handle_changed_objective(search: Components, working_row: Observation, failure_count: int) -> None:
    """The incumbent fails while other points work. If it had been reliable, no reward above theirs can be trusted."""
    incumbent_row = search.store[search.recommender.get_points()[0]]
    incumbent_row.failure_count += failure_count
    search.scheduler.cancel()
    if (incumbent_row.failure_count - failure_count + 1) / (incumbent_row.count + 1) < 0.25:
        for row in search.store.values():
            if row.count and (row.mean > working_row.mean or row is incumbent_row) and row is not working_row:
                row.clear_means()
        search.recommender.reset()
    else:
        planner.update_recommendation(search)
