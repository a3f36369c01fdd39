"""The load-time forms of tabular models, which the kernels of both devices read."""
