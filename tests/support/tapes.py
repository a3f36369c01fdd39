"""Record a CPU kernel's calls, and replay them on other elements."""

import numpy as np

from gpurt.devices.cpu.support import tape


def replayed(function, *arrays):
    """`function(*arrays)`, from a recording that was made while they held zeros."""
    blocks, calls, saved = [], [], [x.copy() for x in arrays]

    def allocate(size):
        blocks.append(np.empty(size, np.uint8))
        return blocks[-1]

    for x in arrays:
        x[...] = 0
    result = tape.onto(tape.Tape(allocate, calls), function, *arrays)
    for x, elements in zip(arrays, saved, strict=True):
        x[...] = elements
    for block in blocks:
        block[:] = 0xFF
    for call, arguments in calls:
        call(*arguments)
    return result


def channels_last(x):
    return np.moveaxis(np.ascontiguousarray(np.moveaxis(x, 1, -1)), -1, 1)


def is_channels_last(x):
    return np.moveaxis(x, 1, -1).flags.c_contiguous
