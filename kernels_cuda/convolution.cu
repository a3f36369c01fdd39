// The convolutions that are no matrix product. The others are in product.cu.
#include "epilogues.cuh"
#include "images.cuh"

// Each channel has `multiplier` filters of its own; if more than one, a thread takes one filter.
// The weights are [tap, filter].
//
// compile: depthwise<float, float, Sweep<2, true, 4, 3>, FloatEpilogue<float, 4>>
// compile: depthwise<half, half, Sweep<1, false, 1, 0>, FloatEpilogue<half, 1>>
// compile: depthwise<u8, i16, Sweep<2, true, 4, 5>, IntegerEpilogue<u8, u8, 4>>
template <class T, class W, class Sweep, class Epilogue>
__global__ void depthwise(i64 count, Sweep sweep, Divisor multiplier, const T* x, const W* w,
                          Epilogue epilogue) {
    using Sum = typename Epilogue::Sum;
    constexpr int WIDTH = Sweep::WIDTH;
    const T padding = T(epilogue.padding());
    const u32 filters = sweep.bundles.value * WIDTH;
    for (i64 i : grid_range(count)) {
        auto place = sweep.place(i);
        const u32 filter = place.channel;
        if (WIDTH == 1) place.channel = filter / multiplier;
        auto sums = Vector<Sum, WIDTH>::of(0);
        sweep.for_each_tap(x, place, padding, [&](u32 tap, bool, u32, Vector<T, WIDTH> values) {
            const auto weights = Vector<W, WIDTH>::read(w + filter + u64(tap) * filters);
#pragma unroll
            for (int c = 0; c < WIDTH; ++c) sums[c] += Sum(weights[c]) * Sum(values[c]);
        });
        epilogue.writer(filter)(i * WIDTH, sums);
    }
}

// Add [plane, tap, position] to the pixels. Each pixel gathers its own, so there are no atomics.
// compile: fold<float, 2>
// compile: fold<i64, 3>
template <class T, int RANK>
__global__ void fold(i64 count, const T* __restrict__ columns, Window<RANK> window, T* out) {
    const i64 positions = window.positions.value;
    for (i64 i : grid_range(count)) {
        const i64 plane = i / window.pixels;
        const T* source = columns + plane * window.taps * positions;
        Wide<T> sum = Wide<T>(out[i]);
        window.for_each_reader(i - plane * window.pixels, [&](i32 tap, i32 position) {
            sum += Wide<T>(source[tap * positions + position]);
        });
        out[i] = T(sum);
    }
}
