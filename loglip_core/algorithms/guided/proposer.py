"""Takes the next trial from the source that its phase names. It holds no state."""

import collections

from loglip_core.algorithms.base import Proposal
from loglip_core.algorithms.guided import estimates, planner
from loglip_core.algorithms.guided.components import Components
from loglip_core.algorithms.guided.config import CONFIG
from loglip_core.algorithms.guided.nuisance.noise import MANY_LEVELS
from loglip_core.algorithms.guided.proposal_queue import INITIAL_DESIGN, RANDOM, REPLICATE
from loglip_core.algorithms.guided.scheduler import Phase
from loglip_core.space import Point

_MAX_CELL_ATTEMPTS = 16  # Cells that one proposal may skip because their points have been run.


def propose_trial(search: Components, remaining_budget: int | None) -> Proposal:
    store = search.store
    search.scheduler.begin_proposal()
    point, tag = _propose_by_phase(search, remaining_budget)
    store.advance_time()
    store.visited.update(point, search.is_random)
    search.drift.level += search.drift.slope
    return point, tag


def _propose_by_phase(search: Components, remaining_budget: int | None) -> Proposal:
    if search.recommender.incumbent is None:
        return _propose_design_point(search)
    incumbent, noise = search.recommender.incumbent.point, search.noise
    is_flat = noise.level_count < 2 and not noise.is_noisy
    phase = search.scheduler.select_phase(remaining_budget, search.outage.is_active, search.is_random, is_flat)
    begins_validation = search.scheduler.enter_phase(phase)
    match phase:
        case Phase.SEARCH:
            return (
                _propose_noise_test(search, remaining_budget)
                or _propose_coverage(search, incumbent, remaining_budget)
                or _propose_from_batch(search, remaining_budget, begins_validation)
            )
        case Phase.VALIDATION:
            return _propose_from_batch(search, remaining_budget, begins_validation)
        case Phase.OUTAGE if search.store.trial_count % 2:
            return search.scheduler.expect_result(incumbent, REPLICATE)
        case Phase.PLATEAU:
            return _propose_cell(search) or _propose_design_point(search)
        case _:
            return _propose_design_point(search)


def _propose_design_point(search: Components) -> Proposal:
    point = search.coverage.get_design_point(search.store.trial_count)
    if search.store.is_visited(point):
        point = search.coverage.sample_unvisited() or point
    return search.scheduler.expect_result(point, INITIAL_DESIGN)


def _propose_from_batch(search: Components, remaining_budget: int | None, begins_validation: bool) -> Proposal:
    scheduler = search.scheduler
    if not scheduler.queue and not scheduler.perturbation_count:
        if not any(row.count for row in search.store.values()):
            return _propose_design_point(search)
        planner.plan_batch(search, remaining_budget, begins_validation)
    if not scheduler.queue:
        return _propose_perturbation(search)
    point, kind = scheduler.dequeue()
    if not scheduler.is_validating and search.seed_groups.is_active(scheduler.pending_count):
        return point, search.seed_groups.assign_seed(search.store[point], kind)
    return point, kind


def _propose_noise_test(search: Components, remaining_budget: int | None) -> Proposal | None:
    """Only a replicate tells noise from roughness. The rarest value is the least likely to be repeated by chance."""
    store, noise, scheduler = search.store, search.noise, search.scheduler
    if search.is_random or (noise.is_deterministic and not _is_retest_due(search, remaining_budget)):
        return None
    first_index = min(
        CONFIG.exploration_trial_count, CONFIG.exploration_fraction * scheduler.get_horizon(remaining_budget)
    )
    if noise.level_count == MANY_LEVELS and max(store.trial_count, len(store)) < int(first_index):
        return None
    interval = CONFIG.noise_test_interval * max(noise.replicate_count, 1)
    if scheduler.noise_test_index and store.trial_count < scheduler.noise_test_index + interval:
        return None
    rows = [row for row in store.values() if row.is_eligible]
    if (
        not rows
        or any(row.pending_count for row in rows)
        or estimates.is_noise_test_deferred(store, search.coverage.design_size, noise.replicate_count)
    ):
        return None
    frequencies, scheduler.noise_test_index = collections.Counter(row.mean for row in rows), store.trial_count
    rarest = max(rows, key=lambda row: (-frequencies[row.mean], row.mean, -row.count))
    return search.scheduler.expect_result(rarest.point, REPLICATE)


def _is_retest_due(search: Components, remaining_budget: int | None) -> bool:
    """Whether failures are random shows only near their boundary, which the incumbent reaches late in a budget."""
    store, count = search.store, search.noise.replicate_count
    if count >= CONFIG.max_deterministic_replicates or store.trial_count < CONFIG.noise_retest_index:
        return False
    if remaining_budget is not None and any(row.failure_count for row in store.values()):
        return remaining_budget <= store.trial_count / (2 * count)
    return count == 1


def _propose_coverage(search: Components, incumbent: Point, remaining_budget: int | None) -> Proposal | None:
    is_regret_free, trial_count = search.has_budget and not search.is_random, search.store.trial_count
    is_due = search.scheduler.is_coverage_due(search.coverage.cells.pull_count, is_regret_free)
    if is_due and (proposal := _propose_cell(search)):
        return proposal
    if trial_count % 2 and trial_count >= CONFIG.noise_retest_index:
        point = search.coverage.enumerate_choice(incumbent, search.scheduler.get_horizon(remaining_budget))
        if point is not None and not search.store.is_visited(point):
            return search.scheduler.expect_result(point, INITIAL_DESIGN)
    return None


def _propose_cell(search: Components) -> Proposal | None:
    """Without noise, a cell whose point has been run is given the known result instead of a trial."""
    store, cells = search.store, search.coverage.cells
    if cells.is_busy(store.trial_count) or (context := search.build_elimination_context()) is None:
        return None
    for _ in range(_MAX_CELL_ATTEMPTS):
        proposal = cells.ask(store.trial_count, context)
        if proposal is None or search.is_random or store.visited.is_full or not store.is_visited(proposal[0]):
            return proposal
        row = store.get(proposal[0])
        cells.tell(proposal[1], row.mean if row is not None and row.count else search.noise.minimum, context)
    return None


def _propose_perturbation(search: Components) -> Proposal:
    """Early on, the radius adapts. Later it cycles through sizes that are too large to repeat a discarded point."""
    store, scheduler, incumbent = search.store, search.scheduler, search.recommender.get_points()[0]
    if is_early := store.trial_count < CONFIG.early_trial_count:
        radius = search.coverage.get_perturbation_radius(incumbent)
    else:
        radius = CONFIG.perturbation_radii[store.trial_count % len(CONFIG.perturbation_radii)]
    scheduler.perturbation_count = max(scheduler.perturbation_count - 1, 0)
    if (point := search.coverage.sample_unvisited(incumbent, radius)) is None:
        return search.scheduler.expect_result(incumbent, REPLICATE)
    return search.scheduler.expect_result(point, RANDOM) if is_early else (point, RANDOM)
