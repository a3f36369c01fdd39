"""A native model on a device, with a graph for each form of data that its library tells apart.

scikit-learn scales a float32 frame in float32, and a booster reads an array's categories as codes.
Most programs use one form, and most models tell few apart.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

from gpurt import forks, importers
from gpurt.admission import Names
from gpurt.devices import selection
from gpurt.engine import Engine, Request
from gpurt.errors import UnsupportedError
from gpurt.estimators import matrices
from gpurt.importers.native import libraries
from gpurt.importers.native.inputs import Form
from gpurt.importers.native.lowering import Lowered, lower, values_of
from gpurt.limits import REMEMBERED
from gpurt.tables.inputs import Given
from gpurt.tables.intake import Intake

MAX_VARIANTS = 8
_NOT_NATIVE = (
    "it is not what save_model writes in XGBoost (.json or .ubj), LightGBM or CatBoost. ONNX goes"
    " in an InferenceSession; and gpurt never opens a pickle, so load that and pass the object"
)
_TOGETHER = "choice", "predict_proba"  # one kernel gives both, so they share a plan


class Variant:
    def __init__(self, request: Request, choice: selection.Choice, lowered: Lowered) -> None:
        self.answers, self.model = lowered.answers, lowered.model
        self.intake = Intake(Engine(request, self.model, choice), self.model.graph)
        self.takes_text = any(target.is_text for target in self.intake.inputs)
        # For each method: the values to compute, and which of them answer it.
        self._runs: dict[str, tuple[Names, list[int]]] = {}
        for method in self.answers:
            methods = _TOGETHER if method in _TOGETHER else [method]
            run = tuple(dict.fromkeys(v for m in methods for v in values_of(self.answers, m)))
            self._runs[method] = run, list(map(run.index, values_of(self.answers, method)))

    def of_feeds(self, method: str, feeds: Mapping[str, Any]) -> list[Any]:
        values, wanted = self._runs[method]
        return [*map(self.intake.engine.run(values, feeds, None).__getitem__, wanted)]

    def of_matrix(self, method: str, x: Any) -> list[Any]:
        return self.of_feeds(method, {i.name: matrices.feed(i, x) for i in self.intake.inputs})

    def of_columns(self, method: str, given: Given) -> list[Any]:
        values, wanted = self._runs[method]
        return [*map(self.intake.run(values, self.intake.feeds(given), given).__getitem__, wanted)]


class Variants:
    def __init__(self, request: Request) -> None:
        with importers.blaming(request.source):
            if (estimator := libraries.read(request.source.content)) is None:
                raise UnsupportedError(_NOT_NATIVE)
        self.request, self.estimator = request, estimator
        self.choice = selection.choose(request.device)
        self._known, self._building = dict[Hashable, Variant](), forks.Lock()
        self._asked: dict[Form, Hashable] = {}
        self.usual = self.of(Form())

    def of(self, form: Form) -> Variant:
        return self._known.get(self._asked.get(form)) or self._build(form)

    def _build(self, form: Form) -> Variant:
        with self._building, importers.blaming(self.request.source):
            lowered = lower(self.estimator, form)
            if lowered.asked not in self._known:
                self._known[lowered.asked] = Variant(self.request, self.choice, lowered)
            if len(self._known) > MAX_VARIANTS:
                del self._known[list(self._known)[1]]  # the oldest but the usual one
            if len(self._asked) >= REMEMBERED:
                self._asked = {}
            self._asked[form] = lowered.asked
            return self._known[lowered.asked]
