"""What only the GPU has: the driver, streams, memory, launches and cuBLAS."""
