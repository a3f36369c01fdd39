// Order numbers of any type through integer keys, which subnormals and NaN cannot upset.
#ifndef GPURT_ORDER_CUH
#define GPURT_ORDER_CUH
#include "exact.cuh"

constexpr i64 LAST_KEY = 0x7fffffffffffffff;

template <class T> __device__ inline bool is_nan(T x) { return x != x; }

// A key that rises with the value. NaN comes after infinity.
template <class T> __device__ inline i64 ascending(T x) { return x; }
__device__ inline i64 ascending(u64 x) { return i64(x ^ (1ull << 63)); }
__device__ inline i64 ascending(float x) { return is_nan(x) ? LAST_KEY : exact::key(x); }
__device__ inline i64 ascending(double x) { return is_nan(x) ? LAST_KEY : exact::key(x); }

// An element's place in an order in which the lower index breaks a tie.
struct alignas(16) Ranked {
    i64 key, index;
    __device__ bool operator<(Ranked other) const {
        return key < other.key || (key == other.key && index < other.index);
    }
};

#endif
