"""Turn a node into a function of its inputs, for one device."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from gpurt import dtypes
from gpurt.devices import Namespace
from gpurt.devices.plain import PlainNamespace
from gpurt.errors import MISFITS, Error, InputError, ModelError, OutOfMemoryError
from gpurt.graph import Graph, Node
from gpurt.ops.narrow import WORDS, round_to
from gpurt.ops.registry import operator_of
from gpurt.types import TensorType, Type

HOST = PlainNamespace()
FAILURES = (MemoryError, *MISFITS)  # what `blame` can explain


def bind(
    node: Node, graph: Graph, xp: Namespace, bodies: Mapping[str, Any] | None = None
) -> Callable[..., Any]:
    """Do the node's load-time work. `bodies` are its subgraphs, compiled."""
    operator, xp = operator_of(node), xp.at(node.label)
    in_types, out_types = graph.types_of(node.inputs), graph.types_of(node.outputs)
    keywords = operator.keywords({**node.attributes, **(bodies or {})}, in_types, out_types)
    try:
        if operator.prepared:
            call = operator.function(xp, **keywords)
        else:
            call = partial(operator.function, xp, **keywords)
    except FAILURES as error:
        raise blame(error, node.label, default=ModelError) from error

    if "words" in node.attributes:
        return _on_words(call, node.attributes["words"], _tensor_dtypes(out_types))
    if operator.widen_half and dtypes.FLOAT16 in _tensor_dtypes([*in_types, *out_types]):
        call = _in_float32(call, xp, operator.host, _tensor_dtypes(out_types))
    if not operator.exact and any(map(_is_narrow_float, _tensor_dtypes(out_types))):
        call = _rounded(call, xp, _tensor_dtypes(out_types))
    return call


@np.errstate(all="ignore")
def evaluate(node: Node, graph: Graph, inputs: Sequence[Any]) -> tuple[Any, ...] | None:
    """The node's results at load, or None if it fails. It fails again if it ever runs."""
    try:
        return as_results(bind(node, graph, HOST)(*inputs))
    except FAILURES:
        return None


def blame(
    error: BaseException, label: str, inputs: Sequence[Any] = (), default: type[Error] = InputError
) -> Error:
    """The error to raise when the node called `label` has failed."""
    if isinstance(error, Error):
        return type(error)(f"{label}: {error}")
    if isinstance(error, MemoryError):
        return OutOfMemoryError(f"{label}: out of memory: {error}")
    shapes = ", ".join(str(list(x.shape)) for x in inputs if hasattr(x, "shape"))
    return default(f"{label}: {error}" + (f" (its inputs have shapes {shapes})" if shapes else ""))


def as_results(result: Any) -> tuple[Any, ...]:
    """What an operator returned, as a tuple in which rank 0 is an array like any other rank."""
    return tuple(map(_unscalar, result)) if type(result) is tuple else (_unscalar(result),)


def _unscalar(value: Any) -> Any:
    if isinstance(value, str):
        return np.array(value, dtype=object)
    return np.asarray(value) if isinstance(value, np.generic) else value


def _tensor_dtypes(types: Sequence[Type | None]) -> list[np.dtype]:
    return [t.dtype if isinstance(t, TensorType) else dtypes.BOOL for t in types]


def _is_narrow_float(dtype: np.dtype) -> bool:
    return dtypes.is_narrow(dtype) and dtypes.storage(dtype).kind == "f"


def _in_float32(
    call: Callable[..., Any], xp: Namespace, host: Collection[int], out_dtypes: list[np.dtype]
) -> Callable[..., Any]:
    astype = partial(xp.kernels.elementwise.astype, xp)

    def widen(position: int, x: Any) -> Any:
        if x is None or x.dtype != np.float16:
            return x
        return x.astype(np.float32) if position in host else astype(x, dtypes.FLOAT32)

    def widened(*inputs: Any) -> tuple[Any, ...]:
        wide = [widen(i, x) for i, x in enumerate(inputs)]
        results = zip(as_results(call(*wide)), out_dtypes, strict=False)
        return tuple(astype(y, dtype) if dtype == np.float16 else y for y, dtype in results)

    return widened


def _on_words(
    call: Callable[..., Any], words: Collection[int], out_dtypes: list[np.dtype]
) -> Callable[..., Any]:
    """The operator sees arrays of bfloat16 itself; see `passes.fusions.words.py`."""

    def viewed(*inputs: Any) -> tuple[Any, ...]:
        results = call(
            *[x.view(dtypes.BFLOAT16) if i in words else x for i, x in enumerate(inputs)]
        )
        pairs = zip(results if type(results) is tuple else [results], out_dtypes, strict=False)
        return tuple(
            [y.astype(dtypes.BFLOAT16, copy=False).view(d) if d == WORDS else y for y, d in pairs]
        )

    return viewed


def _rounded(
    call: Callable[..., Any], xp: Namespace, out_dtypes: list[np.dtype]
) -> Callable[..., Any]:
    def rounded(*inputs: Any) -> tuple[Any, ...]:
        results = zip(as_results(call(*inputs)), out_dtypes, strict=False)
        return tuple(round_to(xp, y, d) if _is_narrow_float(d) else y for y, d in results)

    return rounded
