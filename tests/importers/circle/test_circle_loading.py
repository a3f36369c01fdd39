"""How Circle and TFLite files are recognised, named, laid out and refused."""

import json
import sys

import pytest

import gpurt

from circle_cases import normal, window, x
from circle_models import (
    RELU,
    SAME,
    Net,
    Tensor,
    fed,
    options,
    out,
    pack,
    run_litert,
    single,
    table,
)
from models import assert_same, f32, i8, i32, session, step_types


def refusal(content, kind=gpurt.ModelError):
    with pytest.raises(kind) as caught:
        session(content, "cpu")
    return str(caught.value)


def test_the_identifier_decides_the_format(tmp_path):
    net = single("NEG", fed(f32([1, -2])))
    for content in (net.tflite(), net.circle()):
        (tmp_path / "model.onnx").write_bytes(content)
        assert_same(session(tmp_path / "model.onnx", "cpu").run(None, net.feeds), [f32([-1, 2])])


def test_the_missing_extra_is_named(monkeypatch):
    content = single("NEG", x(2)).tflite()
    monkeypatch.setitem(sys.modules, "circle_schema", None)
    assert "pip install 'gpurt[circle]'" in refusal(content, gpurt.UnsupportedError)


def signature(key, inputs, outputs):
    def entries(names):
        return [table("TensorMap", name=name, tensorIndex=i) for name, i in names.items()]

    return table("SignatureDef", signatureKey=key, inputs=entries(inputs), outputs=entries(outputs))


def test_signature_names_and_dynamic_dimensions():
    model = single("SUB", x(2, 3, dynamic=(0,)), x(3)).model()
    model.signatureDefs = [
        signature("other", {"p": 0, "q": 1}, {"r": 2}),
        signature("serving_default", {"offset": 1, "rows": 0}, {"centred": 2, "rows": 2}),
    ]
    loaded = session(pack(model), "cpu")
    described = [(v.name, v.shape) for v in (*loaded.get_inputs(), *loaded.get_outputs())]
    rows = [None, 3]
    assert described == [("offset", [3]), ("rows", rows), ("centred", rows), ("rows_3", rows)]
    a, b = normal(5, 3), normal(3)
    assert_same(loaded.run(["centred"], {"rows": a, "offset": b}), [a - b])


def test_an_input_can_be_an_output():
    net = single("NEG", fed(f32([1, 2])))
    model = net.model()
    model.subgraphs[0].outputs = [0, 1]
    assert_same(
        session(pack(model), "cpu").run(["x0", "y0"], net.feeds), [f32([1, 2]), f32([-1, -2])]
    )


def test_scales_of_inputs_and_outputs_are_in_the_metadata():
    net = single("DEQUANTIZE", fed(i8([1]), scale=0.5, zero_point=-3))
    found = session(net.tflite(), "cpu").get_modelmeta().custom_metadata_map
    assert json.loads(found["quantization.x0"]) == {"scale": 0.5, "zero_point": -3}


def test_either_field_can_hold_the_operator_code():
    net = single("RMS_NORM", fed(f32([[3, -3]])), f32([1, 2]))
    for deprecated, current in ((-6, 0), (127, -6), (0, -6)):
        model = net.model()
        model.operatorCodes[0].deprecatedBuiltinCode = deprecated
        model.operatorCodes[0].builtinCode = current
        assert_same(session(pack(model, b"CIR0"), "cpu").run(None, net.feeds), [f32([[1, -2]])])


def test_weights_after_the_flatbuffer():
    net = single("ADD", fed(f32([1, 2])), f32([0, 0]))
    model = net.model()
    model.buffers[1] = table("Buffer", offset=4096, size=8)
    content = pack(model).ljust(4096, b"\0") + f32([10, 20]).tobytes()
    assert_same(session(content, "cpu").run(None, net.feeds), [f32([11, 22])])
    assert "cut short" in refusal(content[:-1])


def convolutional_network():
    net = Net()

    def conv(image, channels, k=3):
        same = window("Conv2D", SAME, (1, 1), fusedActivationFunction=RELU)
        return net.add("CONV_2D", image, normal(4, k, k, channels) / 4, normal(4), options=same)

    first = conv(x(2, 6, 6, 3, dynamic=(0,)), 3)
    same = window("DepthwiseConv2D", SAME, (1, 1), depthMultiplier=1)
    y = net.add("DEPTHWISE_CONV_2D", first, normal(1, 3, 3, 4), normal(4), options=same)
    pooled = net.add("MEAN", y, [1, 2], options=options("Reducer", keepDims=True))
    y = net.add("MUL", net.add("LOGISTIC", conv(pooled, 4, k=1)), y)
    y = net.add("PRELU", net.add("ADD", y, normal(4)), normal(1, 1, 4))
    y = net.add("CONCATENATION", y, first, options=options("Concatenation", axis=3))
    y = net.add("PAD", y, [[0, 0], [1, 1], [0, 2], [0, 1]])
    pool = window("Pool2D", SAME, (2, 2), filterHeight=2, filterWidth=2)
    y = net.add("MAX_POOL_2D", y, options=pool)
    conv(net.add("RESIZE_NEAREST_NEIGHBOR", y, [5, 7], options=options("ResizeNearestNeighbor")), 9)
    return net


def test_a_convolutional_network_is_transposed_only_at_its_ends(device):
    net = convolutional_network()
    loaded = session(net.tflite(), device)
    steps = step_types(loaded)
    assert [i for i, step in enumerate(steps) if step == "Transpose"] == [0, len(steps) - 1]
    assert_same(loaded.run(None, net.feeds), run_litert(net.tflite(), net.feeds), 1e-5, 1e-5)


def test_a_model_that_was_channels_first_needs_no_transpose():
    net = Net()
    image = net.add("TRANSPOSE", x(1, 3, 5, 5), [0, 2, 3, 1])
    y = net.add("CONV_2D", image, normal(2, 3, 3, 3), options=window("Conv2D", SAME, (1, 1)))
    net.add("TRANSPOSE", y, [0, 3, 1, 2])
    assert "Transpose" not in step_types(session(net.circle(), "cpu"))


def test_an_inner_tensor_comes_by_name_and_channels_last():
    net, first = convolutional_network(), Net()
    first.operators = net.operators[:1]
    got = session(net.tflite(), "cpu").run(["t3"], net.feeds)
    assert_same(got, run_litert(first.tflite(), first.feeds), 1e-5, 1e-5)


def one_hot(*inputs, axis=-1):
    return single("ONE_HOT", fed(i32([[0, -1]])), *inputs, options=options("OneHot", axis=axis))


def test_one_hot_runs_on_the_scatter_kernel():
    assert "OneHot" in step_types(session(one_hot(3, f32(1), f32(0)).circle(), "cpu"))


CONV = window("Conv2D", SAME, (1, 1))
BROKEN_RULES = {
    "takes 4 inputs": one_hot(3, f32(1)),
    "depth must be a scalar": one_hot([3], f32(1), f32(0)),
    "depth must be at least 0": one_hot(-3, f32(1), f32(0)),
    "on_value must be a scalar": one_hot(3, f32([1]), f32(0)),
    "off_value must be a scalar": one_hot(3, f32(1), f32([0])),
    "on_value and off_value must have one type": one_hot(3, f32(1), 0),
    "axis must be from -1 to 2, the rank of the indices, not -2": one_hot(3, 1, 0, axis=-2),
    "axis must be from -1 to 2, the rank of the indices, not 3": one_hot(3, 1, 0, axis=3),
    "its input filter is missing": single("CONV_2D", x(1, 2, 2, 3), None, options=CONV),
    "stride_h must be at least 1": single("CONV_2D", x(1, 2, 2, 3), normal(1, 1, 1, 3)),
    "input must have rank 4": single("CONV_2D", x(2, 3), normal(1, 1, 1, 3), options=CONV),
    "input has 3 channels": single("CONV_2D", x(1, 2, 2, 3), normal(1, 1, 1, 2), options=CONV),
    "bias must have 4 elements": single("FULLY_CONNECTED", x(2, 3), normal(4, 3), normal(3)),
    "must be float or quantised, not int8": single("TANH", fed(i8([1]))),
    "shapes [2] and [3] do not broadcast": single("ADD", x(2), x(3)),
    "its output 'y0' must have the type bool": single("LESS", x(2), x(2)),
    "does not fit the shape [4, -1]": single("RESHAPE", x(2, 3), [4, -1]),
    "must name each axis once": single("TRANSPOSE", x(2, 3), [1, -1]),
    "axis 2 is out of range for rank 2": single("SUM", x(2, 3), [2]),
    "does not split 2 ways": single("SPLIT", 0, x(3), to=[out(), out()]),
    "must stay within the input": single("SLICE", x(3), [2], [2]),
    "a stride must not be 0": single("STRIDED_SLICE", x(3), [0], [2], [0]),
    "is read before anything writes it": single("NEG", out(shape=(2,))),
}


@pytest.mark.parametrize("rule", BROKEN_RULES)
def test_a_refusal_names_the_operator_its_position_and_the_rule(rule):
    net = single("NEG", x(1))
    net.operators += BROKEN_RULES[rule].operators
    message = refusal(net.circle())
    assert f"{net.operators[1][0]} at position 1: " in message
    assert rule.replace("y0", "y1") in message


def test_a_fault_during_a_run_names_the_operator():
    net = single("GATHER", x(3), fed(i32([7])))
    with pytest.raises(gpurt.InputError, match="GATHER at position 0"):
        session(net.tflite(), "cpu").run(None, net.feeds)


def test_unsupported_operators_are_listed_together():
    net = Net()
    net.add("CUSTOM", net.add("RNN", net.add("RNN", net.add("NEG", x(2)))))
    model = net.model()
    model.operatorCodes[3].customCode = "TFLite_Detection_PostProcess"
    listed = "RNN at position 1, custom operator 'TFLite_Detection_PostProcess' at position 3"
    assert refusal(pack(model), gpurt.UnsupportedError).endswith(listed)


def with_details(code):
    return {"quantization": table("QuantizationParameters", detailsType=code)}


@pytest.mark.parametrize(
    ("identifier", "fields", "feature"),
    [
        (b"TFL3", with_details(2), "blockwise quantisation"),
        (b"TFL3", with_details(3), "multi-axis quantisation"),
        (b"CIR0", with_details(2), "MX quantisation"),
        (b"CIR0", with_details(3), "blockwise quantisation"),
        (b"TFL3", {"type": 19}, "INT2"),
        (b"TFL3", {"type": 20}, "UINT4"),
        (b"TFL3", {"type": 22}, "FLOAT8"),
        (b"CIR0", {"type": -2}, "GGML_Q4_0"),
        (b"CIR0", {"compressionType": 1}, "compression"),
    ],
)
def test_unsupported_storage_is_refused_by_name(identifier, fields, feature):
    net = single("FULLY_CONNECTED", x(1, 2), Tensor(i8([[1, 2]]), fields=fields))
    message = refusal(pack(net.model(), identifier), gpurt.UnsupportedError)
    assert "FULLY_CONNECTED at position 0" in message
    assert feature in message


def with_only_slot(item, slot):
    """Make a table hold one field that circle-schema lacks. Its lowest byte is 0."""

    def write(builder):
        builder.StartObject(slot + 1)
        builder.PrependUint32Slot(slot, 256, 0)
        return builder.EndObject()

    item.Pack = write


def test_fields_that_only_tflite_has_are_refused_by_name():
    net = single("FULLY_CONNECTED", x(1, 2), normal(1, 2), options=options("FullyConnected"))
    model = net.model()
    with_only_slot(model.subgraphs[0].tensors[1], 10)
    assert "external_buffer" in refusal(pack(model), gpurt.UnsupportedError)
    model = net.model()
    with_only_slot(model.subgraphs[0].operators[0].builtinOptions, 5)
    assert "quant_spec" in refusal(pack(model), gpurt.UnsupportedError)
