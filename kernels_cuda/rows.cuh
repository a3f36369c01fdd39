// For kernels that reduce each row of a matrix, and then go over the row again.
//
// A row belongs to blockDim.x threads, a power of two, and a block takes blockDim.y rows at a time.
// If a row has more than a warp, it has the whole block. `rows.py` chooses these.
#ifndef GPURT_ROWS_CUH
#define GPURT_ROWS_CUH
#include "common.cuh"
#include "half.cuh"

// The type that arithmetic on T is done in.
template <class T> struct Widened { using type = float; };
template <> struct Widened<double> { using type = double; };
template <class T> using Real = typename Widened<T>::type;

__device__ inline float infinity() { return __int_as_float(0x7f800000); }

struct Plus {
    template <class R> __device__ R operator()(R a, R b) const { return a + b; }
};
struct Larger {  // it passes over NaN
    template <class R> __device__ R operator()(R a, R b) const { return fmax(a, b); }
};

// Combine the values of `width` neighbouring lanes, and give all of them the result.
template <class R, class Op> __device__ R across_lanes(R value, int width, Op op) {
    for (int step = width / 2; step; step /= 2)
        value = op(value, __shfl_xor_sync(~0u, value, step));
    return value;
}

template <class R, class Op> __device__ R across_row(R value, Op op) {
    value = across_lanes(value, min(blockDim.x, 32), op);
    if (blockDim.x <= 32) return value;
    __shared__ R partial[32];
    const int warps = blockDim.x / 32;
    __syncthreads();  // the previous reduction has been read
    if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = value;
    __syncthreads();
    return across_lanes(partial[threadIdx.x % warps], warps, op);
}

// Call `body(row, length)`. Threads past the last row get an empty one, to take part in shuffles.
template <class Body> __device__ void for_each_row(i64 rows, i64 length, Body body) {
    for (i64 first = i64(blockIdx.x) * blockDim.y; first < rows;
         first += i64(gridDim.x) * blockDim.y) {
        const i64 row = first + threadIdx.y;
        body(min(row, rows - 1), row < rows ? length : 0);
    }
}

// A thread's share of a row. Its first values stay in registers, and the rest are loaded again.
template <class Load> struct Share {
    using R = decltype((*(Load*)nullptr)(0));
    static constexpr int KEPT = 8;
    i64 length;
    Load load;
    R kept[KEPT];

    __device__ Share(i64 length, Load load) : length(length), load(load) {
#pragma unroll
        for (int k = 0; k < KEPT; ++k)
            if (const int i = threadIdx.x + k * blockDim.x; i < length) kept[k] = load(i);
    }

    template <class Visit> __device__ void each(Visit visit) const {
#pragma unroll
        for (int k = 0; k < KEPT; ++k)
            if (const int i = threadIdx.x + k * blockDim.x; i < length) visit(i, kept[k]);
        for (i64 i = threadIdx.x + KEPT * blockDim.x; i < length; i += blockDim.x)
            visit(i, load(i));
    }

    // These two cover the whole row, so all its threads must call them.
    template <class Term> __device__ R sum(Term term) const {
        R total = 0;
        each([&](i64, R value) { total += term(value); });
        return across_row(total, Plus());
    }

    __device__ R maximum() const {
        R most = -infinity();
        each([&](i64, R value) { most = fmax(most, value); });
        return across_row(most, Larger());
    }
};

#endif
