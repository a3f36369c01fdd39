"""The CPU's kernels in numpy alone, which answer small batches while Numba compiles.

Each reads as the definition of its kernel. Those of tabular models give the same bits as the
compiled ones, and the others agree within rounding. A kernel that has no file here is the CPU's.
"""

from __future__ import annotations

from gpurt.devices.cpu import CpuNamespace
from gpurt.devices.protocols import Kernels


class PlainNamespace(CpuNamespace):
    kernels = Kernels(__name__, otherwise=CpuNamespace.kernels)
