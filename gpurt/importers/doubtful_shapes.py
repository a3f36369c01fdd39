"""Forget the lengths that ONNX's inference can get wrong, since passes rely on those it states."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from gpurt.types import TensorType, Type

_SLIDING = {
    "AveragePool",
    "Conv",
    "ConvInteger",
    "ConvTranspose",
    "LpPool",
    "MaxPool",
    "QLinearConv",
}


def without_doubtful_lengths(
    op_type: str,
    version: int,
    attributes: Mapping[str, Any],
    inputs: Sequence[Type | None],
    values: Sequence[np.ndarray | None],
    type_: Type | None,
) -> Type | None:
    """An output's type, given the node's attributes, input types and constant inputs."""
    if not isinstance(type_, TensorType) or type_.shape is None:
        return type_
    tensors = [x for x in inputs if isinstance(x, TensorType)]
    rank = len(type_.shape)
    if _is_rank_doubtful(op_type, version, attributes, tensors, rank):
        return TensorType(type_.dtype)
    doubtful = _doubtful_axes(op_type, attributes, tensors, values, rank)
    shape = (None if axis in doubtful else length for axis, length in enumerate(type_.shape))
    return TensorType(type_.dtype, tuple(shape))


def _is_rank_doubtful(
    op_type: str,
    version: int,
    attributes: Mapping[str, Any],
    inputs: Sequence[TensorType],
    rank: int,
) -> bool:
    match op_type:
        case "Adagrad" | "Adam" | "Momentum":  # it overlooks broadcasting
            return True
        case "Max" | "Min" | "Mean" | "Sum" if version < 8:  # likewise
            return len({x.shape for x in inputs}) > 1 or inputs[0].size is None
        case "Attention":
            return rank < 3 or any(x.shape is None for x in inputs)
        case "ConvTranspose":  # it gives up midway at an `output_shape` smaller than the input
            return rank != len(inputs[0].shape or ())
        case "Squeeze":  # to onnxruntime, an empty list of axes means all of them
            return attributes.get("axes") == () or any(not x.size for x in inputs[1:])
    return False


@np.errstate(invalid="ignore")
def _doubtful_axes(
    op_type: str,
    attributes: Mapping[str, Any],
    inputs: Sequence[TensorType],
    values: Sequence[np.ndarray | None],
    rank: int,
) -> Collection[int]:
    match op_type:
        case "Attention" if any(x.size is None for x in inputs):
            return range(2, rank)  # its sums and products take an unknown length for 0
        case "Split" if rank and attributes.get("num_outputs"):
            axis, count = attributes["axis"] % rank, attributes["num_outputs"]
            length = (inputs[0].shape or [None] * rank)[axis]
            if isinstance(length, int) and length < (count - 1) * -(-length // count):
                return [axis]  # it takes every part but the last to be full
        case "MaxPool" | "AveragePool" | "LpPool" if attributes.get("ceil_mode"):
            return range(2, rank)  # before opset 22 it counts windows that start past the image
        case _ if op_type in _SLIDING and _is_window_doubtful(attributes, inputs[0]):
            return range(2, rank)
        case "ConvTranspose" if attributes["auto_pad"].startswith("SAME"):
            return range(2, rank)  # it adds `output_padding`, and any overhang of the stride
        case "Resize" | "Upsample" if rank:
            axes = [axis % rank for axis in attributes.get("axes") or range(rank)]
            if attributes.get("keep_aspect_ratio_policy", "stretch") != "stretch":
                return axes
            # It rounds products differently: by its count, 10 times the float32 0.7 is 6.
            given = values[2:3] or values[1:]
            scales = attributes.get("scales", given[0] if given else None)
            inexact = np.ravel(() if scales is None else scales) % (1 / 256) != 0
            return [axis for axis, doubt in zip(axes, inexact, strict=False) if doubt]
    return ()


def _is_window_doubtful(attributes: Mapping[str, Any], image: TensorType) -> bool:
    """It lets `pads` override `auto_pad`, and finds one window in an empty image."""
    padded_twice = attributes.get("pads") and attributes["auto_pad"] != "NOTSET"
    return bool(padded_twice) or 0 in (image.shape or ())[2:]
