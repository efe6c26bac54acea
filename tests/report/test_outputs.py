"""The report and `predict` for constraints, several objectives, conditions, pruning and updated spaces."""

import numpy as np
import pytest

import loglip
import loglip.report
from loglip.report import marks
from loglip.report.constraints import build_constraint_charts
from loglip.report.data import ReportData
from loglip.report.effect_charts import build_effect_charts
from loglip.report.effects import ConditionalEffects
from loglip.report.front import build_front_charts
from loglip.report.heatmap import build_heatmap
from loglip.report.progress import build_progress_charts
from tests.report.helpers import SQUARE, ParsedPage

GRID = [{"x": x / 4, "y": y / 4} for x in range(5) for y in range(5)]


def create_study(space, configurations, objective, **options):
    """Each configuration is added twice, which shows that there is no noise."""
    study = loglip.Study(space, log=True, **options)
    study.add((params, objective(**params)) for params in configurations * 2)
    return study


def create_constrained_study(min_gain):
    return create_study(
        SQUARE,
        GRID,
        lambda x, y: {"cost": x + 2 * y, "gain": x + y, "heat": y},
        objectives={"cost": "minimize"},
        outcome_constraints=[f"gain >= {min_gain}", "heat <= 3"],
    )


def get_mark(chart, label):
    return max((each for each in chart.marks if each.label == label), key=lambda each: len(each.x))


def get_cell_centers(region):
    return np.meshgrid(*((edges[1:] + edges[:-1]) / 2 for edges in (region.x, region.y)))


def test_predict_gives_each_output_and_margin():
    study = create_constrained_study(0.5)
    feasible, infeasible = study.predict({"x": 0.6, "y": 0.4}), study.predict({"x": 0.1, "y": 0.1})
    means = {name: each.mean for name, each in feasible.metrics.items()}
    assert means == pytest.approx({"cost": 1.4, "gain": 1.0, "heat": 0.4}, abs=0.05)
    assert feasible.metrics["cost"] == (feasible.mean, feasible.low, feasible.high)
    assert infeasible.margins["gain >= 0.5"].mean == pytest.approx(-0.3, abs=0.05)
    assert infeasible.feasibility < 0.05 < 0.95 < feasible.feasibility


def test_page_gives_margins_and_shades_predicted_violations():
    study = create_constrained_study(0.5)
    text = ParsedPage(loglip.report.html(study)).sections["constraints"]
    assert "gain >= 0.5 binding 0.5 0 " in text
    assert "heat <= 3 met 0 3 " in text
    data = ReportData.from_study(study)
    region = get_mark(build_heatmap(ConditionalEffects.from_data(data)), "Predicted to break an outcome constraint")
    sums = sum(get_cell_centers(region))
    assert region.mask[sums < 0.45].all()
    assert not region.mask[sums > 0.55].any()
    assert len(get_mark(build_progress_charts(data)[0], marks.VIOLATION_LABEL).x) == 2 * 3


def test_page_without_a_feasible_configuration_shows_the_closest():
    sections = ParsedPage(loglip.report.html(create_constrained_study(2.5))).sections
    assert sections["recommendation"].startswith("No feasible configuration")
    assert "gain >= 2.5 violated 2 -0.5 " in sections["constraints"]
    assert "Recommended" not in "".join(sections.values())


def test_output_that_an_update_adds_is_drawn_and_predicted_from_the_results_that_have_it():
    study = create_study(SQUARE, GRID[::3], lambda x, y: x, direction="maximize")
    study.update_spec(outcome_constraints=["heat <= 2"])
    for trial in (trials := study.ask_batch(4)):
        study.tell(trial, trial.params["x"], {"heat": trial.params["y"]})
    assert all(study.predict(trial.params).count for trial in trials)
    chart = build_constraint_charts(ReportData.from_study(study))[0]
    assert list(get_mark(chart, "One trial").x) == [trial.params["y"] for trial in trials]


def test_front_links_each_point_to_its_configuration():
    objectives = {"lift": "maximize", "drag": "minimize"}
    study = create_study(SQUARE, GRID, lambda x, y: {"lift": x, "drag": x * x + y}, objectives=objectives)
    data = ReportData(study.checkpoint(), build_link=lambda params: f"/{params['x']}/{params['y']}")
    front = get_mark(build_front_charts(data)[0], "Pareto front")
    expected = [(x, x * x, f"/{x}/0.0") for x in (1.0, 0.75, 0.5, 0.25, 0.0)]
    assert list(zip(front.x, front.y, front.links, strict=True)) == expected
    page = ParsedPage(loglip.report.html(study))
    assert "y Effect: negligible" in page.sections["effects"]
    assert "y Effect: 1.0" in page.sections["effects-1"]
    assert "style" not in dict(page.attributes)


def test_heatmap_of_a_mixture_masks_what_the_other_part_cannot_absorb():
    configurations = [params | {"z": 1 - sum(params.values())} for params in GRID if sum(params.values()) <= 1]
    space, options = SQUARE | {"z": loglip.Float(0, 1)}, {"parameter_constraints": ["x + y + z == 1"]}
    study = create_study(space, configurations, lambda x, y, z: 2 * x + y, direction="maximize", **options)
    effects = ConditionalEffects.from_data(ReportData.from_study(study))
    region = get_mark(build_heatmap(effects, ("x", "y")), marks.EXCLUDED_LABEL)
    sums = sum(get_cell_centers(region))
    assert region.mask[sums > 1.001].all()
    assert not region.mask[sums < 0.999].any()
    assert effects.ranked["y"].size == pytest.approx(1, abs=0.1)  # From x = 1 to y = 1.


def test_effect_is_drawn_only_where_its_parameter_is_active():
    space = {"branch": loglip.Choice(["x", "y"])} | {name: loglip.Float(0, 1, when={"branch": name}) for name in "xy"}
    configurations = [{"branch": name, name: value / 5} for name in "xy" for value in range(6)]
    study = create_study(space, configurations, lambda branch, x=0, y=0: 3 * x + y, direction="maximize")
    effects = ConditionalEffects.from_data(ReportData.from_study(study))
    assert {name: each.size for name, each in effects.ranked.items()} == pytest.approx({"x": 3, "branch": 2}, abs=0.1)
    labels = "Evaluated configuration", "Differs in other parameters"
    assert sum(len(get_mark(build_effect_charts(effects)[0], label).x) for label in labels) == 6
    assert "y inactive 0 to 1; when branch is y" in ParsedPage(loglip.report.html(study)).sections["recommendation"]


def test_pruned_and_discarded_trials_are_not_failures():
    study = loglip.Study(SQUARE, direction="minimize", budget=14, max_step=8, log=True)
    for trial in study:
        loss = trial.params["x"] + trial.params["y"]
        if not any(study.report_step(trial, step, loss + 1 / step) for step in range(1, 9)):
            study.tell(trial, loss)
    study.discard(0)
    status, sections = study.status(), ParsedPage(loglip.report.html(study)).sections
    chart = build_progress_charts(ReportData.from_study(study))[0]
    counts = [len(get_mark(chart, label).x) for label in ("One trial", "Pruned", "Failed")]
    assert counts == [13 - status.pruned, status.pruned, 0]
    assert sections["curves"].count("Trial ") == status.pruned > 0
    assert "failures" not in sections


def test_result_outside_an_updated_space_is_shown_with_its_own_values():
    space = SQUARE | {"kind": loglip.Choice(["a", "b", "c"])}
    configurations = [params | {"kind": "abc"[index % 3]} for index, params in enumerate(GRID)]
    study = create_study(space, configurations, lambda x, y, kind: x - y, direction="maximize")
    narrowed = {"x": loglip.Float(0, 0.5), "kind": loglip.Choice(["a", "b"]), "new": loglip.Int(0, 3)}
    study.update_spec(space=space | narrowed, previous_values={"new": 2})
    sections = ParsedPage(loglip.report.html(study)).sections
    assert "0.75 at x=0.75, y=0.0, kind=a, new=2" in sections["progress"]
    assert "x=0.75" not in sections["map"]
