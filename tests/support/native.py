"""Awkward tables to train on, and the comparison of a `Predictor` with the model that it wraps."""

import tempfile

import numpy as np
import pandas as pd

import gpurt

import mutations

METHODS = "predict", "predict_proba", "decision_function", "score_samples"
TOWNS = ["Oslo", "Lima", "Kyiv", "São Paulo", "東京", "nan", "None", "", " Oslo"]


def numbers(seed, rows=200, width=4, missing=0.0):
    """Columns x0, x1, ... of several scales, with ties and zeros."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, width)) * 10.0 ** (np.arange(width) % 3 - 1)
    x[:, ::3] = x[:, ::3].round(2)
    x[rng.random(x.shape) < 0.05] = 0
    x[rng.random(x.shape) < missing] = np.nan
    return pd.DataFrame(x, columns=[f"x{i}" for i in range(width)])


def words(seed, rows=200, levels=TOWNS, missing=0.0):
    rng = np.random.default_rng(seed)
    column = pd.Series(rng.choice(np.array(levels, object), rows))
    return column.mask(rng.random(rows) < missing)


def target(frame, classes=0):
    """Something to learn from every column, its nulls included; or that cut into classes."""
    y = np.zeros(len(frame))
    for i, (_, column) in enumerate(frame.items()):
        if column.dtype.kind == "f":
            y += np.sin(i + 2 * (column / column.std()).fillna(1.5).to_numpy(float))
        else:
            y += np.cos(i + 2.5 * pd.factorize(column)[0])
    return (
        np.digitize(y, np.quantile(y, np.linspace(0, 1, classes + 1)[1:-1] ** 0.7))
        if classes
        else y
    )


def assert_same(got, want):
    """To the rounding of a sum in the library's own precision."""
    if isinstance(want, list):
        for part, wanted in zip(got, want, strict=True):
            assert_same(part, wanted)
        return
    assert (type(got), got.shape, got.dtype) == (np.ndarray, want.shape, want.dtype)
    if want.dtype.kind != "f":
        np.testing.assert_array_equal(got, want)
        return
    tolerance = 1e-5 if want.dtype == np.float32 else 1e-9
    np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance)


def assert_agrees(model, x, device, source=None):
    """Every method that `model` has, from the model itself or from the file `source`."""
    fast = gpurt.Predictor(model if source is None else source, device=device)
    for method in METHODS:
        assert hasattr(fast, method) == hasattr(model, method), method
        if hasattr(model, method):
            assert_same(getattr(fast, method)(x), getattr(model, method)(x))
    return fast


def assert_mutants_are_safe(mutants, x, device="cpu"):
    """Each of these damaged files scores `x` or raises a `gpurt.Error`, in a guarded process."""
    jobs = [(f"mutant {i}", bytes(content), x, None) for i, content in enumerate(mutants)]
    with tempfile.TemporaryDirectory() as folder:
        mutations.survive(jobs, device, folder)
