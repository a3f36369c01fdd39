"""Choose a device from a list of providers, as leniently as onnxruntime does."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, field
from typing import Any

from gpurt.devices import selection
from gpurt.devices.selection import CPU_PROVIDER, CUDA_PROVIDER, Choice
from gpurt.errors import InputError

STREAM = "user_compute_stream"


@dataclass(frozen=True)
class Providers:
    """What a caller's list comes to."""

    device: str  # as `selection.requested` gives it
    options: dict[str, dict[str, str]] = field(default_factory=dict)  # of each, as strings
    stream: int = 0  # the address of the stream that runs go on, if there is one

    @classmethod
    def of(cls, providers: Any, provider_options: Any, fallback: bool) -> Providers:
        given = selection.options_by_provider(providers, provider_options) if providers else {}
        options = {name: {str(k): str(v) for k, v in own.items()} for name, own in given.items()}
        listed = list(options.items())
        if fallback and CUDA_PROVIDER in options:
            listed.append((CPU_PROVIDER, {}))
        elif fallback and CPU_PROVIDER not in options:
            listed = []
        stream = options.get(CUDA_PROVIDER, {}).get(STREAM) or "0"
        if not stream.isdecimal() or int(stream) >> 64:
            raise InputError(f"{STREAM} is {stream!r}, expected the address of a CUDA stream")
        return cls(selection.requested(None, listed), options, int(stream))

    def in_use(self, choice: Choice) -> dict[str, dict[str, str]]:
        """The options of each provider that a session on this device has."""
        cpu = {CPU_PROVIDER: dict(self.options.get(CPU_PROVIDER, {}))}
        if choice.gpu is None:
            return cpu
        cuda = self.options.get(CUDA_PROVIDER, {}) | {
            "device_id": str(choice.gpu.index),
            STREAM: str(self.stream),
            f"has_{STREAM}": str(int(self.stream != 0)),
        }
        return {CUDA_PROVIDER: cuda} | cpu

    def warn_if_unmet(self, choice: Choice) -> None:
        if self.options and self.options.keys().isdisjoint(self.in_use(choice)):
            why = f" ({choice.fallback_reason})" if choice.fallback_reason else ""
            unmet = f"none of the providers {list(self.options)} is available{why}"
            warnings.warn(f"{unmet}, so gpurt runs on {choice.name}", stacklevel=4)
