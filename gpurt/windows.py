"""The geometry of a sliding window, which convolution and pooling share, in any number of axes."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gpurt.errors import InputError, ModelError, UnsupportedError
from gpurt.symbols import Dim, Expr, maximum, minimum

Ints = tuple[int, ...]

MAX_PLANE = 2**31 - 1  # kernels address within one channel of one image in 32 bits
_AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


@dataclass(frozen=True)
class Window:
    """Along each axis, tap `k` of output `i` reads the image at `i*stride + k*dilation - before`.

    A transposed convolution uses the same relation, and writes the image instead.
    """

    image: Ints
    output: Ints
    kernel: Ints
    strides: Ints
    dilations: Ints
    before: Ints
    after: Ints

    def __post_init__(self) -> None:
        if Expr in map(type, self.image + self.output + self.kernel):
            return
        axes = zip(self.output, self.strides, self.kernel, self.dilations, strict=True)
        reach = [max(n, 1) * stride + k * dilation for n, stride, k, dilation in axes]
        padded = map(sum, zip(self.image, self.before, self.after, strict=True))
        if max(self.pixels, self.positions, self.taps, *reach, *padded) > MAX_PLANE:
            raise UnsupportedError(f"a padded image or a kernel has over {MAX_PLANE} elements")

    @property
    def pixels(self) -> int:
        return math.prod(self.image)

    @property
    def positions(self) -> int:
        return math.prod(self.output)

    @property
    def taps(self) -> int:
        return math.prod(self.kernel)

    @property
    def is_pointwise(self) -> bool:
        """Whether every output reads the one pixel at its own place."""
        unmoved = self.image == self.output and not any(self.before)
        return unmoved and self.taps == 1 and max(self.strides) == 1


def slide(
    image: Any,
    kernel: Any,
    /,
    *,
    strides: Ints | None = None,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    **_: Any,
) -> Window:
    """The window that ONNX's attributes describe. Lengths may be expressions."""
    strides, dilations, pads = _checked(len(image), kernel, strides, dilations, pads, auto_pad)
    axes = []
    for axis, (length, stride) in enumerate(zip(image, strides, strict=True)):
        span, (before, after) = (kernel[axis] - 1) * dilations[axis] + 1, pads[axis :: len(image)]
        room = before + length + after - span
        count = (room + (stride - 1) * bool(ceil_mode)) // stride + 1
        if auto_pad.startswith("SAME"):
            count = (length + stride - 1) // stride
            before, after = _split((count - 1) * stride + span - length, auto_pad)
        elif ceil_mode:  # less one, if the last window would start past the image
            count = maximum(count - 1, minimum(count, (before + length + stride - 1) // stride))
        if isinstance(count, int) and (count < 0 or (count == 0 and length)):
            raise InputError(
                f"the kernel spans {span} along spatial axis {axis}, "
                f"but the padded input has only {before + length + after}"
            )
        axes.append((count, before, after))
    output, befores, afters = zip(*axes, strict=True)
    return Window(tuple(image), output, tuple(kernel), strides, dilations, befores, afters)


def slide_transposed(source: Any, kernel: Any, attributes: Mapping[str, Any]) -> Window:
    """The window whose outputs have the shape `source`, and whose image is to be made from them."""
    rank, get, auto_pad = len(source), attributes.get, attributes.get("auto_pad", "NOTSET")
    given = get("strides"), get("dilations"), get("pads")
    strides, dilations, pads = _checked(rank, kernel, *given, auto_pad)
    extra = _per_axis("output_padding", get("output_padding"), rank, least=0)
    if wanted := get("output_shape"):  # some exporters include the batch and the channels
        spatial = wanted[2:] if len(wanted) == rank + 2 else wanted
        wanted = _per_axis("output_shape", spatial, rank, least=0)
    axes = []
    for axis, (count, stride) in enumerate(zip(source, strides, strict=True)):
        full = (count - 1) * stride + (kernel[axis] - 1) * dilations[axis] + 1 + extra[axis]
        if wanted or auto_pad.startswith("SAME"):
            length = wanted[axis] if wanted else count * stride
            before, after = _split(full - length, auto_pad)
        else:
            before, after = pads[axis::rank]
            length = full - before - after
        if isinstance(length, int) and length < 0:
            raise InputError(f"the pads remove more than the {full} outputs of spatial axis {axis}")
        axes.append((length, before, after))
    image, befores, afters = zip(*axes, strict=True)
    return Window(image, tuple(source), tuple(kernel), strides, dilations, befores, afters)


def _split(padding: Dim, auto_pad: str) -> tuple[Any, Any]:
    small, large = maximum(padding, 0) // 2, (maximum(padding, 0) + 1) // 2
    return (small, large) if auto_pad == "SAME_UPPER" else (large, small)


def _checked(
    rank: int, kernel: Sequence[Dim], strides: Any, dilations: Any, pads: Any, auto_pad: str
) -> tuple[Ints, Ints, Ints]:
    if auto_pad and auto_pad not in _AUTO_PADS:
        raise ModelError(f"auto_pad is '{auto_pad}', expected one of {list(_AUTO_PADS)}")
    if rank < 1 or len(kernel) != rank:
        raise InputError(
            f"the input has {rank} axes after batch and channels, "
            f"expected one for each of the kernel's {list(kernel)}, and at least one"
        )
    _per_axis("kernel_shape", [n if isinstance(n, int) else 1 for n in kernel], rank, least=1)
    return (
        _per_axis("strides", strides, rank, least=1),
        _per_axis("dilations", dilations, rank, least=1),
        _per_axis("pads", None if auto_pad == "VALID" else pads, 2 * rank, least=0),
    )


def _per_axis(name: str, values: Sequence[int] | None, count: int, least: int) -> Ints:
    if not values:
        return (least,) * count
    if len(values) != count or min(values) < least:
        raise ModelError(f"{name} is {list(values)}, expected {count} values of at least {least}")
    return tuple(values)
