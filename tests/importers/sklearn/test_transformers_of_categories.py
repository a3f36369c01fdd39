"""Encoders, and the imputers of text before them."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, TargetEncoder
from transformed import assert_transforms, echoing

import gpurt

import native

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
UNKNOWN = {"handle_unknown": "use_encoded_value"}


def categories(seed, unseen=False, rows=150):
    """Text, integers, floats and booleans; the earlier levels of each are the more frequent."""
    rng = np.random.default_rng(seed)

    def drawn(levels, new):
        levels = [*new, *levels] if unseen else levels
        return [levels[i] for i in (rng.random(rows) ** 3 * len(levels)).astype(int)]

    columns = {
        "town": drawn([np.nan, *native.TOWNS], ["Rome"]),
        "side": drawn(["left", "right"], [np.nan]),
        "code": drawn([7, -3, 0, 2**40, 12], [8]),
        "size": drawn([0.1, 2.5, np.nan, -0.0], [0.3]),
        "flag": drawn([True, False], []),
        "only": drawn(["one"], ["two"]),
    }
    return pd.DataFrame(columns)


@pytest.mark.parametrize(
    "encoder",
    [
        OneHotEncoder(handle_unknown="ignore"),
        OneHotEncoder(handle_unknown="ignore", drop="first", dtype=np.float32),
        OneHotEncoder(handle_unknown="ignore", drop="if_binary", max_categories=2, dtype=bool),
        OneHotEncoder(handle_unknown="infrequent_if_exist", min_frequency=15, dtype=int),
        OneHotEncoder(handle_unknown="warn", min_frequency=15),
        OneHotEncoder(handle_unknown="infrequent_if_exist", drop="first", max_categories=3),
        OneHotEncoder(handle_unknown="ignore", drop=[np.nan, "right", 0, 2.5, True, "one"]),
        OrdinalEncoder(**UNKNOWN, unknown_value=np.nan, dtype=np.float32),
        OrdinalEncoder(**UNKNOWN, unknown_value=-1, encoded_missing_value=-2, dtype=np.int8),
        OrdinalEncoder(**UNKNOWN, unknown_value=99, min_frequency=15),
    ],
    ids=lambda encoder: " ".join(repr(encoder).split()),
)
def test_known_unknown_rare_and_null_categories(encoder, device):
    assert_transforms(clone(encoder).fit(categories(0)), categories(1, unseen=True), device)


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_a_target_encoder_of_each_type_of_target(classes, device):
    x = categories(0)
    encoder = TargetEncoder().fit(x, native.target(x, classes))
    assert_transforms(encoder, categories(1, unseen=True), device)


@pytest.mark.parametrize("encoder", [OneHotEncoder(drop="first"), OrdinalEncoder()], ids=repr)
@pytest.mark.parametrize(
    ("column", "value", "shown"),
    [("town", "Rome", "'Rome'"), ("side", None, "null"), ("code", 8, "8"), ("only", "x", "'x'")],
)
def test_an_unknown_category_is_refused_by_row_and_column(encoder, column, value, shown, device):
    x = categories(0)
    fast = echoing(encoder.fit(x), encoder.transform(x).shape[1], device)
    x.loc[41, column] = value
    message = f"row 41, column '{column}': it is {shown}, and .* unknown categories of '{column}'"
    with pytest.raises(gpurt.InputError, match=message):
        fast.predict(x)


def test_an_encoder_refuses_infinity_though_it_ignores_unknown_numbers(device):
    x = categories(0)[["size"]]
    fast = echoing(OneHotEncoder(handle_unknown="ignore").fit(x), 4, device)
    with pytest.raises(gpurt.InputError, match="takes no infinity"):
        fast.predict(np.array([[0.1], [-np.inf]]))


@pytest.mark.parametrize(
    ("imputers", "columns"),
    [
        ([SimpleImputer(strategy="most_frequent", add_indicator=True)], slice(None)),
        ([SimpleImputer(strategy="constant")], slice(2)),
        ([SimpleImputer(strategy="constant", fill_value=-1, add_indicator=True)], slice(2, 4)),
        (
            [
                SimpleImputer(strategy="constant", fill_value=""),
                SimpleImputer(missing_values="", strategy="most_frequent", add_indicator=True),
                SimpleImputer(missing_values="Oslo", strategy="constant", fill_value="Lima"),
            ],
            slice(2),
        ),
    ],
)
def test_imputed_categories(imputers, columns, device):
    steps = make_pipeline(*imputers, OneHotEncoder(handle_unknown="ignore"))
    frames = categories(0), categories(1, unseen=True)
    x, new = (frame.astype({"flag": object}).iloc[:, columns] for frame in frames)
    assert_transforms(steps.fit(x), new, device)


@pytest.mark.parametrize("dtype", [str, object])
def test_an_array_of_text(dtype, device):
    x = np.fromiter(map(np.str_, native.TOWNS), object).astype(dtype).reshape(-1, 1)
    assert_transforms(OneHotEncoder().fit(x), x, device)


def test_an_indicator_of_a_word(device):
    x = categories(0)[["town", "side"]].fillna("?")
    assert_transforms(MissingIndicator(missing_values="?").fit(x), x, device)


def test_a_learnt_none_is_the_null(device):
    x = pd.DataFrame({"word": np.array(["a", None, "b", "None"], object)}, dtype=object)
    assert_transforms(OrdinalEncoder().fit(x), x, device)


@pytest.mark.parametrize("first", ["passthrough", SimpleImputer(strategy="constant")])
def test_nulls_that_were_told_apart_are_refused(first):
    x = pd.DataFrame({"word": np.array(["a", None, np.nan], object)}, dtype=object)
    with pytest.raises(gpurt.UnsupportedError, match="None and NaN are encoded differently"):
        echoing(make_pipeline(first, OneHotEncoder()).fit(x), 3, "cpu")
