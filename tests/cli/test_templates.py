"""Rendering a trial's values into a program's arguments and input."""

import argparse
import random
import shutil
import subprocess
from decimal import Decimal

import pytest

from loglip_cli.programs.template import Template

VALUES = {"x": 0.25, "n": 7, "on": True, "wing.span": 2, "c": "a b"}


def render_value(text, value):
    return Template(text, ["x"], "the template").render({"x": value})


def generate_floats():
    rng = random.Random(0)
    magnitudes = [rng.uniform(-10, 10) * 10.0**exponent for exponent in range(-300, 150, 7)]
    return [*magnitudes, -5.7e-05, 1e16, -1e22, 5e-324, 0.0, 3.0]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("{x} {x:.1e} {n:03d} {n:>3} {on} {on:d} {wing.span} {c!q}", "0.25 2.5e-01 007   7 true 1 2 'a b'"),
        ('{"a": {"b": {x}}}', '{"a": {"b": 0.25}}'),
        ('{{"a": {{"b": {x}}}}}', '{"a": {"b": 0.25}}'),
        ("inlet\n{\n  value {x};\n}", "inlet\n{\n  value 0.25;\n}"),
        ("{{x}} is {x}", "{x} is 0.25"),
        ("{ {{print}} ${HOME} ${x} {n} {} {1,2}", "{ {print} ${HOME} ${x} 7 {} {1,2}"),
        ("a{color:red}", "a{color:red}"),
    ],
)
def test_render_replaces_placeholders_and_keeps_other_braces(text, expected):
    assert Template(text, VALUES, "the template").render(VALUES) == expected


@pytest.mark.parametrize(
    ("text", "value", "expected"),
    [
        ("{x}", 1e16, "10000000000000000.0"),
        ("{x}", 3.0, "3.0"),
        ("{x}", -(2**53) + 1, "-9007199254740991"),
        ("{x!q}", -5.7e-05, "-0.000057"),
        ("{x:>11}", -5.7e-05, "  -0.000057"),
        ("{x:+010}", 5.7e-05, "+00.000057"),
        ("{x:_}", 1234.5, "1_234.5"),
        ("{x:g}", -5.7e-05, "-5.7e-05"),
        ("{x}", "-1e-5", "-0.00001"),
        ("{x}", "1e3", "1e3"),
    ],
)
def test_number_has_an_exponent_only_on_request(text, value, expected):
    assert render_value(text, value) == expected


def test_argparse_reads_every_float_exactly():
    parser = argparse.ArgumentParser(exit_on_error=False)
    parser.add_argument("--shift", type=float)
    for value in generate_floats():
        assert parser.parse_args(["--shift", render_value("{x}", value)]).shift == value


@pytest.mark.external
@pytest.mark.skipif(not shutil.which("bc"), reason="bc is not installed")
def test_bc_reads_every_float_exactly():
    values = generate_floats()
    script = "".join(render_value("{x}\n", value) for value in values)
    output = subprocess.run(["bc"], input=script, capture_output=True, text=True, check=True).stdout
    assert [*map(Decimal, output.replace("\\\n", "").split())] == [Decimal(repr(value)) for value in values]
