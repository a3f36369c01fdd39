"""PolynomialFeatures, and the projections PCA and TruncatedSVD."""

from __future__ import annotations

import itertools
from dataclasses import replace
from typing import Any

import numpy as np

from gpurt.errors import UnsupportedError
from gpurt.importers.native.snapshot import Fitted
from gpurt.importers.native.table import Table
from gpurt.importers.sklearn.registry import transformer
from gpurt.importers.sklearn.transformers import common
from gpurt.limits import MAX_FEATURES
from gpurt.ml.columns import Action, in_dtype

_MAX_DEGREE = 64


def _keep_polynomial(polynomial: Any) -> dict[str, Any]:
    degrees = {"lowest": polynomial._min_degree, "highest": polynomial._max_degree}
    return degrees | common.fields(polynomial, "interaction_only", "include_bias")


@transformer("PolynomialFeatures", keep=_keep_polynomial)
def polynomial(fitted: Fitted, table: Table) -> Table:
    """Each term is made from one of a lower degree: `a * (b * c)`, or if sparse `a * b * c`."""
    if fitted.highest > _MAX_DEGREE:
        raise UnsupportedError(f"PolynomialFeatures has a degree of more than {_MAX_DEGREE}")
    x = products = common.checked(fitted, table, allow_nan=False)
    builder, dtype, parts = x.builder, x.dtype, []
    if fitted.include_bias:
        one = [*in_dtype(dtype, Action.MULTIPLY, 0), *in_dtype(dtype, Action.ADD, 1)]
        parts.append(x.take([0]).apply([one], dtype))
    repeats = not fitted.interaction_only
    terms_of = itertools.combinations_with_replacement if repeats else itertools.combinations
    factor, rest = (-1, slice(-1)) if x.is_sparse else (0, slice(1, None))
    places: dict[tuple[int, ...], int] = {}
    for degree in range(1, fitted.highest + 1):
        terms = list(itertools.islice(terms_of(range(len(x)), degree), MAX_FEATURES + 1))
        if len(terms) > MAX_FEATURES:
            raise UnsupportedError(f"PolynomialFeatures makes more than {MAX_FEATURES} features")
        if not terms:
            break
        if degree > 1:
            lower = products.take(places[term[rest]] for term in terms).matrix(dtype)
            factors = x.take(term[factor] for term in terms).matrix(dtype)
            products = x.of(builder.emit("Mul", [lower, factors]))
        places = {term: place for place, term in enumerate(terms)}
        parts += [products] if degree >= fitted.lowest else []
    return x.take([]).beside(*parts)


def _keep_pca(pca: Any) -> dict[str, Any]:
    shift, scale = (pca.mean_[None] @ pca.components_.T)[0], None
    if pca.whiten:
        scale = np.sqrt(pca.explained_variance_)
        scale = scale.clip(np.finfo(scale.dtype).eps)
    return {"components": pca.components_, "shift": shift, "scale": scale}


def _keep_svd(svd: Any) -> dict[str, Any]:
    return {"components": svd.components_, "shift": None, "scale": None}


@transformer("PCA", "IncrementalPCA", keep=_keep_pca)
@transformer("TruncatedSVD", keep=_keep_svd)
def project(fitted: Fitted, table: Table) -> Table:
    dtype = np.result_type(table.dtype, fitted.components)
    x = common.checked(fitted, table, allow_nan=False).matrix(dtype)
    y = table.builder.emit("MatMul", [x, common.constant(table, fitted.components.T, dtype)])
    stages = [] if fitted.shift is None else [(Action.ADD, -fitted.shift)]
    stages += [] if fitted.scale is None else [(Action.DIVIDE, fitted.scale)]
    return common.arithmetic(replace(table.of(y), sparse=False), stages)
