"""One output of a run (stdout, stderr or a file), searched as it is read, in memory that does not grow with it."""

import codecs
import io
import re
from collections.abc import Callable, Sequence

from loglip_cli.programs.patterns import Occurrence, Pattern, normalize_spaces

WINDOW_SIZE = 4 * 2**20  # Characters that are kept between searches, and so the limit on one match or JSON object.
_MAX_FAILURE_LINE_LENGTH = 200
_MAX_LINE_LENGTH = 2**16  # A longer line is not passed to `on_line`.
_ANSI_ESCAPE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


class OutputStream:
    """Call `feed` with each chunk of the output and then `close`, after which the attributes are final."""

    def __init__(self, name: str, patterns: Sequence[Pattern], fail_on: Sequence[re.Pattern[str]]) -> None:
        self.name = name
        self.text = ""  # The end of the output, with "\n" line ends and no ANSI escapes.
        self.occurrences: dict[str, Occurrence] = {}  # The last occurrence of each value of `patterns`, by name.
        self.failure_line: str | None = None  # The first line that matches one of `fail_on`.
        self.on_line: Callable[[str], None] | None = None  # Receives each complete line at once, normalized.
        self._partial_line = ""
        self._patterns, self._fail_on = patterns, fail_on
        self._decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder("utf-8-sig")("replace"), True)
        self._unsearched_chunks: list[str] = []
        self._unsearched_size = 0

    def feed(self, data: bytes) -> None:
        self._unsearched_chunks.append(chunk := self._decoder.decode(data))
        if self.on_line:
            *lines, partial_line = (self._partial_line + chunk).split("\n")
            self._partial_line = partial_line[-_MAX_LINE_LENGTH:]
            for line in lines:
                if len(line) < _MAX_LINE_LENGTH:
                    self.on_line(normalize_spaces(_ANSI_ESCAPE.sub("", line)))
        self._unsearched_size += len(data)
        if self._unsearched_size > WINDOW_SIZE:
            self._search(is_final=False)
            self.text = self.text[self.text.find("\n", -WINDOW_SIZE) + 1 or -WINDOW_SIZE :]

    def close(self) -> None:
        self._unsearched_chunks.append(self._decoder.decode(b"", True))
        self._search(is_final=True)

    def get_last_line(self) -> str:
        """Return the last line that is not blank."""
        return self.text.rstrip().rpartition("\n")[2].strip()

    def _search(self, is_final: bool) -> None:
        self.text = _ANSI_ESCAPE.sub("", "".join([self.text, *self._unsearched_chunks]))
        self._unsearched_chunks, self._unsearched_size = [], 0
        text = normalize_spaces(self.text)
        end = (
            len(text) if is_final else text.rfind("\n") + 1 or len(text)
        )  # An incomplete line may end inside a number.
        for pattern in self._patterns:
            pattern.update_occurrences(self.occurrences, text, end, is_final)
        for regex in self._fail_on:
            if self.failure_line is None and (match := regex.search(text, 0, end)):
                line = text[text.rfind("\n", 0, match.start()) + 1 :].partition("\n")[0]
                self.failure_line = line.strip()[:_MAX_FAILURE_LINE_LENGTH]
