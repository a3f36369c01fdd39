"""See the matrix that a pipeline's transformers hand to its model, and compare it bit for bit."""

from unittest import mock

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.dummy import DummyRegressor
from sklearn.pipeline import make_pipeline

import gpurt
from gpurt.importers.native.estimator import Estimator
from gpurt.importers.sklearn.registry import CLASSES, Entry

import native

KINDS = "float64", "float32", "int64", "mixed", "float32 and int16"


def table(seed, kind, rows=120, width=4, missing=0.0):
    x = native.numbers(seed, rows, width, missing)
    whole = (x.fillna(0) * 3).round()
    if kind == "mixed":
        return x.astype({"x0": np.float32}).assign(x1=whole.x1.astype(np.int64))
    if kind == "float32 and int16":
        return x.astype(np.float32).assign(x1=whole.x1.astype(np.int16))
    return whole.astype(kind) if kind == "int64" else x.astype(kind)


def _echo(fitted):
    def emit(table):
        return {"predict": table.matrix(table.dtype)}

    return Estimator("Echo", fitted.width, None, emit)


def echoing(transformer, width, device):
    """A `Predictor` whose `predict` gives the transformed columns."""
    last = DummyRegressor()
    last.n_features_in_ = width
    with mock.patch.dict(CLASSES, DummyRegressor=Entry([], restore=_echo)):
        return gpurt.Predictor(make_pipeline(transformer, last), device=device)


def assert_transforms(transformer, x, device, ulps=0):
    """`ulps` allows for sums in another order, and for another library's logarithms."""
    want = transformer.transform(x)
    if isinstance(want, pd.DataFrame):
        want = want.to_numpy(np.result_type(*want.dtypes))
    want = want.toarray() if sparse.issparse(want) else want
    want = want if want.dtype == np.float32 else want.astype(np.float64)
    got = echoing(transformer, want.shape[1], device).predict(x)
    tolerance = ulps * np.finfo(want.dtype).eps
    np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance, strict=True)
