"""The migration of `logli` keeps each format-1 field, read with the release's own descriptors."""

import math

import pytest

import loglip
from loglip_core.serialization.migrations import decode_checkpoint
from loglip_core.serialization.short_float import decode_short_float
from loglip_core.v1 import logli_pb2
from tests.compatibility.test_format1 import EXPECTED, SCHEMA, read_checkpoint

NAMES = [name for name, expected in EXPECTED.items() if expected["spec"]["algorithm"]["name"] == "logli"]


def decode_floats(*values):
    return [decode_short_float("a value", value, -math.inf, math.inf) for value in values]


@pytest.mark.parametrize("name", NAMES)
def test_migrated_state_has_the_released_values(name):
    old_state = SCHEMA.parse_frames([read_checkpoint(name)]).algorithm_state
    new_state = decode_checkpoint([loglip.Study.restore(read_checkpoint(name)).checkpoint()]).algorithm_state
    if "window" in name:
        old_state, new_state = (logli_pb2.WindowState.FromString(state).state for state in (old_state, new_state))
    old, new = SCHEMA.parse_message("LogLiState", old_state), logli_pb2.LogLiState.FromString(new_state)

    assert (new.trial_count, new.pending_count, new.gap_count) == (old.clock, old.out, old.gaps)
    assert (new.validation_count, new.validation_mean) == (old.fresh.count, old.fresh.mean)
    assert (new.noise.repeat_count, new.noise.has_tied_best) == (old.noise.repeats, old.noise.tied)
    assert (new.stencil.radius, new.stencil.remaining_results) == (old.climb.radius, old.climb.wanted)
    assert (new.elimination.pull_count, new.elimination.last_tag) == (old.sweep.clock, old.sweep.serial)
    assert [cell.point for cell in new.elimination.active_cells] == [visit.point for visit in old.sweep.visits]
    actual = decode_floats(new.reward_scale, new.elimination_regret, new.noise.variance, new.noise.min_reward_gap)
    assert actual == pytest.approx([old.spread, old.cost, old.noise.variance, old.noise.grain])
    actual = decode_floats(new.drift.level, new.drift.correlation_sum, new.drift.correlation_variance)
    assert actual == pytest.approx([old.drift.level, old.drift.agreement, old.drift.energy])

    new_arms, old_arms = (
        [new.incumbent, new.challenger, *new.stencil.arms],
        [old.incumbent, old.rival, *old.climb.probes],
    )
    for arm, expected in zip(new_arms, old_arms, strict=True):
        assert (arm.point, arm.consecutive_events) == (expected.point, expected.failures)
        assert (arm.count, arm.mean) == (expected.results.count, expected.results.mean)
        assert decode_floats(arm.variance)[0] * (arm.count - 1) == pytest.approx(expected.results.squares)
