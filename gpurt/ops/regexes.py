"""Match and split text by RE2 patterns, which cannot backtrack out of control.

RE2's Python binding costs microseconds for each match. The patterns that converters usually write
are plain enough to mean the same to `re` or `str.split`, which are many times faster.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from gpurt.errors import ModelError, UnsupportedError

Splitter = Callable[[str], list[str]]

_MEMBER = r"(?:[a-z]-[a-z]|[A-Z]-[A-Z]|[0-9]-[0-9]|\\[wd]|[\w '#@.,])"
_CLASS = rf"(?:\\[wd]|\[\^?{_MEMBER}++\])"
_PLAIN_RUN = re.compile(rf"{_CLASS}{{1,4}}\+|\\b(?:\\w){{1,4}}\+\\b")
_LITERAL = re.compile(r"(?:[^\\.^$*+?()\[\]{}|]|\\[ -/:-@\[-`{-~])+")


def _compile(pattern: str, longest: bool) -> Any:
    try:
        import re2
    except ImportError as error:
        hint = "run `pip install google-re2`"
        raise UnsupportedError(f"the pattern {pattern!r} needs RE2; {hint}") from error
    options = re2.Options()
    options.longest_match, options.never_capture, options.log_errors = longest, True, False
    try:
        return re2.compile(pattern.encode(), options)
    except re2.error as error:
        reason = error.args[0].decode(errors="replace")
        raise ModelError(f"the pattern {pattern!r} is not valid RE2: {reason}") from error


def full_matcher(pattern: str) -> Callable[[str], bool]:
    fullmatch = _compile(pattern, longest=False).fullmatch
    return lambda text: fullmatch(text.encode()) is not None


def token_finder(pattern: str, shortest: int) -> Splitter:
    """Finds the leftmost, longest matches that have at least `shortest` characters."""
    if shortest == 1 and _PLAIN_RUN.fullmatch(pattern):
        return re.compile(pattern, re.ASCII).findall
    search = _compile(pattern, longest=True).search

    def find(text: str) -> list[str]:
        data, tokens, position = text.encode(), [], 0
        while position < len(data) and (match := search(data, position)):
            start, position = match.span()
            if len(token := data[start:position].decode()) >= shortest:
                tokens.append(token)
            else:
                position = _next_character(data, start)
        return tokens

    return find


def separator_splitter(separators: Sequence[str], shortest: int) -> Splitter:
    """Splits at each separator in turn, dropping the pieces shorter than `shortest`."""
    cutters = list(map(_cutter, separators))

    def split(text: str) -> list[str]:
        pieces = [text]
        for cut in cutters:
            pieces = [part for piece in pieces for part in cut(piece) if len(part) >= shortest]
        return pieces

    return split


def _cutter(separator: str) -> Callable[[str], Iterator[str] | list[str]]:
    if _LITERAL.fullmatch(separator):
        literal = re.sub(r"\\(.)", r"\1", separator)
        return lambda text: text.split(literal)
    search = _compile(separator, longest=True).search

    def cut(text: str) -> Iterator[str]:
        data, position = text.encode(), 0
        while position < len(data) and (match := search(data, position)):
            start, end = match.span()
            yield data[position:start].decode()
            position = end if end > start else _next_character(data, start)
        yield data[position:].decode()

    return cut


def _next_character(data: bytes, position: int) -> int:
    position += 1
    while position < len(data) and data[position] & 0xC0 == 0x80:  # a UTF-8 continuation byte
        position += 1
    return position
