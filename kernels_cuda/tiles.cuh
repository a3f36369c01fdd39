// One tile of a matrix product, for the products that cuBLAS cannot do.
#ifndef GPURT_TILES_CUH
#define GPURT_TILES_CUH
#include "common.cuh"

constexpr int TILE = 64;   // a block computes TILE x TILE results,
constexpr int SIDE = 16;   // with SIDE x SIDE threads,
constexpr int DEPTH = 16;  // from this many terms at a time
constexpr int EACH = TILE / SIDE;

// The rows of A or the columns of B that a tile needs. `start(line)` points to one's first term.
template <class Start> struct Lines {
    Start start;
    i64 count, step;

    __device__ Lines(Start start, i64 count, i64 step) : start(start), count(count), step(step) {}

    // Copy DEPTH terms of each line, with zeros beyond the matrix.
    template <class Sum>
    __device__ void load(Sum (&tile)[DEPTH][TILE + 1], i64 first, i64 depth) const {
        for (int i = threadIdx.x; i < TILE * DEPTH; i += SIDE * SIDE) {
            // Neighbouring threads read neighbouring addresses.
            const int line = step == 1 ? i / DEPTH : i % TILE;
            const int term = step == 1 ? i % DEPTH : i / TILE;
            const bool inside = line < count && first + term < depth;
            tile[term][line] = inside ? Sum(start(line)[(first + term) * step]) : 0;
        }
    }
};

// The whole block calls this, and `store(row, column, sum)` is called for each result.
template <class Sum, class Rows, class Columns, class Store>
__device__ void multiply_tile(const Rows& rows, const Columns& columns, i64 depth, Store store) {
    __shared__ Sum left[DEPTH][TILE + 1], right[DEPTH][TILE + 1];
    const int x = threadIdx.x % SIDE, y = threadIdx.x / SIDE;
    Sum sums[EACH][EACH] = {};
    for (i64 first = 0; first < depth; first += DEPTH) {
        rows.load(left, first, depth);
        columns.load(right, first, depth);
        __syncthreads();
        for (int term = 0; term < DEPTH; ++term)
            for (int i = 0; i < EACH; ++i)
                for (int j = 0; j < EACH; ++j)
                    sums[i][j] += left[term][y + i * SIDE] * right[term][x + j * SIDE];
        __syncthreads();
    }
#pragma unroll
    for (int i = 0; i < EACH * EACH; ++i) {
        const int row = y + i / EACH * SIDE, column = x + i % EACH * SIDE;
        if (row < rows.count && column < columns.count)
            store(row, column, sums[i / EACH][i % EACH]);
    }
}

#endif
