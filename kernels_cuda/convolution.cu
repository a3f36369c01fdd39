// The parts of a convolution around its matrix product, and the depthwise one, which has none.
//
// A column is one output position of one image; they are numbered through the whole batch.
#include "window.cuh"

// `activation(sum + bias + residual)`, where either addend may be null.
template <class T> struct Epilogue {
    const T *bias, *residual;
    Wide<T> slope, low, high;

    __device__ Epilogue(const T* bias, const T* residual, double slope, double low, double high)
        : bias(bias), residual(residual), slope(slope), low(low), high(high) {}

    __device__ T operator()(Wide<T> sum, i64 filter, i64 index) const {
        if (bias) sum += Wide<T>(bias[filter]);
        if (residual) sum += Wide<T>(residual[index]);
        if (sum < 0) sum *= slope;
        if (sum < low) sum = low;  // not fmax, which would drop a NaN
        return T(sum > high ? high : sum);
    }
};

// A thread takes this many channels of one column, which share the divisions that locate it.
constexpr int BUNDLE = 4;

// Write `width` columns as [channel, tap, column].
// compile: unfold<Bits<4>, 2>
// compile: unfold<Bits<2>, 3>
template <class T, int RANK>
__global__ void unfold(i64 count, const T* __restrict__ x, Window<RANK> window, i64 start,
                       i64 width, i64 channels, T* __restrict__ columns) {
    const i64 channel_step = window.taps * width;
    for (i64 i : grid_range(count)) {
        const i64 first = i / width * BUNDLE, column = i % width;
        const i64 image = (start + column) / window.positions;
        const i32 bundle = min(channels - first, i64(BUNDLE));
        const T* planes = x + (image * channels + first) * window.pixels;
        T* out = columns + first * channel_step + column;
        window.for_each_tap(start + column - image * window.positions, [&](i32 tap, i32 pixel) {
#pragma unroll
            for (i64 c = 0; c < BUNDLE; ++c)
                if (c < bundle)
                    out[c * channel_step + tap * width] =
                        pixel < 0 ? T() : planes[c * window.pixels + pixel];
        });
    }
}

// Finish `width` columns of y. Their sums are [filter, column], or, if null, are in y already.
// compile: finish<float>
// compile: finish<half>
template <class T>
__global__ void finish(i64 count, const T* __restrict__ sums, i64 start, i64 width, i64 filters,
                       i64 positions, const T* bias, const T* residual, double slope, double low,
                       double high, T* __restrict__ y) {
    const Epilogue<T> epilogue(bias, residual, slope, low, high);
    for (i64 i : grid_range(count)) {
        const i64 first = i / width * BUNDLE, column = i % width;
        const i64 image = (start + column) / positions;
        i64 index = (image * (filters - 1) + first) * positions + start + column;
#pragma unroll
        for (i64 filter = first; filter < first + BUNDLE; ++filter, index += positions) {
            if (filter >= filters) break;
            const T sum = sums ? sums[filter * width + column] : y[index];
            y[index] = epilogue(Wide<T>(sum), filter, index);
        }
    }
}

// Each channel has `multiplier` filters of its own.
// compile: depthwise<float, 2>
// compile: depthwise<half, 1>
template <class T, int RANK>
__global__ void depthwise(i64 count, const T* __restrict__ x, const T* __restrict__ w,
                          Window<RANK> window, i64 width, i64 filters, i64 multiplier,
                          const T* bias, const T* residual, double slope, double low, double high,
                          T* __restrict__ y) {
    const Epilogue<T> epilogue(bias, residual, slope, low, high);
    for (i64 i : grid_range(count)) {
        const i64 first = i / width * BUNDLE, column = i % width;
        const i64 image = column / window.positions, position = column % window.positions;
        const T *sources[BUNDLE], *weights[BUNDLE];
#pragma unroll
        for (int c = 0; c < BUNDLE; ++c) {
            const i64 filter = min(first + c, filters - 1), plane = image * filters + filter;
            sources[c] = x + (multiplier == 1 ? plane : plane / multiplier) * window.pixels;
            weights[c] = w + filter * window.taps;
        }
        Wide<T> sums[BUNDLE] = {};
        window.for_each_tap(position, [&](i32 tap, i32 pixel) {
            if (pixel < 0) return;
#pragma unroll
            for (int c = 0; c < BUNDLE; ++c)
                sums[c] += Wide<T>(weights[c][tap]) * Wide<T>(sources[c][pixel]);
        });
#pragma unroll
        for (int c = 0; c < BUNDLE; ++c) {
            const i64 index = (image * filters + first + c) * window.positions + position;
            if (first + c < filters) y[index] = epilogue(sums[c], first + c, index);
        }
    }
}

// Add [plane, tap, position] to the pixels. Each pixel gathers its own, so there are no atomics.
// compile: fold<float, 2>
// compile: fold<i64, 3>
template <class T, int RANK>
__global__ void fold(i64 count, const T* __restrict__ columns, Window<RANK> window, T* out) {
    for (i64 i : grid_range(count)) {
        const i64 plane = i / window.pixels;
        const T* source = columns + plane * window.taps * window.positions;
        Wide<T> sum = Wide<T>(out[i]);
        window.for_each_reader(i - plane * window.pixels, [&](i32 tap, i32 position) {
            sum += Wide<T>(source[i64(tap) * window.positions + position]);
        });
        out[i] = T(sum);
    }
}
