import ml_dtypes
import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto

import gpurt
from gpurt import ort

from models import assert_same, f32, graph, text

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
TWO = "g (float[N, 2] x) => (float[N, 2] y, float[N, 2] z) { y = Neg(x) z = Add(x, x) }"
X = f32([[1, 2], [3, 4], [5, 6]])


def load(source, device, library=ort):
    providers = [CUDA if device == "cuda" else CPU]
    return library.InferenceSession(graph(source).SerializeToString(), providers=providers)


@pytest.fixture(params=["theirs", "cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def peer(request):
    """A library and a device: onnxruntime runs the same test, so that it pins its behaviour."""
    return (onnxruntime, "cpu") if request.param == "theirs" else (ort, request.param)


def test_a_value_describes_itself_and_is_updated_in_place(peer):
    library, device = peer
    value = library.OrtValue.ortvalue_from_numpy(array := X.copy(), device, 0)
    assert (value.device_name(), value.shape()) == (device, [3, 2])
    assert (value.data_type(), value.element_type()) == ("tensor(float)", TensorProto.FLOAT)
    assert (value.is_tensor(), value.has_value(), value.tensor_size_in_bytes()) == (True, True, 24)
    assert not value.is_tensor_sequence() and not value.is_sparse_tensor()
    address = value.data_ptr()
    assert (address == array.ctypes.data) == (device == "cpu")
    value.update_inplace(X[::-1])
    assert_same(value.numpy(), X[::-1])
    other = library.OrtValue.ortvalue_from_shape_and_type([3, 2], TensorProto.FLOAT, device)
    other.update_inplace(value)
    assert_same(np.asarray(other), X[::-1])
    assert value.data_ptr() == address == library.OrtValue.from_dlpack(value).data_ptr()
    assert library.OrtValue.ortvalue_from_numpy(np.array(7), device).shape() == []
    with pytest.raises(RuntimeError):
        value.update_inplace(X[:1])
    with pytest.raises(RuntimeError):
        library.OrtValue.ortvalue_from_numpy(text(["a"]))


def test_raw_pointers_are_read_and_written_at_each_run(peer):
    library, device = peer
    x, y = (library.OrtValue.ortvalue_from_numpy(X.copy(), device) for _ in range(2))
    loaded = load(TWO, device, library)
    binding = library.IOBinding(loaded)
    binding.bind_input("x", device, 0, np.float32, (3, 2), x.data_ptr())
    binding.bind_output("y", device, 0, TensorProto.FLOAT, [3, 2], y.data_ptr())
    for step in range(4):
        x.update_inplace(X + step)
        binding.synchronize_inputs()
        loaded.run_with_iobinding(binding)
        binding.synchronize_outputs()
        assert_same(y.numpy(), -(X + step))
    assert [value.data_ptr() for value in binding.get_outputs()] == [y.data_ptr()]


def test_outputs_come_in_the_order_of_binding_each_on_its_device(peer):
    library, device = peer
    loaded = load(TWO, device, library)
    binding = loaded.io_binding()
    binding.bind_cpu_input("x", X)
    binding.bind_output("z", device)
    binding.bind_output("y")
    assert not any(value.has_value() for value in binding.get_outputs())
    loaded.run_with_iobinding(binding)
    z, y = binding.get_outputs()
    assert (z.device_name(), y.device_name()) == (device, "cpu")
    assert_same(binding.copy_outputs_to_cpu(), [2 * X, -X])

    # An output keeps its buffer until it is bound again.
    binding.bind_ortvalue_input("x", library.OrtValue.ortvalue_from_numpy(X + 1, device))
    binding.bind_output("y")
    loaded.run_with_iobinding(binding)
    assert_same([z.numpy(), y.numpy()], [2 * X + 2, -X])


def test_faults_in_a_binding_are_runtime_errors(peer):
    library, device = peer
    loaded = load(TWO, device, library)
    binding = loaded.io_binding()
    with pytest.raises(RuntimeError, match="other"):
        binding.bind_cpu_input("other", X)
    binding.bind_cpu_input("x", X)
    with pytest.raises(RuntimeError, match="output"):
        loaded.run_with_iobinding(binding)
    for wrong in np.zeros((4, 2), np.float32), np.zeros((3, 2)):
        value = library.OrtValue.ortvalue_from_numpy(wrong, device)
        binding.bind_ortvalue_output("y", value)
        with pytest.raises(RuntimeError, match="output"):
            loaded.run_with_iobinding(binding)
        assert not value.numpy().any()
    binding.clear_binding_outputs()
    binding.clear_binding_inputs()
    binding.bind_output("y")
    with pytest.raises(RuntimeError, match="x"):
        loaded.run_with_iobinding(binding)


def test_runs_take_values(peer):
    library, device = peer
    loaded, feeds = (
        load(TWO, device, library),
        {"x": library.OrtValue.ortvalue_from_numpy(X, device)},
    )
    assert_same(loaded.run(None, feeds), [-X, 2 * X])
    (z,) = loaded.run_with_ort_values(["z"], feeds)
    assert z.device_name() == device
    assert_same(z.numpy(), 2 * X)


def test_an_allocated_output_may_change_its_shape_or_be_empty(device):
    loaded = load(TWO, device)
    binding = loaded.io_binding()
    binding.bind_output("y", device)
    binding.bind_input("x", device, 0, np.float32, [0, 2], 0)
    loaded.run_with_iobinding(binding)
    assert_same(binding.copy_outputs_to_cpu(), [X[:0]])
    binding.bind_cpu_input("x", X)
    loaded.run_with_iobinding(binding)
    assert_same(binding.copy_outputs_to_cpu(), [-X])


def test_one_buffer_may_be_both_input_and_output(device):
    loaded = load("g (float[2, 2] x) => (float[2, 2] y) { y = Transpose(x) }", device)
    value, binding = ort.OrtValue.ortvalue_from_numpy(X[:2].copy(), device), loaded.io_binding()
    binding.bind_ortvalue_input("x", value)
    binding.bind_ortvalue_output("y", value)
    for _ in range(3):
        loaded.run_with_iobinding(binding)
    assert_same(value.numpy(), X[:2].T)


def test_strings_and_sequences_pass_through_a_binding(device):
    source = """g (string[N] s, float[N, 2] x) => (string[N] t, seq(float[2]) rows) {
        t = StringConcat(s, s)
        rows = SplitToSequence<keepdims = 0>(x)
    }"""
    loaded = load(source, device)
    binding = loaded.io_binding()
    binding.bind_cpu_input("s", text(["a", "b", "c"]))
    binding.bind_cpu_input("x", X)
    binding.bind_output("t", device)
    binding.bind_output("rows", device)
    loaded.run_with_iobinding(binding)
    assert_same(binding.copy_outputs_to_cpu(), [text(["aa", "bb", "cc"]), list(X)])
    rows = binding.get_outputs()[1]
    assert (rows.is_tensor_sequence(), rows.data_type()) == (True, "seq(tensor(float))")


def test_bfloat16_buffers(device):
    loaded = load("g (bfloat16[3, 2] x) => (bfloat16[3, 2] y) { y = Neg(x) }", device)
    bits, binding = X.astype(ml_dtypes.bfloat16).view(np.uint16), loaded.io_binding()
    x, y = (ort.OrtValue.ortvalue_from_shape_and_type([3, 2], 16, device) for _ in range(2))
    x.update_inplace(ort.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, TensorProto.BFLOAT16))
    binding.bind_input("x", device, 0, TensorProto.BFLOAT16, [3, 2], x.data_ptr())
    binding.bind_ortvalue_output("y", y)
    loaded.run_with_iobinding(binding)
    assert_same(y.numpy(), (-X).astype(ml_dtypes.bfloat16))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"buffer_ptr": 0}, "buffer_ptr is 0x0"),
        ({"buffer_ptr": X.ctypes.data + 1}, "cannot be the address of float32"),
        ({"shape": [-1, 2]}, "a length is -1"),
        ({"shape": [1 << 40, 1 << 40]}, "too big"),
        ({"element_type": "text"}, "not an element type"),
        ({"element_type": TensorProto.INT4}, "cannot hold elements of type int4"),
        ({"device_type": "dml"}, "device_type is 'dml'"),
    ],
)
def test_a_bad_buffer_is_refused(change, message):
    buffer = {"element_type": np.float32, "shape": [3, 2], "buffer_ptr": X.ctypes.data}
    arguments = {"name": "x", "device_type": "cpu", "device_id": 0} | buffer | change
    with pytest.raises(gpurt.Error, match=message):
        load(TWO, "cpu").io_binding().bind_input(**arguments)


def test_a_binding_belongs_to_one_session():
    with pytest.raises(gpurt.InputError, match="of this session"):
        load(TWO, "cpu").run_with_iobinding(load(TWO, "cpu").io_binding())
