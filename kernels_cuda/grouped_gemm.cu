// Each pick multiplies a row by one group's matrix. The host never learns how the picks are spread:
// one kernel lists them by group, and the blocks of the next find their own work.
#include "rows.cuh"
#include "tiles.cuh"

// `lists` has room for `count` picks in each group, and `sizes` starts at zero.
//
// compile: list_picks<i64>
template <class Index>
__global__ void list_picks(i64 count, i64 groups, const Index* chosen, u32* sizes, u32* lists,
                           i32* status, i32 error) {
    for (i64 pick : grid_range(count)) {
        const i64 group = chosen[pick];
        if (group < 0 || group >= groups) set_error(status, error);
        else lists[group * count + atomicAdd(sizes + group, 1u)] = pick;
    }
}

// The grid is (tiles of columns, groups, tiles of picks), and strides over the last two.
//
// compile: grouped_gemm<half>
// compile: grouped_gemm<double>
template <class T>
__global__ void grouped_gemm(i64 count, i64 picks_per_row, i64 groups, i64 columns, i64 depth,
                             i64 w_group, i64 w_down, i64 w_across, const u32* sizes,
                             const u32* lists, const T* x, const T* w, const T* bias, T* out) {
    using R = Real<T>;
    const i64 left = i64(blockIdx.x) * TILE;
    for (i64 group = blockIdx.y; group < groups; group += gridDim.y)
        for (i64 top = blockIdx.z * TILE; top < sizes[group]; top += gridDim.z * TILE) {
            const u32* picks = lists + group * count + top;
            multiply_tile<R>(
                Lines([&](int i) { return x + picks[i] / u32(picks_per_row) * depth; },
                      sizes[group] - top, 1),
                Lines([&](int j) { return w + group * w_group + (left + j) * w_across; },
                      columns - left, w_down),
                depth, [&](int i, int j, R sum) {
                    out[picks[i] * columns + left + j] =
                        T(bias ? sum + R(bias[group * columns + left + j]) : sum);
                });
        }
}
