"""Reads a TOML file, and reports a syntax error with its line and its likely cause."""

import re
import sys
import tomllib
from pathlib import Path
from typing import Any

from loglip import files
from loglip_core import limits
from loglip_core.errors import InvalidInput, LimitExceeded

_MAX_QUOTED_LENGTH = 200
_HINTS = {
    "\xa0": "it contains a no-break space",
    "\u201c": 'it contains typographic quotes, in place of "',
    "\u2018": "it contains typographic quotes, in place of '",
    "\\": "backslashes need 'single quotes'",
}


def read_toml(path: Path) -> dict[str, Any]:
    text = re.sub("\r\n?", "\n", files.read_text(path, limits.TOML_BYTES))
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        message = f"{path}: {error}"
        if location := re.search(r"at line (\d+)", str(error)):
            line = text.split("\n")[int(location[1]) - 1][:_MAX_QUOTED_LENGTH]
            message += f": {line!r}" + next(
                (f"; {hint}" for character, hint in _HINTS.items() if character in line), ""
            )
        raise InvalidInput(message) from None
    except ValueError:  # From `int`, which limits the number of digits that it converts.
        raise LimitExceeded(
            f"{path}: an integer has more than {sys.get_int_max_str_digits():,} digits; "
            f"the limit is {limits.BUDGET:,} for a budget, and {limits.MAGNITUDE:g} for any number"
        ) from None
    except RecursionError:
        raise LimitExceeded(f"{path}: the nesting is too deep; the limit for a tree is {limits.TREE_DEPTH}") from None
