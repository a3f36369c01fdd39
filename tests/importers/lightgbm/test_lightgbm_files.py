"""LightGBM's text files: as people save them, of other versions, and damaged."""

import codecs
import re

import numpy as np
import pandas as pd
import pytest

import gpurt

from native import assert_mutants_are_safe, assert_same, numbers, target, words

lgb = pytest.importorskip("lightgbm")

X = numbers(0, missing=0.1).assign(town=pd.Categorical(words(0, missing=0.1)))
MUTANTS = 300
ODD = [b"", b"-1", b"0", b"1", b"7", b"-9", b"2147483647", b"-2147483648", b"4294967295", b"1e999"]
ODD += [b"nan", b"0.5", b"x", b"1 1", b"\xff", b"9" * 30, b"[]", b"null"]


def train(**options):
    options |= {"num_leaves": 5, "min_data_in_leaf": 3, "min_data_per_group": 2, "cat_smooth": 1}
    options |= {"objective": "multiclassova", "num_class": 3, "num_threads": 1, "verbose": -1}
    return lgb.train(options, lgb.Dataset(X, target(X[["town", "x1"]], 3)), 2)


@pytest.fixture(scope="module")
def booster():
    return train(linear_tree=True)


@pytest.fixture(scope="module")
def content(booster):
    return booster.model_to_string().encode()


def test_windows_line_ends_and_a_byte_order_mark_change_nothing(booster, content):
    saved = codecs.BOM_UTF8 + content.replace(b"\n", b"\r\n")
    assert_same(gpurt.Predictor(saved, device="cpu").predict(X), booster.predict(X))


def test_the_second_format_lacks_some_fields():
    booster = train()
    content = booster.model_to_string().encode().replace(b"version=v4", b"version=v2")
    content = re.sub(rb"(is_linear|\w+_weight|tree_sizes)=.*\n", b"", content)
    assert_same(gpurt.Predictor(content, device="cpu").predict(X), booster.predict(X))


@pytest.mark.parametrize(
    ("old", "new", "error", "message"),
    [
        (rb"version=v\d", b"version=v5", gpurt.UnsupportedError, "format 'v5'"),
        (b"=multiclassova", b"=survival", gpurt.UnsupportedError, "objective 'survival'"),
        (b"sigmoid:1", b"sigmoid:1 shift:2", gpurt.UnsupportedError, "option 'shift'"),
        (b"shrinkage=", b"leaf_curve=", gpurt.UnsupportedError, "field 'leaf_curve'"),
        (b"label_index=", b"offset=", gpurt.UnsupportedError, "field 'offset'"),
        (b"sigmoid:1", b"sigmoid:0", gpurt.ModelError, "sigmoid is 0"),
        (b"num_class:3", b"num_class:2", gpurt.ModelError, "3 outputs"),
        (b"(?s)Tree=5.*", b"", gpurt.ModelError, "cut short"),
        (b"(?s)end of parameters.*", b"", gpurt.ModelError, "cut short"),
        (b"(?s)Tree=3.*end of trees", b"end of trees", gpurt.ModelError, "header lists 6"),
        (b"num_leaves=5", b"num_leaves=2000000000", gpurt.ModelError, "5 of leaf_value"),
        (rb"left_child=\S+", b"left_child=4", gpurt.ModelError, "left_child"),
        (rb"left_child=\S+", b"left_child=0", gpurt.ModelError, "root"),
        (rb"split_feature=\d", b"split_feature=5", gpurt.ModelError, "feature is 5"),
        (rb"leaf_features=( *)\d", rb"leaf_features=\g<1>5", gpurt.ModelError, "feature is 5"),
        (rb"\nthreshold=\S+", b"\nthreshold=one", gpurt.ModelError, "threshold is damaged"),
        (b"cat_boundaries=0", b"cat_boundaries=1", gpurt.ModelError, "cat_boundaries"),
        (
            rb"pandas_categorical:\[",
            b"pandas_categorical:" + b"[" * 10**5,
            gpurt.ModelError,
            "pandas",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_its_cause(content, old, new, error, message):
    changed, count = re.subn(old, new, content, count=1)
    assert count
    with pytest.raises(error, match=message):
        gpurt.Predictor(changed, device="cpu")


def mutant(content, seed):
    rng, lines = np.random.default_rng(seed), content.split(b"\n")
    line = rng.choice([i for i, text in enumerate(lines) if text and not text.startswith(b"[")])
    match seed % 6:
        case 0:
            return content[: rng.integers(len(content))]
        case 1:
            changed = bytearray(lines[line])
            changed[rng.integers(len(changed))] ^= 1 << rng.integers(8)
            lines[line] = bytes(changed)
        case 2:
            lines[line : line + 1] = [lines[line]] * rng.choice([0, 2])
        case _:
            parts = re.split(rb"([ =:,])", lines[line])
            parts[-1 - 2 * rng.integers(max(len(parts) // 2, 1))] = ODD[rng.integers(len(ODD))]
            lines[line] = b"".join(parts)
    return b"\n".join(lines)


def test_a_damaged_file_scores_or_is_refused(content):
    files = content, train(zero_as_missing=True).model_to_string().encode()
    assert_mutants_are_safe([mutant(files[seed % 7 % 2], seed) for seed in range(MUTANTS)], X)
