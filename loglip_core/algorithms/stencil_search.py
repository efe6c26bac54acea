"""A finite-difference local search, on which `logli` spends the part of a large batch that cell elimination cannot use.

Cell elimination descends one level for each round of results, so most of a large batch would only repeat the
incumbent. Those trials go to a stencil instead: a center, and the two points at `radius` from it along each ordered
axis. After their pulls the center moves uphill, and the radius shrinks if the maximum is inside the stencil. A stencil
point becomes the incumbent only by the same comparison as any other challenger.
"""

import math
from typing import Self

from loglip_core import checks
from loglip_core.algorithms.arm_statistics import ArmStatistics
from loglip_core.algorithms.cell_elimination import EliminationContext
from loglip_core.running_statistics import RunningStatistics
from loglip_core.serialization import format_limits
from loglip_core.space import RESOLUTION, Point, Space
from loglip_core.v1 import logli_pb2

INITIAL_RADIUS = 0.125  # Larger costs regret. Smaller takes more batches to reach a distant maximum.
_SHRINK_FACTOR = 0.5  # Smaller converges in fewer batches, each of which needs many more pulls to resolve the slope.
_STEP_FRACTION = 0.5  # Of the distance to the estimated maximum. Larger is faster, smaller averages out more noise.
_MIN_PULLS = 16  # Of each stencil point, since the noise may be unknown.
_PULL_GROWTH = 1.3  # Multiplies the pulls after a step that resolved neither a slope nor a maximum.
_PEAK_Z = 1.5  # Standard errors by which the center must exceed its neighbors' mean for the radius to shrink.
_UNTESTED_INTERVAL = 3  # A point without a reward gets 1 in this many of its pulls, in case its reward is very low.
_HASH_MULTIPLIER = 2654435769  # 2^32 / the golden ratio. It spreads periodic trial indices evenly over the points.
_SIGNIFICANCE_Z = 3.0
_MAX_DROP = 8.0  # A step ends early if a point is this multiple of radius * reward_scale below the incumbent.


class StencilSearch:
    """One step of the search. `create_next_step` returns the following one."""

    def __init__(self, space: Space, center: Point, radius: float, remaining_results: int = 0) -> None:
        self._space, self._center, self._radius = space, center, radius
        self._remaining_results = remaining_results
        self._neighbors_by_axis = {
            i: (self._offset_center({i: -radius}), self._offset_center({i: radius}))
            for i, axis in enumerate(space.axes)
            if axis.ordered
        }
        # On an axis with few values, a neighbor may equal the center.
        points = [center, *(point for pair in self._neighbors_by_axis.values() for point in pair)]
        self._arms = {point: ArmStatistics(point, RunningStatistics()) for point in points}
        self._points = list(self._arms)

    @classmethod
    def create_step(
        cls, space: Space, context: EliminationContext, center: Point, radius: float, min_pulls: float = 0
    ) -> Self:
        """Give each point at least `min_pulls`, and enough to resolve a difference of `radius` reward scales."""
        step = cls(space, center, max(radius, RESOLUTION))
        difference = step._radius * context.reward_scale
        pulls = max(min_pulls, _MIN_PULLS, min(context.noise_std / difference, 1e6) ** 2 if difference else 0)
        step._remaining_results = min(len(step._arms) * int(pulls), format_limits.MAX_TRIAL_COUNT)
        return step

    def _offset_center(self, offsets: dict[int, float]) -> Point:
        return self._space.snap_point([min(max(u + offsets.get(i, 0), 0.0), 1.0) for i, u in enumerate(self._center)])

    @property
    def has_neighbors(self) -> bool:
        return len(self._points) > 1

    @property
    def is_finished(self) -> bool:
        return not self._remaining_results

    def ask(self, trial_index: int) -> Point | None:
        """Return a stencil point, or None if the trial should repeat the incumbent."""
        cycle, index = divmod(trial_index * _HASH_MULTIPLIER >> 32, len(self._points))
        arm = self._arms[self._points[index]]
        return arm.point if self.has_neighbors and (arm.statistics.count or cycle % _UNTESTED_INTERVAL == 0) else None

    def list_working_arms(self) -> list[ArmStatistics]:
        """Return the stencil's arms that have a reward and are not disqualified."""
        return [arm for arm in self._arms.values() if arm.statistics.count and not arm.is_disqualified]

    def get_arm(self, point: Point) -> ArmStatistics | None:
        return self._arms.get(point)

    def count_result(self, arm: ArmStatistics, context: EliminationContext) -> None:
        """Count a result that the caller has added to `arm`, and finish the step early if `arm` is unusable."""
        self._remaining_results -= self._remaining_results > 0
        threshold = context.best_lower_bound - _MAX_DROP * self._radius * context.reward_scale
        is_far_worse = arm.statistics.count >= _MIN_PULLS and _compute_upper_bound(arm.statistics, context) < threshold
        if arm.is_disqualified or is_far_worse:
            self._remaining_results = 0

    def create_next_step(self, context: EliminationContext) -> Self:
        space, radius = self._space, self._radius
        working = {arm.point: arm.statistics for arm in self.list_working_arms()}
        is_dominated = all(_compute_upper_bound(each, context) < context.best_lower_bound for each in working.values())
        if self._center not in working or is_dominated:  # Restart at the incumbent.
            distance = max(abs(a - b) for a, b in zip(self._center, context.incumbent_point, strict=True))
            radius = min(max(_SHRINK_FACTOR * radius, distance / 2), INITIAL_RADIUS)
            return self.create_step(space, context, context.incumbent_point, radius)
        center, offsets, is_maximum_outside = working[self._center], {}, False
        standard_error = _compute_standard_error(center, context)
        for i, (lower, upper) in self._neighbors_by_axis.items():
            lower_mean, upper_mean = working.get(lower, center).mean, working.get(upper, center).mean
            if (lower in working) != (upper in working):
                offsets[i] = _STEP_FRACTION * (radius if upper in working else -radius)
            elif difference := upper_mean - lower_mean:
                # The apex of the symmetric tent function through the three means, in radii from the center.
                apex = difference / max(2 * (center.mean - min(lower_mean, upper_mean)), abs(difference))
                offsets[i] = _STEP_FRACTION * radius * apex
                is_significant = abs(difference) > _SIGNIFICANCE_Z * standard_error
                is_maximum_outside |= is_significant and max(lower_mean, upper_mean) > center.mean
        next_center = self._offset_center(offsets)
        if is_maximum_outside:
            return self.create_step(space, context, next_center, radius)
        drops = [center.mean - each.mean for each in working.values() if each is not center]
        if len(working) < len(self._arms) or sum(drops) >= _PEAK_Z * standard_error * len(drops):
            return self.create_step(space, context, next_center, _SHRINK_FACTOR * radius)
        return self.create_step(space, context, next_center, radius, _PULL_GROWTH * center.count)

    def encode(self) -> logli_pb2.StencilSearch:
        arms = [arm.encode(self._space) for arm in self._arms.values()]
        return logli_pb2.StencilSearch(arms=arms, radius=self._radius, remaining_results=self._remaining_results)

    @classmethod
    def decode(cls, message: logli_pb2.StencilSearch, space: Space) -> Self:
        checks.validate_int("the number of stencil points", len(message.arms), 1, 1 + 2 * space.dimension)
        arms = [ArmStatistics.decode(arm, space, allow_empty=True) for arm in message.arms]
        radius = checks.validate_positive("the stencil's radius", message.radius, high=1)
        checks.check_limit("remaining_results", message.remaining_results, format_limits.MAX_TRIAL_COUNT)
        step = cls(space, arms[0].point, radius, message.remaining_results)
        is_consistent = [arm.point for arm in arms] == step._points
        if is_consistent:
            step._arms = {arm.point: arm for arm in arms}
        else:  # Another platform may round a projection differently. The step then begins again.
            checks.require(space.constraints, f"the stencil's points are not at radius {radius!r} from its center")
        return step


def _compute_standard_error(statistics: RunningStatistics, context: EliminationContext) -> float:
    return (context.noise_std or math.sqrt(statistics.variance)) / math.sqrt(statistics.count)


def _compute_upper_bound(statistics: RunningStatistics, context: EliminationContext) -> float:
    return statistics.mean + _SIGNIFICANCE_Z * _compute_standard_error(statistics, context)
