"""Long lists of keys are searched by their hashes, with a dict's answers."""

import numpy as np
import pytest

from gpurt.ml import positions

from models import assert_same, i64, run_op, text

KEYS = text([*(f"key {i}" for i in range(positions.MANY_KEYS)), "key 7", "", "é\0"])
WANTED = text([["key 0", "key 7", ""], ["é\0", "é", "other"]])
LAST = len(KEYS) - 1


@pytest.mark.parametrize(("opset", "repeated"), [(2, 7), (4, LAST - 2)])
def test_a_long_label_encoder(device, opset, repeated):
    table = {"keys_strings": KEYS.tolist(), "values_int64s": list(range(len(KEYS)))}
    found = run_op(device, "LabelEncoder", WANTED, ml=opset, **table)
    assert_same(found, i64([[0, repeated, LAST - 1], [LAST, -1, -1]]))


def test_it_agrees_with_a_dict_and_makes_one_only_on_demand():
    codes, plain = positions.positions(KEYS, True), {key: i for i, key in enumerate(KEYS)}
    for strings in KEYS, KEYS[:0], KEYS[::-3] + "?":
        assert_same(positions.look_up(codes, strings, -1), positions.look_up(plain, strings, -1))
    assert len(codes) == len(plain) and "_dict" not in vars(codes)
    assert dict(codes) == plain


def test_keys_that_share_a_hash(monkeypatch):
    monkeypatch.setattr(positions, "_hashes", lambda strings: np.zeros(len(strings), np.int64))
    found = positions.look_up(positions.positions(KEYS, False), WANTED, -1)
    assert found.tolist() == [[0, 7, LAST - 1], [LAST, -1, -1]]
