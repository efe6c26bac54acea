"""Where rare events occur: a bounded table of event counts, and a Bayesian test that their rate varies over the space.

An event is a failure or an outlier. The table has a few sites, each with a trial count and a count of each kind of
event. For each kind, the null hypothesis is one rate everywhere. An alternative is a ball around one site, inside
which the rate is rho times that outside. Given k events, of which k_in are in a ball that holds a fraction f of the
trials, the likelihood ratio of that alternative is rho^k_in / (f rho + 1 - f)^k.
"""

import itertools
import math
import struct
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from loglip_core import checks
from loglip_core.serialization import format_limits
from loglip_core.space import Array, Point, Space

FAILURE, OUTLIER = EVENT_KINDS = range(2)

_MAX_SITES = 5  # More resolve a boundary better, and take d + 4 bytes each.
_RATE_RATIOS = np.array([1 / 50, 1 / 4, 4, 50])  # The values of rho, which are equally probable.
_MIN_BAYES_FACTOR = 8.0  # Under the null hypothesis, the factor ever reaches this with probability 1 / 8 at most.
_JOIN_DISTANCE = 0.1  # A result this near an untracked site is added to it. Smaller is slower and more precise.
_COUNT_BITS = 3  # The test reads trial counts rounded to this many significant bits, so that it is rarely recomputed.

_SITE_COUNTS = struct.Struct("<HBB")  # Follows a site's key: trials, failures and outliers.
_COUNT_LIMITS = 2**16 - 1, 2**8 - 1


@dataclass(slots=True)
class _Site:
    key: bytes  # Its coordinates, in 255ths.
    trial_count: int
    event_counts: list[int]  # By kind.


class RateContrast(NamedTuple):
    """The posterior of the alternatives for one kind of event. S is the number of sites."""

    bayes_factor: float
    rate_difference: float  # The mean absolute difference between the rates inside and outside the ball.
    radii: Array  # (S, S): each site's sorted distances to all sites. A ball's radius is uniform between two of them.
    weights: Array  # (S, S - 1, 2): by center, interval of radii, and whether the rate is higher inside.

    @property
    def is_significant(self) -> bool:
        return self.bayes_factor >= _MIN_BAYES_FACTOR


class EventMap:
    """It is empty, and costs nothing, until the first event."""

    def __init__(self, space: Space) -> None:
        self._space = space
        self._is_ordered = [axis.ordered for axis in space.axes]
        self.sites: list[_Site] = []
        self._clear_caches()

    def _clear_caches(self) -> None:
        self._contrasts: dict[int, RateContrast | None] = {}
        self._probabilities: dict[tuple[int, bytes], float] = {}

    def count_events(self, kind: int) -> int:
        return sum(site.event_counts[kind] for site in self.sites)

    def compute_rate(self, kind: int) -> float:
        """Return the rate of `kind` over all recorded results."""
        return self.count_events(kind) / sum(site.trial_count for site in self.sites)

    def record_results(self, point: Point, count: int, kind: int | None, tracked_points: Collection[Point]) -> None:
        """Record `count` results at `point`, one of which is an event unless `kind` is None.

        Each of `tracked_points` gets a site of its own, which is not merged, so that other results cannot mask its own.
        """
        key, tracked_keys = encode_key(point), {encode_key(each) for each in tracked_points}
        site = next((site for site in self.sites if site.key == key), None)
        if site is None and key not in tracked_keys:
            untracked = {
                self._compute_distance(key, each.key): each for each in self.sites if each.key not in tracked_keys
            }
            site = untracked[distance] if (distance := min(untracked, default=math.inf)) < _JOIN_DISTANCE else None
        if site is None:
            self.sites.append(site := _Site(key, 0, [0, 0]))
        previous_count = _round_count(site.trial_count)
        site.trial_count += count
        if kind is not None:
            site.event_counts[kind] += 1
        _limit_counts(site)
        if kind is not None or _round_count(site.trial_count) != previous_count:
            self._clear_caches()
        while len(self.sites) > max(_MAX_SITES, len(tracked_keys) + 1):
            self._merge_sites(tracked_keys)

    def _merge_sites(self, fixed_keys: set[bytes]) -> None:
        """Merge the nearest pair of sites, weighted by their trials, other than those of `fixed_keys`.

        Events influence the choice only through a significant contrast. Otherwise, merging sites with similar rates
        would itself create the clusters that the test looks for.
        """
        risks = [
            [self.predict_high_rate(kind, contrast, site.key) for site in self.sites]
            for kind in EVENT_KINDS
            if (contrast := self.get_contrast(kind)) and contrast.is_significant
        ]

        def compute_cost(pair: tuple[int, int]) -> float:
            a, b = self.sites[i := pair[0]], self.sites[j := pair[1]]
            distance = self._compute_distance(a.key, b.key) + sum(abs(risk[i] - risk[j]) for risk in risks)
            return distance * math.sqrt(min(a.trial_count, b.trial_count))

        pairs = itertools.combinations(range(len(self.sites)), 2)
        i, j = min(
            pairs, key=lambda pair: (any(self.sites[each].key in fixed_keys for each in pair), compute_cost(pair))
        )
        a, b = self.sites[i], self.sites.pop(j)
        fraction = b.trial_count / (a.trial_count + b.trial_count)
        fractions = np.where(self._is_ordered, fraction, round(fraction)).tolist()
        a.key = bytes(round(u + each * (v - u)) for u, v, each in zip(a.key, b.key, fractions, strict=True))
        a.trial_count += b.trial_count
        a.event_counts = [a.event_counts[kind] + b.event_counts[kind] for kind in EVENT_KINDS]
        _limit_counts(a)
        self._clear_caches()

    def _compute_distance(self, a: bytes, b: bytes) -> float:
        """Return the Euclidean distance between two keys. Distinct values of an unordered axis are 1 apart."""
        if all(self._is_ordered):
            return math.dist(a, b) / 255
        axes = zip(a, b, self._is_ordered, strict=True)
        return math.hypot(*((u - v) / 255 if is_ordered else u != v for u, v, is_ordered in axes))

    def _compute_distances(self, keys: list[bytes]) -> Array:
        """Return the distances, with shape (keys, sites)."""
        return np.array([[self._compute_distance(key, site.key) for site in self.sites] for key in keys])

    def get_contrast(self, kind: int) -> RateContrast | None:
        """Return the test for `kind`, or None without two such events and two sites. One event is not a pattern."""
        if kind not in self._contrasts:
            self._contrasts[kind] = self._fit_contrast(kind)
        return self._contrasts[kind]

    def _fit_contrast(self, kind: int) -> RateContrast | None:
        if (event_count := self.count_events(kind)) < 2 or len({site.key for site in self.sites}) < 2:
            return None
        distances = self._compute_distances([site.key for site in self.sites])
        order, radii = distances.argsort(1, kind="stable"), np.sort(distances)
        trials = np.array([_round_count(site.trial_count) for site in self.sites])
        events = np.array([site.event_counts[kind] for site in self.sites])
        # The following arrays broadcast to (center, interval of radii, rho).
        trials_inside, events_inside = (counts[order].cumsum(1)[:, :-1, None] for counts in (trials, events))
        effective_trials = trials_inside * (_RATE_RATIOS - 1) + trials.sum()
        log_ratios = events_inside * np.log(_RATE_RATIOS) - event_count * np.log(effective_trials / trials.sum())
        prior = (np.diff(radii) / radii[:, -1:])[:, :, None] / (len(radii) * len(_RATE_RATIOS))
        log_weights = log_ratios + np.log(np.maximum(prior, 1e-300))
        weights = np.exp(log_weights - log_weights.max())
        bayes_factor = weights.sum() * math.exp(min(log_weights.max(), 100))
        weights /= weights.sum()
        rate_difference = (weights * np.abs(_RATE_RATIOS - 1) * event_count / effective_trials).sum()
        by_direction = np.stack([weights[..., _RATE_RATIOS < 1].sum(2), weights[..., _RATE_RATIOS > 1].sum(2)], 2)
        return RateContrast(float(bayes_factor), float(rate_difference), radii, by_direction)

    def predict_high_rate(self, kind: int, contrast: RateContrast, key: bytes) -> float:
        """Return the probability that the point of `key` has the higher of the two rates, given that they differ."""
        if (probability := self._probabilities.get((kind, key))) is None:
            distances = self._compute_distances([key]).T  # (S, 1)
            radii, weights = contrast.radii, contrast.weights
            inside = np.clip((radii[:, 1:] - distances) / np.maximum(np.diff(radii), 1e-9), 0, 1)
            probability = float((weights[..., 0] * (1 - inside) + weights[..., 1] * inside).sum())
            if len(self._probabilities) > 64:
                self._probabilities.clear()
            self._probabilities[kind, key] = probability
        return probability

    def find_farthest_key(self, keys: list[bytes]) -> bytes:
        """Return the one of `keys` that is farthest from every site with an event."""
        has_event = [any(site.event_counts) for site in self.sites]
        return keys[int(np.where(has_event, self._compute_distances(keys), math.inf).min(1).argmax())]

    def decode_key(self, key: bytes) -> Point:
        return self._space.snap_point([byte / 255 for byte in key])

    def save_state(self) -> bytes:
        return b"".join(site.key + _SITE_COUNTS.pack(site.trial_count, *site.event_counts) for site in self.sites)

    def load_state(self, state: bytes) -> None:
        dimension = self._space.dimension
        site_count, remainder = divmod(len(state), size := dimension + _SITE_COUNTS.size)
        checks.require(not remainder, f"each event site must have {size} bytes, got {len(state)} in all")
        checks.check_limit("the number of event sites", site_count, format_limits.MAX_EVENT_SITES)
        for start in range(0, len(state), size):
            trial_count, *event_counts = _SITE_COUNTS.unpack_from(state, start + dimension)
            checks.validate_int("a site's trial count", trial_count, max(sum(event_counts), 1), _COUNT_LIMITS[0])
            self.sites.append(_Site(state[start : start + dimension], trial_count, event_counts))


def encode_key(point: Collection[float]) -> bytes:
    return bytes([round(255 * u) for u in point])


def _round_count(count: int) -> int:
    dropped_bits = max(count.bit_length() - _COUNT_BITS, 0)
    return (count >> dropped_bits << dropped_bits) + (1 << dropped_bits >> 1)


def _limit_counts(site: _Site) -> None:
    """Halve the counts of `site` until they fit their stored widths."""
    while site.trial_count > _COUNT_LIMITS[0] or max(site.event_counts) > _COUNT_LIMITS[1]:
        site.trial_count, site.event_counts = site.trial_count // 2, [count // 2 for count in site.event_counts]
