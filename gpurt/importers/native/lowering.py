"""From an estimator to a graph, for one form of data."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpurt import dtypes, limits
from gpurt.errors import ModelError
from gpurt.importers.model import NO_VERSION, Features, Model, ModelMetadata
from gpurt.importers.native.estimator import Answers, Estimator
from gpurt.importers.native.inputs import Form, Inputs
from gpurt.importers.native.table import Raw, Table
from gpurt.ops.builder import Builder
from gpurt.ops.ml.encoders import emit_take

EXPLANATIONS = "margin", "apply", "contributions"


class Lowered(NamedTuple):
    model: Model  # its outputs are all the answers
    answers: Answers
    asked: Hashable  # what it took from the form


def lower(estimator: Estimator, form: Form) -> Lowered:
    names, width = estimator.names, estimator.width
    if not 0 < width <= limits.MAX_FEATURES:
        raise ModelError(f"it has {width} features, expected 1 to {limits.MAX_FEATURES}")
    if names is not None and len(names) != width:
        raise ModelError(f"it has {len(names)} names for {width} features")
    inputs = Inputs(names, width, form)
    inputs.builder.origins = (estimator.title,)
    answers = estimator.emit(Table(inputs, tuple(map(Raw, range(width)))))
    graph = inputs.builder.graph
    graph.outputs = [value for method in answers for value in values_of(answers, method)]
    conversions = frozenset(inputs.by_code), frozenset(inputs.spelt)
    unread = frozenset(inputs.typed).difference(*inputs.features.values())
    features = Features(names, width, inputs.features, *conversions, unread)
    metadata = ModelMetadata("", estimator.title, "", "", "", NO_VERSION, {})
    model = Model(graph, {}, {}, metadata, features)
    return Lowered(model, answers, frozenset(inputs.asked.items()))


def values_of(answers: Answers, method: str) -> list[str]:
    answer = answers.get(method)
    return [answer] if isinstance(answer, str) else answer if isinstance(answer, list) else []


def for_session(estimator: Estimator) -> Model:
    """With outputs that are named for people, and explanations that `run` can be asked for."""
    model, answers, _ = lower(estimator, Form())
    builder, classes = Builder(model.graph, [estimator.title]), estimator.classes

    def named(name: str, values: list[str]) -> list[str]:
        names = [f"{name}_{i}" for i in range(len(values))] if len(values) > 1 else [name]
        return [_alias(builder, value, own) for value, own in zip(values, names, strict=False)]

    outputs, headings = named("prediction", values_of(answers, "predict")), {}
    chances = named("probabilities", values_of(answers, "predict_proba"))
    if chosen := values_of(answers, "choice"):
        assert classes is not None
        outputs = named("label", _labels(builder, chosen[0], classes))
        each = classes if isinstance(classes, list) else [classes]
        headings = {name: own.tolist() for name, own in zip(chances, each, strict=False)}
    outputs += chances or named("scores", values_of(answers, "decision_function"))
    for method in EXPLANATIONS:
        named(method, values_of(answers, method))
    model.graph.outputs = outputs
    declared = {name: model.graph.types[name] for name in outputs}
    return replace(model, declared_outputs=declared, classes=headings)


def _alias(builder: Builder, value: str, name: str) -> str:
    while name in builder.graph.types:  # a feature has that name
        name += "_"
    builder.graph.types[name] = builder.tensor(value)
    return builder.emit("Identity", [value], name)


def _labels(builder: Builder, choice: str, classes: np.ndarray | list[np.ndarray]) -> list[str]:
    if isinstance(classes, list):
        picks = (builder.graph.add_constant("output", np.array(i)) for i in range(len(classes)))
        choices = [builder.emit("Gather", [choice, pick], axis=1) for pick in picks]
        return [_labels(builder, *each)[0] for each in zip(choices, classes, strict=True)]
    labels = np.array(classes.tolist())
    if labels.dtype.kind in "UO":
        labels = np.array(list(map(str, classes)), dtypes.STRING)
    elif labels.dtype == dtypes.INT64 and np.array_equal(labels, np.arange(len(labels))):
        return [choice]
    return [emit_take(builder, choice, labels)]
