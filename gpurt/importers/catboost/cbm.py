"""The parts of a .cbm file: a flatbuffer with the model, and then one for each table of counts.

The fields are numbered as in CatBoost's `model.fbs`, `features.fbs` and `ctr_data.fbs`.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpurt import limits
from gpurt.errors import ModelError, UnsupportedError
from gpurt.importers.catboost.flatbuffer import Buffer, Record

_FORMAT, _COUNTS_PART = "FlabuffersModel_v1", "static_provider_v1"  # as CatBoost spells them
_TEXT_FEATURES, _ESTIMATED_FEATURES, _EMBEDDING_FEATURES = 12, 13, 18
_NAN_AS_TRUE = 2
_BUCKET = np.dtype([("key", "<u8"), ("row", "<u4")])


class FloatFeature(NamedTuple):
    number: int  # among the float features
    position: int  # among all the features
    name: str
    borders: np.ndarray
    nan_is_highest: bool


class CatFeature(NamedTuple):
    number: int  # among the categorical features
    position: int
    name: str


class OneHot(NamedTuple):
    feature: int  # a categorical feature's number
    hashes: np.ndarray


class Projection(NamedTuple):
    """The features that a counter combines, by their numbers."""

    categories: tuple[int, ...]
    borders: tuple[tuple[int, float], ...]
    one_hots: tuple[tuple[int, int], ...]  # with a hash


class CtrBase(NamedTuple):
    """What names a table of counts."""

    projection: Projection
    kind: int
    target_classifier: int


class Ctr(NamedTuple):
    """A counter: `((count + prior_count) / (total + prior_total) + shift) * scale`."""

    base: CtrBase
    target_border: int
    prior_count: float
    prior_total: float
    shift: float
    scale: float
    borders: np.ndarray


class Counts(NamedTuple):
    buckets: np.ndarray  # of a hash table
    blob: np.ndarray  # bytes: the rows, whose layout depends on the counter's kind
    total: int
    classes: int


class StoredTrees(NamedTuple):
    splits: np.ndarray  # positions among all the borders, one-hot hashes and counters' borders
    sizes: np.ndarray  # each tree's depth if the trees are oblivious, and else its nodes
    starts: np.ndarray  # in `splits`
    values: np.ndarray  # `dimension` for each leaf
    steps: np.ndarray  # [nodes, 2] to the next node if false and if true; none if oblivious
    value_starts: np.ndarray  # for each node at which a step is 0


@dataclass(frozen=True, eq=False)
class Cbm:
    metadata: dict[str, str]
    dimension: int
    scale: float
    bias: np.ndarray
    trees: StoredTrees
    floats: list[FloatFeature]
    cats: list[CatFeature]
    one_hots: list[OneHot]
    ctrs: list[Ctr]
    counts: dict[CtrBase, Counts]


def parse(content: bytes) -> Cbm:
    file = Buffer(memoryview(content))
    core, end = _sized(file, len(b"CBM1"))
    if (version := core.text(0)) != _FORMAT:
        raise UnsupportedError(f"CatBoost's format {version!r:.60} is not supported")
    model, parts = core.record(1), core.texts(3)
    _refuse_unknown(model, parts)
    if not 0 < (dimension := model.number(0, "i")) <= limits.MAX_TARGETS:
        raise ModelError(f"it has {dimension} outputs, expected 1 to {limits.MAX_TARGETS}")
    if not len(bias := model.array(16, "<f8")):  # older files have one for all outputs
        bias = np.full(dimension, model.number(15, "d"), np.float64)
    if len(bias) != dimension:
        raise ModelError(f"it has {len(bias)} biases for {dimension} outputs")
    return Cbm(
        metadata={entry.text(0): entry.text(1) for entry in core.records(2)},
        dimension=dimension,
        scale=model.number(14, "d", 1.0),
        bias=bias,
        trees=_trees(model),
        floats=list(map(_float_feature, model.records(5))),
        cats=list(map(_cat_feature, model.records(4))),
        one_hots=[OneHot(r.number(0, "i", -1), r.array(1, "<i4")) for r in model.records(6)],
        ctrs=list(map(_ctr, model.records(7))),
        counts=_counts(file, end) if parts else {},
    )


def _sized(file: Buffer, at: int) -> tuple[Record, int]:
    """The flatbuffer that follows its size, and where it ends."""
    size = file.number(at, "I")
    return Record.root(file.read(at + 4, size)), at + 4 + size


def _refuse_unknown(model: Record, parts: list[str]) -> None:
    for kind, field in ("text", _TEXT_FEATURES), ("embedding", _EMBEDDING_FEATURES):
        if features := model.records(field):
            name = features[0].text(2) or features[0].number(1, "i", -1)
            raise UnsupportedError(f"CatBoost's {kind} features are not supported: it has {name!r}")
    if unknown := [part for part in parts if part != _COUNTS_PART]:
        raise UnsupportedError(f"CatBoost's model part {unknown[0]!r:.60} is not supported")
    if model.records(_ESTIMATED_FEATURES):
        raise UnsupportedError("CatBoost's estimated features are not supported")
    if model.last_field > _EMBEDDING_FEATURES:
        raise UnsupportedError("its trees have fields that a newer CatBoost added; upgrade gpurt")


def _trees(model: Record) -> StoredTrees:
    def integers(field: int, dtype: str) -> np.ndarray:
        return model.array(field, dtype).astype(np.int64)

    return StoredTrees(
        splits=integers(1, "<i4"),
        sizes=integers(2, "<i4"),
        starts=integers(3, "<i4"),
        values=model.array(8, "<f8"),
        steps=integers(10, "<2u2"),
        value_starts=integers(11, "<u4"),
    )


def _counts(file: Buffer, start: int) -> dict[CtrBase, Counts]:
    counts, at = {}, start + 4
    for _ in range(file.number(start, "I")):
        table, at = _sized(file, at)
        buckets, blob = table.array(1, np.uint8).view(_BUCKET), table.array(2, np.uint8)
        total, classes = table.number(3, "i"), table.number(4, "i")
        counts[_ctr_base(table.record(0))] = Counts(buckets, blob, total, classes)
    return counts


def _float_feature(record: Record) -> FloatFeature:
    if not 0 <= (treatment := record.number(5, "b")) <= _NAN_AS_TRUE:
        raise UnsupportedError(f"CatBoost's NaN treatment {treatment} is not supported")
    nan_is_highest = record.number(0, "?", False) and treatment == _NAN_AS_TRUE
    places = record.number(1, "i", -1), record.number(2, "i", -1)
    return FloatFeature(*places, record.text(4), record.array(3, "<f4"), nan_is_highest)


def _cat_feature(record: Record) -> CatFeature:
    return CatFeature(record.number(0, "i", -1), record.number(1, "i", -1), record.text(2))


def _ctr_base(record: Record) -> CtrBase:
    layouts = "<i4", "<i4,<f4", "<i4,<i4"
    features = record.record(0)
    projection = Projection(*(tuple(features.array(*each).tolist()) for each in enumerate(layouts)))
    return CtrBase(projection, record.number(1, "b"), record.number(2, "i"))


def _ctr(feature: Record) -> Ctr:
    record = feature.record(0)
    return Ctr(
        base=_ctr_base(record.record(0)),
        target_border=record.number(1, "i"),
        prior_count=record.number(2, "f"),
        prior_total=record.number(3, "f", 1.0),
        shift=record.number(4, "f"),
        scale=record.number(5, "f", 1.0),
        borders=feature.array(1, "<f4"),
    )
