"""Look inside a model: plans, timings, and differences between devices."""
