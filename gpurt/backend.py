"""The `onnx.backend` API, as a module: `onnx.backend.test.BackendTest(gpurt.backend)`.

Devices are spelled as that API spells them: "CPU", "CUDA" or "CUDA:N".
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend.base import BackendRep, namedtupledict

from gpurt import dtypes, importers
from gpurt.devices import selection
from gpurt.errors import Error, InputError
from gpurt.importers.source import ModelLike, Source
from gpurt.options import SessionOptions
from gpurt.session import InferenceSession

__all__ = ["PreparedModel", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class PreparedModel(BackendRep):
    """A model that is ready to run many times."""

    def __init__(self, session: InferenceSession) -> None:
        self.session = session
        self._required = [arg.name for arg in session.get_inputs()]
        self._overridable = [arg.name for arg in session.get_overridable_initializers()]
        self._outputs = namedtupledict("Outputs", [arg.name for arg in session.get_outputs()])

    def run(self, inputs: Any, **_: Any) -> tuple[Any, ...]:
        """The outputs, by position or by name, for a dict, a list of inputs or a single one."""
        feeds = _by_name(inputs, self._required + self._overridable)
        return self._outputs(*self.session.run(None, feeds))


def supports_device(device: str) -> bool:
    try:
        selection.choose(selection.requested(device.lower()))
    except Error:
        return False
    return True


def is_compatible(model: ModelLike, device: str = "CPU", **_: Any) -> bool:
    """Whether the model is valid, gpurt has all its operators, and the device works."""
    try:
        importers.load(Source.read(model))
    except Error:
        return False
    return supports_device(device)


def prepare(
    model: ModelLike, device: str = "CPU", *, sess_options: SessionOptions | None = None, **_: Any
) -> PreparedModel:
    return PreparedModel(InferenceSession(model, sess_options, device=device.lower()))


def run_model(model: ModelLike, inputs: Any, device: str = "CPU", **kwargs: Any) -> tuple[Any, ...]:
    return prepare(model, device, **kwargs).run(inputs)


def run_node(
    node: onnx.NodeProto,
    inputs: Any,
    device: str = "CPU",
    outputs_info: Sequence[tuple[np.dtype, tuple[int, ...]]] | None = None,
    *,
    opset_version: int | None = None,
    **kwargs: Any,
) -> tuple[Any, ...]:
    """Run one node, by default in its domain's newest opset. Omitted inputs take no value.

    Output types are inferred, so `outputs_info` is not needed.
    """
    feeds = _by_name(inputs, [name for name in node.input if name])
    graph = helper.make_graph(
        [node],
        node.op_type,
        [helper.make_value_info(name, _type_of(name, value)) for name, value in feeds.items()],
        [helper.make_empty_tensor_value_info(name) for name in node.output if name],
    )
    versions = {domain: last for domain, (_, last) in onnx.defs.C.schema_version_map().items()}
    versions[node.domain] = opset_version or versions.get(node.domain, 1)
    imports = [helper.make_opsetid(*item) for item in versions.items()]
    return run_model(helper.make_model(graph, opset_imports=imports), feeds, device, **kwargs)


def _by_name(inputs: Any, names: list[str]) -> Mapping[str, Any]:
    if isinstance(inputs, Mapping):
        return inputs
    values = inputs if isinstance(inputs, list | tuple) else [inputs]
    if len(values) > len(names):
        raise InputError(f"got {len(values)} inputs, expected {names}")
    return dict(zip(names, values, strict=False))


def _type_of(name: str, value: Any) -> onnx.TypeProto:
    """A list of arrays is a sequence; anything else is a tensor."""
    if isinstance(value, list) and value and all(hasattr(item, "shape") for item in value):
        item = _type_of(name, value[0])
        item.tensor_type.ClearField("shape")
        return helper.make_sequence_type_proto(item)
    array = value if isinstance(getattr(value, "dtype", None), np.dtype) else np.asarray(value)
    try:
        code = dtypes.to_onnx(dtypes.STRING if array.dtype.kind in "UST" else array.dtype)
    except KeyError:
        raise InputError(f"input '{name}' is {array.dtype}, which is not an ONNX type") from None
    return helper.make_tensor_type_proto(code, array.shape)
