"""Give the cells of delimited text the type of the input that they feed."""

from __future__ import annotations

import bisect
import itertools
import re
from collections.abc import Callable, Hashable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gpurt.tables.errors import CellError
from gpurt.tables.inputs import Input
from gpurt.tables.matching import Kind

_MISSING = {*pa.csv.ConvertOptions().null_values, "na", "<NA>", "None", r"\N"}
_MISSING_CELLS = pa.array(_MISSING)
_SPACES = " \u00a0\u202f'\u2019"  # and apostrophes: they only ever group digits
_NUMBER = f"(?i)^[-+\u2212]?([.,]?[0-9][0-9.,{_SPACES}]*(e[-+]?[0-9]+)?|inf|infinity)$"
_TWO_WAYS = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"  # 1.234 is about one, or about a thousand
_NOUNS = {".": "point", ",": "comma"}
_OTHER = {".": ",", ",": "."}


class Decimal(NamedTuple):
    """A file's decimal mark."""

    mark: str | None  # None if nothing tells
    given: bool = False  # by the user


def is_missing(cell: str) -> bool:
    return cell.strip() in _MISSING


def is_number(cell: str) -> bool:
    """Whether a cell is a number in anyone's spelling."""
    return re.fullmatch(_NUMBER, cell.strip()) is not None


def kinds(rows: list[list[str]], width: int) -> list[Kind]:
    """What most of each column of some rows is."""
    text = pc.utf8_trim_whitespace(pa.array(itertools.chain(*rows), pa.string()))
    tests = (
        pc.is_in(text, _MISSING_CELLS),
        _flags(text).is_valid(),
        pc.match_substring_regex(text, _NUMBER),
    )
    missing, flags, numbers = (np.asarray(test).reshape(-1, width).sum(axis=0) for test in tests)
    filled = len(rows) - missing
    choice = np.argmax([filled == 0, flags == filled, 2 * numbers >= filled, filled > 0], axis=0)
    return [(Kind.EMPTY, Kind.FLAG, Kind.NUMBER, Kind.TEXT)[i] for i in choice]


def _flags(text: pa.Array) -> pa.Array:
    return pc.index_in(pc.ascii_lower(text), pa.array(["false", "true"]))


def decimal_mark(cells: pa.ChunkedArray) -> str | None:
    """The mark of the first number that can be read in one way only."""
    if not contains(cells, b".,"):
        return None
    cells = pc.utf8_trim_whitespace(cells)
    # The last mark is the decimal one, unless it is repeated or could group thousands.
    shapes = r"^[-+\x{2212}]?([^.,]*[.,]|[^.]*\.|[^,]*,)\d+([eE][-+]?\d+)?$"
    telling = pc.and_not(
        pc.match_substring_regex(cells, shapes), pc.match_substring_regex(cells, _TWO_WAYS)
    )
    at = pc.index(telling, True).as_py()
    return None if at < 0 else re.findall("[.,]", cells[at].as_py())[-1]


def numbers(
    cells: pa.ChunkedArray, name: Hashable, target: Input, decimal: Callable[[], Decimal]
) -> pa.ChunkedArray:
    """`decimal` may have to read the whole file, so it is called only if it matters."""
    whole = {"i": pa.int64(), "u": pa.uint64(), "b": pa.int64()}.get(target.type.dtype.kind)
    if whole and (parsed := _parsed(_without_gaps(cells), whole)) is not None:
        return parsed
    style = decimal() if contains(cells, b".,") else Decimal(".")
    plain = not whole and style.mark == "."
    if plain and (parsed := _parsed(_without_gaps(cells), pa.float64())) is not None:
        return parsed

    trimmed = _without_gaps(pc.utf8_trim_whitespace(cells))
    _refuse_ambiguous(trimmed, name, style)
    text = _normalised(trimmed, style.mark)
    if (floats := _parsed(text, pa.float64())) is None:
        row = first_refused(lambda n: _parsed(text[:n], pa.float64()), len(text))
        raise CellError(row, name, _why_no_number(trimmed[row].as_py(), style))
    if not whole:
        return floats

    # Digits are taken as they stand, since a float would round them. "1e3" has to go through one.
    exact = pc.and_(pc.equal(floats, pc.trunc(floats)), pc.less(pc.abs(floats), 2.0**53))
    small = pc.if_else(exact, floats, None).cast(pa.int64()).cast(pa.string())
    text = pc.coalesce(small, pc.replace_substring_regex(text, r"^\+?(-?\d+)\.?0*$", r"\1"))
    if (parsed := _parsed(text, whole)) is None:
        row = first_refused(lambda n: _parsed(text[:n], whole), len(text))
        raise CellError(row, name, f"{target} cannot hold {trimmed[row].as_py()!r:.60} exactly")
    return parsed


def contains(cells: pa.ChunkedArray, characters: bytes) -> bool:
    """Whether any cell may have any of the characters. It is much faster than a pattern."""
    contents = (chunk.buffers()[2].to_pybytes() for chunk in cells.chunks if len(chunk))
    return any(character in content for content in contents for character in characters)


def first_refused(convert: Callable[[int], object], count: int) -> int:
    """The first bad cell of `count`, where `convert(n)` is None if the first n hold one."""
    return bisect.bisect(range(count), False, key=lambda row: convert(row + 1) is None)


def _without_gaps(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    gaps = pc.is_in(cells, _MISSING_CELLS)
    return pc.if_else(gaps, pa.scalar(None, cells.type), cells) if pc.any(gaps).as_py() else cells


def _parsed(text: pa.ChunkedArray, type_: pa.DataType) -> pa.ChunkedArray | None:
    try:
        text[:64].cast(type_)  # Arrow writes a message for every bad cell, which is slow
        return text.cast(type_)
    except pa.ArrowInvalid:
        return None


def _refuse_ambiguous(cells: pa.ChunkedArray, name: Hashable, style: Decimal) -> None:
    """Files mix their conventions, so even beside decimal commas "1.234" proves nothing."""
    if style.given:
        return
    doubtful = _TWO_WAYS.replace("[.,]", f"[{_OTHER[style.mark]}]") if style.mark else _TWO_WAYS
    if (row := pc.index(pc.match_substring_regex(cells, doubtful), True).as_py()) >= 0:
        cell = cells[row].as_py()
        readings = f"{cell.replace(',', '.')} or {re.sub('[.,]', '', cell)}"
        fix = "give the decimal mark with --decimal point or --decimal comma"
        raise CellError(row, name, f"{cell!r} is ambiguous, it could be {readings}; {fix}")


def _normalised(cells: pa.ChunkedArray, mark: str | None) -> pa.ChunkedArray:
    """Numbers as Arrow reads them. A cell that is no number stays no number."""
    mark = mark or "."
    text = pc.replace_substring(cells, "\u2212", "-")
    group = f"[{_OTHER[mark]}{_SPACES}]"
    grouped = pc.match_substring_regex(text, rf"^[-+]?[1-9]\d?\d?({group}\d\d\d)+([{mark}]\d*)?$")
    if pc.any(grouped).as_py():
        text = pc.if_else(grouped, pc.replace_substring_regex(text, group, ""), text)
    if mark == ",":
        text = pc.replace_substring(pc.replace_substring(text, ".", "?"), ",", ".")
    return pc.coalesce(_flags(text).cast(pa.string()), text)


def _why_no_number(cell: str, style: Decimal) -> str:
    if style.mark and is_number(cell) and _OTHER[style.mark] in cell:
        source = "--decimal says" if style.given else "other numbers have"
        return f"{cell!r:.60} is not a number with a decimal {_NOUNS[style.mark]}, as {source}"
    return f"{cell!r:.60} is not a number; write a plain one, or leave the cell empty if missing"
