// The primitives of a formula, under numpy's names and with numpy's results.
//
// All but the transcendentals match the CPU to the last bit, subnormals included (see exact.cuh).
// Each is called as `name<Result>(operands...)`.
#ifndef GPURT_PRIMITIVES_CUH
#define GPURT_PRIMITIVES_CUH
#include "exact.cuh"
#include "half.cuh"

namespace primitive {

template <class T> constexpr bool is_float = is_same<T, float> || is_same<T, double>;
template <class T> constexpr bool is_signed = T(-1) < T(0);

// Integers wrap, which C++ promises only for unsigned types that are at least as wide as int.
template <class T> using Wrapping = Bits<sizeof(T) == 8 ? 8 : 4>;

#define GPURT_ARITHMETIC(name, symbol)                          \
    template <class T> __device__ T name(T a, T b) {            \
        if constexpr (is_float<T>) return exact::name(a, b);    \
        else return T(Wrapping<T>(a) symbol Wrapping<T>(b));    \
    }
GPURT_ARITHMETIC(add, +)
GPURT_ARITHMETIC(subtract, -)
GPURT_ARITHMETIC(multiply, *)
#undef GPURT_ARITHMETIC
template <class T> __device__ T divide(T a, T b) { return exact::divide(a, b); }

#define GPURT_COMPARISON(name, symbol, condition)                                          \
    template <class Bool = bool, class T> __device__ Bool name(T a, T b) {                 \
        if constexpr (is_same<T, float>) {                                                 \
            u32 result;                                                                    \
            asm("set." condition ".u32.f32 %0, %1, %2;" : "=r"(result) : "f"(a), "f"(b));  \
            return result;                                                                 \
        } else return a symbol b;                                                          \
    }
GPURT_COMPARISON(equal, ==, "eq")
GPURT_COMPARISON(not_equal, !=, "neu")
GPURT_COMPARISON(less, <, "lt")
GPURT_COMPARISON(less_equal, <=, "le")
GPURT_COMPARISON(greater, >, "gt")
GPURT_COMPARISON(greater_equal, >=, "ge")
#undef GPURT_COMPARISON

#define GPURT_UNARY(name, instruction, otherwise)                       \
    template <class T> __device__ T name(T x) {                         \
        if constexpr (is_same<T, float>) {                              \
            float result;                                               \
            asm(instruction ".f32 %0, %1;" : "=f"(result) : "f"(x));    \
            return result;                                              \
        } else return otherwise;                                        \
    }
GPURT_UNARY(negative, "neg", is_float<T> ? T(-x) : subtract(T(0), x))
GPURT_UNARY(absolute, "abs", is_float<T> ? T(::fabs(double(x))) : x < T(0) ? negative(x) : x)
GPURT_UNARY(sqrt, "sqrt.rn", ::sqrt(x))
GPURT_UNARY(floor, "cvt.rmi.f32", ::floor(x))
GPURT_UNARY(ceil, "cvt.rpi.f32", ::ceil(x))
GPURT_UNARY(rint, "cvt.rni.f32", ::rint(x))
#undef GPURT_UNARY

#define GPURT_LIBRARY(name, function) \
    template <class T> __device__ T name(T x) { return ::function(x); }
GPURT_LIBRARY(exp, exp)
GPURT_LIBRARY(expm1, expm1)
GPURT_LIBRARY(log1p, log1p)
GPURT_LIBRARY(erf, erf)
GPURT_LIBRARY(sin, sin)
GPURT_LIBRARY(cos, cos)
GPURT_LIBRARY(tan, tan)
GPURT_LIBRARY(sinh, sinh)
GPURT_LIBRARY(cosh, cosh)
GPURT_LIBRARY(tanh, tanh)
GPURT_LIBRARY(arcsin, asin)
GPURT_LIBRARY(arccos, acos)
GPURT_LIBRARY(arctan, atan)
GPURT_LIBRARY(arcsinh, asinh)
GPURT_LIBRARY(arccosh, acosh)
GPURT_LIBRARY(arctanh, atanh)
#undef GPURT_LIBRARY

template <class T> __device__ T copysign(T size, T sign) { return ::copysign(size, sign); }
template <class T> __device__ T gelu(T x) {
    return T(0.5) * x * (T(1) + ::erf(x * T(0.70710678118654752440)));
}
template <class T> __device__ T sigmoid(T x) { return T(1) / (T(1) + ::exp(-x)); }
template <class T> __device__ T round_to_bfloat16(T x) { return bfloat16(x); }
template <class T> __device__ T where(bool condition, T a, T b) { return condition ? a : b; }
template <class T> __device__ T maximum(T a, T b) { return greater(a, b) || a != a ? a : b; }
template <class T> __device__ T minimum(T a, T b) { return less(a, b) || a != a ? a : b; }
template <class T> __device__ T clamp(T x, T low, T high) { return minimum(high, maximum(low, x)); }

template <class To, class From> __device__ To reinterpret(From x) {
    union { From from; To to; } bits = {x};
    return bits.to;
}

// PTX saturates, but what it makes of NaN depends on the width.
template <class To, class From> __device__ To truncate(From x) {
    if (x != x) return 0;
    if constexpr (is_same<To, u64>) return x < 0 ? u64(i64(x)) : u64(x);
    else if constexpr (sizeof(To) == 8 || is_same<To, u32>) return To(i64(x));
    else return To(i32(x));
}

template <class To, class From> __device__ To convert(From x) {
    if constexpr (is_same<To, From>) return x;
    else if constexpr (is_same<From, half> || is_same<From, bfloat16>) return convert<To>(float(x));
    else if constexpr (is_same<To, half> || is_same<To, bfloat16>) return To(x);
    else if constexpr (is_same<To, bool>) return not_equal(x, From(0));
    else if constexpr (is_same<To, float>) return exact::to_float(x);
    else if constexpr (is_same<To, double>) return exact::to_double(x);
    else if constexpr (is_float<From>) return truncate<To>(x);
    else return To(x);
}

// The library would take a subnormal for zero, and return minus infinity.
template <class T> __device__ T log(T x) {
    if constexpr (is_same<T, float>)
        if (less(x, 0x1p-126f)) return ::log(multiply(x, 0x1p24f)) - 24 * 0.69314718f;
    return ::log(x);
}

template <class T> __device__ T fmod(T a, T b) {
    return convert<T>(::fmod(convert<double>(a), convert<double>(b)));
}

template <class T> __device__ T remainder(T a, T b) {
    const T rest = fmod(a, b);
    if (equal(rest, T(0))) return ::copysign(T(0), b);
    return less(rest, T(0)) != less(b, T(0)) ? add(rest, b) : rest;
}

// An integer's exponent is never negative.
template <class T> __device__ T power(T base, T exponent) {
    if constexpr (is_float<T>) {
        return exponent == T(2) ? multiply(base, base) : ::pow(base, exponent);
    } else {
        T result = 1;
        for (; exponent > 0; exponent >>= 1, base = multiply(base, base))
            if (exponent & 1) result = multiply(result, base);
        return result;
    }
}

struct ErrorFlag {
    i32* status;
    i64 code;

    template <class T> __device__ bool if_zero(T divisor) const {
        if (divisor == 0) set_error(status, i32(code));
        return divisor == 0;
    }
};

// The lowest integer divided by -1 overflows, so that divisor never reaches the instruction.
template <class T> __device__ T integer_divide(T a, T b, ErrorFlag error) {
    if (error.if_zero(b)) return 0;
    return is_signed<T> && b == T(-1) ? negative(a) : T(a / b);
}

template <class T> __device__ T integer_fmod(T a, T b, ErrorFlag error) {
    return error.if_zero(b) || (is_signed<T> && b == T(-1)) ? T(0) : T(a % b);
}

template <class T> __device__ T integer_mod(T a, T b, ErrorFlag error) {
    const T rest = integer_fmod(a, b, error);
    return rest != 0 && less(rest, T(0)) != less(b, T(0)) ? add(rest, b) : rest;
}

template <class T> __device__ T bitwise_and(T a, T b) { return a & b; }
template <class T> __device__ T bitwise_or(T a, T b) { return a | b; }
template <class T> __device__ T bitwise_xor(T a, T b) { return a ^ b; }
template <class T> __device__ T invert(T x) {
    if constexpr (is_same<T, bool>) return !x;
    else return ~x;
}

// A count that is negative or too large shifts everything out.
template <class T> __device__ T left_shift(T x, T count) {
    return u64(count) < 8 * sizeof(T) ? T(Wrapping<T>(x) << count) : T(0);
}
template <class T> __device__ T right_shift(T x, T count) {
    return u64(count) < 8 * sizeof(T) ? T(x >> count) : less(x, T(0)) ? T(-1) : T(0);
}

}  // namespace primitive

#endif
