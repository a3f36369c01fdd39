// Pooling over regions of interest, and non-maximum suppression. Every index arrives checked.
#include "exact.cuh"

// x is [image, channel, height, width], and y is [region, channel, rows, columns].
struct Extents {
    i64 channels, height, width, rows, columns;
};

// One element of y.
struct Bin {
    i64 region, channel, row, column;

    __device__ Bin(i64 i, const Extents& n)
        : region(i / (n.channels * n.rows * n.columns)),
          channel(i / (n.rows * n.columns) % n.channels),
          row(i / n.columns % n.rows),
          column(i % n.columns) {}
};

// The pixels on either side of a place, and their weights. Both are 0 if it is well outside.
template <class T> struct Neighbours {
    i64 low = 0, high = 0;
    T low_weight = 0, high_weight = 0;

    __device__ Neighbours(T at, i64 length) {
        if (!(at >= -1 && at <= length)) return;
        at = fmax(at, T(0));
        low = min(i64(at), length - 1), high = min(low + 1, length - 1);
        high_weight = low == high ? 0 : at - low, low_weight = 1 - high_weight;
    }
};

// A region's start, bin size and samples per bin are (x, y) pairs.
// compile: roi_align<float>
template <class T>
__global__ void roi_align(i64 count, Extents n, const T* x, const i64* images, const T* starts,
                          const T* bins, const i64* samples, bool use_max, T* y) {
    for (i64 index : grid_range(count)) {
        const Bin bin(index, n);
        const T* plane = x + (images[bin.region] * n.channels + bin.channel) * n.height * n.width;
        const T *start = starts + 2 * bin.region, *size = bins + 2 * bin.region;
        const i32 across = samples[2 * bin.region], down = samples[2 * bin.region + 1];
        T total = 0;
        for (i32 i = 0; i < down; ++i) {
            const Neighbours<T> v(start[1] + (bin.row + (i + T(0.5)) / down) * size[1], n.height);
            for (i32 j = 0; j < across; ++j) {
                const T at = start[0] + (bin.column + (j + T(0.5)) / across) * size[0];
                const Neighbours<T> h(at, n.width);
                const T a = v.low_weight * h.low_weight * plane[v.low * n.width + h.low];
                const T b = v.low_weight * h.high_weight * plane[v.low * n.width + h.high];
                const T c = v.high_weight * h.low_weight * plane[v.high * n.width + h.low];
                const T d = v.high_weight * h.high_weight * plane[v.high * n.width + h.high];
                const T greatest = fmax(fmax(a, b), fmax(c, d));
                total = !use_max ? total + a + b + c + d : i || j ? fmax(total, greatest) : greatest;
            }
        }
        y[index] = use_max ? total : total / fmax(T(across) * down, T(1));
    }
}

// `rows` and `columns` are [region, bin, first or end]. An empty bin gives 0.
// compile: roi_max<float>
template <class T>
__global__ void roi_max(i64 count, Extents n, const T* x, const i64* images, const i64* rows,
                        const i64* columns, T* y) {
    for (i64 index : grid_range(count)) {
        const Bin bin(index, n);
        const T* plane = x + (images[bin.region] * n.channels + bin.channel) * n.height * n.width;
        const i64* v = rows + 2 * (bin.region * n.rows + bin.row);
        const i64* h = columns + 2 * (bin.region * n.columns + bin.column);
        T best = v[0] < v[1] && h[0] < h[1] ? plane[v[0] * n.width + h[0]] : 0;
        for (i64 i = v[0]; i < v[1]; ++i)
            for (i64 j = h[0]; j < h[1]; ++j) best = fmax(best, plane[i * n.width + j]);
        y[index] = best;
    }
}

// A box is its two low coordinates, then its two high ones. The rounding is the CPU's, so that a
// pair right on the threshold has the same fate on both.
__device__ inline bool overlaps(float4 a, float4 b, float threshold) {
    const float height = fminf(a.z, b.z) - fmaxf(a.x, b.x);
    const float width = fminf(a.w, b.w) - fmaxf(a.y, b.y);
    if (!(height > 0 && width > 0)) return false;
    const float both = exact::multiply(a.z - a.x, a.w - a.y) + exact::multiply(b.z - b.x, b.w - b.y);
    const float shared = exact::multiply(height, width);
    return exact::divide(shared, both - shared) > threshold;
}

struct Candidate {
    float score;
    i64 box;  // -1 for none

    __device__ bool beats(Candidate other) const {
        if (box < 0 || other.box < 0) return box >= 0;
        return score > other.score || (score == other.score && box < other.box);
    }
};

// A block takes one class of one image. Each round drops the boxes that the last winner overlaps,
// and finds the best that is left, so nothing is sorted.
// compile: suppress<256>
template <int THREADS>
__global__ void suppress(i64 lists, i64 classes, i64 count, i64 most, const float4* all_boxes,
                         const float* all_scores, bool* all_alive, float threshold, i64* kept) {
    __shared__ Candidate leaders[THREADS];
    for (i64 list = blockIdx.x; list < lists; list += gridDim.x) {
        const float4* boxes = all_boxes + list / classes * count;
        const float* scores = all_scores + list * count;
        bool* alive = all_alive + list * count;
        i64 winner = -1;
        for (i64 round = 0; round < most; ++round) {
            Candidate best{0, -1};
            for (i64 box = threadIdx.x; box < count; box += THREADS) {
                if (!alive[box]) continue;
                if (winner >= 0 && (box == winner || overlaps(boxes[box], boxes[winner], threshold)))
                    alive[box] = false;
                else if (Candidate{scores[box], box}.beats(best))
                    best = {scores[box], box};
            }
            leaders[threadIdx.x] = best;
            __syncthreads();
            for (int half = THREADS / 2; half; half /= 2) {
                if (threadIdx.x < half && leaders[threadIdx.x + half].beats(leaders[threadIdx.x]))
                    leaders[threadIdx.x] = leaders[threadIdx.x + half];
                __syncthreads();
            }
            winner = leaders[0].box;
            __syncthreads();
            if (winner < 0) break;
            if (threadIdx.x == 0) kept[list * most + round] = winner;
        }
    }
}
