// The 16-bit floats as storage types: they convert to float, and all arithmetic happens there.
#ifndef GPURT_HALF_CUH
#define GPURT_HALF_CUH
#include "common.cuh"

struct half {
    u16 bits;

    half() = default;
    __device__ half(float x) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x)); }
    __device__ half(double x) { asm("cvt.rn.f16.f64 %0, %1;" : "=h"(bits) : "d"(x)); }
    // An integer that float would round is far beyond half's range, so this rounds only once.
    template <class Integer> __device__ half(Integer x) : half(float(x)) {}

    __device__ operator float() const {
        float result;
        asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(bits));
        return result;
    }
};

// The upper half of a float.
struct bfloat16 {
    u16 bits;

    bfloat16() = default;
    __device__ bfloat16(float x) {
#if __CUDA_ARCH__ >= 800
        asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(x));
#else
        const u32 word = __float_as_uint(x);
        bits = x != x ? 0x7fff : (word + 0x7fff + (word >> 16 & 1)) >> 16;  // ties go to even
#endif
    }

    __device__ operator float() const { return __uint_as_float(u32(bits) << 16); }
};

// Two floats rounded to T and laid in one word, which takes one instruction from sm_80 on.
template <class T> __device__ u32 rounded_pair(float low, float high) {
#if __CUDA_ARCH__ >= 800
    u32 word;
    if constexpr (is_same<T, half>)
        asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
    else asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
    return word;
#else
    return T(low).bits | u32(T(high).bits) << 16;
#endif
}

#endif
