"""The two calls that replace a study's policy: a correction of a result, and an update of the spec.

Each builds the new policy before it changes the engine, so an error leaves the engine as it was.
"""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from loglip_core import corrections, inputs, rebuild, spec_update
from loglip_core.algorithms.base import EXTERNAL_TAG
from loglip_core.corrections import DISCARD, Discard
from loglip_core.errors import InvalidInput
from loglip_core.policy import Policy
from loglip_core.spec import Spec, SpecChanges
from loglip_core.trial import Outputs, Record, Reward
from loglip_core.trial_tracker import IssuedValues

if TYPE_CHECKING:
    from loglip_core.engine import StudyEngine


def correct_result(
    engine: "StudyEngine",
    trial: str | int,
    value: Reward | Outputs | Discard | None,
    records: Iterable[Record],
    now: float,
    request_id: str,
) -> None:
    spec, request_hash = engine.spec, inputs.hash_request_id(request_id)
    spec.require_stationary_model("a correction")
    number = corrections.get_finished_number(engine.tracker, trial)
    values = DISCARD if value is DISCARD else inputs.validate_values(spec, value)
    log = rebuild.read_log(records)
    if missing_count := _count_missing_records(engine, log):
        cause = f"its log lacks {missing_count:,} of them" if log else "it has no log"
        raise InvalidInput(
            f"a correction rebuilds the model from all of a study's results, and {cause}; "
            "a log is complete only if the study was created with log=True, and was not restored from a checkpoint"
        )
    index = corrections.find_record_index(log, number)
    if corrections.is_repeated_request(previous := log[index], request_hash):
        return
    log[index] = record = corrections.replace_values(previous, values, now, request_hash)
    if previous.reward is None:  # Otherwise the record keeps each output that `values` lacks.
        inputs.check_values(spec, rebuild.get_values(record), spec.outcomes.names)
    policy = rebuild.rebuild_policy(spec, engine.history.previous_values, log, engine.policy, _list_start_flags(engine))
    engine.tracker.recount_trial(number, previous.state, record.state)
    engine.replace_record(record)
    _switch_policy(engine, spec, policy)


def update_spec(engine: "StudyEngine", changes: SpecChanges, records: Iterable[Record], request_id: str) -> None:
    old, request_hash = engine.spec, inputs.hash_request_id(request_id)
    if request_hash in engine.history.request_hashes:
        return
    spec, previous_values = spec_update.apply_changes(old, changes)
    if spec.serialized == old.serialized:
        return
    history, start_flags = (
        engine.history.add_revision(old, spec, previous_values, request_hash),
        _list_start_flags(engine),
    )
    if not spec_update.is_model_changed(old, spec):
        engine.policy.set_limits(spec, engine.policy.accounts, start_flags)
        engine.spec, engine.history = spec, history
        return
    names, has_pruned = set(spec.outcomes.names), engine.tracker.pruned_count > 0
    log = rebuild.read_log(records) if names != set(old.outcomes.names) else []
    has_outputs = any(each.reward is not None and names <= {spec.outcomes.names[0], *each.metrics} for each in log)
    if has_outputs and not _count_missing_records(engine, log):
        policy = rebuild.rebuild_policy(spec, history.previous_values, log, engine.policy, start_flags)
    else:
        policy = rebuild.convert_policy(spec, previous_values, old, engine.policy, start_flags, has_pruned)
    engine.history = history
    _switch_policy(engine, spec, policy)


def _count_missing_records(engine: "StudyEngine", log: Sequence[Record]) -> int:
    return max(engine.tracker.spent_count + engine.added_count - len(log), 0)


def _list_start_flags(engine: "StudyEngine") -> list[bool]:
    return [engine.policy.is_start(trial.point) for trial in engine.tracker.pending.values()]


def _switch_policy(engine: "StudyEngine", spec: Spec, policy: Policy) -> None:
    """Continue with a policy that proposed none of the pending trials. They keep what they were issued with."""
    old_outcomes, space = engine.spec.outcomes, spec.space
    for trial in engine.tracker.tracked.values():
        issued = trial.issued or IssuedValues(
            engine.get_trial_params(trial), engine.get_trial_seed(trial), old_outcomes.names, True
        )
        trial.point = space.encode_observation(space.fill_params(issued.params, engine.history.previous_values))
        trial.packed_point, trial.proposal_tag = space.pack_point(trial.point), EXTERNAL_TAG
        trial.issued = issued._replace(is_valid=bool(space.is_valid(np.array([trial.point]))[0]))
        if policy.pruner is not None and trial.curve:
            trial.curve = policy.pruner.convert_curve(trial.curve, old_outcomes)
        engine.tracker.mark_modified(trial)
    engine.replace_policy(spec, policy)
