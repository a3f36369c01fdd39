// The ways to combine two numbers into one. They keep subnormals, and a NaN spreads.
#ifndef GPURT_REDUCERS_CUH
#define GPURT_REDUCERS_CUH
#include "order.cuh"

struct Sum {
    template <class T> __device__ static T combine(T a, T b) { return T(u64(a) + u64(b)); }
    __device__ static bool combine(bool a, bool b) { return a || b; }
    __device__ static float combine(float a, float b) { return exact::add(a, b); }
    __device__ static double combine(double a, double b) { return a + b; }
    __device__ static float2 combine(float2 a, float2 b) { return {a.x + b.x, a.y + b.y}; }
    __device__ static double2 combine(double2 a, double2 b) { return {a.x + b.x, a.y + b.y}; }
};

struct Product {
    template <class T> __device__ static T combine(T a, T b) { return T(u64(a) * u64(b)); }
    __device__ static float combine(float a, float b) { return exact::multiply(a, b); }
    __device__ static double combine(double a, double b) { return a * b; }
    __device__ static float2 combine(float2 a, float2 b) { return complex(a, b); }
    __device__ static double2 combine(double2 a, double2 b) { return complex(a, b); }
    template <class T> __device__ static T complex(T a, T b) {
        return {a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x};
    }
};

template <bool LARGEST> struct Extreme {
    template <class T> __device__ static i64 key(T x) {  // the winner has the lowest
        return LARGEST || is_nan(x) ? ~ascending(x) : ascending(x);
    }
    template <class T> __device__ static T combine(T a, T b) { return key(b) < key(a) ? b : a; }
};
using Max = Extreme<true>;
using Min = Extreme<false>;

#endif
