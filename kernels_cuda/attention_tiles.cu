// Attention in full float32, which tensor cores lack.
//
// A block's threads form GROUPS groups of LANES. A group owns EACH rows, and its lanes share out
// first the keys and then the columns of the result, so that both products run from registers.
#include "attention.cuh"

constexpr int LANES = 8, GROUPS = THREADS / LANES;

// compile: in_tiles<float, 32, 64, true>
// compile: in_tiles<float, 128, 16, false>
template <class T, int WIDTH, int ROWS, bool ALIGNED>
__global__ void __launch_bounds__(THREADS) in_tiles(const Attention<T> problem) {
    constexpr int EACH = ROWS / GROUPS, KEYS = WIDTH == 32 && EACH > 1 ? 64 : 32;
    constexpr int MY_KEYS = KEYS / LANES, MY_CHUNKS = WIDTH / 4 / LANES;
    __shared__ Tile<T, ROWS, WIDTH> queries;
    __shared__ Tile<T, KEYS, WIDTH> tile;  // keys, then values
    __shared__ Tile<T, ROWS, KEYS> weights;

    const Work<T, ROWS, KEYS> work(problem);
    const int lane = threadIdx.x % LANES, group = threadIdx.x / LANES;
    const auto query = [&](int row) { return work.query(row); };
    if (work.first < work.end)
        queries.template load<ALIGNED>(problem.q, query, work.rows, problem.key_width);

    Softmax softmax[EACH];
    float sums[EACH][MY_CHUNKS * 4] = {};
    for (i64 start = work.first; start < work.end; start += KEYS) {
        work.template load<ALIGNED>(tile, problem.k, start, problem.key_width);
        sync_tiles();
        float scores[EACH][MY_KEYS] = {};
#pragma unroll 2
        for (int d = 0; d < WIDTH / 4; ++d) {
            Chunk<T> mine[EACH];
#pragma unroll
            for (int r = 0; r < EACH; ++r) mine[r] = queries.at[group + r * GROUPS][d];
#pragma unroll
            for (int c = 0; c < MY_KEYS; ++c) {
                const Chunk<T> key = tile.at[lane + c * LANES][d];
#pragma unroll
                for (int i = 0; i < EACH * 4; ++i)
                    scores[i / 4][c] += mine[i / 4][i % 4] * key[i % 4];
            }
        }
        __syncthreads();
        work.template load<ALIGNED>(tile, problem.v, start, problem.value_width);

#pragma unroll
        for (int r = 0; r < EACH; ++r) {
            work.rules(group + r * GROUPS).template apply<LANES>(start + lane, scores[r]);
            const float fade = softmax[r].template take<LANES>(scores[r]);
#pragma unroll
            for (float& sum : sums[r]) sum *= fade;
#pragma unroll
            for (int c = 0; c < MY_KEYS; ++c)
                weights.at[group + r * GROUPS][(lane + c * LANES) / 4].words[lane % 4] =
                    __float_as_uint(scores[r][c]);
        }
        sync_tiles();

#pragma unroll 2
        for (int c = 0; c < KEYS / 4; ++c) {
            Chunk<T> mine[EACH];
#pragma unroll
            for (int r = 0; r < EACH; ++r) mine[r] = weights.at[group + r * GROUPS][c];
#pragma unroll
            for (int j = 0; j < 4 * MY_CHUNKS; ++j) {
                const int key = j / MY_CHUNKS, chunk = j % MY_CHUNKS;
                const Chunk<T> value = tile.at[4 * c + key][lane + chunk * LANES];
#pragma unroll
                for (int i = 0; i < EACH * 4; ++i)
                    sums[i / 4][4 * chunk + i % 4] += mine[i / 4][key] * value[i % 4];
            }
        }
        __syncthreads();
    }

#pragma unroll
    for (int r = 0; r < EACH; ++r)
        work.template finish<MY_CHUNKS * 4>(
            group + r * GROUPS, softmax[r].most, across_lanes(softmax[r].total, LANES, Plus()),
            [&](int i) { return 4 * (lane + i / 4 * LANES) + i % 4; },
            [&](int i) { return sums[r][i]; });
}
