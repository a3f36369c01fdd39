// Types and loops that every kernel uses.
//
// Each .cu file lists sample instances of its templates on lines that start with "// compile:".
// CI compiles those for the oldest and a recent architecture.
#ifndef GPURT_COMMON_CUH
#define GPURT_COMMON_CUH

using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;

template <class A, class B> constexpr bool is_same = false;
template <class A> constexpr bool is_same<A, A> = true;

// An element that is only moved, so that one kernel serves every type of its size.
template <int SIZE> struct Word;
template <> struct Word<1> { using type = u8; };
template <> struct Word<2> { using type = u16; };
template <> struct Word<4> { using type = u32; };
template <> struct Word<8> { using type = u64; };
template <> struct Word<16> { using type = ulonglong2; };
template <int SIZE> using Bits = typename Word<SIZE>::type;

// `for (i64 i : grid_range(count))` shares 0 to count - 1 among the threads of a grid of any size.
struct grid_range {
    struct Cursor {
        i64 index;
        __device__ i64 operator*() const { return index; }
        __device__ void operator++() { index += i64(gridDim.x) * blockDim.x; }
        __device__ bool operator!=(Cursor end) const { return index < end.index; }
    };

    i64 count;
    __device__ explicit grid_range(i64 count) : count(count) {}
    __device__ Cursor begin() const { return {i64(blockIdx.x) * blockDim.x + threadIdx.x}; }
    __device__ Cursor end() const { return {count}; }
};

// Fail the run. The status word travels down with the outputs, and the first error stands.
__device__ inline void set_error(i32* status, i32 error) {
    if (*status == 0) atomicCAS(status, 0, error);
}

#endif
