"""Answer for a Dask DataFrame with a Dask array, each worker scoring on its own device."""

from __future__ import annotations

from typing import Any

from gpurt.estimators.scoring import NativeModel
from gpurt.tables import cluster


def answer_lazily(model: NativeModel, method: str, frame: Any) -> Any:
    empty, parcel = model.answer(method, frame._meta), cluster.in_graph(NativeModel, model.request)

    def lazy(meta: Any, part: int | None) -> Any:
        return frame.map_partitions(_answer, parcel, method, part, meta=meta)

    if isinstance(empty, list):
        return [lazy(meta, part) for part, meta in enumerate(empty)]
    return lazy(empty, None)


def _answer(partition: Any, parcel: cluster.Parcel, method: str, part: int | None) -> Any:
    answer = parcel.open().answer(method, partition)
    return answer if part is None else answer[part]
