// Filter the middle axis of [outer, length, inner] by tables of shape [outputs, taps].
#include "common.cuh"

// compile: along_axis<float>
template <class T>
__global__ void along_axis(i64 count, const T* __restrict__ x, const i64* __restrict__ indices,
                           const T* __restrict__ weights, i64 length, i64 inner, i64 outputs,
                           i64 taps, T* __restrict__ y) {
    for (i64 i : grid_range(count)) {
        const i64 row = i / inner, first = row % outputs * taps;
        const T* line = x + row / outputs * length * inner + i % inner;
        T sum = 0;
        for (i64 tap = first; tap < first + taps; ++tap)
            if (weights[tap] != 0) sum += weights[tap] * line[indices[tap] * inner];
        y[i] = sum;
    }
}
