"""Conditional parameters. `when={"parent": [values]}` makes a parameter active only while each parent is active and
has one of the listed values."""

import graphlib
from collections.abc import Mapping, Sequence, Set
from typing import NamedTuple

import numpy as np

from loglip_core import checks, limits
from loglip_core.errors import InvalidInput
from loglip_core.space.parameter import Array, Mask, Parameter
from loglip_core.space.values import Value, is_ordered_collection


class Requirement(NamedTuple):
    """One entry of a parameter's `when`."""

    parent_name: str
    parent: Parameter
    axis_index: int | None  # None if the parent has one value, and therefore no axis.
    indices: frozenset[int]  # Of the parent's listed values.

    def is_met(self, u: float) -> bool:
        return 0 <= u <= 1 and self.parent.get_index(u) in self.indices


class Conditions:
    """The conditions of a space, whose `when` arguments `resolve_condition` has validated."""

    def __init__(self, parameters: Mapping[str, Parameter], axis_names: Sequence[str]) -> None:
        self._axis_names = axis_names
        axis_indexes = {name: index for index, name in enumerate(axis_names)}
        graph = {name: list(parameter.when or ()) for name, parameter in parameters.items()}
        try:
            self.order = list(graphlib.TopologicalSorter(graph).static_order())  # Parents first.
        except graphlib.CycleError as error:
            cycle = " -> ".join(map(repr, error.args[1]))
            raise InvalidInput(f"the conditions in `when` form a cycle: {cycle}") from None
        self.requirements = {
            name: [
                Requirement(key, parameters[key], axis_indexes.get(key), _find_indices(parameters[key], values))
                for key, values in when.items()
            ]
            for name in self.order
            if (when := parameters[name].when)
        }
        self._check_reachable()
        self._index_arrays = {
            each.indices: np.array(sorted(each.indices)) for row in self.requirements.values() for each in row
        }

    def is_active(self, name: str, coordinates: Mapping[str, float]) -> bool:
        """`coordinates` has the coordinate of each active parameter that precedes `name` in `order`."""
        return all(
            each.parent_name in coordinates and each.is_met(coordinates[each.parent_name])
            for each in self.requirements.get(name, ())
        )

    def find_inactive_names(self, point: Sequence[float]) -> set[str]:
        names: set[str] = set()
        for name, requirements in self.requirements.items():
            for each in requirements:
                if each.parent_name in names or not (each.axis_index is None or each.is_met(point[each.axis_index])):
                    names.add(name)
        return names

    def compute_masks(self, points: Array) -> dict[str, Mask]:
        """Return, for each conditional parameter, whether it is active (...) at `points` (..., d)."""
        masks: dict[str, Mask] = {}
        for name, requirements in self.requirements.items():
            mask = np.ones(points.shape[:-1], bool)
            for each in requirements:
                mask &= masks.get(each.parent_name, True)
                if each.axis_index is not None:
                    u, listed = points[..., each.axis_index], self._index_arrays[each.indices]
                    inside = np.minimum(np.maximum(u, 0), 1)
                    indices = each.parent.get_indices(inside)
                    mask &= (listed.take(listed.searchsorted(indices), mode="clip") == indices) & (u == inside)
            masks[name] = mask
        return masks

    def compute_axis_mask(self, points: Array) -> Mask:
        mask, masks = np.ones(points.shape, bool), self.compute_masks(points)
        for index, name in enumerate(self._axis_names):
            if name in masks:
                mask[..., index] = masks[name]
        return mask

    def collect_requirements(self, name: str) -> dict[str, Requirement]:
        """Return what each ancestor of `name` must meet for `name` to be active."""
        collected: dict[str, Requirement] = {}
        for child in reversed(self.order):
            for each in self.requirements.get(child, ()) if child == name or child in collected else ():
                previous = collected.get(each.parent_name, each)
                collected[each.parent_name] = each._replace(indices=each.indices & previous.indices)
        return collected

    def _check_reachable(self) -> None:
        for name in self.requirements:
            for parent_name, requirement in self.collect_requirements(name).items():
                if not requirement.indices:
                    raise InvalidInput(
                        f"parameter {name!r} is never active: "
                        f"its condition and those of its parents allow no value of {parent_name!r}"
                    )


def resolve_condition(when: object, parameters: Mapping[str, Parameter]) -> dict[str, list[Value]] | None:
    """Return `when` with the parents sorted by name, and their values in their own types and order."""
    if when is not None and not isinstance(when, Mapping):
        raise InvalidInput(f"`when` must be a dict of parent names to lists of values, got {checks.abbreviate(when)}")
    resolved = {}
    for name, values in (when or {}).items():
        if name not in parameters:
            raise InvalidInput(f"`when` names {checks.abbreviate(name)}, and the space has no such parameter")
        parent = parameters[name]
        with checks.add_error_context(f"`when` for parent {name!r}"):
            checks.require(parent.size, "a parent must be a Choice, a Tree, an Int or a Float with a step")
            indices = sorted(_find_indices(parent, _list_values(parent, values)))
            resolved[name] = [parent.to_value(parent.get_bin_center(index)) for index in indices]
    return dict(sorted(resolved.items())) or None


def _list_values(parent: Parameter, values: object) -> Sequence[object]:
    """A single value stands for a list of it. A tuple is a single value if `parent` has that value."""
    is_collection = isinstance(values, Set) or is_ordered_collection(values)
    if not is_collection or (isinstance(values, tuple) and parent.has_value(values)):
        return [values]
    listed = [value for value, _ in zip(values, range(limits.CHOICES + 1), strict=False)]  # type: ignore[call-overload]
    checks.require(0 < len(listed) <= limits.CHOICES, f"it must list from 1 to {limits.CHOICES:,} values")
    return listed


def _find_indices(parent: Parameter, values: Sequence[object]) -> frozenset[int]:
    return frozenset(parent.get_index(parent.to_coordinate(value)) for value in values)
