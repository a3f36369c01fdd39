"""Arrow strings to codes on the GPU."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.devices.cuda.support.launch import c_type, launch_flat
from gpurt.ml.vocabulary import Strings, Vocabulary


def prepare(xp: Namespace, vocabulary: Vocabulary) -> Callable[[Strings, Array], None]:
    key_offsets, key_data, codes = map(xp.upload, (*vocabulary.keys, vocabulary.codes))
    table = key_offsets, key_data, np.uint32(len(codes) - 1), codes

    def search(strings: Strings, out: Array) -> None:
        used = strings.data[strings.offsets[0] : strings.offsets[-1]]
        column = xp.upload(strings.offsets), xp.upload(used), np.int64(len(used))
        name = f"search_strings<{c_type(strings.offsets.dtype)}>"
        launch_flat("vocabulary.cu", name, len(out), *column, *table, out)

    return search
