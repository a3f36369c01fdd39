// Attention for a few rows, as in decoding, where all that counts is to read the cache once.
//
// Keys and values go straight to registers. A group of LANES lanes reads whole keys, EACH at a
// time, and has a running softmax of its own. The block joins those at the end.
#include "attention.cuh"

// Combine the values of the lanes that have the same place in each group of a warp.
template <int LANES, class Op> __device__ float across_groups(float value, Op op) {
#pragma unroll
    for (int step = LANES; step < 32; step *= 2)
        value = op(value, __shfl_xor_sync(~0u, value, step));
    return value;
}

// compile: streaming<float, 64, 4, true>
// compile: streaming<half, 256, 1, false>
template <class T, int WIDTH, int ROWS, bool ALIGNED>
__global__ void __launch_bounds__(THREADS) streaming(const Attention<T> problem) {
    constexpr int SIZE = Chunk<T>::SIZE, LANES = WIDTH > 128 ? 16 : WIDTH / SIZE % 8 ? 4 : 8;
    constexpr int GROUPS = THREADS / LANES, MINE = WIDTH / LANES, CHUNKS = MINE / SIZE;
    constexpr int EACH = CHUNKS > 2 ? 2 : 4, WARPS = THREADS / 32;
    static_assert(CHUNKS * SIZE * LANES == WIDTH);

    const Work<T, ROWS, GROUPS * EACH> work(problem);
    const int lane = threadIdx.x % LANES, group = threadIdx.x / LANES, warp = threadIdx.x / 32;
    const auto column = [&](int i) { return (lane + i / SIZE * LANES) * SIZE + i % SIZE; };
    const auto read = [&](Chunk<T> (&to)[CHUNKS], const View<const T>& x, const T* row, int width) {
#pragma unroll
        for (int c = 0; c < CHUNKS; ++c)
            to[c] = Chunk<T>::template of<ALIGNED>(x, row, column(c * SIZE), width);
    };

    Chunk<T> q[ROWS][CHUNKS];
#pragma unroll
    for (int r = 0; r < ROWS; ++r) read(q[r], problem.q, work.query(r), problem.key_width);

    Softmax softmax[ROWS];
    float sums[ROWS][MINE] = {};
    for (i64 start = work.first; start < work.end; start += GROUPS * EACH) {
        Chunk<T> k[EACH][CHUNKS], v[EACH][CHUNKS];
#pragma unroll
        for (int e = 0; e < EACH; ++e) {
            const i64 key = start + group + e * GROUPS;
            const bool seen = key < work.end;
            read(k[e], problem.k, work.row(problem.k, key), seen ? problem.key_width : 0);
            read(v[e], problem.v, work.row(problem.v, key), seen ? problem.value_width : 0);
        }
#pragma unroll
        for (int r = 0; r < ROWS; ++r) {
            float scores[EACH] = {};
#pragma unroll
            for (int e = 0; e < EACH; ++e) {
#pragma unroll
                for (int i = 0; i < MINE; ++i)
                    scores[e] += q[r][i / SIZE][i % SIZE] * k[e][i / SIZE][i % SIZE];
                scores[e] = across_lanes(scores[e], LANES, Plus());
            }
            work.rules(r).template apply<GROUPS>(start + group, scores);
            const float fade = softmax[r].template take<1>(scores);
#pragma unroll
            for (int i = 0; i < MINE; ++i) {
                sums[r][i] *= fade;
#pragma unroll
                for (int e = 0; e < EACH; ++e) sums[r][i] += scores[e] * v[e][i / SIZE][i % SIZE];
            }
        }
    }

    // First the groups of each warp are joined, and then warp r joins the warps for row r.
    __shared__ float2 parts[ROWS][WARPS];  // the maximum and the total
    __shared__ float warp_sums[ROWS][WARPS][WIDTH];
#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
        const float most = across_groups<LANES>(softmax[r].most, Larger());
        const float fade = __expf(softmax[r].most - reference_point(most));
        const float total = across_groups<LANES>(softmax[r].total * fade, Plus());
        if (threadIdx.x % 32 == 0) parts[r][warp] = {most, total};
#pragma unroll
        for (int i = 0; i < MINE; ++i) {
            const float sum = across_groups<LANES>(sums[r][i] * fade, Plus());
            if (threadIdx.x % 32 < LANES) warp_sums[r][warp][column(i)] = sum;
        }
    }
    __syncthreads();
    static_assert(ROWS <= WARPS);
    if (warp >= ROWS) return;
    const auto last_column = [](int i) { return threadIdx.x % 32 + 32 * i; };
    float most = -infinity(), total = 0, joined[WIDTH / 32] = {};
#pragma unroll
    for (int w = 0; w < WARPS; ++w) most = fmax(most, parts[warp][w].x);
#pragma unroll
    for (int w = 0; w < WARPS; ++w) {
        const float fade = __expf(parts[warp][w].x - reference_point(most));
        total += fade * parts[warp][w].y;
#pragma unroll
        for (int i = 0; i < WIDTH / 32; ++i) joined[i] += fade * warp_sums[warp][w][last_column(i)];
    }
    const auto sum = [&](int i) { return joined[i]; };
    work.template finish<WIDTH / 32>(warp, most, total, last_column, sum);
}
