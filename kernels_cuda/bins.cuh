// A tile of rows with each feature placed in its bin; `gpurt/ml/splits.py` says what bins are.
#ifndef GPURT_BINS_CUH
#define GPURT_BINS_CUH
#include "exact.cuh"
#include "search.cuh"

// An input column, and where the heap of its cuts is.
struct alignas(16) Slot { u32 feature, heap, heap_size; };

// PITCH rows lie side by side in each slot, a word each, so that no two rows of a warp share a bank.
template <int PITCH, bool SHARED> struct Tile {
    u32* words;
    u32 slots;

    __device__ u32* row(u32 i) const { return words + i / PITCH * slots * PITCH + i % PITCH; }

    // The bin of `row` in the slot that BITS bits of `node` name, from bit FIRST on.
    template <int FIRST, int BITS> __device__ static u32 bin(const u32* row, u32 node) {
        const u32 field = node & (-1u >> (32 - BITS) << FIRST);
        if (!SHARED) return row[field >> FIRST];
        // The compiler takes four steps to this address, and these take one or two.
        u32 at = __cvta_generic_to_shared(row), bin;
        if constexpr (BITS == 32) at += node * (4 * PITCH);
        else if constexpr (BITS == 16) at = __dp2a_lo(node, 4u * PITCH << (FIRST / 2), at);
        else asm("mad.hi.u32 %0, %1, %2, %0;" : "+r"(at) : "r"(field), "n"(4 * PITCH << (32 - FIRST)));
        asm volatile("ld.shared.u32 %0, [%1];" : "=r"(bin) : "r"(at) : "memory");
        return bin;
    }

    // The whole block fills the tile's 2^row_bits rows with `bin << SHIFT`. Past the `rows` of `x`,
    // it repeats the last.
    template <int SHIFT, class X>
    __device__ void fill(const X* x, u32 rows, i64 width, u32 row_bits, const Slot* table,
                         const exact::Key<X>* cuts) const {
        const auto key = [&](u32 row, u32 feature) {
            return exact::key(__ldg(x + min(row, rows - 1) * width + feature));
        };
        // A warp searches one slot's cuts for 32 rows, whose inputs would take it 32 cache lines. So
        // where they fit, the keys come here first along the rows, each slot's skewed by one bank.
        const bool staged = sizeof(X) == 4 && PITCH == 32 && row_bits >= 5;
        const auto staging = [&](u32 index, u32 s) -> u32& {
            return row(index & ~31)[s * 32 + (index + s) % 32];
        };
        if (staged) {
            for (u32 s = threadIdx.x % 32; s < slots; s += 32) {
                const u32 feature = table[s].feature;
                for (u32 first = threadIdx.x / 32 * 4; first < 1u << row_bits; first += blockDim.x / 8) {
                    i32 keys[4];  // four loads in flight
                    for (u32 i = 0; i < 4; ++i) keys[i] = key(first + i, feature);
                    for (u32 i = 0; i < 4; ++i) staging(first + i, s) = keys[i];
                }
            }
            __syncthreads();
        }
        const u32 own = threadIdx.x % (1u << row_bits);
        for (u32 s = threadIdx.x >> row_bits; s < slots; s += blockDim.x >> row_bits) {
            const Slot slot = table[s];
            const exact::Key<X> wanted = staged ? i32(staging(own, s)) : key(own, slot.feature);
            if (staged) __syncwarp();
            row(own)[s * PITCH] = count_up_to(cuts, slot.heap, slot.heap_size, wanted) << SHIFT;
        }
        __syncthreads();
    }
};

#endif
