"""The public face for models of XGBoost, LightGBM, CatBoost and scikit-learn."""

from __future__ import annotations

import copy
import os
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gpurt.devices import selection
from gpurt.engine import Request
from gpurt.forks import cached_property
from gpurt.importers.source import Source
from gpurt.options import SessionOptions, checked
from gpurt.session import InferenceSession


class Predictor:
    """A trained model that gives its library's answers, on the GPU if there is one.

    `model` is a fitted object, or the path of a .json, .ubj, .txt or .cbm file. `device` is as for
    an `InferenceSession`. It can be shared between threads, and its pickle needs no other library.

    Each method takes a data frame, an array, a sparse matrix, a dict or a list of dicts. Columns
    are matched by name where both sides have names, and else by position.
    """

    def __init__(
        self, model: Any, *, device: str | None = None, options: SessionOptions | None = None
    ) -> None:
        options, requested = checked(options, "options"), selection.requested(device)
        is_stored = isinstance(model, str | os.PathLike | bytes | bytearray | memoryview)
        source = Source.read(model) if is_stored else Source.of_fitted(model)
        self._load(Request(source, options, requested))

    def _load(self, request: Request) -> None:
        from gpurt.estimators.scoring import NativeModel

        self._model = NativeModel(request)

    def predict(self, X: Any) -> Any:
        """Labels, or a regressor's values."""
        return self._answer("predict", X)

    # These three exist only if the model has them, since callers tell its kind by `hasattr`.

    @property
    def predict_proba(self) -> Callable[[Any], Any]:
        """The probability of each class."""
        return self._method("predict_proba")

    @property
    def decision_function(self) -> Callable[[Any], Any]:
        return self._method("decision_function")

    @property
    def score_samples(self) -> Callable[[Any], Any]:
        return self._method("score_samples")

    def margin(self, X: Any) -> Any:
        """The scores before the link function: `[rows]`, or `[rows, outputs]`."""
        return self._answer("margin", X)

    def apply(self, X: Any) -> Any:
        """The leaf that each row reaches, as the library numbers it: `[rows, trees]`."""
        return self._answer("apply", X)

    def contributions(self, X: Any) -> Any:
        """Exact SHAP values of the margin: `[rows, (outputs,) features + 1]`, the bias last."""
        return self._answer("contributions", X)

    def warm_up(self, max_rows: int = 1) -> None:
        """Compile and capture now what batches of up to `max_rows` rows would wait for."""
        from gpurt.estimators.warming import warm_up

        warm_up(self._model, max_rows)

    @property
    def classes_(self) -> Any:
        return self._attribute("classes_", copy.deepcopy(self._model.estimator.classes))

    @property
    def feature_names_in_(self) -> np.ndarray:
        names = self._model.estimator.names
        return self._attribute("feature_names_in_", names and np.array(names, object))

    @property
    def device(self) -> str:
        """Where the model runs: "cpu", or a GPU such as "cuda:0"."""
        return self._model.variants.choice.name

    @property
    def fallback_reason(self) -> str | None:
        """Why "auto" chose the CPU, or None if it did not."""
        return self._model.variants.choice.fallback_reason

    @cached_property
    def session(self) -> InferenceSession:
        """The same model as a session, to `explain`, `profile` or `run`."""
        session = InferenceSession.__new__(InferenceSession)
        session.__setstate__(self.__getstate__())
        return session

    def _attribute(self, name: str, value: Any) -> Any:
        if value is None:
            raise AttributeError(f"this {self._model.estimator.title} has no {name}")
        return value

    def _method(self, name: str) -> Callable[[Any], Any]:
        return self._attribute(name, self._model.key(name) and partial(self._answer, name))

    def _answer(self, method: str, X: Any) -> Any:
        dask = sys.modules.get("dask.dataframe")
        if dask and isinstance(X, dask.DataFrame):
            from gpurt.estimators.lazy import answer_lazily

            return answer_lazily(self._model, method, X)
        return self._model.answer(method, X)

    def __repr__(self) -> str:
        return f"<gpurt.Predictor {self._model.request.source.name!r} on {self.device}>"

    def __getstate__(self) -> dict[str, Any]:
        return self._model.request.stored()

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._load(Request.restored(state))


Predictor.__module__ = "gpurt"  # pickles name the public class, not this internal module
