"""Choose between the CPU's plain and compiled kernels."""

import math
from unittest import mock

from gpurt.devices import switch


def plain_kernels():
    """Within this, a session that has not yet switched to the compiled kernels never does."""
    return mock.patch.multiple(switch, LARGE=math.inf, FEW=math.inf)
