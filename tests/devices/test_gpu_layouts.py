"""The GPU's light kernels take any strides, and keep a channels-last image so."""

import numpy as np
import pytest

from gpurt.devices import formula

from models import assert_same, graph, session

pytestmark = pytest.mark.cuda


@pytest.fixture
def xp():
    with session(graph("g (float x) => (y) { y = Neg(x) }"), "cuda")._engine.device() as namespace:
        yield namespace


def image(xp, *shape):
    """Channels-last, on the host and on the device."""
    x = np.random.default_rng(0).random((shape[0], *shape[2:], shape[1]), np.float32)
    return np.moveaxis(x, -1, 1), xp.moveaxis(xp.upload(x), -1, 1)


@pytest.mark.parametrize("shape", [(2, 3, 5), (2, 8, 32, 32), (1, 3, 2, 4, 5)])
@pytest.mark.parametrize("spare", [(), (0,)])
def test_elementwise_work_keeps_an_image_channels_last(xp, shape, spare):
    (x, on_gpu), bias = image(xp, *shape), np.arange(shape[1], dtype=np.float32)
    bias = bias.reshape(-1, *[1] * (len(shape) - 2))
    y = formula.evaluate(xp, formula.maximum, on_gpu, xp.upload(bias / 4), spare=spare)
    assert (y.strides, y is on_gpu) == (on_gpu.strides, bool(spare))
    assert_same(xp.to_host(y), np.maximum(x, bias / 4))


def test_a_layout_that_was_met_before_may_come_at_an_odd_address(xp):
    x = np.arange(20_001, dtype=np.float32)
    for part in slice(-1), slice(1, None):
        on_gpu = xp.upload(x)[part]
        assert_same(xp.to_host(formula.evaluate(xp, formula.rint, on_gpu)), x[part])
        joined = xp.kernels.copy.concatenate(xp, [on_gpu, on_gpu], 0)
        assert_same(xp.to_host(joined), np.tile(x[part], 2))


@pytest.mark.parametrize("axis", range(4))
def test_joining_keeps_an_image_channels_last(xp, axis):
    x, on_gpu = image(xp, 2, 4, 3, 5)
    y = xp.kernels.copy.concatenate(xp, [on_gpu, xp.upload(x + 1), on_gpu], axis)
    assert xp.moveaxis(y, 1, -1).flags.c_contiguous
    assert_same(xp.to_host(y), np.concatenate([x, x + 1, x], axis))


@pytest.mark.parametrize("count", [1, 2, 150])
def test_parts_of_any_strides_are_joined_where_they_lie(xp, measure, count):
    rng, whole = np.random.default_rng(count), np.arange(6**4, dtype=np.int16).reshape([6] * 4)
    on_gpu = xp.upload(whole)
    for axis in [0, 1, 2, 3] * 2:
        cuts = []
        for _ in range(count):
            key = [slice(None, None, rng.choice([3, -3])) if i else slice(2) for i in range(4)]
            key = key if rng.integers(2) else [slice(2, 4)] * 4
            key[axis] = slice(rng.integers(count == 1, 4))
            cuts.append((rng.permutation(4).tolist() if count > 2 else [1, 0, 2, 3], tuple(key)))
        with measure() as used:
            parts = [on_gpu.transpose(order)[key] for order, key in cuts]
            y = xp.kernels.copy.concatenate(xp, parts, axis)
        assert used.launches <= 1 + count // 50
        want = np.concatenate([whole.transpose(order)[key] for order, key in cuts], axis)
        assert_same(xp.to_host(y), want)


def test_the_pixels_of_a_channels_last_image_are_reduced(xp):
    x, on_gpu = image(xp, 1, 40, 300)
    y = xp.kernels.reduce.fold(xp, on_gpu.reshape(40, 300, 1), "max")
    assert_same(xp.to_host(y), x.max(2).T)


def test_a_product_that_needed_a_copy_needs_it_every_time(xp):
    a, b = np.arange(48, dtype=np.float32).reshape(2, 4, 6), np.ones((3, 2), np.float32)
    for left in [a, a + 1]:
        for key in np.s_[:, :, ::2], np.s_[:, :2, :3], np.s_[0, :, 3:]:
            got = xp.kernels.gemm.matmul(xp, xp.upload(left)[key], xp.upload(b))
            assert_same(xp.to_host(got), left[key] @ b)
