"""The contract of every algorithm in the registry."""

import contextlib
import itertools
import math
import random

import pytest

from loglip import BadCheckpoint, Choice, Float, Int, Study, Tree
from loglip_core.algorithms import registry
from loglip_core.serialization.checkpoint import serialize_engine
from loglip_core.serialization.delta import StoredEngine
from loglip_core.serialization.frame import decode_frame, encode_frame
from loglip_core.spec import Spec
from loglip_core.trial import Result
from tests.core.helpers import (
    LINE,
    MIXED,
    PLANE,
    add_seeded_noise,
    create_study,
    create_test_options,
    evaluate_tent,
    get_trial_trace,
    run_to_budget,
)

MAX_GAP = 0.1  # A third of the mean gap of a random x.


@pytest.fixture(params=registry.ALGORITHMS)
def algorithm(request):
    return create_test_options(request.param)


def compute_gap(study):
    return abs(study.best().params["x"] - 0.3)


def test_recommendation_is_near_the_optimum_with_a_finite_interval(algorithm):
    study = create_study(algorithm)
    trials = run_to_budget(study)
    best = study.best()
    assert compute_gap(study) < MAX_GAP
    assert -math.inf < best.low <= best.mean <= best.high < math.inf
    assert best.mean == pytest.approx(evaluate_tent(best.params), abs=0.15)
    assert not best.count or best.params in [trial.params for trial in trials]


def test_best_does_not_change_the_state(algorithm):
    unobserved, observed = create_study(algorithm, PLANE, 80, seed=7), create_study(algorithm, PLANE, 80, seed=7)

    def query_best():
        before = observed.checkpoint()
        assert observed.best() == observed.best()
        assert observed.checkpoint() == before

    assert get_trial_trace(run_to_budget(unobserved, workers=3)) == get_trial_trace(
        run_to_budget(observed, workers=3, after_result=query_best)
    )
    assert unobserved.best() == observed.best()


def test_minimizing_mirrors_maximizing(algorithm):
    maximizing, minimizing = (
        create_study(algorithm, budget=60),
        create_study(algorithm, budget=60, direction="minimize"),
    )
    assert get_trial_trace(run_to_budget(maximizing)) == get_trial_trace(
        run_to_budget(minimizing, lambda trial: -add_seeded_noise(evaluate_tent)(trial))
    )
    high, low = maximizing.best(), minimizing.best()
    assert (high.params, high.low, high.mean, high.high) == (low.params, -low.high, -low.mean, -low.low)


@pytest.mark.parametrize(
    ("space", "budget"), [(LINE, 150), pytest.param(MIXED, 400, marks=pytest.mark.external)], ids=["line", "mixed"]
)
def test_reload_after_every_call_changes_nothing(algorithm, space, budget):
    spec = Spec.from_arguments(space, direction="maximize", budget=budget, algorithm=algorithm)
    reference = StoredEngine(spec)
    reloaded, pages, rng, pending = StoredEngine(spec, reference.uid), {}, random.Random(1), []
    simulate = add_seeded_noise(lambda params: None if params["x"] > 0.8 else evaluate_tent(params))

    def call_both(call):
        nonlocal reloaded
        response = call(reference)
        assert call(reloaded) == response
        if delta := reloaded.take_delta():
            pages.update(delta.pages)
            reloaded = StoredEngine.from_frames(
                [reference.serialize_spec(), *filter(None, map(pages.get, sorted(pages))), delta.state]
            )
        assert serialize_engine(reloaded) == serialize_engine(reference)
        assert reloaded.get_recommendation() == reference.get_recommendation()
        return response

    for step in itertools.count():
        rng.shuffle(pending)
        count = rng.randrange(budget // 25)
        results = [Result(trial.id, simulate(trial)) for trial in pending[:count]]
        pending[:count] = call_both(lambda engine, results=results, count=count: engine.exchange(results, count, 0.0))[
            1
        ]
        if step % 10 == 3:
            added = [(spec.space.decode_point(spec.space.snap_point([rng.random()] * spec.space.dimension)), 0.6)]
            call_both(lambda engine, added=added: engine.add_results(added, 0.0))
        if reference.tracker.is_finished and reference.get_status().budget > budget:
            break
        if reference.tracker.is_finished:
            call_both(lambda engine: engine.raise_budget_to(budget + 30))


def test_remote_study_matches_in_process_study(algorithm, client, name):
    remote = client.create_study(name, MIXED, direction="maximize", budget=20, algorithm=algorithm)
    local = create_study(algorithm, MIXED, 20)
    assert get_trial_trace(run_to_budget(remote)) == get_trial_trace(run_to_budget(local))
    assert remote.best() == local.best() == Study.restore(remote.checkpoint()).best()


def test_corrupt_state_is_rejected_or_runs(algorithm):
    study, rng = create_study(algorithm, MIXED, 300), random.Random(2)
    trials = study.ask_batch(30)
    study.tell_batch((trial, add_seeded_noise(evaluate_tent)(trial)) for trial in trials[:-3])
    saved, rejected_count = decode_frame(study.checkpoint()), 0
    state = saved.algorithm_state
    for _ in range(60):
        corrupt = bytearray(state)
        corrupt[rng.randrange(len(state))] = rng.choice([0, 0x7F, 0xFF, rng.randrange(256)])
        saved.algorithm_state, restored = bytes(corrupt), None
        with contextlib.suppress(BadCheckpoint):
            restored = Study.restore(encode_frame(saved.SerializeToString()))
        rejected_count += restored is None
        if restored is not None:
            restored.tell_batch((trial, 0.5) for trial in restored.exchange([], 5))
            assert restored.best() is None or math.isfinite(restored.best().mean)
    assert rejected_count


def test_results_are_accepted_in_any_order(algorithm):
    study = create_study(algorithm, budget=300)
    trials = run_to_budget(study, workers=16)
    assert len({trial.id for trial in trials}) == len({trial.seed for trial in trials}) == 300
    assert compute_gap(study) < MAX_GAP


def test_failing_region_is_avoided(algorithm):
    study = create_study(algorithm, budget=400)
    trials = run_to_budget(
        study, add_seeded_noise(lambda params: None if params["x"] >= 0.5 else evaluate_tent(params))
    )
    assert compute_gap(study) < MAX_GAP
    assert sum(trial.params["x"] >= 0.5 for trial in trials[200:]) < 60  # 100 at random


def test_background_failures_do_not_mislead_the_search(algorithm):
    study = create_study(algorithm, budget=400)
    run_to_budget(study, lambda trial: None if trial.seed % 10 == 0 else add_seeded_noise(evaluate_tent)(trial))
    assert compute_gap(study) < MAX_GAP


@pytest.mark.parametrize("space", [LINE, MIXED], ids=["line", "mixed"])
def test_study_with_only_failures_has_no_recommendation(algorithm, space):
    study = create_study(algorithm, space, 100)
    run_to_budget(study, lambda trial: None, workers=4)
    assert study.status().failed == 100
    assert Study.restore(study.checkpoint()).best() is None


@pytest.mark.parametrize("budget", [1, 2, 7])
def test_recommendation_exists_from_the_first_reward(algorithm, budget):
    study = create_study(algorithm, MIXED, budget)
    assert study.best() is None
    estimates = []
    run_to_budget(study, after_result=lambda: estimates.append(study.best()))
    assert estimates[0].high - estimates[0].low == math.inf
    assert all(study.spec.space.encode_params(estimate.params) for estimate in estimates)


@pytest.mark.parametrize("reward", [lambda x: 0.0, lambda x: 1e-15 * x, lambda x: 1e100 * (2 * x - 1), round])
def test_state_stays_finite_for_rewards_of_any_magnitude(algorithm, reward):
    study = create_study(algorithm, budget=60)
    run_to_budget(study, lambda trial: reward(trial.params["x"]))
    best = Study.restore(study.checkpoint()).best()
    assert math.isfinite(best.mean)
    assert best.low <= best.mean <= best.high


def test_extended_study_continues_the_search(algorithm):
    study = create_study(algorithm, budget=10)
    run_to_budget(study)
    study.extend(290)
    assert len(run_to_budget(study)) == 290
    assert compute_gap(study) < 1.5 * MAX_GAP  # ucb1 keeps the grid of its first budget


def test_optimum_of_a_mixed_space_is_found(algorithm):
    def evaluate(params):
        return evaluate_tent(params) + 0.4 * (params["solver"] is True) + 0.4 * (params["ad"] == "golf")

    study = create_study(algorithm, {name: MIXED[name] for name in ("x", "solver", "ad", "fixed")}, 400)
    run_to_budget(study, add_seeded_noise(evaluate))
    assert evaluate(study.best().params) > 1.55  # of 1.8; a wrong choice or leaf gives at most 1.4


def test_best_leaf_of_a_taxonomy_is_found(algorithm):
    tree = Tree({group: {kind: [group + kind + leaf for leaf in "012"] for kind in "xyz"} for group in "abc"})
    study = create_study(algorithm, {"ad": tree}, 1500)
    gains = (("c", 0.4), ("cx", 0.2), ("cx1", 0.15))
    run_to_budget(
        study, add_seeded_noise(lambda params: sum(gain for prefix, gain in gains if params["ad"].startswith(prefix)))
    )
    assert study.best().params == {"ad": "cx1"}


@pytest.mark.parametrize(
    "parameter", [Choice([True]), Choice([False, True]), Choice([True, False]), Int(0, 1)], ids=repr
)
def test_state_is_bounded_on_a_tiny_space(algorithm, parameter):
    study = create_study(algorithm, {"on": parameter, "fixed": Float(2, 2)}, 500)
    run_to_budget(study, add_seeded_noise(lambda params: 0.5 * params["on"]), workers=2)
    assert study.best().params == {"on": True, "fixed": 2.0}
    assert len(study.checkpoint()) < 600


def test_hundred_parameters_are_supported(algorithm):
    study = create_study(algorithm, LINE | {f"x{i}": Float(0, 1) for i in range(99)}, 12)
    run_to_budget(study, workers=4)
    assert len(Study.restore(study.checkpoint()).best().params) == 100


def test_start_is_evaluated_first_and_estimated(algorithm):
    study = create_study(algorithm, start={"x": 0.85})
    trials = run_to_budget(study)
    best = study.best()
    assert trials[0].params == best.start.params == {"x": 0.85}
    assert best.start.mean == pytest.approx(evaluate_tent({"x": 0.85}), abs=0.1)
    assert best.start.high < best.mean
    assert compute_gap(study) < MAX_GAP


def test_interval_of_equal_start_rewards_does_not_scale_with_their_offset(algorithm):
    study = create_study(algorithm, budget=20, start={"x": 0.85})
    run_to_budget(study, lambda trial: 50_000 + round(300 * evaluate_tent(trial.params)))
    start = study.best().start
    assert 49_000 < start.low <= start.mean == 50_135


def test_added_results_give_a_recommendation_and_spend_no_budget(algorithm):
    study = create_study(algorithm)
    study.add([({"x": i / 20}, evaluate_tent({"x": i / 20})) for i in range(20)] + [({"x": 1.0}, None)])
    assert study.best() is not None
    assert len(run_to_budget(study)) == 200
    assert compute_gap(study) < MAX_GAP
