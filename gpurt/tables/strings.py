"""Look Arrow string columns up as offsets and bytes, without making a Python string."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from gpurt.devices import Array, Namespace
from gpurt.graph import frozen
from gpurt.ml.vocabulary import Strings, Vocabulary
from gpurt.tables.categories import Coding
from gpurt.tables.inputs import decoded, is_text


class Encoder:
    """One coding, ready on one device."""

    def __init__(self, xp: Namespace, coding: Coding) -> None:
        self._xp, self._null = xp, np.int32(coding.null)
        vocabulary = Vocabulary.build(coding.codes, coding.unknown)
        self._search = xp.kernels.vocabulary.prepare(xp, vocabulary)

    def __call__(self, columns: list[pa.ChunkedArray]) -> Array:
        """The codes, as `[values, columns]`."""
        codes = self._xp.empty((len(columns), len(columns[0])), np.int32)
        for i, column in enumerate(columns):
            first = 0
            for chunk in filter(len, column.chunks):
                self._encode(chunk, codes[i, first : first + len(chunk)])
                first += len(chunk)
        return self._xp.ascontiguousarray(codes.T)

    def _encode(self, chunk: pa.Array, out: Array) -> None:
        xp = self._xp
        if pa.types.is_dictionary(chunk.type) and 0 < len(chunk.dictionary) <= len(chunk):
            entries = xp.empty(len(chunk.dictionary), np.int32)
            self._encode(chunk.dictionary, entries)
            chunk = chunk.indices
            out[...] = entries.take(xp.upload(chunk.fill_null(0).to_numpy().astype(np.intp)))
        elif is_text((chunk := decoded(chunk)).type):
            self._search(buffers(chunk), out)
        else:  # nothing but nulls
            out.fill(self._null)
            return
        if chunk.null_count:
            missing = chunk.is_null().to_numpy(zero_copy_only=False)
            xp.copyto(out, self._null, where=xp.upload(missing))


def buffers(strings: pa.Array) -> Strings:
    """Views, always read-only so that one compiled loop serves them all."""
    _, offsets, data = strings.buffers()
    dtype = np.dtype(np.int32 if strings.type == pa.string() else np.int64)
    own = np.frombuffer(offsets, dtype, len(strings) + 1, strings.offset * dtype.itemsize)
    return Strings(frozen(own), frozen(np.frombuffer(data or b"", np.uint8)))
