"""A hostile or damaged ONNX model gives a result or a `gpurt.Error`, and is never run as code.

GPURT_FUZZ_ROUNDS multiplies the number of mutants, for a long run.
"""

import ast
import os
import sys
from pathlib import Path

import numpy as np
import pytest

import gpurt
from gpurt.cli import demo_model

import mutations
from forests import fraud_feeds, fraud_like
from models import f32, graph, session
from random_graphs import ROWS, mixed_graph
from random_pipelines import pipeline
from standard_cases import cases_of

ROUNDS = int(os.environ.get("GPURT_FUZZ_ROUNDS", "1"))
PACKAGE = Path(gpurt.__file__).parent
MARK = "*/ hostile(); /*"


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")
class TestMutants:
    def test_of_random_graphs(self, device, tmp_path):
        jobs = [("fraud", fraud_like().SerializeToString(), fraud_feeds(5), s) for s in range(40)]
        for seed in range(20 * ROUNDS if device == "cpu" else ROUNDS):
            for make in (mixed_graph, pipeline):
                g = make(seed)
                original = g.model().SerializeToString(), g.feeds(ROWS, awkward=0.1)
                jobs += [(f"{make.__name__}({seed})", *original, 20 * seed + i) for i in range(20)]
        mutations.survive(jobs, device, tmp_path)

    @pytest.mark.slow
    def test_of_each_operator(self, device, pytestconfig, tmp_path):
        cases, jobs = cases_of(pytestconfig), []
        # Nothing bounds a loop, so a mutant of one may rightly run for ever.
        for name in (n for n, op in cases.operators.items() if op not in ("", "Loop")):
            model, ((inputs, _), *_) = cases[name].model, cases[name].data_sets
            feeds = dict(zip((x.name for x in model.graph.input), inputs, strict=True))
            original = model.SerializeToString(), feeds
            jobs += [(name, *original, len(jobs) + i) for i in range(ROUNDS)]
        mutations.survive(jobs, device, tmp_path)


def marked(model):
    """The model with MARK in every name, and in its categories and labels."""
    body = model.graph
    for item in (body, *body.input, *body.output, *body.initializer, *body.node):
        item.name += MARK
    for value in body.input:
        for dim in value.type.tensor_type.shape.dim:
            if dim.dim_param:
                dim.dim_param += MARK
    for node in body.node:
        for names in (node.input, node.output):
            names[:] = [name and name + MARK for name in names]
        for attribute in node.attribute:
            if attribute.name.endswith("_strings"):
                attribute.strings[:] = [s + MARK.encode() for s in attribute.strings]
    return model


@pytest.mark.cuda
def test_no_text_of_a_model_reaches_cuda_source(monkeypatch):
    from gpurt.devices.cuda import elementwise
    from gpurt.devices.cuda.support import launch

    elementwise.evaluator.cache_clear()
    elementwise._walks.cache_clear()
    compiled, compile_ = [], launch._compiled
    monkeypatch.setattr(launch, "_compiled", lambda *key: compiled.append(key) or compile_(*key))
    chain = """g (int32[N, 2] x) => (float[N, 2] y) {
        q = Div(x, x)  c = Cast <to = 1> (q)  y = Gelu <approximate = "tanh"> (c) }"""
    for model in (graph(chain), demo_model.build()):
        loaded = session(marked(model), "cuda")
        fill = {"tensor(string)": np.array(MARK, object)}
        shapes = {x.name: (3, x.shape[1]) for x in loaded.get_inputs()}
        types = {x.name: x.type for x in loaded.get_inputs()}
        loaded.run(None, {n: np.full(shapes[n], fill.get(types[n], 1)) for n in shapes})
    assert any("struct Generated" in source for source, _, _ in compiled)
    assert not any("hostile" in source + name for source, name, _ in compiled)


def test_one_function_compiles_cuda_and_nothing_compiles_python():
    builtins = {"exec", "eval", "compile", "__import__"}
    compilers = {"RawModule", "RawKernel", "ElementwiseKernel", "ReductionKernel", "fuse"}
    found = [
        path.relative_to(PACKAGE).as_posix()
        for path in PACKAGE.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if (isinstance(node, ast.Name) and node.id in builtins | compilers)
        or (isinstance(node, ast.Attribute) and node.attr in compilers)
    ]
    assert found == ["devices/cuda/support/launch.py"]


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        ('y = Concat <axis = 0> (x, "")', "is required"),
        ('y = Einsum <equation = "i,i"> (x, "")', "is required"),
        ('y = Einsum <equation = "?"> (x)', "not an equation"),
        ("y, z = Split <num_outputs = 1> (x)", "num_outputs is 1"),
        ("y = ReduceSum <keepdims = 2> (x)", "keepdims is 2"),
    ],
)
def test_what_mutants_have_found(nodes, words):
    with pytest.raises(gpurt.Error, match=words):
        session(graph(f"g (float[2] x) => (y) {{ {nodes} }}"), "cpu").run(None, {"x": f32([1, 2])})
