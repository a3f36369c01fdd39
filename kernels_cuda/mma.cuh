// Products on tensor cores, and the loads that feed them. A whole warp calls each together.
//
// Whatever the type, `mma` multiplies 16 rows by 8 columns, each of which is 8 words (32 bytes)
// deep. With `g = lane / 4` and `t = lane % 4`, a lane holds:
//
//   a[0], a[1]   word t of rows g and g + 8        b[0]   word t of column g
//   a[2], a[3]   word t + 4 of those rows          b[1]   word t + 4 of column g
//   sums[0], sums[1]   row g, columns 2t and 2t + 1;   sums[2], sums[3]   the same of row g + 8
//
// A card that lacks an instruction gets the same result from shuffles, far more slowly. That is
// everything before sm_75, and bfloat16 and TF32 before sm_80.
#ifndef GPURT_MMA_CUH
#define GPURT_MMA_CUH
#include "half.cuh"

#ifndef GPURT_ARCH  // a test may ask for the code of an older card
#define GPURT_ARCH __CUDA_ARCH__
#endif

struct bfloat16;
struct tf32;  // a float32 of which only the upper 19 bits count; see `to_tf32`

// Round to nearest, where `mma` would truncate.
__device__ inline u32 to_tf32(u32 word) {
#if GPURT_ARCH >= 800
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(word) : "f"(__uint_as_float(word)));
#endif
    return word;
}

// Element `i` of a word of T.
template <class T> __device__ auto element_of(u32 word, int i) {
    if constexpr (is_same<T, tf32>) return __uint_as_float(word);
    else if constexpr (is_same<T, bfloat16>) return __uint_as_float(word >> 16 * i << 16);
    else if constexpr (is_same<T, half>) {
        half x;
        x.bits = word >> 16 * i;
        return float(x);
    } else return i32(T(word >> 8 * i));
}

template <class A, class B, class Sum>
__device__ void mma_by_shuffles(Sum (&sums)[4], const u32 (&a)[4], const u32 (&b)[2]) {
    constexpr int ELEMENTS = is_same<Sum, i32> ? 4 : is_same<A, tf32> ? 1 : 2;
    const int lane = threadIdx.x % 32;
#pragma unroll 1
    for (int t = 0; t < 4; ++t)
#pragma unroll
        for (int n = 0; n < 8; ++n) {
            const int i = n % 4, upper = n / 4;
            const u32 row = __shfl_sync(~0u, a[i / 2 + 2 * upper], lane / 4 * 4 + t);
            const u32 column = __shfl_sync(~0u, b[upper], (lane % 4 * 2 + i % 2) * 4 + t);
#pragma unroll
            for (int k = 0; k < ELEMENTS; ++k)
                sums[i] += element_of<A>(row, k) * element_of<B>(column, k);
        }
}

#define GPURT_MMA(shape, types, R)                                                         \
    asm("mma.sync.aligned." shape ".row.col." types                                        \
        " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                 \
        : "+" R(sums[0]), "+" R(sums[1]), "+" R(sums[2]), "+" R(sums[3])                   \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))

// `sums += a @ b` for half, bfloat16 or tf32. Blocks must be whole warps wide along x.
template <class T, class = T>
__device__ void mma(float (&sums)[4], const u32 (&a)[4], const u32 (&b)[2]) {
#if GPURT_ARCH >= 800
    if constexpr (is_same<T, half>) GPURT_MMA("m16n8k16", "f32.f16.f16.f32", "f");
    else if constexpr (is_same<T, bfloat16>) GPURT_MMA("m16n8k16", "f32.bf16.bf16.f32", "f");
    else GPURT_MMA("m16n8k8", "f32.tf32.tf32.f32", "f");
#else
    if constexpr (GPURT_ARCH >= 750 && is_same<T, half>) {
#pragma unroll
        for (int k = 0; k < 2; ++k)
            asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32"
                " {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
                : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
                : "r"(a[2 * k]), "r"(a[2 * k + 1]), "r"(b[k]));
    } else mma_by_shuffles<T, T>(sums, a, b);
#endif
}

#if GPURT_ARCH >= 800
#define GPURT_INTEGER_MMA(types) GPURT_MMA("m16n8k32", "s32." types ".s32", "r")
#elif GPURT_ARCH >= 750
#define GPURT_INTEGER_MMA(types)                                                           \
    _Pragma("unroll") for (int i = 0; i < 4; ++i)                                          \
        asm("mma.sync.aligned.m8n8k16.row.col.s32." types ".s32 {%0, %1}, {%2}, {%3}, {%0, %1};" \
            : "+r"(sums[i % 2 * 2]), "+r"(sums[i % 2 * 2 + 1])                             \
            : "r"(a[i]), "r"(b[i / 2]))
#else
#define GPURT_INTEGER_MMA(types) mma_by_shuffles<A, B>(sums, a, b)
#endif

// The same for any pair of i8 and u8. The sums are exact, and wrap around.
template <class A, class B = A>
__device__ void mma(i32 (&sums)[4], const u32 (&a)[4], const u32 (&b)[2]) {
    if constexpr (is_same<A, i8> && is_same<B, i8>) GPURT_INTEGER_MMA("s8.s8");
    else if constexpr (is_same<A, i8>) GPURT_INTEGER_MMA("s8.u8");
    else if constexpr (is_same<B, i8>) GPURT_INTEGER_MMA("u8.s8");
    else GPURT_INTEGER_MMA("u8.u8");
}

__device__ inline u32 shared_address(const void* p) { return __cvta_generic_to_shared(p); }

// Load four matrices of 8 rows of 16 bytes from shared memory. Lane `8m + r` points to row r of
// matrix m, aligned to 16 bytes. Each lane gets word t of row g of each matrix; or, if TRANSPOSED,
// the 16-bit elements in column g of rows 2t and 2t + 1.
template <bool TRANSPOSED = false> __device__ void load_matrices(u32 (&words)[4], const void* row) {
#if GPURT_ARCH >= 750
#define GPURT_LDMATRIX(how)                                                                \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" how ".shared.b16 {%0, %1, %2, %3}, [%4];" \
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])          \
                 : "r"(shared_address(row))                                                \
                 : "memory")
    if constexpr (TRANSPOSED) GPURT_LDMATRIX(".trans");
    else GPURT_LDMATRIX("");
#else
    const int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
    const auto of = [&](int lane) { return (const u16*)__shfl_sync(~0u, u64(row), lane); };
#pragma unroll
    for (int m = 0; m < 4; ++m)
        words[m] = TRANSPOSED ? of(8 * m + 2 * t)[g] | u32(of(8 * m + 2 * t + 1)[g]) << 16
                              : reinterpret_cast<const u32*>(of(8 * m + g))[t];
#endif
}

#endif
