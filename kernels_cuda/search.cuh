// Binary search over sorted integer keys.
#ifndef GPURT_SEARCH_CUH
#define GPURT_SEARCH_CUH
#include "common.cuh"

// How many of the keys are at most `key`. The steps depend on `count` alone, so a warp that
// searches one table never diverges.
template <class Key>
__device__ inline u32 count_up_to(const Key* __restrict__ keys, u32 count, Key key) {
    if (count == 0) return 0;
    u32 first = 0;
    while (count > 1) {
        const u32 half = count / 2;
        first += keys[first + half] <= key ? half : 0;
        count -= half;
    }
    return first + (keys[first] <= key);
}

// Where `key` is among the keys, or `count` if it is absent.
template <class Key>
__device__ inline u32 position_of(const Key* __restrict__ keys, u32 count, Key key) {
    const u32 past = count_up_to(keys, count, key);
    return past > 0 && keys[past - 1] == key ? past - 1 : count;
}

#endif
