// A linear model over one-hot columns that were never written: each category picks its weights.
#include "exact.cuh"

// Column j of `x` is a number whose weights are row j of `weights`, or, from `numbers` on, a code
// whose weights are row `offsets[j] + code`. One thread makes one score.
// compile: gather_scores<float>
// compile: gather_scores<double>
template <class T>
__global__ void gather_scores(i64 count, const T* __restrict__ x, i32 width, i32 numbers,
                              const i64* __restrict__ offsets, const T* __restrict__ weights,
                              i32 targets, double* __restrict__ out) {
    for (i64 i : grid_range(count)) {
        const T* row = x + i / targets * width;
        const T* own = weights + i % targets;
        double score = 0;
        for (i32 j = 0; j < numbers; ++j) score += double(row[j]) * own[i64(j) * targets];
        for (i32 j = numbers; j < width; ++j) score += own[(offsets[j] + i64(row[j])) * targets];
        out[i] = score;
    }
}
