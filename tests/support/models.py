"""Small models for tests, and ways to run and compare them."""

import re

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx import helper, numpy_helper

import gpurt
from gpurt import limits
from gpurt.symbols import Expr, bindings, substitute
from gpurt.types import TensorType

ML = "ai.onnx.ml"
NAN, INF = float("nan"), float("inf")


def _maker(dtype):
    return lambda values: np.array(values, dtype=dtype)


f16, f32, f64 = map(_maker, (np.float16, np.float32, np.float64))
i8, i16, i32, i64 = map(_maker, (np.int8, np.int16, np.int32, np.int64))
u8, u64, bools, text = map(_maker, (np.uint8, np.uint64, np.bool_, object))


def _attribute(name, value):
    if isinstance(value, np.ndarray):
        value = numpy_helper.from_array(value)
    return helper.make_attribute(name, value)


def skip_if_onnx_lacks(opset):
    if onnx.defs.onnx_opset_version() < opset <= limits.NEWEST_OPSETS[""]:
        pytest.skip(f"the installed onnx lacks opset {opset}")


def graph(source, *, opset=21, ml=3, constants=None, **attributes):
    """A model from ONNX's text syntax. `Scaler={...}` adds attributes to every Scaler."""
    skip_if_onnx_lacks(opset)
    imports = f'"" : {opset}, "{ML}" : {ml}, "com.microsoft" : 1'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]> {source}")
    for node in model.graph.node:
        node.attribute.extend(
            _attribute(*item) for item in attributes.get(node.op_type, {}).items()
        )
    for name, array in (constants or {}).items():
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    return model


def flattened(lines):
    """ONNX's text syntax has one call to a line. This lets calls nest."""
    statements = []

    def lift(call):
        statements.append(f"t{len(statements)} = {call[0]}")
        return f"t{len(statements) - 1}"

    for name, expression in (line.split(" = ", 1) for line in lines.split(";")):
        while "(" in expression:
            expression = re.sub(r"[\w.]+(<[^()]*>)?\([^()]*\)", lift, expression, count=1)
        if "," in name:  # the last call has several results
            statements[-1] = f"{name} = {statements[-1].split(' = ', 1)[1]}"
        else:
            statements.append(f"{name} = Identity({expression})")
    return "\n".join(statements)


def one_node(op_type, inputs, *, opset=21, ml=3, outputs=1, domain=None, **attributes):
    """A model of one node and its feeds. An input that is None is omitted."""
    skip_if_onnx_lacks(opset)
    names = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
    feeds = {name: x for name, x in zip(names, inputs, strict=True) if name}
    if domain is None:
        domain = ML if onnx.defs.has(op_type, ML) else ""
    node = helper.make_node(op_type, names, [f"y{i}" for i in range(outputs)], domain=domain)
    node.attribute.extend(_attribute(*item) for item in attributes.items())
    declared = [
        helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), [None] * x.ndim)
        for n, x in feeds.items()
    ]
    results = list(map(helper.make_empty_tensor_value_info, node.output))
    versions = {domain: 1, "": opset, ML: ml}
    imports = [helper.make_opsetid(*item) for item in versions.items()]
    body = helper.make_graph([node], "g", declared, results)
    return helper.make_model(body, opset_imports=imports, ir_version=10), feeds


def session(model, device, *, optimize=True, threads=0):
    options = gpurt.SessionOptions(intra_op_num_threads=threads)
    if not optimize:
        options.graph_optimization_level = gpurt.GraphOptimizationLevel.ORT_DISABLE_ALL
    return gpurt.InferenceSession(model, options, device=device)


def run_op(device, op_type, *inputs, **options):
    """The output of one node, or a list of them if `outputs` asks for several."""
    model, feeds = one_node(op_type, inputs, **options)
    loaded = session(model, device)
    results = loaded.run(None, feeds)
    assert_types_hold(loaded, feeds, dict(zip(model.graph.node[0].output, results, strict=True)))
    return results[0] if len(results) == 1 else results


def run_onnxruntime(model, feeds):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    peer = onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )
    return peer.run(None, feeds)


def step_types(loaded):
    """The operators that a session's plan runs, after lowering and fusion."""
    return [node.op_type for node in loaded._engine.plan(loaded._engine.outputs).graph.nodes]


def assert_same(got, want, rtol=0.0, atol=0.0):
    """The same containers, dtypes, shapes and values; exactly, unless a tolerance is given."""
    assert type(got) is type(want)
    if isinstance(want, list):
        assert len(got) == len(want)
        for a, b in zip(got, want, strict=True):
            assert_same(a, b, rtol, atol)
    elif isinstance(want, dict):
        assert set(got) == set(want)
        np.testing.assert_allclose([got[key] for key in want], list(want.values()), rtol, atol)
    elif want is not None:
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        if want.dtype.type.__module__ != "numpy":
            got, want = got.astype(np.float32), want.astype(np.float32)
        if want.dtype.kind == "f" and (rtol or atol):
            np.testing.assert_allclose(got, want, rtol, atol)
        else:
            np.testing.assert_array_equal(got, want)
            if want.dtype.kind == "f":
                assert (np.signbit(got) == np.signbit(want))[want == 0].all()


def assert_types_hold(loaded, feeds, values):
    """The passes rely on every type, length and element that was inferred."""
    graph = loaded._engine.model.graph
    shapes = [
        np.shape(feeds.get(name)) if shape else ()
        for name, shape in zip(graph.inputs, graph.input_shapes(), strict=True)
    ]
    known = bindings(graph.input_shapes(), shapes)
    for name, value in values.items():
        if isinstance(value, np.ndarray) and isinstance(inferred := graph.types[name], TensorType):
            assert inferred.dtype == value.dtype, name
            for said, actual in (inferred.shape, value.shape), (inferred.values, value.flat):
                found = [substitute(x, known) for x in said or ()]
                pairs = () if said is None else zip(found, actual, strict=True)
                wrong = [(a, b) for a, b in pairs if not isinstance(a, Expr) and a != b and a == a]
                assert not wrong, f"'{name}' of shape {value.shape}: (inferred, actual) = {wrong}"
