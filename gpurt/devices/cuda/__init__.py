"""The GPU: CuPy, and the kernels in `kernels_cuda/`. Importing this package needs neither."""
