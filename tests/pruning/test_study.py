"""Early stopping in a study: what `guided` does with pruned trials."""

import math

import pytest

import loglip
from loglip_core.algorithms.base import EXTERNAL_TAG
from loglip_core.algorithms.guided import estimates
from loglip_core.algorithms.guided.observations import ObservationStore
from loglip_core.algorithms.guided.proposal_queue import ACQUISITION, INITIAL_DESIGN, REPLICATE
from loglip_core.space import Space

MAX_STEP = 16
SPACE = {"x": loglip.Float(0, 1), "y": loglip.Float(0, 1), "z": loglip.Float(0, 1)}


def compute_outputs(params, step):
    """The final reward is at most 0. Early values lie above it, so none may pass for a result."""
    reward = -math.dist(params.values(), (0.2, 0.7, 0.4))
    return {"reward": reward + 1 - step / MAX_STEP, "cost": params["x"] + params["y"]}


def run_study(study):
    """Return the parameters of the completed trials, and those of the pruned ones."""
    completed, pruned = [], []
    for trial in study:
        if any(study.report_step(trial, step, compute_outputs(trial.params, step)) for step in range(1, MAX_STEP)):
            pruned.append(trial.params)
        else:
            study.tell(trial, compute_outputs(trial.params, MAX_STEP))
            completed.append(trial.params)
    return completed, pruned


@pytest.mark.parametrize("constraints", [[], ["cost <= 1.2"]])
def test_pruned_trials_are_not_recommended_or_repeated(constraints):
    study = loglip.Study(SPACE, direction="maximize", outcome_constraints=constraints, max_step=MAX_STEP, budget=35)
    completed, pruned = run_study(study)
    best = study.best()
    assert (study.status().pruned, study.status().failed) == (len(pruned), 0)
    assert len({str(params) for params in pruned}) == len(pruned) >= 5
    assert best.params in completed
    assert best.mean == pytest.approx(compute_outputs(best.params, MAX_STEP)["reward"], abs=0.01)
    assert best.mean > -0.1


def test_replicates_and_proposals_next_to_an_estimate_are_not_prunable():
    store = ObservationStore(Space({"x": loglip.Float(0, 1)}), 1)
    assert not estimates.is_prunable(store, [], (0.5,), INITIAL_DESIGN)
    for x in 0.0, 0.125, 1.0:
        store.get_or_create((x,)).add([x])
    store[1.0,].is_estimate = True
    cases = [
        (0.5, ACQUISITION, True),
        (0.5, REPLICATE, False),
        (0.125, EXTERNAL_TAG, False),
        (1.0, INITIAL_DESIGN, False),
        (0.9375, ACQUISITION, False),
        (0.9375, INITIAL_DESIGN, True),
    ]
    assert [(x, tag, estimates.is_prunable(store, [(0.0,)], (x,), tag)) for x, tag, _ in cases] == cases
