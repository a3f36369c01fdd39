"""A session with all of onnxruntime's methods."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, replace
from typing import Any

from gpurt import feeds, session
from gpurt.engine import Engine, Request
from gpurt.errors import InputError, ModelError
from gpurt.importers.source import ModelLike
from gpurt.options import RunOptions
from gpurt.ort import background, files, memory, options
from gpurt.ort.binding import IOBinding
from gpurt.ort.errors import MissingInput, Misuse
from gpurt.ort.providers import Providers
from gpurt.ort.values import OrtValue, as_feed
from gpurt.session import NodeArg

Names = Sequence[str] | None
_AS_IT_IS: AbstractContextManager[None] = nullcontext()


class InferenceSession(session.InferenceSession):
    """Of `kwargs`, only `enable_fallback` has an effect.

    Clients read `_model_path`, `_providers` and the like, so those have onnxruntime's names.
    """

    def __init__(
        self,
        path_or_bytes: ModelLike,
        sess_options: Any = None,
        providers: Sequence[str | tuple[str, Mapping[str, Any]]] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        settings = options.plain(sess_options)
        insists = settings._entries.get("session.disable_cpu_ep_fallback") == "1"
        self._enable_fallback = str(kwargs.get("enable_fallback")) not in ("0", "False")
        self._enable_fallback &= not insists
        wanted = Providers.of(providers, provider_options, self._enable_fallback)
        source = files.read(path_or_bytes, getattr(sess_options, "_initializers", {}))
        try:
            self._adopt(Request(source, settings, wanted.device).load(), wanted)
        except ModelError as error:
            raise files.refusal(source, error) from error
        if settings.optimized_model_filepath:
            files.save(source, settings)
        path = os.fspath(path_or_bytes) if isinstance(path_or_bytes, str | os.PathLike) else None
        self._model_path = path
        self._sess_options = sess_options or options.SessionOptions()

    @property
    def _model_bytes(self) -> bytes | None:
        return None if self._model_path else self._engine.request.source.content

    def _adopt(self, engine: Engine, wanted: Providers) -> None:
        self._engine, self._stream = engine, wanted.stream
        vars(self).pop("_tables", None)
        self._inputs_meta, self._outputs_meta = super().get_inputs(), super().get_outputs()
        self._output_types = {output.name: output.type for output in self._outputs_meta}
        self._providers = super().get_providers()
        self._provider_options = wanted.in_use(engine.choice)
        wanted.warn_if_unmet(engine.choice)

    def run(  # type: ignore[override]
        self,
        output_names: Names,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """The results are on the host, wherever the feeds are."""
        with self._on_users_stream(input_feed):
            return self._run(output_names, input_feed, run_options, "cpu")

    def run_with_ort_values(
        self,
        output_names: Names,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        """The results are on the GPU if a feed is, and the session too."""
        with self._on_users_stream(input_dict_ort_values):
            results = self._run(output_names, input_dict_ort_values, run_options, None)
        return self._wrapped(output_names or self._engine.outputs, results)

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        if getattr(iobinding, "_session", None) is not self:
            raise Misuse("iobinding must be an IOBinding of this session")
        if not (names := list(iobinding._outputs)):
            raise Misuse("no output is bound")
        on_gpu = any(output.place is not None for output in iobinding._outputs.values())
        output_device, writing = "cpu", _AS_IT_IS
        if on_gpu and (gpu := self._engine.gpu):
            output_device, writing = "cuda", iobinding._writing(gpu.index)
        with self._on_users_stream(iobinding._inputs), writing:
            try:
                results = self._run(names, iobinding._inputs, run_options, output_device)
            except InputError as error:
                raise Misuse(str(error)) from error
            iobinding._deliver(self._wrapped(names, results))

    def run_async(
        self,
        output_names: Names,
        input_feed: Mapping[str, Any],
        callback: background.Callback,
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Another thread runs the model, and calls `callback(results, user_data, error)`."""
        self._require_inputs(input_feed)
        run = functools.partial(self.run, output_names, dict(input_feed), run_options)
        background.submit(run, callback, user_data)

    def get_inputs(self) -> list[NodeArg]:
        return list(self._inputs_meta)

    def get_outputs(self) -> list[NodeArg]:
        return list(self._outputs_meta)

    def get_session_options(self) -> options.SessionOptions:
        return self._sess_options

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return self._provider_options

    def set_providers(self, providers: Any = None, provider_options: Any = None) -> None:
        """Move the model to the device that they choose. If that fails, it stays as it was."""
        wanted = Providers.of(providers, provider_options, self._enable_fallback)
        engine = self._engine
        if wanted.device not in (engine.request.device, engine.choice.name):
            engine = replace(engine.request, device=wanted.device).load()
        self._adopt(engine, wanted)

    def disable_fallback(self) -> None:
        """`set_providers` then raises if none of its list works. A run never changes device."""
        self._enable_fallback = False

    def enable_fallback(self) -> None:
        self._enable_fallback = True

    def end_profiling(self) -> str:
        """The name of the profile's file, and none is written: see `profile`."""
        return ""

    def _run(
        self, names: Names, given: Mapping[str, Any], run_options: Any, output_device: str | None
    ) -> list[Any]:
        if isinstance(given, Mapping) and OrtValue in map(type, given.values()):
            given = {name: as_feed(value) for name, value in given.items()}
        try:
            return super().run(names, given, run_options, output_device=output_device)
        except InputError:
            self._require_inputs(given)
            raise

    def _require_inputs(self, given: Mapping[str, Any]) -> None:
        session.check_feed(given)
        required = [x.name for x in self._inputs_meta if not x.type.startswith("optional")]
        if missing := [name for name in required if name not in given]:
            found = f"are missing from input feed ({list(given)})."
            raise MissingInput(f"Required inputs ({missing}) {found}") from None

    def _on_users_stream(self, given: Mapping[str, Any]) -> AbstractContextManager[None]:
        if not self._stream or self._engine.gpu is None:
            return _AS_IT_IS
        session.check_feed(given)
        # The host reads its feeds at once, and the stream may still be writing to pinned memory.
        wait = not all(feeds.is_on_gpu(getattr(x, "_value", x)) for x in given.values())
        return memory.gpu().on_stream(self._engine.gpu.index, self._stream, wait)

    def _wrapped(self, names: Iterable[str], results: list[Any]) -> list[OrtValue]:
        return list(map(OrtValue, results, map(self._output_types.get, names)))

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"model_path": self._model_path}

    def __setstate__(self, state: dict[str, Any]) -> None:
        request = Request.restored(state)
        self._adopt(request.load(), Providers(request.device))
        self._model_path, self._enable_fallback = state["model_path"], True
        self._sess_options = options.SessionOptions(**asdict(request.options))


InferenceSession.__module__ = "gpurt.ort"  # pickles name the public class
