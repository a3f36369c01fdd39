"""What is listed here has been released. Add to it with care, and never take away."""

import dataclasses
import inspect
import tomllib
from pathlib import Path

import typer.main

import gpurt
from gpurt.cli import app, demo_model

from models import session

SESSION = {
    "__init__": "(model, sess_options=None, providers=None, provider_options=None, *, device=None)",
    "run": "(output_names, input_feed, run_options=None, *, output_device=None)",
    "predict": "(table, *, columns=None)",
    "warm_up": "(max_rows=1, *, feeds=None)",
    "explain": "(batch=1, *, dims=None)",
    "profile": "(input_feed)",
    "get_inputs": "()",
    "get_outputs": "()",
    "get_overridable_initializers": "()",
    "get_providers": "()",
    "get_modelmeta": "()",
}
READING = "--columns --encoding --decimal --no-header"
COMMANDS = {
    "demo": "--device",
    "run": f"MODEL INPUT --output -o --keep --device --raw-text --scheduler {READING}",
    "inspect": "MODEL --device --batch --dim --dot",
    "profile": f"MODEL [INPUT] --device --batch --dim --trace {READING}",
    "compare": f"MODEL [INPUT] --device --reference --batch --dim --rtol --atol {READING}",
    "doctor": "--device",
}


def public(thing):
    return {name for name in dir(thing) if not name.startswith("_")}


def signature(function):
    """Without annotations and `self`."""
    parameters = inspect.signature(function).parameters.values()
    plain = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return str(inspect.Signature(plain))


def test_names():
    assert set(gpurt.__all__) == {
        *("InferenceSession", "Predictor", "SessionOptions", "RunOptions"),
        *("GraphOptimizationLevel", "ExecutionMode", "get_available_providers", "get_device"),
        *("Error", "ModelError", "UnsupportedError", "InputError", "DeviceError"),
        *("backend", "__version__"),
    }
    for name in gpurt.__all__:
        value = getattr(gpurt, name)
        assert not name.endswith("Error") or issubclass(value, gpurt.Error)
    assert signature(gpurt.get_device) == signature(gpurt.get_available_providers) == "()"
    assert {"prepare", "run_model", "run_node", "supports_device"} <= public(gpurt.backend)


def test_session():
    loaded = session(demo_model.build(), "cpu")
    assert public(loaded) == {*SESSION, "device", "fallback_reason"} - {"__init__"}
    assert {name: signature(getattr(type(loaded), name)) for name in SESSION} == SESSION
    assert public(loaded.get_inputs()[0]) == {"name", "type", "shape"}


def test_ort():
    """Its methods' arguments are held to onnxruntime's own, in `ort/`."""
    assert set(gpurt.ort.__all__) == {
        *("install", "capi", "__version__", "get_version_string", "get_build_info"),
        *("InferenceSession", "IOBinding", "OrtValue", "NodeArg", "ModelMetadata"),
        *("SessionOptions", "RunOptions"),
        *("GraphOptimizationLevel", "ExecutionMode", "ExecutionOrder"),
        *("get_available_providers", "get_all_providers", "get_device", "preload_dlls"),
        *("disable_telemetry_events", "enable_telemetry_events"),
        *("set_default_logger_severity", "set_default_logger_verbosity"),
    }
    assert signature(gpurt.ort.install) == "()"
    assert public(gpurt.ort.InferenceSession) - public(gpurt.InferenceSession) == {
        *("io_binding", "run_with_iobinding", "run_with_ort_values", "run_async"),
        *("set_providers", "get_provider_options", "get_session_options"),
        *("disable_fallback", "enable_fallback", "end_profiling"),
    }
    assert public(gpurt.ort.IOBinding) == {
        *("bind_input", "bind_cpu_input", "bind_ortvalue_input"),
        *("bind_output", "bind_ortvalue_output", "get_outputs", "copy_outputs_to_cpu"),
        *("synchronize_inputs", "synchronize_outputs"),
        *("clear_binding_inputs", "clear_binding_outputs"),
    }
    assert public(gpurt.ort.OrtValue) == {
        *("ortvalue_from_numpy", "ortvalue_from_numpy_with_onnx_type"),
        *("ortvalue_from_shape_and_type", "from_dlpack", "numpy", "update_inplace"),
        *("data_ptr", "device_name", "shape", "data_type", "element_type", "tensor_size_in_bytes"),
        *("has_value", "is_tensor", "is_sparse_tensor", "is_tensor_sequence"),
    }


def test_predictor():
    methods = "predict", "margin", "apply", "contributions"
    signatures = dict.fromkeys(methods, "(X)") | {"warm_up": "(max_rows=1)"}
    assert {name: signature(getattr(gpurt.Predictor, name)) for name in signatures} == signatures
    assert signature(gpurt.Predictor.__init__) == "(model, *, device=None, options=None)"
    assert public(gpurt.Predictor) == {
        *signatures,
        *("predict_proba", "decision_function", "score_samples"),
        *("classes_", "feature_names_in_", "device", "fallback_reason", "session"),
    }


def test_options():
    effective = dataclasses.fields(gpurt.SessionOptions)[:4]
    assert {field.name: field.default for field in effective} == {
        "intra_op_num_threads": 0,
        "graph_optimization_level": gpurt.GraphOptimizationLevel.ORT_ENABLE_ALL,
        "allow_tf32": False,
        "cuda_graphs": True,
    }
    assert not gpurt.SessionOptions(0, 99, False, False).enable_cpu_mem_arena  # keeps its place


def test_reports():
    loaded = session(demo_model.build(), "cpu")
    plan, profile = loaded.explain(), loaded.profile(demo_model.customers())
    assert public(plan) == {"device", "steps", "peak_bytes", "to_dot"}
    assert public(plan.steps[0]) == {"operator", "place", "nodes", "results"}
    assert public(plan.steps[0].results[0]) == {"name", "type", "shape", "nbytes"}
    assert public(profile) == {"device", "steps", "seconds", "save_trace"}
    assert public(profile.steps[0]) == {"operator", "place", "nodes", "seconds"}
    assert (signature(plan.to_dot), signature(profile.save_trace)) == ("()", "(path)")


def test_command_line():
    def words(command):
        found = set()
        for parameter in command.params:
            if parameter.param_type_name == "option":
                found.update(parameter.opts, parameter.secondary_opts)
            else:
                found.add(parameter.metavar if parameter.required else f"[{parameter.metavar}]")
        return found

    group = typer.main.get_command(app)
    assert words(group) == {"--version"}
    assert {name: words(command) for name, command in group.commands.items()} == {
        name: set(listed.split()) for name, listed in COMMANDS.items()
    }


def test_the_wheel_lists_every_package():
    root = Path(__file__).parent.parent
    settings = tomllib.loads((root / "pyproject.toml").read_text("utf-8"))
    folders = {path.parent.relative_to(root) for path in root.glob("gpurt/**/__init__.py")}
    packages = {".".join(folder.parts) for folder in folders} | {"gpurt.kernels_cuda"}
    assert set(settings["tool"]["setuptools"]["packages"]) == packages
