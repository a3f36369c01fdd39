"""Session and run options, spelled as onnxruntime spells them."""

from __future__ import annotations

import copy
import operator
import os
from dataclasses import dataclass, field
from enum import IntEnum

from gpurt.errors import InputError


class GraphOptimizationLevel(IntEnum):
    """DISABLE_ALL runs node by node. BASIC adds chunking and replay; the others add fusion too."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    """Accepted for onnxruntime's sake; it has no effect."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


@dataclass(slots=True)
class SessionOptions:
    """How a session runs its model. The session takes a copy."""

    intra_op_num_threads: int = 0  # 0 is every core that the process may use
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    allow_tf32: bool = False  # float32 matrix products on tensor cores, with 10-bit mantissas
    cuda_graphs: bool = field(default=True, kw_only=True)  # capture repeated runs, and replay them

    # The rest is accepted for onnxruntime's sake and has no effect.
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: int = 0
    inter_op_num_threads: int = 0
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    optimized_model_filepath: str = ""
    profile_file_prefix: str = "onnxruntime_profile_"
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    _entries: dict[str, str] = field(default_factory=dict, repr=False)

    def __setstate__(self, state: tuple[None, dict[str, object]]) -> None:
        """An earlier release's pickle lacks the options that have been added since."""
        SessionOptions.__init__(self)
        for name, value in state[1].items():
            setattr(self, name, value)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return self._entries[key]

    def add_free_dimension_override_by_name(self, name: str, value: int) -> None:
        """No effect: a plan is specialised to the shapes that it meets."""

    def add_free_dimension_override_by_denotation(self, denotation: str, value: int) -> None:
        """No effect: a plan is specialised to the shapes that it meets."""


@dataclass(slots=True)
class RunOptions:
    """Setting `terminate` stops the runs that were given these options. The rest has no effect."""

    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False
    terminate: bool = False
    _entries: dict[str, str] = field(default_factory=dict, repr=False)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return self._entries[key]


def checked(options: SessionOptions | None, argument: str) -> SessionOptions:
    """A copy of a caller's options, which later changes to them do not reach."""
    if not isinstance(options, SessionOptions | None):
        kind = f"{type(options).__module__}.{type(options).__name__}"
        raise InputError(f"{argument} is a {kind}, expected a gpurt.SessionOptions")
    options = copy.deepcopy(options or SessionOptions())
    options.graph_optimization_level = _optimization_level(options)
    return options


def _optimization_level(options: SessionOptions) -> GraphOptimizationLevel:
    """The level, which may also be a number or onnxruntime's own constant."""
    level = options.graph_optimization_level
    try:
        return GraphOptimizationLevel(operator.index(level))
    except (TypeError, ValueError):
        expected = "expected a GraphOptimizationLevel"
        raise InputError(f"graph_optimization_level is {level!r}, {expected}") from None


def thread_count(options: SessionOptions) -> int:
    threads = options.intra_op_num_threads
    if not hasattr(threads, "__index__") or threads < 0:
        raise InputError(f"intra_op_num_threads is {threads!r}, expected an integer from 0 up")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return int(threads) or cores or 1
