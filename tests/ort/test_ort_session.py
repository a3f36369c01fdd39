import inspect
import pickle
import queue

import numpy as np
import onnx
import onnxruntime
import pytest

import gpurt
from gpurt import ort
from gpurt.ort.capi import onnxruntime_pybind11_state as state

from models import assert_same, f32, graph, i64

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
PROVIDERS = {"cpu": [CPU], "cuda": [CUDA]}
WEIGHTS = np.arange(600, dtype=np.float32).reshape(300, 2)
LOOKUP = graph(
    "g (int64[N] i) => (float[N, 2] y) { y = Gather(w, i) }", constants={"w": WEIGHTS}
).SerializeToString()
FEEDS, ANSWER = {"i": i64([2, 0])}, [WEIGHTS[[2, 0]]]
BOTH = pytest.mark.parametrize("library", [onnxruntime, ort], ids=["theirs", "ours"])


def errors_of(library):
    return library.capi.onnxruntime_pybind11_state


@pytest.mark.parametrize("name", ["InferenceSession", "IOBinding", "OrtValue"])
def test_methods_take_onnxruntimes_arguments(name):
    def parameters(function):
        found = inspect.signature(function).parameters.values()
        return [(p.name, p.kind, p.default) for p in found if p.name != "memory_info"]

    ours, theirs = getattr(ort, name), getattr(onnxruntime, name)
    methods = {method for method in dir(ours) if method[0] != "_" and hasattr(theirs, method)}
    assert len(methods) >= 11
    for method in methods | ({"__init__"} if name != "OrtValue" else set()):
        assert parameters(getattr(ours, method)) == parameters(getattr(theirs, method)), method


def test_every_name_but_install_is_onnxruntimes_and_every_exception_is_here():
    assert [name for name in ort.__all__ if not hasattr(onnxruntime, name)] == ["install"]
    for name, theirs in vars(errors_of(onnxruntime)).items():
        if isinstance(theirs, type) and issubclass(theirs, Exception):
            assert issubclass(getattr(state, name), gpurt.Error)
    assert tuple(map(int, ort.get_version_string().split("."))) >= (1, 23, 0)
    assert ort.__version__ == ort.get_version_string()


@BOTH
def test_a_session_remembers_how_it_was_made(library, tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(LOOKUP)
    options = library.SessionOptions()
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    loaded = library.InferenceSession(
        path_or_bytes=path, sess_options=options, providers=[CPU], disabled_optimizers=["Fusion"]
    )
    loaded.disable_fallback()
    assert (loaded._model_path, loaded._model_bytes) == (str(path), None)
    assert loaded.get_provider_options() == loaded._provider_options == {CPU: {}}
    assert loaded.get_providers() == loaded._providers == [CPU]
    kept = loaded.get_session_options()
    assert kept.intra_op_num_threads == 1
    assert kept.get_session_config_entry("session.intra_op.allow_spinning") == "0"
    with pytest.raises(RuntimeError, match="other"):
        kept.get_session_config_entry("other")
    assert_same(loaded.run([], FEEDS), ANSWER)
    assert library.InferenceSession(LOOKUP, providers=[CPU])._model_path is None


@BOTH
def test_faults_raise_onnxruntimes_errors(library, tmp_path):
    def load(model):
        return library.InferenceSession(model, providers=[CPU])

    def of(text):
        return graph(text).SerializeToString()

    errors, loaded = errors_of(library), load(LOOKUP)
    mistyped = of("g (string[2] x) => (string[2] y) { y = Neg(x) }")
    unknown = of("g (float[2] x) => (float[2] y) { y = com.microsoft.Unheard(x) }")
    unreadable = [errors.NoSuchFile, errors.InvalidProtobuf, errors.InvalidGraph]
    for kind, model in zip(unreadable, [tmp_path / "absent", b"junk", mistyped], strict=True):
        with pytest.raises(kind) as caught:
            load(model)
        assert [other for other in unreadable if isinstance(caught.value, other)] == [kind]
    with pytest.raises(errors.Fail):
        load(unknown)
    for indices in i64([300]), i64([[0]]):
        with pytest.raises(errors.InvalidArgument):
            loaded.run(None, {"i": indices})
    with pytest.raises(ValueError, match=r"Required inputs \(\['i'\]\) are missing"):
        loaded.run(None, {})
    options = library.RunOptions()
    options.terminate = True
    with pytest.raises(errors.Fail, match="Exiting due to terminate flag being set to true"):
        loaded.run(None, FEEDS, options)


def test_run_async_reports_results_and_errors(device):
    loaded, calls = ort.InferenceSession(LOOKUP, providers=PROVIDERS[device]), queue.Queue()
    loaded.run_async(None, FEEDS, lambda *arguments: calls.put(arguments), "first")
    results, *rest = calls.get(timeout=300)
    assert_same(results, ANSWER)
    assert rest == ["first", ""]
    loaded.run_async(["y"], {"i": i64([300])}, lambda *arguments: calls.put(arguments), None)
    results, _, error = calls.get(timeout=300)
    assert results == []
    assert "out of range" in error
    with pytest.raises(ValueError, match="missing"):
        loaded.run_async(None, {}, print, None)


def test_set_providers_moves_the_model_and_keeps_its_bindings(device):
    loaded = ort.InferenceSession(LOOKUP, providers=[CPU])
    binding = loaded.io_binding()
    binding.bind_cpu_input("i", FEEDS["i"])
    binding.bind_output("y")
    loaded.set_providers(PROVIDERS[device], [{"arena": 1}])
    assert loaded.device.startswith(device)
    assert list(loaded.get_provider_options()) == loaded.get_providers()
    assert loaded.get_provider_options()[PROVIDERS[device][0]]["arena"] == "1"
    loaded.run_with_iobinding(binding)
    assert_same(binding.copy_outputs_to_cpu(), ANSWER)


def test_a_provider_that_does_not_work_is_a_warning_unless_fallback_is_off(monkeypatch):
    monkeypatch.delenv("GPURT_DEVICE", raising=False)
    absent = [(CUDA, {"device_id": 999})]
    with pytest.warns(Warning) as caught:
        loaded = ort.InferenceSession(LOOKUP, providers=absent)
    assert f"none of the providers ['{CUDA}']" in str(caught[-1].message)
    assert caught[-1].filename == __file__
    with pytest.warns(UserWarning, match="CoreML"):
        ort.InferenceSession(LOOKUP, providers=["CoreMLExecutionProvider"])
    with pytest.raises(state.EPFail):
        ort.InferenceSession(LOOKUP, providers=absent, enable_fallback=False)
    loaded.disable_fallback()
    with pytest.raises(state.EPFail):
        loaded.set_providers(absent)
    assert loaded.get_providers() == [CPU]
    assert_same(loaded.run(None, FEEDS), ANSWER)


@BOTH
def test_initializers_can_come_from_memory(library, tmp_path):
    model = onnx.load_from_string(LOOKUP)
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "nowhere.bin")
    model.graph.initializer[0].ClearField("raw_data")
    options, value = library.SessionOptions(), library.OrtValue.ortvalue_from_numpy(-WEIGHTS)
    options.add_external_initializers(["w"], [value])
    loaded = library.InferenceSession(model.SerializeToString(), options, [CPU])
    assert_same(loaded.run(None, FEEDS), [-ANSWER[0]])


@pytest.mark.parametrize("external", [False, True])
def test_the_optimized_file_stands_alone(external, tmp_path):
    (source := tmp_path / "source").mkdir()
    model = onnx.load_from_string(LOOKUP)
    onnx.save(model, source / "model.onnx", save_as_external_data=external, location="w.bin")
    options, sizes = ort.SessionOptions(), set()
    options.optimized_model_filepath = str(tmp_path / "saved.onnx")
    for _ in range(2):
        ort.InferenceSession(source / "model.onnx", options, [CPU])
        sizes.add(sum(path.stat().st_size for path in tmp_path.glob("saved*")))
    assert len(sizes) == 1
    saved = onnxruntime.InferenceSession(tmp_path / "saved.onnx", providers=[CPU])
    assert_same(saved.run(None, FEEDS), ANSWER)


def test_bad_options_are_named(tmp_path):
    with pytest.raises(gpurt.InputError, match="sess_options is a builtins.list"):
        ort.InferenceSession(LOOKUP, [CPU])
    with pytest.raises(gpurt.InputError, match="user_compute_stream is 'mine'"):
        ort.InferenceSession(LOOKUP, providers=[(CUDA, {"user_compute_stream": "mine"})])
    with pytest.raises(gpurt.UnsupportedError, match="custom operators"):
        ort.SessionOptions().register_custom_ops_library("operators.so")
    with pytest.raises(gpurt.UnsupportedError, match="own format"):
        options = ort.SessionOptions(optimized_model_filepath=str(tmp_path / "model.ort"))
        ort.InferenceSession(LOOKUP, options, [CPU])
    with pytest.raises(gpurt.InputError, match="initializer 'w' has another type or shape"):
        options = ort.SessionOptions()
        options.add_initializer("w", ort.OrtValue.ortvalue_from_numpy(f32([1])))
        ort.InferenceSession(LOOKUP, options, [CPU])


def test_options_from_before_install_are_taken():
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 3
    assert ort.InferenceSession(LOOKUP, options, [CPU])._engine.threads == 3


def test_a_session_survives_a_pickle(device):
    options = ort.SessionOptions(intra_op_num_threads=1)
    loaded = pickle.loads(pickle.dumps(ort.InferenceSession(LOOKUP, options, PROVIDERS[device])))
    assert loaded.get_providers()[0] == PROVIDERS[device][0]
    assert loaded.get_session_options().intra_op_num_threads == 1
    assert_same(loaded.run(None, FEEDS), ANSWER)
