"""`plain/city_hash.py`, compiled as it stands."""

from __future__ import annotations

import inspect
from typing import Any

from numba import types
from numba.extending import overload, register_jitable

from gpurt.devices.cpu.support.jit import jit
from gpurt.devices.cpu.support.llvm import intrinsic, load
from gpurt.devices.plain import city_hash


@intrinsic(lambda data, at: types.uint64(data, types.int64))
def _load_word(builder: Any, data: Any, at: Any) -> Any:
    return builder.bitcast(load(builder, data, at, 8), at.type)


for name, function in inspect.getmembers(city_hash, inspect.isfunction):
    if name == "_word":
        overload(function)(lambda data, at: lambda data, at: _load_word(data, at))
    else:
        register_jitable(function)

hash_all = jit(city_hash.hash_all)
