"""Each operation on one study as a sequence of service calls, shared by the blocking and the asyncio client.

A transport may resend any request whose response was lost, so every request here is idempotent.
"""

import math
import os
import time
from collections.abc import Mapping, Sequence
from typing import Any

from loglip.backend import ExchangeResult
from loglip.remote import packing, record_codec, spec_changes, wire
from loglip.remote.transport import Transport
from loglip.remote.worker_interface import WorkerInterface
from loglip.v1 import service_pb2 as pb
from loglip_core import checks, inputs, limits
from loglip_core.errors import BadCheckpoint, Infeasible, InvalidInput, NotFound
from loglip_core.space import Params
from loglip_core.space.values import validate_value
from loglip_core.spec import Spec, SpecChanges
from loglip_core.trial import (
    Estimate,
    ExternalResult,
    ImportKey,
    LeaseKey,
    Outputs,
    PendingInfo,
    Record,
    Result,
    Reward,
    Status,
)


class StudyHandle:
    """One study of a service. Its `uid` makes calls fail if the study is deleted and recreated.

    `declared_spec` is the spec that the caller created or joined the study with, if it gave one.
    """

    def __init__(
        self, transport: Transport, name: str, uid: str, spec: Spec, revision: int, declared_spec: Spec | None
    ) -> None:
        self.transport, self.name, self.uid = transport, name, uid
        self._latest = spec, revision  # One attribute, so that other threads see a matching pair.
        self._worker = WorkerInterface(declared_spec)

    @property
    def spec(self) -> Spec:
        return self._latest[0]

    @property
    def revision(self) -> int:
        return self._latest[1]

    async def _call(self, method: str, **fields: object) -> Any:
        return await self.transport.call(method, wire.get_request_type(method)(study=self.name, uid=self.uid, **fields))

    async def _query(self, method: str, **fields: object) -> Any:
        """Call a method whose response has a `revision`, and update `spec` to it."""
        response = await self._call(method, **fields)
        if response.revision != self.revision:
            await self._refresh_spec()
        return response

    async def _refresh_spec(self) -> None:
        request = pb.GetStudyRequest(study=self.name, contract_version=wire.CONTRACT_VERSION)
        response = await self.transport.call("GetStudy", request)
        if response.uid != self.uid:
            raise NotFound(f"study {self.name!r} was deleted, and another now has its name")
        self._latest = Spec.decode(response.spec), response.revision

    async def exchange(
        self, results: Sequence[Result], count: int = 0, lease: float | None = None, timeout: float | None = None
    ) -> ExchangeResult:
        request_id = generate_request_id() if count else ""
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        # The first call does not wait for a trial: if the server stopped during the wait, the receipts would be lost.
        request = pb.ExchangeRequest(
            study=self.name,
            uid=self.uid,
            request_id=request_id,
            lease_seconds=inputs.validate_lease(lease),
            wait_seconds=0,
            packed=True,
        )
        count = inputs.validate_count(count)
        accepted: list[bool] = []
        if results and not packing.pack_rewards(results := inputs.validate_results(results), request):
            request.results.extend(map(self._encode_result, results))
        while True:
            spec, revision = self._latest
            mismatches = self._worker.find_mismatches(spec) if count and revision else None
            request.revision, request.count = revision, 0 if mismatches else count
            response = await self.transport.call("Exchange", request)
            if results and not accepted:
                accepted = [receipt == pb.RECEIPT_ACCEPTED for receipt in response.receipts[:]]
            if is_outdated := response.revision != revision:  # The server has then issued no trial.
                await self._refresh_spec()
            if not count or response.finished:
                return ExchangeResult(accepted, [], response.finished)
            if not is_outdated:
                if mismatches:
                    raise InvalidInput(self._describe_mismatches(mismatches, bool(results)))
                self._worker.adopt_if_undeclared(spec)
                trials = packing.unpack_trials(response.packed_trials, spec.space, request_id)
                if trials or (remaining_seconds := deadline - time.monotonic()) <= 0:
                    return ExchangeResult(accepted, trials, False)
                request.wait_seconds = min(remaining_seconds, wire.MAX_WAIT_SECONDS)
            del request.results[:], request.trial_ids[:], request.rewards[:]

    def _describe_mismatches(self, mismatches: Sequence[str], has_results: bool) -> str:
        return (
            f"study {self.name!r} was updated, and this worker was written for an earlier spec: "
            f"{', '.join(mismatches)}; restart the worker with the current spec"
            + ("; the results in this call were stored" if has_results else "")
        )

    def _encode_result(self, result: Result) -> pb.Result:
        self._worker.record_outputs(result)
        return wire.encode_result(result, None if result.params is None else self._normalize_params(result.params))

    def _normalize_params(self, params: Mapping[str, object]) -> Params:
        """Return `params` as built-in values. Only the server rejects them if they can be sent: `spec` may be stale."""
        has_known_names = type(params) is dict and params and set(self.spec.space) >= params.keys()
        if has_known_names and all(map(_is_plain, params.values())):
            return dict(params)  # Validating is most of the cost of adding a result, and the server does it anyway.
        try:
            return inputs.validate_configuration(self.spec, params)[1]
        except InvalidInput as error:
            try:
                checks.require(isinstance(params, Mapping) and params, "")
                return {
                    checks.validate_name("", name): validate_value(value, (tuple, list))
                    for name, value in params.items()
                }
            except InvalidInput:
                raise error from None

    async def report_step(self, trial_id: str, step: int, value: Reward | Outputs) -> bool:
        step, fields = (
            inputs.validate_step(step, self.spec.max_step),
            wire.encode_reward(inputs.validate_reward_or_outputs(value)),
        )
        values = {"value": fields.get("reward"), "outputs": fields.get("outputs")}
        return bool((await self._call("ReportStep", trial_id=trial_id, step=step, **values)).should_stop)

    async def correct_result(self, trial: str | int, reward: Reward | Outputs | None) -> None:
        fields = {"failed": True} if reward is None else wire.encode_reward(inputs.validate_reward_or_outputs(reward))
        await self._replace_result(trial, fields)

    async def discard_result(self, trial: str | int) -> None:
        await self._replace_result(trial, {"discard": True})

    async def _replace_result(self, trial: str | int, fields: dict[str, Any]) -> None:
        key = {"trial_id" if isinstance(trial, str) else "trial_number": trial}
        await self._call("CorrectResult", request_id=generate_request_id(), **key, **fields)

    async def update_spec(self, changes: SpecChanges) -> None:
        response = await self._call(
            "UpdateSpec", request_id=generate_request_id(), **spec_changes.encode_changes(changes)
        )
        spec = Spec.decode(response.spec)
        self._worker.apply_changes(changes, spec)
        self._latest = spec, response.revision

    async def release_leases(self, leases: Sequence[LeaseKey]) -> list[bool]:
        return list((await self._call("Release", holds=wire.encode_leases(leases))).held)

    async def renew_leases(self, leases: Sequence[LeaseKey], lease_seconds: float | None) -> list[bool]:
        holds, lease_seconds = wire.encode_leases(leases), inputs.validate_lease(lease_seconds)
        return list((await self._call("Renew", holds=holds, lease_seconds=lease_seconds)).held)

    async def add_results(
        self, results: Sequence[ExternalResult], import_key: ImportKey | None = None, request_id: str = ""
    ) -> None:
        messages = []
        for position, (params, reward) in enumerate(results, 1):
            with checks.add_error_context(f"earlier result {position}"):
                values = None if reward is None else inputs.validate_reward_or_outputs(reward)
                messages.append(wire.encode_external_result(self._normalize_params(params), values))
        key_fields = import_key and inputs.validate_import_key(import_key)._asdict()
        request_id = inputs.validate_request_id(request_id) or generate_request_id()
        await self._call("AddResults", results=messages, request_id=request_id, import_key=key_fields)

    async def list_imports(self) -> list[ImportKey]:
        return [ImportKey(key.digest, key.row_count) for key in (await self._call("ListImports")).import_keys]

    async def extend_budget(self, increment: int) -> None:
        await self._call("ExtendStudy", increment=increment, request_id=generate_request_id())

    async def raise_budget_to(self, budget: int) -> None:
        await self._call("ExtendStudy", budget=budget)

    async def get_recommendation(self) -> Estimate | None:
        response = await self._query("GetBest", return_closest=True)
        if response.HasField("closest"):
            raise Infeasible(response.violation, wire.decode_estimate(response.closest, self.spec))
        return wire.decode_estimate(response.best, self.spec) if response.HasField("best") else None

    async def get_pareto_front(self) -> list[Estimate]:
        return [wire.decode_estimate(each, self.spec) for each in (await self._query("GetParetoFront")).estimates]

    async def estimate_remaining_gain(self) -> float | None:
        response = await self._call("EstimateRemainingGain")
        return response.remaining_gain if response.HasField("remaining_gain") else None

    async def predict(self, params: Mapping[str, object]) -> Estimate | None:
        response = await self._query("Predict", params=wire.encode_params(self._normalize_params(params)))
        return wire.decode_estimate(response.prediction, self.spec) if response.HasField("prediction") else None

    async def get_status(self) -> Status:
        return wire.decode_status(await self._query("GetStatus"))

    async def list_pending_trials(self) -> list[PendingInfo]:
        pages = [await self._query("ListPendingTrials")]
        while pages[-1].next_number:
            pages.append(await self._query("ListPendingTrials", min_number=pages[-1].next_number))
        return [wire.decode_pending_trial(each, self.spec.space) for page in pages for each in page.trials]

    async def get_checkpoint(self) -> bytes:
        return bytes((await self._call("GetCheckpoint")).checkpoint)

    async def list_records(self, offset: int) -> list[Record]:
        """Return one page of the log, which is empty at the end."""
        return self._decode_records(await self._query("ListRecords", offset=offset))

    async def count_records(self) -> int:
        return int((await self._call("ListRecords", offset=2 * limits.BUDGET)).log_length)

    async def read_records(self, indices: Sequence[int]) -> list[Record]:
        """Return the records at `indices`, in that order. An index past the end of the log is skipped."""
        records: list[Record] = []
        remaining = list(indices)
        while page := remaining[: wire.PAGE_SIZE]:
            response = await self._query("ListRecords", indices=page)
            records += self._decode_records(response)
            remaining = [index for index in remaining if index < response.log_length][len(response.records) :]
            if not response.records and min(page) < response.log_length:
                raise BadCheckpoint(f"the log of study {self.name!r} lacks record {min(page):,} in the store")
        return records

    def _decode_records(self, response: pb.ListRecordsResponse) -> list[Record]:
        names = list(self.spec.space)
        return [record_codec.decode_record(record, names) for record in response.records]


def _is_plain(value: object) -> bool:
    """Return whether a `Value` message can hold `value` as it is."""
    if type(value) is str:
        return value.isascii() and len(value) <= limits.CHOICE_LENGTH
    return type(value) is float or (type(value) is int and abs(value) < 2**63)


def generate_request_id() -> str:
    return os.urandom(12).hex()
