import io
import sys

import numpy as np
import pytest
from PIL import Image

import gpurt

from models import assert_same, one_node, run_op, session, u8

PIXELS = np.random.default_rng(0).integers(0, 256, (20, 30, 4), np.uint8)


def encoded(pixels, kind="PNG"):
    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, kind)
    return np.frombuffer(stream.getvalue(), np.uint8)


def test_alpha_is_dropped(device):
    got = run_op(device, "ImageDecoder", encoded(PIXELS), pixel_format="BGR")
    assert_same(got, PIXELS[..., 2::-1])


def test_sixteen_bits_are_scaled(device):
    stream = encoded(np.array([[0, 0x1234, 0xFFFF]], np.uint16))
    got = run_op(device, "ImageDecoder", stream, pixel_format="Grayscale")
    assert_same(got, u8([[[0], [0x12], [0xFF]]]))


@pytest.mark.parametrize(
    "stream",
    [u8([]), u8([1, 2, 3]), encoded(PIXELS)[:900], encoded(PIXELS, "GIF")],
    ids=["empty", "junk", "cut short", "unlisted format"],
)
def test_what_cannot_be_decoded_is_empty(device, stream):
    assert_same(run_op(device, "ImageDecoder", stream), np.empty((0, 0, 3), np.uint8))


def test_missing_pillow_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "PIL", None)
    with pytest.raises(gpurt.UnsupportedError, match="`image` extra"):
        session(one_node("ImageDecoder", [u8([])])[0], "cpu")
