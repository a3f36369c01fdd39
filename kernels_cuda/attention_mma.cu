// Attention on tensor cores, for half, bfloat16, and float as TF32. `mma.cuh` names the lanes.
//
// Each warp owns 16 rows, whose queries, scores and sums all stay in its registers. The values load
// while the scores are made, and the next keys while the values are summed.
#include "attention.cuh"

template <class T> struct Factor { using type = T; };
template <> struct Factor<float> { using type = tf32; };

template <class T> __device__ Chunk<T> as_factors(Chunk<T> chunk) {
#pragma unroll
    for (u32& word : chunk.words) word = is_same<T, float> ? to_tf32(word) : word;
    return chunk;
}

// `mma` on the sums of two rows, of which this takes the n-th pair of each.
template <class T, int N>
__device__ void add_product(float (&rows)[2][N], int n, const u32 (&a)[4], const u32 (&b)[2]) {
    float sums[4] = {rows[0][2 * n], rows[0][2 * n + 1], rows[1][2 * n], rows[1][2 * n + 1]};
    mma<typename Factor<T>::type>(sums, a, b);
#pragma unroll
    for (int i = 0; i < 4; ++i) rows[i / 2][2 * n + i % 2] = sums[i];
}

// The order of a sum's terms is free, so a lane takes whole chunks of both queries and keys.
template <class T, int STEPS, int N, class Keys>
__device__ void score(float (&scores)[2][N], const Chunk<T> (&q)[2][STEPS], const Keys& keys) {
    const int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
#pragma unroll
    for (int d = 0; d < STEPS; ++d)
#pragma unroll
        for (int n = 0; n < N / 2; ++n) {
            const Chunk<T> key = as_factors(keys.at[8 * n + g][4 * d + t]);
            const u32 *upper = q[0][d].words, *lower = q[1][d].words;
#pragma unroll
            for (int i = 0; i < 4; i += 2)
                add_product<T>(scores, n, {upper[i], lower[i], upper[i + 1], lower[i + 1]},
                               {key.words[i], key.words[i + 1]});
        }
}

// A lane's weights are already where the second product wants them.
template <class T, int M, int N, class Values>
__device__ void mix(float (&sums)[2][M], const float (&weights)[2][N], const Values& values) {
    const int lane = threadIdx.x % 32, g = lane / 4, t = lane % 4;
    u32 a[4];
    if constexpr (is_same<T, float>) {
#pragma unroll
        for (int k = 0; k < N / 2; ++k) {
#pragma unroll
            for (int i = 0; i < 4; ++i)
                a[i] = to_tf32(__float_as_uint(weights[i % 2][2 * k + i / 2]));
#pragma unroll
            for (int n = 0; n < M / 2; ++n) {
                const auto value = [&](int i) {
                    return to_tf32(values.at[8 * k + 2 * t + i][2 * n + g / 4].words[g % 4]);
                };
                add_product<T>(sums, n, a, {value(0), value(1)});
            }
        }
    } else {
#pragma unroll
        for (int k = 0; k < N / 4; ++k) {
#pragma unroll
            for (int i = 0; i < 4; ++i) {
                const int first = 4 * k + i / 2 * 2;
                a[i] = rounded_pair<T>(weights[i % 2][first], weights[i % 2][first + 1]);
            }
#pragma unroll
            for (int n = 0; n < M / 2; n += 2) {
                u32 b[4];
                load_matrices<true>(b, &values.at[16 * k + lane % 16][n + lane / 16]);
                add_product<T>(sums, n, a, {b[0], b[1]});
                add_product<T>(sums, n + 1, a, {b[2], b[3]});
            }
        }
    }
}

// compile: on_tensor_cores<half, 64, 64, true>
// compile: on_tensor_cores<bfloat16, 96, 64, false>
// compile: on_tensor_cores<float, 32, 64, true>
template <class T, int WIDTH, int ROWS, bool ALIGNED>
__global__ void __launch_bounds__(THREADS) on_tensor_cores(const Attention<T> problem) {
    static_assert(ROWS == THREADS / 32 * 16);
    constexpr int CHUNKS = WIDTH / Chunk<T>::SIZE, KEYS = CHUNKS > 16 ? 32 : 64;
    __shared__ Tile<T, KEYS, WIDTH, CHUNKS % 8 ? 0 : 4> keys;  // read two rows at a time
    __shared__ Tile<T, KEYS, WIDTH> values;

    const Work<T, ROWS, KEYS> work(problem);
    const int top = threadIdx.x / 32 * 16, row = top + threadIdx.x % 32 / 4, t = threadIdx.x % 4;
    const bool busy = top < work.rows;  // other warps only help to load
    if (work.first < work.end)
        work.template load<ALIGNED>(keys, problem.k, work.first, problem.key_width);

    Chunk<T> q[2][CHUNKS / 4];
#pragma unroll
    for (int r = 0; r < 2; ++r) {
        const T* query = work.query(row + 8 * r);
#pragma unroll
        for (int d = 0; d < CHUNKS / 4; ++d)
            q[r][d] = as_factors(Chunk<T>::template of<ALIGNED>(
                problem.q, query, (4 * d + t) * Chunk<T>::SIZE, problem.key_width));
    }

    const typename ScoreMod<T>::Query rules[2] = {work.rules(row), work.rules(row + 8)};
    // Weights are rounded to T for the second product. Over few keys those errors do not average
    // out, so a second pass adds what the rounding lost.
    const int passes = sizeof(T) == 2 && problem.keys <= KEYS ? 2 : 1;
    Softmax softmax[2];
    float sums[2][WIDTH / 4] = {};
    for (i64 start = work.first; start < work.end; start += KEYS) {
        sync_tiles();
        work.template load<ALIGNED>(values, problem.v, start, problem.value_width);
        float scores[2][KEYS / 4] = {};
        if (busy) {
            score(scores, q, keys);
#pragma unroll
            for (int r = 0; r < 2; ++r) {
                rules[r].template apply<8, 2>(start + 2 * t, scores[r]);
                const float fade = softmax[r].template take<4>(scores[r]);
#pragma unroll
                for (float& sum : sums[r]) sum *= fade;
            }
        }
        sync_tiles();
        if (start + KEYS < work.end)
            work.template load<ALIGNED>(keys, problem.k, start + KEYS, problem.key_width);
#pragma unroll 1
        for (int pass = 1; busy; ++pass) {
            mix<T>(sums, scores, values);
            if (pass == passes) break;
#pragma unroll
            for (int i = 0; i < KEYS / 2; ++i)
                scores[i % 2][i / 2] -= float(T(scores[i % 2][i / 2]));
        }
    }

#pragma unroll
    for (int r = 0; r < 2; ++r)
        work.template finish<WIDTH / 4, ALIGNED && sizeof(T) == 2>(
            row + 8 * r, softmax[r].most, across_lanes(softmax[r].total, 4, Plus()),
            [&](int i) { return i / 2 * 8 + 2 * t + i % 2; }, [&](int i) { return sums[r][i]; });
}
