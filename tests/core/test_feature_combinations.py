"""Seeded random calls on studies that combine features. An engine that is reloaded after every call must match."""

import collections
import random

import pytest

from loglip import Choice, Float, Int, Measurement
from loglip.remote import record_codec
from loglip_core.corrections import DISCARD
from loglip_core.engine import StudyEngine
from loglip_core.errors import InvalidInput
from loglip_core.serialization.checkpoint import serialize_engine
from loglip_core.serialization.delta import StoredEngine
from loglip_core.spec import Spec
from loglip_core.trial import Result

UID = "0123456789abcdef"
START = {"kind": "tree", "depth": 2, "a": 0.3, "b": 0.4}
PARAMETER_CONSTRAINTS = {
    "a + b <= 1": lambda params: params["a"] + params["b"] <= 1,
    "a + b == 0.7": lambda params: abs(params["a"] + params["b"] - 0.7) <= 1e-6,
    "a * depth <= 2": lambda params: params["a"] * params.get("depth", 0) <= 2,
}
OUTCOME_CONSTRAINTS = ["memory <= 0.6", "cost <= 5", "error <= 12", "memory <= 1.5 * start.memory"]


def create_space(rng, has_added_parameter=False):
    space = {
        "kind": Choice(rng.choice([["tree", "linear"], ["tree", "linear", None], [None, "tree"], ["tree"]])),
        "depth": Int(1, rng.choice([4, 9]), when={"kind": ["tree"]}),
        "a": Float(0.1, rng.choice([0.5, 1.0]), log=rng.random() < 0.3),
        "b": Float(rng.choice([0, 0, 0.2, 0.45]), 1),
    }
    return space | ({"added": Float(0, 2)} if has_added_parameter else {})


def sample_updatable_options(rng):
    return {
        "parameter_constraints": rng.sample(list(PARAMETER_CONSTRAINTS), rng.choice([0, 0, 1, 2])),
        "outcome_constraints": rng.sample(OUTCOME_CONSTRAINTS, rng.choice([0, 0, 1, 2])),
        "max_exploration": rng.choice([None, None, 0.5]),
        "max_loss": rng.choice([None, None, 0.5]),
    }


def create_spec(rng):
    while True:
        try:
            return Spec.from_arguments(
                create_space(rng),
                objectives={"error": "minimize"} | rng.choice([{}, {}, {"cost": "minimize"}]),
                start=rng.choice([None, START, START]),
                budget=rng.choice([None, 12, 40]),
                max_step=rng.choice([None, 10]),
                log=rng.random() < 0.7,
                **sample_updatable_options(rng),
            )
        except InvalidInput:
            continue


def sample_outputs(rng, params):
    error = 10 + (params["a"] - 0.4) ** 2 + params["b"] + rng.gauss(0, 0.01)
    error = Measurement(error, 0.01) if rng.random() < 0.1 else error
    return {"error": error, "cost": params.get("depth", 1) - params["b"], "memory": params["a"] + rng.gauss(0, 0.01)}


class MemoryStore:
    """Commits each call's delta as a store does, and loads a new engine for the next call."""

    def __init__(self, spec):
        engine = StoredEngine(spec, UID)
        self._spec_frame, self._state_frame, self.records = engine.serialize_spec(), engine.take_delta().state, []

    def run_call(self, call):
        engine = StoredEngine.from_frames([self._spec_frame, self._state_frame])
        names = list(engine.spec.space)
        output = call(engine, [record_codec.decode_record(record_codec.encode_record(r), names) for r in self.records])
        if delta := engine.take_delta():
            assert not delta.pages
            self._spec_frame, self._state_frame = delta.spec or self._spec_frame, delta.state
            self.records += delta.records
            for record in delta.replacements:
                self.records[[each.number for each in self.records].index(record.number)] = record
        return output


class RandomClient:
    def __init__(self, seed):
        self.rng, self.now = random.Random(seed), 0.0
        spec = create_spec(self.rng)
        self.engine, self.store = StudyEngine(spec, UID), MemoryStore(spec)
        self.open_trials = {}

    def run_call(self, call):
        output = call(self.engine, None)
        assert self.store.run_call(call) == output
        return output

    def check_configuration(self, params):
        self.engine.spec.space.encode_params(params)
        assert ("depth" in params) == (params["kind"] == "tree")
        assert all(PARAMETER_CONSTRAINTS[text](params) for text in self.engine.spec.parameter_constraints)

    def ask_trials(self):
        count = self.rng.randint(1, 4)
        for trial in self.run_call(lambda engine, _: engine.exchange([], count, self.now)[1]):
            self.check_configuration(trial.params)
            self.open_trials[trial.id] = trial

    def tell_results(self):
        for trial in [trial for trial in self.open_trials.values() if self.rng.random() < 0.7]:
            edited = {**self.engine.spec.space.fill_params(trial.params, {}), "b": 1.1}
            is_edited = self.rng.random() < 0.1 and edited["kind"] == "tree"
            outputs = sample_outputs(self.rng, trial.params)
            for step in range(1, 10, 2) if self.engine.spec.max_step else ():
                if self.run_call(
                    lambda engine, _, t=trial, s=step, o=outputs: engine.report_step(t.id, s, o, self.now)
                ):
                    break
            else:
                self.tell_result(trial, outputs, edited if is_edited else None)
            del self.open_trials[trial.id]

    def tell_result(self, trial, outputs, params):
        if self.rng.random() < 0.1:
            result = Result(trial.id, None)
        else:
            issued = self.engine.tracker.find_trial(trial.id).issued
            names = issued.output_names if issued else outputs
            result = Result(trial.id, {name: outputs[name] for name in names}, params=params)
        is_accepted = self.run_call(lambda engine, _: engine.exchange([result, result], 0, self.now)[0])
        assert is_accepted == [True, False] or (result.reward is None and is_accepted == [False, False])

    def release_trial(self):
        self.now += self.rng.choice([0, 1e6])  # Expires every lease.
        leases = [(trial_id, "") for trial_id in self.open_trials][:1]
        self.run_call(lambda engine, _: engine.release_leases(leases))

    def add_result(self):
        params = {**START, "a": self.rng.uniform(0.05, 1.1)} | (
            {"added": 1} if "added" in self.engine.spec.space else {}
        )
        configurations = [params | {"b": self.rng.random()} for _ in range(self.rng.choice([1, 1, 40]))]
        results = [(each, sample_outputs(self.rng, each)) for each in configurations]
        self.run_call(lambda engine, _: engine.add_results(results, self.now))

    def correct_result(self):
        if numbers := [record.number for record in self.engine.log if record.number is not None]:
            number, value = self.rng.choice(numbers), self.rng.choice([None, DISCARD, sample_outputs(self.rng, START)])
            self.run_call(lambda engine, log: engine.correct_result(number, value, log, self.now))
            self.open_trials = {key: trial for key, trial in self.open_trials.items() if trial.number != number}

    def update_spec(self):
        was_added = "added" in self.engine.spec.space
        is_added = was_added or self.rng.random() < 0.3
        options = sample_updatable_options(self.rng) | {"space": create_space(self.rng, is_added)}
        changes = dict(self.rng.sample(list(options.items()), 2))
        if "space" in changes and is_added and not was_added:
            changes["previous_values"] = {"added": self.rng.choice([1.0, 3.0])}
        checkpoint = serialize_engine(self.engine)
        try:
            self.run_call(lambda engine, log: engine.update_spec(changes, log))
        except InvalidInput:
            assert serialize_engine(self.engine) == checkpoint

    def check_front(self):
        for estimate in self.run_call(lambda engine, _: engine.get_pareto_front()):
            self.check_configuration(estimate.params)
            assert estimate.low <= estimate.mean <= estimate.high

    def check_state(self):
        engine, status = self.engine, self.engine.get_status()
        self.run_call(lambda engine, _: serialize_engine(engine))
        assert self.store.records == engine.log
        if engine.spec.log:
            counts = collections.Counter("added" if each.number is None else each.state for each in engine.log)
            states = "completed", "failed", "pruned", "discarded", "added"
            assert [counts[state] for state in states] == [getattr(status, state) for state in states]

    def run_random_call(self):
        calls = [self.ask_trials] * 4 + [self.tell_results] * 4 + [self.update_spec] * 2
        self.now += 1
        self.rng.choice([*calls, self.release_trial, self.add_result, self.correct_result, self.check_front])()


@pytest.mark.parametrize("seed", [6, 10, 22])
def test_reloaded_engine_matches_after_random_calls(seed):
    client = RandomClient(seed)
    for _ in range(30):
        client.run_random_call()
        client.check_state()
