"""Choose a file's features, and tell the user what was chosen for them."""

from __future__ import annotations

import warnings
from collections.abc import Sequence

from gpurt.printing import Note
from gpurt.tables.errors import listed
from gpurt.tables.files.job import Job
from gpurt.tables.inputs import Input
from gpurt.tables.matching import Header, find_all, goes_by_position, match

_MOST_LISTED = 200


def choose(inputs: Sequence[Input], header: Header, job: Job) -> dict[str, list[int]]:
    """The positions of each input's columns."""
    columns, kept = job.features or job.columns or None, find_all(job.keep, header.names)
    picks = match(inputs, header, columns, spare=kept, option="--columns")
    if goes_by_position(inputs, header, columns):
        ((name, places),) = picks.items()
        taken = listed((header.names[i] for i in places), _MOST_LISTED)
        warnings.warn(
            Note(f"input {name!r} takes these columns by position: {taken}"), stacklevel=1
        )
        if fed := [header.names[i] for i in kept if i in places]:
            doubt = "if that is no feature, one is missing; if it is, name them with --columns"
            warnings.warn(f"the kept {listed(fed)} is also fed to the model; {doubt}", stacklevel=1)
    return picks
