"""FunctionTransformer, if it changes nothing or wraps one of numpy's plain functions."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpurt import dtypes
from gpurt.errors import UnsupportedError
from gpurt.importers.native.snapshot import Fitted
from gpurt.importers.native.table import Table
from gpurt.importers.sklearn.registry import transformer
from gpurt.importers.sklearn.transformers import common

_GROWTH = np.log, np.log1p, np.log2, np.log10, np.exp, np.expm1, np.exp2, np.sqrt, np.cbrt
_ANGLES = np.sin, np.cos, np.tan, np.arctan, np.sinh, np.tanh, np.arcsinh, np.deg2rad, np.rad2deg
_EXACT = np.absolute, np.fabs, np.negative, np.sign, np.floor, np.ceil, np.rint, np.trunc
UFUNCS: dict[str, np.ufunc] = {f.__name__: f for f in (*_GROWTH, *_ANGLES, *_EXACT, np.square)}


def _keep(wrapper: Any) -> dict[str, Any]:
    function = wrapper.func
    name = None if function is None else getattr(function, "__name__", type(function).__name__)
    if name is not None and (function is not UFUNCS.get(name) or wrapper.kw_args):
        known = f"it takes only numpy's {', '.join(sorted(UFUNCS))}, without kw_args"
        raise UnsupportedError(f"a FunctionTransformer of {name} is not supported: {known}")
    return {"function": name, "validate": wrapper.validate}


@transformer("FunctionTransformer", keep=_keep)
def function(fitted: Fitted, table: Table) -> Table:
    if fitted.validate:
        held = common.stacked(table).held
        table = common.typed(common.checked(fitted, table, allow_nan=False), held)
    if fitted.function is None:
        return table
    if fitted.function not in UFUNCS:
        raise UnsupportedError(f"a FunctionTransformer of {fitted.function} is not supported")
    common.require_dense(fitted, table)
    held, columns = table.held, list(table.columns)
    if any(own.itemsize < 4 for own in held):
        reason = "numpy computes it in less precision; convert them to floats"
        raise UnsupportedError(f"{fitted.function} of booleans or short integers: {reason}")
    for is_single in True, False:  # a frame's columns each keep their own precision
        if chosen := [i for i, own in enumerate(held) if (own == dtypes.FLOAT32) == is_single]:
            made = common.elementwise(table.take(chosen), "Ufunc", function=UFUNCS[fitted.function])
            for i, column in zip(chosen, made.columns, strict=True):
                columns[i] = column
    return Table(table.inputs, tuple(columns), sparse=False)
