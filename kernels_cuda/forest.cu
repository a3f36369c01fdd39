// Score a forest: place each feature in its bin, find each tree's leaf, and count the votes.
//
// A block takes a tile of rows and keeps their bins in shared memory. Its threads are (row, lane)
// pairs, and the lanes share out the trees. When there are too few rows to fill the GPU, the trees
// are also shared out over grid.y, each *part* leaving partial scores for `finish` to combine, and
// the targets over grid.z.
#include "bins.cuh"
#include "trees.cuh"
#include "votes.cuh"

// The trees that vote for WIDTH targets from `target` on, by the leaves from `leaf_base` on.
struct alignas(16) Group { u32 first_tree, end_tree, target, leaf_base; };

// Blocks to a multiprocessor: as many as leave each thread the registers for its leaves.
__device__ constexpr int blocks_for(int leaf_bytes) { return leaf_bytes > 32 ? 2 : leaf_bytes > 16 ? 3 : 4; }

// `partials` is [grid.y, rows, targets]. Without SHARED the bins lie in `spill`, a row for each block.
// compile: walk<float, Complete<6, false>, 4, FixedPoint, 1, 32, true>
// compile: walk<float, Complete<3, true>, 2, FloatingPoint<float, SUM>, 2, 32, true>
// compile: walk<float, Linked<u16, true>, 4, FixedPoint, 5, 8, true>
// compile: walk<double, Linked<u32, true>, 1, FloatingPoint<double, MAX>, 8, 1, false>
template <class X, class Trees, int AT_ONCE, class Votes, int WIDTH, int PITCH, bool SHARED>
__global__ void __launch_bounds__(256, blocks_for(WIDTH * sizeof(typename Votes::Vote))) walk(
    const X* __restrict__ x, i64 rows, i64 width, u32 row_bits, const Slot* __restrict__ slots,
    u32 slot_count, const exact::Key<X>* __restrict__ cuts, const Trees trees,
    const Leaf<typename Votes::Vote, WIDTH>* __restrict__ leaves, double unit,
    const Group* __restrict__ groups, u32 group_count, u32 targets, u32* spill,
    double* __restrict__ partials) {
    using Score = typename Votes::Score;
    extern __shared__ u32 shared_tile[];
    __shared__ Score lane_scores[256];

    const u32 tile_rows = 1u << row_bits, lanes = blockDim.x >> row_bits;
    const u32 own_row = threadIdx.x & (tile_rows - 1), lane = threadIdx.x >> row_bits;
    const i64 block = (i64(blockIdx.z) * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    const Tile<PITCH, SHARED> tile{SHARED ? shared_tile : spill + block * slot_count, slot_count};

    for (i64 top = i64(blockIdx.x) << row_bits; top < rows; top += i64(gridDim.x) << row_bits) {
        const i64 row = top + own_row;
        const u32 real_rows = min(rows - top, i64(tile_rows));
        tile.template fill<Trees::BIN_SHIFT>(x + top * width, real_rows, width, row_bits, slots, cuts);

        for (u32 g = blockIdx.z; g < group_count; g += gridDim.z) {
            const Group group = groups[g];
            Score scores[WIDTH];
            for (Score& score : scores) score = Votes::none();

            const u32 first = group.first_tree + (blockIdx.y * lanes + lane) * AT_ONCE;
#pragma unroll 1
            for (u32 t = first; t < group.end_tree; t += gridDim.y * lanes * AT_ONCE) {
                u32 reached[AT_ONCE];
                trees.template find_leaves<Tile<PITCH, SHARED>>(tile.row(own_row), t, reached);
#pragma unroll
                for (int i = 0; i < AT_ONCE; ++i) {
                    const auto leaf = leaves[group.leaf_base + reached[i]];
                    for (int k = 0; k < WIDTH; ++k) scores[k] = Votes::count(scores[k], leaf.votes[k]);
                }
            }

#pragma unroll
            for (int k = 0; k < WIDTH; ++k) {
                lane_scores[threadIdx.x] = scores[k];
                __syncthreads();
                if (lane == 0 && row < rows && group.target + k < targets) {
                    for (u32 i = threadIdx.x + tile_rows; i < blockDim.x; i += tile_rows)
                        scores[k] = Votes::merge(scores[k], lane_scores[i]);
                    partials[(blockIdx.y * rows + row) * targets + group.target + k] = scores[k] * unit;
                }
                __syncthreads();
            }
        }
    }
}
