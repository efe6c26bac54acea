"""Conditional effects: the predicted reward along each parameter, with the others fixed at the recommendation.

A search concentrates its trials near the optimum, so a scatter plot of reward against one parameter confounds that
parameter's effect with the others'. A model can hold the others fixed.
"""

from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from loglip.formatting import format_number
from loglip.report.axis_scale import AxisScale, build_axis_scale
from loglip.report.data import ReportData
from loglip_core.snapshot import ModelSnapshot, Prediction
from loglip_core.space import Array, Mask
from loglip_core.trial import Estimate

_GRID_SIZE = 120  # Points along a range. More give smoother curves, at the cost of time and page size.
_CHUNK_SIZE = 1500  # Points in one solution of the equalities, which bounds its memory.
_MIN_INFEASIBLE_FRACTION = 0.05  # Of a range. Less may be a slice that runs along the boundary of a region.
# Fractions of the inlier reward range:
_NEGLIGIBLE_FRACTION = 0.1  # An effect whose upper bound is smaller is negligible.
_SIGNIFICANT_FRACTION = 0.01  # An effect whose lower bound is larger is significant.


class EffectKind(Enum):
    SIGNIFICANT = auto()
    LOWER_BOUND = auto()  # Significant where the parameter is feasible, which is not everywhere.
    FEASIBILITY = auto()  # Not significant where the parameter is feasible, which is not everywhere.
    UNCERTAIN = auto()
    NEGLIGIBLE = auto()


class Effect(NamedTuple):
    axis_index: int
    scale: AxisScale
    prediction: Prediction  # At `scale.coordinates`, as are the masks.
    is_feasible: Mask  # False where failures or outliers are expected.
    is_allowed: Mask  # False where a parameter constraint is broken.
    is_violating: Mask  # True where an outcome constraint is predicted to be broken.
    size: float  # The range of the predicted mean, where it is feasible and allowed.
    kind: EffectKind

    @property
    def is_significant(self) -> bool:
        return self.kind in (EffectKind.SIGNIFICANT, EffectKind.LOWER_BOUND)

    def format_size(self) -> str:
        """Return the size to two significant digits, or a description if it is not significant."""
        if not self.is_significant:
            return "on feasibility" if self.kind == EffectKind.FEASIBILITY else self.kind.name.lower()
        size = float(f"{self.size:.2g}")
        return format_number(size, size) + " or more" * (self.kind == EffectKind.LOWER_BOUND)


class ConditionalEffects:
    def __init__(self, data: ReportData, best: Estimate, model: ModelSnapshot) -> None:
        self.data, self.model = data, model
        self.best_point = np.array(data.space.encode_params(best.params))
        self._is_active = data.space.get_active_mask(self.best_point)
        self.best_prediction = float(self.predict_with({})[0])

    @classmethod
    def from_data(cls, data: ReportData) -> Self | None:
        """Return None if there are too few observations for a model."""
        return cls(data, data.best, data.model) if data.best and data.model else None

    @cached_property
    def _base_point(self) -> Array:
        """The recommendation. Each inactive axis has its best observed value, for when a parent activates it."""
        observations, point = self.data.observations, self.best_point.copy()
        observed = self.data.hide_coordinates(observations.points[np.argsort(-self.data.sign * observations.means)])
        for index in np.flatnonzero(~self._is_active):
            point[index] = next(iter(observed[np.isfinite(observed[:, index]), index]), point[index])
        return point

    def build_slice(self, overrides: dict[int, Array]) -> tuple[Array, Mask]:
        """Return copies (n, d) of the recommendation, and whether each meets the parameter constraints.

        `overrides` has other coordinates (n,), by axis index. The other axes move only as an equality requires.
        """
        space = self.data.space
        columns = (overrides.get(index, u) for index, u in enumerate(self._base_point))
        points = space.round_points(np.clip(np.column_stack(np.broadcast_arrays(*columns)), 0, 1))
        if space.region is None:
            return points, np.ones(len(points), bool)
        chunks = np.array_split(points, len(points) // _CHUNK_SIZE + 1)
        solved, is_allowed = zip(
            *(space.region.solve_equalities(each, list(overrides)) for each in chunks), strict=True
        )
        return np.concatenate(solved), np.concatenate(is_allowed)

    def predict_with(self, overrides: dict[int, Array]) -> Array:
        return self.model.predict(self.build_slice(overrides)[0]).mean

    def find_feasible(self, points: Array) -> Mask:
        """Return False where the model expects failures or outliers. A penalty near the other rewards is neither."""
        points, (low, high) = np.vstack([self.best_point, points]), self.data.observation_range
        is_feasible, is_penalty = ~self.model.find_infeasible(points), self.model.find_penalties(points)
        if is_penalty.any():
            penalties = self.model.predict(points[is_penalty]).mean
            is_feasible[is_penalty] = np.abs(penalties - (low + high) / 2) < high - low
        return np.asarray(is_feasible[1:] | ~is_feasible[0])  # If the recommendation is infeasible too, none is hidden.

    @cached_property
    def ranked(self) -> dict[str, Effect]:
        """The effects of the active parameters, by name: those that the data show first, and in descending size."""
        effects = map(self._compute_effect, np.flatnonzero(self._is_active).tolist())
        ranked = sorted(
            effects, key=lambda effect: (not effect.is_significant, effect.kind != EffectKind.FEASIBILITY, -effect.size)
        )
        return {self.data.space.axis_names[effect.axis_index]: effect for effect in ranked}

    def _build_scale(self, axis_index: int) -> AxisScale:
        space, observed = self.data.space, self.data.hide_coordinates(self.data.observations.points)[:, axis_index]
        observed = observed[np.isfinite(observed)]
        if not space.axes[axis_index].ordered and len(observed):
            observed = observed[np.argsort(-self.data.sign * self.predict_with({axis_index: observed}))]
        best_first = np.append(self.best_point[axis_index], observed)
        return build_axis_scale(space.axis_names[axis_index], space.axes[axis_index], best_first, _GRID_SIZE)

    def _compute_effect(self, axis_index: int) -> Effect:
        """Bound the effect by the pointwise intervals, which is conservative if the points are correlated."""
        scale, range_width = self._build_scale(axis_index), float(np.ptp(self.data.observation_range))
        # The recommendation is appended, so that at least one point is feasible.
        points, is_allowed = self.build_slice({axis_index: np.append(scale.coordinates, self.best_point[axis_index])})
        is_allowed[-1] = True
        prediction, is_feasible = self.model.predict(points), self.find_feasible(points)
        mean, low, high = (values[is_feasible & is_allowed] for values in prediction)
        is_limited = (is_allowed & ~is_feasible).mean() > _MIN_INFEASIBLE_FRACTION
        is_separated = low.max() - high.min() > _SIGNIFICANT_FRACTION * range_width
        if range_width and is_separated and self.data.has_signal:
            kind = EffectKind.LOWER_BOUND if is_limited else EffectKind.SIGNIFICANT
        elif is_limited:
            kind = EffectKind.FEASIBILITY
        elif range_width and is_allowed[:-1].sum() > 1 and high.max() - low.min() > _NEGLIGIBLE_FRACTION * range_width:
            kind = EffectKind.UNCERTAIN
        else:
            kind = EffectKind.NEGLIGIBLE
        prediction = Prediction(*(values[:-1] for values in prediction))
        is_violating = self.data.predict_violations(points[:-1])
        return Effect(
            axis_index, scale, prediction, is_feasible[:-1], is_allowed[:-1], is_violating, float(np.ptp(mean)), kind
        )
