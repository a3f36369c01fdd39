"""The processor, and LLVM's way from code to its instructions. Numba's settings are obeyed."""

from __future__ import annotations

import functools
import os
from typing import Any

from llvmlite import binding, ir


def _host_features() -> str:
    try:
        return binding.get_host_cpu_features().flatten()
    except RuntimeError:
        return ""


_NAME = os.environ.get("NUMBA_CPU_NAME") or binding.get_host_cpu_name()
_FLAGS = os.environ.get("NUMBA_CPU_FEATURES", "" if _NAME == "generic" else _host_features())
FEATURES = {feature[1:] for feature in _FLAGS.split(",") if feature.startswith("+")}

IS_ARM = binding.get_process_triple().startswith(("aarch64", "arm64"))
CONVERTS_HALVES = IS_ARM or "f16c" in FEATURES
VECTOR_BYTES = 64 if "avx512bw" in FEATURES else 32 if "avx" in FEATURES else 16
REGISTERS = 32 if IS_ARM or VECTOR_BYTES == 64 else 16


def lanes_for(itemsize: int, length: int) -> int:
    """A register's worth. Short rows do without 512 bits, which slow an older Xeon's clock."""
    return min(VECTOR_BYTES, 32 if length * itemsize <= 32 else 64) // itemsize


@functools.cache
def _compiler() -> tuple[Any, Any, Any]:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    target, context = (
        binding.Target.from_triple(binding.get_process_triple()),
        binding.create_context(),
    )
    machine = target.create_target_machine(_NAME, _FLAGS, codemodel="jitdefault", jit=True)
    engine = binding.create_mcjit_compiler(binding.parse_assembly("", context), machine)
    return context, machine, engine


def address_of(function: ir.Function) -> int:
    """Compile a function whose name is new, for the life of the process. One thread at a time."""
    context, machine, engine = _compiler()
    function.module.triple, function.module.data_layout = machine.triple, str(machine.target_data)
    module = binding.parse_assembly(str(function.module), context)
    module.verify()
    options = binding.create_pipeline_tuning_options(speed_level=1)
    options.loop_unrolling = options.loop_vectorization = options.slp_vectorization = False
    passes = binding.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)
    engine.add_module(module)
    engine.finalize_object()
    address = engine.get_function_address(function.name)
    engine.remove_module(module)
    return address
