"""Implements the RPCs that change nothing, `wire.READ_ONLY_METHODS`. `Service` adds the others."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

from google.protobuf.message import DecodeError

from loglip.remote import wire
from loglip.v1 import service_pb2 as pb
from loglip_core import checks, limits
from loglip_core.engine import StudyEngine
from loglip_core.errors import BadCheckpoint, Infeasible, NotFound
from loglip_core.serialization.checkpoint import read_status, serialize_engine
from loglip_core.serialization.migrations import decode_checkpoint
from loglip_server import contract_versions
from loglip_server.store import Store
from loglip_server.study_cache import StudyCache

T = TypeVar("T")
IsConnected: TypeAlias = Callable[[], bool]  # Returns False once the caller has disconnected.

PAGE_BYTES = 3_000_000  # Plus one record, this is under the 4 MiB that gRPC clients accept by default.


class ReadService:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.studies = StudyCache(store)

    def _call_engine(self, request: Any, call: Callable[[StudyEngine], T]) -> T:
        return self.studies[request.study].run(getattr(request, "uid", ""), call)

    def _query_engine(self, request: Any, call: Callable[[StudyEngine], T]) -> tuple[T, int]:
        """Return the result of `call`, and the revision of the spec."""
        return self._call_engine(request, lambda engine: (call(engine), engine.revision))

    def get_study(self, request: pb.GetStudyRequest, _: IsConnected) -> pb.GetStudyResponse:
        spec, fields = self._call_engine(request, lambda engine: (engine.spec, describe_study(engine)))
        if request.contract_version < 2:
            contract_versions.require_version1_spec(request.study, spec)
        return pb.GetStudyResponse(**fields)

    def list_studies(self, request: pb.ListStudiesRequest, _: IsConnected) -> pb.ListStudiesResponse:
        page_token = request.page_token and checks.validate_name("the page token", request.page_token)
        names = self._store.list_names(page_token, wire.PAGE_SIZE)
        has_more = len(names) == wire.PAGE_SIZE
        if not request.summarize:
            return pb.ListStudiesResponse(studies=names, next_page_token=names[-1] if has_more else "")
        response, byte_count = pb.ListStudiesResponse(), 0
        for name in names:
            if stored := self._store.load_study(name):  # Bypasses the cache, so no engine is built or evicted.
                response.studies.append(name)
                response.summaries.append(_build_summary(name, stored.parts))
                byte_count += sum(map(len, filter(None, stored.parts)))  # A corrupt store may lack a part.
            if byte_count > limits.CHECKPOINT_BYTES or (has_more and name == names[-1]):
                response.next_page_token = name
                break
        return response

    def list_imports(self, request: pb.ListImportsRequest, _: IsConnected) -> pb.ListImportsResponse:
        keys = self._call_engine(request, lambda engine: engine.import_keys)
        return pb.ListImportsResponse(import_keys=[pb.ImportKey(**key._asdict()) for key in keys])

    def get_best(self, request: pb.GetBestRequest, _: IsConnected) -> pb.GetBestResponse:
        def get_response(engine: StudyEngine) -> pb.GetBestResponse:
            try:
                fields: dict[str, Any] = {"best": wire.encode_estimate(engine.get_recommendation())}
            except Infeasible as error:
                if not request.return_closest:
                    raise
                fields = {"closest": wire.encode_estimate(error.closest), "violation": str(error)}
            return pb.GetBestResponse(**fields, revision=engine.revision)

        return self._call_engine(request, get_response)

    def get_pareto_front(self, request: pb.GetParetoFrontRequest, _: IsConnected) -> pb.GetParetoFrontResponse:
        front, revision = self._query_engine(request, StudyEngine.get_pareto_front)
        return pb.GetParetoFrontResponse(estimates=filter(None, map(wire.encode_estimate, front)), revision=revision)

    def estimate_remaining_gain(
        self, request: pb.EstimateRemainingGainRequest, _: IsConnected
    ) -> pb.EstimateRemainingGainResponse:
        gain = self._call_engine(request, StudyEngine.estimate_remaining_gain)
        return pb.EstimateRemainingGainResponse(remaining_gain=gain)

    def predict(self, request: pb.PredictRequest, _: IsConnected) -> pb.PredictResponse:
        from loglip_core.snapshot import predict_reward  # Imported on use, to keep start-up quick.

        params = wire.decode_params(request.params)
        prediction, revision = self._query_engine(request, lambda engine: predict_reward(engine, params))
        return pb.PredictResponse(prediction=wire.encode_estimate(prediction), revision=revision)

    def get_status(self, request: pb.GetStatusRequest, _: IsConnected) -> pb.GetStatusResponse:
        return wire.encode_status(*self._query_engine(request, StudyEngine.get_status))

    def list_pending_trials(self, request: pb.ListPendingTrialsRequest, _: IsConnected) -> pb.ListPendingTrialsResponse:
        trials, revision = self._query_engine(
            request, lambda engine: engine.list_pending_trials(request.min_number, wire.PAGE_SIZE + 1)
        )
        response, byte_count = pb.ListPendingTrialsResponse(revision=revision), 0
        for pending in trials:
            if byte_count > PAGE_BYTES or len(response.trials) == wire.PAGE_SIZE:
                response.next_number = pending.trial.number
                break
            response.trials.append(message := wire.encode_pending_trial(pending))
            byte_count += message.ByteSize()
        return response

    def get_checkpoint(self, request: pb.GetCheckpointRequest, _: IsConnected) -> pb.GetCheckpointResponse:
        return pb.GetCheckpointResponse(checkpoint=self._call_engine(request, serialize_engine))

    def list_records(self, request: pb.ListRecordsRequest, _: IsConnected) -> pb.ListRecordsResponse:
        offset = checks.validate_int("the offset", request.offset, 0, 2 * limits.BUDGET)
        checks.check_limit("the number of indices", len(request.indices), wire.PAGE_SIZE)
        uid, revision = self._query_engine(request, lambda engine: engine.uid)
        if (version := self._store.load_version(request.study, uid)) is None:
            raise NotFound(f"study {request.study!r} was deleted")
        if request.indices:
            indices = [index for index in request.indices if index < version.log_length]
            records = self._store.read_records_at(version.study_id, indices)
        else:
            stop = min(offset + wire.PAGE_SIZE, version.log_length)
            records = self._store.read_records(version.study_id, offset, stop)
        response, byte_count = pb.ListRecordsResponse(revision=revision, log_length=version.log_length), 0
        for record in records:
            try:
                response.records.add().MergeFromString(record)
            except DecodeError:
                raise BadCheckpoint(f"the log of study {request.study!r} is corrupt in the store") from None
            if (byte_count := byte_count + len(record)) > PAGE_BYTES:
                break
        return response


def describe_study(engine: StudyEngine) -> dict[str, Any]:
    return {"uid": engine.uid, "spec": engine.spec.encode(), "revision": engine.revision}


def _build_summary(name: str, frames: Sequence[bytes]) -> pb.StudySummary:
    try:
        checkpoint = decode_checkpoint(frames)
        status = wire.encode_status(read_status(checkpoint), checkpoint.history.revision)
    except BadCheckpoint as error:
        return pb.StudySummary(study=name, error=f"it cannot be read from the store: {error}")
    spec = checkpoint.spec
    direction = spec.objectives[0].direction if spec.objectives else spec.direction
    return pb.StudySummary(study=name, direction=direction, algorithm=spec.algorithm, status=status)
