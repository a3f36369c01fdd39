"""Models inside other models, which may be of any library."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from gpurt.errors import UnsupportedError
from gpurt.importers.native.estimator import Answers, Estimator
from gpurt.importers.native.snapshot import Fitted
from gpurt.importers.native.table import Table
from gpurt.importers.sklearn.models.arithmetic import as_columns, pick
from gpurt.ops.builder import Builder


def first_method(estimator: Any, *methods: str) -> str:
    """The first of these that a fitted object has."""
    for method in methods:
        if hasattr(estimator, method):
            return method
    raise UnsupportedError(f"{type(estimator).__name__} has no {' or '.join(methods)}")


def answer(answers: Answers, method: str) -> str:
    """The one value with which an inner model answers."""
    if isinstance(found := answers.get(method), UnsupportedError):
        raise found
    if not isinstance(found, str):
        method = "predict" if method == "choice" else method
        raise UnsupportedError(f"an inner model does not give one array for {method}")
    return found


def response(builder: Builder, answers: Answers, method: str) -> str:
    """An answer as a matrix, in which two classes are scored by the second alone."""
    scores = as_columns(builder, answer(answers, method))
    is_pair = method == "predict_proba" and (builder.tensor(scores).shape or ())[1] == 2
    return pick(builder, scores, [1]) if is_pair else scores


def around(
    fitted: Fitted, members: Sequence[Estimator], emit: Callable[[Table], Answers], classes: Any
) -> Estimator:
    """A model that hands its data, just as it comes, to each of its members."""
    is_mixed = len({str(member.absent) for member in members}) > 1

    def checked(table: Table) -> Answers:
        if is_mixed and table.sparse is None and table.is_sparse:
            reason = "its members read the absent entries of a sparse matrix differently"
            raise UnsupportedError(f"this {fitted.kind} takes only dense data: {reason}")
        return emit(table)

    names = fitted.names or members[0].names
    return replace(members[0], title=fitted.kind, names=names, emit=checked, classes=classes)
