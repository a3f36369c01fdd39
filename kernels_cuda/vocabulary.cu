// Arrow strings to category codes, by binary search over offsets and bytes.
#include "common.cuh"

struct Text {
    const u8* bytes;
    i64 length;
};

// Negative, zero or positive as `a` is before, equal to or after `b`: by length, then by bytes.
__device__ inline int compare(Text a, Text b) {
    if (a.length != b.length) return a.length < b.length ? -1 : 1;
    for (i64 i = 0; i < a.length; ++i)
        if (a.bytes[i] != b.bytes[i]) return a.bytes[i] - b.bytes[i];
    return 0;
}

// `data` is the `size` bytes from `offsets[0]` on. `codes` has one more entry than there are keys,
// for every other string. Offsets come from the caller, so they are clamped, never trusted.
// compile: search_strings<i32>
// compile: search_strings<i64>
template <class Offset>
__global__ void search_strings(i64 count, const Offset* __restrict__ offsets,
                               const u8* __restrict__ data, i64 size,
                               const i64* __restrict__ key_offsets, const u8* __restrict__ key_data,
                               u32 key_count, const i32* __restrict__ codes, i32* __restrict__ out) {
    for (i64 i : grid_range(count)) {
        const i64 begin = min(max(i64(offsets[i]) - offsets[0], 0LL), size);
        const i64 end = min(max(i64(offsets[i + 1]) - offsets[0], begin), size);
        const Text wanted{data + begin, end - begin};

        u32 low = 0, high = key_count, found = key_count;
        while (low < high && found == key_count) {
            const u32 middle = low + (high - low) / 2;
            const i64 at = key_offsets[middle];
            const int order = compare({key_data + at, key_offsets[middle + 1] - at}, wanted);
            if (order == 0) found = middle;
            else if (order < 0) low = middle + 1;
            else high = middle;
        }
        out[i] = codes[found];
    }
}
