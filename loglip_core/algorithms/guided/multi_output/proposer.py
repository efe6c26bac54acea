"""Chooses each trial of a search with constraints or several objectives, and plans its batches. It holds no state."""

import math

from loglip_core import randomness
from loglip_core.algorithms.base import Proposal
from loglip_core.algorithms.guided import estimates
from loglip_core.algorithms.guided.config import CONFIG as GUIDED_CONFIG
from loglip_core.algorithms.guided.multi_output import compression
from loglip_core.algorithms.guided.multi_output.components import MultiOutputComponents
from loglip_core.algorithms.guided.multi_output.config import CONFIG
from loglip_core.algorithms.guided.multi_output.model import OutcomeModel
from loglip_core.algorithms.guided.multi_output.optimizer import BatchSelector
from loglip_core.algorithms.guided.multi_output.recommender import Recommendation
from loglip_core.algorithms.guided.proposal_queue import ACQUISITION, INITIAL_DESIGN, RANDOM, REPLICATE
from loglip_core.space import Point


def propose_trial(search: MultiOutputComponents, remaining_budget: int | None) -> Proposal:
    search.queue.begin_proposal()
    if search.store.trial_count.bit_count() == 1:  # Failures expire at such a count.
        search.invalidate_model()
    point, tag = _propose_by_phase(search, remaining_budget)
    search.store.advance_time()
    search.store.visited.update(point, search.is_random)
    return point, tag


def _propose_by_phase(search: MultiOutputComponents, remaining_budget: int | None) -> Proposal:
    store, queue = search.store, search.queue
    if search.outage.is_active:
        if search.front and store.trial_count % 2:
            return queue.expect_result(search.front[0], REPLICATE)
        return _propose_design_point(search)
    if not queue.queue and _is_design_due(search):
        return _propose_design_point(search)
    if (point := _find_noise_test_point(search)) is not None:
        return queue.expect_result(point, REPLICATE)
    if not queue.queue and search.has_mean and not queue.perturbation_count:
        _plan_batch(search, remaining_budget)
    return queue.dequeue() if queue.queue else _propose_perturbation(search)


def _is_design_due(search: MultiOutputComponents) -> bool:
    """A third of the design is run even after many added results, which may all lie in one corner."""
    trial_count, size = search.store.trial_count, math.ceil(CONFIG.design_fraction * search.coverage.design_size)
    if 3 * trial_count < size or search.front:
        return 3 * trial_count < size
    required_count = size + 1 if trial_count < size else 2 if trial_count < 3 * size else 1
    return not search.has_mean or sum(row.count > 0 for row in search.store.values()) < required_count


def _propose_design_point(search: MultiOutputComponents) -> Proposal:
    return search.queue.expect_result(_get_design_point(search), INITIAL_DESIGN)


def _get_design_point(search: MultiOutputComponents) -> Point:
    point = search.coverage.get_design_point(search.store.trial_count)
    return search.coverage.sample_unvisited() or point if search.store.is_visited(point) else point


def _find_noise_test_point(search: MultiOutputComponents) -> Point | None:
    """Return a point to replicate, if an output that has not shown noise could still have it."""
    store, queue = search.store, search.queue
    if not (noises := [each.noise for each in search.surrogates if not each.noise.is_noisy]):
        return None
    replicate_count = min(noise.replicate_count for noise in noises)
    is_retest_due = replicate_count == 1 and store.trial_count >= GUIDED_CONFIG.noise_retest_index
    if not is_retest_due and all(noise.is_deterministic for noise in noises):
        return None
    interval = GUIDED_CONFIG.noise_test_interval * max(replicate_count, 1)
    if queue.noise_test_index and store.trial_count < queue.noise_test_index + interval + queue.pending_count:
        return None
    rows = [store[point] for point in search.front] or [row for row in store.values() if row.count]
    rows = [row for row in rows if row.is_eligible]
    if not rows or estimates.is_noise_test_deferred(store, search.coverage.design_size, replicate_count):
        return None
    queue.noise_test_index = store.trial_count
    return max(rows, key=lambda row: (-row.count, row.mean)).point


def _plan_batch(search: MultiOutputComponents, remaining_budget: int | None) -> None:
    """Fit the models and fill the queue. Under noise each point gets several trials, and otherwise one."""
    store, queue, is_random = search.store, search.queue, search.is_random
    model, recommendation = search.update_model()
    remaining = max(store.trial_count if remaining_budget is None else remaining_budget, 1)
    size = max(int(CONFIG.batch_fraction * store.trial_count) - 1, queue.pending_count // 10)
    size = available = max(min(size, remaining // 2), 1)
    # A front needs many distinct points, and one optimum needs precise ones.
    noisy_count = max(math.isqrt(size // search.outcomes.objective_count), size // (CONFIG.max_batch_point_count + 1))
    count = max(noisy_count * is_random, 1)
    if _is_coverage_due(store.trial_count, size) and remaining > 2 * size + 4:
        queue.enqueue(_get_design_point(search), max(count // 4, 1), ACQUISITION)
        available -= max(count // 4, 1)
    if is_random:
        available -= _enqueue_start(search, model, recommendation, available)
        available -= _enqueue_rate_validation(search, model, recommendation, available)
    rng = randomness.create_generator(search.problem.seed, store.trial_count)
    selector = BatchSelector(model, recommendation, rng, store.trial_count / (store.trial_count + remaining))
    can_defer = remaining_budget is not None and recommendation.is_feasible
    for index in range(min(CONFIG.max_batch_point_count, available // count)):
        # The first point of a large batch is one to recommend now. The others are for the end of the study.
        is_immediate = not index and size > (CONFIG.immediate_batch_size if can_defer else 2)
        lookahead_count = count if is_immediate else max(count, CONFIG.lookahead_fraction * remaining)
        if (point := selector.select(count, lookahead_count)) is None:
            break
        queue.enqueue(point, count, REPLICATE if point in store and store[point].count else ACQUISITION)
        available -= count
    if search.front and (is_random or remaining_budget is None):
        queue.enqueue(min(search.front, key=lambda point: store[point].count), available, REPLICATE)
    else:
        queue.perturbation_count = available
    compress_observations(search, model, recommendation, sum(not store[each].has_result for each in queue.get_points()))


def _is_coverage_due(trial_count: int, batch_size: int) -> bool:
    """Whether the batch includes a multiple of `coverage_interval`, other than the first."""
    return trial_count > CONFIG.coverage_interval and -trial_count % CONFIG.coverage_interval < batch_size


def _enqueue_start(
    search: MultiOutputComponents, model: OutcomeModel, recommendation: Recommendation, available: int
) -> int:
    """Replicate the start while a relative bound that binds is less certain than the output. Return the trials."""
    start, store = search.problem.start_point, search.store
    if start is None or not search.outcomes.is_relative or not recommendation.indices:
        return 0
    if (row := store.get(start)) is not None and (row.pending_count or row.failure_count > row.count):
        return 0
    indices = recommendation.indices
    is_binding = model.compute_z_scores(model.row_estimates)[:, indices] < 3 * CONFIG.safety_z
    output_stds = model.row_estimates.stds[model.constrained_outputs][:, indices]
    if not (is_binding & (model.bound_stds > 1.5 * output_stds)).any():
        return 0
    count = min(max(available // 3, 1), available)
    search.queue.enqueue(start, count, REPLICATE)
    return count


def _enqueue_rate_validation(
    search: MultiOutputComponents, model: OutcomeModel, recommendation: Recommendation, available: int
) -> int:
    """While nothing can be recommended, replicate the most probably feasible point whose 0/1 results all agree.

    Moving further inside a bound does not certify a rate, as it does another output: only a run of successes does.
    """
    rates = [
        (index, ends) for index in model.constrained_outputs if (ends := search.surrogates[index].get_rate_range())
    ]
    if recommendation.is_feasible or not rates:
        return 0
    is_uniform = [row.is_eligible and all(row.means[index] in ends for index, ends in rates) for row in model.rows]
    feasibilities = model.compute_feasibilities(model.row_estimates) * is_uniform
    if feasibilities.max() < CONFIG.min_validation_feasibility:
        return 0
    search.queue.enqueue(model.rows[int(feasibilities.argmax())].point, available, REPLICATE)
    return available


def _propose_perturbation(search: MultiOutputComponents) -> Proposal:
    """Without noise, the trials that the model has no time for search at random around the front, at many scales."""
    queue, trial_count = search.queue, search.store.trial_count
    queue.perturbation_count = max(queue.perturbation_count - 1, 0)
    if not search.front:
        return _propose_design_point(search)
    center, radius = search.front[trial_count // 5 % len(search.front)], 0.5 * 0.15 ** (trial_count % 5)
    if (point := search.coverage.sample_unvisited(center, radius)) is None:
        return queue.expect_result(center, REPLICATE)
    return point, RANDOM


def compress_observations(
    search: MultiOutputComponents, model: OutcomeModel, recommendation: Recommendation, spare_count: int
) -> None:
    """Make room for `spare_count` more rows with a result."""
    store, protected = search.store, search.get_protected_points()
    if (excess := sum([row.has_result for row in store.values()]) + spare_count - search.compute_capacity()) > 0:
        # The latest rows stay: added results may repeat them, and a model without noise would propose them again.
        latest = list(store)[::-1][: len(store) // 6]
        compression.compress(model, recommendation, excess, protected.union(latest))
    store.prune(protected)
