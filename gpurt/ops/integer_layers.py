"""The one operator for products and convolutions of 8-bit integers whose weights are constant."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.devices.integers import IntegerLayer, joined
from gpurt.errors import InputError
from gpurt.graph import INTERNAL
from gpurt.ops.convolution import check_filters
from gpurt.ops.facts import Operand, Rows, agreed, first_axis
from gpurt.ops.registry import op
from gpurt.types import Shape
from gpurt.windows import Ints, Window, slide

Sliding = dict[str, Any] | None  # a convolution's attributes, always with its `kernel_shape`


def _shape(x: Operand, *, layers: Sequence[IntegerLayer], sliding: Sliding) -> Shape:
    filters = sum(layer.filters for layer in layers)
    if sliding is None:
        agreed([x.shape[-1], layers[0].weights.shape[2]])
        return *x.shape[:-1], filters
    batch, _, *image = x.shape_or(2 + len(sliding["kernel_shape"]))
    return batch, filters, *slide(image, sliding["kernel_shape"], **sliding).output


def _rows(x: Operand, *, sliding: Sliding) -> Rows:
    return [x.beside(-1)] if sliding is None else first_axis(x)


@op("IntegerLayer", domain=INTERNAL, prepared=True, taped=True, shape=_shape, rows=_rows)
def integer_layer(
    xp: Namespace, *, layers: Sequence[IntegerLayer], sliding: Sliding
) -> Callable[..., Array]:
    """Its inputs are the codes, their scale and their zero point.

    Several dense layers give their results side by side. They are joined only to be packed, so that
    the graph holds no copy of their weights.
    """
    run = xp.kernels.integer_layers.prepare(xp, joined(layers))
    dtype, filters = layers[0].dtype, sum(layer.filters for layer in layers)
    groups, _, channels, _ = layers[0].weights.shape

    def dense(x: Array, scale: Array, zero_point: Array) -> Array:
        if x.shape[-1:] != (channels,):
            raise InputError(f"cannot multiply shapes {list(x.shape)} and {[channels, filters]}")
        if not x.size:
            return xp.empty((*x.shape[:-1], filters), dtype)
        return run(x, _scalar(scale), _scalar(zero_point), None)

    @functools.lru_cache(64)
    def window_of(shape: Ints) -> Window:
        assert sliding
        kernel = sliding["kernel_shape"]
        x, w = (np.broadcast_to(np.int8(0), s) for s in (shape, (filters, channels, *kernel)))
        check_filters(x, w, None, groups, None)
        return slide(shape[2:], kernel, **sliding)

    def convolve(x: Array, scale: Array, zero_point: Array) -> Array:
        window, zero_point = window_of(x.shape), _scalar(zero_point)
        if not len(x) * window.positions:
            return xp.empty((len(x), filters, *window.output), dtype)
        if not x.size:
            window = _over_padding(window)
            x = xp.broadcast_to(zero_point, x.shape[:2] + window.image)
        return run(x, _scalar(scale), zero_point, window)

    return dense if sliding is None else convolve


def _scalar(parameter: Array) -> Array:
    return parameter.reshape(()) if parameter.ndim else parameter


def _over_padding(window: Window) -> Window:
    """The same window, with the padding counted as part of the image."""
    image = tuple(map(sum, zip(window.before, window.image, window.after, strict=True)))
    return replace(window, image=image, before=(0,) * len(image), after=(0,) * len(image))
