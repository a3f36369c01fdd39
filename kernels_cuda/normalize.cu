// Layer, RMS, group and instance normalisation: y = (x - mean) / deviation * scale + shift.
#include "rows.cuh"

// Any of the pointers but `x` and `y` may be null. The row that is normalised is x + bias +
// residual, which `sums` receives. Scales go by column, or by channel if a channel spans several
// columns: then row r has the channels of group r % groups.
//
// compile: normalize<half, false>
// compile: normalize<double, true>
template <class T, bool BY_CHANNEL>
__global__ void __launch_bounds__(1024)
normalize(i64 rows, i64 full_length, i64 groups, i64 span, double epsilon, bool centered,
          const T* x, const T* bias, const T* residual, const T* scale, const T* shift,
          T* y, T* sums, Real<T>* means, Real<T>* inverses) {
    using R = Real<T>;
    for_each_row(rows, full_length, [&](i64 row, i64 length) {
        const i64 start = row * length;
        const Share share(length, [&](i64 i) {
            R value = R(x[start + i]);
            if (bias) value += R(bias[i]);
            if (residual) value += R(residual[start + i]);
            return value;
        });
        // Two passes, because the mean of squares less the squared mean cancels badly.
        const R mean = centered ? share.sum([](R value) { return value; }) / R(length) : 0;
        const R squares = share.sum([&](R value) { return (value - mean) * (value - mean); });
        const R inverse = 1 / sqrt(squares / R(length) + R(epsilon));
        if (means && length && threadIdx.x == 0) means[row] = mean, inverses[row] = inverse;

        const i64 first_channel = BY_CHANNEL ? row % groups * (length / span) : 0;
        share.each([&](i64 i, R value) {
            const i64 channel = BY_CHANNEL ? first_channel + i / span : i;
            R result = (value - mean) * inverse;
            if (scale) result *= R(scale[channel]);
            if (shift) result += R(shift[channel]);
            y[start + i] = T(result);
            if (sums) sums[start + i] = T(value);
        });
    });
}
