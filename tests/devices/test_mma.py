"""Each product of `mma.cuh`, as this card computes it and as older ones do."""

import numpy as np
import pytest

from gpurt.devices.cuda.support import sources

pytestmark = pytest.mark.cuda

# One warp multiplies 16 rows by 16 columns. The right operand may be stored transposed.
PRODUCT = """
template <class A, class B, class Sum, bool TRANSPOSED>
__global__ void product(const uint4* left, const uint4* right, Sum* out) {
    __shared__ uint4 rows[32], columns[32];
    const int lane = threadIdx.x, line = lane % 16, part = lane / 16;
    rows[lane] = left[lane], columns[lane] = right[lane];
    __syncthreads();
    u32 a[4], b[4];
    load_matrices(a, rows + line * 2 + part);
    load_matrices<TRANSPOSED>(b, columns + line * 2 + part);
    for (int j = 0; j < 2; ++j) {
        const u32 column[] = {b[TRANSPOSED ? 2 * j : j], b[TRANSPOSED ? 2 * j + 1 : j + 2]};
        Sum sums[4] = {};
        mma<A, B>(sums, a, column);
        for (int i = 0; i < 4; ++i)
            out[(lane / 4 + i / 2 * 8) * 16 + j * 8 + lane % 4 * 2 + i % 2] = sums[i];
    }
}
"""
STORED = {"half": "f2", "bfloat16": "f4", "tf32": "f4", "i8": "i1", "u8": "u1"}
PAIRS = [("half", "half"), ("bfloat16", "bfloat16"), ("tf32", "tf32")]
PAIRS += [(a, b) for a in ("i8", "u8") for b in ("i8", "u8")]


def operand(rng, kind):
    """Sixteen lines of 32 bytes, as numbers and as they are stored."""
    depth = {"half": 16, "bfloat16": 16, "tf32": 8}.get(kind, 32)
    x = (rng.integers(0, 256, (16, depth)) - (kind != "u8") * 128).astype(STORED[kind])
    return x.astype(np.int64), (x.view("u4") >> 16).astype("u2") if kind == "bfloat16" else x


@pytest.mark.parametrize("oldest", [700, 750, 900])
@pytest.mark.parametrize(("left", "right"), PAIRS)
def test_a_warp_multiplies_what_it_loads(left, right, oldest):
    import cupy

    from gpurt.devices.cuda.support.launch import compile_kernel

    architecture = min(oldest, 10 * int(cupy.cuda.Device().compute_capability))
    source = f"#define GPURT_ARCH {architecture}\n{sources.read('mma.cuh')}{PRODUCT}"
    rng = np.random.default_rng(0)
    (a, stored_a), (b, stored_b) = operand(rng, left), operand(rng, right)
    total, dtype = ("i32", "i4") if left.endswith("8") else ("float", "f4")
    transposed = left == "half"
    name = f"product<{left}, {right}, {total}, {int(transposed)}>"
    out = cupy.empty((16, 16), dtype)
    stored_b = stored_b.T.copy() if transposed else stored_b
    compile_kernel(source, name)((1,), (32,), (cupy.array(stored_a), cupy.array(stored_b), out))
    np.testing.assert_array_equal(out.get(), a @ b.T)
