// Softmax along the middle axis of [outer, length, inner].
#include "rows.cuh"

// compile: softmax<half, false>
// compile: softmax<double, true>
template <class T, bool LOG>
__global__ void __launch_bounds__(1024)
softmax(i64 rows, i64 full_length, i64 inner, const T* x, T* y) {
    using R = Real<T>;
    for_each_row(rows, full_length, [&](i64 row, i64 length) {
        const i64 start = inner == 1 ? row * length : row / inner * length * inner + row % inner;
        const Share share(length, [&](i64 i) { return R(x[start + i * inner]); });
        const R most = share.maximum();
        if constexpr (LOG) {
            // The largest term is 1. Leaving it out of the sum keeps logarithms near 0 precise.
            const R ties = share.sum([&](R value) { return R(value - most == 0); });
            const R rest =
                share.sum([&](R value) { return value - most == 0 ? 0 : exp(value - most); });
            const R offset = log1p(rest + (ties - 1));
            share.each([&](i64 i, R value) { y[start + i * inner] = T(value - most - offset); });
        } else {
            const R total = share.sum([&](R value) { return exp(value - most); });
            share.each(
                [&](i64 i, R value) { y[start + i * inner] = T(exp(value - most) / total); });
        }
    });
}
