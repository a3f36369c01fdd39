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

// Write `width` columns as [channel, tap, column]. A thread takes one channel of one column.
// compile: unfold<Bits<4>, 2>
// compile: unfold<Bits<2>, 3>
template <class T, int RANK>
__global__ void unfold(i64 count, const T* __restrict__ x, Window<RANK> window, i64 start,
                       i64 width, i64 channels, T* __restrict__ columns) {
    for (i64 i : grid_range(count)) {
        const i64 channel = i / width, column = i % width;
        const i64 image = (start + column) / window.positions;
        const T* plane = x + (image * channels + channel) * window.pixels;
        T* out = columns + channel * window.taps * width + column;
        window.for_each_tap(start + column - image * window.positions, [&](i32 tap, i32 pixel) {
            out[tap * width] = pixel < 0 ? T() : plane[pixel];
        });
    }
}

// Finish sums of shape [filter, `width` columns] into y. With a width of 0, the sums are y itself.
// compile: finish<float>
// compile: finish<half>
template <class T>
__global__ void finish(i64 count, const T* sums, i64 start, i64 width, i64 filters, i64 positions,
                       const T* bias, const T* residual, double slope, double low, double high,
                       T* y) {
    const Epilogue<T> epilogue(bias, residual, slope, low, high);
    for (i64 i : grid_range(count)) {
        i64 filter, index = i;
        if (width) {
            const i64 column = start + i % width;
            filter = i / width;
            index = (column / positions * filters + filter) * positions + column % positions;
        } else {
            filter = i / positions % filters;
        }
        y[index] = epilogue(Wide<T>(sums[i]), filter, index);
    }
}

// Each channel has `multiplier` filters of its own. A thread takes one output.
// compile: depthwise<float, 2>
// compile: depthwise<half, 1>
template <class T, int RANK>
__global__ void depthwise(i64 count, const T* __restrict__ x, const T* __restrict__ w,
                          Window<RANK> window, i64 filters, i64 multiplier, const T* bias,
                          const T* residual, double slope, double low, double high,
                          T* __restrict__ y) {
    const Epilogue<T> epilogue(bias, residual, slope, low, high);
    for (i64 i : grid_range(count)) {
        const i64 plane = i / window.positions, filter = plane % filters;
        const T* source = x + plane / multiplier * window.pixels;
        const T* weights = w + filter * window.taps;
        Wide<T> sum = 0;
        window.for_each_tap(i - plane * window.positions, [&](i32 tap, i32 pixel) {
            if (pixel >= 0) sum += Wide<T>(weights[tap]) * Wide<T>(source[pixel]);
        });
        y[i] = epilogue(sum, filter, i);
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
