// Read images of any layout through a window. `devices/cuda/support/images.py` describes them.
#ifndef GPURT_IMAGES_CUH
#define GPURT_IMAGES_CUH
#include "vectors.cuh"
#include "window.cuh"

// A batch of images with any strides, in bytes, and the window that slides over them.
template <int RANK> struct Images {
    Window<RANK> window;
    i64 image_step, channel_step, steps[RANK];

    // Call `visit(inside, pixel, offset)` for each tap of an output, in order. The offset is
    // from the plane's start. If SIDE is not 0 it is the kernel's last length, which is unrolled.
    template <int SIDE, class Visit> __device__ void for_each_tap(u32 position, Visit visit) const {
        i32 corner[RANK];
        window.locate(position, corner);
        walk<SIDE, 0>(corner, true, 0, offset_of(corner), visit);
    }

    template <class Along = i32> __device__ u64 offset_of(const i32 (&place)[RANK]) const {
        u64 offset = 0;  // unsigned, since a place far out in the padding may wrap around
#pragma unroll
        for (int axis = 0; axis < RANK; ++axis) offset += u64(steps[axis]) * Along(place[axis]);
        return offset;
    }

private:
    template <int SIDE, int AXIS, class Visit>
    __device__ void walk(const i32* corner, bool inside, u32 pixel, u64 offset, Visit& visit) const {
        if constexpr (AXIS == RANK) {
            visit(inside, pixel, offset);
        } else {
            constexpr bool KNOWN = SIDE && AXIS == RANK - 1;
            const u32 taps = KNOWN ? SIDE : window.kernel[AXIS].value, length = window.image[AXIS];
            const u32 dilation = window.dilations[AXIS];
            u32 at = corner[AXIS];
#pragma unroll(KNOWN ? SIDE : 1)
            for (u32 k = 0; k < taps; ++k, at += dilation, offset += u64(steps[AXIS]) * dilation)
                walk<SIDE, AXIS + 1>(corner, inside && at < length, pixel * length + at, offset,
                                     visit);
        }
    }
};

// For kernels in which a thread takes WIDTH neighbouring channels of one output. Threads follow
// the result's order in memory, which has its channels last or else first; then WIDTH is 1.
template <int RANK, bool CHANNELS_LAST, int WIDTH_, int SIDE> struct Sweep {
    static constexpr int WIDTH = WIDTH_;
    Images<RANK> images;
    Divisor bundles;  // of WIDTH channels, in the result

    struct Place {
        u64 image;
        u32 channel, position;
    };

    __device__ Place place(u64 thread) const {
        const Divisor& positions = images.window.positions;
        const Divisor& inner = CHANNELS_LAST ? bundles : positions;
        const Divisor& outer = CHANNELS_LAST ? positions : bundles;
        const u64 rest = thread / inner;
        const u32 i = thread % inner, j = rest % outer;
        return {rest / outer, (CHANNELS_LAST ? i : j) * WIDTH, CHANNELS_LAST ? j : i};
    }

    // Call `visit(inside, pixel, values)`, where the values in the padding are `padding`.
    template <class T, class Visit>
    __device__ void for_each_tap(const T* x, Place at, T padding, Visit visit) const {
        const u8* plane = reinterpret_cast<const u8*>(x) + at.image * images.image_step
                          + at.channel * images.channel_step;
        using Word = Bits<sizeof(T) * WIDTH>;
        const Word blank = bit_cast<Word>(Vector<T, WIDTH>::of(padding));
        const auto load = [&](bool inside, u32 pixel, u64 offset) {
            const Word word = inside ? __ldg(reinterpret_cast<const Word*>(plane + offset)) : blank;
            visit(inside, pixel, bit_cast<Vector<T, WIDTH>>(word));
        };
        images.template for_each_tap<SIDE>(at.position, load);
    }
};

#endif
