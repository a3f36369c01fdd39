"""Write small Circle and TFLite files, and run them on LiteRT."""

from dataclasses import dataclass

import numpy as np
import pytest

circle = pytest.importorskip("circle_schema").circle
flatbuffers = pytest.importorskip("flatbuffers")

SAME, VALID = 0, 1
RELU, RELU_N1_TO_1, RELU6, TANH = 1, 2, 3, 4


def table(kind, /, **fields):
    """One of the schema's tables, with some fields set."""
    made = getattr(getattr(circle, kind), f"{kind}T")()
    for field, value in fields.items():
        assert hasattr(made, field), field
        setattr(made, field, value)
    return made


def options(kind, /, **fields):
    return table(f"{kind}Options", **fields)


@dataclass(eq=False)
class Tensor:
    """A constant if it has data and is not fed. Computed tensors need only a dtype."""

    data: np.ndarray | None = None
    fed: bool = False
    dtype: object = np.float32
    shape: tuple = ()
    scale: object = None
    zero_point: object = 0
    axis: int = 0
    dynamic: tuple = ()
    fields: dict | None = None  # overrides those of the Tensor table

    def __post_init__(self):
        if self.data is not None:
            self.dtype, self.shape = self.data.dtype, self.shape or self.data.shape


def fed(data, **details):
    return Tensor(data, fed=True, **details)


def out(dtype=np.float32, **details):
    return Tensor(dtype=dtype, **details)


class Net:
    """Operators in running order. Inputs are named x0, x1...; unread results y0, y1..."""

    def __init__(self):
        self.operators = []

    def add(self, name, *inputs, options=None, to=None):
        """Plain arrays are constants, and so are lists and integers, as int32."""
        inputs = [x if x is None or isinstance(x, Tensor) else _constant(x) for x in inputs]
        outputs = to if isinstance(to, list) else [to or out()]
        self.operators.append((name, inputs, outputs, options))
        return outputs if isinstance(to, list) else outputs[0]

    @property
    def tensors(self):
        used = (t for _, inputs, outputs, _ in self.operators for t in (*inputs, *outputs))
        return [t for t in dict.fromkeys(used) if t is not None]

    @property
    def feeds(self):
        return {f"x{i}": t.data for i, t in enumerate(t for t in self.tensors if t.fed)}

    def model(self):
        tensors = self.tensors
        read = {t for _, inputs, _, _ in self.operators for t in inputs}
        inputs, outputs = [t for t in tensors if t.fed], [t for t in tensors if t not in read]
        names = {t: f"t{i}" for i, t in enumerate(tensors)}
        names |= {t: f"x{i}" for i, t in enumerate(inputs)}
        names |= {t: f"y{i}" for i, t in enumerate(outputs)}
        buffers = [table("Buffer")]

        def indices(listed):
            return [-1 if t is None else tensors.index(t) for t in listed]

        graph = table("SubGraph", inputs=indices(inputs), outputs=indices(outputs), operators=[])
        graph.tensors = [_tensor(t, names[t], buffers) for t in tensors]
        for i, (_, sources, results, given) in enumerate(self.operators):
            op = table("Operator", opcodeIndex=i, inputs=indices(sources), outputs=indices(results))
            if given is not None:
                kinds = circle.BuiltinOptions.BuiltinOptions
                op.builtinOptionsType = getattr(kinds, type(given).__name__.removesuffix("T"))
                op.builtinOptions = given
            graph.operators.append(op)
        codes = [_code(name) for name, *_ in self.operators]
        return table("Model", version=3, operatorCodes=codes, subgraphs=[graph], buffers=buffers)

    def tflite(self):
        return pack(self.model(), b"TFL3")

    def circle(self):
        return pack(self.model(), b"CIR0")


def single(name, *inputs, **details):
    net = Net()
    net.add(name, *inputs, **details)
    return net


def pack(model, identifier=b"TFL3"):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), identifier)
    return bytes(builder.Output())


def _constant(x):
    return Tensor(np.asarray(x, None if isinstance(x, np.ndarray | np.generic) else np.int32))


def _code(name):
    code = getattr(circle.BuiltinOperator.BuiltinOperator, name)
    version = 2 if name == "BROADCAST_TO" else 1  # LiteRT has dropped its first
    return table(
        "OperatorCode", deprecatedBuiltinCode=min(code, 127), builtinCode=code, version=version
    )


def _tensor(t, name, buffers):
    kind = getattr(circle.TensorType.TensorType, np.dtype(t.dtype).name.upper())
    made = {"name": name, "type": kind, "shape": list(t.shape)}
    if t.dynamic:
        made["shapeSignature"] = [-1 if i in t.dynamic else n for i, n in enumerate(t.shape)]
        made["shape"] = [1 if i in t.dynamic else n for i, n in enumerate(t.shape)]
    if t.data is not None and not t.fed:
        made["buffer"] = len(buffers)
        buffers.append(table("Buffer", data=np.frombuffer(t.data.tobytes(), np.uint8)))
    if t.scale is not None:
        scale = np.atleast_1d(np.float32(t.scale))
        zero_point = np.zeros(scale.shape, np.int64) + t.zero_point
        made["quantization"] = table(
            "QuantizationParameters", scale=scale, zeroPoint=zero_point, quantizedDimension=t.axis
        )
    return table("Tensor", **made | (t.fields or {}))


def run_litert(content, feeds, kernels="BUILTIN_REF"):
    """The outputs of LiteRT, by default from its reference kernels."""
    return next(stream_litert(content, [feeds], kernels))


def stream_litert(content, frames, kernels="BUILTIN_REF"):
    """The outputs for each set of feeds in turn, from one interpreter that keeps its variables."""
    litert = pytest.importorskip("ai_edge_litert.interpreter")
    peer = litert.Interpreter(
        model_content=content, experimental_op_resolver_type=litert.OpResolverType[kernels]
    )
    indices = {entry["name"]: entry["index"] for entry in peer.get_input_details()}
    for name, index in indices.items():
        peer.resize_tensor_input(index, frames[0][name].shape)
    peer.allocate_tensors()
    for feeds in frames:
        for name, index in indices.items():
            peer.set_tensor(index, feeds[name])
        peer.invoke()
        yield [np.asarray(peer.get_tensor(entry["index"])) for entry in peer.get_output_details()]
