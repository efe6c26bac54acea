"""Rejects, before any run, a template in which a shell or another interpreter could read a value as code.

Each placeholder that has an unsafe value is replaced by a *marker*, one private-use character. The command is then
parsed as its interpreters would parse it, and the values of each marker are checked against the marker's context.
"""

import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePath
from typing import NamedTuple, NoReturn

from loglip_cli.programs import interpreters
from loglip_cli.programs.interpreters import SHELL, STDIN_PATH, Code
from loglip_cli.programs.shell_syntax import ECHO_PROGRAMS, PROCESS_SUBSTITUTION, Quoting, SimpleCommand, parse_script
from loglip_cli.programs.template import Placeholder, Template
from loglip_core.errors import InvalidInput

_FIRST_MARKER = 0xF0000
_MAX_DEPTH = 8  # Interpreters inside interpreters. It ends the analysis of a script that runs itself.
_PLAIN_WORD = r"[\w@%+=:,./-]+"
_PLAIN_STRING = r"[\w @%+=:,./()~^-]*"  # In no language does this end a string or interpolate code.
_SPECIAL_CHARACTERS = {
    Quoting.SINGLE: "'",
    Quoting.DOUBLE: '"$`\\',
    Quoting.COMMENT: "\n",
    Quoting.HEREDOC: "$`\\\n",
    Quoting.LITERAL_HEREDOC: "\n",
}
_STRING_OR_COMMENT = r"""(?s)"{3}.*?"{3}|'{3}.*?'{3}|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|(?:#|//)[^\n]*"""
_POWER_OPERATOR = re.compile(r"\s*(?:\*\*|\.?\^)")
_CODE_VARIABLES = ("BASH_ENV", "ENV", "PROMPT_COMMAND", "PS4", "GIT_SSH_COMMAND")  # A shell evaluates their values.
_ARITHMETIC_WORDS = {"let", "-eq", "-ne", "-lt", "-le", "-gt", "-ge"}
_FILTER_PROGRAMS = ("cat", "tee", "sed", "tr", "grep", "head", "tail", "sort", "envsubst")  # They print their input.
_LITERAL_DOLLAR = "$\0"  # Stands for a quoted $ until the variables of its word have been expanded.


class _Marker(NamedTuple):
    placeholder: Placeholder
    label: str  # Of the template.
    values: Sequence[str]  # Formatted, without shell quotes.
    is_quoted: bool  # The values still have the quotes of !q, which the first shell to parse them removes.

    @property
    def texts(self) -> Sequence[str]:
        return [shlex.quote(value) for value in self.values] if self.is_quoted else self.values


def check_injection(
    command: Sequence[Template],
    env: Mapping[str, Template],
    stdin: Template | None,
    inputs: Mapping[PurePath, Template],
    samples: Mapping[str, Sequence[object]],
) -> None:
    """Raise `InvalidInput` if an interpreter could misread one of `samples`, the values of each placeholder name."""
    checker = _Checker(samples)
    words = [checker.insert_markers(word) for word in command]
    variables = {name: checker.insert_markers(template) for name, template in env.items()}
    stdin_text = checker.insert_markers(stdin) if stdin else ""
    files = {str(path): checker.insert_markers(template) for path, template in inputs.items()}
    checker.check_program(words, variables, stdin_text, files)


class _Checker:
    def __init__(self, samples: Mapping[str, Sequence[object]]) -> None:
        self._samples = samples
        self._markers: dict[str, _Marker] = {}  # By character. A quoted marker's unquoted form is the next character.
        self._variables: dict[str, str] = {}  # The shell variables whose values contain markers.
        self._files: dict[str, str] = {}  # The content of input files, and of files that a script writes.
        self._doubly_quoted: set[str] = set()  # Markers with !q that were inside double quotes.
        self._unquoted: set[str] = set()  # Markers with !q whose quotes a shell removed.

    def insert_markers(self, template: Template) -> str:
        """Render `template` with a marker for each unsafe placeholder, and a sample value for each other one."""
        pieces, parts = [], template.parts
        for index, part in enumerate(parts):
            if isinstance(part, str):
                pieces.append(part)
                continue
            unquoted = part._replace(conversion="")
            values = [template.render_placeholder(unquoted, value) for value in self._samples[part.name]]
            is_base = _POWER_OPERATOR.match(str(parts[index + 1]))
            is_safe = all(shlex.quote(value) == value and not (is_base and value[0] == "-") for value in values)
            is_number = all(isinstance(sample, int | float) for sample in self._samples[part.name])
            if is_number and not is_base:  # Only its padding could be unsafe.
                pieces.append(values[0])
                continue
            if part.conversion == "s" or is_safe:
                pieces.append(next(filter(interpreters.is_interpreter, values), values[0]))
                continue
            code_point = _FIRST_MARKER + len(self._markers)
            values = [value.strip() for value in values] if is_number else values
            self._markers[chr(code_point)] = _Marker(part, template.label, values, part.conversion == "q")
            self._markers[chr(code_point + 1)] = _Marker(part, template.label, values, False)
            pieces.append(chr(code_point))
        return "".join(pieces)

    def check_program(self, words: list[str], variables: dict[str, str], stdin: str, files: dict[str, str]) -> None:
        if not self._markers:
            return
        self._variables, self._files = dict(variables), dict(files)
        for name in _CODE_VARIABLES:
            self._check_context(variables.get(name, ""), Quoting.EXPANSION)
        for path, text in files.items():  # Any program may source or import one of these.
            if language := interpreters.detect_language(path, text):
                self._check_code(Code(language, text), "", 0)
        for code in [*interpreters.find_code(words), *self._find_executed_file(words)]:
            self._check_code(code, stdin, 0)
        for character in self._doubly_quoted - self._unquoted:
            marker = self._markers[character]
            _reject(marker, max(marker.texts, key=len), "is inside double quotes, so the program would receive")

    def _find_executed_file(self, words: Sequence[str]) -> Iterator[Code]:
        """A shell runs an executable file that has no #! line as a script."""
        for word in interpreters.strip_prefix_words(words)[:1]:
            if not (text := self._read_file(word, "")).startswith("#!") and "/" in word:
                yield Code(SHELL, text)

    def _check_code(self, code: Code, stdin: str, depth: int) -> None:
        text = code.text + self._read_file(code.path, stdin)
        if depth > _MAX_DEPTH or not text:
            return
        if code.language != SHELL:
            self._check_source(text, code.language)
            return
        self._variables |= {str(index): argument for index, argument in enumerate(code.arguments)}
        self._variables |= dict.fromkeys("@*", " ".join(code.arguments[1:])) if code.arguments else {}
        for command in parse_script(text, self._check_context):
            self._check_command(command, "" if _is_stdin(code.path) else stdin, depth + 1)

    def _check_command(self, command: SimpleCommand, script_stdin: str, depth: int) -> None:
        """Record what `command` stores in variables and files, and check the code that it runs."""
        words = [self._expand_variables(word) for word in command.words]
        for word in words:
            if assignment := re.fullmatch(r"(?s)(\w+)=(.*)", word):
                self._variables[assignment[1]] = assignment[2]
        if {"[[", "let"} & set(words) and _ARITHMETIC_WORDS & set(words):  # bash evaluates a[$(...)] even in quotes.
            self._check_context(" ".join(words), Quoting.EXPANSION)
        if command.output_path:
            path = os.path.normpath(command.output_path)
            self._files[path] = self._files.get(path, "") + self._predict_output(command, script_stdin)
        stdin = self._predict_input(command, script_stdin)
        for code in [*interpreters.find_code(words), *self._find_executed_file(words)]:
            self._check_code(code, stdin, depth)

    def _predict_input(self, command: SimpleCommand, script_stdin: str) -> str:
        if command.stdin_text or command.input_path:
            return self._expand_variables(command.stdin_text) + self._read_file(command.input_path, script_stdin)
        return self._predict_output(command.pipe_source, script_stdin) if command.pipe_source else script_stdin

    def _predict_output(self, command: SimpleCommand, script_stdin: str) -> str:
        program, *arguments = interpreters.strip_prefix_words(command.words) or [""]
        if program in ECHO_PROGRAMS:
            return self._expand_variables(" ".join(arguments)) + "\n"
        if program in _FILTER_PROGRAMS:
            return self._predict_input(command, script_stdin) + "".join(self._read_file(path, "") for path in arguments)
        return ""

    def _read_file(self, path: str, stdin: str) -> str:
        """Return the content of the input file whose path is `path` or ends it, as in {folder}/run.sh."""
        if _is_stdin(path):
            return stdin
        if path.startswith(PROCESS_SUBSTITUTION):
            return path.removeprefix(PROCESS_SUBSTITUTION)
        suffix = f"/{os.path.normpath(path)}"
        return "".join(text for name, text in self._files.items() if suffix.endswith(f"/{name}"))

    def _expand_variables(self, word: str) -> str:
        word = re.sub(r"\$\{?(\w+|[@*])\}?", lambda match: self._variables.get(match[1], match[0]), word)
        return word.replace(_LITERAL_DOLLAR, "$")

    def _check_context(self, text: str, quoting: Quoting) -> str:
        """Check the markers in `text`, a piece of a shell script. Return `text` as the shell passes it on."""
        for _, character, marker in self._find_markers(text):
            if quoting is Quoting.NONE and marker.is_quoted:
                self._unquoted.add(character)
                text = text.replace(character, chr(ord(character) + 1))
                continue
            for value in marker.texts:
                special = _SPECIAL_CHARACTERS.get(quoting)
                if set(special) & set(value) if special else not re.fullmatch(_PLAIN_WORD, value):
                    _reject(marker, value, f"is {quoting.value} in a shell script, so the shell would run or alter")
            if quoting is Quoting.DOUBLE and marker.is_quoted:
                self._doubly_quoted.add(character)
        is_literal = quoting in (Quoting.SINGLE, Quoting.LITERAL_HEREDOC) or text == r"\$"
        return text.replace("$", _LITERAL_DOLLAR) if is_literal else text

    def _check_source(self, source: str, language: str) -> None:
        """Allow a plain word anywhere in `source`, and a plain string between quotes."""
        literals = [match.span() for match in re.finditer(_STRING_OR_COMMENT, source)]
        for index, character, marker in self._find_markers(source):
            name, is_in_literal = marker.placeholder.name, any(start < index < end for start, end in literals)
            allowed = _PLAIN_STRING if is_in_literal != marker.is_quoted else _PLAIN_WORD
            self._unquoted.add(character)
            for value in marker.values:
                if not re.fullmatch(allowed, value):
                    raise InvalidInput(
                        f"{{{name}}} in {marker.label} is part of {language} code, which could run {value!r}; "
                        f"pass it as an argument or with --env, or write {{{name}!s}} if it is code"
                    )
                is_base = not is_in_literal and _POWER_OPERATOR.match(source, index + 1)
                if is_base and value.startswith("-") and language != "bc":  # Only bc negates before it raises.
                    raise InvalidInput(
                        f"{{{name}}} in {marker.label} is the base of a power, which {language} computes before it "
                        f"applies the sign of {value}; write ({{{name}}})"
                    )

    def _find_markers(self, text: str) -> Iterator[tuple[int, str, _Marker]]:
        for match in re.finditer(f"[{chr(_FIRST_MARKER)}-\U0010ffff]", text):
            if match[0] in self._markers:
                yield match.start(), match[0], self._markers[match[0]]


def _is_stdin(path: str) -> bool:
    return path in (STDIN_PATH, "-", "/dev/fd/0")


def _reject(marker: _Marker, value: str, cause: str) -> NoReturn:
    name = marker.placeholder.name
    was_unquoted = marker.placeholder.conversion == "q" and not marker.is_quoted
    remedy = "!q protects it from the first shell only" if was_unquoted else f"write {{{name}!q}}, outside any quotes"
    raise InvalidInput(
        f"{{{name}}} in {marker.label} {cause} {value!r}; {remedy}. If the value is code, write {{{name}!s}}"
    )
