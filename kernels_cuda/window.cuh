// A window that slides over an image of RANK axes. It mirrors `Window` in gpurt/windows.py.
//
// Places within one plane (one channel of one image) are 32-bit, which the host has checked.
#ifndef GPURT_WINDOW_CUH
#define GPURT_WINDOW_CUH
#include "divisor.cuh"

template <int RANK> struct Window {
    Divisor output[RANK], kernel[RANK], positions;
    i32 image[RANK], strides[RANK], dilations[RANK], before[RANK], after[RANK];
    i32 pixels, taps;

    // Where an output's first tap lies, which may be in the padding.
    __device__ void locate(u32 position, i32 (&corner)[RANK]) const {
        unravel(position, output, corner);
#pragma unroll
        for (int axis = 0; axis < RANK; ++axis)
            corner[axis] = corner[axis] * strides[axis] - before[axis];
    }

    // How far a tap lies from the first.
    __device__ void reach(u32 tap, i32 (&distance)[RANK]) const {
        unravel(tap, kernel, distance);
#pragma unroll
        for (int axis = 0; axis < RANK; ++axis) distance[axis] *= dilations[axis];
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
            count *= min(i32(kernel[axis].value), (room - 1) / dilations[axis] + 1);
        }
        return count;
    }

private:
    template <class Length>
    __device__ static void unravel(u32 index, const Length* shape, i32* place) {
#pragma unroll
        for (int axis = RANK - 1; axis > 0; --axis) {
            place[axis] = index % shape[axis];
            index = index / shape[axis];
        }
        place[0] = index;
    }

    template <int AXIS, class Visit>
    __device__ void walk_back(const i32* place, i32 tap, i32 position, Visit& visit) const {
        if constexpr (AXIS == RANK) {
            visit(tap, position);
        } else {
            const i32 taps_along = kernel[AXIS].value, outputs = output[AXIS].value;
#pragma unroll 1
            for (i32 k = 0; k < taps_along; ++k) {
                const i32 corner = place[AXIS] + before[AXIS] - k * dilations[AXIS];
                const i32 at = corner / strides[AXIS];
                if (corner < 0 || at * strides[AXIS] != corner || at >= outputs) continue;
                const i32 next = position * outputs + at;
                walk_back<AXIS + 1>(place, tap * taps_along + k, next, visit);
            }
        }
    }
};

#endif
