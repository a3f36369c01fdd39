// What surrounds the attention kernels: see `attention.cuh`.
#include "attention.cuh"

// Join what the blocks that shared the keys have left, always in the same order.
//
// compile: merge<half>
template <class T> __global__ void merge(i64 count, Attention<T> problem) {
    const u32 splits = problem.splits, width = problem.value_width, pitch = problem.pitch();
    for (i64 i : grid_range(count)) {
        const u32 row = u32(i) / width, column = u32(i) % width;
        const float* parts = problem.parts + i64(row) * splits * pitch;
        float most = -infinity(), total = 0, sum = 0;
#pragma unroll 8
        for (u32 split = 0; split < splits; ++split) most = fmax(most, parts[split * pitch]);
#pragma unroll 8
        for (u32 split = 0; split < splits; ++split, parts += pitch) {
            const float weight = __expf(parts[0] - reference_point(most));
            total += weight * parts[1];
            sum += weight * parts[2 + column];
        }
        problem.out[i] = T(problem.score_mod.is_blank(total) ? 0 : sum / total);
    }
}

// The step between the two products, where cuBLAS computes those.
//
// compile: weigh<half>
// compile: weigh<double>
template <class T>
__global__ void __launch_bounds__(1024)
weigh(i64 rows, i64 keys, i64 heads, i64 queries, const Real<T>* products, ScoreMod<T> score_mod,
      T* weights) {
    using R = Real<T>;
    for_each_row(rows, keys, [&](i64 row, i64 length) {
        const auto score =
            score_mod.query(row / queries / heads, row / queries % heads, row % queries, keys);
        const Share share(length, [&](i64 key) { return score(key, products[row * keys + key]); });
        const R reference = reference_point(share.maximum());
        const R total = share.sum([&](R value) { return exp(value - reference); });
        const bool blank = score_mod.is_blank(total);
        share.each([&](i64 key, R value) {
            weights[row * keys + key] = T(blank ? 0 : exp(value - reference) / total);
        });
    });
}
