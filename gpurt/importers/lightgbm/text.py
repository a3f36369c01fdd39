"""LightGBM's text format: a header, a paragraph for each tree, and what training left behind."""

from __future__ import annotations

import codecs
import json
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpurt.errors import ModelError, UnsupportedError

_VERSIONS = ("v2", "v3", "v4")
_REQUIRED = "num_tree_per_iteration", "max_feature_idx", "feature_names", "feature_infos"
# LightGBM has changed what trees mean by adding a field, under the same version.
_HEADER_FIELDS = {
    *_REQUIRED,
    *("tree", "version", "num_class", "label_index", "objective", "average_output"),
    *("monotone_constraints", "tree_sizes"),
}
_TREE_FIELDS = {
    *("Tree", "num_leaves", "num_cat", "shrinkage", "cat_boundaries", "cat_threshold"),
    *("split_feature", "split_gain", "threshold", "decision_type", "left_child", "right_child"),
    *("leaf_value", "leaf_weight", "leaf_count"),
    *("internal_value", "internal_weight", "internal_count"),
    *("is_linear", "leaf_const", "num_features", "leaf_features", "leaf_coeff"),
}


class TreeFields:
    """The `name=numbers` lines of all the trees, which are parsed a field at a time."""

    def __init__(self, text: memoryview) -> None:
        ends = pa.py_buffer(np.array([0, len(text)], np.int64))
        whole = pa.Array.from_buffers(pa.large_binary(), 1, [None, ends, pa.py_buffer(text)])
        lines = pc.split_pattern(whole, "\n").flatten()
        pairs = pc.split_pattern(lines, "=", max_splits=1)
        self._parts, starts = pairs.values, pairs.offsets.to_numpy()[:-1]
        names = self._parts.take(starts).dictionary_encode()
        found = [name.decode(errors="replace") for name in names.dictionary.to_pylist()]
        _check_known(set(found) - {"", "\r"}, _TREE_FIELDS)

        self._codes = {name: code for code, name in enumerate(found)}
        has_value = pc.list_value_length(pairs).to_numpy() == 2
        self._field, self._value = names.indices.to_numpy()[has_value], starts[has_value] + 1
        self._tree = np.cumsum(self._field == self._codes["Tree"]) - 1
        self.count = int(self._tree[-1]) + 1

    def __contains__(self, name: str) -> bool:
        return name in self._codes

    def numbers(self, name: str, dtype: type, counts: np.ndarray | int = 1) -> np.ndarray:
        """One field, end to end. Each tree has as many as `counts` says, or is not looked at."""
        counts = np.broadcast_to(counts, self.count)
        lines = np.flatnonzero(self._field == self._codes.get(name, -1))
        lines = lines[counts[self._tree[lines]] != 0]
        if not np.array_equal(self._tree[lines], trees := np.flatnonzero(counts)):
            raise ModelError(f"a tree lacks its {name}, or has it twice")
        try:
            text = self._parts.take(self._value[lines]).cast(pa.large_string())
            words = pc.ascii_split_whitespace(pc.ascii_trim_whitespace(text))
            values = words.flatten().cast(pa.from_numpy_dtype(dtype)).to_numpy()
        except pa.ArrowInvalid as error:
            raise ModelError(f"a tree's {name} is damaged: {error!s:.200}") from error
        lengths = pc.list_value_length(words).to_numpy()
        if (wrong := np.flatnonzero(lengths != counts[trees])).size:
            tree, length = trees[wrong[0]], lengths[wrong[0]]
            raise ModelError(f"tree {tree} has {length} of {name}, expected {counts[tree]}")
        return values


@dataclass(frozen=True, eq=False)
class Document:
    names: list[str]
    infos: list[str]  # what each feature held in training: "[low:high]", "code:code:..." or "none"
    outputs: int
    objective: str  # with its parameters
    averages: bool
    trees: TreeFields
    declared: frozenset[int]  # features that the parameters call categorical, where they say
    categories: list[list[Any]] | None  # of each categorical column, if trained on a pandas frame


def parse(content: bytes) -> Document:
    start, end = content.find(b"\nTree=") + 1, content.rfind(b"\nend of trees")
    header = _header(content[: start or end])
    if end < 0:
        raise ModelError("it is cut short: the line 'end of trees' is missing")
    if not 0 < start < end:
        raise ModelError("it has no trees")
    trees, footer = TreeFields(memoryview(content)[start:end]), content[end:]
    if b"\nparameters:" in footer and b"\nend of parameters" not in footer:
        raise ModelError("it is cut short: the line 'end of parameters' is missing")

    outputs, width = int(header["num_tree_per_iteration"]), int(header["max_feature_idx"]) + 1
    if "tree_sizes" in header and (listed := len(header["tree_sizes"].split())) != trees.count:
        raise ModelError(f"it has {trees.count} trees, but its header lists {listed}")
    if outputs < 1 or trees.count % outputs:
        raise ModelError(f"its {trees.count} trees do not make iterations of {outputs}")
    names, infos = (re.findall("[^ ]+", header[key]) for key in ("feature_names", "feature_infos"))
    if not 0 < width == len(set(names)) == len(names) == len(infos):
        found = f"{len(set(names))} distinct feature_names and {len(infos)} feature_infos"
        raise ModelError(f"it has {width} features, but {found}")

    declared = re.search(rb"\n\[categorical_feature: (\d+(,\d+)*)\]", footer)
    return Document(
        names=names,
        infos=infos,
        outputs=outputs,
        objective=header.get("objective", "custom"),
        averages="average_output" in header,
        trees=trees,
        declared=frozenset(map(int, declared[1].split(b",")) if declared else ()),
        categories=_pandas_categories(footer),
    )


def _header(text: bytes) -> dict[str, str]:
    lines = text.removeprefix(codecs.BOM_UTF8).splitlines()
    header = dict(line.decode().partition("=")[::2] for line in lines if line)
    if (version := header.get("version")) not in _VERSIONS:
        known = ", ".join(_VERSIONS)
        raise UnsupportedError(f"LightGBM's format {version!r:.40} is not supported, only {known}")
    _check_known(set(header), _HEADER_FIELDS)
    if missing := [name for name in _REQUIRED if name not in header]:
        raise ModelError(f"its header lacks {missing[0]}")
    return header


def _check_known(names: set[str], known: set[str]) -> None:
    if unknown := names - known:
        raise UnsupportedError(f"LightGBM's field {min(unknown)!r:.60} is not supported")


def _pandas_categories(footer: bytes) -> list[list[Any]] | None:
    _, key, line = footer.rpartition(b"\npandas_categorical:")
    try:
        lists = json.loads(line) if key else None
    except (ValueError, RecursionError) as error:
        raise ModelError(f"its pandas_categorical is damaged: {error}") from error
    is_lists = isinstance(lists, list) and all(isinstance(item, list) for item in lists)
    if lists is not None and not is_lists:
        raise ModelError("its pandas_categorical is not a list of lists")
    return lists
