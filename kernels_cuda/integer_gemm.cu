// Exact products of integer matrices. Sums are unsigned, so that overflow wraps around.
#include "common.cuh"

constexpr int TILE = 64;   // a block computes TILE x TILE results,
constexpr int SIDE = 16;   // with SIDE x SIDE threads,
constexpr int DEPTH = 16;  // from this many terms at a time
constexpr int EACH = TILE / SIDE;

// Copy DEPTH terms of TILE lines (rows of A, or columns of B), with zeros beyond the matrix.
template <class Sum, class T>
__device__ void load_tile(Sum (&tile)[DEPTH][TILE + 1], const T* x, i64 lines, i64 line_step,
                          i64 terms, i64 term_step) {
    for (int i = threadIdx.x; i < TILE * DEPTH; i += SIDE * SIDE) {
        // Neighbouring threads read neighbouring addresses.
        const int line = term_step == 1 ? i / DEPTH : i % TILE;
        const int term = term_step == 1 ? i % DEPTH : i / TILE;
        const bool inside = line < lines && term < terms;
        tile[term][line] = inside ? Sum(x[line * line_step + term * term_step]) : 0;
    }
}

// compile: integer_gemm<i16, i8, i32>
// compile: integer_gemm<u64, u64, u64>
template <class A, class B, class Out>
__global__ void integer_gemm(i64 tiles, i64 rows, i64 columns, i64 depth,
                             const A* a, i64 a_batch, i64 a_down, i64 a_across,
                             const B* b, i64 b_batch, i64 b_down, i64 b_across, Out* out) {
    using Sum = Bits<(sizeof(Out) > 4 ? 8 : 4)>;
    __shared__ Sum left[DEPTH][TILE + 1], right[DEPTH][TILE + 1];
    const i64 tiles_across = (columns + TILE - 1) / TILE, tiles_down = (rows + TILE - 1) / TILE;
    const int x = threadIdx.x % SIDE, y = threadIdx.x / SIDE;

    for (i64 tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
        const i64 column = tile % tiles_across * TILE, row = tile / tiles_across % tiles_down * TILE;
        const i64 batch = tile / tiles_across / tiles_down;
        Sum sums[EACH][EACH] = {};
        for (i64 k = 0; k < depth; k += DEPTH) {
            load_tile(left, a + batch * a_batch + row * a_down + k * a_across,
                      rows - row, a_down, depth - k, a_across);
            load_tile(right, b + batch * b_batch + k * b_down + column * b_across,
                      columns - column, b_across, depth - k, b_down);
            __syncthreads();
            for (int term = 0; term < DEPTH; ++term)
                for (int i = 0; i < EACH; ++i)
                    for (int j = 0; j < EACH; ++j)
                        sums[i][j] += left[term][y + i * SIDE] * right[term][x + j * SIDE];
            __syncthreads();
        }
        for (int i = 0; i < EACH; ++i)
            for (int j = 0; j < EACH; ++j) {
                const i64 r = row + y + i * SIDE, c = column + x + j * SIDE;
                if (r < rows && c < columns) out[(batch * rows + r) * columns + c] = Out(sums[i][j]);
            }
    }
}
