// DynamicQuantizeLinear in two launches: each block's extremes, and then the codes.
#include "exact.cuh"

constexpr int BLOCK = 256;

// The bits of the largest value and of the smallest, counting zero. As signed integers the bits of
// positive floats are in order, and as unsigned ones those of negative floats. A NaN beats both.
struct alignas(8) Extremes {
    i32 high;
    u32 low;

    __device__ static Extremes of_zero() { return {0, 0x80000000}; }
    __device__ void include(Extremes other) {
        high = max(high, other.high);
        low = max(low, other.low);
    }
};

template <class T, int N> struct alignas(N * sizeof(T)) Pack { T at[N]; };

__device__ inline Extremes across_lanes(Extremes own, int width) {
    for (int step = width / 2; step; step /= 2)
        own.include({__shfl_xor_sync(~0u, own.high, step), __shfl_xor_sync(~0u, own.low, step)});
    return own;
}

__device__ inline Extremes across_block(Extremes own) {
    __shared__ Extremes warps[BLOCK / 32];
    own = across_lanes(own, 32);
    if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = own;
    __syncthreads();
    return across_lanes(warps[threadIdx.x % (BLOCK / 32)], BLOCK / 32);
}

// compile: extremes<4>
template <int N>
__global__ void __launch_bounds__(BLOCK)
extremes(i64 packs, const Pack<u32, N>* __restrict__ x, Extremes* __restrict__ of_blocks) {
    Extremes own = Extremes::of_zero();
    for (i64 i : grid_range(packs)) {
        const Pack<u32, N> pack = x[i];
        for (const u32 bits : pack.at) own.include({i32(bits), bits});
    }
    own = across_block(own);
    if (threadIdx.x == 0) of_blocks[blockIdx.x] = own;
}

// `fmaxf` passes over a NaN, whose code is therefore 0.
__device__ inline u8 code(float x, float scale, float zero) {
    return u8(fminf(fmaxf(rintf(exact::divide(x, scale)) + zero, 0.f), 255.f));
}

// Every block finishes the reduction for itself, which is quicker than another launch.
// compile: quantize<1>
template <int N>
__global__ void __launch_bounds__(BLOCK)
quantize(i64 packs, const Pack<float, N>* __restrict__ x, const Extremes* __restrict__ of_blocks,
         Pack<u8, N>* __restrict__ codes, float* out_scale, u8* out_zero) {
    Extremes all = Extremes::of_zero();
    for (u32 i = threadIdx.x; i < gridDim.x; i += BLOCK) all.include(of_blocks[i]);
    all = across_block(all);
    const float depth = __uint_as_float(all.low & 0x7fffffff);
    const float extent = exact::add(__int_as_float(all.high), depth);
    const float scale = exact::equal(extent, 0.f) ? 1.f : exact::divide(extent, 255.f);
    const u8 zero = code(depth, scale, 0.f);
    if (blockIdx.x == 0 && threadIdx.x == 0) *out_scale = scale, *out_zero = zero;

    for (i64 i : grid_range(packs)) {
        const Pack<float, N> pack = x[i];
        Pack<u8, N> result;
#pragma unroll
        for (int k = 0; k < N; ++k) result.at[k] = code(pack.at[k], scale, zero);
        codes[i] = result;
    }
}
