// Products with weights of a few bits each; `devices/packed.py` gives their layout.
#include "rows.cuh"

constexpr int CHUNK = 16;  // codes that a thread decodes at once, all from one block

struct Middle {};  // in place of zero points, where each is the middle code

// Neighbouring elements that move in the widest loads and stores there are.
template <class T, int COUNT>
struct alignas(sizeof(T) * COUNT < 16 ? sizeof(T) * COUNT : 16) Run {
    T at[COUNT];
};

template <class T, int COUNT> __device__ Run<T, COUNT> load_run(const T* first) {
    using W = Bits<alignof(Run<T, COUNT>)>;
    Run<W, sizeof(T) * COUNT / sizeof(W)> words;
#pragma unroll
    for (int i = 0; i < sizeof(words) / sizeof(W); ++i)
        words.at[i] = __ldg(reinterpret_cast<const W*>(first) + i);
    Run<T, COUNT> run;
    memcpy(&run, &words, sizeof(run));
    return run;
}

template <class T, class Zero, int BITS, int BLOCK_SIZE> struct PackedMatrix {
    using Real = T;
    static constexpr int WORDS = CHUNK * BITS / 32, CHUNKS = BLOCK_SIZE / CHUNK;
    static constexpr u32 MASK = (1u << BITS) - 1;

    const u32* codes;
    const T* scales;
    const Zero* zero_points;
    i64 columns, blocks;

    struct Column {
        const u32* codes;
        const T* scales;
        const Zero* zero_points;

        __device__ float scale(u32 chunk) const { return scales[chunk / CHUNKS]; }

        // The chunk's codes less their zero point. Converting integers is slow, so each code is
        // masked into the mantissa of a power of two at which its lowest bit is worth one.
        __device__ Run<float, CHUNK> centred(u32 chunk) const {
            const auto words = load_run<u32, WORDS>(codes + u64(chunk) * WORDS);
            const float zero = zero_point(chunk / CHUNKS);
            Run<float, CHUNK> result;
#pragma unroll
            for (int i = 0; i < CHUNK; ++i) {
                const u32 halfword = words.at[i * BITS / 32] >> (i * BITS & 16);
                const int shift = i * BITS % 16;
                const float power = 1 << (23 - shift);
                const float sum = masked_into(power, halfword, MASK << shift);
                const bool whole = sizeof(Zero) == 1;  // so that `power + zero` is exact
                result.at[i] = whole ? sum - (power + zero) : sum - power - zero;
            }
            return result;
        }

        __device__ float zero_point(u32 block) const {
            if constexpr (__is_empty(Zero)) return 1 << (BITS - 1);
            else if constexpr (sizeof(Zero) > 1) return zero_points[block];
            else return zero_points[block / (8 / BITS)] >> block * BITS % 8 & MASK;
        }
    };

    __device__ Column column(i64 j) const {
        const i64 zeros = sizeof(Zero) > 1 ? blocks : (blocks * BITS + 7) >> 3;
        return {codes + j * blocks * CHUNKS * WORDS, scales + j * blocks, zero_points + j * zeros};
    }

    // `power | (word & mask)`, which the compiler would spend two instructions on.
    __device__ static float masked_into(float power, u32 word, u32 mask) {
        u32 bits;
        asm("lop3.b32 %0, %1, %2, %3, 0xea;"
            : "=r"(bits)
            : "r"(word), "r"(mask), "r"(__float_as_uint(power)));
        return __uint_as_float(bits);
    }
};

// A warp goes down COLUMNS columns together, so that what it loads of `x` serves them all. The rows
// of `x` are `chunks` chunks long. The grid is (columns, rows), and a tile at an edge computes its
// last row or column again, in place of those that it lacks.
//
// compile: packed_gemm<PackedMatrix<float, Middle, 4, 32>, 1, 4>
// compile: packed_gemm<PackedMatrix<half, u8, 2, 16>, 4, 4>
// compile: packed_gemm<PackedMatrix<half, half, 8, 128>, 2, 1>
template <class Matrix, int ROWS, int COLUMNS, class T = typename Matrix::Real>
__global__ void packed_gemm(i64 rows, u32 chunks, const T* x, Matrix weights, const T* bias,
                            T* out) {
    const i64 top = blockIdx.y * ROWS;
    const i64 left = (i64(blockIdx.x) * blockDim.y + threadIdx.y) * COLUMNS;
    if (left >= weights.columns) return;
    typename Matrix::Column columns[COLUMNS];
    const T* lines[ROWS];
#pragma unroll
    for (int j = 0; j < COLUMNS; ++j)
        columns[j] = weights.column(min(left + j, weights.columns - 1));
#pragma unroll
    for (int i = 0; i < ROWS; ++i) lines[i] = x + min(top + i, rows - 1) * chunks * CHUNK;

    float sums[ROWS][COLUMNS] = {};
    for (u32 chunk = threadIdx.x; chunk < chunks; chunk += 32) {
        Run<T, CHUNK> terms[ROWS];
#pragma unroll
        for (int i = 0; i < ROWS; ++i) terms[i] = load_run<T, CHUNK>(lines[i] + u64(chunk) * CHUNK);
#pragma unroll
        for (int j = 0; j < COLUMNS; ++j) {
            const auto codes = columns[j].centred(chunk);
            const float scale = columns[j].scale(chunk);
#pragma unroll
            for (int i = 0; i < ROWS; ++i) {
                float sum = 0;
#pragma unroll
                for (int k = 0; k < CHUNK; ++k) sum += float(terms[i].at[k]) * codes.at[k];
                sums[i][j] += sum * scale;
            }
        }
    }

    float mine = 0;  // each of the first lanes stores one sum
#pragma unroll
    for (int n = 0; n < ROWS * COLUMNS; ++n) {
        const float total = across_lanes(sums[n / COLUMNS][n % COLUMNS], 32, Plus());
        if (threadIdx.x == n) mine = total;
    }
    const i64 row = top + threadIdx.x / COLUMNS, column = left + threadIdx.x % COLUMNS;
    if (row < min(top + ROWS, rows) && column < weights.columns)
        out[row * weights.columns + column] = T(bias ? mine + float(bias[column]) : mine);
}

// A warp writes all the blocks of a column as one row of `out`.
//
// compile: unpack_columns<PackedMatrix<float, u8, 4, 32>>
// compile: unpack_columns<PackedMatrix<half, Middle, 8, 16>>
template <class Matrix, class T = typename Matrix::Real>
__global__ void unpack_columns(Matrix weights, T* out) {
    const i64 j = i64(blockIdx.x) * blockDim.y + threadIdx.y;
    if (j >= weights.columns) return;
    const auto column = weights.column(j);
    const u32 chunks = weights.blocks * Matrix::CHUNKS;
    for (u32 chunk = threadIdx.x; chunk < chunks; chunk += 32) {
        const auto codes = column.centred(chunk);
        const float scale = column.scale(chunk);
        Run<T, CHUNK> values;
#pragma unroll
        for (int k = 0; k < CHUNK; ++k) values.at[k] = T(codes.at[k] * scale);
        reinterpret_cast<Run<T, CHUNK>*>(out)[j * chunks + chunk] = values;
    }
}
