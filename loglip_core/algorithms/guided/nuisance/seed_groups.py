"""Common random numbers: several configurations run on one seed, and the surrogate estimates that seed's effect.

The trials that share a seed form a *group*, which is a random effect in the surrogate's noise covariance. Only the
latest groups are kept. When one is retired, its estimated effect is subtracted from its observations, and those
results then count as having a known, smaller variance.

An observation never gets a seed twice, so its own results stay independent. No two pending trials share a seed.
"""

import itertools
import struct
import zlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from loglip_core import checks
from loglip_core.algorithms.guided.config import CONFIG
from loglip_core.algorithms.guided.nuisance.noise import MANY_LEVELS, NoiseEstimator
from loglip_core.algorithms.guided.observations import MAX_OUTPUT, Observation, ObservationStore, validate_output
from loglip_core.gp.arrays import Array
from loglip_core.v1 import guided_pb2

# The tag `_SHARED_TAG + 16 seed + kind` is a trial on a shared seed; `_FIRST_FLAG` is added for the seed's first trial.
_SHARED_TAG, _FIRST_FLAG = 2**52, 8
_EFFECT_BYTES, _GROUP_BYTES = 3, 15
_MAX_GROUPS, _MAX_MEMBERS = 64, 4096  # Limits of the format.


def get_shared_seed(tag: int) -> int | None:
    return (tag - _SHARED_TAG) // 16 if tag >= _SHARED_TAG else None


def strip_seed(tag: int) -> int:
    return tag % _FIRST_FLAG if tag >= _SHARED_TAG else tag


@dataclass(slots=True)
class _Group:
    seed_count: int = 1  # Closed groups with the same members are joined into one.
    is_open: bool = True  # Whether it takes more trials.
    is_idle: bool = True  # Whether none of its trials is pending.
    effect: float = 0.0  # The mean effect of its seeds at the latest fit, in reward units.
    checksum: int = 0  # Of its first reward.


class SeedGroups:
    def __init__(self, store: ObservationStore, noise: NoiseEstimator, is_enabled: bool) -> None:
        self._store, self._noise, self.is_enabled = store, noise, is_enabled
        self._groups: dict[int, _Group] = {}  # By seed, oldest first.
        self._has_differed, self._tie_count = False, 0

    @property
    def reserved_bytes(self) -> int:
        return _GROUP_BYTES * len(self._groups)

    def is_active(self, pending_count: int) -> bool:
        """Whether a trial gets a shared seed. With more pending trials, groups would be retired before they filled."""
        return self.is_enabled and self._noise.is_noisy and pending_count <= CONFIG.seed_group_size

    def assign_seed(self, row: Observation, kind: int) -> int:
        """Return the tag of a trial of `row`: on the oldest idle seed that `row` lacks, or else on a new one."""
        available = [(seed, group) for seed, group in self._groups.items() if group.is_open and group.is_idle]
        for seed, group in available:
            if seed not in row.seeds:
                group.is_idle = False
                return _SHARED_TAG + 16 * seed + kind
        if 2 * len(available) >= CONFIG.seed_group_size:
            available[0][1].is_open = False
        return _SHARED_TAG + 16 * (self._store.trial_count + 1) + _FIRST_FLAG + kind

    def get_effect(self, tag: int) -> float:
        group = self._groups.get(get_shared_seed(tag) or 0)
        return group.effect if group else 0.0

    def record(self, row: Observation, tag: int, reward: float, get_residual_variance: Callable[[], float]) -> None:
        """Take a reward that `row` now includes. A seed whose trial failed or was lost is not given again.

        `get_residual_variance` gives the variance of one result once its seed's effect is known.
        """
        seed = get_shared_seed(tag)
        if seed is None or not self.is_enabled or seed > self._store.trial_count:
            return
        group, checksum = self._groups.get(seed), 0 if self._has_differed else zlib.crc32(struct.pack("d", reward))
        if group is None and tag & _FIRST_FLAG:
            group = self._groups[seed] = _Group(checksum=checksum)
        elif group is None or group.is_idle or self._detect_cache(checksum == group.checksum):
            return
        row.seeds.append(seed)
        group.is_idle = True
        group.is_open = sum(other.seeds.count(seed) for other in self._store.values()) < CONFIG.seed_group_size
        if len(self._groups) > (limit := self._get_group_limit()):
            self._retire_groups(limit, get_residual_variance())

    def _detect_cache(self, is_tie: bool) -> bool:
        """Stop sharing if the reward depends on the seed alone, as it does when the objective caches by seed."""
        if not self._has_differed:
            self._has_differed, self._tie_count = not is_tie, self._tie_count + is_tie
            is_continuous = self._noise.has_fraction and self._noise.level_count >= MANY_LEVELS
            if self._tie_count >= (1 if is_continuous else CONFIG.discrete_test_count):
                self.disable()
        return not self.is_enabled

    def _get_group_limit(self) -> int:
        """Later batches repeat few points, so their groups join and fewer are needed."""
        limit = min(CONFIG.max_seed_groups, self._store.byte_budget // (3 * _GROUP_BYTES))
        return limit if self._store.trial_count < CONFIG.early_trial_count else min(limit, CONFIG.seed_group_size)

    def _retire_groups(self, limit: int, residual_variance: float) -> None:
        rows, latest = list(self._store.values()), dict[tuple[int, ...], _Group]()
        members = self._list_members(rows)
        for seed, group in reversed([*self._groups.items()]):
            if group.is_open:
                continue
            twin = latest.setdefault(tuple(members[seed]), group)
            if len(set(members[seed])) < 2:
                self._remove(seed, [rows[index] for index in members[seed]])
            elif twin is not group:
                twin.seed_count += group.seed_count
                twin.effect = _round_effect(
                    twin.effect + (group.effect - twin.effect) * group.seed_count / twin.seed_count
                )
                self._remove(seed, [rows[index] for index in members[seed]])
        for seed, group in list(self._groups.items())[:-limit]:
            for index in members[seed] if group.effect else ():
                row = rows[index]
                row.shift_mean(-group.effect * min(group.seed_count / max(row.count, 1), 1))
                row.add_known_variances([residual_variance] * len(row.means), group.seed_count)
            self._remove(seed, [rows[index] for index in members[seed]])

    def _remove(self, seed: int, members: list[Observation]) -> None:
        del self._groups[seed]
        for row in members:
            row.seeds.remove(seed)

    def _list_members(self, rows: list[Observation]) -> dict[int, list[int]]:
        members: dict[int, list[int]] = {seed: [] for seed in self._groups}
        for index, row in enumerate(rows):
            for seed in row.seeds:
                members[seed].append(index)
        return members

    def build_design(self, rows: list[Observation], counts: Array) -> tuple[Array, Array]:
        """Return how many of each row's `counts` results are in a group, and the loadings of their sums."""
        memberships = np.zeros((len(rows), len(self._groups)))
        if not self._groups:
            return np.zeros(len(rows)), memberships
        for column, indices in enumerate(self._list_members(rows).values()):
            for index in indices:
                memberships[index, column] += 1
        seed_counts = np.array([group.seed_count for group in self._groups.values()], float)
        grouped_counts = memberships @ seed_counts
        memberships *= np.minimum(counts / np.maximum(grouped_counts, 1), 1)[:, None]
        return np.minimum(grouped_counts, counts), memberships * np.sqrt(seed_counts)

    def update_effects(self, effects: Array, correlation: float) -> None:
        """Take a fit's estimates, in the order and the units of `build_design`, or stop if `correlation` is too low."""
        if self._groups and correlation < CONFIG.min_seed_correlation * min(
            self._store.trial_count / CONFIG.seed_test_trials, 1
        ):
            self.disable()
        limit = CONFIG.outlier_distance * self._noise.std * (correlation >= CONFIG.min_seed_correlation)
        for group, effect in zip(self._groups.values(), effects.tolist(), strict=False):
            group.effect = _round_effect(min(max(effect / group.seed_count**0.5, -limit), limit))

    def disable(self) -> None:
        for row in self._store.values():
            row.seeds = []
        self.is_enabled, self._groups = False, {}

    def encode(self) -> guided_pb2.SeedGroups | None:
        if not self.is_enabled:
            return None
        members, groups = self._list_members(list(self._store.values())).values(), self._groups.values()
        return guided_pb2.SeedGroups(
            ages=[self._store.trial_count - seed for seed in self._groups],
            states=[4 * group.seed_count + 2 * group.is_open + group.is_idle for group in groups],
            effects=b"".join([struct.pack(">d", group.effect)[:_EFFECT_BYTES] for group in groups]),
            sizes=map(len, members),
            members=itertools.chain.from_iterable(members),
            has_differed=self._has_differed,
            tie_count=self._tie_count,
            checksums=None if self._has_differed else [group.checksum for group in groups],
        )

    def load(self, state: guided_pb2.SeedGroups) -> None:
        rows, trial_count, count = list(self._store.values()), self._store.trial_count, len(state.ages)
        checks.check_limit("the number of seed groups", count, _MAX_GROUPS)
        checks.check_limit("the members of the seed groups", len(state.members), _MAX_MEMBERS)
        lengths = {len(set(state.ages)), len(state.states), len(state.sizes), len(state.effects) / _EFFECT_BYTES}
        checks.require(lengths == {count}, "the lists of the seed groups differ in length")
        is_valid = sum(state.sizes) == len(state.members) and all(index < len(rows) for index in state.members)
        checks.require(is_valid, "the members of the seed groups do not match the observations")
        self._has_differed, self._tie_count = (
            state.has_differed,
            checks.validate_int("tie_count", state.tie_count, 0, trial_count),
        )
        members, checksums = iter(state.members), iter(state.checksums)
        for index, (age, flags, size) in enumerate(zip(state.ages, state.states, state.sizes, strict=True)):
            seed = trial_count - checks.validate_int("the age of a seed", age, 0, trial_count)
            seed_count = checks.validate_int("the seeds of a group", flags // 4, 1, trial_count)
            effect = validate_output("a seed's effect", _widen_effect(state.effects[_EFFECT_BYTES * index :]))
            self._groups[seed] = _Group(seed_count, bool(flags & 2), bool(flags & 1), effect, next(checksums, 0))
            for member in itertools.islice(members, size):
                rows[member].seeds.append(seed)


def _widen_effect(data: bytes) -> float:
    return float(struct.unpack(">d", data[:_EFFECT_BYTES].ljust(8, b"\0"))[0])


def _round_effect(effect: float) -> float:
    return _widen_effect(struct.pack(">d", min(max(effect, -MAX_OUTPUT), MAX_OUTPUT)))
