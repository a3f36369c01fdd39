"""The `gpurt` command."""
