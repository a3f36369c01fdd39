"""Compare single operators of the domain `com.microsoft` with onnxruntime."""

import numpy as np
from onnx import TensorProto, numpy_helper

from models import assert_same, assert_types_hold, one_node, run_onnxruntime, session

MICROSOFT = "com.microsoft"


def noise(seed, dtype=np.float32):
    """A function that draws normal numbers of a given shape."""
    rng = np.random.default_rng(seed)
    return lambda *shape: rng.normal(size=shape).astype(dtype)


def _widened(x):
    return x.astype(np.float32) if x is not None and x.dtype == np.float16 else x


def _model(op_type, inputs, constant=(), **options):
    model, feeds = one_node(op_type, inputs, domain=MICROSOFT, **options)
    for value in [value for value in model.graph.input if int(value.name[1:]) in constant]:
        model.graph.initializer.append(numpy_helper.from_array(feeds.pop(value.name), value.name))
        model.graph.input.remove(value)
    return model, feeds


def peer(op_type, *inputs, **options):
    """onnxruntime's results. Its CPU lacks float16 for most of these, so it is given float32."""
    model, feeds = _model(op_type, [*map(_widened, inputs)], **options)
    if op_type == "MultiHeadAttention":  # it cannot infer the type of the scores
        model.graph.output[-1].type.tensor_type.elem_type = TensorProto.FLOAT
    return run_onnxruntime(model, feeds)


def ours(device, op_type, *inputs, **options):
    model, feeds = _model(op_type, inputs, **options)
    loaded = session(model, device)
    results = loaded.run(None, feeds)
    assert_types_hold(loaded, feeds, dict(zip(model.graph.node[0].output, results, strict=True)))
    return results


def assert_close(got, want):
    half = any(y.dtype == np.float16 for y in got)
    assert_same([*map(_widened, got)], want, *[6e-3 if half else 2e-5] * 2)


def assert_agrees(device, op_type, *inputs, **options):
    got = ours(device, op_type, *inputs, **options)
    assert got[0].dtype == next(x.dtype for x in inputs if x is not None and x.dtype.kind == "f")
    assert_close(got, peer(op_type, *inputs, **options))
