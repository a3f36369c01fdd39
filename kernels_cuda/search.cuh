// Binary search over integer keys in heap order, which `gpurt/devices/cuda/support/heap.py` makes.
//
// The first steps of a warp's searches then share a cache line or two. In a sorted array, every
// key that they try has a line of its own.
#ifndef GPURT_SEARCH_CUH
#define GPURT_SEARCH_CUH
#include "common.cuh"

// How many keys are at most `key` in the heap that starts at `first`. Its size is a power of two.
template <class Key> __device__ inline u32 count_up_to(const Key* keys, u32 first, u32 size, Key key) {
    u32 at = 1;
    while (at < size) at += __ldg(keys + (first + at)) <= key ? at + 1 : at;
    return at - size;
}

// Where `key` is in the heap that starts at `first`, or `first` itself if it is absent.
template <class Key> __device__ inline u32 position_of(const Key* keys, u32 first, u32 size, Key key) {
    u32 found = first;
    for (u32 at = 1; at < size;) {
        const Key tried = __ldg(keys + (first + at));
        if (tried == key) found = first + at;
        at += tried < key ? at + 1 : at;
    }
    return found;
}

// Where the greatest key that is at most `key` is, or `first` itself if there is none.
template <class Key> __device__ inline u32 position_up_to(const Key* keys, u32 first, u32 size, Key key) {
    u32 found = first;
    for (u32 at = 1; at < size;) {
        const bool reached = __ldg(keys + (first + at)) <= key;
        if (reached) found = first + at;
        at += reached ? at + 1 : at;
    }
    return found;
}

#endif
