"""ImageDecoder, on the host."""

from __future__ import annotations

import io
from collections.abc import Callable

import numpy as np

from gpurt.devices import Namespace
from gpurt.errors import InputError, UnsupportedError
from gpurt.ops.axes import check_choice
from gpurt.ops.registry import op, with_facts

# Only what the spec lists: some of Pillow's other decoders run outside programs.
_FORMATS = ("BMP", "JPEG", "JPEG2000", "PNG", "PPM", "TIFF", "WEBP")
_CHANNELS = {"RGB": [0, 1, 2], "BGR": [2, 1, 0], "Grayscale": [0]}


@op("ImageDecoder", since=20, prepared=True, host_only=True)
@with_facts(shape=lambda *, pixel_format: (None, None, 1 if pixel_format == "Grayscale" else 3))
def image_decoder(xp: Namespace, *, pixel_format: str) -> Callable[[np.ndarray], np.ndarray]:
    check_choice("pixel_format", pixel_format, _CHANNELS)
    try:
        from PIL import Image
    except ImportError as error:
        hint = 'install gpurt\'s `image` extra, or run `pip install "Pillow>=10"`'
        raise UnsupportedError(f"decoding images needs Pillow; {hint}") from error
    channels, mode = _CHANNELS[pixel_format], "L" if pixel_format == "Grayscale" else "RGB"

    def decode(encoded: np.ndarray) -> np.ndarray:
        if encoded.ndim != 1:
            raise InputError(f"the stream has shape {list(encoded.shape)}, expected one axis")
        try:
            with Image.open(io.BytesIO(encoded.tobytes()), formats=_FORMATS) as image:
                if image.mode in ("I", "I;16", "I;16B", "I;16L"):  # `convert` would clip these
                    high_bytes = np.clip(np.asarray(image) >> 8, 0, 255).astype(np.uint8)
                    pixels = np.asarray(Image.fromarray(high_bytes).convert(mode))
                else:
                    pixels = np.asarray(image.convert(mode))
        except Exception:  # decoders fail in many ways, and the spec's answer to all is the same
            return np.empty((0, 0, len(channels)), np.uint8)
        return np.atleast_3d(pixels).take(channels, axis=2)

    return decode
