"""Seeded random graphs, grown a node at a time from those that onnxruntime accepts."""

import contextlib

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper

from models import INF, ML, NAN, one_node

ROWS = 7  # while a graph grows; no other length is a multiple of it, so the batch can be told
DIVISIONS = ("Div", "Mod")
WORDS = ["", "a", "b", "A", "é", "a b", "nan"]
_FLOATS = [0.0, -0.0, 0.1, -2.5, 1e-45, -1e-39, 6e-8, 2.0**24, 65504, 3e38, 1e300, INF, -INF, NAN]
_INTEGERS = [127, -128, 255, 2**24 + 1, 2**31 - 1, -(2**31), 2**53 + 2**29 + 1, 2**63 - 1, -(2**63)]


def draw(rng, dtype, shape, awkward=0.0):
    """Small round numbers, which often tie, and among them a share of awkward ones."""
    dtype = np.dtype(dtype)
    if dtype.kind == "O":
        return np.array(rng.choice(WORDS, shape), object)
    if dtype.kind == "b":
        return np.array(rng.random(shape) < 0.5)
    plain, odd = rng.integers(-4, 5, shape), rng.choice(_INTEGERS, shape)
    if dtype.kind == "f":
        plain, odd = plain / 2, rng.choice(_FLOATS, shape)
    with np.errstate(over="ignore"):
        return np.where(rng.random(shape) < awkward, odd, plain).astype(dtype)


class Peer:
    """One node in onnxruntime, which takes inputs of any length."""

    def __init__(self, model):
        options = onnxruntime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 4, 1
        content = model.SerializeToString()
        self._session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])

    def __call__(self, inputs):
        feeds = {f"x{i}": np.asarray(x, order="C") for i, x in enumerate(inputs)}
        return self._session.run(None, feeds)


class RejectedError(Exception):
    """The node that was drawn does not fit its inputs."""


class RandomGraph:
    """A graph under construction. `samples` has an array of each value's dtype and shape."""

    def __init__(self, seed, opset=21, tame=False):
        self.rng, self.opset, self._tame = np.random.default_rng(seed), opset, tame
        self.nodes, self.peers, self.inputs, self.outputs = [], [], [], []
        self.samples, self.constants = {}, {}
        self.rounded = set()  # the values whose last bits depend on the implementation
        self._declared = []

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def draw(self, dtype, shape, awkward=0.1):
        return draw(self.rng, dtype, shape, 0 if self._tame else awkward)

    def input(self, dtype, row, declared=None):
        name = f"in{len(self.inputs)}"
        self.inputs.append(name)
        self.samples[name] = self.draw(dtype, (ROWS, *row), 0)
        code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self._declared.append(helper.make_tensor_value_info(name, code, ["N", *(declared or row)]))
        return name

    def add(self, op_type, *inputs, outputs=1, rounds=False, **attributes):
        """Add a node and return its first output. An input is a value's name or a constant."""
        arrays = [self.samples[x] if type(x) is str else np.asarray(x) for x in inputs]
        model, _ = one_node(op_type, arrays, outputs=outputs, opset=self.opset, **attributes)
        try:
            peer = Peer(model)
            # onnxruntime dies of some integer divisions.
            results = peer(map(np.ones_like, arrays) if op_type in DIVISIONS else arrays)
        except Exception as error:  # onnxruntime's errors have no base of their own
            raise RejectedError from error
        if any(y.size > 2000 or y.ndim > 5 for y in results) or not all(x.size for x in arrays):
            raise RejectedError
        node = model.graph.node[0]
        node.input[:] = [x if type(x) is str else self._constant(x) for x in inputs]
        node.output[:] = [f"v{len(self.nodes)}_{i}" for i in range(outputs)]
        self.samples.update(zip(node.output, results, strict=True))
        if self.rounded.intersection(node.input) or (rounds and arrays[0].dtype.kind == "f"):
            self.rounded.update(node.output)
        self.nodes.append(node)
        self.peers.append(peer)
        return node.output[0]

    def _constant(self, array):
        name = f"c{len(self.constants)}"
        self.constants[name] = np.asarray(array)
        return name

    def model(self, outputs=None):
        outputs = list(map(helper.make_empty_tensor_value_info, outputs or self.outputs))
        constants = [numpy_helper.from_array(x, name) for name, x in self.constants.items()]
        body = helper.make_graph(self.nodes, "g", self._declared, outputs, constants)
        imports = [helper.make_opsetid("", self.opset), helper.make_opsetid(ML, 3)]
        return helper.make_model(body, opset_imports=imports, ir_version=10)

    def feeds(self, rows, awkward):
        """Read-only arrays, in any layout."""
        feeds = {}
        for name in self.inputs:
            sample = self.samples[name]
            x = self.draw(sample.dtype, (2 * rows, *sample.shape[1:]), awkward)
            feeds[name] = self.pick(x[:rows], x[::-2], np.asfortranarray(x[:rows]))
            feeds[name].flags.writeable = False
        return feeds


# Recipes for a node that reads `x`. Each may draw something that does not fit.

_DTYPES = list(map(np.dtype, ["f4", "f4", "f4", "f8", "f2", "i8", "i8", "i4", "i1", "u1", "?"]))
_EXACT = ["Neg", "Abs", "Floor", "Ceil", "Round", "Sign", "Relu", "Not", "IsNaN", "IsInf"]
_EXACT += ["Identity", "BitwiseNot", "Sqrt"]
_ROUNDED = ["Exp", "Log", "Tanh", "Sigmoid", "Erf", "Softplus", "Softsign", "Elu", "LeakyRelu"]
_ROUNDED += ["HardSigmoid", "Reciprocal"]
_BINARY = ["Add", "Add", "Sub", "Mul", "Mul", "Div", "Max", "Min", "Sum", "Equal", "Less"]
_BINARY += ["GreaterOrEqual", "And", "Xor", "BitwiseOr"]
_SUMS = ["Sum", "Mean", "Prod", "L1", "L2", "SumSquare", "LogSumExp"]


def _axis(g, x, spare=0):
    """Seldom the first, so that many graphs keep their rows apart."""
    rank = g.samples[x].ndim + spare
    if not rank:
        raise RejectedError
    axis = int(g.rng.integers(min(1, rank - 1) if g.rng.random() < 0.8 else 0, rank))
    return g.pick(axis, axis - rank)


def _partner(g, x):
    """Another value of the same dtype, or a constant that broadcasts."""
    like = g.samples[x]
    if g.rng.random() < 0.5:
        alike = (n for n, y in g.samples.items() if y.dtype == like.dtype)
        return g.pick(*(name for name in alike if name not in g.rounded))
    shape = [g.pick(1, 3 if n == 1 else n) if n % ROWS else 1 for n in like.shape]
    return g.draw(like.dtype, g.pick(shape[g.rng.integers(len(shape) + 1) :], [], [1, *shape]))


def _indices(g, length, shape):
    length = length if length % ROWS else 1
    return g.rng.integers(-length, length, shape)


def unary(g, x):
    op_type = g.pick(*_EXACT, *_EXACT, *_ROUNDED)
    g.add(op_type, x, rounds=op_type in _ROUNDED)


def binary(g, x):
    operands = g.pick([x, _partner(g, x)], [_partner(g, x), x])
    if g.rng.random() < 0.1:
        g.add("Mod", *operands, fmod=g.pick(1, int(g.samples[x].dtype.kind == "f")))
    else:
        g.add(g.pick(*_BINARY), *operands)


def select(g, x):
    if g.rng.random() < 0.3:
        g.add("Clip", x, *map(np.asarray, np.sort(g.draw(g.samples[x].dtype, 2, 0))))
    else:
        g.add("Where", g.add(g.pick("Less", "Equal"), x, _partner(g, x)), x, _partner(g, x))


def cast(g, x):
    if g.samples[x].dtype != object:
        g.add("Cast", x, to=helper.np_dtype_to_tensor_dtype(g.pick(*_DTYPES)))


def reshape(g, x):
    inner = g.samples[x].shape[1:]
    shapes = [[-1], [0, -1], [-1, 1], [1, -1], [-1, 2], [2, -1], [-1, 0], [0, 1, -1], [0, -1, 2]]
    shapes += [[-1, *inner[::-1]], [1, -1, *inner], [-1, int(np.prod(inner))]]
    g.add("Reshape", x, np.array(g.pick(*shapes), np.int64))


def regroup(g, x):
    match g.pick("Flatten", "Unsqueeze", "Squeeze", "Transpose"):
        case "Flatten":
            g.add("Flatten", x, axis=_axis(g, x))
        case "Unsqueeze":
            g.add("Unsqueeze", x, [_axis(g, x, spare=1)])
        case "Squeeze":
            g.add("Squeeze", x, [_axis(g, x)])
        case "Transpose" if g.samples[x].ndim:
            g.add("Transpose", x, perm=g.rng.permutation(g.samples[x].ndim).tolist())


def join(g, x):
    g.add("Concat", x, *(_partner(g, x) for _ in range(g.pick(1, 1, 2))), axis=_axis(g, x))


def cut(g, x):
    axis, bounds = _axis(g, x), [0, 1, 2, -1, -2, 99, -99, 2**62, -(2**63)]
    length = g.samples[x].shape[axis]
    if g.rng.random() < 0.3:
        g.add("Split", x, [1, length - 1], axis=axis, outputs=2)
    else:
        start, end = g.pick((0, 1), (1, 99), (-1, -99), (g.pick(*bounds), g.pick(*bounds)))
        g.add("Slice", x, [start], [end], [axis], [g.pick(1, 2) * (1 if start < end else -1)])


def gather(g, x):
    axis, like = _axis(g, x), g.samples[x]
    match g.pick("Gather", "Gather", "ArrayFeatureExtractor", "table"):
        case "Gather":
            g.add("Gather", x, _indices(g, like.shape[axis], g.pick((), 2, (2, 1))), axis=axis)
        case "ArrayFeatureExtractor":
            g.add("ArrayFeatureExtractor", x, abs(_indices(g, like.shape[-1], 3) + 1) // 2)
        case "table" if x not in g.rounded:
            codes = g.add("Cast", g.add("Equal", x, _partner(g, x)), to=7)
            table = g.draw(g.pick(np.float32, np.int64, object), g.pick(2, (2, 3), (3, 2, 2)))
            if g.rng.random() < 0.5:
                g.add("ArrayFeatureExtractor", table, codes)
            else:
                g.add("Gather", table, codes, axis=int(g.rng.integers(table.ndim)))


def grow(g, x):
    rank, axis = g.samples[x].ndim, _axis(g, x)
    extra = np.eye(rank, dtype=np.int64)[axis]
    match g.pick("Tile", "Expand", "Pad", "Shape"):
        case "Tile":
            g.add("Tile", x, extra + 1)
        case "Expand":
            g.add("Expand", x, g.pick(extra + 1, [2] + [1] * rank))
        case "Pad":
            g.add("Pad", x, [*extra, *extra * 2], mode=g.pick("constant", "edge", "wrap"))
        case "Shape":
            g.add("Expand", _partner(g, x), g.add("Shape", x))


def reduce(g, x):
    kind, axes = g.pick("Max", "Min", "Max", *_SUMS), {_axis(g, x) % g.samples[x].ndim}
    axes |= g.pick(set(), set(), {g.samples[x].ndim - 1})
    if g.samples[x].dtype.kind == "f" or kind in ("Max", "Min", "Sum"):
        g.add(f"Reduce{kind}", x, sorted(axes), keepdims=g.pick(0, 1), rounds=kind in _SUMS)


def along_axis(g, x):
    axis = _axis(g, x)
    match op_type := g.pick("ArgMax", "ArgMin", "TopK", "CumSum", "Softmax", "Hardmax", "OneHot"):
        case "ArgMax" | "ArgMin":
            g.add(op_type, x, axis=axis, keepdims=g.pick(0, 1), select_last_index=g.pick(0, 1))
        case "TopK":
            g.add(op_type, x, [g.pick(1, 2)], axis=axis, largest=g.pick(0, 1), outputs=2)
        case "CumSum":
            g.add(op_type, x, axis, exclusive=g.pick(0, 1), reverse=g.pick(0, 1), rounds=True)
        case "OneHot":
            g.add(op_type, x, 3, g.draw(np.float32, 2), axis=_axis(g, x, spare=1))
        case _:
            g.add(op_type, x, axis=axis, rounds=op_type == "Softmax")


def multiply(g, x):
    like = g.samples[x]
    width = like.shape[-1] if like.ndim else 1
    weights = g.draw(like.dtype, g.pick((width, 2), (width, 2), (width,), (2, width, 3)), 0)
    match g.pick("MatMul", "biased", "Gemm", "square"):
        case "MatMul":
            g.add("MatMul", x, weights, rounds=True)
        case "biased":
            product = g.add("MatMul", x, weights, rounds=True)
            g.add("Relu", g.add("Add", product, g.draw(like.dtype, g.pick(1, 2, (1, 1, 2)), 0)))
        case "Gemm":
            bias = g.draw(like.dtype, g.pick((), 2, (1, 2)), 0)
            g.add("Gemm", x, weights.T, bias, transB=1, alpha=g.pick(1.0, 0.5), rounds=True)
        case "square":
            g.add("Gemm", x, x, **{g.pick("transA", "transB"): 1}, rounds=True)


def preprocess(g, x):
    like = g.samples[x]
    count = g.pick(1, like.shape[-1]) if like.ndim == 2 and like.shape[-1] % ROWS else 1
    floats, kind = g.draw(np.float32, (2, count)).tolist(), _ML_KINDS.get(like.dtype.kind, "int64")
    match g.pick("Scaler", "Imputer", "Binarizer", "LabelEncoder", "OneHotEncoder"):
        case "Scaler":
            g.add("Scaler", x, offset=floats[0], scale=floats[1])
        case "Imputer" if kind == "float":
            g.add(
                "Imputer", x, imputed_value_floats=floats[0], replaced_value_float=g.pick(NAN, 0.0)
            )
        case "Imputer":
            g.add(
                "Imputer", x, imputed_value_int64s=[7] * count, replaced_value_int64=g.pick(0, -1)
            )
        case "Binarizer":
            g.add("Binarizer", x, threshold=floats[0][0])
        case "LabelEncoder":
            encode(g, x, g.pick(np.float32, np.int64, object))
        case "OneHotEncoder":
            one_hot(g, x)


_ML_KINDS = {"f": "float", "i": "int64", "O": "string"}


def _keys(g, dtype):
    keys = g.draw({"f": np.float32, "O": object}.get(dtype.kind, np.int64), 5, 0.2)
    return np.array(list(dict.fromkeys(key for key in keys.tolist() if key == key)), keys.dtype)


def encode(g, x, dtype):
    keys = _keys(g, g.samples[x].dtype)
    values = g.draw(dtype, len(keys))
    lists = {"keys": keys, "values": values}
    named = {f"{side}_{_ML_KINDS[y.dtype.kind]}s": y.tolist() for side, y in lists.items()}
    return g.add("LabelEncoder", x, **named)


def one_hot(g, x):
    keys = _keys(g, np.dtype(object if g.samples[x].dtype == object else np.int64))
    return g.add("OneHotEncoder", x, **{f"cats_{_ML_KINDS[keys.dtype.kind]}s": keys.tolist()})


# These leave a rounding difference as small as it was, so any value may go through them.
_MOVES = [reshape, regroup, cut, gather]
_RECIPES = [*_MOVES, unary, unary, binary, binary, binary, select, cast, join, grow, reduce]
_RECIPES += [along_axis, multiply, preprocess, preprocess]


def mixed_graph(seed):
    """Operators of every family, with values that have several readers."""
    g = RandomGraph(seed, opset=18 + seed % 6)
    row = g.pick((), (1,), (3,), (4,), (4,), (2, 3), (1, 4), (2, 1, 2))
    for _ in range(g.pick(1, 1, 2, 3)):
        own = g.pick(row, row, (1,) * len(row))
        g.input(g.pick(*_DTYPES, *_DTYPES[:4], object), own, g.pick(own, own, [None] * len(own)))
    size = g.rng.integers(2, 12)
    while len(g.nodes) < size:
        x = g.pick(*g.samples, *list(g.samples)[-2:] * 4)
        with contextlib.suppress(RejectedError):
            g.pick(*(_MOVES if x in g.rounded else _RECIPES))(g, x)
    read = {name for node in g.nodes for name in node.input}
    g.outputs = [name for node in g.nodes for name in node.output if name not in read]
    return g
