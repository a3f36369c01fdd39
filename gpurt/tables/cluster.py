"""Score on Dask's workers, each on its own device."""

from __future__ import annotations

import collections
import hashlib
import itertools
import logging
import pickle
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from gpurt import forks
from gpurt.engine import Request
from gpurt.errors import DeviceError, InputError, UnsupportedError
from gpurt.tables import files, frames
from gpurt.tables.files.job import Job
from gpurt.tables.matching import Columns, as_lists, match
from gpurt.tables.model import TableModel

MAX_MODELS = 4  # that a worker keeps loaded
CONNECT_SECONDS = 10

_models: dict[str, Any] = {}  # this process's, the one used last at the end
_loading = forks.Lock()


class Parcel(NamedTuple):
    """A model on its way to the workers. As bytes, Dask moves it without loading it."""

    key: str
    content: bytes

    def open(self) -> Any:
        """The model on this worker's device, loaded once for all its threads and tasks."""
        with _loading:
            model = _models.pop(self.key, None) or pickle.loads(self.content)()
            _models[self.key] = model
            if len(_models) > MAX_MODELS:
                del _models[next(iter(_models))]
        return model


def in_graph(load: Callable[[Request], object], request: Request) -> Any:
    """One task that all the others share. Unlike scattered data, it outlives any worker."""
    import dask

    content = pickle.dumps(partial(load, request))
    key = f"gpurt-model-{hashlib.sha256(content).hexdigest()[:32]}"
    return dask.delayed(Parcel)(key, content, dask_key_name=key)


def predict_lazily(model: TableModel, frame: Any, columns: Columns) -> Any:
    # Columns are chosen once, so that partitions cannot disagree and no others are read.
    header = frames.open_frame(frame._meta)
    picks = match(model.scorer.inputs, header, as_lists(columns))
    chosen = {name: [header.names[i] for i in places] for name, places in picks.items()}
    used = frame[list(dict.fromkeys(itertools.chain(*chosen.values())))]
    meta, parcel = model.predict(used._meta, chosen), in_graph(TableModel.load, model.request)
    return used.map_partitions(_score_partition, parcel, columns=chosen, meta=meta)


def _score_partition(partition: Any, parcel: Parcel, columns: Columns) -> Any:
    return parcel.open().predict(partition, columns)


@contextmanager
def connect(address: str) -> Iterator[Any]:
    """A client of the scheduler at `address`."""
    try:
        from distributed import Client
    except ImportError as error:
        raise UnsupportedError('--scheduler needs Dask: pip install "gpurt[dask]"') from error
    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # it logs what it also raises
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(f"no Dask scheduler answers at {address!r}: {error}") from error
    with client:
        yield client


def score_files(
    client: Any, request: Request, paths: Sequence[Path], job: Job
) -> Iterator[pa.Table]:
    """Each file's results, in order. Only a few files are ahead of the caller at any time."""
    from distributed import KilledWorker
    from distributed.client import FutureCancelledError

    parcel = client.compute(in_graph(TableModel.load, request))
    waiting, ahead = iter(paths), collections.deque[Any]()
    for path in paths:
        room = 2 * max(sum(client.nthreads().values()), 1) - len(ahead)
        for later in itertools.islice(waiting, max(room, 0)):
            ahead.append(client.submit(_score_file, parcel, later.absolute(), job, pure=False))
        try:
            yield ahead.popleft().result()
        except KilledWorker as error:
            raise DeviceError(f"{path}: every worker that tried to score it died") from error
        except FutureCancelledError as error:
            raise DeviceError(f"{path}: the scheduler dropped the work: {error}") from error
        except ImportError as error:
            raise DeviceError(f"the cluster needs gpurt installed: {error}") from error


def _score_file(parcel: Parcel, path: Path, job: Job) -> pa.Table:
    batches = files.score_file(parcel.open().scorer, path, job)
    return pa.concat_tables(table for table, _ in batches)
