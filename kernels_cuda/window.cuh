// A window that slides over an image of RANK axes. It mirrors `Window` in gpurt/windows.py.
//
// Places within one plane (one channel of one image) are 32-bit, which the host has checked.
#ifndef GPURT_WINDOW_CUH
#define GPURT_WINDOW_CUH
#include "half.cuh"

// The type in which a window's elements are summed and compared.
template <class T> struct Widened { using type = T; };
template <> struct Widened<half> { using type = float; };
template <class T> using Wide = typename Widened<T>::type;

template <int RANK> struct Window {
    i32 image[RANK], output[RANK], kernel[RANK], strides[RANK], dilations[RANK];
    i32 before[RANK], after[RANK];
    i32 pixels, positions, taps;

    // Call `visit(tap, pixel)` for each tap of an output, in order. `pixel` is -1 in the padding.
    template <class Visit> __device__ void for_each_tap(i32 position, Visit visit) const {
        i32 corner[RANK];
        locate(position, corner);
        walk<0>(corner, 0, 0, visit);
    }

    // Call `visit(tap, position)` for each tap of each output that reads `pixel`.
    template <class Visit> __device__ void for_each_reader(i32 pixel, Visit visit) const {
        i32 place[RANK];
        unravel(pixel, image, place);
        walk_back<0>(place, 0, 0, visit);
    }

    // How many of an output's taps fall within the image and its padding.
    __device__ i32 padded_taps(i32 position) const {
        i32 corner[RANK], count = 1;
        locate(position, corner);
#pragma unroll
        for (int axis = 0; axis < RANK; ++axis) {
            const i32 room = image[axis] + after[axis] - corner[axis];
            count *= min(kernel[axis], (room - 1) / dilations[axis] + 1);
        }
        return count;
    }

private:
    __device__ static void unravel(u32 index, const i32* shape, i32* place) {
#pragma unroll
        for (int axis = RANK - 1; axis > 0; --axis) {
            place[axis] = index % u32(shape[axis]);
            index /= u32(shape[axis]);
        }
        place[0] = index;
    }

    __device__ void locate(i32 position, i32* corner) const {
        unravel(position, output, corner);
#pragma unroll
        for (int axis = 0; axis < RANK; ++axis)
            corner[axis] = corner[axis] * strides[axis] - before[axis];
    }

    template <int AXIS, class Visit>
    __device__ void walk(const i32* corner, i32 tap, i32 pixel, Visit& visit) const {
        if constexpr (AXIS == RANK) {
            visit(tap, pixel);
        } else {
#pragma unroll 1
            for (i32 k = 0; k < kernel[AXIS]; ++k) {
                const i32 at = corner[AXIS] + k * dilations[AXIS];
                const bool inside = pixel >= 0 && u32(at) < u32(image[AXIS]);
                const i32 next = inside ? pixel * image[AXIS] + at : -1;
                walk<AXIS + 1>(corner, tap * kernel[AXIS] + k, next, visit);
            }
        }
    }

    template <int AXIS, class Visit>
    __device__ void walk_back(const i32* place, i32 tap, i32 position, Visit& visit) const {
        if constexpr (AXIS == RANK) {
            visit(tap, position);
        } else {
#pragma unroll 1
            for (i32 k = 0; k < kernel[AXIS]; ++k) {
                const i32 corner = place[AXIS] + before[AXIS] - k * dilations[AXIS];
                const i32 at = corner / strides[AXIS];
                if (corner < 0 || at * strides[AXIS] != corner || at >= output[AXIS]) continue;
                const i32 next = position * output[AXIS] + at;
                walk_back<AXIS + 1>(place, tap * kernel[AXIS] + k, next, visit);
            }
        }
    }
};

#endif
