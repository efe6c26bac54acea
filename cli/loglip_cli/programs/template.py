"""Text with placeholders for a trial's values: `{name}`, `{name:.3f}`, or `{name!q}` to quote one for a shell.

A section, `{name?text}`, is rendered only if `name` has a value. Braces that contain no name are literal, as is a
shell's `${NAME}`, and `{{name}}` renders as `{name}`. In a template that doubles every literal brace, as for
`str.format`, each pair renders as one brace.
"""

import copy
import re
import shlex
from collections.abc import Collection, Iterator, Mapping
from decimal import Decimal
from typing import NamedTuple, Self

from loglip import formatting
from loglip_core import checks
from loglip_core.errors import InvalidInput

_LAYOUT_SPEC = r"(?:[^{}\n]?[<>=^])?[-+ ]?z?\#?\d*[,_]?"  # A format spec up to its precision.
_FORMAT_SPEC = rf"{_LAYOUT_SPEC}(?:\.\d+)?[a-zA-Z%]?"
_NEGATIVE_WITH_EXPONENT = re.compile(r"-(?:\d+\.?\d*|\.\d+)[eE][-+]?\d{1,3}")
_MAX_SECTION_DEPTH = 32


class Placeholder(NamedTuple):
    name: str
    conversion: str  # "q" quotes the value for a shell, "s" declares that it is code, and "" does neither.
    format_spec: str


class Guard(NamedTuple):
    """The condition of a section: `name` is active and not None, and, if `is_flag`, not false."""

    name: str
    is_flag: bool = False  # The section has no placeholder for `name`, so only its presence can pass the value.

    def is_met(self, value: object) -> bool:
        return value is not None and not (self.is_flag and formatting.format_value(value).lower() == "false")


class Template:
    """`text`, split into `parts`: literal strings and placeholders for `names`. Errors call the template `label`.

    Only one of `section_names` can begin a section.
    """

    def __init__(self, text: str, names: Collection[str], label: str, section_names: Collection[str] = ()) -> None:
        self.text, self.label = text, label
        segments = list(self._split_sections(text, section_names, ()))
        known_name = "|".join(map(re.escape, names))
        field = rf"(?P<name>{known_name}|[^\W\d]\w*)(?:!(?P<conversion>[qs]))?(?::(?P<format_spec>{_FORMAT_SPEC}))?"
        placeholder = rf"(?<!\$)\{{{field}\}}"
        regex = re.compile(rf"(?P<escaped>\{{\{{|\}}\}})|{placeholder}")
        # If some literal brace is single, only {{name}} is an escape.
        if any(re.search("[{}]", regex.sub("", segment)) for segment, _ in segments):
            regex = re.compile(rf"\{{(?P<escaped>\{{[^\W\d]\w*\}})\}}|{placeholder}")
        # Each part, with the guards of the sections that contain it.
        self._guarded_parts = [
            (part, guards) for segment, guards in segments for part in self._parse_parts(segment, regex, names)
        ]

    def _split_sections(
        self, text: str, names: Collection[str], guards: tuple[Guard, ...]
    ) -> Iterator[tuple[str, tuple[Guard, ...]]]:
        """Yield the pieces of `text` between the delimiters of its sections, each with its guards."""
        checks.check_limit(f"the depth of the sections in {self.label}", len(guards), _MAX_SECTION_DEPTH)
        opening, end = re.compile(rf"(?<!\$)\{{({'|'.join(map(re.escape, names))})\?"), 0
        while names and (match := opening.search(text, end)):
            yield text[end : match.start()], guards
            depth = 1
            for brace in re.compile("[{}]").finditer(text, match.end()):
                if not (depth := depth + (1 if brace[0] == "{" else -1)):
                    break
            checks.require(not depth, f"{self.label} has {match[0]} with no closing brace")
            body, end = text[match.end() : brace.start()], brace.end()
            is_flag = not re.search(rf"\{{{re.escape(match[1])}[!:}}]", body)
            yield from self._split_sections(body, names, (*guards, Guard(match[1], is_flag)))
        yield text[end:], guards

    def _parse_parts(self, text: str, regex: re.Pattern[str], names: Collection[str]) -> Iterator[str | Placeholder]:
        end = 0
        for match in regex.finditer(text):
            yield text[end : match.start()]
            end, escaped, name = match.end(), match["escaped"], match["name"]
            if escaped:
                yield escaped[0] if len(escaped) == 2 else escaped
            elif name in names:
                yield Placeholder(name, match["conversion"] or "", match["format_spec"] or "")
            else:
                raise InvalidInput(
                    f"{self.label} has {match[0]}, but the names are {', '.join(names)}; "
                    f"write {{{match[0]}}} if the braces are meant for the program"
                )
        yield text[end:]

    @property
    def parts(self) -> list[str | Placeholder]:
        return [part for part, _ in self._guarded_parts]

    @property
    def placeholders(self) -> list[Placeholder]:
        return [part for part in self.parts if isinstance(part, Placeholder)]

    @property
    def guards(self) -> set[Guard]:
        return {guard for _, guards in self._guarded_parts for guard in guards}

    @property
    def is_constant(self) -> bool:
        return not self.placeholders and not self.guards

    def list_unguarded_names(self) -> list[str]:
        """Return the name of each placeholder that is outside every section of that name."""
        return [
            part.name
            for part, guards in self._guarded_parts
            if isinstance(part, Placeholder) and all(guard.name != part.name for guard in guards)
        ]

    def add_guard(self, guard: Guard) -> None:
        """Make the whole template one section."""
        self._guarded_parts = [(part, (guard, *guards)) for part, guards in self._guarded_parts]

    def select_sections(self, met_guards: Collection[Guard]) -> Self:
        """Return a template with no sections: those whose guard is in `met_guards` are kept, and the others removed."""
        parts: list[str | Placeholder] = []
        for part, guards in self._guarded_parts:
            if all(guard in met_guards for guard in guards):
                if isinstance(part, str) and parts and isinstance(parts[-1], str):
                    parts[-1] += part
                else:
                    parts.append(part)
        selected = copy.copy(self)
        selected._guarded_parts = [(part, ()) for part in parts]
        return selected

    def render(self, values: Mapping[str, object]) -> str:
        """An inactive parameter is None in `values`, or absent."""
        return "".join(
            part if isinstance(part, str) else self.render_placeholder(part, values.get(part.name))
            for part, guards in self._guarded_parts
            if all(guard.is_met(values.get(guard.name)) for guard in guards)
        )

    def render_placeholder(self, placeholder: Placeholder, value: object) -> str:
        if value is None:  # An update of the study has made the parameter optional since this template was checked.
            raise InvalidInput(f"{self.label} has {{{placeholder.name}}}, which has no value in this trial")
        try:
            text = _format_value(value, placeholder.format_spec)
        except (ValueError, OverflowError) as error:
            raise InvalidInput(f"{self.label} has {{{placeholder.name}:{placeholder.format_spec}}}: {error}") from None
        return shlex.quote(text) if placeholder.conversion == "q" else text


def _format_value(value: object, format_spec: str) -> str:
    """Format `value`. Unless `format_spec` has a precision or a type, a float has all its digits and no exponent.

    argparse takes -5.7e-05 for an option, and bc and `sort -n` do not read exponents.
    """
    if isinstance(value, tuple):
        return ",".join("" if item is None else _format_value(item, format_spec) for item in value)
    if isinstance(value, float) and re.fullmatch(_LAYOUT_SPEC, format_spec):
        number = Decimal(str(value))
        decimal_count = max(-int(number.as_tuple().exponent), 1)  # With a decimal point, it is a float in any language.
        text = format(number, f"{re.sub('_$', ',', format_spec).replace('#', '')}.{decimal_count}f")
        return text.replace(",", "_") if format_spec.endswith("_") else text
    if isinstance(value, str) and _NEGATIVE_WITH_EXPONENT.fullmatch(value):  # `--choice` keeps -1e-5 as a string.
        value = format(Decimal(value), "f")
    return format(value, format_spec) if format_spec else formatting.format_value(value)
