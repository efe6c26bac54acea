"""Converts the format-1 state of `logli` to the current one."""

from loglip_core.algorithms.noise import DriftEstimator, NoiseEstimator, RewardTypes
from loglip_core.running_statistics import RunningStatistics
from loglip_core.serialization.short_float import encode_short_float
from loglip_core.v1 import logli_pb2
from loglip_core.v1.logli_format1_pb2 import Format1LogLiState

_OUTLIER_MARKER = 1_000  # The consecutive_failures of an arm that an outlier had disqualified.


def migrate_logli_state(state: bytes) -> bytes:
    old = Format1LogLiState.FromString(state)
    noise, drift = old.noise, old.drift
    # Format 1 did not record the range of the rewards, so none is assumed.
    types = RewardTypes.UNBOUNDED | (RewardTypes.FRACTIONAL if noise.has_fractional_reward else 0)
    stencil = logli_pb2.StencilSearch(
        arms=map(_convert_arm, old.stencil.arms),
        radius=old.stencil.radius,
        remaining_results=old.stencil.remaining_results,
    )
    return logli_pb2.LogLiState(
        trial_count=old.trial_count,
        elimination=old.elimination,
        incumbent=_convert_arm(old.incumbent) if old.HasField("incumbent") else None,
        challenger=_convert_arm(old.challenger) if old.HasField("challenger") else None,
        validation_count=old.validation.count,
        validation_mean=old.validation.mean,
        noise=NoiseEstimator(
            noise.variance, noise.repeat_count, types, noise.has_tied_best, noise.min_reward_gap
        ).encode(),
        drift=DriftEstimator(drift.level, drift.correlation_sum, drift.correlation_variance).encode(),
        reward_scale=encode_short_float(old.reward_scale),
        gap_count=old.gap_count,
        elimination_regret=encode_short_float(old.elimination_regret),
        pending_count=old.pending_count,
        stencil=stencil if old.HasField("stencil") else None,
    ).SerializeToString()


def _convert_arm(arm: Format1LogLiState.Arm) -> logli_pb2.ArmStatistics:
    """Format 1 counted only the failures since the last reward, so `failure_count` starts from those."""
    statistics = RunningStatistics.decode(arm.statistics)
    return logli_pb2.ArmStatistics(
        point=arm.point,
        count=statistics.count,
        mean=statistics.mean,
        variance=encode_short_float(statistics.variance),
        consecutive_events=arm.consecutive_failures,
        failure_count=arm.consecutive_failures if arm.consecutive_failures < _OUTLIER_MARKER else 0,
    )
