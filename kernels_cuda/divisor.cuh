// Division by a number that the host knows, as a multiplication by its inverse.
#ifndef GPURT_DIVISOR_CUH
#define GPURT_DIVISOR_CUH
#include "common.cuh"

// The inverse is `(2**64 - 1) / value`. Quotients are exact while `(n + 1) * value <= 2**64`.
struct Divisor {
    u64 value, inverse;
};

__device__ inline u64 operator/(u64 n, const Divisor& d) { return __umul64hi(n + 1, d.inverse); }

// For `n` below 2**31.
__device__ inline u32 operator/(u32 n, const Divisor& d) {
    return (u64(n + 1) * u32(d.inverse >> 32) + __umulhi(n + 1, u32(d.inverse))) >> 32;
}

template <class N> __device__ u32 operator%(N n, const Divisor& d) {
    return u32(n) - u32(n / d) * u32(d.value);
}

#endif
