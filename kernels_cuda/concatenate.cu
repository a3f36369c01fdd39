// Join strided arrays along one axis. Their table is a kernel parameter, so nothing is uploaded.
#include "common.cuh"

template <int RANK> struct Part {
    i64 strides[RANK];  // in words
    i64 start;          // its first place on the joined axis, among this launch's
};

template <int RANK, int PARTS> struct Layout {
    i64 count;  // of the parts
    i64 shape[RANK];
    Part<RANK> out, parts[PARTS];  // the start of `out` is among all the launches' places
};

template <class T, int PARTS> struct Sources { const T* at[PARTS]; };

// compile: concatenate<Bits<4>, 2, 1, 96>
// compile: concatenate<Bits<16>, 3, 1, 2>
template <class T, int RANK, int AXIS, int PARTS>
__global__ void concatenate(i64 count, const __grid_constant__ Layout<RANK, PARTS> layout,
                            const __grid_constant__ Sources<T, PARTS> sources, T* out) {
    for (i64 i : grid_range(count)) {
        i64 index[RANK];
        u64 rest = i;
#pragma unroll
        for (int axis = RANK - 1; axis > 0; --axis) {
            const u64 outer = rest / u64(layout.shape[axis]);
            index[axis] = rest - outer * layout.shape[axis];
            rest = outer;
        }
        index[0] = rest;

        int low = 0, high = layout.count;
        while (high - low > 1) {
            const int middle = (low + high) / 2;
            if (layout.parts[middle].start <= index[AXIS]) low = middle;
            else high = middle;
        }
        const Part<RANK>& part = layout.parts[low];
        i64 from = -part.start * part.strides[AXIS];
        i64 to = layout.out.start * layout.out.strides[AXIS];
#pragma unroll
        for (int axis = 0; axis < RANK; ++axis) {
            from += index[axis] * part.strides[axis];
            to += index[axis] * layout.out.strides[axis];
        }
        out[to] = sources.at[low][from];
    }
}
