// Neighbouring elements that move as one word, and the type in which they are summed.
#ifndef GPURT_VECTORS_CUH
#define GPURT_VECTORS_CUH
#include "half.cuh"

template <class T> struct Widened { using type = T; };
template <> struct Widened<half> { using type = float; };
template <class T> using Wide = typename Widened<T>::type;

template <class To, class From> __device__ To bit_cast(From from) {
    static_assert(sizeof(To) == sizeof(From));
    To to;
    memcpy(&to, &from, sizeof(to));
    return to;
}

// At most 16 bytes.
template <class T, int WIDTH> struct alignas(sizeof(T) * WIDTH) Vector {
    using Word = Bits<sizeof(T) * WIDTH>;
    T items[WIDTH];

    __device__ T& operator[](int i) { return items[i]; }
    __device__ const T& operator[](int i) const { return items[i]; }

    __device__ static Vector of(T value) {
        Vector vector;
#pragma unroll
        for (T& item : vector.items) item = value;
        return vector;
    }

    __device__ static Vector load(const void* at) {
        return bit_cast<Vector>(*static_cast<const Word*>(at));
    }

    // From global memory that the kernel does not write.
    __device__ static Vector read(const void* at) {
        return bit_cast<Vector>(__ldg(static_cast<const Word*>(at)));
    }

    __device__ void store(void* at) const { *static_cast<Word*>(at) = bit_cast<Word>(*this); }

    __device__ void operator+=(const Vector& other) {
#pragma unroll
        for (int i = 0; i < WIDTH; ++i) items[i] += other[i];
    }
};

#endif
