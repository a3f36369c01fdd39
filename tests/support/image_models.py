"""Seeded inputs and attributes for the operators on images, and their check by onnxruntime."""

import numpy as np
import pytest
from onnx import helper, numpy_helper

from models import assert_same, one_node, run_onnxruntime, session


def seeds(count, quick=3):
    """Parametrize a test by `seed`. Only the first few are worth a simulated device's time."""
    cases = [pytest.param(i, marks=[pytest.mark.slow] * (i >= quick)) for i in range(count)]
    return pytest.mark.parametrize("seed", cases)


def normal(rng, *shape, dtype=np.float32):
    return rng.standard_normal(shape).astype(dtype)


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def ints(rng, low, high, count):
    """`count` Python integers from `low` to `high`, both included."""
    return rng.integers(low, high + 1, count).tolist()


def random_window(rng, rank, dilate=True, auto_pad=True):
    """A spatial shape, and attributes of a window that fits it."""
    kernel = ints(rng, 1, 4, rank)
    attributes = {"kernel_shape": kernel, "strides": ints(rng, 1, 3, rank)}
    dilations = [1] * rank
    if auto_pad and rng.random() < 0.3:
        attributes["auto_pad"] = pick(rng, "SAME_UPPER", "SAME_LOWER", "VALID")
        attributes["strides"] = list(map(min, attributes["strides"], kernel))
    else:
        attributes["pads"] = [int(rng.integers(k)) for k in kernel * 2]
        if dilate:
            attributes["dilations"] = dilations = ints(rng, 1, 2, rank)
    spans = [(k - 1) * d + 1 for k, d in zip(kernel, dilations, strict=True)]
    return [span + int(rng.integers(7)) for span in spans], attributes


def assert_like_onnxruntime(device, op_type, *inputs, constant=(), tolerance=2e-5, **options):
    """Also check that the shapes inferred at load, which passes rely on, are the true ones."""
    model, feeds = one_node(op_type, inputs, **options)
    graph = model.graph
    for value in list(graph.input):
        for dim, length in zip(
            value.type.tensor_type.shape.dim, feeds[value.name].shape, strict=True
        ):
            dim.dim_value = length
        if int(value.name[1:]) in constant:
            graph.initializer.append(numpy_helper.from_array(feeds.pop(value.name), value.name))
            graph.input.remove(value)
    want = run_onnxruntime(model, feeds)
    for name in list(graph.node[0].output):
        graph.node.append(helper.make_node("Shape", [name], [f"{name}_shape"]))
        graph.output.append(helper.make_empty_tensor_value_info(f"{name}_shape"))
    shapes = [np.array(y.shape, np.int64) for y in want]
    assert_same(session(model, device).run(None, feeds), want + shapes, tolerance, tolerance)
