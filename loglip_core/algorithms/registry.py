"""Looks up algorithms by name, and converts their options to and from dicts."""

import dataclasses
import importlib
from collections.abc import Iterator, Mapping

from loglip_core import checks
from loglip_core.algorithms.base import Options

DEFAULT_ALGORITHM = "guided"

# The options class of each algorithm, in the module of the algorithm's name.
_CLASS_NAMES = {
    "guided": "Guided",
    "logli": "LogLi",
    "logli-paper": "LogLiPaper",
    "hoo": "Hoo",
    "zooming": "Zooming",
    "ablin": "ABLiN",
    "ucb1": "Ucb1",
}


class _Algorithms(Mapping[str, type[Options]]):
    """Imports an algorithm on use, to keep start-up quick."""

    def __getitem__(self, name: str) -> type[Options]:
        class_name = _CLASS_NAMES[name]
        options_class: type[Options] = getattr(
            importlib.import_module(f"{__package__}.{name.replace('-', '_')}"), class_name
        )
        return options_class

    def __iter__(self) -> Iterator[str]:
        return iter(_CLASS_NAMES)

    def __len__(self) -> int:
        return len(_CLASS_NAMES)


ALGORITHMS = _Algorithms()


def create_options(name: object, values: Mapping[str, object]) -> Options:
    """Return the options of the algorithm called `name`, with the fields in `values` set."""
    is_known = isinstance(name, str) and name in ALGORITHMS
    checks.require(is_known, f"algorithm must be one of {', '.join(ALGORITHMS)}, got {checks.abbreviate(name)}")
    options_class = ALGORITHMS[str(name)]
    field_names = [field.name for field in dataclasses.fields(options_class)]
    for key in values:
        checks.require(key in field_names, f"algorithm {name!r} has no option {key!r}; it has {', '.join(field_names)}")
    return options_class(**{key: tuple(value) if isinstance(value, list) else value for key, value in values.items()})


def get_option_values(options: Options) -> dict[str, object]:
    """Return the fields of `options` that differ from their defaults, as JSON-compatible values."""
    return {
        field.name: _normalize_option(value)
        for field in dataclasses.fields(options)
        if (value := getattr(options, field.name)) != field.default
    }


def _normalize_option(value: object) -> object:
    if isinstance(value, list | tuple):
        return [_normalize_option(item) for item in value]
    return value if value is None or isinstance(value, bool) else checks.validate_float("an option", value)
