"""After any sequence of calls, delays, clock steps, retries and restores, a local and a remote study match a model.

The remote study is served by two replicas.
"""

import contextlib
import itertools
import uuid

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import loglip
from loglip.remote.grpc_transport import GrpcTransport
from loglip.remote.options import ConnectionConfig
from loglip.remote.transport import run_blocking
from loglip_core.serialization import delta
from loglip_server import store
from loglip_server.access import AccessPolicy
from loglip_server.server import Server
from tests.service.fake_clock import FakeClock
from tests.service.model import DAY, Model
from tests.service.studies import LINE, get_log

LEASES = st.sampled_from([1.0, 10.0, None])
OFFSETS = st.integers(0, 7)  # Selects a trial, counting back from the latest one issued.
REWARDS = st.floats(-1, 1, width=16)


class DuplicatingTransport:
    """While `is_duplicating`, resends each request to the other replica, as a client does after it loses a response."""

    def __init__(self, replicas):
        self.replicas, self.is_duplicating = list(replicas), False
        self.changes = []  # The corrections and updates so far.

    async def call(self, method, request):
        first = await self.replicas[0].call(method, request)
        if method in ("CorrectResult", "UpdateSpec"):
            self.changes.append((method, request))
        if self.is_duplicating:
            second = await self.replicas[1].call(method, request)
            assert getattr(first, "packed_trials", None) == getattr(second, "packed_trials", None)
        return first


class TrialLifecycle(RuleBasedStateMachine):
    def __init__(self, clock, servers, replicas, options):
        super().__init__()
        self.clock, self.servers, self.options, self.name = clock, servers, options, uuid.uuid4().hex
        self.transport = DuplicatingTransport(replicas)
        self.client, self.ask_ids, self.issued = loglip.Client(self.transport), itertools.count(), []

    @initialize(budget=st.sampled_from([1, 2, 6, None]), max_pending=st.sampled_from([1, 3, 100]), lease=LEASES)
    def create_studies(self, budget, max_pending, lease):
        options = {"direction": "maximize", "budget": budget, "max_pending": max_pending, "log": True} | self.options
        self.model, self.is_restored = Model(budget, max_pending), False
        self.studies = loglip.Study(LINE, **options), self.client.create_study(self.name, LINE, **options)
        self.exchange([], 2, lease)

    def select_trial(self, offset):
        """Return a trial's number, the id of the ask that got it, and its copy from each study."""
        return self.issued[-1 - offset % len(self.issued)]

    def assert_both_return(self, expected, call, trials):
        assert [call(study, trial) for study, trial in zip(self.studies, trials, strict=True)] == [expected] * 2

    @rule(results=st.lists(st.tuples(OFFSETS, REWARDS), max_size=2), count=st.integers(0, 4), lease=LEASES)
    def exchange(self, results, count, lease):
        told, ask_id = [(self.select_trial(offset), reward) for offset, reward in results], next(self.ask_ids)
        for (number, _, _), _ in told:
            self.model.report_result(number, True, self.clock.elapsed)
        numbers = self.model.ask(count, self.clock.elapsed, lease, ask_id)
        local, remote = (
            study.exchange([(trials[side], reward) for (_, _, trials), reward in told], count, lease=lease, timeout=0)
            for side, study in enumerate(self.studies)
        )
        assert [trial.number for trial in local] == numbers
        assert [(each.params, each.seed) for each in local] == [(each.params, each.seed) for each in remote]
        self.issued += [(pair[0].number, ask_id, pair) for pair in zip(local, remote, strict=True)]

    @rule(seconds=st.sampled_from([1, 2, 10, DAY]), ask_count=st.integers(0, 3), lease=st.sampled_from([1.0, None]))
    def wait_and_ask(self, seconds, ask_count, lease):
        for _ in range(ask_count):
            self.clock.elapsed += seconds
            self.exchange([], 2, lease)
        self.clock.elapsed += seconds

    @rule(seconds=st.sampled_from([-DAY, -60, 60, DAY]))
    def step_wall_clock(self, seconds):
        if not self.is_restored:  # A checkpoint has no clock offset, until the restored study's first exchange.
            self.clock.offset += seconds

    @rule(offset=OFFSETS, reward=st.none() | REWARDS)
    def tell_or_fail(self, offset, reward):
        number, _, trials = self.select_trial(offset)
        expected = self.model.report_result(number, reward is not None, self.clock.elapsed)
        self.assert_both_return(
            expected, lambda study, trial: study.fail(trial) if reward is None else study.tell(trial, reward), trials
        )

    @rule(offset=OFFSETS, by_id=st.booleans())
    def release(self, offset, by_id):
        number, ask_id, trials = self.select_trial(offset)
        expected = self.model.release(number, None if by_id else ask_id)
        self.assert_both_return(expected, lambda study, trial: study.release(trial.id if by_id else trial), trials)

    @rule(offset=OFFSETS, lease=LEASES)
    def renew(self, offset, lease):
        number, ask_id, trials = self.select_trial(offset)
        expected = self.model.renew(number, ask_id, self.clock.elapsed + (lease or DAY))
        self.assert_both_return(expected, lambda study, trial: study.renew(trial, lease), trials)

    @rule(reward=st.none() | REWARDS)
    def add_and_extend(self, reward):
        self.model.added_count += 1
        self.model.budget = self.model.budget and self.model.budget + 1
        for study in self.studies:
            study.add([({"x": 0.5}, reward)])
            with contextlib.nullcontext() if self.model.budget else pytest.raises(loglip.InvalidInput):
                study.extend(1)

    @rule(evict=st.booleans(), is_duplicating=st.booleans(), fail_over=st.booleans())
    def inject_faults(self, evict, is_duplicating, fail_over):
        self.transport.is_duplicating = is_duplicating
        if fail_over:
            self.transport.replicas.reverse()
        for server in self.servers if evict else ():  # For a study, this is equivalent to a kill and a restart.
            server._service.studies.evict_idle(0)

    @rule()
    def list_pending_trials(self):
        local, remote = ([(each.number, each.params) for each in study.get_pending_trials()] for study in self.studies)
        assert local == remote
        assert [number for number, _ in local] == [
            each.number for each in self.model.find_entries("leased", "requeued")
        ]

    @rule()
    def restore(self):
        local, remote = (study.checkpoint() for study in self.studies)
        self.model.restore()
        self.transport.changes.clear()
        self.client.delete(self.name)
        self.studies, self.is_restored = (loglip.Study.restore(local), self.client.restore(self.name, remote)), True

    @invariant()
    def check_counts_and_recommendations(self):
        local, remote = self.studies
        assert local.status() == remote.status() == self.model.get_status()
        assert local.best() == remote.best()

    @invariant()
    def check_logs(self):
        local, remote = map(get_log, self.studies)
        numbers = [record.number for record in local if record.number is not None]
        assert local == remote
        assert len(numbers) == len(set(numbers))


class StudyChanges(TrialLifecycle):
    """Adds the calls that need a model."""

    @rule(offset=OFFSETS, step=st.integers(1, 4), value=REWARDS)
    def report_step(self, offset, step, value):
        number, _, trials = self.select_trial(offset)
        local, remote = (
            study.report_step(trial, step, value) for study, trial in zip(self.studies, trials, strict=True)
        )
        assert local == remote == self.model.report_step(number, local)

    @rule(offset=OFFSETS, reward=REWARDS, state=st.sampled_from(["completed", "failed", "discarded"]))
    def replace_result(self, offset, reward, state):
        number, _, trials = self.select_trial(offset)
        status = self.model.get_status()
        is_log_complete = len(get_log(self.studies[0])) == status.spent + status.added
        is_valid = is_log_complete and self.model.replace_result(number, state)
        for study, trial in zip(self.studies, trials, strict=True):
            with contextlib.nullcontext() if is_valid else pytest.raises(loglip.InvalidInput):
                study.discard(number) if state == "discarded" else study.correct(
                    trial, reward if state == "completed" else None
                )
        if is_valid:
            assert [record.state for record in self.studies[1].log() if record.number == number] == [state]

    @rule()
    def widen_range(self):
        for study in self.studies:
            study.update_spec(space={"x": loglip.Float(0, study.spec.space["x"].high + 1)})

    @precondition(lambda self: self.transport.changes)
    @rule(index=OFFSETS)
    def resend_earlier_change(self, index):
        """The local study gets no copy, so the invariants fail if this one has an effect."""
        method, request = self.transport.changes[index % len(self.transport.changes)]
        run_blocking(self.transport.replicas[0].call(method, request))

    @invariant()
    def check_specs(self):
        local, remote = self.studies
        assert (local.get_pareto_front(), local.spec) == (remote.get_pareto_front(), remote.spec)


@pytest.mark.parametrize(
    ("machine", "options", "example_count"),
    [
        (TrialLifecycle, {"algorithm": "logli"}, 8),
        pytest.param(TrialLifecycle, {"algorithm": "logli"}, 40, marks=pytest.mark.external),
        pytest.param(StudyChanges, {"max_step": 4}, 20, marks=pytest.mark.external),
    ],
)
def test_every_call_matches_the_model(tmp_path, monkeypatch, machine, options, example_count):
    clock, servers, replicas = FakeClock(monkeypatch), [], []
    monkeypatch.setattr(delta, "PAGE_SIZE", 2)  # A few trials then fill several pages.
    test_settings = settings(
        max_examples=example_count,
        stateful_step_count=30,
        derandomize=True,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    with contextlib.ExitStack() as stack:
        for _ in range(2):
            opened_store = stack.enter_context(contextlib.closing(store.connect(str(tmp_path / "s.db"))))
            servers.append(Server(opened_store, "127.0.0.1:0", AccessPolicy()))
            servers[-1].start()
            stack.callback(servers[-1].stop)
            replicas.append(GrpcTransport(ConnectionConfig.from_options(servers[-1].address, {})))
            stack.enter_context(loglip.Client(replicas[-1]))
        run_state_machine_as_test(lambda: machine(clock, servers, replicas, options), settings=test_settings)
