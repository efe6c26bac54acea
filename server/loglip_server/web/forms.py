"""Converts between the text of form fields and the values of a study. Each error names its field."""

import contextlib
import urllib.parse
from collections.abc import Iterator, Mapping

from starlette.datastructures import QueryParams

from loglip.tables.cells import ChoiceIndex
from loglip.tables.numbers import parse_number
from loglip_core import checks
from loglip_core.errors import InvalidInput
from loglip_core.space import Choice, Parameter, Params, Value

PARAMETER_PREFIX = "parameter:"  # Of the fields that hold a configuration.


def build_url(path: str, **query: object) -> str:
    """Omit each field of `query` that is None or empty."""
    text = urllib.parse.urlencode({key: value for key, value in query.items() if value not in (None, "")})
    return f"{path}?{text}" if text else path


def build_configuration_url(study_name: str, params: Params) -> str:
    fields = {PARAMETER_PREFIX + name: encode_value(value) for name, value in params.items()}
    return build_url("/study/what-if", name=study_name, **fields)


def encode_value(value: Value) -> str:
    """Return text that differs for any two values of a choice, such as 1, 1.0, True and "1"."""
    return ascii(value)


@contextlib.contextmanager
def name_field(label: str) -> Iterator[None]:
    try:
        yield
    except InvalidInput as error:
        raise InvalidInput(f"{label}: {error}") from None


def parse_float(label: str, text: str) -> float:
    """A point is a decimal mark. So is a comma, unless it could separate thousands, as in 1,234."""
    with name_field(label):
        checks.require(text.strip(), "enter a number")
        return parse_number(text.strip(), None if "," in text else ".")


def parse_int(label: str, text: str) -> int:
    with contextlib.suppress(ValueError):
        return int(text)  # Exact beyond the 53 bits of a float.
    with name_field(label):
        checks.require(text.strip(), "enter a whole number")
        number = parse_number(text.strip(), None)
        checks.require(number.is_integer(), f"{text.strip()} is not a whole number")
    return int(number)


def parse_value(label: str, parameter: Parameter, text: str) -> Value:
    """Parse a number, or a choice that was typed or is in the form of `encode_value`."""
    if not isinstance(parameter, Choice):
        with contextlib.suppress(ValueError):
            return int(text)
        return parse_float(label, text)
    for value in parameter.values:
        if encode_value(value) == text:
            return value
    with name_field(label):
        index = ChoiceIndex(parameter)
        return index.require_one(text, index.match_text(text))


def parse_outputs(label: str, texts: Mapping[str, str]) -> dict[str, float]:
    return {name: parse_float(f"{label}{name}", text) for name, text in texts.items()}


def split_lines(text: str) -> list[str]:
    return [line.strip() for line in text.splitlines() if line.strip()]


def list_rows(form: QueryParams, prefix: str, *names: str) -> list[dict[str, str]]:
    """Group the repeated fields `prefix + name` into rows, with their text stripped."""
    columns = [form.getlist(prefix + name) for name in names]
    checks.require(len(set(map(len, columns))) == 1, f"the form must have the same number of each {prefix}* field")
    return [dict(zip(names, map(str.strip, row), strict=True)) for row in zip(*columns, strict=True)]
