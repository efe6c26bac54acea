"""Implements each RPC of `StudyService` as a function from request to response, independent of gRPC.

This module only translates and waits. A study's rules are in the engine.
"""

import re
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from loglip import clock
from loglip.remote import packing, spec_changes, wire
from loglip.v1 import service_pb2 as pb
from loglip_core import checks, inputs, limits
from loglip_core.corrections import DISCARD
from loglip_core.engine import StudyEngine
from loglip_core.errors import AlreadyExists, NotFound, Unavailable
from loglip_core.serialization.checkpoint import restore_engine
from loglip_core.serialization.delta import StoredEngine
from loglip_core.space import Choice, encode_value
from loglip_core.spec import Spec
from loglip_core.trial import ImportKey, Record
from loglip_server import contract_versions
from loglip_server.read_service import PAGE_BYTES, IsConnected, ReadService, describe_study
from loglip_server.store import Store, StudyVersion
from loglip_server.study_cache import CachedStudy, build_write

__all__ = ["MAX_LONG_POLLS", "IsConnected", "Service"]

MAX_LONG_POLLS = 512  # Each waiting ask occupies a thread. The server has more threads, so tells are never starved.
_OVERLOAD_WAIT_SECONDS = 0.05  # Delays an ask beyond MAX_LONG_POLLS, so that its client does not spin.
_POLL_INTERVAL_SECONDS = 0.5  # A waiting ask rereads the store this often, since another process may have written it.

_MAX_REPORTED_DIFFERENCES = 5


class Service(ReadService):
    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self._long_poll_slots = threading.Semaphore(MAX_LONG_POLLS)
        self._is_draining = False
        self.methods: dict[str, Callable[[Any, IsConnected], Any]] = {
            name: getattr(self, re.sub("(?<=.)([A-Z])", r"_\1", name).lower()) for name in wire.SERVICE.methods_by_name
        }

    def drain(self) -> None:
        """End every waiting ask, and let no new one wait."""
        self._is_draining = True
        self.studies.notify_all_waiters()

    def _insert_study(self, name: str, engine: StoredEngine, request_id: str = "") -> bool:
        delta = engine.take_delta()
        assert delta is not None  # A new engine returns its whole state.
        name, write = inputs.validate_study_name(name), build_write(name, delta, StudyVersion.create())
        return self._store.insert_study(name, engine.uid, request_id, engine.serialize_spec(), write)

    def create_study(self, request: pb.CreateStudyRequest, _: IsConnected) -> pb.CreateStudyResponse:
        requested_spec = Spec.decode(request.spec)

        def join_study(engine: StudyEngine) -> tuple[list[str], dict[str, Any]]:
            return engine.find_differences(requested_spec)[:_MAX_REPORTED_DIFFERENCES], describe_study(engine)

        while True:
            try:
                differences, fields = self._call_engine(request, join_study)
                break
            except NotFound:
                self._insert_study(request.study, StoredEngine(requested_spec))
        if differences:
            raise AlreadyExists(f"study {request.study!r} exists with another spec: its {'; its '.join(differences)}")
        return pb.CreateStudyResponse(**fields)

    def restore_study(self, request: pb.RestoreStudyRequest, _: IsConnected) -> pb.RestoreStudyResponse:
        engine = restore_engine(StoredEngine, request.checkpoint)
        if not self._insert_study(request.study, engine, inputs.validate_request_id(request.request_id)):
            raise AlreadyExists(f"study {request.study!r} exists, and restoring never overwrites: use another name")
        return pb.RestoreStudyResponse(**describe_study(engine))

    def extend_study(self, request: pb.ExtendStudyRequest, _: IsConnected) -> pb.ExtendStudyResponse:
        if request.increment:
            checks.require(not request.budget, "set either budget or increment, not both")
            self._call_engine(request, lambda engine: engine.extend_budget(request.increment, request.request_id))
        else:
            self._call_engine(request, lambda engine: engine.raise_budget_to(request.budget))
        return pb.ExtendStudyResponse()

    def update_spec(self, request: pb.UpdateSpecRequest, _: IsConnected) -> pb.UpdateSpecResponse:
        changes = spec_changes.decode_changes(request)

        def apply_update(engine: StudyEngine, records: Iterator[Record]) -> pb.UpdateSpecResponse:
            engine.update_spec(changes, records, request.request_id)
            return pb.UpdateSpecResponse(spec=engine.spec.encode(), revision=engine.revision)

        return self.studies[request.study].run_with_log(request.uid, apply_update)

    def correct_result(self, request: pb.CorrectResultRequest, _: IsConnected) -> pb.CorrectResultResponse:
        key_field = request.WhichOneof("trial")
        checks.require(key_field, "set either trial_id or trial_number")
        checks.require(not (request.failed and request.discard), "set either failed or discard, not both")
        reward = wire.decode_reward(request, "failed or discard", request.failed or request.discard)
        trial, value = getattr(request, str(key_field)), DISCARD if request.discard else reward

        def apply_correction(engine: StudyEngine, records: Iterator[Record]) -> None:
            engine.correct_result(trial, value, records, time.time(), request.request_id)

        self.studies[request.study].run_with_log(request.uid, apply_correction)
        return pb.CorrectResultResponse()

    def delete_study(self, request: pb.DeleteStudyRequest, _: IsConnected) -> pb.DeleteStudyResponse:
        deleted = self._store.delete_study(inputs.validate_study_name(request.study), request.uid)
        self.studies[request.study].notify_waiters(notify_all=True)
        return pb.DeleteStudyResponse(deleted=deleted)

    def ask(self, request: pb.AskRequest, is_connected: IsConnected) -> pb.AskResponse:
        checks.require(wire.get_optional(request, "count", 1), "count must be at least 1, got 0")
        fields = {field.name: value for field, value in request.ListFields()}
        response = self.exchange(pb.ExchangeRequest(**fields), is_connected)
        return pb.AskResponse(trials=response.trials, finished=response.finished, revision=response.revision)

    def tell(self, request: pb.TellRequest, is_connected: IsConnected) -> pb.TellResponse:
        exchange = pb.ExchangeRequest(study=request.study, uid=request.uid, results=request.results, count=0)
        return pb.TellResponse(receipts=self.exchange(exchange, is_connected).receipts)

    def exchange(self, request: pb.ExchangeRequest, is_connected: IsConnected) -> pb.ExchangeResponse:
        results = packing.unpack_results(request)
        count, lease = wire.get_optional(request, "count", 1), wire.get_optional(request, "lease_seconds")
        known_revision = wire.get_optional(request, "revision")
        if wait_seconds := wire.get_optional(request, "wait_seconds", wire.MAX_WAIT_SECONDS):
            wait_seconds = min(checks.validate_float("wait_seconds", wait_seconds, low=0), wire.MAX_WAIT_SECONDS)
        deadline, response = time.monotonic() + wait_seconds, pb.ExchangeResponse()

        def call_exchange(engine: StudyEngine) -> tuple[Any, ...]:
            max_count = count
            if count and known_revision != engine.revision:
                if known_revision is not None:
                    max_count = 0
                elif request.packed:
                    contract_versions.require_version1_columns(request.study, engine)
            if max_count > 1 and not request.packed:
                max_count = min(inputs.validate_count(count), _compute_trials_per_page(engine.spec))
            now, tracker = clock.synchronize(engine), engine.tracker
            accepted, trials = engine.exchange(results, max_count, now, lease, request.request_id)
            must_wait = max_count and wait_seconds and not trials and not tracker.is_finished
            seconds_to_expiry = tracker.get_next_expiry_time() - now if must_wait else None
            return accepted, trials, engine.spec.space, engine.revision, tracker.is_finished, seconds_to_expiry

        while True:
            study = self.studies[request.study]
            commit_count = study.commit_count
            outputs = study.run(request.uid, call_exchange)
            accepted, trials, space, response.revision, response.finished, seconds_to_expiry = outputs
            if accepted:
                response.receipts.extend([pb.RECEIPT_ACCEPTED if each else pb.RECEIPT_NOT_PENDING for each in accepted])
            if trials and request.packed:
                packing.pack_trials(trials, space, response.packed_trials)
            elif trials:
                response.trials.extend(map(wire.encode_trial, trials))
            results = []
            if seconds_to_expiry is None or (remaining_seconds := deadline - time.monotonic()) <= 0:
                return response
            if self._is_draining:
                if response.receipts:
                    return response
                raise Unavailable("the server is stopping")
            # A trial that was issued to a disconnected caller would stay leased until it expired.
            if (
                not self._long_poll(study, commit_count, min(remaining_seconds, seconds_to_expiry))
                or not is_connected()
            ):
                return response

    def _long_poll(self, study: CachedStudy, commit_count: int, timeout: float) -> bool:
        """Wait for the next commit to `study`. Return False, without waiting, if all long-poll slots are in use."""
        if not self._long_poll_slots.acquire(timeout=_OVERLOAD_WAIT_SECONDS):
            return False
        try:
            study.wait_for_commit(commit_count, min(timeout, _POLL_INTERVAL_SECONDS))
        finally:
            self._long_poll_slots.release()
        return True

    def report_step(self, request: pb.ReportStepRequest, _: IsConnected) -> pb.ReportStepResponse:
        checks.require(request.HasField("value") != bool(request.outputs), "set either value or outputs")
        trial_id, step, value = request.trial_id, request.step, dict(request.outputs) or request.value
        should_stop = self._call_engine(
            request, lambda engine: engine.report_step(trial_id, step, value, clock.synchronize(engine))
        )
        return pb.ReportStepResponse(should_stop=should_stop)

    def release(self, request: pb.ReleaseRequest, _: IsConnected) -> pb.ReleaseResponse:
        leases = wire.decode_leases(request.holds)
        return pb.ReleaseResponse(held=self._call_engine(request, lambda engine: engine.release_leases(leases)))

    def renew(self, request: pb.RenewRequest, _: IsConnected) -> pb.RenewResponse:
        leases, seconds = wire.decode_leases(request.holds), wire.get_optional(request, "lease_seconds")
        held = self._call_engine(
            request, lambda engine: engine.renew_leases(leases, clock.synchronize(engine), seconds)
        )
        return pb.RenewResponse(held=held)

    def add_results(self, request: pb.AddResultsRequest, _: IsConnected) -> pb.AddResultsResponse:
        checks.check_limit("the number of results", len(request.results), limits.BATCH)
        results = [wire.decode_external_result(each) for each in request.results]
        key = wire.get_optional(request, "import_key")
        key = None if key is None else ImportKey(key.digest, key.row_count)
        self._call_engine(request, lambda engine: engine.add_results(results, time.time(), request.request_id, key))
        return pb.AddResultsResponse()


def _compute_trials_per_page(spec: Spec) -> int:
    """Return how many unpacked `Trial` messages fit in PAGE_BYTES, from an upper bound on the size of one."""
    trial_bytes = 72
    for name, parameter in spec.space.items():
        values = parameter.values if isinstance(parameter, Choice) else ()
        trial_bytes += 24 + len(name.encode()) + max((encode_value(value).ByteSize() for value in values), default=0)
    return PAGE_BYTES // trial_bytes
