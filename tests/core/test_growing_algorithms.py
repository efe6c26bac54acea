"""`hoo`, `zooming`, `ablin` and `ucb1`, compared with their definitions."""

import collections
import itertools
import math

import numpy as np
import pytest

from loglip import ABLiN, Choice, Float, Hoo, Int, InvalidInput, LimitExceeded, NothingNow, Study, Ucb1, Zooming
from loglip_core.algorithms import arm_table
from loglip_core.serialization import format_limits
from tests.core.helpers import (
    LINE,
    NOISE_STD,
    PLANE,
    add_seeded_noise,
    create_study,
    create_test_options,
    evaluate_tent,
    run_to_budget,
)
from tests.success_rate import assert_success_rate

GROWING = ["hoo", "zooming", "ablin", "ucb1"]


def evaluate_pyramid(params):
    return 1 - max(abs(x - 0.3) for x in params.values())


@pytest.mark.parametrize("space", [LINE, PLANE], ids=["line", "plane"])
def test_hoo_matches_recomputed_b_values(space):
    horizon, d, rewards = 250, len(space), collections.defaultdict(list)  # By path from the root.
    noise, lipschitz = 0.2, 0.3
    nu, rho = 2 * lipschitz, 2 ** (-1 / d)
    max_depth = math.ceil((math.log(horizon) / 2 + math.log(nu / noise)) / math.log(1 / rho))

    def compute_b_value(path):
        if not (observed := rewards[path]):
            return math.inf
        u = (
            sum(observed) / len(observed)
            + noise * math.sqrt(2 * math.log(horizon) / len(observed))
            + nu * rho ** len(path)
        )
        return min(u, max(compute_b_value((*path, 0)), compute_b_value((*path, 1))))

    study = create_study(Hoo(noise=noise, lipschitz=lipschitz), space, horizon)
    for trial in study:
        path, center = (), [0.5] * d
        while rewards[path] and len(path) < max_depth:
            upper = compute_b_value((*path, 1)) > compute_b_value((*path, 0))
            center[len(path) % d] += (upper - 0.5) / 2 ** (1 + len(path) // d)
            path = (*path, int(upper))
        assert list(trial.params.values()) == pytest.approx(center, abs=1e-7)
        study.tell(trial, reward := 4 * add_seeded_noise(evaluate_pyramid)(trial))
        for depth in range(len(path) + 1):
            rewards[path[:depth]].append(reward)


def test_hoo_proposes_distinct_parallel_trials():
    trials = create_study(Hoo(), PLANE, 1000).ask_batch(63)
    assert len({tuple(trial.params.values()) for trial in trials}) == 63


@pytest.mark.parametrize("space", [LINE, PLANE, PLANE | {"n": Int(0, 1)}], ids=["line", "plane", "with an int"])
def test_zooming_covers_the_space_and_pulls_the_highest_index(space):
    horizon, rewards = 500, {}
    study = create_study(Zooming(noise=0.1), space, horizon)
    test_points = study.spec.space.snap_points(np.random.default_rng(0).random((300, len(space))))
    for trial in study:
        point = study.spec.space.encode_params(trial.params)
        if rewards:
            active = np.array(list(rewards))
            radii = 0.1 * np.sqrt(
                2 * math.log(horizon) / np.array([len(observed) + 1 for observed in rewards.values()])
            )
            if point in rewards:
                assert (np.abs(test_points[:, None] - active).max(axis=2) <= radii + 1e-6).any(axis=1).all()
                indices = dict(
                    zip(
                        rewards,
                        [sum(observed) / len(observed) for observed in rewards.values()] + 2 * radii,
                        strict=True,
                    )
                )
                assert indices[point] == pytest.approx(max(indices.values()), abs=1e-12)
            else:
                assert (np.abs(active - point).max(axis=1) >= 0.89 * radii).all()
        rewards.setdefault(point, []).append(reward := add_seeded_noise(evaluate_pyramid)(trial))
        study.tell(trial, reward)
    assert 5 < len(rewards) < horizon / 2


def test_ablin_pulls_eliminates_and_splits_in_batches():
    horizon, active = 5000, [(0, 0)]
    study = create_study(ABLiN(noise=0.1, pulls=1, slack=0.6, edges=(1 / 4, 1 / 8, 1 / 32, 1 / 1024)), PLANE, horizon)

    def get_cubes(trials, cubes_per_axis):
        return [tuple(int(x * cubes_per_axis) for x in trial.params.values()) for trial in trials]

    for before, cubes_per_axis in itertools.pairwise([1, 4, 8, 32]):
        parts = cubes_per_axis // before
        active = [(parts * i + a, parts * j + b) for i, j in active for a in range(parts) for b in range(parts)]
        trials, n = study.ask_batch(horizon), math.ceil(0.01 * math.log(horizon) * cubes_per_axis**2)
        assert collections.Counter(get_cubes(trials, cubes_per_axis)) == dict.fromkeys(active, n)
        with pytest.raises(NothingNow):
            study.ask()
        means = collections.Counter()
        for trial, cube in zip(trials, get_cubes(trials, cubes_per_axis), strict=True):
            means[cube] += add_seeded_noise(evaluate_pyramid)(trial) / n
            study.tell(trial, add_seeded_noise(evaluate_pyramid)(trial))
        active = [cube for cube in active if max(means.values()) - means[cube] <= 0.6 / cubes_per_axis]
        assert len(active) < len(means)
    assert set(get_cubes(study.ask_batch(horizon), 32)) == set(active)
    assert study.status().pending == horizon - study.status().completed


@pytest.mark.parametrize(
    ("d", "zooming_dimension", "levels"),
    [
        (2, 0, [1, 2, 3, 4, 5, 6, 7]),  # sums of 1.64, 2.86, 3.78, 4.47, 4.99, 5.38, and on to 6.54
        (1, 1, [2, 3, 4, 5]),  # 2.91, 3.88, 4.20, and on to 4.36
    ],
)
def test_ablin_levels_are_the_rounded_partial_sums(d, zooming_dimension, levels):
    assert ABLiN(zooming_dimension=zooming_dimension).compute_levels(d, 100_000) == levels


def test_ucb1_pulls_each_arm_and_then_the_highest_bound():
    values = [0.9, 0.1, 0.3, 0.35, 0.6]
    study, rewards = create_study(Ucb1(noise=0.2), {"x": Choice(values)}, None), {x: [] for x in values}
    for n, trial in zip(range(300), study, strict=False):
        bounds = {
            x: sum(observed) / len(observed) + 0.2 * math.sqrt(2 * math.log(n) / len(observed))
            if observed
            else math.inf
            for x, observed in rewards.items()
        }
        assert bounds[trial.params["x"]] == pytest.approx(max(bounds.values()), abs=1e-12)
        rewards[trial.params["x"]].append(reward := add_seeded_noise(evaluate_tent)(trial))
        study.tell(trial, reward)
    assert study.best().count == len(rewards[study.best().params["x"]])


@pytest.mark.parametrize(
    ("algorithm", "parameter", "grid"),
    [
        (Ucb1(), Float(0, 10), [1, 3, 5, 7, 9]),  # (1000 / ln 1000)^(1/3) is 5.25
        (Ucb1(points=2), Float(0, 1), [0.25, 0.75]),
        (Ucb1(), Int(1, 12), list(range(1, 13))),
        (Ucb1(points=3), Int(1, 9), [2, 5, 8]),
    ],
)
def test_ucb1_discretizes_a_range(algorithm, parameter, grid):
    trials = create_study(algorithm, {"x": parameter}, 1000).ask_batch(100)
    assert sorted({trial.params["x"] for trial in trials}) == grid


def test_ucb1_counts_an_added_result_on_its_grid():
    study = create_study(Ucb1(noise=NOISE_STD), {"x": Choice([0.3, 0.9])})
    study.add([({"x": 0.3}, 1.0)] * 5 + [({"x": 0.9}, 0.4)] * 5)
    assert (study.best().count, study.ask().params) == (5, {"x": 0.3})


@pytest.mark.parametrize("name", [*GROWING, "logli-paper"])
@pytest.mark.parametrize("scale", [1, 1e6], ids=["true constants", "constants far too small"])
def test_interval_corrects_for_selection(name, scale):
    def is_covered(seed):
        study = create_study(create_test_options(name), LINE, 120, seed=seed)
        run_to_budget(study, lambda trial: scale * add_seeded_noise(lambda params: 0.0)(trial))
        return study.best().low <= 0 <= study.best().high

    assert_success_rate(is_covered, defective_rate=0.7)


@pytest.mark.parametrize("name", GROWING)
def test_budget_that_could_exceed_the_table_limit_is_rejected(name):
    with pytest.raises(LimitExceeded, match=f"'{name}' could store .* arms with this budget, and the limit"):
        create_study(name, {f"x{i}": Float(0, 1) for i in range(10)}, 10**12)


def test_zooming_arm_count_bound_is_within_a_factor_of_five(monkeypatch):
    algorithm = Zooming(noise=0.05)
    pulled_arms = {
        tuple(trial.params.values()) for trial in run_to_budget(create_study(algorithm, PLANE, 1500), lambda trial: 0.5)
    }
    monkeypatch.setattr(arm_table, "compute_max_rows", lambda space: 5 * len(pulled_arms))
    create_study(algorithm, PLANE, 1500)
    monkeypatch.setattr(arm_table, "compute_max_rows", lambda space: len(pulled_arms) - 1)
    with pytest.raises(LimitExceeded):
        create_study(algorithm, PLANE, 1500)


@pytest.mark.parametrize("name", GROWING)
def test_extension_does_not_exceed_the_table_limit(name, monkeypatch):
    monkeypatch.setattr(format_limits, "MAX_ARM_TABLE_BYTES", 1000)
    study = create_study(create_test_options(name, noise=0.01), PLANE, 20)
    study.extend(600)
    run_to_budget(study, lambda trial: 0.5)
    assert len(study.checkpoint()) < 1500
    assert Study.restore(study.checkpoint()).best() == study.best()


@pytest.mark.parametrize("name", GROWING)
def test_continuous_space_requires_a_budget(name):
    with pytest.raises(InvalidInput, match=f"'{name}' needs a budget"):
        create_study(name, LINE, None)


@pytest.mark.parametrize(
    ("build_options", "message"),
    [
        (lambda: Hoo(noise=0), "noise must be from"),
        (lambda: Zooming(lipschitz="1"), "lipschitz must be a finite number"),
        (lambda: ABLiN(edges=(0.5, 0.3)), "decreasing powers of 1/2"),
        (lambda: ABLiN(edges=(0.25, 0.5)), "decreasing powers of 1/2"),
        (lambda: ABLiN(edges=0.5), "decreasing powers of 1/2"),
        (lambda: ABLiN(zooming_dimension=2), "at most the space's 1"),
        (lambda: Ucb1(points=2.5), "points must be an integer"),
    ],
)
def test_invalid_option_is_rejected_by_name(build_options, message):
    with pytest.raises(InvalidInput, match=message):
        create_study(build_options())
