import importlib
import tracemalloc

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import gpurt

from image_models import assert_like_onnxruntime, ints, normal, pick, random_window, seeds
from models import assert_same, f32, i8, i32, i64, one_node, run_op, session, u8


def random_filters(rng):
    """Groups, and the channels and filters of each: dense, grouped or depthwise."""
    return pick(rng, (1, 3, 5), (1, 1, 4), (2, 3, 2), (4, 1, 1), (3, 1, 2))


@pytest.fixture
def small_workspace(device, monkeypatch):
    kernels = importlib.import_module(f"gpurt.devices.{device}.convolution")
    monkeypatch.setattr(kernels, "WORKSPACE_BYTES", 2000)


@seeds(24)
def test_conv(device, seed):
    rng = np.random.default_rng(seed)
    image, attributes = random_window(rng, pick(rng, 1, 2, 2, 3, 4))
    group, channels, filters = random_filters(rng)
    x = normal(rng, pick(rng, 1, 3), group * channels, *image)
    w = normal(rng, group * filters, channels, *attributes["kernel_shape"])
    bias = pick(rng, None, normal(rng, len(w)))
    opset = pick(rng, 7, 11, 22)
    assert_like_onnxruntime(device, "Conv", x, w, bias, group=group, opset=opset, **attributes)


@seeds(24)
def test_conv_transpose(device, seed):
    rng = np.random.default_rng(seed)
    image, attributes = random_window(rng, pick(rng, 1, 2, 2, 3))
    group, channels, filters = random_filters(rng)
    x = normal(rng, pick(rng, 1, 3), group * channels, *image)
    w = normal(rng, group * channels, filters, *attributes["kernel_shape"])
    bias = pick(rng, None, normal(rng, group * filters))
    if rng.random() < 0.5:
        attributes["output_padding"] = [int(rng.integers(s)) for s in attributes["strides"]]
    if rng.random() < 0.3:
        attributes["output_shape"] = [
            (n - 1) * stride + 1 for n, stride in zip(image, attributes["strides"], strict=True)
        ]
    attributes |= {"group": group, "opset": pick(rng, 7, 11, 22)}
    assert_like_onnxruntime(device, "ConvTranspose", x, w, bias, **attributes)


@pytest.mark.parametrize("image", [(3, 3), (13, 11), (45, 47)])
@pytest.mark.parametrize("group", [1, 2])
def test_pointwise_conv(device, image, group):
    rng = np.random.default_rng(0)
    x, w, bias = normal(rng, 3, 64, *image), normal(rng, 80, 64 // group, 1, 1), normal(rng, 80)
    assert_like_onnxruntime(device, "Conv", x, w, bias, group=group)


@pytest.mark.parametrize(("images", "side", "filters"), [(1, 7, 500), (5, 9, 64), (2, 50, 24)])
def test_threads_share_images_rows_and_filters(images, side, filters):
    rng = np.random.default_rng(0)
    inputs = normal(rng, images, 64, side, side), normal(rng, filters, 64, 3, 3) / 24
    model, feeds = one_node("Conv", [*inputs, normal(rng, filters)], pads=[1] * 4)
    one, many = (session(model, "cpu", threads=n).run(None, feeds) for n in (1, 5))
    assert_same(many, one, atol=1e-5)


@pytest.mark.parametrize("op_type", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize("side", [3, 7])
def test_chunks_join_up(device, small_workspace, op_type, side):
    rng = np.random.default_rng(0)
    x, w = normal(rng, 3, 4, side, side), normal(rng, 4, 2, 3, 3)
    assert_like_onnxruntime(device, op_type, x, w, normal(rng, 4), group=2, pads=[1, 0, 2, 1])


@pytest.mark.parametrize("op_type", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize("group", [1, 4])
@pytest.mark.parametrize("dtype", [np.float16, pytest.param(np.float64, marks=pytest.mark.slow)])
def test_other_float_types(device, op_type, group, dtype):
    rng = np.random.default_rng(0)
    shapes = (2, 4, 6, 5), (4, 4 // group, 3, 2), (4,)
    inputs = [rng.integers(-3, 4, shape).astype(np.float32) for shape in shapes]
    want = run_op("cpu", op_type, *inputs, group=group).astype(dtype)
    got = run_op(device, op_type, *(x.astype(dtype) for x in inputs), group=group)
    assert_same(got + 0, want + 0)


def test_a_large_image_is_never_unfolded_whole():
    x, w = np.ones((1, 4, 400, 400), np.float32), np.ones((2, 4, 9, 9), np.float32)
    model, feeds = one_node("Conv", [x, w])
    loaded = session(model, "cpu", threads=2)
    loaded.run(None, feeds)  # compiling takes memory too
    tracemalloc.start()
    try:
        (y,) = loaded.run(None, feeds)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert (y == w[0].size).all()
    assert peak < 4 * x.nbytes  # unfolded, it takes 81 times as much


def test_empty_batch_and_no_channels(device):
    w, bias = np.ones((2, 3, 2, 2), np.float32), f32([1, 2])
    assert run_op(device, "Conv", np.ones((0, 3, 4, 4), np.float32), w).shape == (0, 2, 3, 3)
    only_bias = run_op(device, "Conv", np.ones((1, 0, 2, 2), np.float32), w[:, :0], bias)
    assert_same(only_bias, bias.reshape(1, 2, 1, 1))


def test_same_padding_with_dilation(device):
    y = run_op(
        device,
        "Conv",
        f32([[[1, 2, 3, 4]]]),
        f32([[[1, 10]]]),
        auto_pad="SAME_UPPER",
        dilations=[3],
    )
    assert_same(y, f32([[[30, 41, 2, 3]]]))


@pytest.mark.parametrize(
    ("x", "w", "attributes", "message"),
    [
        ((1, 3, 5), (2, 4, 3), {}, "expected 4 input channels"),
        ((1, 4, 5), (3, 2, 3), {"group": 2}, "does not divide into 2 groups"),
        ((1, 3, 2), (2, 3, 3), {}, "the kernel spans 3"),
        ((1, 3, 5), (2, 3, 3, 3), {}, "the same rank"),
        ((1, 3, 5), (2, 3, 3), {"kernel_shape": [2]}, "kernel_shape is"),
        ((1, 3, 5), (2, 3, 3), {"strides": [0]}, "strides"),
        ((1, 3, 5), (2, 3, 3), {"pads": [-1, 0]}, "pads"),
        ((1, 3, 5), (2, 3, 3), {"pads": [2**40, 0]}, "over 2147483647"),
        ((1, 3, 5), (2, 3, 3), {"auto_pad": "SAME"}, "auto_pad is 'SAME'"),
        ((1, 3, 5), (2, 3, 3), {"group": 0}, "group"),
    ],
)
def test_conv_refuses(device, x, w, attributes, message):
    with pytest.raises(gpurt.Error, match=message):
        run_op(device, "Conv", np.ones(x, np.float32), np.ones(w, np.float32), **attributes)


@seeds(8, quick=1)
def test_col2im(device, seed):
    rng = np.random.default_rng(seed)
    image, attributes = random_window(rng, pick(rng, 1, 2, 3), auto_pad=False)
    ones = np.ones((1, 1, *image), np.float32)
    positions = run_op("cpu", "MaxPool", ones, **attributes).size
    block = i64(attributes.pop("kernel_shape"))
    x = normal(rng, 2, 3 * block.prod(), positions)
    model, feeds = one_node("Col2Im", [x, i64(image), block], **attributes)
    want = ReferenceEvaluator(model).run(None, feeds)  # onnxruntime errs outside two dimensions
    assert_same(session(model, device).run(None, feeds), want, atol=1e-5)


def test_causal_conv_in_pieces_equals_the_whole(device):
    rng = np.random.default_rng(0)
    x, w, bias = normal(rng, 2, 3, 9), normal(rng, 3, 1, 3), normal(rng, 3)
    options = {"opset": 29, "outputs": 2, "dilation": 2, "activation": "silu"}
    whole, last = run_op(device, "CausalConvWithState", x, w, bias, **options)
    state, pieces = None, []
    for piece in np.split(x, [1, 1, 7], axis=2):
        y, state = run_op(device, "CausalConvWithState", piece, w, bias, state, **options)
        pieces.append(y)
    assert_same([np.concatenate(pieces, axis=2), state], [whole, last])
    assert_same(last, x[:, :, -4:])


@seeds(10, quick=2)
def test_qlinear_conv(device, seed):
    rng = np.random.default_rng(seed)
    image, attributes = random_window(rng, pick(rng, 1, 2, 2, 3))
    group, channels, filters = random_filters(rng)
    make, low = pick(rng, (u8, 0), (i8, -128))
    x = make(rng.integers(low, low + 256, (2, group * channels, *image)))
    # Seven bits: onnxruntime saturates sums of pairs on some processors.
    w = i8(rng.integers(-63, 64, (group * filters, channels, *attributes["kernel_shape"])))
    w_scale = f32(rng.uniform(0.01, 0.02, pick(rng, (), len(w))))
    inputs = [x, f32(0.1), make(low + 100), w, w_scale, i8(np.zeros_like(w_scale))]
    inputs += [f32(0.3), make(low + 120), pick(rng, None, i32(ints(rng, -999, 999, len(w))))]
    assert_like_onnxruntime(device, "QLinearConv", *inputs, group=group, **attributes)


def test_conv_integer_is_exact_beyond_float32(device):
    rng = np.random.default_rng(0)
    x, w = u8(rng.integers(200, 256, (1, 999, 3))), u8(rng.integers(200, 256, (2, 999, 3)))
    zero_points = u8([3, 0])
    want = ((i64(x) - 1) * (i64(w) - zero_points[:, None, None])).sum(axis=(1, 2))
    assert_same(run_op(device, "ConvInteger", x, w, u8(1), zero_points), i32(want).reshape(1, 2, 1))


@seeds(8, quick=1)
def test_deform_conv(device, small_workspace, seed):
    rng = np.random.default_rng(seed)
    image, attributes = random_window(rng, 2, auto_pad=False)
    group, offset_group, kernel = pick(rng, 1, 2), pick(rng, 1, 2, 4), attributes["kernel_shape"]
    x, w = normal(rng, 2, 4, *image), normal(rng, 6, 4 // group, *kernel)
    output = run_op("cpu", "MaxPool", x, **attributes).shape[2:]
    taps = offset_group * np.prod(kernel)
    offsets, mask = 2 * normal(rng, 2, 2 * taps, *output), normal(rng, 2, taps, *output)
    inputs = x, w, offsets, pick(rng, None, normal(rng, 6)), pick(rng, None, mask)
    attributes |= {"group": group, "offset_group": offset_group}
    assert_like_onnxruntime(device, "DeformConv", *inputs, **attributes)


@pytest.mark.slow
def test_deform_conv_in_three_dimensions_by_whole_pixels(device):
    rng = np.random.default_rng(0)
    x, w = normal(rng, 1, 2, 4, 4, 4), normal(rng, 3, 2, 2, 2, 2)
    offsets = np.zeros((1, 8, 3, 3, 3, 3), np.float32)
    offsets[:, :, 0] = 1
    got = run_op(device, "DeformConv", x, w, offsets.reshape(1, 24, 3, 3, 3))
    assert_same(got, run_op("cpu", "Conv", x[:, :, 1:], w, pads=[0, 0, 0, 1, 0, 0]), atol=1e-5)
