"""The options, with the methods that only onnxruntime's clients need."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from enum import IntEnum
from typing import Any

from gpurt import options
from gpurt.errors import UnsupportedError
from gpurt.ort.errors import Misuse
from gpurt.ort.values import OrtValue


class ExecutionOrder(IntEnum):
    """Accepted for onnxruntime's sake; it has no effect."""

    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclass(slots=True)
class SessionOptions(options.SessionOptions):
    _initializers: dict[str, OrtValue] = field(default_factory=dict, repr=False)

    def add_initializer(self, name: str, ortvalue: OrtValue, /) -> None:
        """Use this value in place of the model's initializer of that name."""
        self._initializers[name] = OrtValue._checked(name, ortvalue)

    def add_external_initializers(
        self, names: Sequence[str], ortvalues: Sequence[OrtValue], /
    ) -> None:
        if len(names) != len(ortvalues):
            raise Misuse(f"there are {len(names)} names for {len(ortvalues)} initializers")
        for name, ortvalue in zip(names, ortvalues, strict=True):
            self.add_initializer(name, ortvalue)

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def register_custom_ops_library(self, path: str, /) -> None:
        raise UnsupportedError(f"{path}: gpurt loads no libraries of custom operators")


class RunOptions(options.RunOptions):
    __slots__ = ()

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)


def _entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise Misuse(f"the options have no config entry {key!r}")
    return entries[key]


def plain(given: Any) -> options.SessionOptions:
    """gpurt's options from ours, or from real ones that were made before `install()`."""
    if hasattr(given, "graph_optimization_level"):
        names = [own.name for own in fields(options.SessionOptions) if hasattr(given, own.name)]
        given = options.SessionOptions(**{name: getattr(given, name) for name in names})
    return options.checked(given, "sess_options")
