"""Make up plausible feeds from a model's input types."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from gpurt import dtypes
from gpurt.errors import InputError
from gpurt.graph import Graph, Node
from gpurt.importers import Model
from gpurt.ml.keys import LookupTable
from gpurt.symbols import shown
from gpurt.types import MapType, OptionalType, SequenceType, TensorType, Type, element

FREE_LENGTH = 32  # of a free dimension that is not the batch: a sentence, or a very small image
_TABLE_ROWS, _TABLE_WIDTH = 1000, 4096
_ITEMS, _MAP_KEYS = 2, 8  # of a sequence, and of a map
_VOCABULARY = 1000  # the most keys that values are drawn from


class Lengths:
    """The length of every free dimension of a model's inputs. A first dimension is the batch."""

    def __init__(self, model: Model, batch: int, dims: Mapping[str, int] | None = None) -> None:
        if not isinstance(dims, Mapping | None):
            raise InputError(f"dims is {dims!r}, expected a dict from names to lengths")
        declared = [_shape(type_) for type_ in required_inputs(model).values()]
        shapes = [shape for shape in declared if shape]
        symbols = [dim for shape in shapes for dim in shape if isinstance(dim, str)]
        for name, length in [("batch", batch), *(dims or {}).items()]:
            if not isinstance(length, int | np.integer) or length < 0:
                raise InputError(f"{name} is {length!r}, expected an integer from 0 up")
        if unknown := [name for name in dims or () if name not in symbols]:
            free = sorted(set(symbols))
            raise InputError(f"no input has a dimension {unknown[0]!r}; the named ones are {free}")
        first = {shape[0] for shape in shapes}
        self.batch = int(batch)
        self.named: dict[str, int] = {
            name: self.batch if name in first else FREE_LENGTH for name in symbols
        }
        self.named |= {name: int(length) for name, length in (dims or {}).items()}
        batched = [d for d in first if not isinstance(d, int) and d not in (dims or ())]
        self.has_batch = bool(batched) or None in declared
        self._others = [symbol for symbol in self.named if symbol not in batched]

    def clause(self) -> str:
        """To end a sentence with: ", for a batch of 8, length = 32"."""
        parts = [f"a batch of {self.batch:,}"] if self.has_batch else []
        parts += [f"{name} = {self.named[name]:,}" for name in self._others]
        return f", for {', '.join(parts)}" if parts else ""

    def given_to(self, type_: Type) -> Type:
        """An input's type, with a number for every length."""
        if isinstance(type_, MapType):
            return replace(type_, length=_MAP_KEYS)
        if not isinstance(type_, TensorType):
            whole = replace(type_, item=self.given_to(type_.item))
            return replace(whole, length=_ITEMS) if isinstance(whole, SequenceType) else whole
        dims = [None] if type_.shape is None else map(shown, type_.shape)
        usual = itertools.chain([self.batch], itertools.repeat(FREE_LENGTH))
        lengths = (
            n if isinstance(n, int) else self.named.get(n or "", other)
            for n, other in zip(dims, usual, strict=False)
        )
        return TensorType(type_.dtype, tuple(lengths))


def required_inputs(model: Model) -> dict[str, Type]:
    graph = model.graph
    return {name: graph.types[name] for name in graph.inputs if name not in model.defaults}


def usual_batch(model: Model) -> int:
    """A batch that is quick to run: many rows of a table, but one image or one sentence."""
    shapes: list[Any] = [_shape(type_) for type_ in required_inputs(model).values()]
    widths = [TensorType(dtypes.BOOL, shape and shape[1:]).size for shape in shapes]
    narrow = all(width is not None and width <= _TABLE_WIDTH for width in widths)
    return _TABLE_ROWS if narrow and all(len(shape or ()) <= 2 for shape in shapes) else 1


def make_feeds(model: Model, lengths: Lengths) -> dict[str, Any]:
    """Seeded values: the model's own categories if it has any, else normal floats, or 0 and 1."""
    random, readers = np.random.default_rng(0), model.graph.consumers()

    def make(type_: Type, known: list[Any]) -> Any:
        if isinstance(type_, OptionalType):
            return make(type_.item, known)
        if isinstance(type_, SequenceType):
            return [make(type_.item, known) for _ in range(_ITEMS)]
        if isinstance(type_, MapType):
            keys = known or list(map(str if type_.key == dtypes.STRING else int, range(_MAP_KEYS)))
            values = _tensor(random, element(type_), (len(keys),), [])
            return dict(zip(keys, values.tolist(), strict=True))
        return _tensor(random, type_.dtype, type_.shape, known)

    try:
        feeds = {
            name: make(lengths.given_to(type_), _categories(model.graph, readers, name))
            for name, type_ in required_inputs(model).items()
        }
    except (MemoryError, ValueError) as error:
        raise InputError(f"the inputs are too large to make up: {error}") from error
    if model.features:
        _suit_recipes(random, feeds, readers)
    return feeds


def _suit_recipes(
    random: np.random.Generator, feeds: dict[str, Any], readers: Mapping[str, list[Node]]
) -> None:
    """A native pipeline may refuse unknown categories, and take logarithms of its numbers."""
    for name, x in feeds.items():
        if x.dtype.kind == "f":
            np.abs(x, out=x)
        for node in readers[name] if x.dtype.kind == "f" else ():
            for recipe in node.attributes["columns"] if node.op_type == "Columns" else ():
                if node.inputs[recipe.source] == name and type(recipe.table) is LookupTable:
                    keys = recipe.table.keys[np.isfinite(recipe.table.keys)]
                    x[:, recipe.index] = random.choice(keys if len(keys) else [0], len(x))


def _tensor(
    random: np.random.Generator, dtype: np.dtype, shape: Any, known: list[Any]
) -> np.ndarray:
    if not known and dtypes.storage(dtype).kind in "fc":
        return np.asarray(random.standard_normal(shape, np.float32)).astype(dtype)
    # 0 and 1 are valid as an index, a mask or a count; digits as text, or as a number to be cast.
    choices = np.array(known or (list("0123") if dtype == dtypes.STRING else [0, 1]), dtype)
    return choices[random.integers(len(choices), size=np.prod(shape, dtype=int))].reshape(shape)


def _shape(type_: Type) -> tuple[int | str | None, ...] | None:
    if isinstance(type_, MapType):
        return ()
    if isinstance(type_, TensorType):
        return None if type_.shape is None else tuple(map(shown, type_.shape))
    return _shape(type_.item)


def _categories(graph: Graph, readers: Mapping[str, list[Node]], name: str) -> list[Any]:
    """The keys that an input is first looked up in, however it has been reshaped or split up."""
    type_ = graph.types[name]
    dtype = type_.key if isinstance(type_, MapType) else element(type_)
    # One of many numeric columns may be a category, and that says nothing about the others.
    if dtype.kind == "f" and (_shape(type_) or ())[1:] != (1,):
        return []
    pending, seen = deque([name]), {name}
    while pending:
        for node in readers[pending.popleft()]:
            if keys := next(_keys(node, dtype), None):
                return keys[:_VOCABULARY]
            if dtype == dtypes.STRING or node.op_type in ("Identity", "Reshape", "Cast"):
                onward = [n for n in node.outputs if n and element(graph.types[n]) == dtype]
                pending.extend(n for n in onward if n not in seen)
                seen.update(onward)
    return []


def _keys(node: Node, dtype: np.dtype) -> Iterator[list[Any]]:
    for name, value in node.attributes.items():
        if isinstance(value, LookupTable) and value.keys.dtype == dtype:
            yield value.keys.tolist()
        elif isinstance(value, np.ndarray) and name.endswith("_vocabulary"):
            yield value.tolist()
        elif isinstance(value, dict) and isinstance(next(iter(value), 0), str):
            yield list(value) if dtype == dtypes.STRING else []
