"""What the importer accepts, and how it refuses the rest. External data has its own file."""

import re

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx import TensorProto, helper, numpy_helper

import gpurt

from models import assert_same, bools, f32, graph, i64, session, text

X = f32([1, -2])
DIFFERENCE = graph(
    "g (float[N, 2] price, float[N, 2] rebate) => (float[N, 2] y) { y = Sub(price, rebate) }"
)
ROWS = f32([[1, 2], [3, 4]])


def body(nodes, **options):
    return graph(f"g (float[2] x) => (float[2] y) {{ {nodes} }}", **options)


def run(model, device="cpu", **feeds):
    return session(model, device).run(None, feeds or {"x": X})[0]


def assert_refused(model, error, *words):
    with pytest.raises(error) as caught:
        session(model, "cpu")
    assert all(word in str(caught.value) for word in words), caught.value


# Files


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (DIFFERENCE.SerializeToString()[:40], "cut short"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "git lfs pull"),
        (b"<!DOCTYPE html><title>404</title>", "another format"),
        (None, "No such file"),
    ],
)
def test_unreadable_file(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "price.onnx").write_bytes(content)
    assert_refused(tmp_path / "price.onnx", gpurt.ModelError, "price.onnx", cause)


def test_damage_anywhere_gives_one_of_our_errors():
    model = with_functions(
        "a = local.Scale <by = 2.0> (x)  c = Constant <value = bool {1}> ()"
        "y = If (c) <then_branch = t () => (float[2] p) { p = Add(a, w) },"
        "            else_branch = e () => (float[2] q) { q = Softmax <axis = 0> (a) }>",
        SCALE,
    )
    model.graph.initializer.append(numpy_helper.from_array(X, "w"))
    whole, refused = model.SerializeToString(), 0
    for position, byte in np.random.default_rng(0).integers(0, [len(whole), 256], (1500, 2)):
        damaged = whole[:position] + bytes([byte]) + whole[position + 1 :]
        try:
            session(damaged, "cpu").run(None, {"x": X})
        except gpurt.Error:
            refused += 1
    assert refused > 1000


@pytest.mark.parametrize(
    ("source", "what"),
    [
        ("g (float[2] x) => (y) { bad = local.Scale(x)  y = Neg(x) }", "an input or an output"),
        ("g (float[2] x, float[2] bad) => (y) { y = Neg(x) }", "an input"),
        ("g (float[2] x) => (y) { y = com.microsoft.CDist <a = 1, bad = 1> (x) }", "an attribute"),
    ],
)
def test_a_name_that_is_not_utf8(source, what):
    model = graph(source)
    model.functions.extend(with_functions("y = Neg(x)", SCALE).functions)
    content = model.SerializeToString().replace(b"bad", b"b\xffd")
    assert_refused(content, gpurt.ModelError, f"the name of {what} is not UTF-8")


def nested_ifs(depth):
    """Built as bytes, because protobuf will not copy a message this deep."""

    def field(number, content):
        length, size = b"", len(content)
        while size > 127:
            length, size = length + bytes([size & 127 | 128]), size >> 7
        return bytes([number << 3 | 2]) + length + bytes([size]) + content

    model = graph("""g (bool c, float[2] x) => (float[2] y) {
        y = If (c) <else_branch = e () => (float[2] z) { z = Neg(x) }> }""")
    branch = model.graph.node[0].SerializeToString()
    inner = model.graph.node[0].attribute[0].g.SerializeToString()
    attribute = onnx.AttributeProto(name="then_branch", type="GRAPH").SerializeToString()
    shell = onnx.GraphProto(output=model.graph.output).SerializeToString()
    for _ in range(depth):
        inner = shell + field(1, branch + field(5, attribute + field(6, inner)))
    model.graph.CopyFrom(onnx.GraphProto(input=model.graph.input))
    return model.SerializeToString() + field(7, inner)


def test_nesting(device):
    assert_same(run(nested_ifs(20), device, c=bools(True), x=X), -X)
    assert_refused(nested_ifs(500), gpurt.ModelError, "deep")


# Graphs


def test_nodes_in_any_order(device):
    model = body("""
        y = If (c) <then_branch = t () => (float[2] p) { p = Neg(q)  q = Add(a, b) },
                    else_branch = e () => (float[2] r) { r = Abs(x) }>
        b = Mul(a, a)  c = Constant <value = bool {1}> ()  a = Neg(x)""")
    assert_same(run(model, device), f32([-0.0, -6]))


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        ("ping = Add(x, pong)  pong = Neg(ping)  y = Abs(pong)", ["cycle", "ping", "pong"]),
        ("y = Add(x, y)", ["cycle", "'y'"]),
        ("y = Add(x, ghost)", ["Add node", "ghost"]),
        ("z = Neg(x)", ["'y'"]),
        ("y = Neg(x)  y = Abs(x)", ["'y' is defined twice"]),
        ("y = Add(x)", ["1 inputs, expected at least 2"]),
        ('y = Add(x, "")', ["'B' is required"]),
        ("y = Neg <axis = 1> (x)", ["no attribute 'axis'"]),
        ("y = Softmax <axis = 1.0> (x)", ["'axis' is FLOAT, expected INT"]),
        ("y = Cast(x)", ["'to' is required"]),
        ("y = Cast <to = 7> (x)", ["declared tensor(float)", "int64"]),
        ("i = Cast <to = 7> (x)  y = Add(x, i)", ["Add node", "float[2], int64[2]"]),
        ("y = Constant <value_int = 1, value_float = 1.0> ()", ["exactly one value"]),
    ],
)
def test_invalid_graph(nodes, words):
    assert_refused(body(nodes), gpurt.ModelError, *words)


def test_declared_shapes_are_not_trusted(device):
    model = graph("g (float[N] x) => (int64[7] y) <float[1] a> { a = Neg(x)  y = Shape(a) }")
    assert_same(run(model, device), i64([2]))


def test_all_unsupported_operators_are_in_one_message():
    model = with_functions(
        "a = Frobnicate(x)  b = acme.Grind(a)  c = local.F(b)"
        "y = If (c) <then_branch = t () => (float[2] p) { p = Hidden(x) },"
        "            else_branch = e () => (float[2] q) { q = Frobnicate(x) }>",
        "F (a) => (b) { b = Buried(a) }",
        "NeverCalled (a) => (b) { b = Harmless(a) }",
    )
    with pytest.raises(gpurt.UnsupportedError) as caught:
        session(model, "cpu")
    assert re.findall(r"(\w+) \(", str(caught.value)) == ["Buried", "Frobnicate", "Grind", "Hidden"]


def test_operators_of_onnxruntime_that_are_missing_are_listed_with_the_others():
    nodes = """a = com.microsoft.Inverse(x)  b = com.microsoft.QLinearSigmoid(a)
        c = com.microsoft.nchwc.Conv(b)  d = GRUUnit(c)  y = CastLike(d, x)"""
    with pytest.raises(gpurt.UnsupportedError) as caught:
        session(body(nodes, opset=9), "cpu")
    assert str(caught.value).endswith(
        "unsupported operators: CastLike (ai.onnx opset 9), Conv (com.microsoft.nchwc opset 1), "
        "GRUUnit (ai.onnx opset 9), Inverse (com.microsoft opset 1)"
    )


# Opsets


def with_opsets(model, *opsets):
    del model.opset_import[:]
    model.opset_import.extend(helper.make_opsetid(*opset) for opset in opsets)
    return model


@pytest.mark.parametrize(
    "opsets", [[("", 9), ("", 14)], [("", 14), ("ai.onnx", 9)], [("ai.onnx", 14)]], ids=str
)
def test_the_highest_of_repeated_opsets_holds(opsets):
    assert_same(run(with_opsets(body("y = HardSwish(x)"), *opsets), x=f32([3, -4])), f32([3, -0.0]))


def test_default_domain_may_be_missing_or_spelled_out():
    assert_same(run(with_opsets(body("y = Neg(x)"), ("ai.onnx.ml", 1))), -X)
    assert_same(run(with_opsets(body("y = ai.onnx.Neg(x)"), ("", 13))), -X)


def test_opsets_that_cannot_be_run():
    assert_refused(body("y = Relu(x)", opset=987), gpurt.UnsupportedError, "opset 987")
    assert_refused(body("y = HardSwish(x)", opset=13), gpurt.UnsupportedError, "HardSwish", "13")
    assert_refused(with_opsets(body("y = Relu(x)")), gpurt.ModelError, "opset imports")


# Functions

SCALE = """Scale <by: float = 10.0> (a) => (b) {
    k = Constant <value_float: float = @by> ()  b = Mul(a, k) }"""


def with_functions(nodes, *functions):
    model = body(nodes)
    model.opset_import.append(helper.make_opsetid("local", 1))
    header = '<domain: "local", opset_import: ["" : 21, "local" : 1]>'
    model.functions.extend(onnx.parser.parse_function(f"{header} {f}") for f in functions)
    return model


def test_function_attributes_and_defaults(device):
    outer = "Twice <factor> (x) => (y) { k = local.Scale <by: float = @factor> (x)  y = Add(k, k) }"
    model = with_functions("a = local.Twice <factor = 3.0> (x)  y = local.Twice(a)", outer, SCALE)
    assert_same(run(model, device), X * 6 * 20)


def test_attribute_reference_inside_a_branch():
    function = """F <slope> (a) => (b) { c = Constant <value = bool {1}> ()
        b = If (c) <then_branch = t () => (p) { p = LeakyRelu <alpha: float = @slope> (a) },
                    else_branch = e () => (q) { q = Neg(a) }> }"""
    assert_same(run(with_functions("y = local.F <slope = 0.5> (x)", function)), f32([1, -1]))


@pytest.mark.parametrize(
    "clip",
    [
        "b = Clip(a, low, high)",
        "b = If (c) <then_branch = t () => (p) { p = Clip(a, low, high) },"
        "            else_branch = e () => (q) { q = Neg(a) }>",
    ],
)
@pytest.mark.parametrize(
    ("inputs", "want"), [("x", X), ('x, "", k', [0.5, -2]), ("x, k", [1, 0.5])]
)
def test_omitted_function_inputs_and_outputs(clip, inputs, want):
    function = f"F (a, low, high) => (c, b) {{ c = Constant <value = bool {{1}}> ()  {clip} }}"
    nodes = f"k = Constant <value_float = 0.5> ()  unused, y = local.F({inputs})"
    model = with_functions(nodes, function)
    model.graph.node[1].output[0] = ""
    assert_same(run(model), f32(want))


def test_function_has_its_own_names_and_opset():
    model = with_functions("y = local.F(x)", "F (y) => (x) { x = Clip <max = 0.0> (y) }")
    model.functions[0].opset_import[0].version = 6
    assert_same(run(model), f32([0, -2]))
    peeking = with_functions("y = local.F(x)", "F (a) => (b) { b = Add(a, x) }")
    assert_refused(peeking, gpurt.ModelError, "F node", "'x' is not")


def test_overloads():
    bodies = "F (a) => (b) { b = Neg(a) }", "F (a) => (b) { b = Abs(a) }"
    model = with_functions("a = local.F(x)  y = local.F(a)", *bodies)
    model.graph.node[0].overload = model.functions[1].overload = "absolute"
    assert_same(run(model), -abs(X))
    model.functions[0].node[0].op_type, model.functions[1].node[0].op_type = "Odd", "Odder"
    assert_refused(model, gpurt.UnsupportedError, "Odd (", "Odder (")


def test_recursion_is_refused():
    bodies = "F (a) => (b) { b = local.G(a) }", "G (a) => (b) { b = local.F(a) }"
    assert_refused(with_functions("y = local.F(x)", *bodies), gpurt.ModelError, "F", "calls itself")


def test_exponential_expansion_is_refused_before_it_starts():
    doubling = [
        f"F{i} (a) => (c) {{ b = local.F{i + 1}(a)  c = local.F{i + 1}(b) }}" for i in range(30)
    ]
    # Importing the innermost node even once would give another error.
    model = with_functions("y = local.F0(x)", *doubling, "F30 (a) => (b) { b = Add(a) }")
    assert_refused(model, gpurt.ModelError, "expands to over")


def test_long_chain_of_calls_is_refused():
    chain = [f"F{i} (a) => (b) {{ b = local.F{i + 1}(a) }}" for i in range(2000)]
    model = with_functions("y = local.F0(x)", *chain, "F2000 (a) => (b) { b = Neg(a) }")
    assert_refused(model, gpurt.ModelError, "deep")


# Constants


def constant(**attributes):
    node = helper.make_node("Constant", [], ["y"], **attributes)
    outputs = [helper.make_empty_tensor_value_info("y")]
    only = helper.make_graph([node], "g", [], outputs)
    return helper.make_model(only, opset_imports=[helper.make_opsetid("", 21)])


def sparse(values, indices, shape):
    tensors = numpy_helper.from_array(values, "w"), numpy_helper.from_array(np.asarray(indices))
    return helper.make_sparse_tensor(*tensors, shape)


@pytest.mark.parametrize(
    ("attributes", "want"),
    [
        ({"value": numpy_helper.from_array(ROWS)}, ROWS),
        ({"value_float": 0.1}, f32(0.1)),
        ({"value_floats": [0.1, -0.0]}, f32([0.1, -0.0])),
        ({"value_int": 2**62 + 1}, i64(2**62 + 1)),
        ({"value_ints": [7]}, i64([7])),
        ({"value_string": "é\0"}, text("é\0")),
        ({"value_strings": ["", "b\0"]}, text(["", "b\0"])),
        ({"sparse_value": sparse(i64([5, 6]), [1, 2], [2, 2])}, i64([[0, 5], [6, 0]])),
        ({"sparse_value": sparse(f32([5]), [[1, 0]], [2, 2])}, f32([[0, 0], [5, 0]])),
        ({"sparse_value": sparse(f32([]), i64([]), [2])}, f32([0, 0])),
        ({"sparse_value": sparse(text(["a"]), [1], [2])}, text(["", "a"])),
    ],
)
def test_forms_of_constant(device, attributes, want):
    assert_same(session(constant(**attributes), device).run(None, {}), [want])


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (sparse(f32([5]), [4], [2, 2]), "out of range"),
        (sparse(f32([5]), [[0, -1]], [2, 2]), "out of range"),
        (sparse(f32([5]), [0, 1], [2, 2]), "1 values but indices [2]"),
        (sparse(f32([5]), f32([[1, 0]]), [2, 2]), "indices of type float"),
        (sparse(f32([5]), text(["a"]), [2, 2]), "indices of type string"),
        (sparse(f32([5]), [0], [10**6, 10**6]), "GB when dense"),
        (TensorProto(data_type=TensorProto.FLOAT, dims=[3], float_data=[1]), "shape [3]"),
        (TensorProto(data_type=TensorProto.FLOAT, dims=[-1], float_data=[1]), "negative"),
        (TensorProto(data_type=TensorProto.INT4, dims=[10**13], raw_data=b"1"), "too little data"),
        (TensorProto(data_type=99), "99 is not an ONNX element type"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damaged_tensor(value, cause):
    name = "value" if isinstance(value, TensorProto) else "sparse_value"
    assert_refused(constant(**{name: value}), gpurt.ModelError, "Constant node", cause)


def test_sparse_initializer(device):
    model = body("y = Add(x, w)")
    model.graph.sparse_initializer.append(sparse(f32([5]), [1], [2]))
    assert_same(run(model, device), f32([1, 3]))


def test_initializer_that_is_an_input_is_only_a_default(device):
    source = (
        "g (float[2] x, int64[?] s) => (float[?] y, int64[?] z) { y = Reshape(x, s)  z = Shape(y) }"
    )
    loaded = session(graph(source, constants={"s": i64([2])}), device)
    assert [value.name for value in loaded.get_inputs()] == ["x"]
    assert [value.name for value in loaded.get_overridable_initializers()] == ["s"]
    assert_same(loaded.run(None, {"x": X, "s": i64([1, 2])}), [X[None], i64([1, 2])])
    assert_same(loaded.run(None, {"x": X}), [X, i64([2])])


# Refusals at run time


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({"price": ROWS}, "'rebate'.* missing"),
        ({"price": ROWS, "rebate": ROWS, "postage": ROWS}, "no inputs.*'postage'"),
        ({"price": ROWS, "rebate": X}, r"'rebate' must be float\[N, 2\]: got shape \[2\]"),
    ],
)
def test_wrong_feeds(device, feeds, message):
    with pytest.raises(gpurt.InputError, match=message):
        run(DIFFERENCE, device, **feeds)


def test_session_survives_an_index_out_of_range(device):
    loaded = session(
        graph("g (float[2] x, int64[N] i) => (float[N] y) { y = Gather(x, i) }"), device
    )
    with pytest.raises(gpurt.InputError, match="Gather node 'y'"):
        loaded.run(None, {"x": X, "i": i64([0, 2])})
    assert_same(loaded.run(None, {"x": X, "i": i64([1, -2])}), [X[::-1]])


def test_result_of_terabytes(device):
    model = graph("""g (int64[N] x, int64 depth) => (float[N, ?] y) <float[2] v = {-1, 1}> {
        y = OneHot(x, depth, v) }""")
    with pytest.raises(gpurt.Error, match="OneHot node 'y'"):
        run(model, device, x=i64([0, 1, 2]), depth=i64(10**12))
