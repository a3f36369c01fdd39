// Attention with a running softmax, after FlashAttention: the scores never reach global memory.
//
// A block takes a tile of one head's queries and walks over the keys, a tile at a time. Its threads
// form GROUPS groups of LANES. A group owns EACH queries, and its lanes share out first the keys
// and then the columns of the result, so that both products run from registers with 16-byte loads.
#include "score_mod.cuh"

constexpr int GROUPS = 16, LANES = 8, THREADS = GROUPS * LANES;

struct alignas(16) Quad { float at[4]; };

// Rows are padded by one Quad, so that neighbouring ones start in different banks.
template <int ROWS, int WIDTH> struct Tile {
    Quad quads[ROWS][WIDTH / 4 + 1];

    __device__ float& at(int row, int column) { return quads[row][column / 4].at[column % 4]; }

    // Zeros stand in for what lies beyond `rows` and `columns`.
    template <class T> __device__ void load(const View<T>& x, T* start, i64 rows, i64 columns) {
        constexpr int STEP = THREADS / WIDTH;
        const int column = threadIdx.x % WIDTH, first = threadIdx.x / WIDTH;
        const int filled = column < columns ? min(rows, i64(ROWS)) : 0;
        start += first * x.strides[2] + column * x.strides[3];
        float values[ROWS / STEP];  // so that all the loads are under way before the first store
#pragma unroll
        for (int i = 0; i < ROWS / STEP; ++i, start += STEP * x.strides[2])
            values[i] = first + i * STEP < filled ? float(*start) : 0;
#pragma unroll
        for (int i = 0; i < ROWS / STEP; ++i) at(first + i * STEP, column) = values[i];
    }
};

// compile: attention<float, 32, 4>
// compile: attention<half, 64, 4>
// compile: attention<float, 128, 2>
template <class T, int WIDTH, int EACH>
__global__ void __launch_bounds__(THREADS)
attention(i64 heads, i64 heads_per_key, i64 queries, i64 keys, i64 key_width, i64 value_width,
          View<const T> q, View<const T> k, View<const T> v, View<T> out, ScoreMod<T> score_mod) {
    constexpr int QUERIES = GROUPS * EACH, KEYS = WIDTH == 32 && EACH > 1 ? 64 : 32;
    constexpr int MY_KEYS = KEYS / LANES, MY_QUADS = WIDTH / 4 / LANES;
    __shared__ Tile<QUERIES, WIDTH> query_tile;
    __shared__ Tile<KEYS, WIDTH> tile;  // keys, then values
    __shared__ Tile<QUERIES, KEYS> weights;

    const int lane = threadIdx.x % LANES, group = threadIdx.x / LANES;
    const u32 tiles = (queries + QUERIES - 1) / QUERIES, matrix = blockIdx.x / tiles;
    const u32 sample = matrix / u32(heads), head = matrix % u32(heads);
    const u32 key_head = head / u32(heads_per_key);
    const i64 top = i64(blockIdx.x % tiles) * QUERIES;
    const auto rules = [&](int row) {
        return score_mod.query(sample, head, min(top + row, queries - 1), keys);
    };
    query_tile.load(q, q.row(sample, head, top), queries - top, key_width);

    float most[EACH], total[EACH] = {};
    Quad sums[EACH][MY_QUADS] = {};
#pragma unroll
    for (int r = 0; r < EACH; ++r) most[r] = -infinity();

    // Keys that none of these queries may see are skipped.
    const i64 end = rules(QUERIES - 1).end;
    for (i64 start = rules(0).first; start < end; start += KEYS) {
        tile.load(k, k.row(sample, key_head, start), end - start, key_width);
        __syncthreads();
        float scores[EACH][MY_KEYS] = {};
#pragma unroll 2
        for (int d = 0; d < WIDTH / 4; ++d) {
            Quad mine[EACH];
#pragma unroll
            for (int r = 0; r < EACH; ++r) mine[r] = query_tile.quads[group + r * GROUPS][d];
#pragma unroll
            for (int c = 0; c < MY_KEYS; ++c) {
                const Quad key = tile.quads[lane + c * LANES][d];
#pragma unroll
                for (int i = 0; i < EACH * 4; ++i)
                    scores[i / 4][c] += mine[i / 4].at[i % 4] * key.at[i % 4];
            }
        }
        __syncthreads();
        tile.load(v, v.row(sample, key_head, start), end - start, value_width);

#pragma unroll
        for (int r = 0; r < EACH; ++r) {
            rules(group + r * GROUPS).template apply<LANES>(start + lane, scores[r]);
            float highest = most[r];
#pragma unroll
            for (int c = 0; c < MY_KEYS; ++c) highest = fmax(highest, scores[r][c]);
            highest = across_lanes(highest, LANES, Larger());
            // What has been summed so far was measured against the old maximum.
            const float reference = reference_point(highest), fade = __expf(most[r] - reference);
            most[r] = highest;
            total[r] *= fade;
#pragma unroll
            for (int i = 0; i < MY_QUADS * 4; ++i) sums[r][i / 4].at[i % 4] *= fade;
#pragma unroll
            for (int c = 0; c < MY_KEYS; ++c)
                total[r] += weights.at(group + r * GROUPS, lane + c * LANES) =
                    __expf(scores[r][c] - reference);
        }
        __syncthreads();

#pragma unroll 2
        for (int c = 0; c < KEYS / 4; ++c) {
            Quad mine[EACH];
#pragma unroll
            for (int r = 0; r < EACH; ++r) mine[r] = weights.quads[group + r * GROUPS][c];
#pragma unroll
            for (int j = 0; j < 4 * MY_QUADS; ++j) {
                const int key = j / MY_QUADS, quad = j % MY_QUADS;
                const Quad value = tile.quads[4 * c + key][lane + quad * LANES];
#pragma unroll
                for (int i = 0; i < EACH * 4; ++i)
                    sums[i / 4][quad].at[i % 4] += mine[i / 4].at[key] * value.at[i % 4];
            }
        }
        __syncthreads();
    }

#pragma unroll
    for (int r = 0; r < EACH; ++r) {
        const float whole = across_lanes(total[r], LANES, Plus()), inverse = 1 / whole;
        const i64 query = top + group + r * GROUPS;
        const bool blank = score_mod.is_blank(whole);
        T* row = out.row(sample, head, query);
#pragma unroll
        for (int i = 0; i < MY_QUADS * 4; ++i) {
            const int column = 4 * (lane + i / 4 * LANES) + i % 4;
            if (query < queries && column < value_width)
                row[column] = T(blank ? 0 : sums[r][i / 4].at[i % 4] * inverse);
        }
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
