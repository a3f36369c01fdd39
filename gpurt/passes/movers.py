"""The operators that only move elements about, whatever those elements are."""

from __future__ import annotations

_FIRST = ["Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Tile", "Expand", "Slice"]
_FIRST += ["Split", "Gather", "GatherElements", "GatherND", "ArrayFeatureExtractor"]

# Which of each one's inputs hold the elements.
MOVED_INPUTS = dict.fromkeys(_FIRST, slice(1))
MOVED_INPUTS |= {"Concat": slice(None), "Where": slice(1, 3), "OneHot": slice(2, 3)}
