// Exact products of wider integers than tensor cores take.
//
// Sums are unsigned, so that overflow wraps around.
#include "tiles.cuh"

// compile: integer_gemm<i16, i8, i32>
// compile: integer_gemm<u64, u64, u64>
template <class A, class B, class Out>
__global__ void integer_gemm(i64 tiles, i64 rows, i64 columns, i64 depth,
                             const A* a, i64 a_batch, i64 a_down, i64 a_across,
                             const B* b, i64 b_batch, i64 b_down, i64 b_across, Out* out) {
    using Sum = Bits<(sizeof(Out) > 4 ? 8 : 4)>;
    const i64 across = (columns + TILE - 1) / TILE, down = (rows + TILE - 1) / TILE;
    for (i64 tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
        const i64 left = tile % across * TILE, top = tile / across % down * TILE;
        const i64 batch = tile / across / down;
        const auto row = [&](int i) { return a + batch * a_batch + (top + i) * a_down; };
        const auto column = [&](int j) { return b + batch * b_batch + (left + j) * b_across; };
        Out* const corner = out + (batch * rows + top) * columns + left;
        multiply_tile<Sum>(Lines(row, rows - top, a_across), Lines(column, columns - left, b_down),
                           depth, [&](int i, int j, Sum sum) { corner[i * columns + j] = sum; });
    }
}
