"""`LoglipSampler` in an Optuna study."""

import json
import pickle
import random
from wsgiref.util import setup_testing_defaults

import optuna
import pytest
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend
from optuna.trial import TrialState

import loglip
from loglip.optuna import LoglipSampler
from loglip.optuna.model import Model
from loglip.optuna.sampler import STATE_KEY
from loglip.optuna.search_space import SpaceInference

optuna.logging.set_verbosity(optuna.logging.ERROR)


def evaluate_mixed_space(trial):
    x, rate = trial.suggest_float("x", 0, 1), trial.suggest_float("rate", 1e-4, 1, log=True)
    n, kind = trial.suggest_int("n", 0, 9, step=3), trial.suggest_categorical("kind", [None, "b"])
    extra = trial.suggest_float("extra", 0, 1) if kind else 0
    return (
        (x - 0.3) ** 2 + 0.01 * rate + 0.1 * (n != 6) + 0.2 * bool(kind) + 0.01 * extra + trial.suggest_int("one", 0, 0)
    )


def evaluate_noisy_cone(trial):
    return 1 - abs(trial.suggest_float("x", 0, 1) - 0.3) + random.Random(trial.number).gauss(0, 0.05)


def test_existing_objective_is_tuned_unchanged():
    sampler = LoglipSampler(80, seed=0)
    study = optuna.create_study(sampler=sampler)
    study.optimize(evaluate_mixed_space, n_trials=80)
    best = sampler.best(study).params
    assert (best["x"], best["n"], best["kind"]) == (pytest.approx(0.3, abs=0.1), 6, None)


def test_sampler_exceeds_its_budget_in_threads_with_failed_pruned_and_enqueued_trials():
    def evaluate_unreliably(trial):
        value = evaluate_noisy_cone(trial)
        if trial.number % 9 == 4:
            raise optuna.TrialPruned
        return float("nan") if trial.number % 9 == 8 else value

    sampler = LoglipSampler(10, seed=0)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    study.optimize(evaluate_unreliably, n_trials=3)
    study.enqueue_trial({"x": 0.9})
    study.optimize(evaluate_unreliably, n_trials=60, n_jobs=3)
    assert study.trials[3].params == {"x": 0.9}
    assert sampler.best(study).params["x"] == pytest.approx(0.3, abs=0.15)


def test_new_or_unpickled_sampler_learns_from_the_storage():
    study = optuna.create_study(direction="maximize", sampler=LoglipSampler(30, seed=0))
    study.optimize(evaluate_noisy_cone, n_trials=30)
    for sampler in LoglipSampler(), pickle.loads(pickle.dumps(study.sampler)):
        assert sampler.best(study).params["x"] == pytest.approx(0.3, abs=0.15)


def test_unseeded_copies_propose_different_configurations():
    pickled_sampler = pickle.dumps(LoglipSampler())
    studies = [optuna.create_study(sampler=pickle.loads(pickled_sampler)) for _ in "ab"]
    for study in studies:
        study.optimize(evaluate_noisy_cone, n_trials=1)
    assert studies[0].best_params != studies[1].best_params


@pytest.mark.external
def test_dashboard_serves_the_trials(tmp_path):
    import optuna_dashboard

    storage = optuna.storages.RDBStorage(f"sqlite:///{tmp_path}/optuna.db")
    study = optuna.create_study(storage=storage, sampler=LoglipSampler(6, seed=0))
    study.optimize(evaluate_noisy_cone, n_trials=6)
    request = {"PATH_INFO": "/api/studies/1"}
    setup_testing_defaults(request)
    page = json.loads(b"".join(optuna_dashboard.wsgi(storage)(request, lambda *_: None)))
    assert [trial["values"] for trial in page["trials"]] == [trial.values for trial in study.trials]


def evaluate_conditional(trial):
    x = trial.suggest_float("x", 0, 1)
    return x + (trial.suggest_float("y", 0, 1) if trial.suggest_categorical("has_y", [False, True]) else 2)


@pytest.mark.parametrize(
    "objective",
    [
        evaluate_conditional,
        lambda trial: trial.suggest_float("x", 0, 1) - trial.suggest_float("y", 0, 1 if trial.number < 8 else 5),
        lambda trial: trial.suggest_float("y", trial.suggest_float("x", 0, 1), 2),
        lambda trial: trial.suggest_float("x", 0, 1 + trial.number),
        lambda trial: trial.suggest_float("x", 0, 1) + trial.suggest_int("constant", 3, 3),
    ],
    ids=["conditional", "widened", "dependent", "nothing shared", "constant"],
)
def test_best_is_a_whole_configuration_with_its_own_value(objective):
    study = optuna.create_study(sampler=LoglipSampler(20, seed=0))
    study.optimize(objective, n_trials=20)
    for sampler in study.sampler, LoglipSampler():
        best = sampler.best(study)
        assert best.params == study.best_params
        assert best.mean == pytest.approx(study.best_value)


def test_interval_of_a_selected_configuration_covers_its_mean():
    """All 8 configurations have mean 0, the worst case for selection bias. At 95%, 12 misses have probability 0.004."""
    rng, miss_count = random.Random(0), 0
    for _ in range(100):
        study = optuna.create_study()
        for index in range(48):
            name = f"x{index % 8}"
            distributions = {name: optuna.distributions.IntDistribution(0, 1)}
            study.add_trial(
                optuna.trial.create_trial(value=rng.gauss(0, 1), params={name: 0}, distributions=distributions)
            )
        best = LoglipSampler().best(study)
        assert (best.count, best.high - best.low < 10) == (6, True)
        miss_count += not best.low <= 0 <= best.high
    assert miss_count < 12


@pytest.mark.parametrize("is_conditional", [False, True])
def test_recommendation_counts_its_failed_trials(is_conditional):
    def evaluate_unreliably(trial):
        n = trial.suggest_int("n", 0, 1)
        if is_conditional and not n:
            trial.suggest_float("extra", 0, 1)
        return float("nan") if trial.number in (3, 4) else n

    study = optuna.create_study(direction="maximize", sampler=LoglipSampler(seed=0))
    for n in 0, 1, 1, 0, *[1] * 12:
        study.enqueue_trial({"n": n})
    study.optimize(evaluate_unreliably, n_trials=16)
    best = study.sampler.best(study)
    assert (best.params, best.failure_count) == ({"n": 1}, 1)


def test_samplers_that_are_new_for_each_trial_act_as_one(tmp_path):
    """As in a job array. Each reads the storage anew, and the trials overlap."""

    def run_study(path, is_renewed):
        sampler, running = LoglipSampler(20, seed=0), []
        for _ in range(20):
            storage = JournalStorage(JournalFileBackend(str(path)))
            sampler = LoglipSampler(20, seed=0) if is_renewed else sampler
            study = optuna.create_study(storage=storage, study_name="array", sampler=sampler, load_if_exists=True)
            trial = study.ask()
            running.append((trial.number, evaluate_mixed_space(trial) + random.Random(trial.number).gauss(0, 0.01)))
            if len(running) > 1:
                study.tell(*running.pop(0))
        return [trial.params for trial in study.trials], sampler.best(study)

    assert run_study(tmp_path / "renewed", True) == run_study(tmp_path / "kept", False)


def test_proposal_is_repeated_if_another_sampler_saved_its_state_meanwhile(monkeypatch):
    storage = optuna.storages.InMemoryStorage()
    study, other_study = (
        optuna.create_study(storage=storage, study_name="shared", sampler=LoglipSampler(seed=0), load_if_exists=True)
        for _ in range(2)
    )
    study.optimize(evaluate_noisy_cone, n_trials=3)
    propose_params = Model.propose_params

    def propose_concurrently(model, number):
        monkeypatch.undo()
        evaluate_noisy_cone(other_study.ask())
        return propose_params(model, number)

    monkeypatch.setattr(Model, "propose_params", propose_concurrently)
    evaluate_noisy_cone(study.ask())
    assert len({trial.params["x"] for trial in study.trials}) == 5


@pytest.mark.parametrize("corruption", [None, "text", {"algorithm": "AAAA"}, {"pending": [[1]]}, {"signature": ""}])
def test_unusable_state_is_rebuilt_from_the_trials(corruption):
    study = optuna.create_study(direction="maximize", sampler=LoglipSampler(seed=0))
    study.optimize(lambda trial: -abs(trial.suggest_float("x", 0, 1) - 0.3), n_trials=8)
    state = study._storage.get_study_system_attrs(study._study_id)[STATE_KEY]
    state = state | corruption if isinstance(corruption, dict) else corruption
    study._storage.set_study_system_attr(study._study_id, STATE_KEY, state)
    assert LoglipSampler().best(study).params == study.best_params


def test_sampler_forgets_a_deleted_study_of_the_same_name():
    sampler = LoglipSampler(seed=0)
    for name in "xy":
        study = optuna.create_study(study_name="same", sampler=sampler)
        study.optimize(lambda trial, name=name: trial.suggest_float(name, 0, 1), n_trials=4)
        assert sampler.best(study).params == study.best_params


@pytest.mark.parametrize("algorithm", ["logli", "logli-paper", loglip.Guided(window=50)])
def test_other_algorithms_take_conditional_pruned_and_enqueued_trials(algorithm):
    def evaluate_with_pruning(trial):
        trial.report(value := evaluate_conditional(trial), 0)
        if trial.number % 4 == 3:
            raise optuna.TrialPruned
        return value

    study = optuna.create_study(sampler=LoglipSampler(40, seed=0, algorithm=algorithm))
    study.optimize(evaluate_with_pruning, n_trials=8)
    study.enqueue_trial({"x": 0.123})
    study.optimize(evaluate_with_pruning, n_trials=16)
    completed = study.get_trials(states=[TrialState.COMPLETE])
    assert study.sampler.best(study).params in [trial.params for trial in completed]


def evaluate_with_constraint(trial):
    x, y = trial.suggest_float("x", 0, 1), trial.suggest_float("y", 0, 1)
    trial.set_constraint("peak memory", x + y - 0.6)
    return -x - 2 * y


def test_constraint_is_honored():
    study = optuna.create_study(sampler=LoglipSampler(25, seed=0))
    study.optimize(evaluate_with_constraint, n_trials=25)
    best = study.sampler.best(study)
    assert best.params["x"] + best.params["y"] <= 0.6
    assert best.mean == pytest.approx(-1.2, abs=0.06)


@pytest.mark.filterwarnings("ignore:.*constraints_func")
@pytest.mark.parametrize("source", ["constraints_func", "create_trial"])
def test_violated_constraint_in_the_storage_raises_infeasible(source):
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(constraints_func=lambda trial: [1.0]))
    if source == "create_trial":
        study.add_trial(optuna.trial.create_trial(value=1, constraints={"memory": 1}))
    else:
        study.optimize(evaluate_noisy_cone, n_trials=1)
    with pytest.raises(loglip.Infeasible, match=r"constraint_(memory|0) <= 0") as caught:
        LoglipSampler().best(study)
    assert caught.value.closest.params == study.trials[0].params


def test_constraint_that_a_branch_does_not_set_is_met():
    def evaluate_branches(trial):
        x = trial.suggest_float("x", 0, 1)
        if trial.suggest_categorical("is_large", [False, True]):
            trial.set_constraint("memory", 1 + x)
            return x - 1
        return x

    study = optuna.create_study(sampler=LoglipSampler(15, seed=0))
    study.optimize(evaluate_branches, n_trials=15)
    assert study.sampler.best(study).params == {"x": pytest.approx(0, abs=0.1), "is_large": False}


def test_several_objectives_give_a_front_of_trials():
    def evaluate_tradeoff(trial):
        x, y = trial.suggest_float("x", 0, 1), trial.suggest_float("y", 0, 1)
        return x + (y - 0.7) ** 2, x - (y - 0.7) ** 2

    study = optuna.create_study(directions=["minimize", "maximize"], sampler=LoglipSampler(25, seed=0))
    study.optimize(evaluate_tradeoff, n_trials=25)
    front = study.sampler.get_pareto_front(study)
    assert all(each.params in [trial.params for trial in study.best_trials] for each in front)
    assert sum(abs(each.params["y"] - 0.7) < 0.1 for each in front) >= 10
    with pytest.raises(loglip.InvalidInput, match="get_pareto_front"):
        study.sampler.best(study)


def evaluate_layers(trial):
    widths = [trial.suggest_float(f"width{index}", 0, 1) for index in range(trial.suggest_int("layer_count", 1, 3))]
    return abs(len(widths) - 2) + sum((width - 0.8) ** 2 for width in widths)


def evaluate_dependent_range(trial):
    x = trial.suggest_float("x", 0, 1)
    return (x - 0.3) ** 2 + (trial.suggest_float("y", x, x + 2) - 2) ** 2


@pytest.mark.parametrize(
    "objective",
    [
        evaluate_layers,
        evaluate_dependent_range,
        lambda trial: (
            trial.suggest_float("x", 0, 1) ** 2 + (trial.suggest_float("y", 0, 1 if trial.number < 10 else 5) - 4) ** 2
        ),
        lambda trial: (
            trial.suggest_float("x", 0, 1) ** 2 + ((trial.suggest_float("y", 0, 5) if trial.number > 9 else 1) - 4) ** 2
        ),
    ],
    ids=["conditional", "dependent", "widened", "added"],
)
def test_changing_parameters_are_tuned(objective):
    """The minimum is 0. Random search reaches the bound in these 40 trials with a probability below 0.05."""
    study = optuna.create_study(sampler=LoglipSampler(40, seed=0))
    study.optimize(objective, n_trials=40)
    assert study.sampler.best(study).mean < 5e-4


def test_nested_conditions_are_inferred_in_any_order():
    def suggest_nested(trial):
        is_linear = trial.suggest_categorical("model", ["tree", "linear", "constant"]) == "linear"
        if is_linear and trial.suggest_categorical("penalty", [None, "l2"]):
            trial.suggest_float("strength", 0, 1)
        return evaluate_layers(trial)

    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    study.optimize(suggest_nested, n_trials=40)
    expected = {"penalty": {"model": [1]}, "strength": {"penalty": [1]}}
    expected |= {"width1": {"layer_count": [2, 3]}, "width2": {"layer_count": [3]}}
    reordered = study.trials[::-1]
    for trial in reordered:
        trial.params = dict(reversed(trial.params.items()))
    for trials in study.trials, reordered:
        inference = SpaceInference()
        for trial in trials:
            inference.add_trial(trial)
        parameters = inference.infer_space(has_conditions=True).parameters
        assert {name: parameter.when for name, parameter in parameters.items() if parameter.when} == expected


@pytest.mark.filterwarnings("ignore:.*experimental")
@pytest.mark.parametrize(
    "create_pruner",
    [
        pytest.param(optuna.pruners.MedianPruner, id="median"),
        pytest.param(lambda: optuna.pruners.PercentilePruner(25), id="percentile"),
        pytest.param(optuna.pruners.SuccessiveHalvingPruner, id="halving"),
        pytest.param(optuna.pruners.HyperbandPruner, id="hyperband"),
        pytest.param(lambda: optuna.pruners.PatientPruner(optuna.pruners.MedianPruner(), 0), id="patient"),
        pytest.param(lambda: optuna.pruners.ThresholdPruner(upper=1.1), id="threshold"),
        pytest.param(optuna.pruners.WilcoxonPruner, id="wilcoxon", marks=pytest.mark.external),
    ],
)
def test_every_pruned_trial_is_learned_from_and_none_is_a_failure(create_pruner):
    def evaluate_curve(trial):
        value = (trial.suggest_float("x", 0, 1) - 0.3) ** 2 + (trial.suggest_float("y", 0, 1) - 0.8) ** 2
        for step in range(9):
            trial.report(value + 1 / (1 + step) + 0.3 * (step == 5), step)
            if trial.should_prune():
                raise optuna.TrialPruned
        return value

    sampler = LoglipSampler(25, seed=0)
    study = optuna.create_study(study_name="curves", sampler=sampler, pruner=create_pruner())
    study.optimize(evaluate_curve, n_trials=25)
    assert sampler.best(study).params == study.best_params
    assert study.best_value < 0.005
    rows = sampler._model.policy.algorithm.components.store.values()
    assert any(row.is_estimate for row in rows)
    assert (sum(row.count for row in rows), sum(row.failure_count for row in rows)) == (25, 0)


def test_pruned_replicates_show_noise_and_the_best_observed_trial_is_not_recommended():
    """The mean is -x. The best observed trial is at x = 0.5, among many nearby trials with lower values."""
    rng, study = random.Random(0), optuna.create_study(direction="maximize")
    completed = [(x, rng.gauss(-x, 0.1)) for x in [index / 30 for index in range(31)]] + [(0.501, 0.25)]
    pruned = [(x, rng.gauss(-x, 0.1)) for x, _ in completed[:30:3]]
    for state, pairs in (TrialState.COMPLETE, completed), (TrialState.PRUNED, pruned):
        for x, value in pairs:
            trial = optuna.trial.create_trial(
                state=state,
                value=value,
                params={"x": x},
                distributions={"x": optuna.distributions.FloatDistribution(0, 1)},
                intermediate_values={0: value},
            )
            study.add_trial(trial)
    assert study.best_params == {"x": 0.501}
    assert LoglipSampler().best(study).params["x"] < 0.15
