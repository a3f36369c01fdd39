// OneHot as a fill and a scatter: the output is written at memory speed, and the indices are read
// once, not once for each position along the new axis.
#include "common.cuh"

// Writes 16 bytes at a time, which every fresh allocation is aligned for.
// compile: fill<Bits<1>>
// compile: fill<Bits<16>>
template <class Value>
__global__ void fill(i64 vectors, i64 count, const Value* __restrict__ value, Value* out) {
    constexpr int PER_VECTOR = 16 / sizeof(Value);
    union { Value items[PER_VECTOR]; uint4 vector; } pattern;
    for (Value& item : pattern.items) item = *value;
    for (i64 i : grid_range(vectors)) {
        if ((i + 1) * PER_VECTOR <= count) reinterpret_cast<uint4*>(out)[i] = pattern.vector;
        else for (i64 j = i * PER_VECTOR; j < count; ++j) out[j] = *value;
    }
}

// `out` is [count / inner, depth, inner]. An index from `lowest` to -1 counts from the end.
// compile: scatter<i64, Bits<4>>
// compile: scatter<i32, Bits<8>>
template <class Index, class Value>
__global__ void scatter(i64 count, const Index* __restrict__ indices, i64 lowest, i64 depth,
                        i64 inner, const Value* __restrict__ on, Value* __restrict__ out) {
    for (i64 i : grid_range(count)) {
        const i64 index = indices[i];
        if (index < lowest || index >= depth) continue;
        const i64 hot = index < 0 ? index + depth : index;
        out[inner == 1 ? i * depth + hot : (i / inner * depth + hot) * inner + i % inner] = *on;
    }
}
