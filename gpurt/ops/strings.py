"""Operators on strings. They run on the host, and none reads the machine's locale."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np

from gpurt import dtypes
from gpurt.devices import Namespace
from gpurt.errors import InputError, ModelError
from gpurt.ops import regexes
from gpurt.ops.axes import check_choice
from gpurt.ops.facts import POINTWISE, any_axis, broadcast_shape
from gpurt.ops.registry import op, with_facts
from gpurt.types import TensorType, Type, describe

_START_MARK, _END_MARK = "\x02", "\x03"


def _padded(
    rows: Sequence[Sequence[str]], pad: str, shape: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """The rows along a new last axis of `shape`, and their lengths before padding."""
    lengths = np.fromiter(map(len, rows), np.int64, len(rows)).reshape(shape)
    width = lengths.max(initial=0)
    table = np.empty((*shape, width), object)
    table.fill(pad)
    table[np.arange(width) < lengths[..., None]] = np.fromiter(chain.from_iterable(rows), object)
    return table, lengths


def _strings_type(types: Sequence[Type | None], attributes: Mapping[str, Any]) -> list[Type]:
    match types:
        case [TensorType(dtypes.STRING) as strings]:
            return [strings]
    found = ", ".join(describe(type_) for type_ in types if type_)
    raise ModelError(f"its inputs are ({found}), expected one tensor of strings")


@op("StringConcat", since=20, shape=broadcast_shape, rows=any_axis)
def string_concat(xp: Namespace, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return x + y


@op("StringSplit", since=20)
@with_facts(shape=lambda x: [(*x.shape, None), x.shape], rows=any_axis, padding=lambda: "")
def string_split(
    xp: Namespace, x: np.ndarray, *, delimiter: str = "", maxsplit: int = -1
) -> tuple[np.ndarray, np.ndarray]:
    rows: list[list[str]]
    if delimiter:  # an empty string has no parts, as in onnxruntime
        rows = [item.split(delimiter, maxsplit) if item else [] for item in x.flat]
    else:
        rows = [item.rstrip().split(None, maxsplit) for item in x.flat]
    return _padded(rows, "", x.shape)


@op("RegexFullMatch", since=20, prepared=True, **POINTWISE)
def regex_full_match(xp: Namespace, *, pattern: str = "") -> Callable[[np.ndarray], np.ndarray]:
    matches = regexes.full_matcher(pattern)
    return lambda x: np.fromiter(map(matches, x.flat), bool, x.size).reshape(x.shape)


class _CaseTable(dict[int, str]):
    """Unicode's simple case mapping, for `str.translate`: one character for one, out of context.

    That is what C's `towlower` and `towupper` give. Python's own would turn ß into SS.
    """

    def __init__(self, upper: bool) -> None:
        self._upper = upper

    def __missing__(self, code: int) -> str:
        letter = chr(code)
        forms = (letter.upper(), letter.title(), letter) if self._upper else (letter.lower()[0],)
        self[code] = changed = next(form for form in forms if len(form) == 1)
        return changed


@functools.cache
def _case_changer(upper: bool, turkic: bool) -> Callable[[str], str]:
    table, plain = _CaseTable(upper), str.upper if upper else str.lower
    if turkic:
        table.update({ord("i"): "İ"} if upper else {ord("I"): "ı"})
    return lambda text: plain(text) if text.isascii() and not turkic else text.translate(table)


@op("StringNormalizer", since=10, prepared=True, types=_strings_type)
@with_facts(
    shape=lambda x, *, stopwords: (*x.shape[:-1], None) if stopwords else x.shape,
    rows=lambda x, *, stopwords: [] if stopwords else any_axis(x),
)
def string_normalizer(
    xp: Namespace,
    *,
    case_change_action: str,
    is_case_sensitive: int,
    locale: str = "",
    stopwords: Sequence[str] = (),
) -> Callable[[np.ndarray], np.ndarray]:
    check_choice("case_change_action", case_change_action, ("LOWER", "UPPER", "NONE"))
    turkic = locale.replace("-", "_").partition("_")[0].lower() in ("tr", "az")
    change = _case_changer(case_change_action == "UPPER", turkic)
    fold = str if is_case_sensitive else _case_changer(False, turkic)
    stopped = set(map(fold, stopwords))

    def normalize(x: np.ndarray) -> np.ndarray:
        if x.ndim == 0 or x.shape[:-1] not in ((), (1,)):
            raise InputError(f"the input has shape {list(x.shape)}, expected [C] or [1, C]")
        words: Iterable[str] = x.flat
        if stopped:
            words = [word for word in words if fold(word) not in stopped] or [""]
        y = np.fromiter(words if case_change_action == "NONE" else map(change, words), object)
        return y[None] if x.ndim == 2 else y

    return normalize


@op("Tokenizer", domain="com.microsoft", prepared=True, host_only=True, types=_strings_type)
@with_facts(
    shape=lambda x: (*x.shape, None),
    rows=lambda x, *, mark: [] if mark else any_axis(x),
    padding=lambda *, pad_value="": pad_value,
)
def tokenizer(
    xp: Namespace,
    *,
    mark: int = 0,
    mincharnum: int = 1,
    pad_value: str = "",
    separators: Sequence[str] | None = None,
    tokenexp: str = "",
) -> Callable[[np.ndarray], np.ndarray]:
    if mincharnum < 1:
        raise ModelError(f"mincharnum is {mincharnum!r}, expected an integer from 1 up")
    split = _splitter(separators, tokenexp, mincharnum)

    def tokenize(x: np.ndarray) -> np.ndarray:
        if x.ndim not in (1, 2):
            raise InputError(f"the input has shape {list(x.shape)}, expected [C] or [N, C]")
        rows = list(map(split, x.flat))
        if mark and any(rows):
            rows = [[_START_MARK, *row, _END_MARK] for row in rows]
        return _padded(rows, pad_value, x.shape)[0]

    return tokenize


def _splitter(separators: Sequence[str] | None, tokenexp: str, shortest: int) -> regexes.Splitter:
    if separators == ("",) or (not separators and tokenexp == "."):
        if shortest > 1:
            raise ModelError(f"mincharnum is {shortest}, but every token is one character")
        return list
    if separators:
        return regexes.separator_splitter(separators, shortest)
    if not tokenexp:
        raise ModelError("it needs either separators or a tokenexp")
    return regexes.token_finder(tokenexp, shortest)
