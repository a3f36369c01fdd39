"""The error function of many doubles, which numpy lacks."""

import math

import numpy as np

from gpurt.devices.cpu.support.jit import jit


@jit
def in_place(x: np.ndarray) -> None:
    for i in range(x.size):
        x[i] = math.erf(x[i])
