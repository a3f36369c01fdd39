"""Dense layers and convolutions of 8-bit integers on the GPU."""

from gpurt.devices.plain_integer_layers import prepare

__all__ = ["prepare"]
