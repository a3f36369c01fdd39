// Apply a function to every element of broadcast, strided inputs.
//
// The function is a struct that `gpurt/devices/cuda/elementwise.py` generates and appends to this
// file. A thread handles WIDTH neighbours along the last axis, with one load for each input.
#include "primitives.cuh"

template <class T, int WIDTH> struct alignas(sizeof(T) * WIDTH) Vector { T items[WIDTH]; };

template <int RANK> struct Index { i64 along[RANK]; };

// Apart from the address, so that the host can keep it from one launch to the next.
template <class T, int RANK> struct Input {
    i64 strides[RANK];  // in elements; if WIDTH is over 1, the last is 0 or 1

    template <int WIDTH>
    __device__ Vector<T, WIDTH> load(const T* data, const Index<RANK>& index) const {
        const T* first = data;
#pragma unroll
        for (int axis = 0; axis < RANK; ++axis) first += index.along[axis] * strides[axis];
        if (WIDTH == 1 || strides[RANK - 1])
            return *reinterpret_cast<const Vector<T, WIDTH>*>(first);
        Vector<T, WIDTH> repeated;
#pragma unroll
        for (int i = 0; i < WIDTH; ++i) repeated.items[i] = *first;
        return repeated;
    }
};

template <int RANK> __device__ Index<RANK> unravel(u64 position, const Index<RANK>& shape) {
    Index<RANK> index;
#pragma unroll
    for (int axis = RANK - 1; axis > 0; --axis) {
        const u64 outer = position / u64(shape.along[axis]);
        index.along[axis] = position - outer * shape.along[axis];
        position = outer;
    }
    index.along[0] = position;
    return index;
}

template <class Out, int WIDTH, class Function, class... In>
__device__ Vector<Out, WIDTH> apply(const Function& function, Vector<In, WIDTH>... inputs) {
    Vector<Out, WIDTH> result;
#pragma unroll
    for (int i = 0; i < WIDTH; ++i) result.items[i] = function(inputs.items[i]...);
    return result;
}

// What a generated function looks like: a member for each literal, and a line for each step.
struct ScaleAndShift {
    float v2;
    __device__ half operator()(half v0, float v1) const {
        const auto v3 = primitive::convert<float>(v0);
        const auto v4 = primitive::multiply<float>(v3, v2);
        const auto v5 = primitive::add<float>(v4, v1);
        return primitive::convert<half>(v5);
    }
};

// `out` is contiguous, and may be one of the inputs.
// compile: map_elements<ScaleAndShift, 1, 4, half, half, float>
// compile: map_elements<ScaleAndShift, 3, 1, half, half, float>
template <class Function, int RANK, int WIDTH, class Out, class... In>
__global__ void map_elements(
    Function function, i64 count, Index<RANK> shape, Input<In, RANK>... inputs,
    Vector<Out, WIDTH>* out, const In*... data
) {
    for (i64 i : grid_range(count)) {
        const Index<RANK> index = unravel(i * WIDTH, shape);
        out[i] = apply<Out, WIDTH>(function, inputs.template load<WIDTH>(data, index)...);
    }
}
