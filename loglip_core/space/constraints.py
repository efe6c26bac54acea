"""Parses parameter constraints, and evaluates them on the values that points decode to.

Shapes: n points, d axes, k constrained parameters (`Columns`), and m rows, one for each comparison. A row's *residual*
is `lower - upper`, which is at most 0 where an inequality holds.

A float32 point cannot lie exactly on a hyperplane. It meets an equality if it does so to within the precision of its
coordinates, and decoding then solves the equality for one of the floats.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from loglip_core import checks
from loglip_core.errors import InvalidInput
from loglip_core.expression import Comparison, format_key, parse_comparisons
from loglip_core.space.columns import Columns, is_numeric, round_decimals
from loglip_core.space.conditions import Conditions
from loglip_core.space.parameter import Array, Mask, Parameter

LABEL = "the parameter constraint"
EQUALITY_TOLERANCE = 1e-6  # For a configuration that the user gives.
_ROUNDING = 2e-15  # Of a row's terms, in proportion to their magnitude. It lets 0.1 + 0.2 equal 0.3.
_DIFFERENCE_STEP = 1e-7  # Of a finite difference, in proportion to a range.


class Constraints:
    def __init__(
        self,
        texts: Sequence[str],
        parameters: Mapping[str, Parameter],
        axis_names: Sequence[str],
        conditions: Conditions,
    ) -> None:
        rows = [(text, comparison) for text in texts for comparison in parse_comparisons(text, LABEL)]
        self.row_texts, self._comparisons = [text for text, _ in rows], [comparison for _, comparison in rows]
        self._row_names = [validate_names(text, comparison, parameters) for text, comparison in rows]
        used_names = {name for names in self._row_names for name in names}
        self.columns = Columns({name: each for name, each in parameters.items() if name in used_names}, axis_names)
        self._column_by_name = {name: column for column, name in enumerate(self.columns.names)}
        self._conditions = conditions
        self.is_conditional = np.array(
            [any(name in conditions.requirements for name in names) for names in self._row_names]
        )
        self.is_equality = np.array([each.is_equality for each in self._comparisons])
        self.is_strict = np.array([each.is_strict for each in self._comparisons])
        self.is_linear = np.array([each.linear_form is not None for each in self._comparisons])
        self._nonlinear_rows: list[int] = np.flatnonzero(~self.is_linear).tolist()
        # The linear rows' residuals are `values @ matrix.T + constants`. A nonlinear row is 0 in both.
        self.matrix, self.constants = np.zeros((len(rows), len(used_names))), np.zeros(len(rows))
        self._uses = np.zeros(self.matrix.shape, bool)
        for row, comparison in enumerate(self._comparisons):
            self._uses[row] = [name in self._row_names[row] for name in self.columns.names]
            if (form := comparison.linear_form) is not None:
                self.constants[row] = form.constant
                for key, coefficient in form.coefficients.items():
                    self.matrix[row, self._column_by_name[format_key(key)]] += coefficient
        # An inequality with a float holds in floating-point arithmetic. On a grid it holds up to rounding.
        self._is_exact = ~self.is_equality & (self._uses & self.columns.is_float).any(1)
        self._solved_rows = np.flatnonzero(self.is_equality & (self.matrix * self.columns.is_continuous).any(1))

    def compute_active_mask(self, points: Array) -> Mask:
        """Return whether each row (n, m) applies at `points` (n, d), which is if all its parameters are active."""
        is_active = np.ones((len(points), len(self._comparisons)), bool)
        if self.is_conditional.any():
            for name, mask in self._conditions.compute_masks(points).items():
                if name in self._column_by_name:
                    is_active &= mask[:, None] | ~self._uses[:, self._column_by_name[name]]
        return is_active

    def _evaluate_row(self, row: int, values: Array) -> tuple[Array, Array]:
        """Return a row's residuals (...), NaN where they are undefined, and their magnitudes, for `values` (..., k)."""
        columns = self._column_by_name
        lower, upper = self._comparisons[row].evaluate_sides(lambda key: values[..., columns[format_key(key)]])
        with np.errstate(all="ignore"):
            magnitudes = np.abs(lower) + np.abs(upper)
            return np.where(np.isfinite(magnitudes), lower - upper, np.nan), magnitudes

    def compute_residuals(self, values: Array) -> tuple[Array, Array]:
        """Return the residuals (..., m) at `values` (..., k), and a bound on their rounding errors."""
        residuals = values @ self.matrix.T + self.constants
        magnitudes = np.abs(values) @ np.abs(self.matrix.T) + np.abs(self.constants)
        for row in self._nonlinear_rows:
            residuals[..., row], magnitudes[..., row] = self._evaluate_row(row, values)
        return residuals, _ROUNDING * magnitudes

    def compute_jacobians(self, values: Array, residuals: Array) -> Array:
        """Return the derivatives (n, m, k) of `residuals` (n, m) by `values` (n, k), or 0 where there is none."""
        jacobians = np.repeat(self.matrix[None], len(values), 0)
        if self._nonlinear_rows:
            steps = _DIFFERENCE_STEP * self.columns.compute_scales(values)
            steps = np.where(values + steps > self.columns.highs, -steps, steps)
            shifted = values[:, None] + steps[:, None] * np.eye(values.shape[1])
            for row in self._nonlinear_rows:
                with np.errstate(all="ignore"):
                    slopes = (self._evaluate_row(row, shifted)[0] - residuals[:, row, None]) / steps
                jacobians[:, row] = np.where(np.isfinite(slopes), slopes, 0)
        return jacobians

    def compare_residuals(self, residuals: Array, tolerances: Array) -> Mask:
        """Return whether each row (..., m) holds, if a residual within its tolerance counts as 0."""
        holds_inequality = np.where(self.is_strict, residuals < -tolerances, residuals <= tolerances)
        return np.where(self.is_equality, np.abs(residuals) <= tolerances, holds_inequality)

    def check_points(self, points: Array) -> Mask:
        """Return whether each row (n, m) holds, or is skipped, in the values that `points` (n, d) decode to."""
        is_active = self.compute_active_mask(points)
        values = self.decode_points(points, is_active)
        residuals, tolerances = self.compute_residuals(values)
        # Near 0, the order of the operations decides the sign, so it must be that of the text.
        for row in np.flatnonzero(self._is_exact & (np.abs(residuals) <= 8 * tolerances).any(0)).tolist():
            residuals[:, row] = self._evaluate_row(row, values)[0]
        return self.compare_residuals(residuals, np.where(self._is_exact, 0, tolerances)) | ~is_active

    def check_params(self, params: Mapping[str, object]) -> None:
        """Raise `InvalidInput` if a normalized configuration breaks a constraint by more than rounding."""
        values = np.array([[params.get(name, np.nan) for name in self.columns.names]], float)
        values = np.where(np.isnan(values), self.columns.lows, values)
        residuals, tolerances = self.compute_residuals(values)
        scales = np.abs(self.matrix) @ self.columns.compute_scales(values)[0]
        tolerances[:, self._solved_rows] += EQUALITY_TOLERANCE * np.minimum(scales[self._solved_rows], 1)
        for row in np.flatnonzero(~self.compare_residuals(residuals, tolerances)[0]).tolist():
            if all(name in params for name in self._row_names[row]):
                given = ", ".join(f"{name}={params[name]!r}" for name in self._row_names[row])
                raise InvalidInput(f"{LABEL} {self.row_texts[row]!r} does not hold for {given}")

    def decode_points(self, points: Array, is_active: Mask) -> Array:
        """Return the values (n, k) at `points` (n, d), with the equalities solved where they nearly hold."""
        columns, rows = self.columns, self._solved_rows
        values = columns.decode(points)
        if not len(rows):
            return values
        # Gauss-Jordan elimination at each point, in units of the decoding errors. Values at a bound stay there.
        errors = columns.compute_errors(values)
        limits = 2 * errors @ np.abs(self.matrix[rows].T)
        residuals = values @ self.matrix[rows].T + self.constants[rows]
        is_near = is_active[:, rows] & (np.abs(residuals) <= limits)
        errors = errors * ((values > columns.lows) & (values < columns.highs))
        system = np.concatenate([self.matrix[rows] * errors[:, None], residuals[..., None]], 2)
        system *= (is_near / np.maximum(limits, 1e-300))[..., None]
        indexes, pivots = np.arange(len(points)), []
        for row in range(len(rows)):
            pivots.append(np.abs(system[:, row, :-1]).argmax(1))
            pivot_values = system[indexes, row, pivots[-1]][:, None]
            pivot_row = system[:, row] / np.where(np.abs(pivot_values) > 1e-9, pivot_values, np.inf)
            system -= system[indexes, :, pivots[-1]][..., None] * pivot_row[:, None]
            system[:, row] = pivot_row
        solved = values.copy()
        for row, pivot in enumerate(pivots):
            solved[indexes, pivot] -= system[:, row, -1] * errors[indexes, pivot]
        # 1 - 0.7 is 0.30000000000000004. Prefer 0.3 if the equalities hold as well with it.
        digits = np.ceil(-np.log10(errors, out=np.zeros_like(errors), where=errors > 0)) + 1
        short = np.where(solved == values, values, round_decimals(solved, digits))
        short_residuals, tolerances = self.compute_residuals(short)
        is_short = ((np.abs(short_residuals) <= tolerances / 4)[:, rows] | ~is_near).all(1, keepdims=True)
        return columns.round(np.where(is_short, short, solved))

    def decode_continuous_values(self, point: Sequence[float]) -> dict[str, float]:
        """Return the values that `check_points` judges, for the parameters whose value may differ from `to_value`."""
        points, columns = np.array([point]), self.columns
        values = self.decode_points(points, self.compute_active_mask(points))[0].tolist()
        indexes = np.flatnonzero(columns.is_continuous).tolist()
        return {columns.names[column]: columns.convert_value(column, values[column]) for column in indexes}


def validate_names(text: str, comparison: Comparison, parameters: Mapping[str, Parameter]) -> list[str]:
    """Return the parameters that `comparison` names."""
    names = list(dict.fromkeys(map(format_key, comparison.keys)))
    checks.require(names, f"{LABEL} {text!r} has a comparison that names no parameter")
    for name in names:
        if name not in parameters:
            raise InvalidInput(
                f"{LABEL} {text!r} names {name!r}, and the space has no such parameter; "
                "quote a name that is not an identifier, and put a bound on an output in outcome_constraints"
            )
        checks.require(
            is_numeric(parameters[name]),
            f"{LABEL} {text!r} names {name!r}, whose values are not all finite numbers; use `when` for a condition",
        )
        if comparison.is_equality and comparison.linear_form is None and parameters[name].size is None:
            raise InvalidInput(
                f"{LABEL} {text!r} is a nonlinear equality in the float {name!r}; "
                "give a range, as in 0.99 <= a * b <= 1.01, or compute one parameter from the others"
            )
    return names
