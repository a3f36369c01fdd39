"""The geometry of a sliding window, which convolution and pooling share, in any number of axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from gpurt.errors import InputError, ModelError, UnsupportedError
from gpurt.symbols import Dim, maximum, minimum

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
    image: Sequence[int],
    kernel_shape: Sequence[int],
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
) -> Window:
    """The window that ONNX's attributes describe over an image of this spatial shape."""
    kernel, strides, dilations, pads = _checked(
        len(image), kernel_shape, strides, dilations, pads, auto_pad
    )
    axes = []
    for axis, (length, stride) in enumerate(zip(image, strides, strict=True)):
        span = (kernel[axis] - 1) * dilations[axis] + 1
        before, after = pads[axis :: len(image)]
        count = _count(length, span, stride, before, after, auto_pad, ceil_mode)
        if auto_pad.startswith("SAME"):
            before, after = _split((count - 1) * stride + span - length, auto_pad)
        if count < 0 or (count == 0 and length):
            raise InputError(
                f"the kernel spans {span} along spatial axis {axis}, "
                f"but the padded input has only {before + length + after}"
            )
        axes.append((count, before, after))
    output, befores, afters = zip(*axes, strict=True)
    return Window(tuple(image), output, kernel, strides, dilations, befores, afters)


def _count(
    length: Any, span: Any, stride: int, before: int, after: int, auto_pad: str, ceil_mode: int
) -> Any:
    if auto_pad.startswith("SAME"):
        return (length + stride - 1) // stride
    room = before + length + after - span
    if not ceil_mode:
        return room // stride + 1
    count = (room + stride - 1) // stride + 1  # less one, if the last would start past the image
    return maximum(count - 1, minimum(count, (before + length + stride - 1) // stride))


def slid_lengths(image: Sequence[Dim], kernel: Sequence[Dim], settings: Any) -> tuple[Dim, ...]:
    """The `output` of `slide`, for lengths that may be expressions. `settings` are its keywords."""
    mode, ceil_mode, rank = (
        settings.get("auto_pad", "NOTSET"),
        settings.get("ceil_mode"),
        len(image),
    )
    given = map(settings.get, ("strides", "dilations", "pads"))
    _, strides, dilations, pads = _checked(rank, [1] * len(kernel), *given, mode)  # type: ignore[call-arg]
    return tuple(
        _count(n, (k - 1) * dilations[i] + 1, strides[i], pads[i], pads[rank + i], mode, ceil_mode)
        for i, (n, k) in enumerate(zip(image, kernel, strict=True))
    )


def spread_lengths(source: Sequence[Dim], kernel: Sequence[Dim], settings: Any) -> tuple[Dim, ...]:
    """Likewise the `image` of `slide_transposed`."""
    mode, rank = settings.get("auto_pad", "NOTSET"), len(source)
    given = map(settings.get, ("strides", "dilations", "pads"))
    _, strides, dilations, pads = _checked(rank, [1] * len(kernel), *given, mode)  # type: ignore[call-arg]
    extra = _per_axis("output_padding", settings.get("output_padding"), rank, least=0)
    if wanted := settings.get("output_shape"):  # some exporters include the batch and the channels
        return _per_axis("output_shape", wanted[2:] if len(wanted) == rank + 2 else wanted, rank, 0)
    if mode.startswith("SAME"):
        return tuple(n * stride for n, stride in zip(source, strides, strict=True))
    return tuple(
        (n - 1) * strides[i] + (k - 1) * dilations[i] + 1 + extra[i] - sum(pads[i::rank])
        for i, (n, k) in enumerate(zip(source, kernel, strict=True))
    )


def slide_transposed(
    source: Sequence[int],
    kernel_shape: Sequence[int],
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    auto_pad: str = "NOTSET",
    output_padding: Sequence[int] | None = None,
    output_shape: Sequence[int] | None = None,
) -> Window:
    """The window whose outputs have the shape `source`, and whose image is to be made from them."""
    rank = len(source)
    kernel, strides, dilations, pads = _checked(
        rank, kernel_shape, strides, dilations, pads, auto_pad
    )
    extra = _per_axis("output_padding", output_padding, rank, least=0)
    if output_shape:  # some exporters include the batch and the channels
        spatial = output_shape[2:] if len(output_shape) == rank + 2 else output_shape
        output_shape = _per_axis("output_shape", spatial, rank, least=0)
    axes = []
    for axis, (count, stride) in enumerate(zip(source, strides, strict=True)):
        full = (count - 1) * stride + (kernel[axis] - 1) * dilations[axis] + 1 + extra[axis]
        if output_shape or auto_pad.startswith("SAME"):
            length = output_shape[axis] if output_shape else count * stride
            before, after = _split(full - length, auto_pad)
        else:
            before, after = pads[axis::rank]
            length = full - before - after
        if length < 0:
            raise InputError(f"the pads remove more than the {full} outputs of spatial axis {axis}")
        axes.append((length, before, after))
    image, befores, afters = zip(*axes, strict=True)
    return Window(image, tuple(source), kernel, strides, dilations, befores, afters)


def _split(padding: int, auto_pad: str) -> tuple[int, int]:
    small, large = max(padding, 0) // 2, (max(padding, 0) + 1) // 2
    return (small, large) if auto_pad == "SAME_UPPER" else (large, small)


def _checked(
    rank: int,
    kernel: Sequence[int],
    strides: Sequence[int] | None,
    dilations: Sequence[int] | None,
    pads: Sequence[int] | None,
    auto_pad: str,
) -> tuple[Ints, Ints, Ints, Ints]:
    if auto_pad and auto_pad not in _AUTO_PADS:
        raise ModelError(f"auto_pad is '{auto_pad}', expected one of {list(_AUTO_PADS)}")
    if rank < 1 or len(kernel) != rank:
        raise InputError(
            f"the input has {rank} axes after batch and channels, "
            f"expected one for each of the kernel's {list(kernel)}, and at least one"
        )
    return (
        _per_axis("kernel_shape", kernel, rank, least=1),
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
