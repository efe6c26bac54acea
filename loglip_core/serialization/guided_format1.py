"""Converts the format-1 state of `guided` to format 2.

The observations, the recommendation, the queue, the noise and drift estimates and the cursors are kept. The kernel has
changed, so its hyperparameters are fitted anew. The means already exclude the effects of shared seeds, so the groups
of trials that shared one are dropped. The result is validated when it is loaded.
"""

import io

from loglip_core import checks
from loglip_core.algorithms.guided import quantization
from loglip_core.space import Space
from loglip_core.v1 import guided_pb2
from loglip_core.v1.guided_format1_pb2 import Format1GuidedState

_FLOAT32_WIDTH = 2  # The header of a row with float32 coordinates and no result.


def migrate_guided_state(data: bytes, space: Space) -> bytes:
    old = Format1GuidedState.FromString(data)
    state = guided_pb2.GuidedSearchState(
        observations=_migrate_observations(old),
        noises=[_migrate_noise(old)],
        surrogates=[
            guided_pb2.SurrogateState(
                reference=old.surrogate.reference if old.surrogate.HasField("reference") else None,
                scale=old.surrogate.scale,
                maximum=old.surrogate.maximum,
            )
        ],
        scheduler=guided_pb2.SchedulerState(
            pending_count=old.pending_count,
            queue=old.queue,
            validation_count=old.validation_count,
            is_validating=old.is_validating,
            model_regret=old.regret.model,
            global_regret=old.regret.global_term,
            coverage_regret=old.regret.coverage,
        ),
        drift=guided_pb2.DriftState(
            level=old.drift.level, slope=old.drift.slope, mean_step_statistic=max(old.drift.mean_step_statistic, 0)
        ),
        seed_groups=guided_pb2.SeedGroups() if old.HasField("seed_groups") else None,
    )
    state.coverage.cells.MergeFromString(old.cells)
    state.coverage.enumerated_count = old.enumeration.value_count
    state.recommender.is_model_based = old.surrogate.scale > 0
    if old.HasField("incumbent"):
        state.recommender.incumbent.CopyFrom(_migrate_recommended_point(old.incumbent, state.observations, space))
    if old.HasField("challenger"):
        state.recommender.challenger.CopyFrom(_migrate_recommended_point(old.challenger, state.observations, space))
    return state.SerializeToString()


def _migrate_observations(old: Format1GuidedState) -> guided_pb2.ObservationTable:
    """Format 1 did not record which rows were merged. It merged none once replicates had shown no noise."""
    rows, may_be_merged = old.observations, old.noise.variance > 0 or not old.noise.replicate_count
    checks.check_limit("the header of an observation", max(rows.headers, default=0), 2**62)
    return guided_pb2.ObservationTable(
        trial_count=old.trial_count,
        points=rows.points,
        headers=[6 * (header // 3) + 3 * (may_be_merged and header // 3 > 1) + header % 3 for header in rows.headers],
        means=rows.means,
        times=rows.times,
        sparse_counts=rows.sparse_counts,
    )


def _migrate_noise(old: Format1GuidedState) -> guided_pb2.NoiseState:
    """Format 1 did not record the range of the rewards, so it is taken from the means until new rewards widen it."""
    noise, levels = old.noise, sorted(set(old.observations.means))
    if levels and noise.variance and not noise.has_fraction:
        for low, high in (0.0, 1.0), (-1.0, -0.0):
            levels = [low, high] if low <= levels[0] <= levels[-1] <= high else levels
    return guided_pb2.NoiseState(
        variance=noise.variance,
        replicate_count=noise.replicate_count,
        minimum=min(levels, default=0),
        maximum=max(levels, default=0),
        level_count=min(len(levels), 4),
        third_value=levels[1] if len(levels) == 3 else 0,
        has_fraction=noise.has_fraction,
    )


def _migrate_recommended_point(
    old: Format1GuidedState.Incumbent, table: guided_pb2.ObservationTable, space: Space
) -> guided_pb2.RecommendedPoint:
    """Format 2 refers to the point's row, which is appended to `table` if format 1 had none."""
    data, point = io.BytesIO(table.points), space.unpack_point(old.point)
    lengths = [quantization.WIDTHS[header % 3] * space.dimension for header in table.headers]
    checks.require(sum(lengths) == len(table.points), "the observations' points do not match their headers")
    points = [quantization.unpack_point(space, data.read(length)) for length in lengths]
    if point not in points:
        points.append(point)
        table.points += old.point
        table.times += b"\0"
        table.headers.append(_FLOAT32_WIDTH)
    index = points.index(point)
    failure_counts = dict(zip(table.sparse_counts[::4], table.sparse_counts[2::4], strict=False))
    return guided_pb2.RecommendedPoint(
        index=index, selection=old.selection, validation=old.validation, failure_count=failure_counts.get(index, 0)
    )
