// Pick elements by index, checking each index on the way.
#include "common.cuh"

struct Strides {
    i64 outer, middle, inner;
};

// A bad index fails the run and reads as 0, so that what follows stays in bounds.
__device__ inline i64 wrapped(i64 index, i64 length, i32* status, i32 error) {
    if (index < 0) index += length;
    if (u64(index) < u64(length)) return index;
    set_error(status, error);
    return 0;
}

// compile: check_indices<i32>
template <class Index>
__global__ void check_indices(i64 count, const Index* indices, i64 length, i64* out, i32* status,
                              i32 error) {
    for (i64 i : grid_range(count)) out[i] = wrapped(indices[i], length, status, error);
}

// out[i, j, k] = data[i, indices[i, j, k], k], where `out` is [..., picks, inner] and contiguous.
// compile: gather<Bits<16>, i64>
// compile: gather<Bits<1>, i32>
template <class T, class Index>
__global__ void gather(i64 count, const T* data, Strides from, i64 length, const Index* indices,
                       Strides by, i64 picks, i64 inner, T* out, i32* status, i32 error) {
    for (i64 n : grid_range(count)) {
        const i64 row = n / inner, k = n - row * inner, i = row / picks, j = row - i * picks;
        const i64 index = indices[i * by.outer + j * by.middle + k * by.inner];
        const i64 picked = wrapped(index, length, status, error);
        out[n] = data[i * from.outer + picked * from.middle + k * from.inner];
    }
}
