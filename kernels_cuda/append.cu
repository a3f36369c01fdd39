// Continue a cache of keys or values, whose samples each have a length of their own.
#include "common.cuh"

// An array of [batch, heads, length, width].
template <class T> struct Tokens {
    const T* data;
    i64 length, strides[4];

    __device__ T at(i64 sample, i64 head, i64 token, i64 column) const {
        return data[sample * strides[0] + head * strides[1] + token * strides[2] +
                    column * strides[3]];
    }
};

// compile: append<Bits<16>>
// compile: append<Bits<2>>
template <class T>
__global__ void append(i64 count, i64 heads, i64 capacity, i64 width, Tokens<T> past,
                       Tokens<T> fresh, const i64* ends, T* out, i32* status, i32 error) {
    for (i64 n : grid_range(count)) {
        const i64 row = n / width, column = n - row * width;
        const i64 matrix = row / capacity, token = row - matrix * capacity;
        const i64 sample = matrix / heads, head = matrix - sample * heads;
        const i64 end = ends[sample], start = end - fresh.length;
        const bool fits = 0 <= start && start <= past.length && end <= capacity;
        if (!fits) set_error(status, error);
        out[n] = !fits || token >= end ? T{}
                 : token < start       ? past.at(sample, head, token, column)
                                       : fresh.at(sample, head, token - start, column);
    }
}
