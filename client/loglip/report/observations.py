"""Rewards aggregated by configuration, and their compression to a bounded number of clusters."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from loglip_core.space import Array, Parameter, Space

MAX_CLUSTERS = 300  # The model's fit is cubic in this number.


@dataclass(frozen=True)
class Observations:
    """The mean reward `means` (n,) of `counts` (n,) results at or near `points` (n, d), in unit coordinates."""

    points: Array
    means: Array
    counts: Array
    squared_deviations: Array  # (n,) The sum of the squared differences between those results and their mean.

    def __len__(self) -> int:
        return len(self.means)

    def sample_space(self, space: Space, max_count: int) -> tuple[Array, Array]:
        """Return the means of up to `max_count` points chosen by farthest-point traversal, and a weight for each.

        A weight is the point's squared distance from those chosen before it. It approximates the part of the space
        that the point represents, so a dense cluster around the optimum has little weight.
        """
        distances = _compute_squared_distances(space, self.points[:, None], self.points)
        indices, weights = [0], [1.0]
        for _ in range(min(max_count, len(self)) - 1):
            nearest = distances[indices].min(0)
            indices.append(int(nearest.argmax()))
            weights.append(nearest.max())
        weights[0] = weights[:2][-1]  # The first point has no predecessor, and takes the second one's weight.
        return self.means[indices], np.array(weights)

    def compress(self, space: Space) -> Self:
        """Merge the points into at most `MAX_CLUSTERS` clusters, each assigned to its nearest centre.

        Half of the centres are evenly spaced in trial order, and half are chosen by farthest-point traversal.
        """
        count = len(self)
        if count <= MAX_CLUSTERS:
            return self
        points, centres = np.asfortranarray(self.points), np.zeros(MAX_CLUSTERS, int)
        labels, nearest = np.zeros(count, int), np.full(count, np.inf)
        for cluster in range(MAX_CLUSTERS):
            centres[cluster] = 2 * cluster * count // MAX_CLUSTERS if 2 * cluster < MAX_CLUSTERS else nearest.argmax()
            distances = _compute_squared_distances(space, points, points[centres[cluster]])
            labels[distances < nearest] = cluster
            np.minimum(nearest, distances, out=nearest)
        clusters, labels = np.unique(labels, return_inverse=True)
        counts, centroids = np.bincount(labels, self.counts).astype(float), points[centres[clusters]]
        for index, axis in enumerate(space.axes):
            if axis.ordered:
                centroids[:, index] = np.bincount(labels, self.counts * points[:, index]) / counts
        means = np.bincount(labels, self.counts * self.means) / counts
        squares = np.bincount(labels, self.squared_deviations + self.counts * (self.means - means[labels]) ** 2)
        centroids = np.where(centroids == np.clip(centroids, 0, 1), space.round_points(centroids), centroids)
        return type(self)(centroids, means, counts, squares.astype(float))


def _compute_squared_distance(axis: Parameter, a: Array, b: Array) -> Array:
    """Return the squared distance along `axis`. A choice's or tree's metric is already a squared Euclidean one."""
    return axis.compute_distance(a, b) ** 2 if axis.ordered else axis.compute_distance(a, b)


def _compute_squared_distances(space: Space, a: Array, b: Array) -> Array:
    return np.asarray(sum(_compute_squared_distance(axis, a[..., i], b[..., i]) for i, axis in enumerate(space.axes)))
