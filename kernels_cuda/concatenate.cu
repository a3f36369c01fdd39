// Join matrices side by side. Their table is a kernel parameter, so nothing is uploaded.
#include "common.cuh"

constexpr int MAX_PARTS = 96;  // parameters may take 4 KB

struct Part {
    const void* data;
    i64 row_stride, column_stride;  // in words
    i64 start;                      // its first column among this launch's
};

struct Parts {
    Part at[MAX_PARTS];
};

// compile: concatenate<Bits<4>>
// compile: concatenate<Bits<16>>
template <class T>
__global__ void concatenate(i64 count, const Parts parts, i32 part_count, i64 width, T* out,
                            i64 out_stride) {
    for (i64 i : grid_range(count)) {
        const i64 row = i / width, column = i - row * width;
        int low = 0, high = part_count;
        while (high - low > 1) {
            const int middle = (low + high) / 2;
            if (parts.at[middle].start <= column) low = middle;
            else high = middle;
        }
        const Part part = parts.at[low];
        const i64 source = row * part.row_stride + (column - part.start) * part.column_stride;
        out[row * out_stride + column] = static_cast<const T*>(part.data)[source];
    }
}
