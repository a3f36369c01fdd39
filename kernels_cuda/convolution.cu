// The convolutions that are no matrix product. The others are in product.cu.
#include "epilogues.cuh"
#include "images.cuh"

template <class Sum, class T, class W, int WIDTH>
__device__ void multiply_add(Vector<Sum, WIDTH>& sums, Vector<T, WIDTH> x, Vector<W, WIDTH> w) {
#pragma unroll
    for (int c = 0; c < WIDTH; ++c) sums[c] += Sum(w[c]) * Sum(x[c]);
}

// Bytes need no unpacking. dp2a adds two products, of which a mask leaves one.
template <class T>
__device__ void multiply_add(Vector<i32, 4>& sums, Vector<T, 4> x, Vector<i16, 4> w) {
#define GPURT_DP2A(how) asm("dp2a." how " %0, %1, %2, %0;" : "+r"(sums[c]) : "r"(pair), "r"(bytes))
#pragma unroll
    for (int c = 0; c < 4; ++c) {
        const u32 pair = bit_cast<u64>(w) >> c / 2 * 32;
        const u32 bytes = bit_cast<u32>(x) & 0x00ff00ffu << c % 2 * 8;
        if (is_same<T, i8> && c < 2) GPURT_DP2A("lo.s32.s32");
        else if (is_same<T, i8>) GPURT_DP2A("hi.s32.s32");
        else if (c < 2) GPURT_DP2A("lo.s32.u32");
        else GPURT_DP2A("hi.s32.u32");
    }
}

// Each channel has `multiplier` filters of its own; if more than one, a thread takes one filter.
// The weights are [tap, filter].
//
// compile: depthwise<float, float, Sweep<2, true, 4, 3>, FloatEpilogue<float, 4>>
// compile: depthwise<half, half, Sweep<1, false, 1, 0>, FloatEpilogue<half, 1>>
// compile: depthwise<u8, i16, Sweep<2, true, 8, 5>, IntegerEpilogue<u8, u8, 4>>
template <class T, class W, class Sweep, class Epilogue>
__global__ void depthwise(i64 count, Sweep sweep, Divisor multiplier, const T* x, const W* w,
                          Epilogue epilogue) {
    // A thread may take more narrow channels than one word of sums holds.
    constexpr int WIDTH = Sweep::WIDTH, PART = Epilogue::WIDTH, PARTS = WIDTH / PART;
    const T padding = T(epilogue.padding());
    const u32 filters = sweep.bundles.value * WIDTH;
    for (i64 i : grid_range(count)) {
        auto place = sweep.place(i);
        const u32 filter = place.channel;
        if (WIDTH == 1) place.channel = filter / multiplier;
        Vector<typename Epilogue::Sum, PART> sums[PARTS] = {};
        const W* weights = w + filter;
        sweep.for_each_tap(x, place, padding, [&](bool, u32, Vector<T, WIDTH> values) {
            const auto xs = bit_cast<Vector<Vector<T, PART>, PARTS>>(values);
            const auto ws = Vector<Vector<W, PART>, PARTS>::read(weights);
#pragma unroll
            for (int p = 0; p < PARTS; ++p) multiply_add(sums[p], xs[p], ws[p]);
            weights += filters;
        });
#pragma unroll
        for (int p = 0; p < PARTS; ++p)
            epilogue.writer(filter + p * PART)(i * WIDTH + p * PART, sums[p]);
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
