"""A snapshot whose arrays do not match each other scores, or is refused, but never crashes."""

import copy

import numpy as np
import pytest
from sklearn import ensemble
from sklearn.calibration import CalibratedClassifierCV
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier

from gpurt.importers.native import libraries, snapshot

from native import assert_mutants_are_safe, numbers, target


def arrays_in(value):
    """The dict or list that holds each array of numbers, and its key there."""
    holder = vars(value) if isinstance(value, snapshot.Fitted) else value
    if isinstance(holder, dict | list):
        for key in holder if isinstance(holder, dict) else range(len(holder)):
            is_array = isinstance(holder[key], np.ndarray)
            yield from [(holder, key)] if is_array else arrays_in(holder[key])


def mutants_of(model):
    fitted = snapshot.loads(snapshot.dumps(model, libraries.describe))
    damages = lambda x: x[1:], lambda x: np.concatenate([x, x], -1), lambda x: np.full_like(x, 99)
    for number in range(len(list(arrays_in(fitted)))):
        for damage in damages:
            holder, key = list(arrays_in(mutant := copy.deepcopy(fitted)))[number]
            holder[key] = damage(holder[key])
            yield snapshot.dumps(mutant, lambda described: described)


@pytest.mark.filterwarnings("ignore")
def test_mismatched_arrays(device):
    x = numbers(0).assign(x0=np.arange(200.0) % 5)
    models = [
        ensemble.RandomForestClassifier(2, max_depth=2, random_state=0),
        ensemble.HistGradientBoostingClassifier(max_iter=1, categorical_features=[0]),
        MLPClassifier((3,), max_iter=1, random_state=0),
        CalibratedClassifierCV(LogisticRegression(), method="isotonic", cv=2, ensemble=False),
    ]
    mutants = [mutant for model in models for mutant in mutants_of(model.fit(x, target(x, 3)))]
    assert_mutants_are_safe(mutants, x.to_numpy()[:20], device)
