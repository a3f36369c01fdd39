// Weighted sums of an array's elements. A tap of weight zero is skipped: it may be an infinity.
#include "common.cuh"

// Filter the middle axis of [outer, length, inner] by tables of shape [outputs, taps].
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

// Sample [images, channels, pixels] by tables of shape [taps, images, points].
// compile: at_points<float>
template <class T>
__global__ void at_points(i64 count, const T* __restrict__ x, const i64* __restrict__ indices,
                          const T* __restrict__ weights, i64 channels, i64 pixels, i64 taps,
                          i64 images, i64 points, T* __restrict__ y) {
    for (i64 i : grid_range(count)) {
        const i64 plane = i / points;
        i64 at = plane / channels * points + i % points;
        T sum = 0;
        for (i64 tap = 0; tap < taps; ++tap, at += images * points)
            if (weights[at] != 0) sum += weights[at] * x[plane * pixels + indices[at]];
        y[i] = sum;
    }
}
