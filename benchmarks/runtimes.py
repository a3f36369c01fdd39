"""Load a model in gpurt and in each of its peers, with the same threads and precision."""

from __future__ import annotations

import functools
import importlib
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import onnx
import onnxruntime

import gpurt
from benchmarks import answers, torch_encoder, xgboost_format
from benchmarks.builder import Feeds
from benchmarks.contest import Absent, Runner
from benchmarks.transformer_model import Sizes

ONNXRUNTIME, LITERT = "onnxruntime", "LiteRT"
CPU_PROVIDER, CUDA_PROVIDER = "CPUExecutionProvider", "CUDAExecutionProvider"


def session(model: bytes | Path, device: str, threads: int) -> gpurt.InferenceSession:
    options = gpurt.SessionOptions(intra_op_num_threads=threads)
    return gpurt.InferenceSession(model, options, device=device)


def predictor(model: Any, device: str, threads: int) -> gpurt.Predictor:
    options = gpurt.SessionOptions(intra_op_num_threads=threads)
    return gpurt.Predictor(model, device=device, options=options)


def running(loaded: Any, feeds: Mapping[str, Any]) -> Callable[[], list[Any]]:
    return functools.partial(loaded.run, None, feeds)


def onnxruntime_session(model: bytes | Path, threads: int, *providers: Any) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    return onnxruntime.InferenceSession(model, options, [*providers, CPU_PROVIDER])


def onnxruntime_cpu(model: bytes | Path, feeds: Feeds, threads: int) -> Runner:
    return Runner(running(onnxruntime_session(model, threads), feeds))


def onnxruntime_cuda(model: bytes, feeds: Feeds, threads: int) -> Runner:
    if CUDA_PROVIDER not in onnxruntime.get_available_providers():
        raise Absent("onnxruntime-gpu is not installed")
    onnxruntime.preload_dlls()  # finds CUDA and cuDNN where they were installed as wheels
    loaded = onnxruntime_session(model, threads, (CUDA_PROVIDER, {"use_tf32": "0"}))
    if CUDA_PROVIDER not in loaded.get_providers():
        raise Absent("its CUDA provider did not start")
    return Runner(running(loaded, feeds))


def xgboost(model: bytes, features: Callable[[], Any], device: str, threads: int) -> Runner:
    """The model's trees alone, on the matrix that its preprocessing gives them."""
    library = installed("xgboost")
    if device == "cuda" and not library.build_info()["USE_CUDA"]:
        raise Absent("xgboost is built without CUDA")
    x = features()
    saved = bytearray(xgboost_format.from_onnx(model, x.shape[1]))
    booster = library.Booster({"device": device, "nthread": threads}, model_file=saved)
    run = functools.partial(booster.inplace_predict, x)
    return Runner(waiting(run) if device == "cuda" else run, _check_second_class)


def nvforest(model: bytes, features: Callable[[], Any]) -> Runner:
    """Like `xgboost`, on the GPU, with the layout and chunk size that nvForest finds fastest."""
    library, x = installed("nvforest"), features()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.json")
        path.write_bytes(xgboost_format.from_onnx(model, x.shape[1]))
        forest = library.load_model(path, model_type="xgboost_json", device="gpu")
        forest = forest.optimize(batch_size=min(len(x), 1 << 16))
    return Runner(waiting(functools.partial(forest.predict_proba, x)), _check_second_class)


def litert(model: Path, feeds: Feeds, outputs: Sequence[str], threads: int) -> Runner:
    """Feeds and outputs go by the signature's names if there is one, and else by the tensors'."""
    lite = installed("ai_edge_litert.interpreter").Interpreter(str(model), num_threads=threads)
    given, taken = lite.get_input_details(), lite.get_output_details()
    indices = [{tensor["name"]: tensor["index"] for tensor in side} for side in (given, taken)]
    if signatures := lite.get_signature_list():
        named = lite.get_signature_runner(next(iter(signatures)))
        sides = named.get_input_details(), named.get_output_details()
        indices = [{name: tensor["index"] for name, tensor in side.items()} for side in sides]
        del named  # the interpreter refuses to allocate while it lives
    inputs = [(indices[0][name], x) for name, x in feeds.items()]
    results = [indices[1][name] for name in outputs]
    for index, x in inputs:
        lite.resize_tensor_input(index, x.shape)
    lite.allocate_tensors()

    def run() -> list[Any]:
        for index, x in inputs:
            lite.set_tensor(index, x)
        lite.invoke()
        return [lite.get_tensor(index) for index in results]

    return Runner(run)


def pytorch(model: bytes, sizes: Sizes, device: str) -> Callable[[Mapping[str, Any]], list[Any]]:
    """The built-in transformer in eager mode, from feeds on the device to complete outputs."""
    torch = installed("torch")
    if device == "cuda" and not torch.cuda.is_available():
        raise Absent("PyTorch is built without CUDA")
    torch.set_float32_matmul_precision("highest")
    encode = torch_encoder.load(torch, onnx.load_from_string(model), sizes, device)
    wait = torch.cuda.synchronize if device == "cuda" else lambda: None

    def run(feeds: Mapping[str, Any]) -> list[Any]:
        outputs = encode(
            *(x if torch.is_tensor(x) else torch.from_dlpack(x) for x in feeds.values())
        )
        wait()
        return outputs

    return run


def installed(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        missing = error.name == name.partition(".")[0]
        raise Absent(f"{name} {'is not installed' if missing else 'does not import'}") from error


def waiting(run: Callable[[], Any]) -> Callable[[], Any]:
    """These libraries return as soon as their kernels are queued."""
    import cupy

    def run_and_wait() -> Any:
        result = run()
        cupy.cuda.runtime.deviceSynchronize()
        return result

    return run_and_wait


def _check_second_class(ours: list[Any], theirs: Any) -> None:
    scores = answers.to_numpy(ours[1])
    chances = np.reshape(answers.to_numpy(theirs), (len(scores), -1))
    answers.check([scores[:, -1]], [chances[:, -1]])
