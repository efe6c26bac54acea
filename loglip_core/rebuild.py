"""Builds a study's policy anew after a correction or an update: from its log, or from the state of the previous one."""

from collections.abc import Iterable, Mapping, Sequence

from loglip_core.algorithms.base import EXTERNAL_TAG
from loglip_core.outcomes import MeasuredValues
from loglip_core.policy import Policy
from loglip_core.spec import Spec
from loglip_core.trial import Record

REMOVED_REASON = "an update removed its configuration"  # Such a trial counts as failed, but was not evaluated.


def read_log(records: Iterable[Record]) -> list[Record]:
    """Return one record for each result. Of several records of one trial, the last counts."""
    latest = {
        -position if record.number is None else record.number: record for position, record in enumerate(records, 1)
    }
    return list(latest.values())


def get_values(record: Record) -> MeasuredValues:
    return MeasuredValues(record.reward, record.sem, record.metrics, record.metric_sems)


def rebuild_policy(
    spec: Spec,
    previous_values: Mapping[str, object],
    records: Sequence[Record],
    previous: Policy,
    pending_is_start: Sequence[bool],
) -> Policy:
    """Return a policy for `spec` that has learned `records`, and has issued as many trials as `previous`."""
    from loglip_core.algorithms.guided import transfer  # Imported on use, to keep start-up quick.

    policy = Policy(spec)
    policy.set_limits(spec, None, pending_is_start)
    replay = transfer.Replay(policy.algorithm, previous.algorithm, sum(each.number is not None for each in records))
    for record in records:
        point = spec.space.encode_observation(spec.space.fill_params(record.params, previous_values))
        if is_trial := record.number is not None:
            replay.advance_time()
            if policy.accounts is not None:
                policy.accounts.record_trial(policy.is_start(point))
        curve = b""
        if policy.pruner is not None and record.steps:
            curve = policy.pruner.rebuild_curve([(step, spec.outcomes.to_vector(each)) for step, each in record.steps])
        if record.is_pruned:
            policy.record_pruned(point, EXTERNAL_TAG, curve)
        elif not record.is_discarded and (record.state, record.reason) != ("failed", REMOVED_REASON):
            policy.record_values(point, EXTERNAL_TAG, get_values(record), curve, is_trial)
    replay.finish()
    return policy


def convert_policy(
    spec: Spec,
    previous_values: Mapping[str, object],
    old_spec: Spec,
    previous: Policy,
    pending_is_start: Sequence[bool],
    has_pruned_trials: bool,
) -> Policy:
    """Return a policy for `spec` that knows what `previous` does, but is waiting for no trial."""
    from loglip_core.algorithms.guided import transfer

    policy, old_names = Policy(spec), old_spec.outcomes.names
    transfer.copy_knowledge(
        previous.algorithm,
        policy.algorithm,
        lambda point: spec.space.convert_point(point, old_spec.space, previous_values),
        [old_names.index(name) if name in old_names else None for name in spec.outcomes.names],
        has_pruned_trials,
    )
    if policy.start is not None and previous.start is not None:
        policy.start.statistics, policy.start.failure_count = previous.start.statistics, previous.start.failure_count
    if previous.pruner is not None:
        policy.pruner = previous.pruner.with_outcomes(spec.outcomes)
    policy.set_limits(spec, previous.accounts, pending_is_start)
    return policy
