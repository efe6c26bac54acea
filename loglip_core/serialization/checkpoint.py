"""Converts a `StudyEngine` to and from the `Checkpoint` message. A checkpoint is untrusted input."""

from collections.abc import Sequence
from typing import TypeVar

from loglip_core import checks, limits
from loglip_core.engine import StudyEngine
from loglip_core.policy import Policy
from loglip_core.running_statistics import RunningStatistics
from loglip_core.serialization.frame import encode_frame
from loglip_core.serialization.migrations import decode_checkpoint, translate_decoding_errors
from loglip_core.serialization.pending_trials import decode_pending_trials, encode_pending_trials, read_column
from loglip_core.spec import Spec
from loglip_core.spec_update import SpecHistory
from loglip_core.trial import ImportKey, Status
from loglip_core.trial_tracker import MAX_EXPIRIES, PendingTrial
from loglip_core.v1 import checkpoint_pb2

EngineT = TypeVar("EngineT", bound=StudyEngine)


def serialize_engine(engine: StudyEngine) -> bytes:
    """Return the checkpoint of `engine`, as one frame."""
    message = encode_state(engine, [*engine.tracker.tracked.values()])
    message.MergeFrom(encode_spec(engine))
    return serialize_message(message)


def restore_engine(engine_class: type[EngineT], data: bytes) -> EngineT:
    """Open a checkpoint. Its pending trials are requeued, since their workers may have exited."""
    engine = decode_engine(engine_class, decode_checkpoint([data]))
    engine.tracker.release_all_leases()
    return engine


def serialize_message(message: checkpoint_pb2.Checkpoint) -> bytes:
    return encode_frame(message.SerializeToString(deterministic=True))


def encode_spec(engine: StudyEngine) -> checkpoint_pb2.Checkpoint:
    """Return the part of the checkpoint message that only an update of the spec changes."""
    message = checkpoint_pb2.Checkpoint(history=engine.history.encode())
    message.spec.MergeFromString(engine.spec.serialized)
    return message


def encode_state(engine: StudyEngine, trials: Sequence[PendingTrial]) -> checkpoint_pb2.Checkpoint:
    """Return the checkpoint message without its spec, and with only `trials` of the pending trials."""
    tracker, policy, start = engine.tracker, engine.policy, engine.policy.start
    message = checkpoint_pb2.Checkpoint(
        uid=int(engine.uid, 16),
        budget=tracker.budget,
        completed=tracker.completed_count,
        failed=tracker.failed_count,
        abandoned=tracker.abandoned_count,
        added=engine.added_count,
        slowest_run=tracker.max_duration,
        algorithm_state=policy.algorithm.save_state(),
        start=start.statistics.encode() if start else None,
        start_failures=start.failure_count if start else 0,
        recent_additions=engine.recent_additions,
        pending=encode_pending_trials(trials),
        pending_count=len(tracker.tracked),
    )
    if policy.pruner or engine.log_revision:
        message.log_revision = engine.log_revision
        message.pruned, message.discarded = tracker.pruned_count, tracker.discarded_count
        message.pruner_state = policy.pruner.save_state() if policy.pruner else b""
    if policy.accounts:
        message.exploration.CopyFrom(policy.accounts.encode())
    if engine.import_keys:
        message.import_digests[:], message.import_row_counts[:] = zip(*engine.import_keys, strict=True)
    return message


def decode_engine(engine_class: type[EngineT], message: checkpoint_pb2.Checkpoint) -> EngineT:
    """Build an engine from a message of the current format. Leases are kept."""
    with translate_decoding_errors():
        engine = engine_class(Spec.decode(message.spec), f"{message.uid:016x}")
        _load_trials(engine, message)
        _load_request_history(engine, message)
        _load_policy(engine.policy, message)
        engine.history = SpecHistory.decode(message.history)
    return engine


def _load_policy(policy: Policy, message: checkpoint_pb2.Checkpoint) -> None:
    policy.algorithm.load_state(message.algorithm_state)
    if start := policy.start:
        start.statistics = RunningStatistics.decode(message.start)
        start.failure_count = checks.validate_int("start_failures", message.start_failures, 0, 2 * limits.BUDGET)
    if policy.pruner:
        policy.pruner.load_state(message.pruner_state)
    if policy.accounts:
        policy.accounts.load(message.exploration)


def _load_trials(engine: StudyEngine, message: checkpoint_pb2.Checkpoint) -> None:
    tracker = engine.tracker
    if message.HasField("budget"):
        engine.raise_budget_to(message.budget)
    if tracker.budget is not None:
        checks.require(not message.abandoned, f"abandoned must be 0 in a study with a budget, got {message.abandoned}")
    tracker.completed_count, tracker.failed_count = message.completed, message.failed
    tracker.pruned_count, tracker.discarded_count = message.pruned, message.discarded
    tracker.abandoned_count = message.abandoned
    if message.HasField("slowest_run"):
        tracker.max_duration = checks.validate_float("slowest_run", message.slowest_run, low=0)
    tracker.load_trials(decode_pending_trials(message, engine.uid, engine.spec.space, engine.policy))
    engine.added_count = checks.validate_int("the number of added results", message.added, 0, limits.BUDGET)
    engine.log_revision = checks.validate_int("log_revision", message.log_revision, 0, limits.BUDGET)
    engine.clock_offset = checks.validate_float("clock_offset", message.clock_offset)


def _load_request_history(engine: StudyEngine, message: checkpoint_pb2.Checkpoint) -> None:
    engine.recent_additions = message.recent_additions[-limits.RECENT_ADDITIONS :]
    engine.recent_extensions = message.recent_extensions[-limits.RECENT_EXTENSIONS :]
    digests, row_counts = message.import_digests, message.import_row_counts
    checks.require(len(digests) == len(row_counts), "import_digests and import_row_counts differ in length")
    engine.import_keys = list(map(ImportKey, digests[-limits.IMPORT_KEYS :], row_counts[-limits.IMPORT_KEYS :]))


def read_status(message: checkpoint_pb2.Checkpoint) -> Status:
    """Return the result of `StudyEngine.get_status`, without the cost of building the engine."""
    with translate_decoding_errors():
        pending_count = sum(count < MAX_EXPIRIES for count in read_column(message, "expiries"))
    budget = message.budget if message.HasField("budget") else None
    counts = message.abandoned, message.added, message.pruned, message.discarded
    return Status(message.completed, message.failed, pending_count, budget, *counts)
