"""Score tables: in memory, in files and on a cluster. In between, everything is Arrow."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

from gpurt.tables import frames
from gpurt.tables.errors import CellError
from gpurt.tables.matching import Columns, match

if TYPE_CHECKING:
    from gpurt.session import InferenceSession


def predict(session: InferenceSession, table: Any, columns: Columns) -> Any:
    """The model's results for each row of `table`, in a table of the same kind."""
    dask = sys.modules.get("dask.dataframe")
    if dask and isinstance(table, dask.DataFrame):
        from gpurt.tables import cluster

        return cluster.predict_lazily(session, table, columns)

    frame, scorer = frames.open_frame(table), session._scorer
    picks = match(scorer.inputs, frame, columns)
    given = {name: [(frame.names[i], frame.column(i)) for i in at] for name, at in picks.items()}
    try:
        return frame.like(scorer.score(given))
    except CellError as error:
        raise error.at(frame.place(error.row)) from None
