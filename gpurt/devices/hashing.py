"""Hash strings on the host, as CatBoost does."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from gpurt.devices.plain import city_hash
from gpurt.devices.switch import Switch
from gpurt.ml.vocabulary import Strings

_WORK = 5000  # for each string

Loop = Callable[[Any, Any, Any], None]


def hash_strings(strings: Strings) -> np.ndarray:
    """One int32 for each."""

    def by(loop: Loop) -> np.ndarray:
        out = np.empty(len(strings.offsets) - 1, np.uint32)
        loop(*strings, out)
        return out.view(np.int32)

    return _switch.run(by, _WORK * len(strings.offsets))


@np.errstate(over="ignore")
def _interpreted(offsets: Any, data: Any, out: Any) -> None:
    city_hash.hash_all(offsets, memoryview(data), out)


def _compiled() -> Loop:
    from gpurt.devices.cpu.support.city_hash import hash_all

    return hash_all


_switch = Switch[Loop](_interpreted, _compiled)
