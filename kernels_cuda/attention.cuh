// Attention with a running softmax, after FlashAttention: the scores never reach global memory.
//
// The queries of all the heads that share one head of keys are that head's *rows*, token by token.
// A block takes a tile of rows and walks over the keys. If that makes too few blocks, `splits` of
// them share out the keys, and `merge` joins their parts. This is what the three kernels share.
#ifndef GPURT_ATTENTION_CUH
#define GPURT_ATTENTION_CUH
#include "mma.cuh"
#include "score_mod.cuh"

constexpr int THREADS = 128;

template <class T> struct Attention {
    View<const T> q, k, v;
    T* out;        // [batch, queries, heads, value_width]
    float* parts;  // for each row of `out` and each split: the maximum, the total and the sums
    i64 keys;
    u32 key_heads, group, queries, key_width, value_width, splits;
    ScoreMod<T> score_mod;

    __device__ u32 pitch() const { return value_width + 2; }
};

// 16 bytes of a row.
template <class T> struct alignas(16) Chunk {
    static constexpr int SIZE = 16 / sizeof(T);
    u32 words[4];

    __device__ float operator[](int i) const {
        if constexpr (SIZE == 4) return __uint_as_float(words[i]);
        else return element_of<T>(words[i / 2], i % 2);
    }

    // The chunk at `column`, with zeros from `width` on. Rows are ALIGNED if they are whole chunks.
    template <bool ALIGNED>
    __device__ static Chunk of(const View<const T>& x, const T* row, int column, int width) {
        Chunk chunk = {};
        if constexpr (ALIGNED) {
            if (column < width) chunk = *reinterpret_cast<const Chunk*>(row + column);
        } else {
#pragma unroll
            for (int i = 0; i < SIZE; ++i) {
                if (column + i >= width) continue;
                const T* element = advanced(row, (column + i) * x.strides[3]);
                const u32 bits = *reinterpret_cast<const Bits<sizeof(T)>*>(element);
                chunk.words[i * 4 / SIZE] |= bits << i * 128 / SIZE % 32;
            }
        }
        return chunk;
    }
};

// Rows in shared memory, PADDING chunks apart so that neighbouring ones start in different banks.
template <class T, int ROWS, int WIDTH, int PADDING = 1> struct Tile {
    static constexpr int CHUNKS = WIDTH / Chunk<T>::SIZE;
    Chunk<T> at[ROWS][CHUNKS + PADDING];

    // Start to load `count` rows, the i-th of which is at `row(i)`, and zeros for the others.
    template <bool ALIGNED, class Row>
    __device__ void load(const View<const T>& x, Row row, i64 count, int width) {
        constexpr int LANES = CHUNKS % 8 ? 4 : 8, STEP = THREADS / LANES;
        const int filled = min(count, i64(ROWS));
#pragma unroll
        for (int i = 0; i < ROWS / STEP; ++i) {
            const int r = threadIdx.x / LANES + i * STEP, columns = r < filled ? width : 0;
            const T* start = row(r);
#pragma unroll
            for (int j = 0; j < CHUNKS / LANES; ++j) {
                const int c = threadIdx.x % LANES + j * LANES, column = c * Chunk<T>::SIZE;
#if GPURT_ARCH >= 800
                if constexpr (ALIGNED) {
                    const T* source = column < columns ? start + column : x.data;
                    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                                 :: "r"(shared_address(&at[r][c])),
                                    "l"(__cvta_generic_to_global(source)),
                                    "r"(column < columns ? 16 : 0) : "memory");
                    continue;
                }
#endif
                at[r][c] = Chunk<T>::template of<ALIGNED>(x, start, column, columns);
            }
        }
        static_assert(ROWS % STEP == 0 && CHUNKS % LANES == 0);
    }
};

// Wait until the whole block has loaded its tiles, and is done with those that it was reading.
__device__ inline void sync_tiles() {
#if GPURT_ARCH >= 800
    asm volatile("cp.async.wait_all;" ::: "memory");
#endif
    __syncthreads();
}

// A row's softmax so far. A lane's `total` covers only its own keys.
struct Softmax {
    float most = -infinity(), total = 0;

    // Turn the scores into weights, where LANES neighbouring lanes share the row. What has been
    // summed so far was measured against the old maximum, and must fade by the result.
    template <int LANES, int N> __device__ float take(float (&scores)[N]) {
        float highest = most;
#pragma unroll
        for (int i = 0; i < N; ++i) highest = fmax(highest, scores[i]);
        highest = across_lanes(highest, LANES, Larger());
        const float reference = reference_point(highest), fade = __expf(most - reference);
        most = highest;
        total *= fade;
#pragma unroll
        for (int i = 0; i < N; ++i) total += scores[i] = __expf(scores[i] - reference);
        return fade;
    }
};

// One block's share: up to ROWS rows, and the keys from `first` to `end - 1`, taken KEYS at a time.
template <class T, int ROWS, int KEYS> struct Work {
    const Attention<T>& problem;
    u32 sample, key_head, top, rows;
    i64 first, end;

    __device__ Work(const Attention<T>& problem) : problem(problem) {
        const u32 all = problem.queries * problem.group, tiles = (all + ROWS - 1) / ROWS;
        sample = blockIdx.x / tiles / problem.key_heads;
        key_head = blockIdx.x / tiles % problem.key_heads;
        top = (tiles - 1 - blockIdx.x % tiles) * ROWS;  // later queries see more, so they go first
        rows = min(all - top, ROWS);
        // Keys that none of these rows may see are skipped.
        first = rules(0).first, end = rules(ROWS - 1).end;
        if (problem.splits == 1) return;
        const u32 steps = (max(end - first, 0ll) + KEYS - 1) / KEYS;
        const i64 share = i64((steps + problem.splits - 1) / problem.splits) * KEYS;
        first += blockIdx.y * share;
        end = min(end, first + share);
    }

    // A row beyond the last repeats it.
    __device__ u32 token(u32 row) const { return (top + min(row, rows - 1)) / problem.group; }
    __device__ u32 head(u32 row) const {
        return key_head * problem.group + (top + min(row, rows - 1)) % problem.group;
    }
    __device__ auto rules(u32 row) const {
        return problem.score_mod.query(sample, head(row), token(row), problem.keys);
    }
    __device__ const T* query(u32 row) const {
        return problem.q.row(sample, head(row), token(row));
    }
    __device__ const T* row(const View<const T>& x, i64 key) const {
        return x.row(sample, key_head, key);
    }

    // Start to load the keys or the values from `start` on.
    template <bool ALIGNED, class Tile>
    __device__ void load(Tile& tile, const View<const T>& x, i64 start, int width) const {
        const T* base = row(x, start);
        const auto nth = [&](int i) { return advanced(base, i * x.strides[2]); };
        tile.template load<ALIGNED>(x, nth, end - start, width);
    }

    // Write a lane's N sums for a row, the i-th of which is `sum(i)` and belongs in `column(i)`.
    // If PAIRED, each two are neighbours that share a word of the result.
    template <int N, bool PAIRED = false, class Column, class Sum>
    __device__ void finish(u32 row, float most, float total, Column column, Sum sum) const {
        if (row >= rows) return;
        const int width = problem.value_width;
        const i64 token_index = i64(sample) * problem.queries + token(row);
        const i64 index = token_index * problem.key_heads * problem.group + head(row);
        if (problem.splits > 1) {
            float* part = problem.parts + (index * problem.splits + blockIdx.y) * problem.pitch();
            if (column(0) == 0) part[0] = most, part[1] = total;
#pragma unroll
            for (int i = 0; i < N; ++i)
                if (column(i) < width) part[2 + column(i)] = sum(i);
            return;
        }
        const bool blank = problem.score_mod.is_blank(total);
        const float inverse = 1 / total;
        const auto result = [&](int i) { return blank ? 0 : sum(i) * inverse; };
        T* out = problem.out + index * width;
#pragma unroll
        for (int i = 0; i < N; i += 1 + PAIRED) {
            if (column(i) >= width) continue;
            if constexpr (PAIRED)
                *(u32*)(out + column(i)) = rounded_pair<T>(result(i), result(i + 1));
            else out[column(i)] = T(result(i));
        }
    }
};

#endif
