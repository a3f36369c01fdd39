"""SVMClassifier and SVMRegressor, in libsvm's layout."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpurt import limits
from gpurt.devices import Array, Namespace
from gpurt.errors import ModelError
from gpurt.graph import INTERNAL, ML
from gpurt.ml.scoring import Mirror, Scoring
from gpurt.ops.axes import check_choice
from gpurt.ops.builder import Builder
from gpurt.ops.ml import common
from gpurt.ops.ml.linear import emit_linear
from gpurt.ops.registry import op


@dataclass(frozen=True, eq=False)
class Machine:
    """Decisions are `kernel(x, vectors) @ weights + rho`."""

    vectors: np.ndarray  # [features, vectors]
    weights: np.ndarray  # [vectors, decisions]
    rho: np.ndarray
    kernel: str = "LINEAR"
    gamma: float = 0.0
    coef0: float = 0.0
    degree: float = 0.0


def _prepare_decisions(
    xp: Namespace, machine: Machine, dtype: np.dtype
) -> Callable[[Array], Array]:
    arrays = machine.vectors, machine.weights, machine.rho
    vectors, weights, rho = (xp.upload(np.array(array, dtype, order="C")) for array in arrays)
    matmul, block = xp.kernels.gemm.matmul, max(xp.kernels.svm.BLOCK_ELEMENTS // len(weights), 16)

    def similarities(x: Array) -> Array:
        if machine.kernel == "RBF":
            return xp.kernels.svm.radial_basis(xp, x, vectors, machine.gamma)
        products = matmul(xp, x, vectors)
        if machine.kernel == "LINEAR":
            return products
        products = products * machine.gamma + machine.coef0
        if machine.kernel == "SIGMOID":
            return xp.tanh(products)
        if machine.degree == 3:  # numpy's power is slow on negatives
            return products * products * products
        return xp.power(products, machine.degree)

    def decide(x: Array) -> Array:
        x = common.as_matrix(xp, x, dtype, len(vectors))
        out = xp.empty((len(x), len(rho)), dtype)
        for first in range(0, len(x), block):
            rows = slice(first, first + block)
            xp.add(matmul(xp, similarities(x[rows]), weights), rho, out=out[rows])
        return out

    return decide


@op("SupportVectors", domain=INTERNAL, **common.MODEL)
def support_vectors(
    xp: Namespace,
    *,
    machine: Machine,
    scoring: Scoring,
    in_types: Any,
    one_class: bool = False,
    codes: np.ndarray | None = None,
    platt: np.ndarray | None = None,
) -> Callable[[Array], Any]:
    """A classifier if it has `codes` for its classes, with probabilities if it has `platt`."""
    dtype = common.working_dtype(in_types[0].dtype)
    decide, finish = _prepare_decisions(xp, machine, dtype), xp.kernels.scores.prepare(xp, scoring)
    labels = None if codes is None else xp.upload(codes)
    sigmoids = None if platt is None else xp.upload(platt.astype(dtype))

    def run(x: Array) -> tuple[Array, ...]:
        scores = decisions = decide(x)
        if labels is None:
            return finish((xp.where(decisions > 0, 1.0, -1.0) if one_class else decisions)[None])
        if sigmoids is not None:
            pairwise = 1 / (1 + xp.exp(decisions * sigmoids[0] + sigmoids[1]))
            scores = xp.kernels.svm.couple(xp, xp.clip(pairwise, 1e-7, 1 - 1e-7), len(labels))
        return xp.kernels.svm.vote(xp, decisions, labels), *finish(scores[None])

    return run


@op("SVMRegressor", domain=ML, lowering=True)
def svm_regressor(
    builder: Builder, x: str, *, n_supports: int, one_class: int, **attributes: Any
) -> tuple[str, ...]:
    common.numeric(builder.tensor(x))
    rho = _first(attributes, "rho", 1)
    if n_supports > 0:
        machine = _machine(attributes, _first(attributes, "coefficients", n_supports)[:, None], rho)
    else:
        _first(attributes, "coefficients", 1)
        machine = Machine(attributes["coefficients"][:, None], np.ones((1, 1)), rho)
    scoring = common.scoring_of(attributes, np.zeros(1))
    details = {"machine": machine, "scoring": scoring, "one_class": bool(one_class)}
    return common.emit_model(builder, "SupportVectors", x, None, **details)


@op("SVMClassifier", domain=ML, lowering=True)
def svm_classifier(builder: Builder, x: str, **attributes: Any) -> tuple[str, ...]:
    common.numeric(builder.tensor(x))
    labels = common.class_labels(attributes)
    counts = attributes.get("vectors_per_class", np.zeros(0))
    classes, pairs = len(labels), len(labels) * (len(labels) - 1) // 2
    if not counts.any():  # liblinear's form: a row of weights for each class
        intercepts = np.repeat(_first(attributes, "rho", 1), classes)
        return emit_linear(builder, x, classes, labels, attributes | {"intercepts": intercepts})
    if len(counts) != classes or classes < 2 or counts.min() < 0:
        expected = f"a count for {classes} classes"
        raise ModelError(f"vectors_per_class is {counts[:8]}, expected {expected}")

    rho, total = _first(attributes, "rho", pairs), sum(counts.tolist())
    coefficients = _first(attributes, "coefficients", (classes - 1) * total).reshape(-1, total)
    machine, platt = _machine(attributes, _pair_weights(coefficients, counts), rho), None
    if len(attributes.get("prob_a", ())):
        platt = np.stack([_first(attributes, name, pairs) for name in ("prob_a", "prob_b")])
    mirror = Mirror.MARGIN if platt is None and classes == 2 else Mirror.NONE
    width, codes = pairs if platt is None else classes, common.label_codes(labels)
    scoring = common.scoring_of(attributes, np.zeros(width), mirror=mirror)
    details = {"machine": machine, "scoring": scoring, "codes": codes, "platt": platt}
    return common.emit_model(builder, "SupportVectors", x, labels, **details)


def _pair_weights(coefficients: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """A column for each pair of classes. A vector has a coefficient against each other class."""
    ends, pairs = np.cumsum(counts), list(itertools.combinations(range(len(counts)), 2))
    if 4 * len(pairs) * int(ends[-1]) > limits.MAX_LOAD_BYTES:
        raise ModelError(f"{len(pairs):,} pairs of classes over {ends[-1]:,} vectors are too many")
    own = [slice(end - count, end) for end, count in zip(ends, counts, strict=True)]
    weights = np.zeros((ends[-1], len(pairs)), np.float32)
    for pair, (i, j) in enumerate(pairs):
        weights[own[i], pair] = coefficients[j - 1, own[i]]
        weights[own[j], pair] = coefficients[i, own[j]]
    return weights


def _machine(attributes: dict[str, Any], weights: np.ndarray, rho: np.ndarray) -> Machine:
    vectors, kernel = attributes.get("support_vectors", np.zeros(0)), attributes["kernel_type"]
    if not len(vectors) or len(vectors) % len(weights):
        raise ModelError(f"its {len(vectors)} support values do not make {len(weights)} vectors")
    check_choice("kernel_type", kernel, ("LINEAR", "POLY", "RBF", "SIGMOID"))
    given = len(attributes.get("kernel_params", ()))
    parameters = _first(attributes, "kernel_params", 3).tolist() if given else []
    return Machine(vectors.reshape(len(weights), -1).T, weights, rho, kernel, *parameters)


def _first(attributes: dict[str, Any], name: str, count: int) -> np.ndarray:
    values = attributes.get(name, ())
    if len(values) < count:
        raise ModelError(f"{name} has {len(values)} values, expected {count}")
    return np.asarray(values[:count])
