"""Between `TypeProto` and gpurt's types."""

from __future__ import annotations

from onnx import TensorShapeProto, TypeProto, helper

from gpurt import dtypes
from gpurt.symbols import Dim, shown, symbol
from gpurt.types import MapType, OptionalType, SequenceType, TensorType, Type


def from_proto(proto: TypeProto) -> Type | None:
    """The type, or None where the proto leaves the kind or the element type open."""
    match proto.WhichOneof("value"):
        case "tensor_type" if proto.tensor_type.elem_type:
            tensor = proto.tensor_type
            shape = tuple(map(_dim, tensor.shape.dim)) if tensor.HasField("shape") else None
            return TensorType(dtypes.from_onnx(tensor.elem_type), shape)
        case "sequence_type" if item := from_proto(proto.sequence_type.elem_type):
            return SequenceType(item)
        case "optional_type" if item := from_proto(proto.optional_type.elem_type):
            return OptionalType(item)
        case "map_type" if item := from_proto(proto.map_type.value_type):
            return MapType(dtypes.from_onnx(proto.map_type.key_type), item)
    return None


def to_proto(type_: Type) -> TypeProto:
    if isinstance(type_, TensorType):
        shape = None if type_.shape is None else tuple(map(shown, type_.shape))
        return helper.make_tensor_type_proto(dtypes.to_onnx(type_.dtype), shape)
    if isinstance(type_, SequenceType):
        return helper.make_sequence_type_proto(to_proto(type_.item))
    if isinstance(type_, OptionalType):
        return helper.make_optional_type_proto(to_proto(type_.item))
    return helper.make_map_type_proto(dtypes.to_onnx(type_.key), to_proto(type_.item))


def _dim(dim: TensorShapeProto.Dimension) -> Dim:
    fixed = dim.HasField("dim_value") and dim.dim_value >= 0  # some exporters write -1
    return dim.dim_value if fixed else symbol(str(dim.dim_param))
