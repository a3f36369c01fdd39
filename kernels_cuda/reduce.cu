// Reduce the middle axis of [outer, length, inner], in an order that the shape alone decides.
#include "reducers.cuh"

constexpr int BLOCK = 256;

// A fold turns elements into states, merges states, and turns the last state into its result.
template <class Reducer, class T> struct Fold {
    using Element = T;
    using State = T;
    using Result = T;
    __device__ static T start(T x, i64) { return x; }
    __device__ static T merge(T a, T b) { return Reducer::combine(a, b); }
    __device__ static T finish(T state, i64) { return state; }
};

template <class T> struct Mean : Fold<Sum, T> {
    __device__ static T finish(T sum, i64 count) { return exact::divide(sum, T(count)); }
};

template <class Reducer, class T, bool LAST> struct Position {
    using Element = T;
    using State = Ranked;
    using Result = i64;
    __device__ static Ranked start(T x, i64 j) { return {Reducer::key(x), LAST ? -j : j}; }
    __device__ static Ranked merge(Ranked a, Ranked b) { return b < a ? b : a; }
    __device__ static i64 finish(Ranked best, i64) { return LAST ? -best.index : best.index; }
};

struct Layout {
    i64 outer, length, inner;
    i64 outer_stride, stride, inner_stride;
    i64 pieces;  // groups of threads that share one result; above 1, a second launch merges them
    i64 lanes;   // threads in a group: a power of two, with pieces * lanes <= length
    i64 count;   // elements behind each result
};

// The first launch reads `x`, and a second one `states`. It writes `partial` if there are several
// pieces, and otherwise `out`.
// compile: reduce<Fold<Sum, float>>
// compile: reduce<Fold<Product, i64>>
// compile: reduce<Fold<Max, bool>>
// compile: reduce<Mean<double>>
// compile: reduce<Position<Min, u64, true>>
template <class F>
__global__ void reduce(const Layout in, const typename F::Element* x,
                       const typename F::State* states, typename F::State* partial,
                       typename F::Result* out) {
    __shared__ typename F::State shared[BLOCK];
    // Neighbouring threads read neighbouring elements: along the axis if it is last, else across.
    const int lanes = in.lanes, groups = BLOCK / lanes, t = threadIdx.x;
    const bool along = in.inner == 1;
    const int lane = along ? t % lanes : t / groups, group = along ? t / lanes : t % groups;
    const i64 total = in.outer * in.pieces * in.inner, step = in.pieces * lanes;

    for (i64 first = i64(blockIdx.x) * groups; first < total; first += i64(gridDim.x) * groups) {
        const i64 n = first + group;
        typename F::State state{};
        if (n < total) {
            const i64 row = n / in.inner, i = row / in.pieces;
            const i64 base = i * in.outer_stride + (n - row * in.inner) * in.inner_stride;
            const auto read = [&](i64 j) {
                return x ? F::start(x[base + j * in.stride], j) : states[base + j * in.stride];
            };
            i64 j = (row - i * in.pieces) * lanes + lane;
            for (state = read(j); (j += step) < in.length;) state = F::merge(state, read(j));
        }
        for (int half = lanes / 2; half > 0; half /= 2) {
            shared[t] = state;
            __syncthreads();
            if (lane < half) state = F::merge(state, shared[t + half * (along ? 1 : groups)]);
            __syncthreads();
        }
        if (n < total && lane == 0) {
            if (in.pieces > 1) partial[n] = state;
            else out[n] = F::finish(state, in.count);
        }
    }
}
