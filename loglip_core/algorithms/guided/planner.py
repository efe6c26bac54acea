"""One fit of the models and what follows from it: the recommendation, the next batch and compression."""

import functools
import math
from collections.abc import Callable

from loglip_core import randomness
from loglip_core.algorithms.guided import compression
from loglip_core.algorithms.guided.acquisition import Acquisition, Context, ExpectedImprovement, KnowledgeGradient
from loglip_core.algorithms.guided.candidates import CandidateGenerator
from loglip_core.algorithms.guided.components import Components
from loglip_core.algorithms.guided.config import CONFIG
from loglip_core.algorithms.guided.feasibility import Feasibility
from loglip_core.algorithms.guided.proposal_queue import ACQUISITION, GLOBAL, REPLICATE
from loglip_core.algorithms.guided.surrogate import Fit


def plan_batch(search: Components, remaining_budget: int | None, begins_validation: bool) -> None:
    """Fit the models, update the recommendation and fill the queue."""
    store, scheduler = search.store, search.scheduler
    fit = _update_fit(search)
    correlation = fit.posterior.group_correlation if search.seed_groups.reserved_bytes else 0.0
    # Recent results share seeds, and the variance of a binary reward differs most from point to point.
    overdispersion = (1 + correlation * CONFIG.seed_group_size / 2) * (3 if search.noise.level_count == 2 else 1)
    if search.noise.is_noisy and search.drift.update(fit, store, overdispersion):
        fit = search.surrogate.build_fit(search.seed_groups)
    feasibility = Feasibility(fit, store)
    scheduler.background_event_count = feasibility.background_event_count
    rng = randomness.create_generator(search.seed, store.trial_count)
    generator = CandidateGenerator(store.space, fit.posterior, rng)
    maximum = generator.maximize_mean(feasibility)

    # Validation begins at the maximum and then moves only for strong evidence, since that discards its results.
    is_regret_free = search.has_budget and not fit.is_noisy
    is_exploring = not scheduler.is_validating and (is_regret_free or scheduler.has_model_budget())
    z = 0 if begins_validation else CONFIG.challenge_z * (1 if is_exploring else 2)
    search.recommender.update(fit, feasibility, maximum.point, z)
    if is_exploring:
        horizon = scheduler.get_horizon(remaining_budget)
        is_sharing = search.seed_groups.is_active(scheduler.pending_count)
        variance = fit.posterior.noise_variance * (1 - is_sharing * correlation * (1 - 1 / CONFIG.seed_group_size))
        context = Context(store, fit, feasibility, generator, maximum, store.trial_count / horizon, variance)
        _fill_queue(search, context, horizon, scheduler.compute_noise_factor(correlation))
    else:
        scheduler.enqueue(search.recommender.get_points()[-1], scheduler.get_batch_size(), REPLICATE)
    if (test_row := feasibility.find_test_row()) is not None and test_row.is_valid and not test_row.pending_count:
        scheduler.enqueue(test_row.point, 1, REPLICATE)
    new_count = sum(not store[point].has_result for point in search.get_protected_points())
    _compress(search, fit, new_count, min(scheduler.perturbation_count, len(store) // 4), feasibility.is_rare)


def _fill_queue(search: Components, context: Context, horizon: int, noise_factor: float) -> None:
    size = search.scheduler.get_batch_size()
    if context.fit.is_noisy:
        weight = CONFIG.regret_weight / noise_factor * min(math.sqrt(horizon / CONFIG.regret_horizon), 1)
        weight *= min(CONFIG.regret_dimension / context.store.space.dimension, 1)
        price = CONFIG.regret_price / (horizon**0.7 * noise_factor**2)
        global_price = price * search.scheduler.compute_global_price_factor(noise_factor)
        _fill_with_replicates(search, size, functools.partial(KnowledgeGradient, context, weight, price, global_price))
    elif context.feasibility.is_stochastic:
        _fill_with_replicates(search, size, functools.partial(ExpectedImprovement, context))
    else:
        _fill_with_new_points(search, size, ExpectedImprovement(context))


def update_recommendation(search: Components, is_reselected: bool = False) -> None:
    """Reconsider the incumbent after a failure or a low outlier, or select it anew if `is_reselected`."""
    fit = search.surrogate.build_fit(search.seed_groups)
    feasibility = Feasibility(fit, search.store)
    if is_reselected and fit.is_noisy:
        search.recommender.select_by_model(fit, feasibility)
    search.recommender.update(fit, feasibility, None, math.inf)


def enforce_capacity(search: Components, is_bulk: bool) -> None:
    """Compress between batches, once more than one row is in excess. `is_bulk` frees room for many more."""
    store, capacity = search.store, search.store.compute_capacity(search.seed_groups.reserved_bytes)
    if len(store) <= capacity + 1 or sum([row.has_result for row in store.values()]) <= capacity + 1:
        return
    if any(row.count for row in store.values()):
        _compress(search, _update_fit(search), 0, int(CONFIG.bulk_fraction * capacity) * is_bulk)
    else:
        protected = search.get_protected_points()
        del store[next(point for point in store if point not in protected)]


def _update_fit(search: Components) -> Fit:
    fit = search.surrogate.update(search.seed_groups)
    search.seed_groups.update_effects(
        fit.posterior.compute_group_effects() * fit.transform.unit, fit.posterior.group_correlation
    )
    return fit


def _fill_with_replicates(search: Components, size: int, create_acquisition: Callable[[], Acquisition]) -> None:
    """Divide `size` trials among the recommendation and a few selected points."""
    scheduler, challenger, target = search.scheduler, search.recommender.challenger, search.recommender.get_points()[-1]
    is_untested = challenger is not None and not challenger.validation.count and not search.store[target].pending_count
    replicate_count = is_untested + int(CONFIG.incumbent_fractions[not search.has_budget] * size)
    scheduler.enqueue(target, replicate_count, REPLICATE)
    if (available := size - replicate_count) <= 0:
        return
    acquisition, point_count = create_acquisition(), max(CONFIG.batch_point_count, search.store.space.dimension // 6)
    point_count += 2 * (size >= (point_count + 2) * CONFIG.seed_group_size)
    # A row costs the same bytes however few its results, so each point gets several trials if the batch has room.
    min_count, max_count = min(size // point_count, CONFIG.seed_group_size), size // (point_count - 1)
    for _ in range(point_count):
        selection = acquisition.select(max(min(min_count, available), 1), max(min(max_count, available), 1))
        if selection is None:
            scheduler.enqueue(target, available, REPLICATE)
            return
        scheduler.enqueue(selection.point, selection.trial_count, GLOBAL if selection.is_global else ACQUISITION)
        if (available := available - selection.trial_count) <= 0:
            return
    scheduler.enqueue(target, available - size // 2, REPLICATE)  # A short batch would need the next fit sooner.


def _fill_with_new_points(search: Components, size: int, acquisition: Acquisition) -> None:
    """Give one trial to each selected point. The rest are random, or with no budget exploit the incumbent."""
    scheduler = search.scheduler
    point_count = min(max(CONFIG.batch_point_count, search.store.space.dimension // 2), size)
    while len(scheduler.queue) < point_count and (selection := acquisition.select(1, 1)):
        scheduler.enqueue(selection.point, 1, ACQUISITION)
    scheduler.perturbation_count = (size if search.has_budget else point_count) - len(scheduler.queue)
    if not search.has_budget:
        scheduler.enqueue(search.recommender.get_points()[0], size - point_count, REPLICATE)


def _compress(search: Components, fit: Fit, new_count: int, spare_count: int, is_rare: bool = False) -> None:
    """Make room for `new_count` queued rows that have no result yet, and for `spare_count` more."""
    store, protected = search.store, search.get_protected_points()
    capacity = store.compute_capacity(search.seed_groups.reserved_bytes)
    if (excess := sum([row.has_result for row in store.values()]) + new_count + spare_count - capacity) > 0:
        # The latest rows stay: added results may repeat them, and a model without noise would propose them again.
        is_exact = search.noise.is_deterministic and not fit.is_noisy
        latest = list(store)[::-1][: new_count + (capacity // 5 if is_exact or spare_count else 0)]
        mode = compression.Mode(is_exact, search.has_random_events, is_rare, search.noise.is_untested, spare_count)
        best_point = fit.rows[int(fit.posterior.fitted_values.argmax())].point  # For a store without a valid point.
        compression.compress(
            store, fit, excess, [*search.recommender.get_points(), best_point][0], protected.union(latest), mode
        )
    store.prune(protected)
