"""Look Arrow string columns up as offsets and bytes, without making a Python string."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

import numpy as np
import pyarrow as pa

from gpurt.devices import Array, Namespace
from gpurt.devices.plain import PlainNamespace
from gpurt.devices.switch import Switch
from gpurt.engine import Engine
from gpurt.graph import frozen
from gpurt.ml.vocabulary import Strings, Vocabulary
from gpurt.tables.categories import Coding
from gpurt.tables.inputs import decoded, is_text

_WORK = 1000  # for the plain kernel to find a string


class Encoders:
    """A model's codings, by the names of their inputs."""

    def __init__(self, engine: Engine, codings: Mapping[str, Coding]) -> None:
        known = {n: (Vocabulary.build(c.codes, c.unknown), c.null) for n, c in codings.items()}

        def on(xp: Namespace) -> dict[str, _Encoder]:
            return {name: _Encoder(xp, *coding) for name, coding in known.items()}

        with engine.device() as xp:
            self._switch = Switch(None if engine.gpu else on(PlainNamespace()), partial(on, xp))

    def __call__(self, given: Mapping[str, list[pa.ChunkedArray]]) -> dict[str, Array]:
        """Each input's codes, as `[values, columns]`."""
        work = _WORK * sum(len(columns) * len(columns[0]) for columns in given.values())
        return self._switch.run(lambda each: {n: each[n](given[n]) for n in given}, work)


class _Encoder:
    """One coding, ready on one device."""

    def __init__(self, xp: Namespace, vocabulary: Vocabulary, null: int) -> None:
        self._xp, self._null = xp, np.int32(null)
        self._search = xp.kernels.vocabulary.prepare(xp, vocabulary)

    def __call__(self, columns: list[pa.ChunkedArray]) -> Array:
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
