"""Check the inputs of a lowering for which ONNX has no schema."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from gpurt import dtypes
from gpurt.errors import ModelError, UnsupportedError
from gpurt.ops.builder import Builder
from gpurt.types import TensorType

MICROSOFT = "com.microsoft"

Dtypes = Sequence[np.dtype]

# All of a node's real inputs have the same one of these.
REAL: Dtypes = (dtypes.FLOAT32, dtypes.FLOAT16, dtypes.FLOAT64)
INDEX: Dtypes = (dtypes.INT32, dtypes.INT64)
BYTE: Dtypes = (np.dtype(np.uint8), np.dtype(np.int8))


class Formal(NamedTuple):
    dtypes: Dtypes
    ranks: Collection[int]  # none stands for any
    is_optional: bool


def required(allowed: Dtypes, *ranks: int) -> Formal:
    return Formal(allowed, ranks, is_optional=False)


def optional(allowed: Dtypes, *ranks: int) -> Formal:
    return Formal(allowed, ranks, is_optional=True)


UNSUPPORTED = optional(())


def checked(builder: Builder, inputs: Sequence[str], /, **formals: Formal) -> list[str]:
    """A value for each formal input, with "" for those that are omitted."""
    if len(inputs) > len(formals):
        raise UnsupportedError(f"it has {len(inputs)} inputs, expected at most {len(formals)}")
    values, real = [*inputs, *[""] * (len(formals) - len(inputs))], list(REAL)
    for value, (name, formal) in zip(values, formals.items(), strict=True):
        if not value and not formal.is_optional:
            raise ModelError(f"its input {name} is required")
        if value and formal.dtypes is REAL:
            _check(builder, value, name, formal._replace(dtypes=real))
            real = [builder.tensor(value).dtype]
        elif value:
            _check(builder, value, name, formal)
    return values


def _check(builder: Builder, value: str, name: str, formal: Formal) -> None:
    type_ = builder.graph.types[value]
    if formal is UNSUPPORTED:
        raise UnsupportedError(f"its input {name} is not supported")
    if not isinstance(type_, TensorType) or type_.dtype not in formal.dtypes:
        narrow = isinstance(type_, TensorType) and dtypes.is_narrow(type_.dtype)
        expected = f"a tensor of {' or '.join(dtype.name for dtype in formal.dtypes)}"
        raise (UnsupportedError if narrow else ModelError)(
            f"{name} is {type_}, expected {expected}"
        )
    if formal.ranks and type_.rank not in (None, *formal.ranks):
        ranks = " or ".join(map(str, formal.ranks))
        raise ModelError(f"{name} has rank {type_.rank}, expected {ranks}")


def check_together(**values: str) -> None:
    if any(values.values()) and not all(values.values()):
        raise ModelError(f"expected all of {', '.join(values)}, or none of them")


def check_positive(**counts: int) -> None:
    for name, count in counts.items():
        if not 0 < count < 2**31:
            raise ModelError(f"{name} is {count}, expected a positive count")


def refuse(**attributes: object) -> None:
    """Each of these attributes, if it is set, asks for something that is not implemented."""
    for name, value in attributes.items():
        if value:
            raise UnsupportedError(f"its attribute {name} is not supported")
