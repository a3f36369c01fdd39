// Pooling in any number of dimensions. A thread takes one output.
#include "window.cuh"

// The first greatest value, a NaN above all, and, unless `indices` is null, its index in flat x.
// compile: max_pool<float, 2>
// compile: max_pool<u8, 3>
template <class T, int RANK>
__global__ void max_pool(i64 count, const T* __restrict__ x, Window<RANK> window,
                         T* __restrict__ y, float lowest, i64* indices) {
    for (i64 i : grid_range(count)) {
        const i64 plane = i / window.positions;
        const T* source = x + plane * window.pixels;
        Wide<T> best = Wide<T>(lowest);
        i32 found = -1;
        window.for_each_tap(i - plane * window.positions, [&](i32, i32 pixel) {
            if (pixel < 0) return;
            const Wide<T> value = Wide<T>(source[pixel]);
            if (found < 0 || (best == best && !(value <= best))) best = value, found = pixel;
        });
        y[i] = T(best);
        if (indices) indices[i] = found < 0 ? -1 : plane * window.pixels + found;
    }
}

// compile: average_pool<float, 2>
// compile: average_pool<half, 1>
template <class T, int RANK>
__global__ void average_pool(i64 count, const T* __restrict__ x, Window<RANK> window,
                             T* __restrict__ y, bool count_padding) {
    for (i64 i : grid_range(count)) {
        const i64 plane = i / window.positions;
        const i32 position = i - plane * window.positions;
        const T* source = x + plane * window.pixels;
        Wide<T> sum = 0;
        i32 taps = 0;
        window.for_each_tap(position, [&](i32, i32 pixel) {
            if (pixel >= 0) sum += Wide<T>(source[pixel]), ++taps;
        });
        y[i] = T(sum / max(count_padding ? window.padded_taps(position) : taps, 1));
    }
}

// compile: lp_pool<float, 2>
template <class T, int RANK>
__global__ void lp_pool(i64 count, const T* __restrict__ x, Window<RANK> window,
                        T* __restrict__ y, float order) {
    const Wide<T> p = order;
    for (i64 i : grid_range(count)) {
        const i64 plane = i / window.positions;
        const T* source = x + plane * window.pixels;
        Wide<T> sum = 0;
        window.for_each_tap(i - plane * window.positions, [&](i32, i32 pixel) {
            if (pixel < 0) return;
            const Wide<T> value = fabs(Wide<T>(source[pixel]));
            sum += p == 2 ? value * value : pow(value, p);
        });
        y[i] = T(pow(sum, 1 / p));
    }
}
