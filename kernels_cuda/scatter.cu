// Apply updates to rows so that the result does not depend on which thread comes first.
#include "reducers.cuh"

// Without a reduction, a row belongs to the last update that names it.
// compile: claim
__global__ void claim(i64 count, const i64* targets, u64* owners) {
    for (i64 i : grid_range(count)) atomicMax(owners + targets[i], u64(i));
}

// compile: replace<Bits<4>>
template <class T>
__global__ void replace(i64 count, const i64* targets, const u64* owners, const T* updates,
                        i64 width, T* out) {
    for (i64 n : grid_range(count)) {
        const i64 i = n / width, row = targets[i];
        if (owners[row] == u64(i)) out[row * width + n - i * width] = updates[n];
    }
}

// With one, the targets come stably sorted, and the first of each stretch applies all of it.
// compile: combine<Sum, float>
// compile: combine<Product, double2>
// compile: combine<Min, i8>
template <class Reducer, class T>
__global__ void combine(i64 count, const i64* targets, const i64* order, const T* updates,
                        i64 width, T* out) {
    for (i64 n : grid_range(count)) {
        const i64 first = n / width, column = n - first * width, row = targets[first];
        if (first > 0 && targets[first - 1] == row) continue;
        T value = out[row * width + column];
        for (i64 i = first; i * width < count && targets[i] == row; ++i)
            value = Reducer::combine(value, updates[order[i] * width + column]);
        out[row * width + column] = value;
    }
}
