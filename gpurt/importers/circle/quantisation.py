"""Between a quantised tensor's integers and the real numbers that operators compute on."""

from __future__ import annotations

import numpy as np

from gpurt.importers.circle.emitter import Emitter
from gpurt.importers.circle.network import Quantisation
from gpurt.importers.circle.values import Value


def dequantise(g: Emitter, x: Value, quantisation: Quantisation) -> Value:
    if not x.is_constant:
        return _convert(g, "DequantizeLinear", x, quantisation)
    shape = [-1 if axis == quantisation.axis else 1 for axis in range(x.rank)]
    real = x.array.astype(np.float32)
    real -= quantisation.zero_point.reshape(shape)
    with np.errstate(over="ignore"):
        real *= quantisation.scale.reshape(shape)
    return Value.constant(real)


def dequantise_later(g: Emitter, weights: Value, quantisation: Quantisation) -> Value:
    """Leave it to a node, so that a layer can multiply by the integers themselves."""
    return _convert(g, "DequantizeLinear", weights, quantisation)


def quantise(g: Emitter, x: Value, quantisation: Quantisation) -> Value:
    return _convert(g, "QuantizeLinear", g.cast(x, np.float32), quantisation)


def rounded(g: Emitter, x: Value, quantisation: Quantisation) -> Value:
    """The real numbers that are left once `x` has been stored on this scale."""
    return dequantise(g, quantise(g, x, quantisation), quantisation)


def _convert(g: Emitter, op_type: str, x: Value, quantisation: Quantisation) -> Value:
    axis = 1 if quantisation.axis is None else x.layout[quantisation.axis]  # one scale ignores it
    result = g.op(op_type, x.stored(), quantisation.scale, quantisation.zero_point, axis=axis)
    return result.transposed(x.layout)


def of_bias(inputs: Quantisation, weights: Quantisation) -> Quantisation:
    """A layer adds its bias to a sum of integer products, so the bias has their scale."""
    scale = np.asarray(inputs.scale * weights.scale)
    return Quantisation(scale, np.zeros(scale.shape, np.int32), 0 if scale.ndim else None)
