"""Dense layers and convolutions of 8-bit integers on the CPU."""

from gpurt.devices import Namespace, plain_integer_layers
from gpurt.devices.cpu import depthwise
from gpurt.devices.integers import IntegerLayer, Run


def prepare(xp: Namespace, layer: IntegerLayer) -> Run:
    groups, _, channels, _ = layer.weights.shape
    if groups > 1 and channels == 1:
        return depthwise.prepare_integers(xp, layer)
    return plain_integer_layers.prepare(xp, layer)
