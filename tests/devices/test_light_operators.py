"""The operators between a network's products: their layouts, and their replay on the CPU."""

import numpy as np
import pytest
from tapes import channels_last, is_channels_last, replayed

import gpurt
from gpurt.devices.cpu import CpuNamespace
from gpurt.ops import gathering, normalization, padding, pooling, reductions, resize, slicing

from models import assert_same, graph, run_onnxruntime, session

XP, SHAPE = CpuNamespace(2), (2, 12, 5, 9)
SCALES, BY_CHANNEL = np.float32([1, 1, 2, 1.5]), np.arange(12, dtype=np.float32)
PADS = [0, 0, 2, -1, 0, 3, 1, 2]

KEEP_THE_LAYOUT = {
    "pad": lambda x: padding.pad_2(XP, x, pads=PADS, mode="constant", value=1.5),
    "pad with zeros": lambda x: padding.pad(XP, x, PADS, mode="constant"),
    "reflect": lambda x: padding.pad(XP, x, PADS, mode="reflect"),
    "concat": lambda x: slicing.concat(XP, x[:, :1], x, x[:, 3:5], axis=1),
    "nearest": lambda x: resize.resize(XP, x, None, SCALES),
    "linear": lambda x: resize.resize(XP, x, None, SCALES, mode="linear"),
    "softmax of channels": lambda x: normalization.softmax(XP, x, axis=1),
    "softmax of rows": lambda x: normalization.softmax(XP, x, axis=3),
    "log softmax": lambda x: normalization.softmax(XP, x, axis=2, log=True),
    "sum of rows": lambda x: reductions.fold(XP, x, [3], "add"),
    "global mean": lambda x: pooling.global_average_pool(XP, x),
    "global maximum": lambda x: pooling.global_max_pool(XP, x),
    "lp pool": lambda x: pooling.lp_pool(XP, x, kernel_shape=(2, 2), p=3),
}
OTHERS = {
    "reshape": lambda x: XP.reshape(x, (2, -1)),
    "gather": lambda x: gathering.gather(XP, x, np.array([[-1, 2]]), axis=1),
    "gather one": lambda x: gathering.gather(XP, x, np.array(3), axis=2),
    "position": lambda x: reductions.position("max", XP, x, axis=1, keepdims=0),
    "indices": lambda x: pooling.max_pool(XP, x, kernel_shape=(2, 2), out_types=[1, 1])[1],
    "groups": lambda x: normalization.group_normalization(
        XP, x, BY_CHANNEL, BY_CHANNEL, epsilon=1e-5, num_groups=3
    ),
    "normalize": lambda x: normalization.normalize(
        XP,
        x,
        x[:1, :, :1, :1],
        None,
        x,
        axes=[1],
        axis=None,
        epsilon=0.1,
        centered=True,
        out_types=[1],
    )[0],
}


@pytest.mark.parametrize("name", KEEP_THE_LAYOUT | OTHERS)
@pytest.mark.parametrize("lay_out", [np.copy, channels_last], ids=["planar", "channels-last"])
def test_a_replay_in_either_layout(name, lay_out):
    x = np.random.default_rng(0).standard_normal(SHAPE, np.float32)
    operator = (KEEP_THE_LAYOUT | OTHERS)[name]
    eager, got = operator(lay_out(x)), replayed(operator, lay_out(x))
    np.testing.assert_array_equal(got, eager, strict=True)
    assert_same(got, operator(x), atol=1e-5)
    if name in KEEP_THE_LAYOUT:
        assert is_channels_last(got) if lay_out is channels_last else got.flags.c_contiguous


@pytest.mark.parametrize("channels", [2, 12, 70])
def test_normalising_the_planes_of_one_image_keeps_it_channels_last(channels):
    rng = np.random.default_rng(channels)
    x, scale = (rng.standard_normal(shape, np.float32) for shape in [(1, channels, 37), channels])
    rules = {
        "axes": [2],
        "axis": None,
        "epsilon": 0.1,
        "centered": channels > 2,
        "out_types": [1, 1],
    }
    for operator in (
        lambda x: [
            normalization.group_normalization(XP, x, scale, -scale, epsilon=0.1, num_groups=None)
        ],
        lambda x: normalization.normalize(XP, x, *x[0, :2], x, x[0, 1], **rules),
    ):
        got = replayed(operator, channels_last(x))
        assert_same(list(got), list(operator(x)), atol=1e-5)
        assert all(map(is_channels_last, got))


def test_parts_that_do_not_fit_are_refused_on_the_tape():
    parts = np.ones((2, 3), np.float32), np.ones((1, 2), np.float32)
    with pytest.raises(ValueError, match="differ in nothing but axis 1"):
        replayed(lambda *parts: XP.kernels.copy.concatenate(XP, parts, 1), *parts)


def test_a_recurrent_layer_is_replayed_with_other_lengths():
    rng = np.random.default_rng(0)
    shapes = {"w": (1, 80, 3), "r": (1, 80, 20)}
    model = graph(
        "g (float[4,2,3] x, int32[2] n) => (float[4,1,2,20] y) "
        '{ y = LSTM<hidden_size=20>(x, w, r, "", n) }',
        constants={name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()},
    )
    loaded = session(model, "cpu")
    for _ in range(6):
        feeds = {
            "x": rng.standard_normal((4, 2, 3), np.float32),
            "n": rng.integers(5, size=2, dtype=np.int32),
        }
        assert_same(loaded.run(None, feeds), run_onnxruntime(model, feeds), atol=1e-4)
    with pytest.raises(gpurt.InputError, match="a length is outside"):
        loaded.run(None, feeds | {"n": np.int32([1, 5])})
