"""Changing a tuning constant does not change which checkpoints open, or what they recommend."""

import dataclasses
import importlib
import pkgutil

import pytest

import loglip
from loglip_core import algorithms
from loglip_core.algorithms.guided.config import CONFIG
from loglip_core.serialization import format_limits
from tests.compatibility import reports
from tests.compatibility.test_format1 import EXPECTED, read_checkpoint

MODULES = [
    importlib.import_module(f"{algorithms.__name__}.{module.name}")
    for module in pkgutil.iter_modules(algorithms.__path__)
    if not module.ispkg
]
# Tags are stored with pending trials. The others are properties of float32 coordinates and of the format.
NON_TUNING_SUFFIXES = ("_TAG", "RESOLUTION", "_MAX_LEVEL", "FAILURE", "OUTLIER", *dir(format_limits))
FIXTURE_NAMES = [name for name, expected in EXPECTED.items() if expected["spec"]["algorithm"]["name"] != "guided"]


def is_tuning_constant(name, value):
    is_config = dataclasses.is_dataclass(value) and not isinstance(value, type)
    return name.isupper() and not name.endswith(NON_TUNING_SUFFIXES) and (type(value) in (int, float) or is_config)


def scale_constant(value, factor):
    if dataclasses.is_dataclass(value):
        return type(value)(*(scale_constant(field, factor) for field in dataclasses.astuple(value)))
    if isinstance(value, bool):
        return not value
    return max(round(value * factor), 1) if isinstance(value, int) else value * factor


CONSTANTS = {
    name: [module for module in MODULES if name in vars(module)]
    for module in MODULES
    for name, value in vars(module).items()
    if is_tuning_constant(name, value)
}


def test_tuning_constants_are_discovered():
    assert {"_NOISE_MEMORY", "_MAX_CURSORS", "INITIAL_RADIUS", "_ELIMINATION_CONFIG"} <= CONSTANTS.keys()


@pytest.mark.parametrize("constant", CONSTANTS)
def test_fixtures_open_with_a_scaled_constant(constant, monkeypatch):
    originals = [(module, getattr(module, constant)) for module in CONSTANTS[constant]]
    for factor in 0.05, 20:
        for module, value in originals:
            monkeypatch.setattr(module, constant, scale_constant(value, factor))
        for name in FIXTURE_NAMES:
            study, expected = loglip.Study.restore(read_checkpoint(name)), EXPECTED[name]
            assert reports.describe_status(study.status()) == expected["status"]
            assert (study.best() and study.best().params) == (expected["best"] and expected["best"]["params"])


def scale_field(value, factor):
    if isinstance(value, tuple):
        return tuple(scale_field(each, factor) for each in value)
    return scale_constant(value, factor)


@pytest.mark.parametrize("factor", [0.05, 20])
def test_guided_fixtures_open_with_a_scaled_config(factor, monkeypatch):
    names = [name for name in EXPECTED if name not in FIXTURE_NAMES]
    saved = {name: loglip.Study.restore(read_checkpoint(name)).checkpoint() for name in names}
    for field, value in dataclasses.asdict(CONFIG).items():
        monkeypatch.setitem(vars(CONFIG), field, scale_field(value, factor))
    for name in names:
        expected = EXPECTED[name]["best"]
        for checkpoint in read_checkpoint(name), saved[name]:
            best = loglip.Study.restore(checkpoint).best()
            assert (best and best.params) == (expected and expected["params"])
