"""Tests of the text and structure of the HTML report."""

import re
import subprocess
import sys

import pytest

import loglip
from loglip import report
from loglip_core.algorithms import registry
from tests.report.helpers import (
    MARKUP_STRINGS,
    SQUARE,
    ParsedPage,
    complete_study,
    create_markup_study,
    create_random_study,
    evaluate_cone,
    run_study,
)

START = {"x": 0.9, "y": 0.1}


def render_sections(study, **options):
    return ParsedPage(report.html(study, **options)).sections


def extract_numbers(text):
    return [float(each.replace(",", "")) for each in re.findall(r"-?\d[\d,]*\.?\d*(?:e[-+]\d+)?", text)]


@pytest.fixture(scope="module")
def finished_study():
    return run_study(
        SQUARE, lambda params: "diverged" if params["x"] > 0.95 else evaluate_cone(params), 120, noise=0.05, start=START
    )


def test_recommendation_has_exact_params_interval_and_metrics(finished_study):
    best, section = finished_study.best(), render_sections(finished_study)["recommendation"]
    mean, count, _, low, high, x, *_ = extract_numbers(section)
    y = extract_numbers(section.split(" y ")[1])[0]
    assert (mean, low, high) == pytest.approx((best.mean, best.low, best.high), abs=(best.high - best.low) / 20)
    assert (count, x, y) == (best.count, best.params["x"], best.params["y"])
    assert extract_numbers(section.split("twice")[1]) == pytest.approx(
        [2 * evaluate_cone(best.params), 2 * evaluate_cone(START)], rel=1e-3
    )


@pytest.mark.parametrize(("direction", "sign"), [("maximize", 1), ("minimize", -1)])
def test_improvement_over_start_respects_direction(direction, sign):
    study = run_study(
        SQUARE, lambda params: sign * evaluate_cone(params), 120, noise=0.02, direction=direction, start=START
    )
    text = render_sections(study)["comparison"].split("is better by")[1]
    assert extract_numbers(text)[0] == pytest.approx(
        evaluate_cone(study.best().params) - evaluate_cone(START), abs=0.06
    )


def test_noise_is_not_reported_as_improvement():
    text = render_sections(run_study(SQUARE, lambda params: 0.0, 6, noise=1, start=START))["comparison"]
    assert "No significant difference" in text or "Keep the start" in text


def test_failures_of_the_recommendation_are_counted():
    results = iter([1.0] * 5 + ["crashed", 1.0, "crashed"] + [1.0] * 4)
    study = run_study({"x": loglip.Float(1, 1)}, lambda params: next(results), 12)
    assert "also failed 2 times" in render_sections(study)["recommendation"]


def test_failed_start_is_not_compared():
    study = run_study(SQUARE, lambda params: "crashed" if params == START else evaluate_cone(params), 20, start=START)
    assert "no reward to compare" in render_sections(study)["comparison"]


def test_recommendation_at_bound_is_flagged(finished_study):
    study = create_random_study({"n": loglip.Int(1, 5)}, lambda params: params["n"], 40)
    assert "bound of its range" in render_sections(study)["recommendation"]
    assert "bound of its range" not in render_sections(finished_study)["recommendation"]


def test_bound_is_not_flagged_for_negligible_effect():
    study = create_random_study(
        {"n": loglip.Int(1, 2), "x": loglip.Float(0, 1)}, lambda params: -abs(params["x"] - 0.4), 60
    )
    assert study.best().at_bounds == ("n",)
    assert "bound of its range" not in render_sections(study)["recommendation"]


def test_long_parameter_table_is_ranked_and_complete():
    space = {f"p{i}": loglip.Float(0, 1) for i in range(24)}
    section = render_sections(create_random_study(space, lambda params: params["p23"] + params["p17"] / 2, 80))[
        "recommendation"
    ]
    shown, collapsed = (re.findall(r"p\d+", part) for part in section.split("The other 12 parameters"))
    assert shown[:2] == ["p23", "p17"]
    assert sorted(shown + collapsed) == sorted(space)


def test_added_results_have_their_own_legend_entry():
    study = create_random_study(SQUARE, evaluate_cone, 30, budget=5)
    assert "One trial" not in render_sections(study)["progress"]
    progress = render_sections(complete_study(study, evaluate_cone))["progress"]
    assert "One earlier result One trial" in progress


def test_added_results_and_trials_are_subsampled_separately():
    study = complete_study(create_random_study(SQUARE, evaluate_cone, 1300, budget=5, algorithm="logli"), evaluate_cone)
    progress = render_sections(study)["progress"]
    assert "One earlier result in every 3" in progress
    assert "One trial in every" not in progress


def test_ansi_escapes_are_removed_from_reasons():
    study = loglip.Study(SQUARE, direction="maximize", log=True)
    study.fail(study.ask(), "\x1b[1;31merror\x1b[0m: no mesh\r\n")
    assert "1 error: no mesh First" in render_sections(study)["failures"]


def test_failure_grouping_ignores_measurements():
    study = loglip.Study(SQUARE, direction="maximize", log=True)
    for reason in ["stalled at 0.25 s\nthe details", "exit code 3", "stalled at 1.75 s", "exit code 4", ""]:
        study.fail(study.ask(), reason)
    page = render_sections(study)
    assert "Every trial has failed" in page["recommendation"]
    for row in ["2 stalled at 0.25 s", "the details", "1 exit code 3", "1 exit code 4", "1 No reason was given"]:
        assert row in page["failures"]


def test_failure_groups_beyond_limit_share_one_row():
    study = loglip.Study(SQUARE, direction="maximize", log=True)
    for i in range(25):
        study.fail(study.ask(), "x" * (i + 1))
    assert "15 15 other reasons" in render_sections(study)["failures"]


def test_empty_study_shows_its_space():
    page = render_sections(loglip.Study({"rate": loglip.Float(1e-4, 1, log=True)}, direction="minimize"))
    assert list(page) == ["", "recommendation"]
    assert "No trial has finished" in page["recommendation"]
    assert "0.0001 to 1, log scale" in page["recommendation"]


def test_restored_study_omits_only_log_based_content(finished_study):
    with_log, without_log = (
        render_sections(finished_study),
        render_sections(loglip.Study.restore(finished_study.checkpoint())),
    )
    assert with_log["recommendation"].startswith(without_log["recommendation"].split("0 to 1")[0])
    assert without_log["comparison"] == with_log["comparison"]
    assert "A checkpoint does not include it" in without_log["progress"]
    assert "Stored observation" in without_log["effects"]
    assert "Stored observation" in without_log["map"]


def test_partial_log_is_disclosed(finished_study):
    study = loglip.Study.restore(finished_study.checkpoint())
    study.extend(5)
    page = render_sections(complete_study(study, evaluate_cone, 0.05))
    assert "only the last 5 trials" in page["progress"]
    assert "Stored observation" in page["effects"]


def test_remote_and_local_pages_are_identical(client, name):
    remote = client.create_study(name, SQUARE, direction="maximize", budget=30, log=True)
    assert report.html(complete_study(remote, evaluate_cone)) == report.html(run_study(SQUARE, evaluate_cone, 30))


def test_report_does_not_modify_study(finished_study):
    before = finished_study.checkpoint()
    report.html(finished_study)
    assert finished_study.checkpoint() == before


def test_user_text_is_escaped():
    page = ParsedPage(report.html(create_markup_study(), title=MARKUP_STRINGS[3]))
    assert not page.tags & {"script", "img", "b"}
    assert not {name for name, _ in page.attributes} & {"src", "href", "onerror"}
    assert MARKUP_STRINGS[3] in page.sections[""]
    assert MARKUP_STRINGS[0] in page.sections["recommendation"]
    assert all(text in page.sections["failures"] for text in MARKUP_STRINGS)


@pytest.mark.external
def test_page_size_is_bounded():
    sizes = [
        len(report.html(create_random_study(SQUARE, evaluate_cone, n, noise=0.1, algorithm="logli")))
        for n in (2400, 9600)
    ]
    assert sizes[1] < 1.1 * sizes[0] < 500_000


def test_html_does_not_require_matplotlib():
    code = """
import sys, loglip
sys.modules["matplotlib"] = None
study = loglip.Study({"x": loglip.Float(0, 1)}, direction="maximize", budget=20, log=True)
for trial in study:
    study.tell(trial, trial.params["x"])
print(loglip.report.html(study).count("<figure"))
"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "2\n"


TAXONOMY = {f"group{g}": [f"leaf{g}.{i}" for i in range(30)] for g in range(10)}
EDGE_CASES = {
    "constant": (SQUARE, lambda params: 7.0, 0),
    "zeros": (SQUARE, lambda params: 0.0, 0),
    "tiny rewards": (SQUARE, lambda params: 1e-200 * evaluate_cone(params), 0),
    "subnormal rewards": (SQUARE, lambda params: 2e-323 * evaluate_cone(params), 0),
    "huge rewards": (SQUARE, lambda params: 1e99 * evaluate_cone(params), 1e97),
    "a large offset": (SQUARE, lambda params: 1e15 + evaluate_cone(params), 0),
    "one configuration": ({"x": loglip.Float(2, 2)}, lambda params: 0.0, 1),
    "a boolean and a fixed value": ({"on": loglip.Choice([True, False]), "n": loglip.Int(3, 3)}, lambda p: p["on"], 1),
    "a narrow range": ({"x": loglip.Float(1, 1 + 1e-13), "y": loglip.Float(0, 1e-90)}, lambda p: p["y"], 0),
    "wide log scales": (
        {"x": loglip.Float(1e-99, 1e99, log=True), "n": loglip.Int(1, 2**53, log=True)},
        lambda p: 0.0,
        1,
    ),
    "steps": ({"x": loglip.Float(0.1, 0.7, step=0.2), "n": loglip.Int(2, 11, step=3)}, lambda p: p["x"] * p["n"], 0),
    "a tree": ({"leaf": loglip.Tree(TAXONOMY), **SQUARE}, lambda p: int(p["leaf"][4]) + p["x"], 0.1),
    "many parameters": ({f"x{i}": loglip.Float(0, 1) for i in range(20)}, lambda p: p["x3"], 0.1),
}


@pytest.mark.parametrize("count", [1, 2, 30])
@pytest.mark.parametrize("kind", EDGE_CASES)
def test_edge_cases_render_finite_numbers(kind, count):
    space, objective, noise = EDGE_CASES[kind]
    page = ParsedPage(report.html(run_study(space, objective, count, noise=noise)))
    assert {"recommendation", "progress", "effects"} <= set(page.sections)
    assert not re.search(r"\b(nan|inf)\b", " ".join(page.sections.values()))
    assert not [value for _, value in page.attributes if re.search("nan|inf", value)]


@pytest.mark.parametrize("log", [True, False])
@pytest.mark.parametrize("algorithm", registry.ALGORITHMS)
def test_every_algorithm_has_a_report(algorithm, log):
    page = render_sections(run_study(SQUARE, evaluate_cone, 60, noise=0.1, algorithm=algorithm, log=log))
    assert "Recommended configuration" in page["recommendation"]
    assert ("One trial" in page["progress"]) == log


def test_tracebacks_are_grouped_by_exception():
    study = loglip.Study(SQUARE, direction="maximize", log=True)
    for exception in "KeyError: 'mesh'", "MemoryError: 12 GiB", "MemoryError: 24 GiB":
        study.fail(study.ask(), f'Traceback (most recent call last):\n  File "sim.py", line 3\n{exception}')
    text = render_sections(study)["failures"]
    assert "2 Traceback (most recent call last): MemoryError: 12 GiB" in text
    assert "1 Traceback (most recent call last): KeyError: 'mesh'" in text


@pytest.mark.external
def test_program_failures_with_one_exit_code_are_grouped_by_stderr(tmp_path):
    script = r"printf '\033[31m%s\033[0m\n' {cause} >&2; exit 1"
    tune = ["tune", "--choice", "cause=diverged,unlicensed", "--maximize", "--budget", "2", "--", "sh", "-c", script]
    for arguments in tune, ["report"]:
        subprocess.run([sys.executable, "-m", "loglip", *arguments], cwd=tmp_path, capture_output=True)
    text = ParsedPage((tmp_path / "report.html").read_text("utf-8")).sections["failures"]
    assert "stderr: diverged First in" in text
    assert "stderr: unlicensed First in" in text


def test_control_characters_are_escaped():
    study = loglip.Study({"name": loglip.Choice(["a\u202eb"])}, direction="maximize")
    page = report.html(study, title="caf\udce9").encode().decode()
    assert r"caf\udce9" in page
    assert "\u202e" not in page


def test_noise_on_a_large_reward_is_not_reported_as_none():
    study = run_study({"x": loglip.Float(2, 2)}, lambda params: 4e9, 30, noise=20)
    mean, _, _, low, high, *_ = extract_numbers(render_sections(study)["recommendation"])
    best = study.best()
    assert (mean, low, high) == pytest.approx((best.mean, best.low, best.high), abs=0.5)


def test_omitted_metrics_are_disclosed():
    study = loglip.Study(SQUARE, direction="maximize", log=True)
    study.tell(study.ask(), 1.0, metrics={f"metric{index}": index for index in range(35)})
    assert "first 30 of 35 metrics" in render_sections(study)["recommendation"]
