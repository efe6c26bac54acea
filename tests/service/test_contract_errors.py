"""Invalid input raises the same error on every backend, and changes nothing."""

import math

import pytest

from loglip import BadCheckpoint, Choice, Float, InvalidInput, LimitExceeded
from loglip_core import limits
from tests.service.studies import LINE, get_counts, run_trials

INVALID = [
    (lambda study, trial: study.tell(trial, math.nan), "finite number, got nan.*fail"),
    (lambda study, trial: study.tell(trial, math.inf), "finite number, got inf.*fail"),
    (lambda study, trial: study.tell(trial, -math.inf), "finite number, got -inf"),
    (lambda study, trial: study.tell(trial, "0.5"), "finite number, got '0.5'"),
    (lambda study, trial: study.tell(trial, None), "finite number, got None.*fail"),
    (lambda study, trial: study.tell(trial, [1.0]), r"finite number, got \[1.0\]"),
    (lambda study, trial: study.tell(trial, 1e308), r"to 1e\+100, got 1e\+308"),
    (lambda study, trial: study.tell(trial, 10**400), "finite number"),
    (lambda study, trial: study.tell(trial, [10**5000]), r"finite number, got \[about 1e5000\]"),
    (lambda study, trial: study.ask_batch(-(10**5000)), "at least 1, got about -1e5000"),
    (lambda study, trial: study.tell(trial.number, 1.0), "a trial or its id, got 0"),
    (lambda study, trial: study.tell(trial.id[1:], 1.0), "a trial or its id"),
    (lambda study, trial: study.tell(trial, 1.0, metrics={"drag": "low"}), "metric 'drag'"),
    (lambda study, trial: study.tell(trial, 1.0, metrics=[1.0]), "metrics must be a dict"),
    (lambda study, trial: study.tell_batch([(trial, 1.0), (trial, math.nan)]), "finite number"),
    (lambda study, trial: study.tell_batch([(trial, 1.0), (trial, None)]), "finite number"),
    (lambda study, trial: study.tell_batch((trial, 1.0)), r"list of \(trial, reward\) pairs"),
    (lambda study, trial: study.tell_batch(None), r"list of \(trial, reward\) pairs"),
    (lambda study, trial: study.exchange([(trial, 1.0)], -1), "n must be at least 0, got -1"),
    (lambda study, trial: study.exchange([(trial, 1.0)], lease=0), "lease must be above 0"),
    (lambda study, trial: study.exchange([(trial, 1.0)], timeout=-1), "timeout"),
    (lambda study, trial: study.fail(trial, ValueError()), "reason must be text"),
    (lambda study, trial: study.ask_batch(0), "n must be at least 1, got 0"),
    (lambda study, trial: study.ask_batch(1.5), "an integer, got 1.5"),
    (lambda study, trial: study.ask(lease=1e9), "lease"),
    (lambda study, trial: study.renew(trial, math.nan), "lease"),
    (lambda study, trial: study.release(None), "a trial or its id, got None"),
    (lambda study, trial: study.extend(0), "at least 1"),
    (lambda study, trial: study.add([({"x": 0.5}, 1.0), ({"x": "high"}, 1.0)]), "result 2: parameter 'x'"),
    (lambda study, trial: study.add([({"y": 0.5}, 1.0)]), "no parameter 'y'"),
    (lambda study, trial: study.add([({"x": 0.5}, math.nan)]), "result 1: the reward"),
]

OVER_LIMIT = [
    (lambda study, trial: study.ask_batch(limits.BATCH + 1), "10,001, and the limit is 10,000"),
    (lambda study, trial: study.tell_batch([(trial, 1.0)] * (limits.BATCH + 1)), "the limit is 10,000"),
    (lambda study, trial: study.tell(trial, 1.0, metrics=dict.fromkeys(map(str, range(101)), 1)), "limit is 100"),
    (lambda study, trial: study.extend(limits.BUDGET), "the limit is 1,000,000,000,000,000"),
    (lambda study, trial: study.extend(10**5000), "about 1e5000, and the limit is"),
]


@pytest.mark.parametrize(("error", "calls"), [(InvalidInput, INVALID), (LimitExceeded, OVER_LIMIT)])
def test_invalid_call_names_cause_and_leaves_trial_pending(create, error, calls):
    study = create()
    trial = study.ask()
    before = study.checkpoint()
    for call, cause in calls:
        with pytest.raises(error, match=cause):
            call(study, trial)
        assert study.checkpoint() == before, cause
    assert get_counts(study) == (0, 0, 1)
    assert study.tell(trial, 1.0)


def test_invalid_spec_names_parameter_and_rule(create):
    for space, options, cause in [
        ({"x": Float(2, 1)}, {}, "parameter 'x': low must not be above high"),
        ({"x": Float(-1, 1, log=True)}, {}, "parameter 'x': a log range must lie above zero"),
        ({}, {}, "at least one parameter"),
        ({"c": Choice(["a", "a"])}, {}, "parameter 'c': .*'a' is repeated"),
        (LINE, {"direction": "max"}, "'maximize' or 'minimize', got 'max'"),
        (LINE, {"budget": 0}, "budget must be at least 1"),
        (LINE, {"seed": -1}, "seed must be at least 0"),
        (LINE, {"algorithm": "tpe"}, "one of guided, .*got 'tpe'"),
        (LINE, {"algorithm": "logli-paper", "budget": None}, "needs a budget"),
        (LINE, {"start": {"x": 2}}, "start: parameter 'x'"),
    ]:
        with pytest.raises(InvalidInput, match=cause):
            create(space, **options)


def test_spec_over_limit_is_rejected_at_creation(create):
    large_choice = Choice([f"{index:01000}" for index in range(9_000)])
    for space, options, cause in [
        ({f"x{index}": Float(0, 1) for index in range(limits.PARAMETERS + 1)}, {}, "number of parameters"),
        ({"x" * (limits.NAME_LENGTH + 1): Float(0, 1)}, {}, "length of its name"),
        ({"c": Choice(range(10**12))}, {}, "number of values"),
        ({"c": large_choice}, {}, "size of the spec"),
        (LINE, {"max_pending": limits.PENDING + 1}, "max_pending"),
        (LINE, {"budget": 10**5000}, "budget is about 1e5000, and the limit is"),
    ]:
        with pytest.raises(LimitExceeded, match=cause):
            create(space, **options)


def test_study_without_budget_cannot_be_extended(create):
    with pytest.raises(InvalidInput, match="no budget"):
        create(budget=None).extend(1)


def test_corrupt_checkpoint_is_rejected_with_cause(create, restore):
    study = create()
    run_trials(study, 5)
    data = study.checkpoint()
    for corrupt, cause in [
        (b"", "truncated"),
        (data[:-9], "truncated"),
        (data[:40] + bytes([data[40] ^ 1]) + data[41:], "checksum"),
        (data[:4] + (999).to_bytes(2, "little") + data[6:], "format version 999"),
        (b"\x80\x04 a pickle", "not a loglip checkpoint"),
        ("study.ckpt", "must be bytes, got str"),
        (data + bytes(limits.CHECKPOINT_BYTES), "the limit is"),
    ]:
        with pytest.raises(BadCheckpoint, match=cause):
            restore(corrupt)
    assert get_counts(restore(bytearray(data))) == (5, 0, 0)
