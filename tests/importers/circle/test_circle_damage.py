"""A damaged Circle or TFLite file either loads or raises `gpurt.Error`, in little memory.

For a long run, set GPURT_FUZZ_ROUNDS to the number of mutants to try of each model.
"""

import contextlib
import copy
import os
import struct
import tracemalloc

import numpy as np
import pytest

import gpurt

from circle_cases import CASES
from circle_models import Tensor, pack, single
from models import f32, session

ROUNDS = int(os.environ.get("GPURT_FUZZ_ROUNDS", "4"))
AWKWARD = [0, 1, 2, 3, 17, 255, 65536, 2**24, 2**31 - 1, -(2**31), -1, -2]
MAX_BYTES = 1 << 29


def mutant(content, rng):
    damaged = bytearray(content)
    for _ in range(rng.integers(1, 4)):
        place = rng.integers(8, len(content) - 4)
        if rng.random() < 0.5:
            damaged[place] ^= 1 << rng.integers(8)
        else:
            struct.pack_into("<i", damaged, place & ~3, rng.choice(AWKWARD))
    return bytes(damaged)


@pytest.mark.parametrize("family", sorted({title.split()[0] for title in CASES}))
def test_mutants(family):
    rng = np.random.default_rng(0)
    contents = [net.tflite() for title, net in CASES.items() if title.split()[0] == family]
    tracemalloc.start()
    try:
        for content in contents * ROUNDS:
            with contextlib.suppress(gpurt.Error):
                session(mutant(content, rng), "cpu")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < MAX_BYTES


@pytest.mark.parametrize("title", ["CONV_2D int8", "DENSIFY blocks", "ONE_HOT 0"])
def test_a_file_cut_anywhere_is_refused(title):
    content = CASES[title].tflite()
    for length in range(len(content) - 8):  # the last bytes may be padding
        with pytest.raises(gpurt.ModelError):
            session(content[:length], "cpu")


def test_a_shape_larger_than_its_data_is_refused():
    net = single("NEG", Tensor(f32([1, 2]), shape=(2**30, 2**10)))
    with pytest.raises(gpurt.ModelError, match="its buffer has 8"):
        session(net.tflite(), "cpu")


@pytest.mark.parametrize("field", ["traversalOrder", "dimMetadata"])
def test_a_sparse_layout_with_a_part_missing_is_refused(field):
    model = copy.deepcopy(CASES["DENSIFY blocks"].model())
    setattr(model.subgraphs[0].tensors[0].sparsity, field, None)
    with pytest.raises(gpurt.ModelError, match="lacks its levels or their order"):
        session(pack(model), "cpu")
