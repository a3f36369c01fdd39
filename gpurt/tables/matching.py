"""Decide which of a table's columns feed which of a model's inputs."""

from __future__ import annotations

import re
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from enum import Enum, auto
from typing import Any, Protocol

import pyarrow as pa

from gpurt.errors import InputError
from gpurt.tables.errors import listed
from gpurt.tables.inputs import Input, extension, is_list, is_number, is_text

# Column names, shared out among the inputs in order; or for some inputs, the column or columns.
Columns = Iterable[Hashable] | Mapping[str, Any] | None


class Kind(Enum):
    NUMBER = auto()
    TEXT = auto()
    FLAG = auto()  # booleans
    EMPTY = auto()  # nothing but nulls, of no type
    LIST = auto()
    OTHER = auto()  # dates, row labels: never a feature unless it is named


class Header(Protocol):
    names: list[Any]

    def kinds(self) -> list[Kind]:
        """What each column holds. Asked only when names do not settle the matter."""


def kind_of(type_: pa.DataType) -> Kind:
    if pa.types.is_dictionary(type_):
        return kind_of(type_.value_type)
    tests = {
        Kind.NUMBER: is_number,
        Kind.TEXT: is_text,
        Kind.FLAG: pa.types.is_boolean,
        Kind.EMPTY: pa.types.is_null,
        Kind.LIST: is_list,
    }
    return next((kind for kind, test in tests.items() if test(type_)), Kind.OTHER)


def kinds_of(schema: pa.Schema) -> list[Kind]:
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    return [Kind.OTHER if x.name in index or extension(x)[0] else kind_of(x.type) for x in schema]


def folded(name: Hashable) -> str:
    """A name without what people and converters change: case, and how its words are joined."""
    return re.sub(r"[\s_.-]+", "_", str(name).strip().casefold())


def find(wanted: Iterable[Hashable], names: Sequence[Hashable]) -> dict[Hashable, int]:
    """The position of each wanted name that is there: exactly, or else once folded."""
    asked, exact, loose = dict.fromkeys(wanted), dict[Hashable, Any](), dict[str, Any]()
    for i, name in enumerate(names):
        exact.setdefault(name, []).append(i)
        if name not in asked:
            loose.setdefault(folded(name), []).append(i)
    found = {}
    for name in asked:
        places = exact.get(name) or loose.get(folded(name), [])
        if len(places) > 1:
            rivals = listed(names[i] for i in places)
            raise InputError(f"{len(places)} columns could be {name!r}: {rivals}; rename one")
        if places:
            found[name] = places[0]
    return found


def find_all(wanted: Sequence[Hashable], names: Sequence[Hashable]) -> list[int]:
    found = find(wanted, names)
    if missing := [name for name in dict.fromkeys(wanted) if name not in found]:
        noun = "column" if len(missing) == 1 else "columns"
        raise InputError(f"missing {noun} {listed(missing)}; the table has {listed(names)}")
    return [found[name] for name in wanted]


def as_lists(columns: Any) -> Any:
    """A choice of columns that can be read twice, and whose `repr` says all of it."""
    if isinstance(columns, Mapping):
        return {name: as_lists(given) for name, given in columns.items()}
    is_ordered = isinstance(columns, Iterable) and not isinstance(columns, str | set | frozenset)
    return list(columns) if is_ordered else columns


def match(
    inputs: Sequence[Input],
    header: Header,
    columns: Columns,
    *,
    spare: Collection[int] = (),
    option: str = "columns=",
) -> dict[str, list[int]]:
    """The positions of each input's columns.

    `spare` columns are features only if there are too few without them. `option` is how the user
    spells `columns`, for messages.
    """
    if columns is None and (at := _whole_matrix(inputs, header)) is not None:
        return {inputs[0].name: [at]}
    if goes_by_position(inputs, header, columns):
        if features := inputs[0].features:
            chosen = _in_training_order(features.width, header, spare, option)
            return {each.name: [chosen[i] for i in each.positions] for each in inputs}
        return {inputs[0].name: _by_position(inputs[0], header, spare, option)}
    wanted = wanted_names(inputs, columns, option)
    places = iter(find_all([name for names in wanted.values() for name in names], header.names))
    return {name: [next(places) for _ in names] for name, names in wanted.items()}


def find_unread(inputs: Sequence[Input], header: Header) -> dict[int, int]:
    """The column of each of a native model's `unread` features that is there."""
    if not (features := inputs[0].features) or not features.unread:
        return {}
    if features.names is None or goes_by_position(inputs, header, None):
        chosen = _in_training_order(features.width, header, (), "")
        return {i: chosen[i] for i in features.unread}
    names = {i: features.names[i] for i in features.unread}
    found = find(names.values(), header.names)
    return {i: found[name] for i, name in names.items() if name in found}


def _whole_matrix(inputs: Sequence[Input], header: Header) -> int | None:
    """A column of lists that holds all of a native model's features, as an .npz array does."""
    only, features = inputs[0], inputs[0].features
    if not features or len(inputs) > 1 or only.positions != range(features.width):
        return None
    at = header.names.index(only.name) if only.name in header.names else None
    at = 0 if len(header.names) == 1 else at
    return at if at is not None and header.kinds()[at] is Kind.LIST else None


def goes_by_position(inputs: Sequence[Input], header: Header, columns: Columns) -> bool:
    if columns is not None:
        return False
    if not (features := inputs[0].features):
        return len(inputs) == 1 and not _has_own_column(inputs[0], header)
    if features.names is None:
        return True
    is_numbered = not any(isinstance(name, str) for name in header.names)
    return is_numbered and not set(features.names) <= set(map(str, header.names))


def _in_training_order(
    width: int, header: Header, spare: Collection[int], option: str
) -> list[int]:
    every = range(len(header.names))
    unspared = [i for i in every if i not in spare]
    for places in unspared, every:
        if len(places) == width:
            return list(places)
    kinds = header.kinds()
    numbers = [i for i in unspared if kinds[i] in (Kind.NUMBER, Kind.FLAG, Kind.EMPTY)]
    if len(numbers) == width:
        return numbers
    has = f"the table has {len(unspared)}: {listed(header.names[i] for i in unspared)}"
    fix = f"; choose them with {option}" if option else ""
    raise InputError(f"the model takes {width} columns by position, but {has}{fix}")


def _has_own_column(only: Input, header: Header) -> bool:
    """Whether a column is named for the input. Beside "y" and "z", "x" is just one feature."""
    at = find([only.name], header.names).get(only.name)
    return at is not None and (only.width == 1 or header.kinds()[at] is Kind.LIST)


def _by_position(only: Input, header: Header, spare: Collection[int], option: str) -> list[int]:
    kinds, own = header.kinds(), Kind.TEXT if only.is_text else Kind.NUMBER
    also = {Kind.EMPTY} if only.is_text else {Kind.EMPTY, Kind.FLAG}
    widest = [i for i, kind in enumerate(kinds) if kind is own or kind in also]
    unspared = [i for i in widest if i not in spare]
    for places in unspared, [i for i in unspared if kinds[i] is own], widest:
        if places and only.width in (None, len(places)):
            return places
    if kinds.count(Kind.LIST) == 1 and only.width != 1:
        return [kinds.index(Kind.LIST)]

    noun = "text" if only.is_text else "numeric"
    takes = f"input {only.name!r} takes {only.width or 'some'} {noun} column"
    has = f"the table has {len(unspared)}: {listed(header.names[i] for i in unspared)}"
    others = [name for name, kind in zip(header.names, kinds, strict=True) if kind is Kind.TEXT]
    if others and not only.is_text and len(unspared) < (only.width or 1):
        has += f" (text is in {listed(others)})"
    raise InputError(f"{takes}{'s' * (only.width != 1)}, but {has}; choose them with {option}")


def wanted_names(
    inputs: Sequence[Input], columns: Columns, option: str
) -> dict[str, list[Hashable]]:
    wanted = {each.name: each.column_names for each in inputs}
    if columns is None:
        return wanted
    if isinstance(columns, Mapping):
        if unknown := [name for name in columns if name not in wanted]:
            raise InputError(f"the model has no input {listed(unknown)}; it takes {listed(wanted)}")
        return wanted | {name: _names(given, option) for name, given in columns.items()}

    names = _names(columns, option)
    if features := inputs[0].features:
        if len(names) != features.width:
            raise InputError(
                f"{option} names {len(names)} columns, but the model has {features.width} features"
            )
        return {each.name: [names[i] for i in each.positions] for each in inputs}
    if len(inputs) == 1:
        return {inputs[0].name: names}
    widths = [each.width or 1 for each in inputs]
    if sum(widths) != len(names):
        takes = f"the inputs {listed(wanted)} take {sum(widths)}"
        raise InputError(f"{option} names {len(names)} columns, but {takes}")
    rest = iter(names)
    return {name: [next(rest) for _ in range(n)] for name, n in zip(wanted, widths, strict=True)}


def _names(given: Any, option: str) -> list[Hashable]:
    names = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    unordered = isinstance(given, set | frozenset)
    if unordered or not names or not all(isinstance(name, Hashable) for name in names):
        raise InputError(f"{option} is given {given!r:.80}, expected a list of column names")
    return names
