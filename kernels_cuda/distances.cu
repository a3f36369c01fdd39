// Distances from each row of `x` to each column of `points`.
//
// Features are summed in order and nothing is fused, so near ties fall as they do on the CPU.
#include "exact.cuh"

constexpr int ROWS = 4;  // that one thread measures, for each coordinate of its point that it loads

// POWER is 1, 2, or 0 for any other `power`.
// compile: distances<float, 2>
// compile: distances<double, 0>
template <class T, int POWER>
__global__ void distances(i64 count, const T* x, const T* points, i64 rows, i64 features,
                          i64 columns, T power, T* out) {
    for (i64 n : grid_range(count)) {
        const i64 first = n / columns * ROWS, j = n % columns;
        T sums[ROWS] = {};
        for (i64 feature = 0; feature < features; ++feature) {
            const T other = points[feature * columns + j];
            for (int r = 0; r < ROWS; ++r) {
                const T own = x[min(first + r, rows - 1) * features + feature];
                const T gap = exact::subtract(own, other);
                const T term = POWER == 2   ? exact::multiply(gap, gap)
                               : POWER == 1 ? fabs(gap)
                                            : pow(fabs(gap), power);
                sums[r] = exact::add(sums[r], term);
            }
        }
        for (int r = 0; r < ROWS; ++r)
            if (first + r < rows) out[(first + r) * columns + j] = sums[r];
    }
}
