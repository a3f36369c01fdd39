// Linear models whose weights are picked: by a category, or by the leaf that a row has reached.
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

// One warp makes one score, and its lanes share out the trees; see `gpurt/ml/linear_leaves.py`.
// compile: leaf_scores<float>
// compile: leaf_scores<double>
template <class T>
__global__ void leaf_scores(i64 count, const T* __restrict__ x, i64 width,
                            const i32* __restrict__ leaves, i64 trees,
                            const i64* __restrict__ first_leaf, const i64* __restrict__ first_term,
                            const double* __restrict__ intercept, const double* __restrict__ fallback,
                            const i32* __restrict__ feature, const double* __restrict__ weight,
                            i64 targets, double* __restrict__ out) {
    for (i64 i : grid_range(count)) {
        const i64 lane = i % 32, row = i / 32 / targets, target = i / 32 % targets;
        double score = 0;
        for (i64 tree = lane * targets + target; tree < trees; tree += 32 * targets) {
            const i64 leaf = first_leaf[tree] + leaves[row * trees + tree];
            double vote = intercept[leaf];
            bool has_nan = false;
            for (i64 term = first_term[leaf]; term < first_term[leaf + 1]; ++term) {
                const T value = x[row * width + feature[term]];
                vote += weight[term] * value;
                has_nan |= isnan(value);
            }
            score += has_nan ? fallback[leaf] : vote;
        }
        for (int step = 16; step; step /= 2) score += __shfl_down_sync(~0u, score, step);
        if (lane == 0) out[i / 32] = score;
    }
}
