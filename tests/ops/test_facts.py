"""What registrations say of their operators is complete, and true of the standard's own cases."""

import copy
import itertools
from contextlib import suppress

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import gpurt
from gpurt.ops.registry import all_operators
from gpurt.passes.analyses.rows import trace_rows
from gpurt.symbols import bindings, substitute
from gpurt.types import TensorType

from models import assert_same, assert_types_hold, session
from standard_cases import cases_of

RUNNING = [o for each in all_operators().values() for o in each.values() if not o.lowering]

WITHOUT_ROWS = {
    "a chunk would draw other numbers than the whole batch": """Bernoulli Multinomial RandomNormal
        RandomNormalLike RandomUniform RandomUniformLike TrainingDropout""",
    "it gives a shape, whose elements are followed as expressions": "Dimensions Shape Size",
    "its result is made from a few numbers, or from one item": """BlackmanWindow CastMap
        DequantizePacked DictVectorizer HammingWindow HannWindow ImageDecoder MelWeightMatrix""",
    "a row's result depends on where the row stands": "EyeLike MaxUnpool Range",
    "the data decides how many results a row has": "NonMaxSuppression NonZero Unique",
    "one scale comes from the whole batch": "DynamicQuantizeLinear DynamicQuantizeLSTM",
    "it is made after every analysis": "View",
    "it updates weights, not a batch": "Adagrad Adam Momentum",
    "what it carries may change shape, or be padded to the longest row": "Loop Scan-8",
    "a sequence or an optional cannot be cut into rows": """ConcatFromSequence Optional
        OptionalGetElement OptionalHasElement SequenceAt SequenceConstruct SequenceEmpty
        SequenceErase SequenceInsert SequenceLength SplitToSequence""",
}
SIZED_BY_DATA = """Compress ImageDecoder Loop NonMaxSuppression NonZero StringNormalizer StringSplit
    Unique"""
# `passes/test_rows.py` has these.
NO_CASE_WITH_A_BATCH = (
    "AffineGrid ArrayFeatureExtractor ConstantOfShape DeformConv If StringSplit Tile"
)


def test_every_operator_says_how_rows_pass_or_is_listed_with_why_they_cannot():
    names = {o.name + "-8" * (o.name == "Scan") for o in RUNNING if o.rows is None}
    assert names == set(" ".join(WITHOUT_ROWS.values()).split())


def test_every_operator_gives_its_shapes():
    assert [o.name for o in RUNNING if not o.shape and not o.formals] == ["SequenceEmpty"]


def pytest_generate_tests(metafunc):
    if "operator" in metafunc.fixturenames:
        metafunc.parametrize(
            "operator", sorted(set(cases_of(metafunc.config).operators.values()) - {""})
        )


def tensor_cases(config, operator):
    """Each case of the operator that takes and gives tensors, and runs: its model and feeds."""
    cases = cases_of(config)
    for name in (name for name, own in cases.operators.items() if own == operator):
        model, ((inputs, outputs), *_) = cases[name].model, cases[name].data_sets
        if all(isinstance(x, np.ndarray | np.generic) for x in (*inputs, *outputs)):
            feeds = {
                x.name: np.asarray(value)
                for x, value in zip(model.graph.input, inputs, strict=True)
            }
            with suppress(gpurt.Error):
                session(model, "cpu").run(None, feeds)
                yield name, model, feeds


def with_inputs(model, feeds, shapes):
    """The model with only the inputs in `shapes`. The other feeds become constants."""
    model = copy.deepcopy(model)
    model.graph.ClearField("input")
    for name, x in feeds.items():
        if name in shapes:
            code = helper.np_dtype_to_tensor_dtype(x.dtype)
            model.graph.input.append(helper.make_tensor_value_info(name, code, shapes[name]))
        else:
            model.graph.initializer.append(numpy_helper.from_array(x, name))
    return model


@pytest.mark.parametrize("free", [False, True], ids=["fixed", "symbolic"])
def test_inferred_shapes_are_the_true_ones_and_leave_nothing_open(pytestconfig, operator, free):
    for name, model, feeds in tensor_cases(pytestconfig, operator):
        first = dict(itertools.islice(feeds.items(), 1))
        first = {n: x for n, x in first.items() if x.ndim > (operator == "ConstantOfShape")}
        shapes = {n: [None] * x.ndim if free else x.shape for n, x in first.items()}
        loaded = session(with_inputs(model, feeds, shapes), "cpu", optimize=False)
        graph = loaded._engine.model.graph
        results = dict(zip(graph.outputs, loaded.run(None, first), strict=True))
        assert_types_hold(loaded, first, results)
        if operator not in SIZED_BY_DATA.split() and not free and name != "test_scan_sum":  # Scan-8
            known = bindings(graph.input_shapes(), [x.shape for x in first.values()])
            for y, value in results.items():
                if isinstance(type_ := graph.types[y], TensorType):
                    assert type_.shape is not None, name
                    assert tuple(substitute(n, known) for n in type_.shape) == value.shape, name


def batched_along(model, axes, out_axes):
    """The model between transposes, so that a batch along the first axes reaches those given."""
    model, nodes = copy.deepcopy(model), list(model.graph.node)
    for x in model.graph.input:
        order = list(range(1, len(x.type.tensor_type.shape.dim)))
        order.insert(axes[x.name], 0)
        nodes.insert(0, helper.make_node("Transpose", [f"{x.name}'"], [x.name], perm=order))
        x.name += "'"
    for y, (axis, rank) in zip(model.graph.output, out_axes, strict=True):
        order = [axis, *(i for i in range(rank) if i != axis)]
        nodes.append(helper.make_node("Transpose", [y.name], [f"{y.name}'"], perm=order))
        y.CopyFrom(helper.make_empty_tensor_value_info(f"{y.name}'"))
    graph = onnx.GraphProto(node=nodes)
    model.graph.ClearField("node")
    model.graph.node.extend(graph.node)
    return model


def with_batches(cases):
    """Many cases have one image, so it and whatever goes with it get a second."""
    for _, model, feeds in cases:
        yield model, feeds
        single = [name for name, x in feeds.items() if x.ndim > 2 and len(x) == 1]
        for names in (single[:1], single) if single else ():
            yield model, feeds | {n: np.concatenate([feeds[n], np.flip(feeds[n])]) for n in names}


def ways_to_batch(feeds):
    """An axis of one input alone, or with the like axis of each other input that is as long."""
    for name, x in feeds.items():
        for axis, length in enumerate(x.shape):
            if length > 1:
                yield {name: axis}
                for shift in (0, 1):  # axes line up from the front, or from the end
                    places = {n: axis + shift * (y.ndim - x.ndim) for n, y in feeds.items()}
                    yield {
                        n: i
                        for n, i in places.items()
                        if i >= 0 and feeds[n].shape[i : i + 1] == (length,)
                    }


def test_whatever_is_traced_gives_the_same_rows_in_any_batch(pytestconfig, operator):
    """The batch goes along every axis of every input, where the facts must often refuse it."""
    traced = 0
    for model, feeds in with_batches(itertools.islice(tensor_cases(pytestconfig, operator), 12)):
        if sum(x.size for x in feeds.values()) > 20_000 or model.opset_import[0].domain:
            continue
        try:
            whole = session(with_inputs(model, feeds, {}), "cpu").run(None, {})
        except gpurt.InputError:  # its second image went without something that it needs
            continue
        for axes in map(dict, {tuple(way.items()) for way in ways_to_batch(feeds)}):
            rows = {f"{n}'": np.moveaxis(feeds[n], axis, 0) for n, axis in axes.items()}
            plain = with_inputs(model, feeds, {n: [None, *rows[f"{n}'"].shape[1:]] for n in axes})
            (count,) = {len(x) for x in rows.values()}
            places = [[(i, y.ndim) for i, n in enumerate(y.shape) if n == count] for y in whole]
            for out_axes in itertools.product(*places):
                try:
                    loaded = session(batched_along(plain, axes, out_axes), "cpu")
                except gpurt.ModelError:  # Transpose lacks the type in this opset
                    continue
                if trace_rows(loaded._engine.plan(loaded._engine.outputs).graph):
                    traced += 1
                    picks = [count - 1, *range(count)]  # another order, and another size
                    got = loaded.run(None, {n: x[picks] for n, x in rows.items()})
                    want = [
                        np.moveaxis(y, i, 0)[picks]
                        for y, (i, _) in zip(whole, out_axes, strict=True)
                    ]
                    assert_same(got, want, 2e-2 if want[0].itemsize < 4 else 1e-4, 1e-5)
    ruled = any(o.rows for o in RUNNING if o.name == operator)
    assert traced or not ruled or operator in NO_CASE_WITH_A_BATCH.split()
