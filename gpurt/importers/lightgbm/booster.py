"""A LightGBM booster's answers, and what its scikit-learn classifier makes of them."""

from __future__ import annotations

import numpy as np

from gpurt import dtypes
from gpurt.errors import UnsupportedError
from gpurt.importers.lightgbm import text
from gpurt.importers.lightgbm.categories import Categories
from gpurt.importers.lightgbm.features import emit_features, without_zeros
from gpurt.importers.lightgbm.objectives import link_of
from gpurt.importers.lightgbm.trees import read_forest
from gpurt.importers.native.estimator import Answers
from gpurt.importers.native.table import Table, flat
from gpurt.ml.scoring import Aggregate, Mirror, Scoring, Transform


class Booster:
    def __init__(self, content: bytes) -> None:
        document = text.parse(content)
        self.width, self.outputs = len(document.names), document.outputs
        is_invented = document.names == [f"Column_{i}" for i in range(self.width)]
        self.names = None if is_invented else document.names
        self.link, self.forest = link_of(document.objective, self.outputs), read_forest(document)
        self.divisor = document.trees.count // self.outputs if document.averages else 1
        self.categories = None if document.categories is None else Categories(document)


class Emitter:
    """Adds a booster's nodes to the graph of one table."""

    def __init__(self, booster: Booster, table: Table) -> None:
        self._booster, self._builder, forest = booster, table.builder, booster.forest
        self._x = emit_features(table, forest, booster.categories)
        self._tested = without_zeros(self._builder, self._x, forest.zero_is_missing)
        self._leaves = forest.ensemble.leaves(self._builder, self._tested, dtypes.INT32)

    def prediction(self) -> str:
        return flat(self._builder, self._linked())

    def raw_score(self) -> str:
        """As LightGBM gives it, which for a random forest is the sum and not the mean."""
        return flat(self._builder, *self._scores(1))

    def explanations(self) -> Answers:
        builder, booster = self._builder, self._booster
        margin = flat(builder, *self._scores(booster.divisor))
        answers: Answers = {"margin": margin, "apply": self._leaves}
        if booster.forest.linear:
            return answers | {"contributions": UnsupportedError("linear trees have no SHAP values")}
        ensemble, base = booster.forest.ensemble, np.zeros(booster.outputs)
        shap = ensemble.contributions(builder, self._tested, base, dtypes.FLOAT64, booster.divisor)
        return answers | {"contributions": flat(builder, shap)}

    def classification(self) -> tuple[str, str]:
        """The position of the likeliest class, and each one's probability."""
        builder, booster, link = self._builder, self._booster, self._booster.link
        is_binary = booster.outputs == 1
        # The top score is the likeliest, unless several sigmoids reach 1 or a score is infinite.
        ranks_alike = Transform.LOGISTIC if is_binary else Transform.SOFTMAX
        if link.transform == ranks_alike and not booster.forest.linear:
            mirror = Mirror.MARGIN if is_binary else Mirror.NONE
            labels = np.arange(max(booster.outputs, 2), dtype=np.int64)
            choice, chances = self._scores(
                booster.divisor / link.slope, ranks_alike, mirror, labels
            )
            return choice, chances
        chances = self._linked()
        if is_binary:
            rest = builder.emit("Sub", [builder.graph.add_constant("one", np.array(1.0)), chances])
            chances = builder.emit("Concat", [rest, chances], axis=1)
        return builder.emit("ArgMax", [chances], dtypes.INT64, axis=1, keepdims=0), chances

    def _linked(self) -> str:
        link = self._booster.link
        (y,) = self._scores(self._booster.divisor / link.slope, link.transform)
        return link.finish(self._builder, y)

    def _scores(
        self,
        divisor: float,
        transform: Transform = Transform.NONE,
        mirror: Mirror = Mirror.NONE,
        labels: np.ndarray | None = None,
    ) -> tuple[str, ...]:
        forest, base = self._booster.forest, np.zeros(self._booster.outputs)
        aggregate = Aggregate.SUM if divisor == 1 else Aggregate.AVERAGE
        scoring = Scoring(base, dtypes.FLOAT64, transform, mirror, labels, aggregate, divisor)
        if not forest.linear:
            return forest.ensemble.scores(self._builder, self._tested, scoring)
        inputs, attributes = [self._x, self._leaves], {"models": forest.linear, "scoring": scoring}
        return self._builder.emit_many("LinearLeaves", inputs, [dtypes.FLOAT64], **attributes)
