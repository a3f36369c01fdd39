"""Random graphs give the same answers on each device, however they are run, as in onnxruntime.

GPURT_FUZZ_ROUNDS multiplies the number of seeds, for a long run.
"""

import os

import numpy as np
import pytest

import gpurt
from gpurt.devices.cpu import elementwise

from models import assert_types_hold, session
from random_graphs import DIVISIONS, ROWS, mixed_graph
from random_networks import network
from random_pipelines import pipeline

ROUNDS = int(os.environ.get("GPURT_FUZZ_ROUNDS", "1"))
# Sizes recur, or pad to the same power of two, so that they are recorded and then replayed.
BATCHES = [ROWS, 5, 8, 1, 0, 5, 23, 5, 2]
CHUNK = 8
_ORDERING = {"ArgMax", "ArgMin", "TopK", "Hardmax", "ReduceMax", "ReduceMin", "Sign", "Binarizer"}


def graphs(count):
    """The first few of each kind make a quick run."""
    return [
        pytest.param(
            make, seed, id=f"{make.__name__}-{seed}", marks=[pytest.mark.slow] * (seed > 3)
        )
        for make in (mixed_graph, pipeline, network)
        for seed in range(count * ROUNDS)
    ]


def every_value(g, plain, feeds):
    """The value of each name, or None if the graph does not fit this batch."""
    try:
        values = plain.run(list(g.samples), feeds)
    except gpurt.InputError:
        return None
    return dict(zip(g.samples, values, strict=True)) | g.constants


def assert_agree(got, want, rounded, what):
    assert (got.dtype, got.shape) == (want.dtype, want.shape), what
    if not rounded or want.dtype.kind != "f":
        np.testing.assert_array_equal(got, want, what)
    else:
        tolerance = max(200 * float(np.finfo(want.dtype).eps), 1e-7) if want.itemsize > 2 else 1e-2
        scale = np.abs(want[np.isfinite(want)]).max(initial=1)
        np.testing.assert_allclose(got, want, tolerance, tolerance * float(scale), err_msg=what)


def _floats(arrays):
    return [np.abs(x.astype(np.float64)) for x in arrays if x.dtype.kind == "f"]


def is_ill_conditioned(g, node, values):
    """Whether the order of a sum decides more than its last bits: it may cancel or overflow."""
    sizes = _floats(values[name] for name in node.input)
    accumulates = len(node.input) > 1 or node.op_type == "LinearRegressor"
    first = node.output[0] in g.rounded and g.rounded.isdisjoint(node.input)
    return first and accumulates and any((x[np.isfinite(x)] > 100).any() for x in sizes)


def is_undefined(node, inputs, output):
    """Whether the spec leaves the result open, or onnxruntime is known to stray from it."""
    x, op_type = inputs[0], node.op_type
    if op_type in (*DIVISIONS, "ReduceSum") and x.dtype.kind in "iu":
        inexact = any((np.abs(y.astype(np.float64)) >= 2**30).any() for y in inputs)  # as doubles
        return inexact or (op_type in DIVISIONS and not inputs[1].all())
    if op_type in ("Cast", "OneHot", "OneHotEncoder") and x.dtype.kind == "f":
        limit = np.iinfo(output.dtype if output.dtype.kind in "iu" else np.int64)
        whole = output.dtype.kind in "iu" or op_type != "Cast"
        return whole and not ((x > limit.min) & (x < limit.max)).all()
    if op_type == "Gather" and x.dtype == object:  # it copies only the first string of each slice
        axis = next((a.i for a in node.attribute if a.name == "axis"), 0) % x.ndim
        return np.prod(x.shape[axis + 1 :]) > 1
    return op_type in _ORDERING and (x != x).any()


def has_subnormals(values):
    floats = (np.abs(x) for x in values.values() if x.dtype == np.float32)
    return any(((x > 0) & (x < np.finfo(np.float32).tiny)).any() for x in floats)


@pytest.mark.parametrize(("make", "seed"), graphs(60))
@np.errstate(all="ignore")
def test_each_node_agrees_with_onnxruntime(make, seed):
    """Both get the same inputs at each node, so that no difference is passed on or hidden."""
    g = make(seed)
    plain = session(g.model(), "cpu", optimize=False)
    for rows in (ROWS, 1, 12):
        feeds = g.feeds(rows, awkward=g.pick(0, 0.2))
        if (values := every_value(g, plain, feeds)) is None:
            assert rows != ROWS or any(node.op_type in DIVISIONS for node in g.nodes)
            continue
        for node, peer in zip(g.nodes, g.peers, strict=True):
            inputs, outputs = ([values[n] for n in side] for side in (node.input, node.output))
            if is_undefined(node, inputs, outputs[0]) or is_ill_conditioned(g, node, values):
                continue
            for name, got, want in zip(node.output, outputs, peer(inputs), strict=True):
                assert_agree(got, want, name in g.rounded, f"{node.op_type}, {name}")


@pytest.mark.parametrize(("make", "seed"), graphs(60))
@np.errstate(all="ignore")
def test_optimizing_chunking_and_the_device_change_nothing(device, make, seed, monkeypatch):
    g = make(seed)
    model = g.model()
    plain = session(model, "cpu", optimize=False)
    tested = [session(model, device, threads=2)]
    tested += [session(model, device, optimize=False)] if device != "cpu" else []
    requests = [g.outputs, [g.pick(*g.samples), g.pick(*g.outputs)]]
    plans = type(tested[0]._engine.plan(tuple(g.outputs)))
    monkeypatch.setattr(plans, "chunk_rows", lambda *_: CHUNK)
    if seed % 6 == 1:  # formulas are then compiled and work in place, as they do on large arrays
        monkeypatch.setattr(elementwise, "LOOP_CALL", 0)
        monkeypatch.setattr(elementwise, "COMPILING", 0)

    for rows in BATCHES:
        feeds = g.feeds(rows, awkward=g.pick(0, 0.05, 0.3))
        if (values := every_value(g, plain, feeds)) is None:
            continue
        assert_types_hold(plain, feeds, values)
        if device != "cpu" and make is not pipeline and has_subnormals(values):
            continue
        doubtful = any(is_ill_conditioned(g, node, values) for node in g.nodes)
        for loaded in tested:
            for names in requests:
                for name, got in zip(names, loaded.run(names, feeds), strict=True):
                    if not (doubtful and name in g.rounded):
                        assert_agree(got, values[name], name in g.rounded, f"{name}, {rows} rows")
