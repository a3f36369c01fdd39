// Pooling in any number of dimensions, and in either layout.
#include "images.cuh"

// The first greatest value, a NaN above all, and, if INDEXED, its index in flat x, channels first.
// compile: max_pool<false, float, Sweep<2, true, 4, 3>>
// compile: max_pool<true, u8, Sweep<3, false, 1, 0>>
template <bool INDEXED, class T, class Sweep>
__global__ void max_pool(i64 count, Sweep sweep, const T* x, T* y, float lowest, i64* indices) {
    constexpr int WIDTH = Sweep::WIDTH;
    for (i64 i : grid_range(count)) {
        const auto place = sweep.place(i);
        Wide<T> best[WIDTH];
        u32 found[WIDTH];
        bool seen = false;
        sweep.for_each_tap(x, place, T(), [&](bool inside, u32 pixel, Vector<T, WIDTH> values) {
#pragma unroll
            for (int c = 0; c < WIDTH; ++c) {
                const Wide<T> value = Wide<T>(values[c]);
                if (!seen | (inside & (best[c] == best[c]) & !(value <= best[c])))
                    best[c] = value, found[c] = pixel;
            }
            seen |= inside;
        });
        const i64 plane = place.image * sweep.bundles.value * WIDTH + place.channel;
        Vector<T, WIDTH> results;
#pragma unroll
        for (int c = 0; c < WIDTH; ++c) {
            results[c] = T(seen ? best[c] : Wide<T>(lowest));
            const i64 index = (plane + c) * sweep.images.window.pixels + found[c];
            if (INDEXED) indices[i * WIDTH + c] = seen ? index : -1;
        }
        results.store(y + i * WIDTH);
    }
}

// Write `result(sum, position, taps inside the image)` for each window's sum of `term(value)`.
template <class T, class Sweep, class Term, class Result>
__device__ void sum_windows(i64 count, const Sweep& sweep, const T* x, T* y, Term term,
                            Result result) {
    constexpr int WIDTH = Sweep::WIDTH;
    for (i64 i : grid_range(count)) {
        const auto place = sweep.place(i);
        Wide<T> sums[WIDTH] = {};
        i32 taps = 0;
        sweep.for_each_tap(x, place, T(), [&](bool inside, u32, Vector<T, WIDTH> values) {
            if (!inside) return;
            ++taps;
#pragma unroll
            for (int c = 0; c < WIDTH; ++c) sums[c] += term(Wide<T>(values[c]));
        });
        Vector<T, WIDTH> results;
#pragma unroll
        for (int c = 0; c < WIDTH; ++c) results[c] = T(result(sums[c], place.position, taps));
        results.store(y + i * WIDTH);
    }
}

// compile: average_pool<float, Sweep<2, true, 4, 2>>
// compile: average_pool<half, Sweep<1, false, 1, 0>>
template <class T, class Sweep>
__global__ void average_pool(i64 count, Sweep sweep, const T* x, T* y, bool count_padding) {
    const auto mean = [&](Wide<T> sum, u32 position, i32 taps) {
        return sum / max(count_padding ? sweep.images.window.padded_taps(position) : taps, 1);
    };
    sum_windows(count, sweep, x, y, [](Wide<T> value) { return value; }, mean);
}

// compile: lp_pool<float, Sweep<2, false, 1, 0>>
template <class T, class Sweep>
__global__ void lp_pool(i64 count, Sweep sweep, const T* x, T* y, float order) {
    const Wide<T> p = order;
    const auto power = [=](Wide<T> value) { return p == 2 ? value * value : pow(fabs(value), p); };
    sum_windows(count, sweep, x, y, power, [=](Wide<T> sum, u32, i32) { return pow(sum, 1 / p); });
}
