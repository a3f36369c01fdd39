// Walk a packed forest; `gpurt/tabular/forest.py` describes the format.
//
// A block takes a tile of rows, places their features in bins once, and keeps those in shared
// memory. Its threads are (row, lane) pairs, and the lanes share out the trees. When there are too
// few rows to fill the GPU, the trees are also shared out over grid.y, each *part* leaving partial
// scores for `finish` to combine, and the targets over grid.z.
#include "aggregate.cuh"
#include "exact.cuh"
#include "search.cuh"

template <class Field> struct alignas(4 * sizeof(Field)) Node {
    static constexpr Field LEAF = Field(-1), SET = Field(-2);
    Field slot, low, span, child;
};

struct alignas(16) Tree { u32 node_base, root, leaf_base, set_base; };

// The trees that vote for WIDTH targets from `target` on, by their leaves' columns from `column` on.
struct alignas(16) Group { u32 first_tree, end_tree, target, column; };

// One row's bins, `stride` bytes apart. Each takes a whole word so that no two rows share a bank.
template <bool SHARED> struct Bins {
    const u32* first;
    u16 stride;

    template <class Field> __device__ Field operator[](Field slot) const {
        if constexpr (SHARED && sizeof(Field) == 2) {
            // The compiler would form a 64-bit address, in five steps instead of one.
            const u32 base = __cvta_generic_to_shared(first);
            u16 bin;
            asm volatile("{ .reg .u32 at; mad.wide.u16 at, %1, %2, %3; ld.shared.u16 %0, [at]; }"
                         : "=h"(bin) : "h"(slot), "h"(stride), "r"(base) : "memory");
            return bin;
        } else {
            return first[u64(slot) * (stride / 4)];
        }
    }
};

// `&nodes[index]` as one multiply-add, which the compiler would spread over the tree's base.
template <class Field> __device__ inline Node<Field> load(const Node<Field>* nodes, u32 index) {
    const Node<Field>* at;
    asm("mad.wide.u32 %0, %1, %2, %3;" : "=l"(at) : "r"(index), "n"(sizeof(*at)), "l"(nodes));
    if constexpr (sizeof(Field) == 2) {
        const ushort4 fields = __ldg(reinterpret_cast<const ushort4*>(at));
        return {fields.x, fields.y, fields.z, fields.w};
    } else {
        const uint4 fields = __ldg(reinterpret_cast<const uint4*>(at));
        return {fields.x, fields.y, fields.z, fields.w};
    }
}

// The row of `leaves` that a row of input reaches.
template <bool SETS, bool SHARED, class Field>
__device__ inline u32 find_leaf(const Tree& tree, const Node<Field>* all_nodes,
                                const u32* __restrict__ sets, Bins<SHARED> bins) {
    const Node<Field>* nodes = all_nodes + tree.node_base;
    Node<Field> node = load(nodes, tree.root);
    while (node.span != node.LEAF) {
        const Field bin = bins[node.slot];
        u32 outside = Field(bin - node.low) > node.span;
        if (SETS && node.span == node.SET)
            outside = ~sets[tree.set_base + node.low + bin / 32] >> bin % 32 & 1;
        node = load(nodes, node.child + outside);
    }
    return tree.leaf_base + node.low;
}

// `partials` is [grid.y, rows, targets]. Without SHARED the bins lie in `spill`, a tile per block.
// compile: walk<float, u16, float, 1, SUM, false, true>
// compile: walk<double, u32, double, 8, MAX, true, false>
template <class X, class Field, class Leaf, int WIDTH, int AGGREGATE, bool SETS, bool SHARED>
__global__ void __launch_bounds__(256) walk(
    const X* __restrict__ x, i64 rows, i64 width, u32 row_bits,
    u32 slots, const i32* __restrict__ features, const i32* __restrict__ cut_starts,
    const exact::Key<X>* __restrict__ cuts, const Tree* __restrict__ trees,
    const Node<Field>* __restrict__ nodes, const u32* __restrict__ sets,
    const Leaf* __restrict__ leaves, u32 leaf_width, const Group* __restrict__ groups,
    u32 group_count, u32 targets, u32* spill, double* __restrict__ partials) {
    extern __shared__ u32 shared_bins[];
    __shared__ double lane_scores[256];

    const u32 tile_rows = 1u << row_bits, lanes = blockDim.x >> row_bits;
    const u32 own_row = threadIdx.x & (tile_rows - 1), lane = threadIdx.x >> row_bits;
    const i64 block = (i64(blockIdx.z) * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    u32* bins = SHARED ? shared_bins : spill + (block * slots << row_bits);
    const Bins<SHARED> own_bins{bins + own_row, u16(4 << row_bits)};

    for (i64 tile = blockIdx.x; tile << row_bits < rows; tile += gridDim.x) {
        const i64 row = (tile << row_bits) + own_row;
        const bool live = row < rows;
        for (u32 slot = lane; live && slot < slots; slot += lanes) {
            const i32 first = cut_starts[slot], count = cut_starts[slot + 1] - first;
            const auto key = exact::key(x[row * width + features[slot]]);
            bins[(slot << row_bits) + own_row] = count_up_to(cuts + first, count, key);
        }
        __syncthreads();

        for (u32 g = blockIdx.z; g < group_count; g += gridDim.z) {
            const Group group = groups[g];
            const u32 columns = WIDTH == 1 ? 1 : min(u32(WIDTH), leaf_width - group.column);
            double scores[WIDTH];
            for (double& score : scores) score = no_vote(AGGREGATE);

            const u32 end = live ? group.end_tree : 0, stride = lanes * gridDim.y;
            for (u32 t = group.first_tree + blockIdx.y * lanes + lane; t < end; t += stride) {
                const Tree tree = trees[t];
                const u64 leaf = find_leaf<SETS>(tree, nodes, sets, own_bins);
                const Leaf* votes = leaves + (WIDTH == 1 ? leaf : leaf * leaf_width + group.column);
#pragma unroll
                for (int k = 0; k < WIDTH; ++k)
                    if (k < columns) scores[k] = combine(AGGREGATE, scores[k], exact::to_double(votes[k]));
            }

#pragma unroll
            for (int k = 0; k < WIDTH; ++k) {
                double score = lane_scores[threadIdx.x] = scores[k];
                for (u32 half = lanes / 2; half > 0; half /= 2) {
                    __syncthreads();
                    if (lane < half) {
                        score = combine(AGGREGATE, score, lane_scores[threadIdx.x + (half << row_bits)]);
                        lane_scores[threadIdx.x] = score;
                    }
                }
                if (live && lane == 0 && k < columns)
                    partials[(blockIdx.y * rows + row) * targets + group.target + k] = score;
                __syncthreads();
            }
        }
    }
}
