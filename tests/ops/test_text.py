"""Strings, tokens and n-grams."""

import sys

import numpy as np
import pytest

import gpurt
from gpurt.ops import regexes

from models import (
    assert_same,
    bools,
    f32,
    i32,
    i64,
    one_node,
    run_onnxruntime,
    run_op,
    session,
    text,
)

SENTENCES = text(
    [
        "The quick brown fox; the lazy dog's dinner.",
        "",
        "naïve café 東京 tower_1, 2nd floor",
        "  a b  cc\tddd\nline two?",
        "aaa ab abab 😀😀 x",
    ]
)


def assert_as_onnxruntime(device, op_type, x, **attributes):
    model, feeds = one_node(op_type, [x], **attributes)
    assert_same(session(model, device).run(None, feeds), run_onnxruntime(model, feeds))


def tokenizer(**attributes):
    return {"domain": "com.microsoft", "mark": 0, "mincharnum": 1, "pad_value": "#"} | attributes


def test_concat_broadcasts_and_keeps_nuls(device):
    got = run_op(device, "StringConcat", text([["a\0"], ["é"]]), text(["", "\0"]))
    assert_same(got, text([["a\0", "a\0\0"], ["é", "é\0"]]))
    assert_same(run_op(device, "StringConcat", text("a"), text("b")), text("ab"))


def test_split(device):
    got = run_op(device, "StringSplit", text("a,,b\0"), outputs=2, delimiter=",")
    assert_same(got, [text(["a", "", "b\0"]), i64(3)])
    got = run_op(device, "StringSplit", text([",", ""]), outputs=2, delimiter=",")
    assert_same(got, [text([["", ""], ["", ""]]), i64([2, 0])])
    got = run_op(device, "StringSplit", text([" a  b c ", " "]), outputs=2, maxsplit=1)
    assert_same(got, [text([["a", "b c"], ["", ""]]), i64([2, 0])])


@pytest.mark.parametrize(
    ("pattern", "matching", "other"),
    [
        (r"\w+", "a_1", "é"),
        (r"[[:alpha:]]+", "ab", "a]"),
        (r"\p{Greek}+\pN", "αβ٣", "ab3"),
        (r"\Qa.b\E", "a.b", "axb"),
        (r"a$\n?", "a", "a\n"),
        (r"a|ab", "ab", "abb"),
        (r"(a+)+b", "aab", "a" * 5000),
    ],
)
def test_patterns_are_re2(device, pattern, matching, other):
    got = run_op(device, "RegexFullMatch", text([[matching, other]]), pattern=pattern)
    assert_same(got, bools([[True, False]]))


@pytest.mark.parametrize("pattern", [r"(a)\1", "(?=a)a", "("])
def test_invalid_pattern_is_refused_at_load(pattern):
    model, _ = one_node("RegexFullMatch", [text(["a"])], pattern=pattern)
    with pytest.raises(gpurt.ModelError, match="RegexFullMatch.*not valid RE2"):
        session(model, "cpu")


@pytest.mark.parametrize(
    ("action", "locale", "want"),
    [
        ("LOWER", "de_DE.UTF-8", ["straße", "οδοσ", "ii i"]),
        ("UPPER", "not installed", ["STRAßE", "ΟΔΟΣ", "İI I"]),
        ("LOWER", "tr_TR", ["straße", "οδοσ", "iı i"]),
    ],
)
def test_case_changes_letter_by_letter(device, action, locale, want):
    x = text(["Straße", "ΟΔΟΣ", "İI i"])
    got = run_op(device, "StringNormalizer", x, case_change_action=action, locale=locale)
    assert_same(got, text(want))


def test_only_whole_stop_words_are_dropped(device):
    x = text([["Été", "", "été indien", "hiver"]])
    got = run_op(device, "StringNormalizer", x, stopwords=["ÉTÉ"])
    assert_same(got, text([["", "été indien", "hiver"]]))
    assert_same(run_op(device, "StringNormalizer", x, stopwords=["ÉTÉ"], is_case_sensitive=1), x)


@pytest.mark.parametrize(
    "attributes",
    [
        {"tokenexp": "[a-zA-Z0-9_]+"},
        {"tokenexp": r"\b\w\w+\b", "mark": 1},
        {"tokenexp": r"[^ ,]+"},
        {"tokenexp": r"\pL+", "mincharnum": 3},
        {"tokenexp": "a|ab|abab"},
        {"tokenexp": "(a)*"},
        {"tokenexp": r"^.|\S$"},
        {"tokenexp": "nowhere", "mark": 1},
        {"tokenexp": ".", "mark": 1},
        {"separators": [""]},
        {"separators": [" ", r"\.", r"\?", ";"]},
        {"separators": [r"\s+", "a|ab", "東"], "mincharnum": 2, "mark": 1},
    ],
    ids=str,
)
def test_tokenizer(attributes):
    for x in (SENTENCES, SENTENCES[1:].reshape(2, 2)):
        assert_as_onnxruntime("cpu", "Tokenizer", x, **tokenizer(**attributes))


@pytest.mark.parametrize("pattern", [r"\w+", r"\b\w\w+\b", r"[^a-c ]+", r"\d[\w.é]+", "[A-Z'#]+"])
def test_plain_patterns_need_no_re2_and_mean_the_same(pattern, monkeypatch):
    by_re2 = regexes.token_finder(f"(?:{pattern})", 1)
    monkeypatch.setitem(sys.modules, "re2", None)
    plain = regexes.token_finder(pattern, 1)
    for letters in np.random.default_rng(0).choice(list("abzQ19_ .'#é٣\n"), (300, 12)):
        assert plain("".join(letters)) == by_re2("".join(letters))


@pytest.mark.parametrize(
    ("x", "attributes", "message"),
    [
        (SENTENCES, {}, "separators or a tokenexp"),
        (SENTENCES, {"tokenexp": "a", "mincharnum": 0}, "mincharnum"),
        (SENTENCES, {"tokenexp": ".", "mincharnum": 2}, "mincharnum"),
        (SENTENCES, {"tokenexp": 3}, "'tokenexp' is INT, expected STRING"),
        (i64([1]), {"tokenexp": "a"}, "tensor of strings"),
        (text([[["a"]]]), {"tokenexp": "a"}, r"\[N, C\]"),
    ],
)
def test_tokenizer_refusals(x, attributes, message):
    with pytest.raises(gpurt.Error, match=message):
        run_op("cpu", "Tokenizer", x, **tokenizer(**attributes))


def random_pool(rng):
    """Some of the 1-, 2- and 3-grams of six tokens, in shuffled columns."""
    grams = [np.unique(rng.integers(-2, 4, (4 * n * n, n)), axis=0) for n in (1, 2, 3)]
    count = sum(map(len, grams))
    return np.concatenate([group.ravel() for group in grams]), {
        "ngram_counts": [0, grams[0].size, grams[0].size + grams[1].size],
        "ngram_indexes": rng.permutation(count).tolist(),
        "weights": rng.uniform(0.5, 2, count).tolist(),
    }


@pytest.mark.parametrize("strings", [False, True])
@pytest.mark.parametrize(
    ("mode", "shortest", "longest", "skips"),
    [("TF", 1, 3, 0), ("IDF", 2, 3, 2), ("TFIDF", 1, 2, 40), ("TF", 3, 3, 1)],
)
def test_ngram_counts(device, strings, mode, shortest, longest, skips):
    rng = np.random.default_rng(1)
    pool, attributes = random_pool(rng)
    attributes |= (
        {"pool_strings": list(map(str, pool))} if strings else {"pool_int64s": pool.tolist()}
    )
    attributes |= {"min_gram_length": shortest, "max_gram_length": longest, "max_skip_count": skips}
    for shape in [(7, 30), (9,), (3, 1), (2, 0)]:
        x = rng.integers(-3, 5, shape, np.int32)
        x = x.astype(str).astype(object) if strings else x
        model, feeds = one_node("TfIdfVectorizer", [x], mode=mode, **attributes)
        assert_same(session(model, device).run(None, feeds), run_onnxruntime(model, feeds), 1e-5)


PAIRS = {
    "mode": "TFIDF",
    "min_gram_length": 2,
    "max_gram_length": 2,
    "max_skip_count": 0,
    "ngram_counts": [0, 0],
    "pool_int64s": [2**40, 1, 1, 1],
    "ngram_indexes": [3, 1],
    "weights": [10.0, 0.5],
}


def test_ngrams_in_scattered_columns(device):
    attributes = PAIRS | {"max_skip_count": 2**62}
    got = run_op(device, "TfIdfVectorizer", i64([[2**40, 1, 1], [0, 1, 2**40]]), **attributes)
    assert_same(got, f32([[0, 0.5, 0, 20], [0, 0, 0, 0]]))
    got = run_op(device, "TfIdfVectorizer", np.zeros((0, 3), np.int64), **PAIRS)
    assert_same(got, np.zeros((0, 4), np.float32))


@pytest.mark.parametrize(
    "change",
    [
        {"mode": "BM25"},
        {"min_gram_length": 3},
        {"ngram_counts": [0, 1]},
        {"ngram_counts": [0, 9]},
        {"ngram_indexes": [0]},
        {"ngram_indexes": [0, -1]},
        {"ngram_indexes": [0, 2**60]},
        {"pool_int64s": [1, 1, 1, 1]},
        {"pool_strings": ["a"]},
        {"weights": [1.0]},
    ],
    ids=str,
)
def test_damaged_vectorizer_is_refused_at_load(change):
    model, _ = one_node("TfIdfVectorizer", [i32([1])], **PAIRS | change)
    with pytest.raises(gpurt.ModelError, match="TfIdfVectorizer"):
        session(model, "cpu")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The conversion of CountVectorizer")
@pytest.mark.parametrize(
    ("name", "parameters", "options"),
    [
        ("CountVectorizer", {}, {}),
        ("CountVectorizer", {"ngram_range": (1, 3), "binary": True}, {"tokenexp": r"\b\w\w+\b"}),
        ("CountVectorizer", {"analyzer": "char", "ngram_range": (1, 2)}, {}),
        ("TfidfVectorizer", {"stop_words": ["the", "two"], "ngram_range": (1, 2)}, {}),
        ("TfidfVectorizer", {"sublinear_tf": True}, {"separators": [" ", "[.,;?]"]}),
    ],
)
def test_converted_vectorizers(device, name, parameters, options):
    import sklearn.feature_extraction.text
    from skl2onnx import to_onnx
    from skl2onnx.common.data_types import StringTensorType

    fitted = getattr(sklearn.feature_extraction.text, name)(**parameters).fit(SENTENCES)
    model = to_onnx(
        fitted,
        initial_types=[("x", StringTensorType([None, 1]))],
        options={"locale": "C.UTF-8", **options},
    )
    feeds = {"x": SENTENCES[:, None]}
    assert_same(session(model, device).run(None, feeds), run_onnxruntime(model, feeds), 1e-5)
