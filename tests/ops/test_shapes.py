"""Shapes, slices, fills, padding and the other operators that only move elements."""

import itertools

import numpy as np
import pytest

import gpurt

from models import (
    assert_same,
    f16,
    f32,
    graph,
    i32,
    i64,
    one_node,
    run_onnxruntime,
    run_op,
    session,
    text,
)

GRID = np.arange(12, dtype=np.float32).reshape(3, 4)
CUBE = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
IMAGE = np.arange(2 * 8 * 2 * 4, dtype=np.float32).reshape(2, 8, 2, 4)
TINY = f32([[1e-45, -1e-40], [-0.0, 3e-39]])
MOST, LEAST = 2**63 - 1, -(2**63)


@pytest.mark.parametrize(
    ("op_type", "inputs", "options"),
    [
        ("Squeeze", [GRID[None, :, None]], {"opset": 11, "axes": [-2]}),
        ("Squeeze", [GRID[None, :, None]], {"opset": 7}),
        ("Squeeze", [GRID[None, :, None], i64([])], {}),
        ("Unsqueeze", [GRID], {"opset": 11, "axes": [-1, 0]}),
        ("Unsqueeze", [f32(3), i64([0])], {}),
        ("Flatten", [CUBE], {"axis": 3}),
        ("Flatten", [CUBE[:0]], {"axis": -1}),
        ("Reshape", [f32([7]), i64([])], {}),
        ("Reshape", [CUBE[:0], i64([-1, 4])], {}),
        ("Shape", [CUBE], {"start": -9, "end": -1}),
        ("Expand", [GRID[:, :1], i64([2, 1, 0])], {}),
        ("Slice", [CUBE], {"opset": 9, "starts": [1, -3], "ends": [9, -1], "axes": [1, 2]}),
        ("Slice", [GRID, i64([-1]), i64([LEAST]), i64([1]), i64([-2])], {}),
        ("Slice", [GRID, i64([-9]), i64([LEAST]), i64([1]), i64([-1])], {}),
        ("Slice", [GRID, i64([1]), i64([MOST]), i64([0]), i64([2**62])], {}),
        ("Slice", [GRID, i32([3]), i32([1])], {}),
        ("Split", [GRID], {"opset": 11, "outputs": 3, "axis": -1, "split": [1, 0, 3]}),
        ("Split", [GRID], {"opset": 13, "outputs": 2, "axis": 1}),
        ("Concat", [GRID[:0, :0], GRID], {"axis": 0}),
        ("Concat", [text(["a"]), text(["b", "c"])], {"axis": 0}),
        ("Tile", [GRID, i64([2, 3])], {}),
        ("Tile", [GRID, i64([0, 3])], {}),
        ("Tile", [text(["a", "b"]), i64([2])], {}),
        ("Pad", [GRID], {"opset": 10, "pads": [1, -1, 0, 2], "value": 1.5}),
        ("Pad", [GRID, i64([-1, 2, 1, -1])], {"mode": "edge"}),
        ("Pad", [GRID[0], i64([-1, 2])], {"mode": "wrap"}),
        ("Pad", [GRID[0], i64([-6, 4])], {}),
        ("Pad", [GRID, i64([-1, -1]), None, i64([-1])], {"mode": "reflect"}),
        ("Pad", [GRID[:0], i64([1, 0, 1, 0]), f32(7)], {}),
        ("Range", [i64(2**62), i64(2**62 - 7), i64(-3)], {}),
        ("Range", [f32(1), f32(0), f32(0.5)], {}),
        ("Trilu", [CUBE, i64(-1)], {"upper": 0}),
        ("EyeLike", [GRID], {"k": -1, "dtype": 7}),
        ("DepthToSpace", [IMAGE], {"opset": 9, "blocksize": 2}),
        ("SpaceToDepth", [IMAGE], {"opset": 9, "blocksize": 2}),
        ("CenterCropPad", [GRID, i64([6, 1])], {}),
    ],
)
def test_agrees_with_onnxruntime(device, op_type, inputs, options):
    model, feeds = one_node(op_type, inputs, **options)
    assert_same(session(model, device).run(None, feeds), run_onnxruntime(model, feeds))


@pytest.mark.parametrize(
    ("op_type", "inputs", "options", "message"),
    [
        ("Reshape", [GRID, i64([5, -1])], {}, "cannot reshape"),
        ("Reshape", [GRID, i64([-1, -12])], {}, "cannot reshape"),
        ("Reshape", [GRID, i64([3, 4, 0])], {}, "does not have"),
        ("Reshape", [GRID[:0], i64([0, -1])], {"allowzero": 1}, "cannot reshape"),
        ("Squeeze", [GRID, i64([0])], {}, "must have length 1"),
        ("Unsqueeze", [GRID, i64([0, -4])], {}, "twice"),
        ("Transpose", [GRID], {"perm": [0, 0]}, "perm"),
        ("Concat", [GRID, GRID[:, :2]], {"axis": 0}, "cannot join"),
        ("Concat", [GRID, GRID], {"axis": 2}, "out of range"),
        ("Slice", [GRID, i64([0]), i64([1]), i64([0]), i64([0])], {}, "step is 0"),
        ("Split", [GRID, i64([1, 1])], {"outputs": 2}, "add up to 3"),
        ("Split", [GRID], {"opset": 13, "outputs": 2}, "equal parts"),
        ("Expand", [GRID, i64([5, 4])], {}, "broadcast"),
        ("ConstantOfShape", [i64([2**40, 2**40])], {}, "would have shape"),
        ("Tile", [GRID, i64([2**62, 1])], {}, "would have shape"),
        ("Pad", [GRID[0], i64([-3, -3])], {}, "would have shape"),
        ("Pad", [GRID[:0], i64([1, 0, 0, 0])], {"mode": "edge"}, "no elements"),
        ("Range", [i64(0), i64(5), i64(0)], {}, "no range"),
        ("Range", [f32(0), f32(np.inf), f32(1)], {}, "no range"),
        ("DepthToSpace", [IMAGE], {"blocksize": 3}, "whole blocks"),
    ],
)
def test_refusals_name_the_node(device, op_type, inputs, options, message):
    with pytest.raises(gpurt.Error, match=f"{op_type}.*{message}"):
        run_op(device, op_type, *inputs, **options)


def test_reshape_copies_zeros_unless_allowzero(device):
    empty, shape = np.zeros((0, 3, 2), np.float32), i64([0, 0, 5])
    assert run_op(device, "Reshape", empty, shape).shape == (0, 3, 5)
    assert run_op(device, "Reshape", empty, shape, allowzero=1).shape == (0, 0, 5)


@pytest.mark.parametrize("mode", ["edge", "reflect", "wrap"])
def test_pads_longer_than_the_axis(device, mode):
    x = GRID[None]
    want = np.pad(x, [(2, 1), (7, 0), (1, 9)], mode)
    assert_same(run_op(device, "Pad", x, i64([2, 7, 1, 1, 0, 9]), mode=mode), want)


def test_strings_are_padded_and_masked_with_empty_ones(device):
    words = text([["a", "b"], ["c", "d"]])
    assert_same(run_op(device, "Pad", words[0], i64([1, 0])), text(["", "a", "b"]))
    assert_same(run_op(device, "Trilu", words), text([["a", "b"], ["", "d"]]))


def test_half_precision_range_does_not_drift(device):
    got = run_op(device, "Range", f16(0), f16(3000), f16(0.5), opset=27)
    assert_same(got, (np.arange(6000) / 2).astype(np.float16))


@pytest.mark.parametrize("dtype", [np.bool_, np.float16, np.float32, np.int64, np.complex128])
def test_concat_of_views(device, dtype):
    model = graph(
        """g (float[A, B, C] x) => (y0, y1, y2) <int64[1] last = {-1}, int64[1] far = {-99}> {
            back = Slice(x, last, far, last, last)
            turned = Transpose <perm = [1, 0, 2]> (x)
            y0 = Concat <axis = 0> (x, turned)
            y1 = Concat <axis = 1> (back, x, turned)
            y2 = Concat <axis = -1> (turned, back)
        }""".replace("float", {"float32": "float"}.get(dtype.__name__, dtype.__name__))
    )
    x = (np.arange(3 * 3 * 16) % 7).reshape(3, 3, 16).astype(dtype)
    back, turned = x[..., ::-1], x.transpose(1, 0, 2)
    joins = [(x, turned), (back, x, turned), (turned, back)]
    want = [np.concatenate(parts, axis) for axis, parts in enumerate(joins)]
    assert_same(session(model, device).run(None, {"x": x}), want)


@pytest.mark.parametrize(("count", "rows"), [(250, 5), (20, 15_000)])
def test_concat_of_many_columns(device, count, rows):
    rng = np.random.default_rng(0)
    parts = [rng.random((rows, width), np.float32) for width in rng.integers(0, 4, count)]
    assert_same(run_op(device, "Concat", *parts, axis=1), np.concatenate(parts, 1))


@pytest.mark.cuda
def test_concat_is_one_launch_and_uploads_no_table(measure):
    model, feeds = one_node("Concat", [GRID[:, :1] + i for i in range(20)], axis=1)
    loaded = session(model, "cuda")
    with measure() as used:
        loaded.run(None, feeds)
    assert (len(used.kernels), used.h2d_copies) == (1, 1)


@pytest.mark.parametrize(
    ("op_type", "inputs", "options", "want"),
    [
        ("Transpose", [TINY], {}, TINY.T),
        ("Concat", [TINY, TINY], {"axis": 1}, np.tile(TINY, 2)),
        ("Tile", [TINY, i64([1, 2])], {}, np.tile(TINY, 2)),
        ("Trilu", [TINY], {}, np.triu(TINY)),
        ("Pad", [TINY[0], i64([1, 0]), TINY[1, 1:]], {}, f32([3e-39, 1e-45, -1e-40])),
        ("ConstantOfShape", [i64([2])], {"value": TINY[0, 1:]}, f32([-1e-40, -1e-40])),
        ("ConstantOfShape", [i64([])], {"value": f32([-0.0])}, f32(-0.0)),
    ],
)
def test_moving_keeps_subnormals(device, op_type, inputs, options, want):
    assert_same(run_op(device, op_type, *inputs, **options), want)


def test_views_reach_the_caller_as_separate_arrays(device):
    model = graph("""g (float[A, B] x) => (flat, turned, joined) {
        flat = Flatten <axis = 0> (x)
        turned = Transpose(x)
        joined = Concat <axis = 0> (x)
    }""")
    loaded = session(model, device)
    for x in (GRID, GRID.T, GRID[::-1, ::2], np.broadcast_to(GRID[1], (2, 4))):
        results = loaded.run(None, {"x": x})
        assert_same(results, [x.reshape(1, -1), x.T, x])
        assert all(y.flags.writeable for y in results)
        assert not any(np.shares_memory(a, b) for a, b in itertools.combinations([x, *results], 2))


def test_an_empty_batch_is_flattened_like_any_other(device):
    assert run_op(device, "Reshape", CUBE[:0], i64([0, -1, 2])).shape == (0, 6, 2)
