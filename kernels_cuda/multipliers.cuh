// One warp's ROWS x COLUMNS sums of a tiled product, on tensor cores or on ordinary lanes.
//
// `add` takes the next STEP bytes of rows and of columns, which lie PITCH bytes apart in shared
// memory. `store` writes the sums there, in rows that lie PITCH sums apart.
#ifndef GPURT_MULTIPLIERS_CUH
#define GPURT_MULTIPLIERS_CUH
#include "mma.cuh"
#include "vectors.cuh"

// Wide tiles give each lane every row, so that a row is read in one pass, as a broadcast.
template <class T, int ROWS_, int COLUMNS_> struct Lanes {
    using Sum = Wide<T>;
    static constexpr int ROWS = ROWS_, COLUMNS = COLUMNS_, STEP = 16, TERMS = STEP / sizeof(T);
    static constexpr int ACROSS = COLUMNS < 32 ? 4 : 32, DOWN = 32 / ACROSS;
    static constexpr bool SUMS_ROWS = false;

    Sum sums[ROWS / DOWN][COLUMNS / ACROSS] = {};
    const u32 top = threadIdx.x % 32 / ACROSS, left = threadIdx.x % ACROSS;

    template <int PITCH> __device__ void add(const u8* rows, const u8* columns) {
        using Terms = Vector<T, TERMS>;
        Terms b[COLUMNS / ACROSS];
#pragma unroll
        for (int j = 0; j < COLUMNS / ACROSS; ++j)
            b[j] = Terms::load(columns + left * PITCH + j * ACROSS * PITCH);
#pragma unroll
        for (int i = 0; i < ROWS / DOWN; ++i) {
            const Terms a = Terms::load(rows + top * PITCH + i * DOWN * PITCH);
#pragma unroll
            for (int k = 0; k < TERMS; ++k)
#pragma unroll
                for (int j = 0; j < COLUMNS / ACROSS; ++j) sums[i][j] += Sum(a[k]) * Sum(b[j][k]);
        }
    }

    template <int PITCH> __device__ void store(Sum* corner) const {
        corner += top * PITCH + left;
#pragma unroll
        for (int i = 0; i < ROWS / DOWN; ++i)
#pragma unroll
            for (int j = 0; j < COLUMNS / ACROSS; ++j)
                corner[i * DOWN * PITCH + j * ACROSS] = sums[i][j];
    }
};

// ROWS and COLUMNS are multiples of 16. If SUMS_ROWS, a column of ones also sums each row.
template <class A, class B, class Sum_, bool SUMS_ROWS_, int ROWS_, int COLUMNS_>
struct TensorCores {
    using Sum = Sum_;
    static constexpr int ROWS = ROWS_, COLUMNS = COLUMNS_, STEP = 32;
    static constexpr bool SUMS_ROWS = SUMS_ROWS_;

    Sum sums[ROWS / 16][COLUMNS / 8][4] = {}, row_sums[ROWS / 16][4] = {};
    const u32 lane = threadIdx.x % 32;

    template <int PITCH> __device__ void add(const u8* rows, const u8* columns) {
        rows += lane % 16 * PITCH + lane / 16 * 16;
        columns += (lane / 16 * 8 + lane % 8) * PITCH + lane / 8 % 2 * 16;
        u32 b[COLUMNS / 16][4];
#pragma unroll
        for (int j = 0; j < COLUMNS / 16; ++j) load(b[j], columns + j * 16 * PITCH);
#pragma unroll
        for (int i = 0; i < ROWS / 16; ++i) {
            u32 a[4];
            load(a, rows + i * 16 * PITCH);
#pragma unroll
            for (int j = 0; j < COLUMNS / 8; ++j)
                mma<A, B>(sums[i][j], a, {b[j / 2][j % 2 * 2], b[j / 2][j % 2 * 2 + 1]});
            if constexpr (SUMS_ROWS) mma<A, B>(row_sums[i], a, {0x01010101, 0x01010101});
        }
    }

    // Make the sums what they would be had `zero_point(column)` been taken from each column.
    template <class ZeroPoint> __device__ void centre(ZeroPoint zero_point) {
#pragma unroll
        for (int j = 0; j < COLUMNS / 4; ++j) {
            const u32 zero = zero_point(j / 2 * 8 + lane % 4 * 2 + j % 2);
#pragma unroll
            for (int i = 0; i < ROWS / 8; ++i)
                sums[i / 2][j / 2][i % 2 * 2 + j % 2] -= zero * row_sums[i / 2][i % 2 * 2];
        }
    }

    template <int PITCH> __device__ void store(Sum* corner) const {
        corner += lane / 4 * PITCH + lane % 4 * 2;
#pragma unroll
        for (int i = 0; i < ROWS / 8; ++i)
#pragma unroll
            for (int j = 0; j < COLUMNS / 8; ++j) {
                const Sum* pair = sums[i / 2][j] + i % 2 * 2;
                Vector<Sum, 2>{pair[0], pair[1]}.store(corner + i * 8 * PITCH + j * 8);
            }
    }

private:
    __device__ static void load(u32 (&words)[4], const u8* line) {
        load_matrices(words, line);
#pragma unroll
        for (u32& word : words) word = is_same<A, tf32> ? to_tf32(word) : word;
    }
};

#endif
