// Float32 operations that give the CPU's result to the last bit.
//
// CuPy compiles with subnormals flushed to zero and multiplies fused into adds. A tree's thresholds
// sit exactly on training values, so whatever can feed one uses these: inline PTX escapes both.
#ifndef GPURT_EXACT_CUH
#define GPURT_EXACT_CUH
#include "common.cuh"

namespace exact {

#define GPURT_ARITHMETIC(name, instruction)                                        \
    __device__ inline float name(float a, float b) {                               \
        float result;                                                              \
        asm(instruction ".rn.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));    \
        return result;                                                             \
    }                                                                              \
    __device__ inline double name(double a, double b) {                            \
        double result;                                                             \
        asm(instruction ".rn.f64 %0, %1, %2;" : "=d"(result) : "d"(a), "d"(b));    \
        return result;                                                             \
    }
GPURT_ARITHMETIC(add, "add")
GPURT_ARITHMETIC(subtract, "sub")
GPURT_ARITHMETIC(multiply, "mul")
GPURT_ARITHMETIC(divide, "div")
#undef GPURT_ARITHMETIC

#define GPURT_COMPARISON(name, test, sign)                                         \
    __device__ inline bool name(float a, float b) {                                \
        u32 holds;                                                                 \
        asm("set." test ".u32.f32 %0, %1, %2;" : "=r"(holds) : "f"(a), "f"(b));    \
        return holds;                                                              \
    }                                                                              \
    __device__ inline bool name(double a, double b) { return a sign b; }
GPURT_COMPARISON(equal, "eq", ==)
GPURT_COMPARISON(greater, "gt", >)
#undef GPURT_COMPARISON

__device__ inline double floor(double x) { return ::floor(x); }
__device__ inline float floor(float x) {
    float result;
    asm("cvt.rmi.f32.f32 %0, %1;" : "=f"(result) : "f"(x));
    return result;
}

template <class T> __device__ inline double to_double(T x) { return double(x); }
template <> __device__ inline double to_double(float x) {
    double result;
    asm("cvt.f64.f32 %0, %1;" : "=d"(result) : "f"(x));
    return result;
}

template <class T> __device__ inline float to_float(T x) { return float(x); }
template <> __device__ inline float to_float(double x) {
    float result;
    asm("cvt.rn.f32.f64 %0, %1;" : "=f"(result) : "d"(x));
    return result;
}

template <class To, class From> __device__ inline To convert(From x) {
    if constexpr (sizeof(To) == 4) return to_float(x);
    else return to_double(x);
}

// A signed integer that orders and compares as the value does. Both zeros have one key, and every
// NaN has the lowest. `gpurt/ml/keys.py` computes the same on the host.
__device__ inline i32 key(float x) {
    const i32 bits = __float_as_int(x), magnitude = bits & 0x7fffffff;
    return magnitude > 0x7f800000 ? i32(0x80000000) : bits < 0 ? -magnitude : magnitude;
}
__device__ inline i64 key(double x) {
    const i64 bits = __double_as_longlong(x), magnitude = bits & 0x7fffffffffffffff;
    return magnitude > 0x7ff0000000000000 ? i64(1ull << 63) : bits < 0 ? -magnitude : magnitude;
}
__device__ inline i32 key(i16 x) { return x; }
__device__ inline i32 key(i32 x) { return x; }
__device__ inline i64 key(i64 x) { return x; }
template <class T> using Key = decltype(key(T()));

}  // namespace exact

#endif
