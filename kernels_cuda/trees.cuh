// From a row's bins to its leaves, in each layout of `gpurt/devices/cuda/support/forest_layouts.py`.
//
// A thread takes N trees at once, so that it has other work while a node is on its way. Bins are in
// the top bits of a word, where `bin - low` wraps around as a range test needs. A node keeps its
// span complemented in the same bits: adding the two carries just if the bin is outside the range.
#ifndef GPURT_TREES_CUH
#define GPURT_TREES_CUH
#include "common.cuh"

template <int N> struct alignas(4 * N) Words { u32 at[N]; };

// `a + b`, and one more if `c + d` carries. From C++, the compiler would compare, select and add.
__device__ inline u32 add_carry(u32 a, u32 b, u32 c, u32 d) {
    u32 sum;
    asm("{ .reg .u32 t; add.cc.u32 t, %3, %4; addc.u32 %0, %1, %2; }"
        : "=r"(sum) : "r"(a), "r"(b), "r"(c), "r"(d));
    return sum;
}

// Trees of one depth, as one heap: tree t's root is `count + t`, and node i has children 2i and
// 2i + 1. A test is `~span, slot, -low` in 12, 8 and 12 bits. An oblivious tree has one for each level.
template <int DEPTH, bool OBLIVIOUS> struct Complete {
    static constexpr int BIN_SHIFT = 20;
    const u32* tests;
    u64 count;

    template <class Tile, int N>
    __device__ void find_leaves(const u32* row, u32 first, u32 (&at)[N]) const {
        for (int k = 0; k < N; ++k) at[k] = u32(count) + first + k;
#pragma unroll
        for (int level = 0; level < DEPTH; ++level) {
            Words<N> test;
            if (OBLIVIOUS) test = reinterpret_cast<const Words<N>*>(tests + first * DEPTH)[level];
            else if (level == 0) test = *reinterpret_cast<const Words<N>*>(tests + at[0]);
            else for (int k = 0; k < N; ++k) test.at[k] = __ldg(tests + at[k]);
            for (int k = 0; k < N; ++k) {
                const u32 past_low = Tile::template bin<12, 8>(row, test.at[k]) + (test.at[k] << BIN_SHIFT);
                at[k] = add_carry(at[k], at[k], past_low, test.at[k]);
            }
        }
        for (int k = 0; k < N; ++k) at[k] -= u32(count) << DEPTH;
    }
};

// A node of `gpurt/ml/forest.py`, as `low, slot, child, ~span`, read by whole words.
template <class Field> struct alignas(4 * sizeof(Field)) Node {
    static constexpr int BITS = 8 * sizeof(Field), TOP = 32 - BITS;
    u32 words[sizeof(Field)];

    __device__ u32 low() const { return Field(words[0]); }
    __device__ u32 low_from(u32 base) const {
        return BITS == 16 ? __dp2a_lo(words[0], 1u, base) : base + low();
    }
    __device__ u32 slot_word() const { return words[BITS / 32]; }
    __device__ u32 child() const { return Field(words[BITS / 16]); }
    __device__ u32 span_word() const { return words[sizeof(Field) - 1]; }
};

struct alignas(16) Tree { u32 node_base, root, leaf_base, set_base; };

// Trees of any shape, whose splits name their children. In `sets`, the bins outside a set have their
// bits set, from each word's highest down.
template <class Field, bool SETS> struct Linked {
    static constexpr int BIN_SHIFT = Node<Field>::TOP;
    static constexpr u32 PAST_LEAF = 1u << BIN_SHIFT, PAST_SET = 2u << BIN_SHIFT;  // as span words
    const Tree* trees;
    const Node<Field>* nodes;
    const u32* sets;

    template <class Tile, int N>
    __device__ void find_leaves(const u32* row, u32 first, u32 (&leaves)[N]) const {
        Tree tree[N];
        Node<Field> node[N];
        for (int k = 0; k < N; ++k) tree[k] = (trees + first)[k];
        for (int k = 0; k < N; ++k) node[k] = nodes[tree[k].node_base + tree[k].root];
        // A row that has reached its leaf loads no more, and waits there for the other trees.
        for (u32 spans = PAST_LEAF; spans >= PAST_LEAF;) {
            spans = 0;
#pragma unroll
            for (int k = 0; k < N; ++k) {
                const u32 bin = Tile::template bin<BIN_SHIFT, 32 - BIN_SHIFT>(row, node[k].slot_word());
                const u32 span = node[k].span_word();
                u32 past_low = bin - (node[k].low() << BIN_SHIFT);
                if (SETS && span >= PAST_LEAF && span < PAST_SET) {
                    const u32 bit = bin >> BIN_SHIFT, word = node[k].low_from(tree[k].set_base) + bit / 32;
                    past_low = i32(__ldg(sets + word) << bit % 32) >> 31;  // carries if the bit is set
                }
                const u32 next = add_carry(tree[k].node_base, node[k].child(), past_low, span);
                if (span >= PAST_LEAF) node[k] = nodes[next];
                spans |= node[k].span_word();
            }
        }
        for (int k = 0; k < N; ++k) leaves[k] = node[k].low_from(tree[k].leaf_base);
    }
};

#endif
