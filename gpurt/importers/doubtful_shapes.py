"""Forget the lengths that ONNX's inference can get wrong, since passes rely on those it states."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from gpurt.types import TensorType, Type


def without_doubtful_lengths(
    op_type: str,
    attributes: Mapping[str, Any],
    values: Sequence[np.ndarray | None],
    type_: Type | None,
) -> Type | None:
    """An output's type, given the node's attributes and those of its inputs that are constant."""
    if not isinstance(type_, TensorType) or not type_.shape:
        return type_
    doubtful = _doubtful_axes(op_type, attributes, values, len(type_.shape))
    shape = (None if axis in doubtful else length for axis, length in enumerate(type_.shape))
    return TensorType(type_.dtype, tuple(shape))


@np.errstate(invalid="ignore")
def _doubtful_axes(
    op_type: str, attributes: Mapping[str, Any], values: Sequence[np.ndarray | None], rank: int
) -> Collection[int]:
    match op_type:
        case "MaxPool" | "AveragePool" | "LpPool" if attributes.get("ceil_mode"):
            return range(2, rank)  # before opset 22 it counts windows that start past the image
        case "ConvTranspose" if attributes["auto_pad"].startswith("SAME"):
            return range(2, rank)  # it adds `output_padding`, and any overhang of the stride
        case "Resize" | "Upsample":
            axes = [axis % rank for axis in attributes.get("axes") or range(rank)]
            if attributes.get("keep_aspect_ratio_policy", "stretch") != "stretch":
                return axes
            # It rounds products differently: by its count, 10 times the float32 0.7 is 6.
            given = values[2:3] or values[1:]
            scales = attributes.get("scales", given[0] if given else None)
            inexact = np.ravel(() if scales is None else scales) % (1 / 256) != 0
            return [axis for axis, doubt in zip(axes, inexact, strict=False) if doubt]
    return ()
