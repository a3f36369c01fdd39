"""A translation for each operator, a family to a file."""

from gpurt.importers.circle.operators import (  # noqa: F401
    activations,
    arithmetic,
    blocks,
    convolution,
    dense,
    indexing,
    normalisation,
    padding,
    recurrent,
    reductions,
    resizing,
    shapes,
    slicing,
    svdf,
)
from gpurt.importers.circle.registry import TRANSLATIONS

__all__ = ["TRANSLATIONS"]
