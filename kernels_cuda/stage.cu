// Copy many device arrays into a captured graph's buffers in one launch.
#include "common.cuh"

// Past its source's `bytes`, a target is filled by repeating the source's last `row_bytes`.
struct Copy { const u8* source; u8* target; u32 bytes, target_bytes, row_bytes, unused; };
struct Copies { Copy at[96]; };

// compile: copy_padded<u8>
// compile: copy_padded<u32>
template <class Unit> __global__ void copy_padded(const __grid_constant__ Copies copies) {
    const Copy& copy = copies.at[blockIdx.y];
    const u32 count = copy.bytes / sizeof(Unit), row = copy.row_bytes / sizeof(Unit);
    for (u32 i : grid_range(copy.target_bytes / sizeof(Unit)))
        reinterpret_cast<Unit*>(copy.target)[i] =
            reinterpret_cast<const Unit*>(copy.source)[i < count ? i : count - row + i % row];
}
