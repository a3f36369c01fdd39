// IEEE binary16 as a storage type: it converts to float, and all arithmetic happens there.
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

#endif
