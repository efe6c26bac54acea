"""Tests of the plots, read back from the matplotlib figures. The page renders the same `Chart` objects."""

import io
import math

import numpy as np
import pytest

import loglip
from loglip import report
from loglip.formatting import format_number
from loglip.report.chart import Region
from loglip.report.data import ReportData
from loglip.report.effects import ConditionalEffects
from loglip.report.heatmap import build_heatmap
from loglip.report.marks import INFEASIBLE_LABEL, TREND_STYLE
from tests.report.helpers import SQUARE, create_markup_study, create_random_study, evaluate_cone, run_study

pytestmark = pytest.mark.external


def compute_effects(study):
    return ConditionalEffects.from_data(ReportData.from_study(study))


def read_effect_panels(study):
    """Return the subtitle and the prediction curves of each effect chart, by title."""
    panels = {}
    for axes in report.figures(study)["effects"].axes:
        title, subtitle = axes.get_title("left").split("\n")
        panels[title] = subtitle, [line.get_xydata() for line in axes.lines if line.get_color() == TREND_STYLE.color]
    return panels


def get_region_predicate(chart, label):
    """Return a predicate for whether (x, y) is in the topmost region with `label`."""
    last_region = next(mark for mark in reversed(chart.marks) if mark.label == label and isinstance(mark, Region))
    rectangles = last_region.compute_rectangles()
    return lambda x, y: any(left <= x <= right and low <= y <= high for left, right, low, high in rectangles)


@pytest.mark.parametrize("count", [80, 2000])
def test_conditional_effects_have_correct_rank_and_size(count):
    space = {"inert": loglip.Float(0, 1), "rate": loglip.Float(1e-4, 1, log=True), "x": loglip.Float(0, 10)}

    def objective(params):
        return 0.5 * params["x"] - 0.5 * (math.log10(params["rate"]) + 2) ** 2

    panels = read_effect_panels(create_random_study(space, objective, count, noise=0.05))
    assert list(panels) == ["x", "rate", "inert"]
    assert panels["inert"][0] == "Effect: negligible"
    assert float(panels["x"][0].split()[-1]) == pytest.approx(5, abs=0.4)
    rates, rewards = panels["rate"][1][0].T
    assert 0.005 < rates[rewards.argmax()] < 0.02
    assert np.ptp(rewards) == pytest.approx(2, abs=0.4)


def test_correlated_inert_parameter_has_negligible_effect():
    study, rng = loglip.Study(SQUARE, direction="maximize", log=True), np.random.default_rng(0)
    study.add(({"x": x, "y": np.clip(x + 0.15 * rng.normal(), 0, 1)}, x) for x in rng.random(60))
    assert read_effect_panels(study)["y"][0] == "Effect: negligible"


@pytest.mark.parametrize("budget", [20, 500])
def test_bands_contain_a_noise_free_bowl_and_effects_are_ordered(budget):
    def compute_cost(params):
        return (params["x"] - 0.3) ** 2 + (params["y"] - 0.6) ** 2

    study = run_study(SQUARE, compute_cost, budget, direction="minimize", start={"x": 0.9, "y": 0.1})
    restored = [loglip.Study.restore(study.checkpoint())] * (budget == 20)  # It has no log, and 500 are compressed.
    for each in study, *restored:
        effects = compute_effects(each).ranked
        assert list(effects) == ["x", "y"]  # The true sizes are 0.49 and 0.36.
        for name, effect in effects.items():
            costs = compute_cost(study.best().params | {name: effect.scale.coordinates})
            assert effect.is_significant
            assert np.mean((effect.prediction.low <= costs) & (costs <= effect.prediction.high)) >= 0.95


@pytest.mark.parametrize(("log", "budget"), [(True, 25), (False, 80)])
def test_curve_equals_the_studys_own_predictions(log, budget):
    study = run_study(SQUARE, evaluate_cone, budget, noise=0.05, log=log)
    x, rewards = read_effect_panels(study)["x"][1][0][::20].T
    assert rewards == pytest.approx([study.predict(study.best().params | {"x": each}).mean for each in x], abs=1e-5)


@pytest.mark.parametrize("algorithm", ["guided", "logli"])
def test_failure_region_is_shaded_and_has_no_curve(algorithm):
    study = run_study(SQUARE, lambda p: "diverged" if p["x"] > 0.6 else evaluate_cone(p), 150, algorithm=algorithm)
    is_shaded = get_region_predicate(build_heatmap(compute_effects(study), ("x", "y")), INFEASIBLE_LABEL)
    assert (is_shaded(0.3, 0.6), is_shaded(0.9, 0.6)) == (False, True)
    subtitle, (curve,) = read_effect_panels(study)["x"]
    assert subtitle.endswith(" or more")
    assert curve[:, 0].max() < 0.9


def create_noise_study(seed, is_added):
    if is_added:
        return create_random_study(SQUARE, lambda params: 0, 60, noise=1, seed=seed)
    rng = np.random.default_rng(seed)
    return run_study(SQUARE, lambda params: rng.normal(), 60, seed=seed)


@pytest.mark.parametrize("is_added", [True, pytest.param(False, marks=pytest.mark.external)])
def test_false_positive_rate_of_effects_is_at_most_five_percent(is_added):
    studies = [create_noise_study(seed, is_added) for seed in range(20)]
    effects = [effect for study in studies for effect in compute_effects(study).ranked.values()]
    assert sum(effect.is_significant for effect in effects) <= 0.05 * len(effects)


def test_each_choice_value_has_its_own_prediction():
    levels = {"a": 3, "b": 0, "c": 1}
    study = create_random_study(
        {"pick": loglip.Choice(list(levels))}, lambda params: levels[params["pick"]], 60, noise=0.1
    )
    assert [curve[0, 1] for curve in read_effect_panels(study)["pick"][1]] == pytest.approx([3, 0, 1], abs=0.2)


def test_large_choice_shows_best_values_and_evenly_spaced_ranks():
    study = create_random_study(
        {"n": loglip.Choice(list(range(40)))}, lambda params: params["n"], 400, direction="minimize"
    )
    (axes,) = report.figures(study)["effects"].axes
    assert [label.get_text() for label in axes.get_xticklabels()] == [str(n) for n in (*range(7), 13, 19, 26, 32, 39)]


def test_large_tree_shows_top_level_groups():
    shop = {"shop": {g: {f"{g}{i}": [f"{g}{i}.{j}" for j in range(5)] for i in range(3)} for g in "abc"}}
    study = create_random_study({"ad": loglip.Tree(shop)}, lambda params: "cab".index(params["ad"][0]), 90, noise=0.05)
    (axes,) = report.figures(study)["effects"].axes
    assert [label.get_text() for label in axes.get_xticklabels()] == ["b", "a", "c"]
    assert [curve[0, 1] for curve in read_effect_panels(study)["ad, by group"][1]] == pytest.approx([2, 1, 0], abs=0.2)


def test_exponential_cost_does_not_distort_predictions_near_optimum():
    def cost(params):
        return math.exp(6 * (params["x"] - 0.5) + 3 * params["y"]) + 8 * (1 - params["x"])

    study = create_random_study(SQUARE, cost, 60, direction="minimize")
    x, estimate = read_effect_panels(study)["x"][1][0].T
    expected = [cost({**study.best().params, "x": each}) for each in x]
    assert estimate[x < 0.6] == pytest.approx(np.array(expected)[x < 0.6], abs=0.6)


def test_binary_rewards_are_predicted_at_their_rate():
    rng = np.random.default_rng(1)
    study = create_random_study(
        {"x": loglip.Float(0, 1)}, lambda params: float(rng.random() < 0.1 + 0.4 * params["x"]), 290
    )
    assert read_effect_panels(study)["x"][1][0][:, 1].mean() == pytest.approx(0.3, abs=0.07)


@pytest.mark.parametrize(("direction", "sign"), [("maximize", 1), ("minimize", -1)])
@pytest.mark.parametrize(("boundary", "penalty"), [(0.9, -3e6), (0.4, -1e12)])
def test_penalty_values_are_excluded_from_axis_range(boundary, penalty, direction, sign):
    def objective(params):
        return sign * (
            penalty if params["x"] > boundary else 0 if params["y"] < 1 / 3 else 250_000 * evaluate_cone(params)
        )

    figures = report.figures(create_random_study(SQUARE, objective, 150, noise=1000, direction=direction))
    for name in ("progress", "effects"):
        low, high = sorted(sign * np.array(figures[name].axes[0].get_ylim()))
        assert -80_000 < low < 0
        assert 220_000 < high < 330_000
        labels = [text.get_text() for text in figures[name].legends[0].get_texts()]
        assert ("Below the axis range" if sign > 0 else "Above the axis range") in labels


@pytest.mark.parametrize(("direction", "sign"), [("maximize", 1), ("minimize", -1)])
def test_clipped_effect_is_reported_as_lower_bound(direction, sign):
    def objective(params):
        return sign * (-1e6 if params["x"] > 0.8 else params["x"] + params["y"] / 3)

    panels = read_effect_panels(create_random_study(SQUARE, objective, 100, direction=direction))
    assert panels["x"][0].endswith(" or more")
    assert panels["y"][0].startswith("Effect: 0.")


def test_axis_range_includes_exploration_in_converged_study():
    study = create_random_study(SQUARE, evaluate_cone, 30)
    study.add([({"x": 0.3, "y": 0.6}, 1.0)] * 1000)
    assert report.figures(study)["progress"].axes[0].get_ylim()[0] < min(record.reward for record in study.log())


def test_axis_range_includes_exploration_in_high_dimensions():
    space, rng = {f"x{i}": loglip.Float(-1, 1) for i in range(30)}, np.random.default_rng(0)
    study = create_random_study(space, lambda params: sum(x * x for x in params.values()), 40, direction="minimize")
    study.add((dict(zip(space, x, strict=True)), x @ x) for x in rng.normal(0, 0.05, (80, 30)))
    assert report.figures(study)["progress"].axes[0].get_ylim()[1] > max(record.reward for record in study.log())


@pytest.mark.parametrize(("direction", "sign"), [("maximize", 1), ("minimize", -1)])
@pytest.mark.parametrize("algorithm", ["guided", "logli"])
def test_heatmap_is_darkest_at_optimum_and_hatched_far_from_it(algorithm, direction, sign):
    study = run_study(
        SQUARE, lambda params: sign * evaluate_cone(params), 600, noise=0.02, direction=direction, algorithm=algorithm
    )
    chart = build_heatmap(compute_effects(study), ("x", "y"))
    is_darkest, is_eliminated = get_region_predicate(chart, ""), get_region_predicate(chart, "Eliminated")
    assert (is_darkest(0.3, 0.6), is_darkest(0.6, 0.3)) == (True, False)
    assert (is_eliminated(0.3, 0.6), is_eliminated(0.98, 0.02)) == (False, True)


def test_heatmap_defaults_to_two_largest_effects_in_space_order():
    study = create_random_study({"z": loglip.Float(0, 1), **SQUARE}, lambda params: params["x"] + 3 * params["y"], 40)
    axes = report.figures(study)["map"].axes[0]
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("x", "y")


def test_heatmap_uses_and_validates_pair():
    study = create_random_study({**SQUARE, "z": loglip.Float(0, 1)}, evaluate_cone, 40)
    axes = report.figures(study, pair=("z", "x"))["map"].axes[0]
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("z", "x")
    for pair in [("x", "x"), ("x", "w"), ("x",), "xy"]:
        with pytest.raises(loglip.InvalidInput, match="pair must be two of x, y, z"):
            report.html(study, pair=pair)


def test_figures_without_data_are_omitted():
    assert report.figures(loglip.Study(SQUARE, direction="maximize")) == {}
    study = run_study(SQUARE, evaluate_cone, 40, start={"x": 1, "y": 0})
    assert list(report.figures(study)) == ["comparison", "progress", "effects", "map"]
    assert list(report.figures(loglip.Study.restore(study.checkpoint()))) == ["comparison", "effects", "map"]


def test_legends_fit_inside_figures():
    study = create_random_study(SQUARE, lambda params: -1e6 if params["x"] > 0.8 else evaluate_cone(params), 400)
    study.fail(study.ask())
    for figure in report.figures(study).values():
        assert figure.legends[0].get_window_extent().x1 <= figure.bbox.x1


def test_dollar_signs_are_not_parsed_as_tex():
    for figure in report.figures(create_markup_study()).values():
        image = io.BytesIO()
        figure.savefig(image, format="png", dpi=30)
        assert image.getvalue().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("value", "half_width", "text"),
    [
        (119.5321, 1.9, "119.5"),
        (-1612.3, 650, "-1,610"),
        (-0.0004, 0.3, "0.00"),
        (1000.0234, 0, "1,000.02"),
        (123456.7, math.inf, "123,457"),
        (2.25149e-15, 3e-17, "2.251e-15"),
        (1, 0, "1"),
        (4_000_000_012.3, 25, "4,000,000,012"),
    ],
)
def test_format_number_rounds_to_half_width(value, half_width, text):
    assert format_number(value, half_width) == text


@pytest.mark.parametrize("seed", range(5))
def test_quadratic_rewards_are_not_outliers_in_a_short_study(seed):
    rng = np.random.default_rng(seed)
    points = np.vstack([[0.9, 0.1], rng.random((4, 2)), rng.normal((0.3, 0.6), 0.05, (10, 2))])
    study = loglip.Study(SQUARE, direction="minimize", log=True)
    study.add(({"x": x, "y": y}, (x - 0.3) ** 2 + (y - 0.6) ** 2) for x, y in points)
    assert ReportData.from_study(study).observation_range.high == max(record.reward for record in study.log())


def test_results_older_than_the_window_are_not_modelled():
    signs = iter([1] * 100 + [-1] * 50)
    space, options = {"x": loglip.Float(0, 1)}, loglip.LogLi(window=50)
    study = create_random_study(space, lambda params: next(signs) * params["x"], 150, algorithm=options)
    x, predictions = read_effect_panels(study)["x"][1][0].T
    assert predictions == pytest.approx(-x, abs=0.05)


def test_failed_window_has_no_effects():
    study = create_random_study(SQUARE, evaluate_cone, 20, algorithm=loglip.LogLi(window=50))
    study.add([({"x": 0.5, "y": 0.5}, None)] * 50)
    assert list(report.figures(study)) == ["progress"]


def test_ordinary_rewards_of_a_converged_study_are_not_penalties():
    study, rng = loglip.Study(SQUARE, direction="maximize", log=True, algorithm="logli"), np.random.default_rng(0)
    points = [*rng.random((25, 2)), *rng.normal((0.3, 0.6), 0.002, (100, 2))]
    study.add(({"x": x, "y": y}, -math.hypot(x - 0.3, y - 0.6)) for x, y in points)
    assert not ReportData.from_study(study).model.find_penalties(rng.random((200, 2))).any()
