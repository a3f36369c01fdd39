import numpy as np
import pytest

import gpurt

from image_models import assert_like_onnxruntime, ints, normal, pick, seeds
from models import INF, NAN, assert_same, f32, i32, i64, run_op


@seeds(24, quick=2)
def test_grid_sample(device, seed):
    rng = np.random.default_rng(seed)
    rank, mode = pick(
        rng, (2, "linear"), (2, "cubic"), (2, "nearest"), (3, "linear"), (3, "nearest")
    )
    x = normal(rng, 2, 3, *ints(rng, 2, 6, rank))
    grid = 1.5 * normal(rng, 2, *ints(rng, 1, 5, rank), rank)
    attributes = {
        "padding_mode": pick(rng, "zeros", "border", "reflection"),
        "align_corners": pick(rng, 0, 1),
    }
    if rank == 2 and rng.random() < 0.3:
        mode, attributes["opset"] = mode if mode == "nearest" else f"bi{mode}", 16
    assert_like_onnxruntime(device, "GridSample", x, grid, mode=mode, **attributes)


@pytest.mark.slow
@pytest.mark.parametrize(("padding_mode", "far"), [("zeros", [0, 0, 0]), ("border", [2, 1, 2])])
def test_grid_sample_far_outside(device, padding_mode, far):
    grid = f32([[[1e30], [-INF], [INF], [NAN]]])
    y = run_op(device, "GridSample", f32([[[1, 2]]]), grid, padding_mode=padding_mode)
    assert_same(y, f32([[[*far, NAN]]]))


@pytest.mark.slow
def test_grid_sample_of_integers(device):
    x, grid = i32([[[2**30 + 1, 2**30 + 4]]]), f32([[[-1], [0]]])
    assert_same(run_op(device, "GridSample", x, grid, align_corners=1), x + i32([0, -2]))
    assert_same(run_op(device, "GridSample", x, grid, mode="nearest"), x[..., [0, 0]])


def test_grid_sample_refuses_a_grid_of_another_rank(device):
    with pytest.raises(gpurt.InputError, match="expected an input"):
        run_op(device, "GridSample", np.ones((1, 1, 2, 2), "f"), np.ones((1, 2, 2, 3), "f"))


@pytest.mark.parametrize("image", [(3, 2), (2, 4, 3)])
@pytest.mark.parametrize("align_corners", [0, 1])
def test_affine_grid(device, image, align_corners):
    theta = normal(np.random.default_rng(0), 2, len(image), len(image) + 1)
    inputs = theta, i64([2, 5, *image])
    assert_like_onnxruntime(
        device, "AffineGrid", *inputs, align_corners=align_corners, constant=[1]
    )
