"""Answer one of a native model's methods, for whatever holds the rows."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from functools import cache, lru_cache
from itertools import cycle
from typing import Any

import numpy as np
import pyarrow as pa

from gpurt import feeds
from gpurt.engine import Request
from gpurt.errors import InputError, UnsupportedError
from gpurt.estimators import matrices
from gpurt.estimators.variants import Variants
from gpurt.importers.native.inputs import Form
from gpurt.tables import containers, frames
from gpurt.tables.errors import CellError
from gpurt.tables.inputs import is_list
from gpurt.tables.matching import find_unread, match
from gpurt.tables.records import Routes

_SINGLE = pa.float16(), pa.float32()
_SMALL = pa.bool_(), pa.int8(), pa.int16(), pa.uint8(), pa.uint16()
_form_of_matrix = lru_cache(matrices.form_of)


class NativeModel:
    def __init__(self, request: Request) -> None:
        self.request, self.variants = request, Variants(request)
        self.estimator, self.usual = self.variants.estimator, self.variants.usual
        self._routes = Routes(self.usual.intake)

    def key(self, method: str) -> str | None:
        """The method's place among the answers, if it has one."""
        key = "choice" if method == "predict" and "choice" in self.usual.answers else method
        return key if key in self.usual.answers else None

    def answer(self, method: str, x: Any) -> Any:
        if (key := self.key(method)) is None:
            raise UnsupportedError(f"{self.estimator.title} has no {method}")
        if isinstance(answer := self.usual.answers[key], UnsupportedError):
            raise UnsupportedError(*answer.args)
        arrays = self._arrays(key, x)
        if key == "choice":
            return _labels(self.estimator.classes, arrays[0])
        return arrays if isinstance(answer, list) else arrays[0]

    def _arrays(self, key: str, x: Any) -> list[Any]:
        if isinstance(x, list | tuple) and len(x) == 1 and type(x[0]) is dict:
            x = x[0] if containers.has_scalars(x[0]) else x
        if type(x) is dict or isinstance(x, Mapping):
            return self._of_dict(key, x)
        if isinstance(x, list | tuple):
            if x and isinstance(x[0], Mapping):
                return self._of_frame(key, containers.RecordList(x), Form())
            x = _as_matrix(x, self.estimator.width)
        if isinstance(x, np.ndarray):
            return self._of_array(key, x)
        if matrices.is_sparse(x):
            matrices.require_width(x.shape, self.estimator.width)
            pieces = matrices.dense_pieces(x, self.estimator.absent)
            results = [self._of_matrix(key, piece, sparse=True) for piece in pieces]
            return list(map(np.concatenate, zip(*results, strict=True)))
        if not hasattr(x, "columns") and feeds.is_on_gpu(x):
            return self._of_device_array(key, x)
        if hasattr(x, "__dlpack__") and not hasattr(x, "columns"):
            return self._of_array(key, np.from_dlpack(x))
        return self._of_frame(key, frames.open_frame(x))

    def _of_dict(self, key: str, values: Mapping[Any, Any]) -> list[Any]:
        if known := self._routes.feeds(values, None):
            with suppress(InputError):  # the long way says which value is at fault
                return self.usual.of_feeds(key, known[0])
        if not containers.has_scalars(values):
            return self._of_frame(key, containers.ColumnDict(values))
        arrays = self._of_frame(key, frame := containers.RecordList([values]), Form())
        self._routes.learn(values, None, frame, [])
        return arrays

    def _of_array(self, key: str, x: np.ndarray) -> list[Any]:
        if x.dtype.names and x.ndim == 1:
            return self._of_frame(key, containers.ColumnDict({n: x[n] for n in x.dtype.names}))
        matrices.require_width(x.shape, self.estimator.width)
        if x.dtype.kind not in "biuf":
            return self._of_frame(key, containers.ColumnDict(dict(enumerate(x.T))), Form())
        if isinstance(x, np.ma.MaskedArray):
            x = np.ma.filled(x.astype(np.result_type(x.dtype, np.float32)), np.nan)
        return self._of_matrix(key, np.asarray(x))

    def _of_device_array(self, key: str, x: Any) -> list[Any]:
        from gpurt.devices.cuda.support import interop

        if (gpu := self.variants.choice.gpu) is None:
            return self._of_array(key, interop.bring_to_host(x))
        with gpu.selected():
            x = interop.adopt(gpu, x)
            matrices.require_width(x.shape, self.estimator.width)
            return self._of_matrix(key, x)

    def _of_matrix(self, key: str, x: Any, sparse: bool = False) -> list[Any]:
        form = _form_of_matrix(x.dtype, x.shape[1], sparse)
        variant = self.variants.of(form)
        if not variant.takes_text:
            return variant.of_matrix(key, x)
        on_host = x if isinstance(x, np.ndarray) else x.get()
        arrays = self._of_frame(key, containers.ColumnDict(dict(enumerate(on_host.T))), form)
        return arrays if on_host is x else [_beside(x, array) for array in arrays]

    def _of_frame(self, key: str, frame: frames.Frame, form: Form | None = None) -> list[Any]:
        column, inputs = cache(frame.column), self.usual.intake.inputs
        picks = match(inputs, frame, None, option="")
        if form is None:  # one column of lists may hold all the features
            pairs = (pair for x in inputs for pair in zip(x.positions, cycle(picks[x.name])))
            places = dict(pairs) | find_unread(inputs, frame)
            if (arrays := self._of_floats(key, frame, places)) is not None:
                return arrays
            form = _form_of({feature: column(i).type for feature, i in places.items()})
        if (variant := self.variants.of(form)) is not self.usual:
            picks = match(variant.intake.inputs, frame, None, option="")
        given = {name: [(frame.names[i], column(i)) for i in at] for name, at in picks.items()}
        try:
            return variant.of_columns(key, given)
        except CellError as error:
            raise error.at(frame.place(error.row)) from None

    def _of_floats(self, key: str, frame: frames.Frame, places: dict[int, int]) -> list[Any] | None:
        """A short cut for a frame that is a matrix already. `places` has each feature's column."""
        width = self.estimator.width
        x = frame.floats([places[i] for i in range(width)]) if len(places) == width else None
        if x is None:
            return None
        variant = self.variants.of(Form(_form_of_matrix(x.dtype, width).single))
        with suppress(InputError):  # the long way says which value is at fault
            return None if variant.takes_text else variant.of_matrix(key, x)
        return None


def _form_of(types: Mapping[int, pa.DataType]) -> Form:
    types = {i: type_.value_type if is_list(type_) else type_ for i, type_ in types.items()}
    single = frozenset(i for i, type_ in types.items() if type_ in _SINGLE)
    small = frozenset(i for i, type_ in types.items() if single and type_ in _SMALL)
    return Form(single, small, frozenset(i for i in types if pa.types.is_dictionary(types[i])))


def _as_matrix(rows: list[Any] | tuple[Any, ...], width: int) -> np.ndarray:
    """Numbers among text stay numbers."""
    try:
        matrix = np.array(rows) if rows else np.zeros((0, width))
    except ValueError as error:
        raise InputError(f"the rows of X differ in length: {error}") from error
    return np.array(rows, object) if matrix.dtype.kind == "U" else matrix


def _labels(classes: Any, choice: Any) -> Any:
    if isinstance(classes, list):
        return np.stack([_labels(own, choice[:, i]) for i, own in enumerate(classes)], axis=1)
    if isinstance(choice, np.ndarray):
        return classes.take(choice)
    if classes.dtype.kind not in "biuf":  # a GPU holds no strings
        return classes.take(choice.get())
    with choice.device:
        return _beside(choice, classes).take(choice)


def _beside(device_array: Any, array: np.ndarray) -> Any:
    return np.asarray(array, like=device_array)
