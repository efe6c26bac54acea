"""The trials that need no model: the initial design, enumeration, random perturbation and Log-Li's cell elimination."""

import math

import numpy as np

from loglip_core import checks, limits, randomness
from loglip_core.algorithms.cell_elimination import CellElimination, EliminationConfig
from loglip_core.algorithms.guided import quantization
from loglip_core.algorithms.guided.config import CONFIG
from loglip_core.algorithms.guided.design import build_design
from loglip_core.algorithms.guided.observations import ObservationStore
from loglip_core.space import Point
from loglip_core.v1 import guided_pb2

# Broad and shallow, since the surrogate does the local search.
_ELIMINATION = EliminationConfig(
    margin=0.8, z_score=1.0, pull_factor=0.3, jitter=0.7, min_depth_factor=0.9, depth_increment=1, max_round_growth=2.0
)
_MIN_DESIGN_SIZE = 3
_MAX_MODELED_CHOICES = 12  # The acquisition function reaches every value of a shorter list by itself.
_MAX_ATTEMPTS = 8  # Random draws for a point that has not been run.
_MIN_RADIUS = 1e-6
# Offsets of the random streams. The counters of the fits' streams are the trial indexes.
_DESIGN_STREAM, _PERTURBATION_STREAM = 2**63, 2**61


class Coverage:
    def __init__(self, store: ObservationStore, budget: int | None, seed: int) -> None:
        self._store, self._space, self._seed = store, store.space, seed
        base, per_axis = CONFIG.initial_design_size
        self.design_size = max(
            int(min(base + per_axis * self._space.dimension, (budget or limits.BUDGET) / 3)), _MIN_DESIGN_SIZE
        )
        self.cells = CellElimination(self._space, _ELIMINATION, seed)
        self._radius = 0.0  # Of a perturbation; 0 before the first.
        self._design: tuple[int, list[list[float]]] = -1, []  # A cache of one design, by its number.
        axes = enumerate(self._space.axes)
        self._long_lists = [
            (index, size)
            for index, axis in axes
            if not axis.ordered and (size := axis.size or 0) > _MAX_MODELED_CHOICES
        ]
        self._value_count, self._enumerated_count = sum(size for _, size in self._long_lists), 0

    def get_design_point(self, index: int) -> Point:
        """Return point `index` of a sequence of designs of `design_size` points each."""
        number, row = divmod(index, self.design_size)
        if self._design[0] != number:
            rng = randomness.create_generator(self._seed, _DESIGN_STREAM + number)
            design = build_design(self._space, self.design_size, rng)
            if not number:  # So few points can share the coarse grid.
                is_float = [axis.size is None for axis in self._space.axes]
                rounded = np.where(
                    is_float, [quantization.round_to_grids(self._space, each)[0] for each in design], design
                )
                design = np.where(self._space.is_valid(self._space.round_points(rounded))[:, None], rounded, design)
            self._design = number, design.tolist()
        return self._space.snap_point(self._design[1][row])

    def enumerate_choice(self, center: Point, horizon: int) -> Point | None:
        """Return `center` with the next value of a long choice list, if all values fit in a tenth of `horizon`."""
        if not self._enumerated_count < self._value_count <= horizon / 10:
            return None
        position, coordinates = self._enumerated_count, list(center)
        self._enumerated_count += 1
        for axis, size in self._long_lists:
            if 0 <= position < size:
                coordinates[axis] = self._space.axes[axis].get_bin_center(position)
                for each in self._space.conditions.collect_requirements(self._space.axis_names[axis]).values():
                    if each.axis_index is not None and not each.is_met(coordinates[each.axis_index]):
                        coordinates[each.axis_index] = each.parent.get_bin_center(min(each.indices))
            position -= size
        return self._space.snap_point(coordinates)

    def get_perturbation_radius(self, center: Point) -> float:
        """Return the adapted radius, which begins as the distance from `center` to the second-nearest observation."""
        if not self._radius:
            distance = max(sorted(math.dist(center, point) for point in self._store)[:3])
            self._radius = quantization.round_to_float32(min(max(distance, _MIN_RADIUS), 1))
        return self._radius

    def adapt_radius(self, is_improvement: bool) -> None:
        """Apply the success rule of a (1 + 1) evolution strategy, and restart at the limit of float32 coordinates."""
        radius = self._radius * CONFIG.radius_factors[is_improvement]
        if radius:
            self._radius = quantization.round_to_float32(
                min(radius, 1) if radius > _MIN_RADIUS else max(CONFIG.perturbation_radii)
            )

    def sample_unvisited(self, center: Point | None = None, radius: float = 1.0) -> Point | None:
        """Return a random point that has not been run, or None if the space is exhausted.

        Without a `center` it is uniform. Otherwise its distance is of the order of `radius`, and grows on retries.
        """
        space, store, d = self._space, self._store, self._space.dimension
        for attempt in range(0 if store.visited.is_full else _MAX_ATTEMPTS):
            exponent, *draws = randomness.draw_uniform(
                self._seed + attempt & 2**64 - 1, _PERTURBATION_STREAM + store.trial_count, 2 * d + 1
            )
            if center is None or attempt >= _MAX_ATTEMPTS - 2:
                point = space.spread_point(draws[:d])
            else:
                origin = space.fill_inactive_axes(center, draws[:d])
                step = radius * 2**attempt * 10 ** (exponent - 0.7) / math.sqrt(d)
                coordinates = [
                    min(max(own + step * (4 * draw - 2), 0.0), 1.0) if axis.ordered else draw if other * d < 1 else own
                    for axis, own, draw, other in zip(space.axes, origin, draws[:d], draws[d:], strict=True)
                ]
                point = space.snap_point(coordinates)
            if not store.is_visited(point):
                return point
        return store.visited.find_missing()

    def encode(self) -> guided_pb2.CoverageState:
        return guided_pb2.CoverageState(
            cells=self.cells.encode(), enumerated_count=self._enumerated_count, perturbation_radius=self._radius
        )

    def load(self, state: guided_pb2.CoverageState) -> None:
        self.cells.load_state(state.cells)
        self._radius = checks.validate_float("perturbation_radius", state.perturbation_radius, 0, 1)
        self._enumerated_count = checks.validate_int("enumerated_count", state.enumerated_count, 0, limits.BUDGET)
