"""Splits a POSIX shell script into simple commands, and reports how each piece of its text is quoted.

It expands nothing and accepts any text. Constructs that it does not parse have the context `Quoting.EXPANSION`.
"""

import enum
import re
from collections.abc import Callable
from dataclasses import dataclass, field

ECHO_PROGRAMS = ("echo", "printf")
PROCESS_SUBSTITUTION = "<("  # Begins the word for a `<(...)`, and is followed by the output.

_EXPANSION = r"""
    `(?:\\.|[^`\\])*`? | \$\(\( .*? (?:\)\)(?!\))|\Z) | \$\[ [^\]]* \]? | \$\{ (?:\$\{[^}]*\}|[^}])* \}?
    | \\. | \$[^\0-\x7f]
"""
_UNQUOTED_TOKEN = rf"""
    (?P<continuation> \\\n )
    | (?P<expansion> {_EXPANSION} | \$'(?:\\.|[^'\\])*'? | \(\( .*? (?:\)\)(?!\))|\Z) )
    | '(?P<single> [^']* )'?
    | (?P<double> " )
    | (?P<open> [$<>]?\( )
    | (?P<close> \) )
    | <<(?!<)-?[ \t]* (?P<heredoc> [^\s;&|<>()]+ )
    | (?P<redirect> <<< | [<>]& | &?>>? | < )
    | (?P<separator> \|\| | \|&? | [;&\n] )
    | (?P<space> [ \t]+ )
    | (?P<text> [^\s'"`\\$()<>;&|]+ | . )
"""
_DOUBLE_QUOTED_TOKEN = (
    rf"""(?P<expansion> {_EXPANSION} ) | (?P<open> \$\( ) | (?P<end> " ) | (?P<text> [^"`\\$]+ | . )"""
)


class Quoting(enum.Enum):
    """The context of a piece of a script. Each value completes "it is ..." in an error message."""

    NONE = "outside quotes"
    SINGLE = "inside single quotes"
    DOUBLE = "inside double quotes"
    COMMENT = "in a comment"
    HEREDOC = "in a here-document"
    LITERAL_HEREDOC = "in a quoted here-document"
    EXPANSION = "inside backquotes, after a backslash or in an expansion"


@dataclass
class SimpleCommand:
    """One command, with the quotes removed. A `$(...)` is replaced by what its `ECHO_PROGRAMS` print."""

    words: list[str] = field(default_factory=list)
    stdin_text: str = ""  # A here-document or a here-string.
    input_path: str = ""
    output_path: str = ""
    pipe_source: "SimpleCommand | None" = None


def parse_script(script: str, visit: Callable[[str, Quoting], str]) -> list[SimpleCommand]:
    """Return the commands of `script`, inner ones first. `visit` maps each piece of text to its part of a word."""
    parser = _Parser(script, visit)
    parser.parse_commands(is_nested=False)
    return parser.commands


class _Parser:
    def __init__(self, script: str, visit: Callable[[str, Quoting], str]) -> None:
        self.commands: list[SimpleCommand] = []
        self._script, self._visit, self._index = script, visit, 0
        self._pending_heredocs: list[tuple[str, SimpleCommand]] = []

    def parse_commands(self, is_nested: bool) -> str:
        """Parse to the end or, if `is_nested`, to the closing parenthesis. Return what it echoes."""
        first_index, command, redirect, open_case_count = len(self.commands), SimpleCommand(), "", 0
        word: str | None = None
        while True:
            token = self._read_token(_UNQUOTED_TOKEN)
            kind, text = (token.lastgroup, token[token.lastgroup or 0]) if token else ("end", "")
            if kind == "text" and word is None and text.startswith("#"):
                self._index -= len(text)
                self._visit(self._read_until(r"(?=\n)"), Quoting.COMMENT)
            elif kind in ("text", "single", "double", "expansion", "open"):
                word = (word or "") + self._parse_word_part(kind, text)
            elif kind != "continuation":
                if word is not None:
                    open_case_count += (word == "case") - (word == "esac") if not command.words else 0
                    _add_word(command, word, redirect)
                    word, redirect = None, ""
                if kind == "redirect":
                    redirect = text
                elif kind == "heredoc":
                    self._pending_heredocs.append((self._visit(text, Quoting.EXPANSION), command))
                elif kind != "space" and (command.words or kind != "separator" or not command.pipe_source):
                    self.commands.append(command)
                    command = SimpleCommand(pipe_source=command if text in ("|", "|&") else None)
                if text == "\n":
                    self._read_heredocs()
                if kind == "end" or (kind == "close" and is_nested and open_case_count <= 0):
                    commands = [command.words for command in self.commands[first_index:] if command.words]
                    return " ".join(word for words in commands if words[0] in ECHO_PROGRAMS for word in words[1:])

    def _parse_word_part(self, kind: str | None, text: str, quoting: Quoting = Quoting.NONE) -> str:
        if kind == "open":
            return (text if text == PROCESS_SUBSTITUTION else "") + self.parse_commands(is_nested=True)
        if kind == "expansion":
            return self._visit(text, Quoting.EXPANSION).removeprefix("\\")
        if kind == "double":
            parts = []
            while (token := self._read_token(_DOUBLE_QUOTED_TOKEN)) and token.lastgroup != "end":
                parts.append(self._parse_word_part(token.lastgroup, token[0], Quoting.DOUBLE))
            return "".join(parts)
        return self._visit(text, Quoting.SINGLE if kind == "single" else quoting)

    def _read_heredocs(self) -> None:
        while self._pending_heredocs:
            delimiter, command = self._pending_heredocs.pop(0)
            name = re.sub(r"""['"\\]""", "", delimiter)
            body = self._read_until(rf"(?m)^\t*{re.escape(name)}$")
            quoting = Quoting.EXPANSION if "$(" in body or "`" in body else Quoting.HEREDOC
            command.stdin_text = self._visit(body, quoting if name == delimiter else Quoting.LITERAL_HEREDOC)

    def _read_token(self, regex: str) -> re.Match[str] | None:
        if token := re.compile(regex, re.VERBOSE | re.DOTALL).match(self._script, self._index):
            self._index = token.end()
        return token

    def _read_until(self, terminator: str) -> str:
        """Return the text before the next match of `terminator`, or the rest, and move past that match."""
        match = re.compile(terminator).search(self._script, self._index)
        end, next_index = match.span() if match else (len(self._script), len(self._script))
        text, self._index = self._script[self._index : end], next_index
        return text


def _add_word(command: SimpleCommand, word: str, redirect: str) -> None:
    """Add `word` to `command`: as the target of the operator `redirect`, or as an argument if that is empty."""
    if redirect == "<<<":
        command.stdin_text = word
    elif redirect == "<":
        command.input_path = word
    elif redirect.endswith(">"):
        command.output_path = command.output_path or word
    elif not redirect:
        command.words.append(word)
