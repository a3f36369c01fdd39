"""What only the CPU has: Numba, its loops' shared parts, and BLAS."""
