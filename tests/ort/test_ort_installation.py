import importlib.util
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import gpurt

from models import graph
from processes import in_fresh_process

WEIGHTS = np.random.default_rng(0).normal(size=(32, 8)).astype(np.float32)
LAYER = graph(
    "g (float[N, 32] x) => (float[N, 8] y) { y = MatMul(x, w) }", constants={"w": WEIGHTS}
)
FEEDS = {"x": np.linspace(-1, 1, 64, dtype=np.float32).reshape(2, 32)}


@pytest.mark.parametrize("real", ["installed", "imported", "absent"])
def test_importing_onnxruntime_gives_ours(real):
    def child(real):
        assert "gpurt.ort" not in sys.modules
        if real == "imported":
            importlib.import_module("onnxruntime")
        elif real == "absent":
            folder = str(Path(importlib.util.find_spec("onnxruntime").origin).parents[1])
            importlib.import_module("gpurt.ort")
            sys.path[:] = [entry for entry in sys.path if entry != folder]
            assert importlib.util.find_spec("onnxruntime") is None
        gpurt.ort.install()
        search_path = list(gpurt.ort.__path__)
        gpurt.ort.install()
        assert gpurt.ort.__path__ == search_path

        import onnxruntime.capi._pybind_state
        import onnxruntime.capi.onnxruntime_inference_collection as collection
        from onnxruntime.capi import _pybind_state
        from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument, SessionOptions

        assert onnxruntime is gpurt.ort
        assert importlib.util.find_spec("onnxruntime") is gpurt.ort.__spec__
        assert collection.InferenceSession is onnxruntime.InferenceSession
        assert _pybind_state.InvalidArgument is InvalidArgument is gpurt.InputError
        assert SessionOptions is onnxruntime.SessionOptions
        assert not hasattr(onnxruntime, "training")
        assert bool(importlib.util.find_spec("onnxruntime.quantization")) == (real != "absent")
        assert hasattr(_pybind_state, "quantize_matmul_4bits") == (real != "absent")

    in_fresh_process(child, real)


@pytest.mark.parametrize("imported_first", [False, True])
def test_the_real_packages_tools_still_work(imported_first, tmp_path):
    def child(imported_first, folder):
        if imported_first:
            importlib.import_module("onnxruntime.quantization")
        gpurt.ort.install()

        import onnxruntime
        from onnxruntime import quantization
        from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer

        class Reader(quantization.CalibrationDataReader):
            batches = iter([FEEDS])

            def get_next(self):
                return next(self.batches, None)

        assert quantization is sys.modules["onnxruntime.quantization"]
        plain, prepared, quantized = (Path(folder, f"{name}.onnx") for name in "abc")
        onnx.save(LAYER, plain)
        quantization.quant_pre_process(plain, prepared, skip_symbolic_shape=True)
        quantization.quantize_static(prepared, quantized, Reader())  # it calibrates in a session
        loaded = onnxruntime.InferenceSession(quantized, providers=["CPUExecutionProvider"])
        np.testing.assert_allclose(loaded.run(None, FEEDS)[0], FEEDS["x"] @ WEIGHTS, atol=0.15)

        packer = MatMulBnb4Quantizer(LAYER, MatMulBnb4Quantizer.NF4, block_size=16)
        packer.process()  # in the real extension module
        assert [node.op_type for node in packer.model.nodes()] == ["MatMulBnb4"]

    in_fresh_process(child, imported_first, str(tmp_path))
