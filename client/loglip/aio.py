"""The asyncio client. Each method is the awaitable form of the `loglip.Client` or `loglip.Study` method of its name."""

from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from typing import Self, Unpack

from loglip import arguments
from loglip.buffered.aio import BufferedStudy
from loglip.remote import operations
from loglip.remote.addresses import DEFAULT_ADDRESS
from loglip.remote.aio_transport import AsyncGrpcTransport
from loglip.remote.options import ConnectionConfig, ConnectOptions
from loglip.remote.study_handle import StudyHandle
from loglip_core.errors import Finished
from loglip_core.space import Parameter
from loglip_core.spec import Spec, SpecChanges, SpecOptions
from loglip_core.trial import Estimate, ExternalResult, Outputs, Record, Reward, Status, Summary, Trial

__all__ = ["BufferedStudy", "Client", "Study", "connect"]


def connect(address: str | Sequence[str] = DEFAULT_ADDRESS, **options: Unpack[ConnectOptions]) -> "Client":
    """See `loglip.connect`. Use the client from one event loop at a time."""
    return Client(AsyncGrpcTransport(ConnectionConfig.from_options(address, options)))


class Client:
    def __init__(self, transport: AsyncGrpcTransport) -> None:
        self._transport = transport

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._transport.close()

    async def create_study(self, name: str, space: Mapping[str, Parameter], **options: Unpack[SpecOptions]) -> "Study":
        return Study(await operations.create_study(self._transport, name, Spec.from_arguments(space, **options)))

    async def study(self, name: str) -> "Study":
        return Study(await operations.get_study(self._transport, name))

    async def restore(self, name: str, data: bytes) -> "Study":
        return Study(await operations.restore_study(self._transport, name, data))

    async def studies(self) -> list[str]:
        return await operations.list_names(self._transport)

    async def summaries(self) -> list[Summary]:
        return await operations.list_summaries(self._transport)

    async def delete(self, name: str) -> None:
        await operations.delete_study(self._transport, name)


class Study:
    """A study on a server. Any number of tasks may share it."""

    def __init__(self, handle: StudyHandle) -> None:
        self._handle = handle

    @property
    def spec(self) -> Spec:
        return self._handle.spec

    async def __aiter__(self) -> AsyncIterator[Trial]:
        while True:
            try:
                trial = await self.ask()
            except Finished:
                return
            yield trial

    async def ask(self, *, lease: float | None = None, timeout: float | None = None) -> Trial:
        return (await self.ask_batch(1, lease=lease, timeout=timeout))[0]

    async def ask_batch(self, n: int, *, lease: float | None = None, timeout: float | None = None) -> list[Trial]:
        count, timeout = arguments.validate_count(n, 1), arguments.validate_timeout(timeout)
        return (await self._handle.exchange((), count, lease, timeout)).require_trials()

    async def tell(
        self,
        trial: Trial | str,
        reward: Reward | Outputs,
        metrics: Outputs | None = None,
        *,
        params: Mapping[str, object] | None = None,
    ) -> bool:
        return (await self._handle.exchange([arguments.build_result(trial, reward, metrics, params)])).accepted[0]

    async def tell_batch(self, pairs: Iterable[tuple[Trial | str, Reward | Outputs]]) -> list[bool]:
        return (await self._handle.exchange(arguments.build_results(pairs))).accepted

    async def fail(self, trial: Trial | str, reason: str = "") -> bool:
        return (await self._handle.exchange([arguments.build_failure(trial, reason)])).accepted[0]

    async def exchange(
        self,
        pairs: Iterable[tuple[Trial | str, Reward | Outputs]],
        n: int = 1,
        *,
        lease: float | None = None,
        timeout: float | None = None,
    ) -> list[Trial]:
        count, timeout = arguments.validate_count(n, 0), arguments.validate_timeout(timeout)
        return (await self._handle.exchange(arguments.build_results(pairs), count, lease, timeout)).trials

    async def report_step(self, trial: Trial | str, step: int, value: Reward | Outputs) -> bool:
        return await self._handle.report_step(arguments.get_trial_id(trial), step, value)

    async def correct(self, trial: Trial | str | int, reward: Reward | Outputs | None) -> None:
        await self._handle.correct_result(arguments.get_trial_key(trial), reward)

    async def discard(self, trial: Trial | str | int) -> None:
        await self._handle.discard_result(arguments.get_trial_key(trial))

    async def update_spec(self, **changes: Unpack[SpecChanges]) -> None:
        await self._handle.update_spec(changes)

    async def release(self, trial: Trial | str) -> bool:
        return (await self._handle.release_leases([arguments.get_lease_key(trial)]))[0]

    async def renew(self, trial: Trial | str, lease: float | None = None) -> bool:
        return (await self._handle.renew_leases([arguments.get_lease_key(trial)], lease))[0]

    async def add(self, results: Iterable[ExternalResult]) -> None:
        for batch in arguments.split_external_results(self.spec, results):
            await self._handle.add_results(batch)

    async def extend(self, n: int) -> None:
        await self._handle.extend_budget(arguments.validate_increment(n))

    async def best(self) -> Estimate | None:
        return await self._handle.get_recommendation()

    async def get_pareto_front(self) -> list[Estimate]:
        return await self._handle.get_pareto_front()

    async def get_pending_trials(self) -> list[Trial]:
        return [pending.trial for pending in await self._handle.list_pending_trials()]

    async def predict(self, params: Mapping[str, object]) -> Estimate | None:
        return await self._handle.predict(params)

    async def status(self) -> Status:
        return await self._handle.get_status()

    async def checkpoint(self) -> bytes:
        return await self._handle.get_checkpoint()

    async def log(self) -> AsyncIterator[Record]:
        offset = 0
        while page := await self._handle.list_records(offset):
            offset += len(page)
            for record in page:
                yield record
