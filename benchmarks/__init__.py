"""gpurt beside the runtimes that it would replace. Run `python -m benchmarks --help`."""
