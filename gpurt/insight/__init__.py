"""Look inside a model and a machine: plans, timings, differences between devices, the install."""
