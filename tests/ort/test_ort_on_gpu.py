import threading

import numpy as np
import pytest

import gpurt
from gpurt import ort

from models import assert_same, f32, graph, run_onnxruntime

pytestmark = pytest.mark.cuda

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
NEGATE = graph("g (float[N] x) => (float[N] y) { y = Neg(x) }")
# One step of a decoder, which takes the token's position from the cache's shape as exports do.
DECODER = graph("""
g (float[1, 1, 256] token, float[1, T, 256] past)
=> (float[1, 1, ?] scores, float[1, ?, 256] present) {
    length = Shape<start = 1, end = 2>(past)
    position = Cast<to = 1>(length)
    key = Add(token, position)
    present = Concat<axis = 1>(past, key)
    keys = Transpose<perm = [0, 2, 1]>(present)
    scores = MatMul(token, keys)
}""")


@pytest.fixture
def cupy():
    import cupy

    return cupy


def bind(method, name, array):
    method(name, "cuda", 0, array.dtype, array.shape, array.data.ptr)


def test_bound_buffers_never_pass_through_the_host(cupy, measure):
    loaded = ort.InferenceSession(NEGATE, providers=[CUDA])
    binding, x, y = loaded.io_binding(), cupy.ones(4096, "f"), cupy.empty(4096, "f")
    with measure() as used:
        for _ in range(4):  # step by step, captured, and replayed
            bind(binding.bind_input, "x", x)
            bind(binding.bind_output, "y", y)
            loaded.run_with_iobinding(binding)
    assert (used.h2d_bytes, used.d2h_bytes) == (0, 0)
    assert used.graph_launches == 3
    assert (y.get() == -1).all()


def test_a_key_value_cache_stays_on_the_device(measure):
    loaded, past = ort.InferenceSession(DECODER, providers=[CUDA]), np.ones((1, 64, 256), "f")
    binding, cache = loaded.io_binding(), ort.OrtValue.ortvalue_from_numpy(past, "cuda")
    for step in range(4):
        token = np.full((1, 1, 256), step, np.float32)
        with measure() as used:
            binding.bind_cpu_input("token", token)
            binding.bind_ortvalue_input("past", cache)
            binding.bind_output("scores")
            binding.bind_output("present", "cuda")
            loaded.run_with_iobinding(binding)
            scores, cache = binding.get_outputs()
        expected, past = run_onnxruntime(DECODER, {"token": token, "past": past})
        assert_same(scores.numpy(), expected)
        assert used.d2h_bytes == expected.nbytes
        assert used.h2d_bytes <= token.nbytes + 256
    assert cache.device_name() == "cuda"
    assert_same(cache.numpy(), past)


def test_a_cache_is_written_right_into_its_bound_buffer(cupy, monkeypatch):
    from gpurt.ort import cuda

    loaded, copied, copy = ort.InferenceSession(DECODER, providers=[CUDA]), [], cuda.copy_async
    monkeypatch.setattr(cuda, "copy_async", lambda *x: copied.append(x[2]) or copy(*x))
    binding, buffers = loaded.io_binding(), cupy.ones((2, 1, 8, 256), "f")
    binding.bind_cpu_input("token", np.ones((1, 1, 256), "f"))
    for length in range(3, 7):
        bind(binding.bind_input, "past", buffers[length % 2, :, :length])
        bind(binding.bind_output, "present", present := buffers[1 - length % 2, :, : length + 1])
        loaded.run_with_iobinding(binding)
    assert (present.get()[0].T == [1, 1, 1, 4, 5, 6, 7]).all()
    assert not copied


def test_a_buffer_that_overlaps_an_input_is_written_after_it_is_read(cupy):
    model = graph("g (float[N] x) => (float[N] y, float[N] z) { y = Neg(x) z = Mul(x, y) }")
    loaded, whole = ort.InferenceSession(model, providers=[CUDA]), cupy.full(192, 3, "f")
    binding = loaded.io_binding()
    bind(binding.bind_input, "x", whole[:128])
    bind(binding.bind_output, "y", whole[64:])
    binding.bind_output("z", "cuda")
    loaded.run_with_iobinding(binding)
    assert_same(binding.copy_outputs_to_cpu(), [f32([-3] * 128), f32([-9] * 128)])


def test_a_long_cache_that_is_fed_back_is_replayed_in_place(measure):
    loaded = ort.InferenceSession(DECODER, providers=[CUDA])
    binding, token = loaded.io_binding(), np.ones((1, 1, 256), "f")
    for _ in range(3):
        cache = ort.OrtValue.ortvalue_from_numpy(np.ones((1, 4200, 256), "f"), "cuda")
        for _ in range(4):
            with measure() as used:
                binding.bind_cpu_input("token", token)
                binding.bind_ortvalue_input("past", cache)
                binding.bind_output("present", "cuda")
                loaded.run_with_iobinding(binding)
                (cache,) = binding.get_outputs()
    present = cache.numpy()
    assert (used.graph_launches, used.launches) == (1, 0)
    assert present.nbytes < used.stored_bytes < 1.01 * present.nbytes
    assert (present[0, -5:].T == [1, 4201, 4202, 4203, 4204]).all()


def test_a_run_follows_the_work_on_the_users_stream(cupy):
    stream = cupy.cuda.Stream(non_blocking=True)
    options = {"user_compute_stream": str(stream.ptr), "has_user_compute_stream": "1"}
    loaded = ort.InferenceSession(NEGATE, providers=[(CUDA, options)])
    assert loaded.get_provider_options()[CUDA] == options | {"device_id": "0"}
    binding, x, y = loaded.io_binding(), cupy.empty(8, "f"), cupy.empty(8, "f")
    bind(binding.bind_input, "x", x)
    bind(binding.bind_output, "y", y)
    pinned = np.frombuffer(cupy.cuda.alloc_pinned_memory(x.nbytes), np.float32, 8)
    for step in range(1, 5):
        with stream:
            x.fill(step)
        loaded.run_with_iobinding(binding)
        assert (y.get() == -step).all()
        with stream:
            x.get(out=pinned, blocking=False)
        assert (loaded.run(None, {"x": pinned})[0] == -step).all()
    assert cupy.cuda.get_current_stream().ptr == 0


def test_synchronize_inputs_waits_for_every_stream(cupy):
    loaded, x = ort.InferenceSession(NEGATE, providers=[CUDA]), cupy.empty(8, "f")
    binding, stream = loaded.io_binding(), cupy.cuda.Stream(non_blocking=True)
    bind(binding.bind_input, "x", x)
    binding.bind_output("y")
    for step in range(1, 4):
        with stream:
            x.fill(step)
        binding.synchronize_inputs()
        loaded.run_with_iobinding(binding)
        assert (binding.copy_outputs_to_cpu()[0] == -step).all()


def test_synchronize_inputs_lets_another_threads_capture_end(cupy):
    loaded = ort.InferenceSession(NEGATE, providers=[CUDA])
    binding = loaded.io_binding()
    binding.bind_output("y", "cuda")
    waiter = threading.Thread(target=binding.synchronize_inputs)
    with loaded._engine.gpu.stream_context() as context, context.capturing():
        waiter.start()
        waiter.join(0.2)
        assert waiter.is_alive()
    waiter.join()


def test_a_session_on_the_cpu_reads_and_writes_gpu_buffers(cupy):
    loaded = ort.InferenceSession(NEGATE, providers=[CPU])
    binding, x, y = loaded.io_binding(), cupy.asarray(f32([1, 2])), cupy.empty(2, "f")
    bind(binding.bind_input, "x", x)
    bind(binding.bind_output, "y", y)
    loaded.run_with_iobinding(binding)
    assert_same(y.get(), f32([-1, -2]))


def test_host_memory_cannot_be_bound_as_the_gpus():
    binding, x = ort.InferenceSession(NEGATE, providers=[CUDA]).io_binding(), f32([1, 2])
    with pytest.raises(gpurt.InputError, match="not memory of cuda:0"):
        binding.bind_input("x", "cuda", 0, np.float32, [2], x.ctypes.data)
    with pytest.raises(gpurt.DeviceError, match="cuda:999"):
        ort.OrtValue.ortvalue_from_numpy(x, "cuda", 999)
