"""Parses a number in a program's output, and expands a partial match to the complete number."""

import re

MINUS_SIGNS = "\u2212\u2010\u2011\u2012\u2013\ufe63\uff0d"  # Unicode's minus signs and dashes, read as "-".
SIGN = f"[-+{MINUS_SIGNS}]"
# Fortran drops the E of a three-digit exponent: 0.4312-105. The lookahead excludes a second number: 1.25-105.5.
_FORTRAN_NUMBER = r"\d?\.\d{2,}[-+][1-3]\d\d(?!\.?\d)"
NUMBER = rf"{SIGN}?(?:{_FORTRAN_NUMBER}|(?:\d+\.?\d*|\.\d+)(?:[eEdDqQ]{SIGN}?\d+)?)"
# C, Python and Fortran (nan, -nan(ind), +Infinity), AIX (NaNQ), MSVC (1.#QNAN, -1.#IND00, 1.#J) and Java.
NON_FINITE = rf"{SIGN}?(?:(?<![A-Za-z])(?i:[qs]?nan[qs]?(?:\(\w*\))?|inf(?:inity)?)(?!\w)|\d\.#[\w+-]*|\u221e)"
OVERFLOW = r"\*{2,}"  # Fortran fills a field with asterisks if the value does not fit.

_SEARCH_DISTANCE = 400  # Characters on each side of a match. A float without an exponent has at most 343.
_TO_PYTHON = str.maketrans(dict.fromkeys(MINUS_SIGNS, "-") | dict.fromkeys("dDqQE", "e"))
_DIGIT = re.compile(r"\d")
# One number as it appears in running text, or a longer token of which no part is the value.
_TOKEN = rf"""
    (?: (?<![\w.{MINUS_SIGNS}-]) {SIGN}                     # After a word, "-" is a hyphen: run-7.
      | (?<=[eEdD][-+]\d\d) {SIGN} )?                       # Adjacent Fortran fields: 0.1E+01-0.2E+01.
    (?: (?<![\d.]) \d+ ,\d [\d,.]*                          # Thousands, a decimal comma or two fields: 1,500.
      | [1-9]\d{{0,2}} (?:\.\d{{3}})+ ,\d+ (?![\d.])        # 1.234,5
      | (?<![\d.]) \d+ (?: [_'\u2019\u2009\u202f]\d{{3}} | :\d\d(?!\d) )+ (?:\.\d+)?  # 1_000, or a time: 1:05.3.
      | 0[xX] [\da-fA-F] [\w.+-]*
      | \d\.\# [\w+-]*
      | {_FORTRAN_NUMBER}
      | \d\.\d [-+][1-3]\d\d (?!\.?\d)                      # An exponent or a range: 0.5-100.
      | (?: \d+ (?:\.\d+ | \.(?=[eEdD]{SIGN}?\d))? | (?<![\w.])\.\d+ )
        (?: (?: [eE]{SIGN}? | [dDqQ]{SIGN} | [dD](?=\d+(?!\w)) ) \d+  # Not 5d12h.
          | [eE]{SIGN}?(?!\w) | [dD]{SIGN}(?!\w)            # A truncated exponent.
          | \ ?[x*\u00d7\u00b7]\ ?10 (?:\^|\*\*|[\u207b\u00b9\u00b2\u00b3\u2070-\u2079]) \S*
          | (?:\.\d+)+                                      # A version, or adjacent fields: 1.252.75.
        )?
    )
"""
_DECIMAL_AND_HYPHEN = re.compile(r"\d*\.\d+-\Z")


def parse_number(text: str) -> float | None:
    """Return the value of `text`, which may be nan or infinite, or None if it is not one number."""
    text = text.strip()
    if re.fullmatch(NUMBER, text):
        return float(re.sub(r"(?<=\d)(?=[-+])", "e", text.translate(_TO_PYTHON)))
    if re.fullmatch(NON_FINITE, text):
        sign = "" if text[0].isalnum() or text[0] in "+\u221e" else "-"
        return float(f"{sign}inf" if re.search("(?i)inf|\u221e", text) else "nan")
    return None


def expand_to_number(text: str, start: int, end: int, min_start: int, max_end: int) -> str:
    """Return `text[start:end]` with the rest of the number that it overlaps, within `text[min_start:max_end]`.

    If the extent of that number is ambiguous, the result covers the ambiguous text, so `parse_number` rejects it.
    """
    if not (first_digit := _DIGIT.search(text, start, end)):
        return text[start:end]
    offset = max(min_start, start - _SEARCH_DISTANCE)
    window = text[offset : min(max_end, end + _SEARCH_DISTANCE)]
    start, end = start - offset, end - offset
    for token in re.finditer(_TOKEN, window, re.VERBOSE):
        if token.end() > first_digit.start() - offset:
            start, end = min(start, token.start()), max(end, token.end())
            break
    # In 1.5-2.5, the hyphen may be the sign of an adjacent field, or denote a range.
    if window.endswith("-", 0, start) and (previous := _DECIMAL_AND_HYPHEN.search(window, 0, start)):
        start = previous.start()
    return window[start:end]
