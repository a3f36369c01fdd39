"""Dense layers and convolutions, of float32 and of bytes, through one tile of registers."""
