"""`logli-paper` against a recursive transcription of the paper's Algorithms 1 and 2."""

import contextlib
import itertools
import math
import random

import pytest

from loglip import Float, InvalidInput, LogLiPaper, Study


class HorizonReached(Exception):
    pass


def run_pseudo_code(pull_cube, d, horizon, options):
    """The pseudo-code with its corrections. `pull_cube(corner, edge, n)` is the mean of n pulls in a cube.

    Return the arm of the cleanup phase, the number of pulls that remain for it, and the eliminated cubes.
    """
    t, previous, eliminated = 0, (-math.inf, None), []

    def visit_cube(m, h, corner):
        nonlocal t, current
        r = 2.0 ** (1 - h)
        n = math.ceil(
            options.pulls * options.noise**2 * math.log(horizon / options.delta) / (options.lipschitz * r) ** 2
        )
        if t + n > horizon:
            raise HorizonReached
        t += n
        mean = pull_cube(corner, r, n)
        if h == m:
            current = max(current, (mean, [c + r / 2 for c in corner]), key=lambda best: best[0])
        elif previous[0] - mean < options.slack * options.lipschitz * r:
            for offsets in itertools.product((0, r / 2), repeat=d):
                visit_cube(m, h + 1, [c + offset for c, offset in zip(corner, offsets, strict=True)])
        else:
            eliminated.append((m, corner))

    with contextlib.suppress(HorizonReached):
        for m in itertools.count(1):
            current, round_start = (-math.inf, None), t
            visit_cube(m, 1, [0.0] * d)
            previous = current if current[1] else previous
    assert t > round_start, "the budget must end in mid-round"
    return previous[1], horizon - t, eliminated


def create_paper_study(d, budget, options):
    return Study({f"x{i}": Float(0, 1) for i in range(d)}, direction="maximize", budget=budget, algorithm=options)


@pytest.mark.parametrize(
    ("d", "horizon", "scale", "offset", "options"),
    [
        (1, 6000, 1, 1, LogLiPaper(noise=0.01)),  # the proof's two constants
        (2, 6000, 1, 1, LogLiPaper(noise=0.1, pulls=1, slack=0.7)),
        (2, 5000, 30, -100, LogLiPaper(lipschitz=30, noise=3, pulls=0.5, slack=0.5, delta=0.1)),
        (3, 4000, 1, 0, LogLiPaper(noise=0.1, pulls=1, slack=0.4)),
        (2, 3000, 1, 1, LogLiPaper(noise=0.3, pulls=0.05, slack=0.02)),  # eliminates every cube in some rounds
    ],
)
def test_cubes_and_pulls_match_the_pseudo_code(d, horizon, scale, offset, options):
    study, rng = create_paper_study(d, horizon, options), random.Random(0)

    def pull_cube(corner, edge, n):
        trials = study.ask_batch(horizon)
        assert len(trials) == n
        arms = [list(trial.params.values()) for trial in trials]
        assert all(-1e-7 <= x - c <= edge + 1e-7 for arm in arms for x, c in zip(arm, corner, strict=True))
        rewards = [offset - scale * max(abs(x - 0.7) for x in arm) + rng.gauss(0, options.noise) for arm in arms]
        study.tell_batch(reversed(list(zip(trials, rewards, strict=True))))
        return sum(rewards) / n

    arm, remaining, eliminated = run_pseudo_code(pull_cube, d, horizon, options)
    assert eliminated
    assert [list(trial.params.values()) for trial in study.ask_batch(horizon)] == [
        pytest.approx(arm, abs=1e-7)
    ] * remaining
    assert list(study.best().params.values()) == pytest.approx(arm, abs=1e-7)


def test_default_constants_give_258_then_1032_pulls_per_cube():
    study, batches = create_paper_study(2, 100_000, LogLiPaper()), []
    for _ in range(3):
        trials = study.ask_batch(10_000)
        study.tell_batch((trial, 0.0) for trial in trials)
        batches.append(len(trials))
    assert batches == [258, 258, 1032]


def test_budget_below_one_cube_gives_uniform_pulls_and_an_infinite_interval():
    study = create_paper_study(1, 100, LogLiPaper())
    trials = study.ask_batch(100)
    study.tell_batch((trial, trial.params["x0"]) for trial in trials)
    assert {int(5 * trial.params["x0"]) for trial in trials} == {0, 1, 2, 3, 4}
    best = study.best()
    assert (best.params, best.low, best.high) == ({"x0": 0.5}, -math.inf, math.inf)


def test_budget_is_required():
    with pytest.raises(InvalidInput, match="needs a budget"):
        create_paper_study(1, None, LogLiPaper())
