"""What `run` accepts, what it returns, and who owns it."""

import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import gpurt

from models import NAN, assert_same, bools, f32, f64, graph, i8, i32, i64, session, text, u64


def echo(declared, device="cpu"):
    loaded = session(graph(f"g ({declared} age) => ({declared} y) {{ y = Identity(age) }}"), device)
    return lambda value: loaded.run(None, {"age": value})[0]


@pytest.mark.parametrize(
    ("declared", "value", "want"),
    [
        ("float[N]", f64([0.1, 1e300]), f32([0.1, np.inf])),
        ("float[N]", [1, 2**70], f32([1, 2.0**70])),
        ("float[N, 2]", np.array([[1, 2]], ">f4"), f32([[1, 2]])),
        ("float", 3, f32(3)),
        ("int64[N]", f64([3.0, -(2.0**63)]), i64([3, -(2**63)])),
        ("int64[N]", [2**53 + 1, 1.0], i64([2**53 + 1, 1])),
        ("int8[N]", u64([127]), i8([127])),
        ("int32[N]", [], i32([])),
        ("bool[N]", [True, False], bools([1, 0])),
        ("string[N]", np.array(["a", "öl"]), text(["a", "öl"])),
        ("string[N]", np.array(["öl".encode()]), text(["öl"])),
        ("string[N, 1]", [["a\0"]], text([["a\0"]])),
        ("bfloat16[N]", [1.0, 3.01], np.array([1, 3.01], ml_dtypes.bfloat16)),
        ("seq(float[N])", ([1], [2, 3]), [f32([1]), f32([2, 3])]),
        ("optional(float[N])", None, None),
    ],
)
def test_feeds_that_lose_nothing_are_converted(device, declared, value, want):
    assert_same(echo(declared, device)(value), want)


@pytest.mark.parametrize(
    ("declared", "value", "words"),
    [
        ("int64[N]", f32([1, 2.5]), "element 1 is 2.5"),
        ("int64[N]", f64([NAN]), "nan"),
        ("int64[N]", f64([2.0**63]), "cannot hold"),
        ("int64[N]", u64([2**63]), "cannot hold"),
        ("int64[N]", [2**64], "int"),
        ("uint8[N]", i8([-1]), "cannot hold"),
        ("float[N]", ["1.5"], "strings"),
        ("float[N]", text([1.0, "2"]), "element 1 is '2'"),
        ("float[N]", [1.0, None], "None"),
        ("float[N]", [1j], "complex"),
        ("float[N]", np.ma.masked_equal(f32([1, 2]), 2), "masked"),
        ("float[N]", None, "None"),
        ("bool[N]", [0, 1], "int64"),
        ("string[N]", [1, "a"], "element 0 is 1"),
        ("string[N]", text(["a", NAN]), "element 1 is nan"),
        ("float[N, 2]", f32([1, 2]), r"float\[N, 2\]: got shape \[2\]"),
        ("float[N, 2]", f32([[1, 2, 3]]), "got shape"),
        ("float[3]", f32([1]), "got shape"),
        ("float[N, 2]", [[1, 2], [3]], "inhomogeneous"),
        ("seq(float[N])", f32([1]), "not a list"),
    ],
)
def test_other_feeds_are_refused_by_name(declared, value, words):
    with pytest.raises(gpurt.InputError, match=f"input 'age'.*{words}"):
        echo(declared)(value)


SUMS = graph(
    """g (float[N, 2] x) => (float[N, 2] y, float[N, 2] same, float[?] flat, float[2] w,
        float[N, 2] twin)
        <float[2] w = {3, 4}, int64[1] all = {-1}> {
        inner = Neg(x)
        y = Add(inner, w)
        same = Identity(x)
        flat = Reshape(y, all)
        twin = Identity(y)
    }"""
)
X = f32([[1, 2]])
SUMS_OF_X = [f32([[2, 2]]), X, f32([2, 2]), f32([3, 4]), f32([[2, 2]])]


def test_outputs_belong_to_the_caller(device):
    loaded, x = session(SUMS, device), X.copy()
    for _ in range(4):
        results = loaded.run(None, {"x": x})
        for result, want in zip(results, SUMS_OF_X, strict=True):
            assert_same(result, want)
            result[...] = 99
    assert_same(x, X)


def test_any_value_can_be_asked_for(device):
    assert_same(session(SUMS, device).run(["inner", "x", "inner"], {"x": X}), [-X, X, -X])


@pytest.mark.parametrize(
    ("names", "feeds", "words"),
    [
        (["nope"], {"x": X}, "no value called 'nope'"),
        ("y", {"x": X}, "list of names"),
        (None, {}, r"\['x'\] are missing"),
        (None, {"x": X, "z": X}, r"no inputs \['z'\]"),
        (None, [X], "dict"),
    ],
)
def test_a_bad_call_leaves_the_session_usable(device, names, feeds, words):
    loaded = session(SUMS, device)
    with pytest.raises(gpurt.InputError, match=words):
        loaded.run(names, feeds)
    assert_same(loaded.run(None, {"x": X}), SUMS_OF_X)


def test_a_cpu_session_cannot_return_device_arrays():
    with pytest.raises(gpurt.DeviceError, match="runs on the CPU"):
        session(SUMS, "cpu").run(None, {"x": X}, output_device="cuda")


def test_importing_gpurt_leaves_the_heavy_libraries_alone():
    heavy = "{'cupy', 'numba', 'pyarrow', 'PIL'}"
    subprocess.run(
        [sys.executable, "-c", f"import sys, gpurt; assert not {heavy} & set(sys.modules)"],
        check=True,
    )


class DLPackOnly:
    def __init__(self, array, stream):
        self._array, self._stream = array, stream

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()

    def __dlpack__(self, **options):
        with self._stream:
            return self._array.__dlpack__(**options)


class InterfaceOnly:
    def __init__(self, array, stream):
        self._array = array
        self.__cuda_array_interface__ = array.__cuda_array_interface__ | {"stream": stream.ptr}


@pytest.mark.cuda
class TestDeviceArrays:
    @pytest.fixture
    def cupy(self):
        return pytest.importorskip("cupy")

    def test_device_feeds_give_the_caller_device_outputs(self, cupy):
        loaded, x = session(SUMS, "cuda"), cupy.asarray(X)
        for _ in range(4):
            for result, want in zip(loaded.run(None, {"x": x}), SUMS_OF_X, strict=True):
                assert_same(result.get(), want)
                result[...] = 99
        assert_same(x.get(), X)

    def test_output_device_overrides_that(self, cupy):
        loaded = session(SUMS, "cuda")
        for _ in range(3):
            assert_same(loaded.run(None, {"x": cupy.asarray(X)}, output_device="cpu"), SUMS_OF_X)
            assert_same(
                [y.get() for y in loaded.run(None, {"x": X}, output_device="cuda")], SUMS_OF_X
            )

    @pytest.mark.parametrize("wrap", [DLPackOnly, InterfaceOnly])
    def test_the_producers_stream_is_honoured(self, cupy, wrap, device):
        loaded, stream = session(SUMS, device), cupy.cuda.Stream(non_blocking=True)
        with stream:
            x = cupy.zeros((1, 2), np.float32)
            x += cupy.arange(1, 3, dtype=np.float32)
        assert_same(loaded.run(None, {"x": wrap(x, stream)}, output_device="cpu"), SUMS_OF_X)

    def test_only_dtypes_that_always_fit_are_converted(self, cupy):
        assert_same(echo("int64[N]", "cuda")(cupy.asarray(i32([5]))).get(), i64([5]))
        assert_same(echo("float[N]", "cuda")(cupy.asarray(f64([1e-40]))).get(), f32([1e-40]))
        for declared in ("int32[N]", "string[N]"):
            with pytest.raises(gpurt.InputError, match="input 'age'.*int64 on the GPU"):
                echo(declared, "cuda")(cupy.asarray(i64([5])))


@pytest.mark.parametrize("bug", [TypeError, KeyError])
@pytest.mark.parametrize(
    "place", ["gpurt.ops.shapes.axis_of", "gpurt.importers.onnx.nodes.in_running_order"]
)
def test_a_bug_of_ours_is_not_blamed_on_the_model_or_the_feeds(monkeypatch, bug, place):
    def broken(*_):
        raise bug("ours")

    model = graph("g (float[N, 2] x) => (y) { y = Flatten(x) }")
    loaded = session(model, "cpu")
    monkeypatch.setattr(place, broken)
    with pytest.raises(bug, match="ours"):
        loaded.run(None, {"x": f32([[1, 2]])}) if "ops" in place else session(model, "cpu")
