"""Large tensors are read apart from their file, and held once."""

import io
import os
import pickle
import threading
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from onnx import helper, numpy_helper

import gpurt
from gpurt import importers
from gpurt.importers.onnx import outline

from models import assert_same, graph, session

ROWS = outline.LARGE * 2


def table(seed, dtype=np.float32):
    return np.random.default_rng(seed).integers(0, 7, ROWS).astype(dtype)


def tables_everywhere():
    """One each as an initializer, in a Constant node, and as a subgraph's initializer."""
    model = graph("""g (int64[N] i, bool c) => (float[N] a, float[N] b, float[N] y) {
        a = Gather(first, i)
        second = Constant<value_float = 0.0>()
        b = Gather(second, i)
        y = If(c) <then_branch = t () => (float[N] z) { z = Gather(third, i) },
                   else_branch = e () => (float[N] z) { z = Neg(a) }>
    }""")
    model.graph.initializer.append(numpy_helper.from_array(table(1), "first"))
    value = helper.make_attribute("value", numpy_helper.from_array(table(2)))
    model.graph.node[1].attribute[0].CopyFrom(value)
    branch = helper.get_node_attr_value(model.graph.node[3], "then_branch")
    branch.initializer.append(numpy_helper.from_array(table(3), "third"))
    return model.SerializeToString()


def assert_has_tables(loaded):
    found = loaded.run(None, {"i": np.arange(ROWS), "c": np.array(True)})
    assert_same(found, [table(1), table(2), table(3)])


def returning(weights):
    kind = gpurt.dtypes.name(weights.dtype)
    return graph(f"g () => ({kind}[N] y) {{ y = Identity(w) }}", constants={"w": weights})


def test_weights_are_aligned_views_of_parts_that_add_up_to_the_file():
    source = importers.Source.read(content := tables_everywhere())
    apart = [part.original for part in source.parts if isinstance(part.original, np.ndarray)]
    assert source.content == content and len(apart) == 3
    assert sum(len(part.outlined) for part in source.parts) < 1000
    for weights in importers.load(source).graph.constants.values():
        assert weights.ctypes.data % 64 == 0 and not weights.flags.writeable
        assert any(np.shares_memory(weights, data) for data in apart)


def test_a_session_and_its_pickle_outlive_the_file(device, tmp_path):
    (path := tmp_path / "m.onnx").write_bytes(content := tables_everywhere())
    loaded = session(path, device)
    path.write_bytes(bytes(len(content)))
    assert_has_tables(loaded)
    path.unlink()
    assert_has_tables(pickle.loads(pickle.dumps(loaded)))


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    threading.Thread(target=path.write_bytes, args=[tables_everywhere()], daemon=True).start()
    assert_has_tables(session(path, "cpu"))


@pytest.mark.parametrize("dtype", [bool, np.int64, np.float16, ml_dtypes.bfloat16, ml_dtypes.int4])
def test_element_types(dtype):
    assert_same(session(returning(table(0, dtype)), "cpu").run(None, {}), [table(0, dtype)])


@pytest.mark.parametrize("change", [-1, 1, 2**40])
def test_data_that_does_not_fit_its_shape(change):
    model = returning(table(0))
    model.graph.initializer[0].dims[0] += change
    with pytest.raises(gpurt.ModelError, match="tensor 'w' of shape"):
        session(model, "cpu")


def test_a_damaged_file_is_kept_as_it_is():
    content, rng = tables_everywhere(), np.random.default_rng(0)
    for at in [*range(120), *rng.integers(len(content), size=30)]:
        for damaged in content[:at], content[:at] + rng.bytes(1) + content[at + 1 :]:
            parts = outline.split(io.BytesIO(damaged))
            assert b"".join(part.original for part in parts) == damaged
    with pytest.raises(gpurt.ModelError, match="cut short"):
        session(content[: len(content) // 2], "cpu")


def test_loading_holds_one_copy_of_the_weights(tmp_path):
    """Siblings, which could be merged, and tied embeddings."""
    model = graph("""g (int64[N] i) => (float[N, 1024] y) {
        x = Gather(embeddings, i)
        gate = MatMul(x, w0)
        up = MatMul(x, w1)
        hidden = Mul(gate, up)
        tied = Transpose(embeddings)
        y = MatMul(hidden, tied)
    }""")
    for name in "embeddings", "w0", "w1":
        model.graph.initializer.append(numpy_helper.from_array(np.ones((1024, 1024), "f"), name))
    (path := tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    session(path, "cpu")  # which imports what it needs
    tracemalloc.start()
    try:
        session(path, "cpu")
        assert tracemalloc.get_traced_memory()[1] < 1.1 * path.stat().st_size
    finally:
        tracemalloc.stop()
