"""Ordinary code for onnxruntime. `test_drop_in.py` runs it as it is, and with another import."""

import io
import pathlib

import numpy as np
import onnxruntime as ort


def configure():
    options = ort.SessionOptions()
    defaults = {
        name: getattr(options, name)
        for name in dir(options)
        if name.startswith(("enable_", "log", "use_")) or name.endswith("_threads")
    }
    defaults["level"] = options.graph_optimization_level.name
    defaults["mode"] = options.execution_mode.name, int(options.execution_mode)
    options.intra_op_num_threads = 1
    options.inter_op_num_threads = 1
    options.execution_mode = ort.ExecutionMode.ORT_SEQUENTIAL
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.log_severity_level = 3
    options.logid = "scoring"
    options.enable_cpu_mem_arena = False
    options.enable_mem_pattern = False
    options.use_deterministic_compute = True
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    defaults["entry"] = options.get_session_config_entry("session.intra_op.allow_spinning")
    levels = ort.GraphOptimizationLevel.__members__
    return options, defaults | {name: level.value for name, level in levels.items()}


def describe(session):
    meta = session.get_modelmeta()
    arguments = session.get_inputs(), session.get_outputs(), session.get_overridable_initializers()
    return {
        "arguments": [[(a.name, a.type, a.shape, str(a)) for a in group] for group in arguments],
        "graph": (meta.graph_name, meta.graph_description),
        "model": (meta.producer_name, meta.domain, meta.description, meta.version),
        "custom": meta.custom_metadata_map,
        "last provider": session.get_providers()[-1],
    }


def main(pipeline, customers, network):
    """Both models are paths. This returns what was learnt about them, and what they computed."""
    options, defaults = configure()
    wanted = ["CUDAExecutionProvider", "CPUExecutionProvider"]
    providers = [name for name in wanted if name in ort.get_available_providers()]
    assert ort.get_device() in ("CPU", "GPU")

    scorer = ort.InferenceSession(str(pipeline), sess_options=options, providers=providers)
    label = scorer.get_outputs()[0].name
    run_options = ort.RunOptions()
    run_options.log_severity_level = 3
    run_options.add_run_config_entry("gpu_graph_id", "-1")
    results = scorer.run(None, customers)
    results += scorer.run([label], customers, run_options)
    results += scorer.run(output_names=[], input_feed=customers, run_options=None)

    sessions = [
        ort.InferenceSession(network),
        ort.InferenceSession(pathlib.Path(network), options, providers, [{}] * len(providers)),
        ort.InferenceSession(io.BytesIO(network.read_bytes()).getvalue(), None, providers),
        ort.InferenceSession(network, providers=[(name, {}) for name in providers]),
    ]
    x = np.linspace(-1, 1, 6, dtype=np.float32).reshape(2, 3)
    for session in sessions:
        results += session.run(None, {"x": x})
    results += session.run(("y",), {"x": x.tolist()})
    results += session.run(["total", "y"], {"x": x, "scale": np.array([3], np.float32)})
    return [defaults, describe(scorer), *map(describe, sessions)], results
