"""The blocking client: `connect`, `Client`, and the backend that puts a remote study behind `Study`."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Self, Unpack

from loglip.backend import ExchangeResult
from loglip.remote import operations
from loglip.remote.addresses import DEFAULT_ADDRESS
from loglip.remote.options import ConnectionConfig, ConnectOptions
from loglip.remote.study_handle import StudyHandle
from loglip.remote.transport import Transport, run_blocking
from loglip.study import Study
from loglip_core.space import Parameter
from loglip_core.spec import Spec, SpecChanges, SpecOptions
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
    Summary,
)


def connect(address: str | Sequence[str] = DEFAULT_ADDRESS, **options: Unpack[ConnectOptions]) -> "Client":
    """Return a client of the server at host:port. It connects on its first call.

    Several addresses, in a list or joined by commas, are replicas: the next is tried when one does not respond.
    Any address but loopback uses TLS. An option that is not given is read from its environment variable.

    Args:
        patience: The retry timeout: seconds of outage after which a call raises `Unavailable`. 300 by default.
            LOGLIP_PATIENCE.
        token: The server's bearer token. LOGLIP_TOKEN.
        token_file: A file that contains the token. LOGLIP_TOKEN_FILE.
        ca: A PEM file of the authorities that may sign the server's certificate, if not the public ones. LOGLIP_CA.
        cert: A PEM file of this client's certificate, for mutual TLS. LOGLIP_CLIENT_CERT.
        key: A PEM file of its private key. LOGLIP_CLIENT_KEY.
        insecure: Use no TLS, even beyond loopback, where a token is then rejected. LOGLIP_INSECURE.
    """
    from loglip.remote.grpc_transport import GrpcTransport  # grpc is slow to import, and only remote studies need it.

    return Client(GrpcTransport(ConnectionConfig.from_options(address, options)))


class Client:
    """The studies of one server or store. It is thread-safe, and it and its studies can be pickled."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        run_blocking(self._transport.close())

    def create_study(self, name: str, space: Mapping[str, Parameter], **options: Unpack[SpecOptions]) -> Study:
        """Create a study, with the arguments of `Study`, or join one that has or once had the same arguments."""
        spec = Spec.from_arguments(space, **options)
        return _build_study(run_blocking(operations.create_study(self._transport, name, spec)))

    def study(self, name: str) -> Study:
        """Return the study of this name, or raise `NotFound`."""
        return _build_study(run_blocking(operations.get_study(self._transport, name)))

    def restore(self, name: str, data: bytes) -> Study:
        """Resume from a checkpoint, under an unused name."""
        return _build_study(run_blocking(operations.restore_study(self._transport, name, data)))

    def studies(self) -> list[str]:
        """Return the sorted names of the studies."""
        return run_blocking(operations.list_names(self._transport))

    def summaries(self) -> list[Summary]:
        """Return each study's name and status, sorted by name. This is much faster than opening each study."""
        return run_blocking(operations.list_summaries(self._transport))

    def delete(self, name: str) -> None:
        """Permanently delete a study and its log."""
        run_blocking(operations.delete_study(self._transport, name))


def _build_study(handle: StudyHandle) -> Study:
    return Study.from_backend(RemoteBackend(handle))


class RemoteBackend:
    """The `Backend` of a study behind a blocking transport."""

    def __init__(self, handle: StudyHandle) -> None:
        self._handle = handle

    @property
    def spec(self) -> Spec:
        return self._handle.spec

    @property
    def revision(self) -> int:
        return self._handle.revision

    def exchange(
        self, results: Sequence[Result], count: int, lease: float | None, timeout: float | None
    ) -> ExchangeResult:
        return run_blocking(self._handle.exchange(results, count, lease, timeout))

    def release(self, leases: Sequence[LeaseKey]) -> list[bool]:
        return run_blocking(self._handle.release_leases(leases))

    def renew(self, leases: Sequence[LeaseKey], lease_seconds: float | None) -> list[bool]:
        return run_blocking(self._handle.renew_leases(leases, lease_seconds))

    def report_step(self, trial_id: str, step: int, value: Reward | Outputs) -> bool:
        return run_blocking(self._handle.report_step(trial_id, step, value))

    def correct(self, trial: str | int, reward: Reward | Outputs | None) -> None:
        run_blocking(self._handle.correct_result(trial, reward))

    def discard(self, trial: str | int) -> None:
        run_blocking(self._handle.discard_result(trial))

    def update_spec(self, changes: SpecChanges) -> None:
        run_blocking(self._handle.update_spec(changes))

    def add(self, results: Sequence[ExternalResult], import_key: ImportKey | None = None, request_id: str = "") -> None:
        run_blocking(self._handle.add_results(results, import_key, request_id))

    def list_imports(self) -> list[ImportKey]:
        return run_blocking(self._handle.list_imports())

    def extend(self, increment: int) -> None:
        run_blocking(self._handle.extend_budget(increment))

    def raise_budget_to(self, budget: int) -> None:
        run_blocking(self._handle.raise_budget_to(budget))

    def best(self) -> Estimate | None:
        return run_blocking(self._handle.get_recommendation())

    def get_pareto_front(self) -> list[Estimate]:
        return run_blocking(self._handle.get_pareto_front())

    def estimate_remaining_gain(self) -> float | None:
        return run_blocking(self._handle.estimate_remaining_gain())

    def list_pending_trials(self) -> list[PendingInfo]:
        return run_blocking(self._handle.list_pending_trials())

    def predict(self, params: Mapping[str, object]) -> Estimate | None:
        return run_blocking(self._handle.predict(params))

    def status(self) -> Status:
        return run_blocking(self._handle.get_status())

    def checkpoint(self) -> bytes:
        return run_blocking(self._handle.get_checkpoint())

    def count_records(self) -> int:
        return run_blocking(self._handle.count_records())

    def read_log(self, indices: Sequence[int]) -> list[Record]:
        """Return the records at `indices`, in that order. An index past the end of the log is skipped."""
        return run_blocking(self._handle.read_records(indices))

    def log(self) -> Iterator[Record]:
        offset = 0
        while page := run_blocking(self._handle.list_records(offset)):
            offset += len(page)
            yield from page
