// Tiled products of a matrix, or of the patches of an image, with a matrix of weights.
//
// `devices/cuda/support/tilings.py` chooses the tile, and sizes shared memory to match.
#include "epilogues.cuh"
#include "multipliers.cuh"
#include "operands.cuh"

constexpr int THREADS = 128;

// A block's four warps are DOWN by ACROSS by SLICES. The lines pass through shared memory DEPTH
// bytes at a time, in a ring of BUFFERS, and each slice of warps takes its share of those bytes.
template <class Warp_, int DOWN_, int ACROSS_, int DEPTH_, int BUFFERS_> struct Tile {
    using Warp = Warp_;
    static constexpr int DOWN = DOWN_, ACROSS = ACROSS_, SLICES = THREADS / 32 / DOWN / ACROSS;
    static constexpr int ROWS = DOWN * Warp::ROWS, COLUMNS = ACROSS * Warp::COLUMNS;
    static constexpr int DEPTH = DEPTH_, BUFFERS = BUFFERS_;
    // The margins put neighbouring lines in different banks.
    static constexpr int PITCH = DEPTH + 16, SUMS_PITCH = COLUMNS + 8;
    static constexpr int BUFFER_BYTES = (ROWS + COLUMNS) * PITCH;
};

// A product for each group. Blocks go across, then by group, then down, and then by split.
struct Product {
    i64 rows, columns, stages, split_stages;
    i64 group_step, row_step, split_step;  // in the result, and between its partial sums
    Divisor across, groups, down;
};

// What a block computes.
struct Share {
    u32 group, split, left, rows, columns;
    u64 top;

    __device__ Share(const Product& product, u32 tile_rows, u32 tile_columns) {
        const u32 strip = blockIdx.x / product.across, band = strip / product.groups;
        left = blockIdx.x % product.across * tile_columns;
        top = u64(band % product.down) * tile_rows;
        group = strip % product.groups, split = band / product.down;
        rows = min(product.rows - top, u64(tile_rows));
        columns = min(u32(product.columns) - left, tile_columns);
    }
};

// Add up the slices' sums in shared memory, and call `write(index, sums)` along whole rows.
template <class Tile, int WIDTH, class Sum, class Write>
__device__ void drain(const Product& product, const Share& share, const Sum* sums, Write write) {
    constexpr int ACROSS = Tile::COLUMNS / WIDTH, DOWN = THREADS / ACROSS;
    const u32 top = threadIdx.x / ACROSS, column = threadIdx.x % ACROSS * WIDTH;
    i64 index = share.group * product.group_step + (share.top + top) * product.row_step
                + (share.left + column);
    sums += top * Tile::SUMS_PITCH + column;
#pragma unroll 1
    for (u32 row = top; row < share.rows; row += DOWN) {
        auto total = Vector<Sum, WIDTH>::load(sums);
#pragma unroll
        for (int slice = 1; slice < Tile::SLICES; ++slice)
            total += total.load(sums + slice * Tile::ROWS * Tile::SUMS_PITCH);
        write(index, total);
        index += DOWN * product.row_step, sums += DOWN * Tile::SUMS_PITCH;
    }
}

// If the depth is split over blocks, they write `partial` sums, for `finish` to add up.
//
// compile: multiply<Tile<Lanes<float, 14, 128>, 4, 1, 128, 2>, Patches<16, 2>, Matrix<16>, FloatEpilogue<float, 4>>
// compile: multiply<Tile<TensorCores<half, half, float, false, 32, 32>, 2, 2, 64, 1>, Patches<2, 3>, Matrix<16>, FloatEpilogue<half, 1>>
// compile: multiply<Tile<TensorCores<u8, i8, i32, true, 16, 32>, 1, 1, 256, 3>, Matrix<4>, Matrix<16>, IntegerEpilogue<u8, float, 4>>
template <class Tile, class Left, class Right, class Epilogue, class Sum = typename Epilogue::Sum>
__global__ void __launch_bounds__(THREADS)
multiply(Product product, Left left, Right right, const u8* a, const u8* b, Epilogue epilogue,
         Sum* partial) {
    using Warp = typename Tile::Warp;
    constexpr int PITCH = Tile::PITCH, DEPTH = Tile::DEPTH, SLICE = DEPTH / Tile::SLICES;
    extern __shared__ __align__(16) u8 memory[];
    const Share share(product, Tile::ROWS, Tile::COLUMNS);
    void* const table = memory + Tile::BUFFERS * Tile::BUFFER_BYTES;
    const auto rows = left.lines(a, share.group, share.top, share.rows, table);
    const auto columns = right.lines(b, share.group, share.left, share.columns, nullptr);
    const u32 padding = epilogue.padding();

    const u32 number = threadIdx.x / 32, slice = number / (Tile::DOWN * Tile::ACROSS);
    const u32 warp_top = number / Tile::ACROSS % Tile::DOWN * Warp::ROWS;
    const u32 warp_left = number % Tile::ACROSS * Warp::COLUMNS;
    Warp warp;

    // Each turn fetches one stage, and multiplies the one that was fetched AHEAD turns before.
    constexpr int AHEAD = Tile::BUFFERS - 1;
    const u32 first = share.split * u32(product.split_stages);
    const u32 end = min(first + u32(product.split_stages), u32(product.stages));
    u32 buffer = 0;
    __syncthreads();
#pragma unroll 1
    for (u32 stage = first; stage < end + AHEAD; ++stage) {
        if (stage < end) {
            u8* const tile = memory + buffer;
            fetch<Tile::ROWS, DEPTH, PITCH, THREADS>(left, rows, share.rows, stage, padding, tile);
            fetch<Tile::COLUMNS, DEPTH, PITCH, THREADS>(right, columns, share.columns, stage, 0,
                                                        tile + Tile::ROWS * PITCH);
        }
        if constexpr (!AHEAD) await_copies<0>(), __syncthreads();
        buffer = buffer == AHEAD * Tile::BUFFER_BYTES ? 0 : buffer + Tile::BUFFER_BYTES;
        if (stage >= first + AHEAD) {
            const i32 rest = i32(left.units) * Left::UNIT - (stage - AHEAD) * DEPTH - slice * SLICE;
            const u8* line = memory + buffer + warp_top * PITCH + slice * SLICE;
            const i32 to_columns = (Tile::ROWS + warp_left - warp_top) * PITCH;
#pragma unroll 1
            for (i32 bytes = min(rest, SLICE); bytes > 0; bytes -= Warp::STEP, line += Warp::STEP)
                warp.template add<PITCH>(line, line + to_columns);
        }
        if constexpr (AHEAD > 0) await_copies<AHEAD - 1>();
        __syncthreads();
    }

    const u32 filter = share.group * u32(product.columns) + share.left;
    if constexpr (Warp::SUMS_ROWS)
        warp.centre([&](u32 column) {
            return epilogue.zero_points[filter + min(warp_left + column, share.columns - 1)];
        });
    Sum* const sums = reinterpret_cast<Sum*>(memory);
    const u32 corner = (slice * Tile::ROWS + warp_top) * Tile::SUMS_PITCH + warp_left;
    warp.template store<Tile::SUMS_PITCH>(sums + corner);
    __syncthreads();

    constexpr int WIDTH = Epilogue::WIDTH;
    const u32 column = threadIdx.x % (Tile::COLUMNS / WIDTH) * WIDTH;
    if (column >= share.columns) return;
    const NoEpilogue<Sum, WIDTH> part{partial + share.split * product.split_step};
    if (partial) drain<Tile, WIDTH>(product, share, sums, part.writer(0));
    else drain<Tile, WIDTH>(product, share, sums, epilogue.writer(filter + column));
}

// Add up `splits` arrays of sums, in order, and write the result. Their rows are `bundles` vectors
// long. A single array may be the result itself.
//
// compile: finish<FloatEpilogue<double, 1>>
// compile: finish<IntegerEpilogue<i8, u8, 4>>
template <class Epilogue, class Sum = typename Epilogue::Sum>
__global__ void finish(i64 count, Divisor bundles, u32 splits, const Sum* sums, Epilogue epilogue) {
    constexpr int WIDTH = Epilogue::WIDTH;
    for (i64 i : grid_range(count)) {
        const Sum* part = sums + i * WIDTH;
        auto total = Vector<Sum, WIDTH>::load(part);
#pragma unroll 4
        for (u32 split = 1; split < splits; ++split) total += total.load(part += count * WIDTH);
        epilogue.writer(u64(i) % bundles * WIDTH)(i * WIDTH, total);
    }
}

// Write the patches as a matrix, for cuBLAS.
// compile: unfold<Patches<16, 2>>
template <class Patches>
__global__ void unfold(i64 count, Patches patches, Divisor units, const u8* x,
                       Bits<Patches::UNIT>* matrix) {
    using Word = Bits<Patches::UNIT>;
    for (u64 i : grid_range(count)) {
        const Found found = patches.find(patches.corner(x, i / units), patches.term(i % units));
        matrix[i] = found.inside ? __ldg(reinterpret_cast<const Word*>(found.unit)) : Word();
    }
}
