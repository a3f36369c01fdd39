"""A model on a device: its plans, and the way of a run from raw feeds to the caller's outputs."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from gpurt import dtypes, feeds, forks, importers
from gpurt.admission import Admission, Names
from gpurt.devices import Namespace, selection
from gpurt.devices.cpu import CpuNamespace
from gpurt.devices.plain import PlainNamespace
from gpurt.devices.selection import Choice
from gpurt.errors import MISFITS, DeviceError, Error, InputError, UnsupportedError
from gpurt.executor.chunks import Chunking
from gpurt.executor.cpu import CpuPlan
from gpurt.executor.ownership import owned
from gpurt.executor.program import Program
from gpurt.graph import Graph
from gpurt.importers import Model
from gpurt.importers.source import ModelLike, Source
from gpurt.limits import REMEMBERED
from gpurt.options import GraphOptimizationLevel, SessionOptions, thread_count
from gpurt.passes import optimize
from gpurt.passes.rewrites.packed_weights import store_by_columns
from gpurt.symbols import bindings, substitute
from gpurt.types import element

PICKLE_FORMAT = 1
MAX_PLANS = 16  # one for each choice of outputs and of defaults that are overridden
_FORM = operator.attrgetter("__class__", "dtype", "shape")


class Plan(Protocol):
    graph: Graph

    @property
    def programs(self) -> list[Program]:
        """In the order in which they run."""

    def run(self, feeds: list[Any], device_feeds: bool, device_outputs: bool) -> list[Any]: ...

    def chunking(self, feeds: list[Any], rows: int) -> Chunking | None:
        """How it takes `rows` rows like those of host `feeds`; None if it cannot cut them up."""


class _Known(NamedTuple):
    """What follows from the names, dtypes and shapes of feeds that needed no converting."""

    inputs: Names
    texts: Names  # arrays of objects, which must be strings each time
    plan: Plan


@dataclass(frozen=True)
class Request:
    """All that it takes to load a model, in this process or in another."""

    source: Source
    options: SessionOptions
    device: str  # as `selection.requested` gives it

    @classmethod
    def of(cls, model: ModelLike, device: str | None) -> Request:
        """With the default options."""
        requested = selection.requested(device)
        return cls(Source.read(model), SessionOptions(), requested)

    def load(self) -> Engine:
        model, choice = importers.load(self.source), selection.choose(self.device)
        try:
            model = replace(model, graph=store_by_columns(model.graph))
            engine = Engine(self, model, choice)
            engine.plan(engine.outputs)
        except Error as error:
            raise type(error)(f"{self.source.name}: {error}") from error
        return engine

    def stored(self) -> dict[str, Any]:
        """What a pickle holds: built-in values only, so that it opens in every later release."""
        source, options = self.source, self.options
        return {
            "format": PICKLE_FORMAT,
            "model": source.content,
            "name": source.name,
            "folders": [str(folder) for folder in source.folders],
            "device": self.device,
            "intra_op_num_threads": int(options.intra_op_num_threads),
            "graph_optimization_level": int(options.graph_optimization_level),
            "allow_tf32": bool(options.allow_tf32),
            "cuda_graphs": bool(options.cuda_graphs),
        }

    @classmethod
    def restored(cls, state: Mapping[str, Any]) -> Request:
        if state["format"] > PICKLE_FORMAT:
            raise UnsupportedError(f"the pickle has format {state['format']}; upgrade gpurt")
        source = Source.of_bytes(state["model"], state["name"], list(map(Path, state["folders"])))
        level = GraphOptimizationLevel(state["graph_optimization_level"])
        options = SessionOptions(state["intra_op_num_threads"], level, state["allow_tf32"])
        options.cuda_graphs = state.get("cuda_graphs", True)  # the first pickles lack it
        return cls(source, options, state["device"])


class Engine:
    def __init__(self, request: Request, model: Model, choice: Choice) -> None:
        self.request, self.model, self.choice, self.gpu = request, model, choice, choice.gpu
        options = request.options
        self._level = options.graph_optimization_level
        self.threads = thread_count(options)
        self._host = CpuNamespace(self.threads, bool(options.allow_tf32))
        self._plans: dict[tuple[Names, Names, bool], tuple[Plan, Callable[..., bool] | None]] = {}
        self._planning = forks.Lock()
        self._constants: Any = None
        graph = model.graph
        self._known_forms: dict[Hashable, _Known] = {}
        elements = {name: element(type_) for name, type_ in graph.types.items()}
        self._narrow = {name: dtype for name, dtype in elements.items() if dtypes.is_narrow(dtype)}
        fuses = self._level >= GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        self._in_words = fuses and self.gpu is not None and self.gpu.has_bfloat16
        self.admit = Admission(model, self.gpu, self._in_words)
        self.outputs = tuple(graph.outputs)

    def with_graph(self, graph: Graph) -> Engine:
        """An engine for a rewritten form of the model, on the same device."""
        return Engine(self.request, replace(self.model, graph=graph), self.choice)

    @contextmanager
    def device(self) -> Iterator[Namespace]:
        """For work outside any plan. What it makes is complete when the block ends."""
        if self.gpu is None:
            yield self._host
            return

        from gpurt.devices.cuda.support.namespace import CudaNamespace

        with self.gpu.stream_context() as context:
            yield CudaNamespace(self._host.threads, self._host.allow_tf32)
            context.finish()

    def plan(self, outputs: Names, inputs: Names | None = None, values: Any = None) -> Plan:
        """The plan that computes `outputs` from `inputs`, by default the required ones.

        The usual one assumes that some lengths are positive. Feeds that belie it get another.
        """
        key = outputs, self.admit.required if inputs is None else inputs, True
        plan, suits = self._plans.get(key) or self._planned(key)
        if suits and values is not None and not suits(*[getattr(x, "shape", ()) for x in values]):
            key = *key[:2], False
            plan, _ = self._plans.get(key) or self._planned(key)
        return plan

    def _planned(self, key: tuple[Names, Names, bool]) -> tuple[Plan, Callable[..., bool] | None]:
        with self._planning:
            if key not in self._plans:
                plan = self._make_plan(*key)
                self._plans[key] = plan, _guard(plan.graph) if plan.graph.assumptions else None
            if len(self._plans) > MAX_PLANS:
                del self._plans[list(self._plans)[1]]  # the oldest but the usual one
                self._known_forms = {}
            return self._plans[key]

    def _make_plan(self, outputs: Names, inputs: Names, assume: bool) -> Plan:
        graph = self.model.graph
        if unknown := set(outputs).difference(graph.inputs, graph.constants, graph.producers()):
            offered = f"its outputs are {graph.outputs}"
            raise InputError(f"the model has no value called {min(map(repr, unknown))}; {offered}")
        defaults = {name: x for name, x in self.model.defaults.items() if name not in inputs}
        constants = graph.constants | defaults
        graph = replace(graph, inputs=list(inputs), outputs=list(outputs), constants=constants)
        graph = optimize(graph, self._level, assume, on_cpu=self.gpu is None)
        tuned = self._level >= GraphOptimizationLevel.ORT_ENABLE_BASIC
        if self.gpu is None:
            return CpuPlan(graph, self._host, tuned)

        from gpurt.executor.cuda import Constants, CudaPlan
        from gpurt.passes.fusions.words import hold_in_words

        graph = hold_in_words(graph) if self._in_words else graph
        self._constants = self._constants or Constants()
        cuda_graphs = bool(self.request.options.cuda_graphs)
        host = PlainNamespace(self.threads, self._host.allow_tf32)  # for strings and shapes
        return CudaPlan(graph, host, self.gpu, self._constants, tuned, cuda_graphs)

    def run(self, outputs: Names, given: Mapping[str, Any], output_device: str | None) -> list[Any]:
        # A server sends the same kind of arrays again and again, and they need no second look.
        try:
            form = (outputs, *given, *map(_FORM, given.values())) if type(given) is dict else None
            known = self._known_forms.get(form)
        except (AttributeError, TypeError):
            form = known = None
        try:
            if known and all(map(feeds.are_strings, map(given.__getitem__, known.texts))):
                values, plan, device_feeds = [*map(given.get, known.inputs)], known.plan, False
            else:
                inputs, values, device_feeds = self.admit(given)
                plan = self.plan(outputs, inputs, values)
                if form and all(map(_is_as_given, values, map(given.get, inputs))):
                    texts = tuple(name for name in inputs if given[name].dtype.hasobject)
                    self._remember(form, _Known(inputs, texts, plan))
            stay = device_feeds if output_device is None else output_device == "cuda"
            results = plan.run(values, device_feeds, stay)
            if self._narrow:
                results = list(map(_as, map(self._narrow.get, outputs), results))
            return results if stay else owned(results, values)
        except MemoryError as error:  # outside any step: converting a feed, or copying a result
            raise DeviceError(f"out of memory: {error}") from error

    def _remember(self, form: Hashable, known: _Known) -> None:
        if len(self._known_forms) >= REMEMBERED:
            self._known_forms = {}
        self._known_forms[form] = known


def _guard(graph: Graph) -> Callable[..., bool]:
    @lru_cache(REMEMBERED)
    def suits(*shapes: tuple[int, ...]) -> bool:
        known = bindings(graph.input_shapes(), shapes)
        try:
            return all(substitute(length, known) > 0 for length in graph.assumptions)
        except MISFITS:  # the other plan will say what is wrong
            return False

    return suits


def _is_as_given(value: Any, given: Any) -> bool:
    return value is given and type(value) is np.ndarray


def _as(dtype: np.dtype | None, value: Any) -> Any:
    """A result in its narrow type, if it has one."""
    if dtype is None or value is None:
        return value
    if type(value) is list:
        return [_as(dtype, item) for item in value]
    if value.dtype == np.uint16:  # words, which come down as every narrow result does
        return (value if isinstance(value, np.ndarray) else value.get()).view(dtype)
    return value.astype(dtype)
