// Gaussian elimination with partial pivoting, in place. Each matrix is one "row" of rows.cuh.
#include "rows.cuh"

// compile: determinant
__global__ void __launch_bounds__(1024)
determinant(i64 count, i64 area, i64 size, double* matrices, double* results) {
    for_each_row(count, area, [&](i64 index, i64 length) {
        double* const a = matrices + index * area;
        const i64 n = length ? size : 0;  // idle threads still come to every barrier
        double product = 1;
        for (i64 k = 0; k < size; ++k) {
            double most = -1, where = k;
            for (i64 i = k + threadIdx.x; i < n; i += blockDim.x)
                if (fabs(a[i * n + k]) > most) most = fabs(a[i * n + k]), where = i;
            const bool holds_pivot = most == across_row(most, Larger());
            const i64 row = across_row(holds_pivot ? where : k, Larger());
            const double pivot = n ? a[row * n + k] : 0;
            product *= row == k ? pivot : -pivot;
            __syncthreads();
            for (i64 j = k + threadIdx.x; j < n && row != k; j += blockDim.x) {
                const double above = a[k * n + j];
                a[k * n + j] = a[row * n + j];
                a[row * n + j] = above;
            }
            __syncthreads();
            const i64 rest = pivot == 0 ? 0 : n - k - 1;
            for (i64 cell = threadIdx.x; cell < rest * rest; cell += blockDim.x) {
                const i64 i = k + 1 + cell / rest, j = k + 1 + cell % rest;
                a[i * n + j] -= a[i * n + k] / pivot * a[k * n + j];
            }
            __syncthreads();
        }
        if (n && threadIdx.x == 0) results[index] = product + 0.0;  // never -0
    });
}
