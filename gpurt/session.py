"""The public face of gpurt."""

from __future__ import annotations

import copy
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from gpurt.devices import selection
from gpurt.engine import Request
from gpurt.errors import DeviceError, InputError
from gpurt.executor.termination import watching
from gpurt.forks import cached_property
from gpurt.importers.model import ModelMetadata
from gpurt.importers.source import ModelLike, Source
from gpurt.options import RunOptions, SessionOptions, checked
from gpurt.symbols import shown
from gpurt.types import TensorType, Type

if TYPE_CHECKING:
    from gpurt.insight.explanation import Explanation
    from gpurt.insight.profiling import Profile
    from gpurt.tables.matching import Columns
    from gpurt.tables.model import TableModel


@dataclass(frozen=True)
class NodeArg:
    """An input or output, spelled as onnxruntime spells it."""

    name: str
    type: str
    shape: list[int | str | None]


class InferenceSession:
    """A model, planned for one device and ready to run. It can be shared between threads.

    `model` is a path, bytes or an `onnx.ModelProto`. `device` is "auto" (a working GPU, else the
    CPU), "cpu", "cuda" or "cuda:N"; without it, `providers` decides, and then `GPURT_DEVICE`.
    """

    def __init__(
        self,
        model: ModelLike,
        sess_options: SessionOptions | None = None,
        providers: Sequence[str | tuple[str, Mapping[str, Any]]] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        *,
        device: str | None = None,
    ) -> None:
        options = checked(sess_options, "sess_options")
        request = selection.requested(device, providers, provider_options)
        self._engine = Request(Source.read(model), options, request).load()

    @property
    def device(self) -> str:
        """Where the model runs: "cpu", or a GPU such as "cuda:0"."""
        return self._engine.choice.name

    @property
    def fallback_reason(self) -> str | None:
        """Why "auto" chose the CPU, or None if it did not."""
        return self._engine.choice.fallback_reason

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
        *,
        output_device: str | None = None,
    ) -> list[Any]:
        """Compute the named values, which may be intermediate ones, or else all the outputs.

        Results are CuPy arrays if any feed is on the GPU, else numpy arrays, unless
        `output_device` is "cpu" or "cuda". They are complete, and share memory with nothing.
        """
        if type(input_feed) is not dict:
            check_feed(input_feed)
        if output_device is not None:
            self._check_output_device(output_device)
        outputs = self._engine.outputs if output_names is None else self._names(output_names)
        if run_options is None:
            return self._engine.run(outputs, input_feed, output_device)
        return watching(run_options, self._engine.run, outputs, input_feed, output_device)

    def predict(self, table: Any, *, columns: Columns = None) -> Any:
        """Score a table or a record, and return the results in the same kind of container.

        It takes a pandas, Polars, pyarrow, cuDF or Dask table, a dict of values, a list of such
        dicts, a dict of columns, or a numpy array, which gives a dict of arrays.

        Columns feed the inputs of the same name, and a lone `[N, F]` input takes the F numeric
        columns. `columns` overrides that: a list of names, or a dict from inputs to names.
        """
        dask = sys.modules.get("dask.dataframe")
        if dask and isinstance(table, dask.DataFrame):
            from gpurt.tables import cluster

            return cluster.predict_lazily(self._tables, table, columns)
        return self._tables.predict(table, columns)

    def warm_up(self, max_rows: int = 1, *, feeds: Mapping[str, Any] | None = None) -> None:
        """Compile and capture now what batches of up to `max_rows` rows would wait for.

        It makes up feeds unless it is given some, as a network with other free lengths needs.
        """
        from gpurt.insight.warming import warm_session

        if feeds is not None:
            check_feed(feeds)
        warm_session(self._engine, lambda: self._tables, max_rows, feeds)

    @cached_property
    def _tables(self) -> TableModel:
        from gpurt.tables.model import TableModel

        return TableModel(self._engine)

    def _names(self, output_names: Sequence[str]) -> tuple[str, ...]:
        listed = isinstance(output_names, Iterable) and not isinstance(output_names, str)
        names = tuple(output_names) if listed else ()
        if not listed or not all(isinstance(name, str) for name in names):
            raise InputError(f"output_names is {output_names!r}, expected a list of names or None")
        return names or self._engine.outputs

    def _check_output_device(self, output_device: str) -> None:
        if output_device not in ("cpu", "cuda"):
            raise InputError(f"output_device is {output_device!r}, expected 'cpu' or 'cuda'")
        if output_device == "cuda" and self.device == "cpu":
            raise DeviceError("output_device is 'cuda', but the session runs on the CPU")

    def get_inputs(self) -> list[NodeArg]:
        """The inputs that a run must feed."""
        model = self._engine.model
        names = [name for name in model.graph.inputs if name not in model.defaults]
        return [_argument(name, model.graph.types[name]) for name in names]

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have a default."""
        model = self._engine.model
        return [_argument(name, model.graph.types[name]) for name in model.defaults]

    def get_outputs(self) -> list[NodeArg]:
        model = self._engine.model
        declared, inferred = model.declared_outputs, model.graph.types
        return [_argument(n, declared[n], inferred[n]) for n in self._engine.outputs]

    def get_providers(self) -> list[str]:
        gpu = [] if self.device == "cpu" else [selection.CUDA_PROVIDER]
        return [*gpu, selection.CPU_PROVIDER]

    def get_modelmeta(self) -> ModelMetadata:
        return copy.deepcopy(self._engine.model.metadata)

    def explain(self, batch: int = 1, *, dims: Mapping[str, int] | None = None) -> Explanation:
        """The plan's steps and transfers, and the memory that they need for `batch` rows.

        `dims` gives lengths to the inputs' other named dimensions, which are 32 otherwise.
        """
        from gpurt.insight.explanation import Explanation

        return Explanation(self._engine, batch, dims)

    def profile(self, input_feed: Mapping[str, Any]) -> Profile:
        """Run the model a few times on these feeds, and time each step and transfer."""
        from gpurt.insight.profiling import Profile

        check_feed(input_feed)
        return Profile(self._engine, input_feed)

    def __repr__(self) -> str:
        return f"<gpurt.InferenceSession {self._engine.request.source.name!r} on {self.device}>"

    def __getstate__(self) -> dict[str, Any]:
        return self._engine.request.stored()

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._engine = Request.restored(state).load()


InferenceSession.__module__ = "gpurt"  # pickles name the public class, not this internal module


def check_feed(input_feed: object) -> None:
    if not isinstance(input_feed, Mapping):
        kind = type(input_feed).__name__
        raise InputError(f"input_feed is a {kind}, expected a dict from input names to arrays")


def _argument(name: str, type_: Type, inferred: Type | None = None) -> NodeArg:
    """What an output's declared type leaves open is filled in, as onnxruntime does."""
    dims, found = (list(map(shown, getattr(t, "shape", None) or ())) for t in (type_, inferred))
    if isinstance(type_, TensorType) and type_.shape is None:
        dims = found
    elif len(dims) == len(found):
        for i, (dim, known) in enumerate(zip(dims, found, strict=True)):
            if dim is None or (isinstance(dim, str) and isinstance(known, int)):
                dims[i] = known
    return NodeArg(name, str(type_), dims)
