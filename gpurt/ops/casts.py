"""Cast, CastLike and BitCast."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np

from gpurt import dtypes
from gpurt.devices import Array, Namespace
from gpurt.devices import formula as f
from gpurt.devices.formula import Term
from gpurt.errors import InputError, ModelError
from gpurt.graph import Node
from gpurt.ops.builder import Builder
from gpurt.ops.facts import POINTWISE
from gpurt.ops.narrow import converted
from gpurt.ops.registry import op
from gpurt.ops.rules import RuleOperator, elementwise
from gpurt.symbols import Dim
from gpurt.types import TensorType


@dataclass(frozen=True)
class _Cast(RuleOperator):
    """A rule between numbers, with strings parsed before it or written in its place."""

    def trace(self, inputs: Any, *, in_types: Any, out_types: Any, **attributes: Any) -> Term:
        return self.rule(*inputs, **attributes)  # which rounds by itself

    def __call__(self, xp: Namespace, **keywords: Any) -> Callable[..., Array]:
        source, target = keywords["in_types"][0].dtype, _target(keywords["to"])
        if dtypes.STRING not in (source, target) or source == target:
            return super().__call__(xp, **keywords)
        if target == dtypes.STRING:
            return _write_numbers
        whole = dtypes.storage(target).kind in "iu"
        parsed = TensorType(np.dtype(np.uint64) if whole else dtypes.FLOAT64)
        finish = super().__call__(xp, **keywords | {"in_types": [parsed]})
        read, dtype = _read_integer if whole else _read_float, parsed.dtype
        return lambda x: finish(np.fromiter(map(read, x.flat), dtype, x.size).reshape(x.shape))


def _target(to: int | str) -> np.dtype:
    dtype = dtypes.from_onnx(to)
    if dtype.kind == "c":
        raise ModelError(f"cannot cast to {dtypes.name(dtype)}")
    return dtype


def _same_number(x: Dim, *, to: int | str) -> Dim | None:
    return None if _target(to) == dtypes.BOOL else x


@elementwise("Cast", since=24, kind=_Cast, values=_same_number)
def cast(x: Term, *, to: int | str, saturate: int = 1, round_mode: str = "up") -> Term:
    return converted(x, _target(to), bool(saturate), round_mode)


@elementwise("Cast", kind=_Cast, values=_same_number)
def cast_before_24(x: Term, *, to: int | str, saturate: int = 1) -> Term:
    if _target(to).name.endswith("fnuz") and x.is_float:
        x = x.astype(np.result_type(x.dtype, np.float32))
        x = f.where(f.equal(abs(x), np.inf), np.nan, x)  # even when saturating
    return cast(x, to=to, saturate=saturate)


def _cast_like(
    version: int, builder: Builder, x: str, like: str, *, saturate: int = 1, round_mode: str = "up"
) -> str:
    """It becomes a Cast, so that nothing waits for a tensor whose type is all that matters."""
    source, dtype = builder.tensor(x), builder.tensor(like).dtype
    if source.dtype.kind == "c":
        raise ModelError(f"cannot cast from {dtypes.name(source.dtype)}")
    attributes: dict[str, Any] = {"to": dtypes.to_onnx(dtype), "saturate": saturate}
    if version >= 24:
        attributes["round_mode"] = round_mode
    return builder.like(Node("Cast", (), (), attributes, "", version), [x], [dtype])[0]


op("CastLike", since=15, lowering=True)(partial(_cast_like, 19))
op("CastLike", since=24, lowering=True)(partial(_cast_like, 24))


def _read_float(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise InputError(f"expected a number, got {text!r}") from None


def _read_integer(text: str) -> int:
    """The low 64 bits. Only a string with a fraction or an exponent goes by way of a float."""
    try:
        return int(text) % 2**64
    except ValueError:
        if not np.isfinite(value := _read_float(text)):
            raise InputError(f"expected a finite number, got {text!r}") from None
        return int(value) % 2**64


_SPELLINGS = {"nan": "NaN", "inf": "INF", "-inf": "-INF"}


def _write_numbers(x: np.ndarray) -> np.ndarray:
    """As onnxruntime writes them: floats with eight significant digits, and bools as 1 and 0."""
    texts = list(map(("%.8g" if x.dtype.kind == "f" else "%d").__mod__, x.ravel().tolist()))
    return np.fromiter(map(_SPELLINGS.get, texts, texts), object, x.size).reshape(x.shape)


@op("BitCast", prepared=True, exact=True, **POINTWISE)
def bit_cast(xp: Namespace, *, to: int, in_types: Any) -> Callable[[Array], Array]:
    source, target = in_types[0].dtype, dtypes.from_onnx(to)
    if (width := dtypes.bits(source)) != dtypes.bits(target):
        raise ModelError(f"expected a type of {width} bits, got {dtypes.name(target)}")
    if not dtypes.is_narrow(source) and not dtypes.is_narrow(target) and target != dtypes.BOOL:
        return lambda x: x.view(target)
    codes = np.arange(2**width, dtype=f"u{target.itemsize}")
    values = codes != 0 if target == dtypes.BOOL else dtypes.widen(codes.view(target))
    return lambda x: xp.upload(values)[f.evaluate(xp, _encoded, x, dtype=source)]


def _encoded(x: Term, dtype: np.dtype) -> Term:
    """The bits that stand for each value in `dtype`, as a non-negative int32."""
    width = dtypes.bits(dtype)
    if x.dtype != dtypes.FLOAT32:
        return x.view(f"u{x.dtype.itemsize}").astype(np.int32) & (2**width - 1)
    limits, bits = ml_dtypes.finfo(dtype), x.view(np.int32)
    if limits.nexp == 8:  # float32's own exponent, so the code is a run of float32's bits
        return f.call("right_shift", bits, 23 - limits.nmant) & (2**width - 1)
    # Scaled until the type's subnormals are float32's, the same holds for the magnitude.
    scaled = abs(x) * (2.0**-126 / float(limits.smallest_normal))
    code = f.call("right_shift", scaled.view(np.int32), 23 - limits.nmant)
    nan, infinity = np.array([np.nan, np.inf], dtype).view(np.uint8)
    code = f.where(f.equal(x, x), f.where(f.equal(scaled, np.inf), infinity, code), nan)
    return f.where(bits < 0, code | 2 ** (width - 1), code)
