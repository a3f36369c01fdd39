// LabelEncoder: search, check and gather in one pass.
#include "exact.cuh"
#include "search.cuh"

// `keys` are a heap. `values` lie beside them, with the default in the unused place 0.
// compile: lookup<i64, Bits<8>>
// compile: lookup<float, Bits<4>>
// compile: lookup<double, Bits<2>>
template <class X, class Value>
__global__ void lookup(i64 count, const X* __restrict__ x, const exact::Key<X>* __restrict__ keys,
                       u32 size, const Value* __restrict__ values, Value* __restrict__ out) {
    for (i64 i : grid_range(count)) out[i] = values[position_of(keys, 0, size, exact::key(x[i]))];
}
