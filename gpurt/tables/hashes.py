"""Text that a model only hashes is fed as its hashes, which are made from Arrow's own bytes."""

from __future__ import annotations

from collections.abc import Collection, Hashable
from dataclasses import replace
from functools import lru_cache

import numpy as np
import pyarrow as pa

from gpurt import dtypes
from gpurt.devices.hashing import hash_strings
from gpurt.graph import Graph
from gpurt.ops.ml.counters import hash_texts
from gpurt.tables.errors import CellError
from gpurt.tables.inputs import Input, decoded, is_text, require_text
from gpurt.tables.strings import buffers

_REMEMBERED_TEXTS = 4096  # from single records, for which a compiled call is slow


def hash_early(graph: Graph, inputs: Collection[str]) -> tuple[Graph, dict[str, str | None]]:
    """A graph that takes int32 hashes for such inputs, and the text that fills each one's nulls."""
    readers = graph.consumers()
    hashers = [
        readers[name][0]
        for name in inputs
        if [node.op_type for node in readers[name]] == ["CityHash"]
    ]
    same = {node: replace(node, op_type="Identity", domain="", attributes={}) for node in hashers}
    result = graph.with_nodes([same.get(node, node) for node in graph.nodes])
    fills = {node.inputs[0]: node.attributes["fill"] for node in hashers}
    result.types |= {name: replace(graph.tensor(name), dtype=dtypes.INT32) for name in fills}
    return result, fills


@lru_cache(_REMEMBERED_TEXTS)
def of_text(text: str) -> int:
    return int(hash_texts([text])[0])


def of_column(
    target: Input, name: Hashable, values: pa.ChunkedArray, fill: str | None
) -> np.ndarray:
    require_text(target, name, values)
    hashes, first = np.empty(len(values), np.int32), 0
    for chunk in filter(len, values.chunks):
        own = hashes[first : first + len(chunk)]
        if (missing := _hash_chunk(chunk, own)).any():
            if fill is None:
                problem = "it is null, which CatBoost refuses as a category; fill it in"
                raise CellError(first + int(missing.argmax()), name, problem)
            own[missing] = of_text(fill)
        first += len(chunk)
    return hashes


def _hash_chunk(chunk: pa.Array, out: np.ndarray) -> np.ndarray:
    """Returns which values are null."""
    is_coded = pa.types.is_dictionary(chunk.type) and 0 < len(chunk.dictionary) <= len(chunk)
    if is_coded and is_text((entries := decoded(chunk.dictionary)).type) and not entries.null_count:
        hash_strings(buffers(entries)).take(chunk.indices.fill_null(0).to_numpy(), out=out)
    elif is_text((chunk := decoded(chunk)).type):
        out[:] = hash_strings(buffers(chunk))
    return chunk.is_null(nan_is_null=True).to_numpy(zero_copy_only=False)
