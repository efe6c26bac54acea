"""The dashboard's pages and actions, without a browser: their content, bad input, and how much of a log they read."""

import csv
import io
import math

import pytest

import loglip
from loglip import Choice, Float, Int, Measurement
from loglip_server.store import Store
from loglip_server.web import dashboard, log_scan
from tests.web.helpers import MARKUP
from tests.web.studies import create_square_study

NEW_STUDY_FORM = {
    "budget": "12",
    "parameter-name": ["heat", "cups", "flour", ""],
    "parameter-kind": ["float", "int", "choice", "float"],
    "parameter-low": ["0,5", "1", "", ""],
    "parameter-high": ["1.250", "9", "", ""],
    "parameter-step": ["", "2", "", ""],
    "parameter-scale": ["log", "linear", "linear", "linear"],
    "parameter-values": ["", "", "rye, 00, 2, 1.5,", ""],
    "parameter-start": ["1", "3", "00", ""],
    "objective-name": ["taste"],
    "objective-direction": ["maximize"],
    "outcome_constraints": "cost <= 4\r\n\r\n",
}


def list_column(page, index):
    return [row.select("th, td")[index].text.strip() for row in page.select("#finished tbody tr")]


def build_result_form(trial, reward="", failure=""):
    fields = {f"number:{trial.id}": trial.number, f"output:{trial.id}:reward": reward, f"failure:{trial.id}": failure}
    return [("trial", trial.id), *fields.items()]


def test_form_creates_study_with_typed_values(web, store, name):
    assert web.submit("/new", NEW_STUDY_FORM | {"study": name}).json == {"location": f"/study/results?name={name}"}
    spec = store.study(name).spec
    assert dict(spec.space) == {
        "heat": Float(0.5, 1.25, log=True),
        "cups": Int(1, 9, step=2),
        "flour": Choice(["rye", "00", 2, 1.5]),
    }
    assert (spec.start, spec.objectives) == ({"heat": 1, "cups": 3, "flour": "00"}, {"taste": "maximize"})
    assert (spec.outcome_constraints, spec.budget, spec.log) == (("cost <= 4",), 12, True)
    assert "already a study" in web.submit("/new", NEW_STUDY_FORM | {"study": name}).json["error"]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"parameter-low": ["1,234", "1", "", ""]}, "heat, from: '1,234' could be a fraction or thousands"),
        ({"parameter-high": ["2", "8.5", "", ""]}, "cups, to: 8.5 is not a whole number"),
        ({"parameter-high": ["", "9", "", ""]}, "heat, to: enter a number"),
        ({"parameter-high": ["0.1", "9", "", ""]}, "low must not be above high"),
        ({"parameter-name": ["heat", "heat", "flour", ""]}, "two parameters are named 'heat'"),
        ({"parameter-name": ["heat", "", "flour", ""]}, "every parameter needs a name"),
        ({"parameter-start": ["1", "", "00", ""]}, "cups has none"),
        ({"parameter-kind": ["float"]}, "same number"),
        ({"objective-direction": [""]}, "'maximize' or 'minimize'"),
        ({"outcome_constraints": "cost is low"}, "cost is low"),
    ],
)
def test_invalid_form_names_cause_and_creates_nothing(web, store, name, changes, cause):
    assert cause in web.submit("/new", NEW_STUDY_FORM | {"study": name} | changes).json["error"]
    assert name not in store.studies()


def test_results_are_saved_all_or_none_and_once(web, store, name):
    study = create_square_study(store, name, 0)
    first, second, third = study.ask_batch(3)
    for row, cause in (("two", ""), "Trial 1, reward: 'two'"), (("1", "broke"), "Trial 1 has both"):
        form = build_result_form(first, "1") + build_result_form(second, *row)
        assert cause in web.submit("/study/tell", form, name=name).json["error"]
    assert study.status().pending == 3
    form = build_result_form(first, " 1,5 ") + build_result_form(second, failure="broke") + build_result_form(third)
    assert web.submit("/study/tell", form, name=name).json == {"message": "Saved 2 results."}
    assert "Trial 0 (7)" in web.submit("/study/tell", build_result_form(first, "7"), name=name).json["warning"]
    assert [(record.reward, record.reason) for record in study.log()] == [(1.5, ""), (None, "broke")]
    assert study.get_pending_trials() == [third]


def test_result_is_credited_to_values_that_were_used(web, store, name):
    study = create_square_study(store, name, 0)
    trial = study.ask()
    edit = [(f"actual:{trial.id}:x", "0,25"), (f"actual:{trial.id}:y", "")]
    assert (
        "other values but no result"
        in web.submit("/study/tell", build_result_form(trial) + edit, name=name).json["error"]
    )
    web.submit("/study/tell", build_result_form(trial, "3") + edit, name=name)
    assert [(record.params, record.reward) for record in study.log()] == [(trial.params | {"x": 0.25}, 3)]


def test_correction_keeps_other_outputs_and_their_errors(web, store, name):
    study = create_square_study(store, name, 0, outcome_constraints=["cost <= 3"])
    study.tell(study.ask(), {"reward": Measurement(50, 5), "cost": Measurement(2, 0.1), "note": 7})
    assert "message" in web.submit("/study/correct", {"output:reward": 5, "output:cost": 2}, name=name, index=0).json
    (record,) = study.log()
    assert (record.reward, record.sem, record.metrics) == (5, None, {"cost": 2, "note": 7})
    assert record.metric_sems == {"cost": 0.1}


def test_repeated_extension_counts_once(web, store, name):
    study = create_square_study(store, name, 0)
    for _ in range(2):
        web.submit("/study/extend", {"budget": 50, "count": 10}, name=name)
    assert study.status().budget == 60


def test_resume_offers_limit_from_before_pause(web, store, name):
    create_square_study(store, name, 1, max_exploration=0.07)
    web.submit("/study/pause", name=name)
    assert store.study(name).spec.max_exploration == 0
    assert web.get("/study/settings", name=name).html.select_one("[name=percent]")["value"] == "7"


def test_trials_are_sorted_filtered_and_paged(web, store, name):
    space = {"n": Int(0, 200), "kind": Choice(["b", "a", None])}
    study = store.create_study(name, space, direction="maximize", algorithm="logli", log=True)
    rows = [({"n": n, "kind": space["kind"].values[n % 3]}, None if n % 10 == 0 else math.sin(n)) for n in range(120)]
    study.add(rows)

    def list_numbers(**query):
        return list(map(int, list_column(web.get("/study/trials", name=name, **query).html, 3)))

    assert list_numbers() == list(range(119, 69, -1))
    assert list_numbers(page=3) == list_numbers(page=99) == list(range(19, -1, -1))
    by_reward = sorted((n for n in range(120) if n % 10), key=math.sin)
    assert list_numbers(sort="output:reward") == by_reward[::-1][:50]
    assert list_numbers(sort="output:reward", order="ascending", page=3) == by_reward[100:] + list(range(0, 120, 10))
    assert list_numbers(sort="parameter:kind")[:40] == list(range(0, 120, 3))
    assert list_numbers(state="failed", text="A") == [100, 70, 40, 10]
    assert list_numbers(column="parameter:n", low="7", high="9") == [9, 8, 7]
    study.add([({"n": 8, "kind": "a"}, 1.0)])
    assert list_numbers(column="parameter:n", low="7", high="9") == [8, 9, 8, 7]


def test_sort_order_follows_correction_from_another_client(web, store, name):
    study = create_square_study(store, name, 3)
    for number in 0, 2:
        study.correct(number, 10.0 + number)
        assert list_column(web.get("/study/trials", name=name, sort="output:reward").html, 0)[0] == f"Trial {number}"


def test_pages_read_bounded_part_of_long_log(web, store, name, monkeypatch):
    study = store.create_study(name, {"n": Int(0, 9)}, direction="maximize", algorithm="logli", log=True)
    study.add(({"n": n % 10}, n % 10 + math.sin(n)) for n in range(5000))
    record_counts, read_records = [], Store.read_records_at

    def count_records(*arguments):
        records = read_records(*arguments)
        record_counts.append(len(records))
        return records

    monkeypatch.setattr(Store, "read_records_at", count_records)
    for path in "/study", "/study/progress", "/study/model", "/study/trials", "/study/what-if":
        assert web.get(path, name=name).status == 200
    assert 1000 <= sum(record_counts) < 1100
    monkeypatch.setattr(log_scan, "MAX_SCAN_SECONDS", 1e-4)
    for expected in "first 1,000 of 5,000", "first 2,000 of 5,000":
        assert expected in web.get("/study/trials", name=name, sort="parameter:n").html.select_one("#match-count").text


@pytest.mark.parametrize("options", [{"log": False}, {"algorithm": "logli"}, {"algorithm": "logli", "log": False}])
def test_every_page_renders_without_log_or_model(web, store, name, options):
    create_square_study(store, name, 12, **options)
    for path in dashboard._PAGES.keys() - {"/study/trial"}:
        assert web.get(path, name=name).status == 200, path
    assert web.get("/study", name=name).html.select_one("#recommendation .number")
    has_charts = bool(web.get("/study/model", name=name).html.select("#effects svg, #map svg"))
    assert has_charts == (len(options) == 1)


def test_what_if_shows_model_prediction_or_cause(web, store, name):
    prediction = create_square_study(store, name, 12).predict({"x": 0.9, "y": 0.25})
    page = web.get("/study/what-if", name=name, **{"parameter:x": "0.9", "parameter:y": "0,25"}).html
    assert page.select_one(".value").text == loglip.formatting.format_estimate(prediction)
    assert "'x'" in web.get("/study/what-if", name=name, **{"parameter:x": "7"}).html.select_one(".error").text


def test_user_text_stays_text(web, store):
    name = f"../?&#{MARKUP}"
    space = {MARKUP: Choice([MARKUP, "=1+1"]), "x": Float(0, 1), "y": Float(0, 1)}
    study = store.create_study(name, space, objectives={"taste": "maximize"}, log=True)
    study.fail(study.ask(), f"{MARKUP}\u202e")
    for trial in study.ask_batch(10)[1:]:
        study.tell(trial, {"taste": trial.params["x"], MARKUP: 1})
    for path in dashboard._PAGES.keys() - {"/new"}:
        reply = web.get(path, name=name, index=0, search=MARKUP)
        assert (reply.status, "\u202e" in reply.body.decode()) == (200, False), path
        assert "<img" in reply.html.text
        assert not reply.html.select("[onerror], [style], style, script:not([src]), img:not([src$='icon.svg'])")
        assert "default-src 'none'; script-src 'self'; style-src 'self';" in reply.headers["content-security-policy"]
    reply = web.get("/study/trials.csv", name=name)
    assert reply.headers["content-disposition"].endswith('filename="img_src_x_onerror_alert_1_amp_script.csv"')
    assert {row[MARKUP] for row in csv.DictReader(io.StringIO(reply.body.decode("utf-8-sig")))} == {MARKUP, "'=1+1"}


def test_missing_study_page_or_record_is_named(web, store, name):
    create_square_study(store, name, 0)
    for reply, cause in [
        (web.get("/study", name="absent"), "no study named 'absent'"),
        (web.get("/absent"), "no page at '/absent'"),
        (web.get("/study/trial", name=name, index=0), "no record at index 0"),
    ]:
        assert (reply.status, cause in reply.html.select_one("#error-message").text) == (404, True)


def test_unchanged_page_is_not_sent_again(web, store, name):
    study = create_square_study(store, name, 1)
    client = web.with_headers(if_none_match=web.get("/study", name=name).headers["etag"])
    assert client.get("/study", name=name).status == 304
    study.tell(study.ask(), 1.0)
    assert client.get("/study", name=name).status == 200
