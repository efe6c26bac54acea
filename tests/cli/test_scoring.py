"""Reading the reward from a program's output."""

import functools
import random

import pytest

import loglip
from loglip_cli.programs import output_stream
from loglip_cli.programs.scoring import RunFailure, Scorer

PARAMS = {"x": 0.25, "n": 7}
INVALID_VALUES = [
    *["nan", "-nan", "NaN", "-nan(ind)", "NaNQ", "inf", "-inf", "+Infinity", "\u221e", "*******", "  NaN"],
    *["1.#QNAN", "-1.#IND00", "1.#INF", "1.#J", "None", "N/A", "ERROR: solver diverged", "matrix is singular"],
    *["", "1.5e", "1.5e-", "-"],
]


@functools.cache
def build_scorer(patterns, expression):
    """As in `tune`, one scorer reads many runs."""
    return Scorer(patterns, expression, (), PARAMS)


def compute_reward(output, patterns=(), expression=None, chunk_size=2**16):
    scorer = build_scorer(tuple(patterns), expression)
    stream, data = scorer.create_stream("stdout"), output.encode()
    for start in range(0, len(data), chunk_size):
        stream.feed(data[start : start + chunk_size])
    stream.close()
    return scorer.compute_reward([stream], PARAMS, 1.5)[:2]


@pytest.mark.parametrize(
    ("output", "patterns", "expression", "expected"),
    [
        ("loss 9\nloss 3\ndone", [r"loss (\S+)"], None, (3, {})),
        ('{"seconds": 4}', [], "seconds * seconds()", (6, {"seconds": 4})),
        ('{"n": 3}', [], "n + x", (3.25, {"n": 3})),
        ("final loss\xa02", ["final\xa0loss (.*)"], None, (2, {})),
        ("yield 4", [r"yield (?P<yield>\S+)"], None, (4, {"yield": 4})),
        ('{"a": {"in": 3}, "b in": 2}', [], "a.in * 'b in'", (6, {"a.in": 3, "b in": 2})),
        ("took 12 steps\n", [r"\d+"], None, (12, {})),
        ("CL = 1\nCD = .5\n", [r"CL = (?P<cl>\S+)", r"CD = (?P<cd>\S+)$"], "cl / cd", (2, {"cl": 1, "cd": 0.5})),
        ("t=4\r\n", [r"t=(?P<t>.*)$"], "-sqrt(t) ** 3 + max(n, 1) * abs(-x)", (-6.25, {"t": 4})),
        ('{"loss": 9}\n{"loss": 1, "t": 2, "id": "a"}\n{"done": "yes"}\nbye', [], "loss", (1, {"loss": 1, "t": 2})),
        ('log\n{\n "runs": [\n  {"v": 1},\n  {"v": 2}\n ]\n}', [], "runs[-1].v", (2, {"runs.-1.v": 2})),
        ('{"val/loss": "1e-05", "bad": NaN}', [], "'val/loss'", (1e-05, {"val/loss": 1e-05})),
        ("a=1 b=2\na=nan b=-3\n", [r"a=(?P<a>[\d.]+) b=(?P<b>[\d.]+)"], "b", (-3, {"b": -3})),
    ],
)
def test_reward_and_metrics_come_from_patterns_json_fields_and_arithmetic(output, patterns, expression, expected):
    assert compute_reward(output, patterns, expression) == expected


@pytest.mark.parametrize(
    ("line", "pattern", "expression"),
    [
        ("loss={}", r"loss=([\d.]+)", None),
        ("loss={}", r"loss=(\S+)", None),
        ("loss={}", r"(?<=loss=)\d+\.\d+", None),
        ("Loss: {}", r"(?i)^loss:\s*([-+.\de]+)$", None),
        ("step 3 loss {}", r"loss (\d+\.\d+)", None),
        ("loss={} acc=0.5", r"loss=(?P<loss>[\d.]+) acc=(?P<acc>[\d.]+)", "loss + acc"),
        ("acc=0.5 loss={}", r"acc=(?P<acc>[\d.]+) loss=(?P<loss>[\d.]+)", "loss + acc"),
        ("loss={}", r"acc=(?P<acc>[\d.]+)|loss=(?P<loss>[\d.]+)", "loss"),
        ('{{"step": 3, "loss": {}}}', None, "loss"),
        ('  {{"loss": {}}}', None, "loss"),
        ('{{\n  "val": {{\n    "loss": {}\n  }}\n}}', None, "val.loss"),
    ],
)
@pytest.mark.parametrize("ending", ["", "\n", "\nDone\n"])
def test_invalid_last_value_fails_the_run(line, pattern, expression, ending):
    patterns, valid_lines = [pattern] if pattern else [], f"{line.format(0.9)}\n{line.format(0.7)}\n"
    assert compute_reward(valid_lines, patterns, expression)[0] in (0.7, 1.2)
    for value in INVALID_VALUES:
        with pytest.raises(RunFailure):
            pytest.fail(f"{value!r}: {compute_reward(valid_lines + line.format(value) + ending, patterns, expression)}")


def test_invalid_last_line_fails_the_run():
    for value in filter(None, [*INVALID_VALUES, "0."]):
        with pytest.raises(RunFailure):
            compute_reward(f"0.9\n0.7\n{value}")


@pytest.mark.parametrize(
    ("output", "pattern"),
    [
        ("0.9\n0.7\nnan\n", r"[\d.]+"),
        ("0.9\n0.7\n*****\n", r"^([\d.]+)$"),
        ("  1  0.9\n  2  ******\n", r"^\s*\d+\s+([\d.]+)$"),
        ("0.9 ms\nnan ms\n", r"([\d.]+) ms"),
        ("0.9 ms\n***** ms\n", r"([\d.]+) ms"),
        ("step 1 loss 0.9\nfinal loss ******\n", r"loss ([\d.]+)"),
        ("0.9 ms\nN/A ms\n", r"([\d.]+) ms"),
        ("res 0.1 loss 0.9\nres nan loss nan\n", r"res \d+\.\d+ loss ([\d.]+)"),
        ("loss=0.9 t=1\nloss=nan t=2\n", r"loss.*?([\d.]+)"),
        ("loss=0.9 t=1\nloss=nan t=2\n", r"loss\D+([\d.]+)"),
        ("epoch 1 loss=0.9\nfinal loss=could not be computed\n", r"loss=([\d.]+)"),
        ("loss 0.9\nloss diverged at step 3\n", r"loss ([\d.]+)"),
        ("loss=0.9\nloss=0.", r"loss=([\d.]+)"),
        ("loss=0.9\nlos", r"loss=([\d.]+)"),
        ("loss=0.9, acc=1\nloss=0.7, a", r"loss=([\d.]+), acc"),
        ("loss=0.9, acc=1\nloss=nan\n", r"loss=([\d.]+), acc"),
    ],
)
def test_earlier_match_never_replaces_an_invalid_occurrence(output, pattern):
    with pytest.raises(RunFailure, match=r"is (nan|not a number)"):
        compute_reward(output, [pattern])


@pytest.mark.parametrize(
    ("last_lines", "expression"),
    [
        ('{"loss": 0.', "loss"),
        ('{"step": 3, "lo', "loss"),
        ("{'loss': nan}", "loss"),
        ('  {"loss": NaN}', "loss"),
        ('{"loss": 0.5}{"loss": null}', "loss"),
        ('50%|###| {"loss": NaN}', "loss"),
        ('{"val": null}', "val.loss"),
        ('{"val": "error"}', "val.loss"),
        ('{"runs": []}', "runs[-1]"),
    ],
)
def test_earlier_json_object_never_replaces_an_invalid_one(last_lines, expression):
    with pytest.raises(RunFailure, match=r"is (nan|not a number)"):
        compute_reward('{"loss": 1, "val": {"loss": 1}, "runs": [1]}\n' + last_lines, expression=expression)


@pytest.mark.parametrize(
    ("output", "pattern", "expected"),
    [
        ("gain=1.0\ngain=-4.0\n", r"gain=([\d.]+)", -4),
        ("gain=-4.0\n", r"gain=([\d.]+)", -4),
        ("gain=1.0\ngain=+4.0\n", r"gain=([\d.]+)", 4),
        ("gain=1.0\ngain=\u22124.0 dB\n", r"gain=(-?[\d.]+)", -4),
        ("gain=10.0\ngain= 4.0\n", r"gain=(\S+)", 4),
        ("gain=1.0 dB\ngain=4.0e-05 dB\n", r"gain=([\d.]+) dB", 4e-05),
        ("gain=1.5\ngain=0\n", r"gain=(\d+\.\d+)", 0),
        ("gain=0.5\ngain=1.5\n", r"gain=(0\.\d+)", 1.5),
        ("1.5\n-4.0\n", r"^([\d.]+)$", -4),
        ("-4.0\n", r"^([\d.]+)$", -4),
        ("1.5\n1e-05\n", r"\d+\.\d+", 1e-05),
        ("gain=nan\ngain=****\ngain=2\n", r"gain=([\d.]+)", 2),
    ],
)
def test_last_occurrence_is_read_though_the_pattern_does_not_match_it(output, pattern, expected):
    assert compute_reward(output, [pattern])[0] == expected


@pytest.mark.parametrize(
    ("output", "pattern"),
    [
        ("val loss=0.5\ntrain loss=nan\n", r"val loss=([\d.]+)"),
        ("loss=0.5 (val)\nloss=0.3 (train)\nloss=nan (train)\nloss=0.2\n", r"loss=([\d.]+) \(val\)"),
        ("loss=0.5\nloss=0.3 (train)\n", r"loss=([\d.]+)$"),
        ("fold 1 loss=0.5\nfold 2 loss=nan\n", r"fold 1 loss=([\d.]+)"),
        ("epoch 10 loss=0.5\nepoch 11 loss=0.3\n", r"epoch \d*0 loss=([\d.]+)"),
        ("val 0.5\ntrain 0.3\n", r"(?P<phase>val|test) (?P<score>[\d.]+)"),
        ("loss 0.5\nloss history saved\nplotting the loss curve\n", r"loss ([\d.]+)"),
        ("loss=0.5\noptions: loss=mse\n", r"loss=([\d.]+)"),
        ("Run time: 0.5\nEnd time: Fri Jan 8\n", r"time: ([\d.]+)"),
        ("0.5\ndone in 3 steps\ninfo: 0 errors\n*** End ***\n" + "*" * 60, r"\d+\.\d+"),
        ("0.5 is the result\n3 warnings\n", r"^(\d+\.\d+)"),
        ("0.5\nDone\n", r"^([\d.]+)$"),
        ("0.5 ms\nall times in ms\n", r"([\d.]+) ms"),
        ("** Result 0.5 **\n** Result saved to disk **\n", r"Result.*?([\d.]+)"),
        ("loss=0.5", r"loss=([\d.]+)"),
        ("took 0.5 s\n3 steps\n0 failed steps\n", r"(\d+\.\d+) s"),
        ("took 0.5 s\ntook 3 tries\n", r"took (\d+\.\d+)"),
    ],
)
def test_lines_that_a_pattern_excludes_are_ignored(output, pattern):
    assert compute_reward(output, [pattern])[0] == 0.5


@pytest.mark.parametrize(
    "output",
    [
        '{"loss": 0.5}\n{"event": "saved"}\n{not json}\n{\'lr\': 0.1}\n',
        '{"loss": 0.5, "parts": [\n  {"loss": 9}\n]}\n',
        '{"parts": [\n  {"loss": 9},\n  {"loss": 0.5}\n]}\n',
        '[\n  {"loss": 9},\n  {"loss": 0.5}\n]\n',
        '{"loss": NaN}\n{"loss": nan}\n{"loss": 0.5}\nbest: {"loss": 0.1}\n',
        '{"loss": 9}\n  {"loss": 0.5}\n',
    ],
)
def test_json_field_comes_from_the_last_object_that_has_it(output):
    assert compute_reward(output, expression="loss")[0] == 0.5


def test_diverged_run_is_logged_as_failed_when_read_from_a_file(cli):
    cli.script("sim", 'echo loss=0.9 > out; case $1 in a) echo loss=0.7;; *) echo "loss=$1";; esac >> out')
    cli("tune --choice c=a,nan --minimize --budget 4 --output out", "--pattern", r"loss=([\d.]+)", "--", "./sim", "{c}")
    assert {(record.params["c"], record.reward) for record in cli.log()} == {("a", 0.7), ("nan", None)}


@pytest.mark.parametrize(
    ("output", "pattern", "expected"),
    [
        ("loss 1.5e-05", r"loss ([\d.]+)", 1.5e-05),
        ("loss 12.75D+02", r"loss (\d+)", 1275),
        ("loss 1.5d2", r"loss ([\d.]+)", 150),
        ("loss 1.Q+02", r"loss (\S+)", 100),
        ("loss 1.e-3", r"loss (\d+)", 1e-3),
        ("loss 0.4312-105", r"loss ([\d.]+)", 4.312e-106),
        ("loss -.4312-105", r"loss (\S+)", -4.312e-106),
        ("loss 1.5e\u221205", r"loss ([\d.]+)", 1.5e-05),
        ("0.1E+01-0.2E+01", r"([\d.E+]+)$", -2),
        ("712.5", r"(\d)", 712.5),
        ("at -1.5e-05 s", r"([\d.]+) s", -1.5e-05),
        ("took 12.5 ms", r"(\d+) ms", 12.5),
        ("change=-0.5", r"\d+\.\d+", -0.5),
        ("run-7 done", r"(\d+) done", 7),
        ("---7", r"\d+", 7),
        ("loading...7 done", r"(\d+) done", 7),
        ("step no.7 done", r"(\d+) done", 7),
        ("up 5d12h", r"up (\d+)", 5),
        ("gap 5eV", r"gap (\d+)", 5),
        ("passed 45/50", r"passed (\d+)", 45),
        ("it took 3.", r"took (\d+)", 3),
        ("1.252.75", r"^(\d\.\d\d)", 1.25),
        ("1.234-105.678", r"^([\d.]+)", 1.234),
        ("12345678", r"^.{2}(.{4})", 3456),
        ("12.75", r"(\d+)\.", 12),
        ("3,128", r"^(\d+),", 3),
        ("3,128", r",(\d+)", 128),
        ("3,128", r"\d+,\s*(\d+)", 128),
        ("1,2,3.5,4", r"^(?:[^,]*,){2}([^,]*),", 3.5),
        ("0.5,1.25", r"([\d.]+)$", 1.25),
        ("0.5,1.25", r"^([\d.]+)", 0.5),
    ],
)
def test_partial_match_reads_the_whole_number(output, pattern, expected):
    assert compute_reward(output, [pattern])[0] == expected


@pytest.mark.parametrize(
    "pattern",
    [
        *[r"(\d)", r"\d+", r"-?[\d.]+", r"v = ([\d.]+)", r"v = (\d)", r"(\d+) ms", r"v = ([\d.]+) ms"],
        *[r"v.*?([\d.]+)", r"v.*(\d)", r"v\D+(\d+)", r"v = (\d+).*ms", r"v = (\d+)\b", r"v = -?(\d\.\d)"],
    ],
)
def test_any_printed_number_is_read_exactly(pattern):
    rng = random.Random(0)
    for _ in range(60):
        value = rng.uniform(-9, 9) * 10.0 ** rng.choice([-200, -105, -7, -1, 0, 2, 5, 20])
        text = format(value, rng.choice(["", ".4e", ".3E", "+.6g", ".2f", ".0f"]))
        variants = [text, text.replace("-", "\u2212"), text.replace("E", "D"), text.replace("E-105", "-105")]
        assert compute_reward(f"v = 1.5 ms\nv = {rng.choice(variants)} ms\n", [pattern])[0] == float(text)


@pytest.mark.parametrize("pattern", [r"took ([\d.]+)", r"([\d.]+) ms", r"took (\d+).*ms"])
@pytest.mark.parametrize("number", ["1,500.5", "0,5", "1.234,5"])
def test_number_with_a_comma_fails_with_a_hint(pattern, number):
    with pytest.raises(RunFailure, match="print numbers with no comma"):
        compute_reward(f"took {number} ms", [pattern])


@pytest.mark.parametrize("pattern", [r"took ([\d.]+)", r"(\d+) ms"])
@pytest.mark.parametrize("number", ["1_000", "1'000", "1:05.3", "0x10", "1.5\u00d710^3", "0.5-100", "1.2.3"])
def test_ambiguous_number_is_never_read_in_part(pattern, number):
    with pytest.raises(RunFailure, match="not a number"):
        compute_reward(f"took {number} ms", [pattern])


@pytest.mark.parametrize(
    ("output", "expression", "reason"),
    [
        ("1\ndone in 3 s", None, "not a number: 'done in 3 s'"),
        ("1,5", None, "not a number"),
        ("-nan", None, "is nan"),
        ("-1.#INF", None, "is -inf"),
        ("1e200", None, "too large"),
        ('{"a": 1}', "b", "has the field 'b'"),
        ('{"a": 1}\n{"a": null}', "a", "a is not a number: None"),
        ('{"a": 0}', "1 / a", "division by zero"),
        ('{"a": 9}', "a ** a ** a", "cannot be computed"),
        ('{"a": -1}', "a ** 0.5", "cannot be computed"),
        ('{"a": 1e99}', "min(1, a*a*a*a - a*a*a*a)", "is nan"),
    ],
)
def test_missing_reward_fails_with_its_reason(output, expression, reason):
    with pytest.raises(RunFailure, match=reason):
        compute_reward(output, expression=expression)


@pytest.mark.parametrize(
    "expression", ["__import__('os').getpid()", "[a for a in b]", "a if b else c", "a ^ 2", "a +", "", "minutes()"]
)
def test_expression_accepts_only_arithmetic(expression):
    with pytest.raises(loglip.InvalidInput, match="--score"):
        compute_reward("", expression=expression)


def test_result_does_not_depend_on_window_boundaries(monkeypatch):
    monkeypatch.setattr(output_stream, "WINDOW_SIZE", 24)
    for offset in range(60):
        output = "." * offset + "\nvalue\r\n123456\r\n" + "log\n" * 40
        assert compute_reward(output, [r"^value\n(\d+)"], chunk_size=3)[0] == 123456
        with pytest.raises(RunFailure, match="not a number: 'no result'"):
            compute_reward("v=1\n" + output + "v=no result\n" + output, [r"v=(\d+)"], chunk_size=3)
