"""LabelEncoder, CategoryMapper and OneHotEncoder, lowered to a few small operators.

Only `Encode`, and `Take` from a table of strings, touch strings. So text becomes integer codes
once on the way in and is put back on the way out, and everything between stays on the device.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from gpurt import dtypes
from gpurt.devices import Array, Namespace
from gpurt.errors import ModelError
from gpurt.graph import INTERNAL, ML
from gpurt.ml.columns import Action, Column, pack
from gpurt.ml.keys import LookupTable
from gpurt.ml.positions import look_up, positions
from gpurt.ml.vocabulary import MANY_STRINGS, Vocabulary
from gpurt.ops.builder import Builder
from gpurt.ops.facts import POINTWISE, any_axis, batched
from gpurt.ops.registry import op, with_facts
from gpurt.types import TensorType

_NUMERIC_KEYS = tuple(map(np.dtype, (np.int16, np.int32, np.int64, np.float32, np.float64)))


@op("Encode", domain=INTERNAL, prepared=True, **POINTWISE)
def encode(
    xp: Namespace, *, codes: Mapping[str, int], unknown: int, null: int | None
) -> Callable[[Array], Array]:
    """Strings to int32 codes. `null` is the code for a table's nulls, if the model states one."""

    def by_dict(x: np.ndarray) -> np.ndarray:
        return look_up(codes, x, unknown)

    @cache
    def by_bytes() -> Callable[[Array], Array]:
        from gpurt.devices.cpu.support import objects

        return objects.encoder(xp, Vocabulary.build(codes, unknown), by_dict)

    # Building the vocabulary costs more for each key than the dict does for each string.
    many = max(MANY_STRINGS, len(codes))
    return lambda x: by_dict(x) if x.size < many else by_bytes()(x)


@op("Lookup", domain=INTERNAL, prepared=True, **POINTWISE)
def lookup(xp: Namespace, *, table: LookupTable) -> Callable[[Array], Array]:
    """Numbers to numbers, by a search of the sorted keys."""
    return xp.kernels.lookup.prepare(xp, table)


@op("Take", domain=INTERNAL, prepared=True, **POINTWISE)
def take(xp: Namespace, *, table: np.ndarray) -> Callable[[Array], Array]:
    """Codes, which are in range by construction, to the entries of a table."""
    return xp.upload(table).take


@op("Indicator", domain=INTERNAL, prepared=True)
@with_facts(shape=lambda x, *, depth: (*x.shape, depth), rows=any_axis)
def indicator(
    xp: Namespace, *, depth: int, strict: bool, out_types: Any
) -> Callable[[Array], Array]:
    """Codes to one-hot rows. The code `depth` is an unknown category."""
    values = xp.upload(np.array([0, 1], out_types[0].dtype))

    def run(codes: Array) -> Array:
        if strict:
            xp.require(codes < depth, "an input is in none of the categories, and zeros is 0")
        return xp.kernels.one_hot.scatter(xp, codes, depth, codes.ndim, values, 0)

    return run


@op("Indicators", domain=INTERNAL, prepared=True)
@with_facts(shape=lambda x, *, depths: (x.shape[0], sum(depths)), rows=batched)
def indicators(
    xp: Namespace, *, depths: Sequence[int], in_types: Any, out_types: Any
) -> Callable[[Array], Array]:
    """A matrix of codes to their one-hot columns, side by side. A code is at most its depth."""
    tests = [(i, (Action.EQUALS, code, 0)) for i, n in enumerate(depths) for code in range(n)]
    packed = pack([Column(0, i, (test,)) for i, test in tests])
    source = TensorType(in_types[0].dtype, (len(depths),))
    make = xp.kernels.columns.prepare(xp, packed, [source], out_types[0].dtype)
    return lambda codes: make([codes], len(codes))


@op("Truncate", domain=INTERNAL, **POINTWISE)
def truncate(xp: Namespace, x: Array) -> Array:
    return xp.trunc(x)


def emit_take(builder: Builder, codes: str, table: np.ndarray) -> str:
    return builder.emit("Take", [codes], table.dtype, table=table)


def emit_map(
    builder: Builder, x: str, keys: np.ndarray, values: np.ndarray, last_wins: bool = True
) -> str:
    """Map each element of `x` from `keys` to `values`, whose extra last entry is the default."""
    source = builder.tensor(x)
    if len(values) != len(keys) + 1:
        raise ModelError(f"it has {len(keys)} keys but {len(values) - 1} values")
    if source.dtype == keys.dtype == dtypes.STRING:
        return emit_take(builder, _emit_encode(builder, x, keys, last_wins), values)
    if source.dtype not in _NUMERIC_KEYS or source.dtype.kind != keys.dtype.kind:
        found = f"its input is {dtypes.name(source.dtype)}"
        raise ModelError(f"{found}, but its keys are {dtypes.name(keys.dtype)}")
    if values.dtype == dtypes.STRING:
        return emit_take(builder, emit_map(builder, x, keys, _codes(keys), last_wins), values)

    with np.errstate(over="ignore"):
        own = keys.astype(source.dtype)
    possible = (own == keys) | (keys != keys)  # no input can equal the others
    table = LookupTable.build(own[possible], values[np.append(possible, True)], last_wins)
    return builder.emit("Lookup", [x], values.dtype, table=table)


def _emit_encode(builder: Builder, x: str, keys: np.ndarray, last_wins: bool) -> str:
    codes = positions(keys, last_wins)
    return builder.emit("Encode", [x], dtypes.INT32, codes=codes, unknown=len(keys))


def _codes(keys: np.ndarray) -> np.ndarray:
    return np.arange(len(keys) + 1, dtype=np.int32)


def _with_default(values: np.ndarray, default: Any) -> np.ndarray:
    return np.append(values, np.array([default], values.dtype))


def _one_of(prefix: str, attributes: dict[str, Any]) -> np.ndarray:
    given = {name: value for name, value in attributes.items() if name.startswith(prefix)}
    filled = {name: value for name, value in given.items() if value.size} or given
    if len(filled) != 1:
        raise ModelError(f"expected exactly one {prefix}* attribute, found {sorted(filled)}")
    return filled.popitem()[1].ravel()


@op("LabelEncoder", since=4, domain=ML, lowering=True)
def label_encoder(builder: Builder, x: str, *, last_wins: bool = True, **attributes: Any) -> str:
    keys, values = _one_of("keys_", attributes), _one_of("values_", attributes)
    kinds = {"O": "default_string", "f": "default_float", "i": "default_int64"}
    if values.dtype.kind not in kinds:
        raise ModelError(f"its values are {dtypes.name(values.dtype)}, which it cannot produce")
    default = attributes[kinds[values.dtype.kind]]
    if (tensor := attributes.get("default_tensor")) is not None:
        if tensor.size != 1 or tensor.dtype != values.dtype:
            raise ModelError(f"default_tensor must be one {dtypes.name(values.dtype)}")
        default = tensor.item()
    return emit_map(builder, x, keys, _with_default(values, default), last_wins)


# The spec is silent on repeated keys here, and onnxruntime keeps the first.
op("LabelEncoder", since=2, domain=ML, lowering=True)(partial(label_encoder, last_wins=False))


@op("LabelEncoder", since=1, domain=ML, lowering=True)
def label_encoder_1(
    builder: Builder, x: str, *, classes_strings: np.ndarray | None, **defaults: Any
) -> str:
    places = np.arange(0 if classes_strings is None else len(classes_strings), dtype=np.int64)
    return category_mapper(builder, x, cats_strings=classes_strings, cats_int64s=places, **defaults)


@op("CategoryMapper", domain=ML, lowering=True)
def category_mapper(
    builder: Builder,
    x: str,
    *,
    cats_strings: np.ndarray | None,
    cats_int64s: np.ndarray | None,
    default_string: str,
    default_int64: int,
    **_: Any,
) -> str:
    if cats_strings is None or cats_int64s is None:
        raise ModelError("its list of categories is missing")
    if builder.tensor(x).dtype == dtypes.STRING:
        return emit_map(builder, x, cats_strings, _with_default(cats_int64s, default_int64))
    return emit_map(builder, x, cats_int64s, _with_default(cats_strings, default_string))


@op("OneHotEncoder", domain=ML, lowering=True)
def one_hot_encoder(
    builder: Builder, x: str, *, zeros: int, score_dtype: np.dtype, **cats: Any
) -> str:
    source, categories = builder.tensor(x), _one_of("cats_", cats)
    depth, places = len(categories), _codes(categories)
    if source.dtype == categories.dtype == dtypes.STRING:
        codes = _emit_encode(builder, x, categories, last_wins=True)
    elif source.dtype.kind == "f" and categories.dtype.kind == "i":
        # Floats count as the integers that they truncate to, and NaN as none of them.
        held = np.append([float(c) == c for c in categories.tolist()], True).astype(bool)
        keys, whole = categories[held[:-1]].astype(np.float64), builder.emit("Truncate", [x])
        codes = emit_map(builder, whole, keys, places[held])
    else:
        codes = emit_map(builder, x, categories, places)
    return builder.emit("Indicator", [codes], score_dtype, depth=depth, strict=not zeros)
