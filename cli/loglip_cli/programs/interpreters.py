"""Finds the code that a command line passes to a shell or to another interpreter, through any wrappers."""

import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import NamedTuple

SHELL = "sh"  # The language of POSIX shells. Any other language is named after its interpreter or file suffix.
STDIN_PATH = "/dev/stdin"


class Code(NamedTuple):
    """Code in `language`: either `text`, or the file at `path`. `arguments` are a shell's $0, $1 and so on."""

    language: str
    text: str = ""
    path: str = ""
    arguments: Sequence[str] = ()


class _Syntax(NamedTuple):
    """An interpreter's command line. Each string is a regular expression for a whole option."""

    code_option: str = ""  # Its value is code.
    file_option: str = ""  # Its value is the path of a script.
    value_option: str = ""  # Its value is neither.
    operands: str = "script"  # The first operand is a "script" path or "code", or a "database" that code may follow.


_SHELL_NAME = r"(?:r?ba|da|a|z|[mo]?k|ya|po)?sh|ksh93|\$\{?(?:SHELL|BASH)\}?"
_INTERPRETERS = {
    r"i?python[\d.]*|pypy[\d.]*": _Syntax(r"-[bBdEiIOPqsSuvx]*c", r"-m", r"-[WX]"),
    r"perl[\d.]*|ruby[\d.]*": _Syntax(r"-[aclnpsw0-9]*[eE]", "", r"-[Ir]"),
    r"node|nodejs|bun": _Syntax(r"-p?e|-p|--eval|--print", "", r"-r|--require|--import"),
    r"Rscript|R|julia|lua[\d.]*|luajit|gnuplot|osascript": _Syntax(r"-[eE]|--eval|--print", r"-f|--file", r"-[tpl]"),
    r"php[\d.]*": _Syntax(r"-[rBRE]", r"-f", r"-d"),
    r"octave|octave-cli|matlab": _Syntax(r"--eval|-r|-batch"),
    r"fish|t?csh|pwsh|powershell": _Syntax(r"-[eilfx]*c|-[cC]ommand|--command", r"-[fF]ile"),
    r"[gmn]?awk": _Syntax(r"-e|--source", r"-f|--file", r"-[vF]", "code"),
    r"g?sed": _Syntax(r"-[nErsz]*e|--expression", r"-f|--file", "", "code"),
    r"bc|dc|tclsh[\d.]*|wish|expect": _Syntax(r"-[ec]|--expression", r"-f"),
    r"sqlite3|duckdb": _Syntax(r"-c|-cmd", r"-init", r"-separator|-nullvalue", "database"),
    r"psql|mysql|mariadb": _Syntax(r"-[ce]|--command|--execute", r"-f|--file", r"-[dhpPuUv]", "database"),
}
_INTERPRETER_NAME = re.compile("|".join([_SHELL_NAME, *_INTERPRETERS]))
# Suffixes of scripts in languages other than the shell's.
_SCRIPT_SUFFIX = r"(?i)\.(?:py|pl|rb|m?js|r|jl|lua|php|m|tcl|awk|sql|csh|fish|ps1|gp)"
_SHELL_SUFFIX = r"(?i)\.(?:sh|bash|zsh|ksh|sbatch|slurm|pbs)"
# Programs that pass the value of an option to a shell.
_SHELL_OPTIONS = {
    "su": r"-l?c|--command",
    "runuser": r"-l?c|--command",
    "flock": r"-c|--command",
    "script": r"-[aefq]*c|--command",
    "sbatch": r"--wrap",
    "env": r"-[iv]*S|--split-string",
    "nix-shell": r"--run|--command",
}
# Programs that join their operands and pass them to a shell, and their options that take a value.
_JOINING_PROGRAMS = {"eval": "", "trap": "", "watch": r"-n", "parallel": r"-[jS]", "bsub": r"-[JMRWenoq]"}
_SSH_VALUE_OPTION = r"-[46AaCfGgKkMNnqsTtVvXxYy]*[BbcDEeFIiJLlmOoPpQRSWw]"
_STDIN_SHELL_PROGRAMS = ("sbatch", "qsub", "bsub", "at", "batch", "su")
# The names of the programs above are common words, so they count only as the first word or after one of these.
_WRAPPERS = ("env", "timeout", "nice", "ionice", "nohup", "setsid", "stdbuf", "time", "sudo", "taskset", "numactl")
_PREFIX_WORD = r"(?s)\w+=.*|[!{]|if|then|elif|else|while|until|do|exec|command|builtin"


def is_interpreter(word: str) -> bool:
    return bool(re.fullmatch(_INTERPRETER_NAME, word.rpartition("/")[2]))


def detect_language(path: str, text: str) -> str | None:
    """Return the language of the file `path` with content `text`, by its #! line or else its suffix."""
    if text.startswith("#!"):
        code = next(find_code(text[2:].partition("\n")[0].split()), None)
        return code.language if code else text[2:].partition("\n")[0]
    suffix = PurePath(path).suffix
    return SHELL if re.fullmatch(_SHELL_SUFFIX, suffix) else suffix if re.fullmatch(_SCRIPT_SUFFIX, suffix) else None


def strip_prefix_words(words: Sequence[str]) -> list[str]:
    """Return `words` without the assignments and shell keywords before the program's name."""
    return list(itertools.dropwhile(lambda word: re.fullmatch(_PREFIX_WORD, word), words))


def find_code(words: Sequence[str]) -> Iterator[Code]:
    """Yield the code that the command `words` runs. An interpreter is recognized at any index, so after any wrapper."""
    words = strip_prefix_words(words)
    for index, word in enumerate(words):
        name, arguments = word.rpartition("/")[2], words[index + 1 :]
        is_program = index == 0 or PurePath(words[0]).name in _WRAPPERS
        is_option_value = not is_program and re.fullmatch(r"--[\w-]+", words[index - 1])  # As in `./sim --mode dc`.
        if re.fullmatch(_SHELL_NAME, name):
            yield _parse_shell_arguments(arguments)
        elif syntax := _find_syntax(name):
            found = _parse_interpreter_arguments(name, syntax, arguments)
            yield from (code for code in found if not (is_option_value and code.path))
        elif name in ("ssh", "rsh"):
            command = _skip_options(_skip_options(arguments, _SSH_VALUE_OPTION)[1:], _SSH_VALUE_OPTION)
            yield Code(SHELL, " ".join(command), "" if command else STDIN_PATH)
            yield from (Code(SHELL, option) for option in arguments if re.match(r"(?i)(-o)?\w+command\b", option))
        elif is_program:
            yield from _parse_launcher_arguments(name, arguments)


def _find_syntax(name: str) -> _Syntax | None:
    return next((syntax for names, syntax in _INTERPRETERS.items() if re.fullmatch(names, name)), None)


def _parse_shell_arguments(arguments: Sequence[str]) -> Code:
    """A shell's -c takes no value: it makes the first operand the script, whatever options come between."""
    operands = _skip_options(arguments, r"[-+]\w*[oO]|--rcfile|--init-file")
    letters = "".join(word for word in arguments[: len(arguments) - len(operands)] if re.fullmatch(r"-[a-zA-Z]+", word))
    if "c" in letters and operands:
        return Code(SHELL, operands[0], arguments=operands[1:])
    if "s" in letters or not operands:
        return Code(SHELL, path=STDIN_PATH, arguments=["", *operands])
    return Code(SHELL, path=operands[0], arguments=operands)


def _parse_interpreter_arguments(name: str, syntax: _Syntax, arguments: Sequence[str]) -> Iterator[Code]:
    has_code, remaining = False, list(arguments)
    while remaining:
        word = remaining.pop(0)
        if (text := _take_option_value(syntax.code_option, word, remaining)) is not None:
            has_code = True
            yield Code(name, text)
            if "py" in name:  # Python passes the arguments after -c to the code.
                return
        elif (path := _take_option_value(syntax.file_option, word, remaining)) is not None:
            yield Code(name, path=path)
            return
        elif _take_option_value(syntax.value_option, word, remaining) is None and not re.match("-.", word):
            if syntax.operands == "database":
                yield from (Code(name, operand) for operand in remaining)
                break
            if not has_code:
                yield Code(name, word) if syntax.operands == "code" else Code(name, path=word)
            return
    if not has_code:
        yield Code(name, path=STDIN_PATH)


def _parse_launcher_arguments(name: str, arguments: Sequence[str]) -> Iterator[Code]:
    if name in _SHELL_OPTIONS:
        for index, word in enumerate(arguments):
            if text := _take_option_value(_SHELL_OPTIONS[name], word, list(arguments[index + 1 :])):
                yield Code(SHELL, text)
    if name in _JOINING_PROGRAMS:
        operands = _skip_options(arguments, _JOINING_PROGRAMS[name])
        yield Code(SHELL, " ".join(itertools.takewhile(":::".__ne__, operands)))  # parallel quotes what follows :::.
    if name in _STDIN_SHELL_PROGRAMS:
        yield Code(SHELL, path=STDIN_PATH)
    if name in (".", "source") and arguments:
        yield Code(SHELL, path=arguments[0])
    if name in ("make", "gmake"):  # make expands a variable, and then a shell reads it as part of a recipe.
        yield from (Code("make", f'"{word}"') for word in arguments if "=" in word)


def _take_option_value(option: str, word: str, remaining: list[str]) -> str | None:
    """If `word` is `option`, return its value: the rest of `word`, or else the word that it pops from `remaining`."""
    if option and re.fullmatch(option, word):
        return remaining.pop(0) if remaining else ""
    match = re.match(f"(?:{option})=?", word) if option else None
    return word[match.end() :] if match else None


def _skip_options(arguments: Sequence[str], value_option: str) -> Sequence[str]:
    """Return `arguments` from the first operand on. An option that matches `value_option` takes the next word."""
    index = 0
    while index < len(arguments) and arguments[index].startswith(("-", "+")):
        index += 2 if re.fullmatch(value_option, arguments[index]) else 1
    return arguments[index:]
