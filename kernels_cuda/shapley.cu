// SHAP values of a forest; `gpurt/ml/tours.py` has the method and the tables.
//
// A thread takes one row on one tour. All rows take the same steps, so a warp stays together.
#include "bins.cuh"

constexpr int POINTS = 4, THREADS = 64;
enum Flag : u32 { DOWN = 1, IS_SET = 2, FIRST_IS_LEAF = 4, SECOND_IS_LEAF = 8 };

struct Tour { u32 first_step, end_step, rule, column, target; };
struct alignas(16) Step { u32 slot, low, span, own, below, earlier, flags, next_slot; };
template <class T> struct alignas(16) Shares { T first, second, passing, padding; };
template <class T> struct alignas(2 * sizeof(T)) Votes { T first, second; };
template <class T> struct alignas(16) Points { T at[POINTS]; };
template <class T> struct Rule { Points<T> odds, reach; };

// Of a number from 1 up, to an ulp or two. A division would take several times as long.
__device__ inline float reciprocal(float x) { return __fdividef(1, x); }
__device__ inline double reciprocal(double x) {
    double y;
    asm("rcp.approx.ftz.f64 %0, %1;" : "=d"(y) : "d"(x));
    const double error = fma(-x, y, 1.0);
    return fma(y, fma(error, error, error), y);
}

// Keep an address in registers. The compiler would rather work it out again at every step.
template <class T> __device__ inline T* kept(T* address) {
    asm("" : "+l"(address));
    __builtin_assume(__isGlobal(address));
    return address;
}

// A cell for each thread of a block. Doubles lie in two parts, so that threads read adjacent banks.
template <class T> struct Cell {
    static constexpr int PARTS = sizeof(Points<T>) / 16;
    union Bytes { Points<T> points; uint4 parts[PARTS]; };
    uint4 parts[PARTS][THREADS];
    bool flags[THREADS];

    __device__ bool& on_path() { return flags[threadIdx.x]; }
    __device__ Points<T> get() const {
        Bytes bytes;
        for (int k = 0; k < PARTS; ++k) bytes.parts[k] = parts[k][threadIdx.x];
        return bytes.points;
    }
    __device__ void set(Points<T> points) {
        const Bytes bytes{points};
        for (int k = 0; k < PARTS; ++k) parts[k][threadIdx.x] = bytes.parts[k];
    }
};

// `bins` is [slots, rows].
// compile: place<float>
template <class X>
__global__ void place(i64 count, const X* __restrict__ x, i64 rows, i64 width,
                      const Slot* __restrict__ slots, const exact::Key<X>* __restrict__ cuts,
                      u32* __restrict__ bins) {
    for (i64 i : grid_range(count)) {
        const Slot slot = slots[i / rows];
        const auto key = exact::key(x[i % rows * width + slot.feature]);
        bins[i] = count_up_to(cuts, slot.heap, slot.heap_size, key);
    }
}

// The work is [tiles, tours, tile_rows]. `sums` is [targets, slots, pitch], in fixed point; a few
// rows have several sums each. The first NEAR cells, which most steps use, are in shared
// memory, and `spill` has `far` more for each block. NEAR is even, so siblings lie together.
// compile: follow<float, 16, false>
// compile: follow<double, 12, true>
template <class T, int NEAR, bool SPILLS>
__global__ void __launch_bounds__(THREADS) follow(
    i64 work, const u32* __restrict__ bins, u32 slots, u32 rows, u32 tile_rows, u32 pitch, u32 far,
    const Tour* __restrict__ tours, u32 tour_count, i64 step_count, const Step* __restrict__ steps,
    const u32* __restrict__ sets, const Shares<T>* __restrict__ shares,
    const Votes<T>* __restrict__ votes, const Rule<T>* __restrict__ rules,
    const T* __restrict__ scales, Cell<T>* spill, u64* __restrict__ sums) {
    __shared__ Cell<T> near[NEAR];
    Cell<T>* const beyond = kept(spill + i64(blockIdx.x) * far - NEAR);
    const auto cell = [&](u32 i) { return (!SPILLS || i < NEAR ? near : beyond) + i; };

    for (i64 i : grid_range(work)) {
        const i64 lot = i / tile_rows, row = lot / tour_count * tile_rows + i % tile_rows;
        if (row >= rows) continue;
        const Tour tour = tours[lot % tour_count];
        const Rule<T> rule = rules[tour.rule];
        const T scale = scales[tour.target];
        const i64 copy = pitch > rows ? i % pitch : row;
        const u32* const own_bins = kept(bins + row);
        const Votes<T>* const own_votes = kept(votes + tour.column * step_count);
        u64* const own_sums = kept(sums + i64(tour.target) * slots * pitch + copy);
        near->set(rule.reach), near->on_path() = true;

        // All that a step reads from global memory is fetched during the one before.
        struct Fetched { Step step; Shares<T> share; Votes<T> vote; u32 bin; };
        const auto fetch = [&](u32 at, u32 slot) {
            return Fetched{steps[at], shares[at], own_votes[at], own_bins[u64(slot) * rows]};
        };
        Fetched next = fetch(tour.first_step, steps[tour.first_step].slot);
#pragma unroll 2
        for (u32 at = tour.first_step; at < tour.end_step; ++at) {
            const auto [step, share, vote, bin] = next;
            next = fetch(min(at + 1, tour.end_step - 1), step.next_slot);
            bool taken = bin - step.low <= step.span;
            if (step.flags & IS_SET) taken = sets[step.low + bin / 32] >> bin % 32 & 1;
            const T on = cell(step.earlier)->on_path() ? 1 : 0;
            const T on0 = taken ? on : 0, on1 = on - on0;
            const T pull0 = on0 - on * share.first, pull1 = on1 - on * share.second;
            Cell<T> *const own = cell(step.own), *const below = cell(step.below);
            const Points<T> reach = own->get();
            Points<T> known, first, second;
            for (int q = 0; q < POINTS; ++q)
                known.at[q] = reciprocal(1 + share.passing * rule.odds.at[q]);

            if (step.flags & DOWN) {
                for (int q = 0; q < POINTS; ++q) {
                    first.at[q] = reach.at[q] * (share.first + known.at[q] * pull0);
                    second.at[q] = reach.at[q] * (share.second + known.at[q] * pull1);
                }
                below[0].set(first), below[0].on_path() = on0 != 0;
                below[1].set(second), below[1].on_path() = on1 != 0;
                continue;
            }
            for (int q = 0; q < POINTS; ++q) first.at[q] = vote.first, second.at[q] = vote.second;
            if (!(step.flags & FIRST_IS_LEAF)) first = below[0].get();
            if (!(step.flags & SECOND_IS_LEAF)) second = below[1].get();
            Points<T> expected;
            T credit = 0;
            for (int q = 0; q < POINTS; ++q) {
                const T gain = known.at[q] * (pull0 * first.at[q] + pull1 * second.at[q]);
                expected.at[q] = gain + share.first * first.at[q] + share.second * second.at[q];
                credit += reach.at[q] * known.at[q] * gain;
            }
            own->set(expected);
            atomicAdd(own_sums + u64(step.slot) * pitch, llrint(credit * share.passing * scale));
        }
    }
}

// `out` is [rows, targets, width + 1]. The first `listed` features have a slot in `slot_of`, or -1.
// compile: finish<float>
template <class T>
__global__ void finish(i64 count, const i64* __restrict__ sums, i64 targets, i64 slots, i64 pitch,
                       i64 rows, i64 width, const i64* __restrict__ slot_of, i64 listed,
                       const double* __restrict__ units, const double* __restrict__ bias,
                       T* __restrict__ out) {
    for (i64 i : grid_range(count)) {
        const i64 feature = i % (width + 1), line = i / (width + 1), target = line % targets;
        i64 sum = 0;
        if (feature < listed && slot_of[feature] >= 0)
            for (i64 k = line / targets; k < pitch; k += rows)
                sum += sums[(target * slots + slot_of[feature]) * pitch + k];
        out[i] = feature == width ? bias[target] : sum * units[target];
    }
}
