"""Dense layers and convolutions of 8-bit integers on the CPU."""

from gpurt.devices.plain_integer_layers import prepare

__all__ = ["prepare"]
