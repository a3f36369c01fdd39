"""Both devices' integer layers, against plain numpy."""

import numpy as np
import pytest

from gpurt.devices.epilogue import GELU, RELU, Activation
from gpurt.windows import slide

from integer_layers import expected, random_codes, random_layer, run_layer
from models import assert_same

TYPES = [  # of the input, the weights and the result
    ("uint8", "int8", "int32"),
    ("int8", "uint8", "float32"),
    ("int8", "int8", "int8"),
    ("uint8", "uint8", "uint8"),
]
CONVOLUTIONS = {  # groups, filters and channels of a group; the kernel; attributes
    "pointwise": ((1, 9, 20), (1, 1), {}),
    "strided": ((1, 18, 3), (3, 3), {"strides": (2, 2), "pads": (1, 0, 1, 2)}),
    "grouped": ((2, 3, 5), (2, 3), {"dilations": (2, 1), "pads": (1, 1, 1, 1)}),
    "depthwise": ((19, 1, 1), (3, 3), {"pads": (1, 1, 1, 1)}),
    "multiplied": ((5, 2, 1), (3, 2), {"strides": (1, 2)}),
    "line": ((1, 4, 6), (3,), {"pads": (2, 1)}),
}


def check(device, layer, x, window=None):
    arguments = layer, x, 0.07, 11, window
    assert_same(run_layer(device, *arguments), expected(*arguments), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("types", TYPES, ids="-".join)
@pytest.mark.parametrize("rows", [(), (2, 19)], ids=str)
def test_dense_layers(device, types, rows):
    rng = np.random.default_rng(0)
    layer = random_layer(rng, (1, 21, 70, 1), *types[1:])
    check(device, layer, random_codes(rng, (*rows, 70), types[0]))


@pytest.mark.parametrize("activation", [RELU, GELU, Activation(0.1, -1.0, 6.0)], ids=str)
def test_activations(device, activation):
    rng = np.random.default_rng(1)
    layer = random_layer(rng, (1, 8, 32, 1), "int8", "float32", activation=activation)
    check(device, layer, random_codes(rng, (5, 32), "uint8"))


@pytest.mark.parametrize("types", TYPES, ids="-".join)
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolutions(device, name, types):
    rng, (shape, kernel, attributes) = np.random.default_rng(2), CONVOLUTIONS[name]
    window = slide((7, 6)[: len(kernel)], kernel, **attributes)
    layer = random_layer(rng, (*shape, window.taps), *types[1:])
    x = random_codes(rng, (2, shape[0] * shape[2], *window.image), types[0])
    check(device, layer, x, window)
