"""Score one record at little more than the cost of the run, with no table made around it.

The first record of each form goes the way of any table, which checks it and names the results.
Later ones follow the route that it took. Whatever is unusual goes the long way again.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from gpurt import dtypes
from gpurt.tables import hashes
from gpurt.tables.inputs import Input
from gpurt.tables.intake import Intake
from gpurt.tables.matching import Columns, Header, goes_by_position, match

MAX_ROUTES = 256

# A null counts as a number, or every pattern of missing features would be a form of its own.
_NUMBER, _TEXT, _LIST = "number", "text", "list"
_NUMBERS = {float, int, bool, type(None), np.float64, np.float32, np.int64, np.int32, np.bool_}
_CLASSES = dict.fromkeys(_NUMBERS, _NUMBER) | {str: _TEXT, np.str_: _TEXT, list: _LIST}

Feeder = Callable[[list[Any]], np.ndarray]  # from a record's values to an input's feed


class _Route(NamedTuple):
    feeders: dict[str, Feeder]
    names: list[str]  # of the results


class Routes:
    def __init__(self, intake: Intake) -> None:
        self._intake, self._known = intake, dict[Hashable, _Route]()

    @np.errstate(over="ignore")
    def feeds(
        self, record: Mapping[Any, Any], columns: Columns
    ) -> tuple[dict[str, Any], list[str]] | None:
        """The record's feeds and its results' names, or None if it has to go the long way."""
        values = list(record.values())
        if (route := self._known.get(_form(record, values, columns))) is None:
            return None
        try:
            return {name: feed(values) for name, feed in route.feeders.items()}, route.names
        except (ValueError, TypeError, OverflowError):
            return None

    def learn(
        self, record: Mapping[Any, Any], columns: Columns, header: Header, names: list[str]
    ) -> None:
        """From a record that has gone the long way."""
        values = list(record.values())
        classes = [_CLASSES.get(type(value)) for value in values]
        picks = match(self._intake.inputs, header, columns)
        features = self._intake.inputs[0].features
        takes_all = features and features.width == len(values)
        if goes_by_position(self._intake.inputs, header, columns) and not takes_all:
            # The choice must not have hung on anything that the form leaves out.
            places = sorted({i for own in picks.values() for i in own})
            alike = [i for i, kind in enumerate(classes) if kind == classes[places[0]]]
            unknown = [x for x, kind in zip(values, classes, strict=True) if kind is None]
            if alike != places or any(isinstance(x, np.generic) or np.isreal(x) for x in unknown):
                return
        feeders = {}
        for target in self._intake.inputs:
            places = picks[target.name]
            if not (feeder := self._feeder(target, places, {classes[i] for i in places})):
                return
            feeders[target.name] = feeder
        if len(self._known) >= MAX_ROUTES:
            self._known = {}
        self._known[_form(record, values, columns)] = _Route(feeders, names)

    def _feeder(self, target: Input, places: list[int], classes: set[str | None]) -> Feeder | None:
        dtype, rank, width = target.type.dtype, target.type.rank, target.width
        if dtypes.is_narrow(dtype) or (width is None and rank != 2):
            return None
        shape: Any = (1, *(target.type.shape or ())[1:]) if width else (1, len(places))
        pick = itemgetter(*places) if places[1:] else itemgetter(slice(places[0], places[0] + 1))
        if classes == {_LIST} and width != 1 and rank == 2 and dtype.kind == "f":
            return lambda values: _floats(_numbers(values[places[0]]), dtype)[None]
        if classes == {_NUMBER} and dtype.kind == "f":
            return lambda values: _floats(pick(values), dtype).reshape(shape)
        convert: Callable[[Any], object]
        if coding := self._intake.codings.get(target.name):
            convert, dtype = _coder(coding.codes, coding.unknown, coding.null), dtypes.INT32
        elif target.name in self._intake.hashed:
            convert, dtype = lambda value: hashes.of_text(_spelt(value)), dtypes.INT32
        elif classes == {_NUMBER} and dtype.kind in "iu":
            convert = _whole(target.unknown)
        elif target.features and target.features.spelt.issuperset(target.positions):
            convert = _spelt
        elif classes == {_TEXT}:
            convert = str
        else:
            return None
        return lambda values: np.array([*map(convert, pick(values))], dtype).reshape(shape)


def _form(record: Mapping[Any, Any], values: Sequence[Any], columns: Columns) -> Hashable:
    return (*record, *map(_CLASSES.get, map(type, values)), repr(columns))


def _floats(numbers: Sequence[Any], dtype: np.dtype) -> np.ndarray:
    for x in numbers:
        if type(x) is int and abs(x) > 2**53:  # numpy would round it twice, first to a float64
            raise ValueError
    return np.array(numbers, dtype)


def _numbers(items: list[Any]) -> list[Any]:
    if not items or not _NUMBERS.issuperset(map(type, items)):
        raise ValueError
    return items


def _coder(codes: Mapping[str, int], unknown: int, null: int) -> Callable[[Any], int]:
    def code(value: Any) -> int:
        if isinstance(value, str):
            return codes.get(value, unknown)
        if value is None or value != value:
            return null
        raise ValueError

    return code


def _spelt(value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | np.integer):
        raise ValueError
    return str(value)


def _whole(unknown: int | None) -> Callable[[Any], int]:
    def whole(value: Any) -> int:
        if value is None and unknown is not None:
            return unknown
        if int(value) != value:
            raise ValueError
        return int(value)

    return whole
