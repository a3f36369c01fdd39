"""Threads, processes and pickles."""

import multiprocessing
import os
import pickle
import pickletools
import shutil
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest

import gpurt
from gpurt.devices.cuda.support import sources

from forests import fraud_feeds, fraud_like
from models import assert_same, f32, graph, i64, run_op, session
from processes import in_fresh_process

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


def test_eight_threads_share_a_session(device):
    loaded, plain = session(fraud_like(strict=True), device), session(fraud_like(), "cpu")

    def work(seed):
        rng = np.random.default_rng(seed)
        for step in range(30):
            feeds = fraud_feeds(
                int(rng.choice([1, 3, 4, 20, 31, 600])), 100 * seed + step, [10, 30]
            )
            if step % 7 == seed:  # one thread's bad input is no other thread's error
                with pytest.raises(gpurt.InputError, match="categories"):
                    loaded.run(None, feeds | {"shop": feeds["shop"] + 1})
            names = None if step % 5 else ["chances", "scaled"]
            assert_same(loaded.run(names, feeds), plain.run(names, feeds), rtol=1e-6)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


def test_eight_threads_share_matrix_products(device):
    weights = np.random.default_rng(0).integers(-3, 4, (64, 64)).astype(np.float32)
    model = graph(
        "g (float[N, 64] x) => (float[N, 64] y) { y = MatMul(x, w) }", constants={"w": weights}
    )
    loaded = session(model, device)

    def work(seed):
        for rows in [1, 2, 70, 100] * 4:
            x = np.full((rows, 64), seed + rows, np.float32)
            assert_same(loaded.run(None, {"x": x}), [x @ weights])

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


@pytest.mark.cuda
def test_two_gpus_leave_each_other_and_the_caller_alone():
    def check():
        import cupy

        first, second, cpu = (session(fraud_like(), name) for name in ("cuda:0", "cuda:1", "cpu"))
        with cupy.cuda.Stream() as stream:
            for seed in range(4):
                feeds = fraud_feeds(9, seed)
                for loaded in (second, first):
                    assert_same(loaded.run(None, feeds), cpu.run(None, feeds), rtol=1e-6)
                assert second.run(None, feeds, output_device="cuda")[0].device.id == 1
                assert (cupy.cuda.Device().id, cupy.cuda.get_current_stream()) == (0, stream)
        with pytest.raises(gpurt.InputError, match="'a'.*on cuda:0"):
            second.run(None, feeds | {"a": cupy.asarray(feeds["a"])})

    import cupy

    if not os.environ.get("CUDASIM") and cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("needs two GPUs")
    in_fresh_process(check, CUDASIM_DEVICES="2")


def test_a_session_pickles_with_its_device_and_options(device):
    loaded, feeds = session(fraud_like(), device, optimize=False, threads=3), fraud_feeds(5)
    data = pickle.dumps(loaded)
    copy = pickle.loads(data)
    assert (copy.device, copy._engine.request.options) == (
        loaded.device,
        loaded._engine.request.options,
    )
    assert_same(copy.run(None, feeds), loaded.run(None, feeds))
    words = {argument for _, argument, _ in pickletools.genops(data) if isinstance(argument, str)}
    assert {word for word in words if "gpurt" in word} == {"gpurt"}  # no internal class


def test_a_pickle_of_format_1_opens():
    loaded = pickle.loads(
        (Path(__file__).parent / "stored" / "session-format-1.pickle").read_bytes()
    )
    assert (loaded.device, loaded._engine.request.options.intra_op_num_threads) == ("cpu", 2)
    assert loaded._engine.request.options.cuda_graphs is True
    assert_same(loaded.run(None, {"x": f32([1, 2])}), [f32([11, 22])])


def test_pickled_options_open_without_those_added_since():
    stored = Path(__file__).parent / "stored" / "options-without-cuda-graphs.pickle"
    want = gpurt.SessionOptions(3, allow_tf32=True)
    want.add_session_config_entry("a", "b")
    assert pickle.loads(stored.read_bytes()) == want


def test_a_pickle_refers_to_external_weights_by_their_folder(tmp_path, monkeypatch):
    weights = np.arange(5000, dtype=np.float32)
    model = graph(
        "g (float[5000] x) => (float[5000] y) { y = Add(x, w) }", constants={"w": weights}
    )
    monkeypatch.chdir(tmp_path)
    onnx.save(model, "m.onnx", save_as_external_data=True, location="m.bin")
    data = pickle.dumps(gpurt.InferenceSession("m.onnx", device="cpu"))
    monkeypatch.chdir(tmp_path.parent)
    assert len(data) < weights.nbytes / 4
    assert_same(pickle.loads(data).run(None, {"x": weights}), [2 * weights])


def test_a_pickle_from_a_later_release_is_refused():
    state = session(fraud_like(), "cpu").__getstate__() | {"format": 2}
    with pytest.raises(gpurt.UnsupportedError, match="upgrade"):
        gpurt.InferenceSession.__new__(gpurt.InferenceSession).__setstate__(state)


@needs_fork
def test_after_fork_the_cpu_works_and_the_gpu_says_to_spawn(device):
    def check(device):

        loaded, feeds = (
            session(fraud_like(), device, threads=2),
            fraud_feeds(10 if device == "cuda" else 90_000),
        )
        want = loaded.run(None, feeds)

        def child():
            if device == "cpu":
                return assert_same(loaded.run(None, feeds), want)
            for attempt in (lambda: loaded.run(None, feeds), lambda: session(fraud_like(), "cuda")):
                with pytest.raises(gpurt.DeviceError, match="spawn"):
                    attempt()
            return None

        process = multiprocessing.get_context("fork").Process(target=child)
        process.start()
        process.join(120)
        assert process.exitcode == 0
        assert_same(loaded.run(None, feeds), want)

    in_fresh_process(check, device)


@needs_fork
@pytest.mark.parametrize("moment", ["importing", "compiling", "planning", "preparing for tables"])
def test_a_child_may_be_forked_in_the_middle_of_another_threads_first_run(moment, tmp_path):
    def check(moment):
        from gpurt.cli import demo_model

        loaded, reached = session(demo_model.build(), "cpu"), threading.Event()
        record = {name: x.item(0) for name, x in demo_model.customers().items()}
        module, function = {
            "importing": ("gpurt.tables.scorer", "<module>"),
            "compiling": ("numba.core.compiler", "compile_extra"),
            "planning": ("gpurt.engine", "_make_plan"),
            "preparing for tables": ("gpurt.tables.scorer", "__init__"),
        }[moment]

        def linger(frame, event, _):
            if (frame.f_globals.get("__name__"), frame.f_code.co_name) == (module, function):
                sys.setprofile(None)
                reached.set()
                time.sleep(0.5)

        def work():
            assert loaded.run(["label"], demo_model.customers())[0][0] == "leaves"
            assert loaded.predict(record)["label"] == "leaves"

        thread = threading.Thread(target=lambda: (sys.setprofile(linger), work()))
        thread.start()
        assert reached.wait(100)
        child = multiprocessing.get_context("fork").Process(target=work, daemon=True)
        child.start()
        child.join(100)
        assert child.exitcode == 0
        thread.join()
        work()

    cold = {"NUMBA_CACHE_DIR": str(tmp_path)} if moment == "compiling" else {}
    in_fresh_process(check, moment, **cold)


def encode_once(device):
    got = run_op(device, "LabelEncoder", i64([3, 4]), keys_int64s=[3], values_int64s=[7])
    assert_same(got, i64([7, -1]))


DAMAGE = {
    "empty": lambda content: b"",
    "truncated": lambda content: content[: len(content) // 2],
    "holed": lambda content: content[:200] + bytes(len(content[200:-200])) + content[200:][-200:],
}


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_damaged_kernel_cache_is_mended(tmp_path, suffix):
    def check(compiles):
        from numba.core import event

        with event.install_recorder("numba:compile") as recorder:
            encode_once("cpu")
        assert bool(recorder.buffer) == compiles

    for damage in DAMAGE.values():
        in_fresh_process(check, True, NUMBA_CACHE_DIR=str(tmp_path))
        in_fresh_process(check, False, NUMBA_CACHE_DIR=str(tmp_path))
        for path in tmp_path.glob(f"*/*.{suffix}"):
            path.write_bytes(damage(path.read_bytes()))
    in_fresh_process(check, True, NUMBA_CACHE_DIR=str(tmp_path))


def test_a_kernel_cache_that_cannot_be_filled_fails_no_run(device, tmp_path):
    def check(device, folder):
        def full(source, target, replace=os.replace):
            if str(target).startswith(folder):
                refused.append(target)
                raise OSError(28, "No space left on device")
            replace(source, target)

        os.replace, refused = full, []
        encode_once(device)
        assert refused

    folder = str(tmp_path)
    in_fresh_process(check, device, folder, NUMBA_CACHE_DIR=folder, CUPY_CACHE_DIR=folder)


def test_nothing_needs_to_be_writable(device, tmp_path):
    def check(device, root):

        assert gpurt.__file__.startswith(root)
        encode_once(device)

    # Permissions do not bind root, so files stand where the caches' folders would go.
    package = tmp_path / "gpurt"
    shutil.copytree(
        Path(gpurt.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__")
    )
    shutil.copytree(sources.FOLDER, package / "kernels_cuda", dirs_exist_ok=True)
    for folder in [package, *filter(Path.is_dir, package.rglob("*"))]:
        (folder / "__pycache__").touch()
    home = tmp_path / "home"
    home.touch()
    places = {"HOME": home, "XDG_CACHE_HOME": home / "cache", "CUPY_CACHE_DIR": home / "cupy"}
    environment = {name: str(path) for name, path in places.items()} | {"NUMBA_CACHE_DIR": ""}
    in_fresh_process(check, device, str(tmp_path), root=tmp_path, **environment)


def test_an_upgrade_to_a_callee_alone_is_compiled_afresh(tmp_path):
    def check(want):
        from gpurt.caller import answer

        assert answer() == want

    package = tmp_path / "gpurt"
    shutil.copytree(
        Path(gpurt.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__")
    )
    (package / "caller.py").write_text(
        "from gpurt.devices.cpu.support.jit import jit\n"
        "from gpurt.callee import VALUE\n"
        "answer = jit(lambda: VALUE)\n"
    )
    for value in (1, 22):
        (package / "callee.py").write_text(f"VALUE = {value}\n")
        in_fresh_process(check, value, root=tmp_path, NUMBA_CACHE_DIR=str(tmp_path / "cache"))
    assert list(tmp_path.glob("cache/*/caller.*.nbc"))
