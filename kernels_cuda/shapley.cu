// SHAP values of a forest; `gpurt/ml/tours.py` has the method and the tables.
#include "bins.cuh"

constexpr int POINTS = 4, THREADS = 64;
enum Flag : u32 { DOWN = 1, IS_SET = 2, FIRST_IS_LEAF = 4, SECOND_IS_LEAF = 8 };

struct Tour { u32 first_step, end_step, rule, column, target; };
struct alignas(16) Step { u32 slot, low, span, own, below, earlier, flags; };
template <class T> struct alignas(4 * sizeof(T)) Shares { T child[2], passing; };
template <class T> struct alignas(2 * sizeof(T)) Votes { T child[2]; };
template <class T> struct alignas(16) Points { T at[POINTS]; };
template <class T> struct Rule { Points<T> t, rest, weight; };

// `bins` is [slots, rows].
// compile: place<float>
template <class X>
__global__ void place(i64 count, const X* __restrict__ x, i64 rows, i64 width,
                      const Slot* __restrict__ slots, const exact::Key<X>* __restrict__ cuts,
                      u32* __restrict__ bins) {
    for (i64 i : grid_range(count)) {
        const Slot slot = slots[i / rows];
        bins[i] = count_up_to(cuts, slot.heap, slot.heap_size, exact::key(x[i % rows * width + slot.feature]));
    }
}

// compile: tour<float>
// compile: tour<double>
template <class T>
__global__ void __launch_bounds__(THREADS) tour(
    const u32* __restrict__ bins, i64 rows, i64 copies, const Tour* __restrict__ tours,
    const Step* __restrict__ steps, const u32* __restrict__ sets, const Shares<T>* __restrict__ shares,
    const Votes<T>* __restrict__ votes, const Rule<T>* __restrict__ rules, const T* __restrict__ scales,
    i64 tour_count, i64 step_count, u32 slots, u32 near, u32 far, u8* spill, u64* __restrict__ sums) {
    extern __shared__ __align__(16) u8 shared[];
    spill += i64(blockIdx.x) * far * THREADS * (sizeof(Points<T>) + 1);
    const auto cell = [&](u32 i) -> Points<T>& {
        return i < near ? ((Points<T>*)shared)[i * THREADS + threadIdx.x] : ((Points<T>*)spill)[(i - near) * THREADS + threadIdx.x];
    };
    const auto on_path = [&](u32 i) -> u8& {
        return i < near ? shared[(near * sizeof(Points<T>) + i) * THREADS + threadIdx.x] : spill[(far * sizeof(Points<T>) + i - near) * THREADS + threadIdx.x];
    };
    for (i64 i : grid_range(tour_count * rows)) {
        const Tour tour = tours[i / rows];
        const Rule<T> rule = rules[tour.rule];
        const T scale = scales[tour.target];
        cell(0) = rule.weight, on_path(0) = true;
        for (u32 at = tour.first_step; at < tour.end_step; ++at) {
            const Step step = steps[at];
            const Shares<T> share = shares[at];
            const u32 bin = bins[step.slot * rows + i % rows];
            const bool first = step.flags & IS_SET ? sets[step.low + bin / 32] >> bin % 32 & 1 : bin - step.low <= step.span;
            const bool on = on_path(step.earlier);
            const T d0 = on ? first - share.child[0] : 0, d1 = on ? !first - share.child[1] : 0;
            const Points<T> reach = cell(step.own);
            Points<T> m0, m1, slope;
            for (int q = 0; q < POINTS; ++q) {
                const T inverse = 1 / (rule.t.at[q] + share.passing * rule.rest.at[q]), known = rule.t.at[q] * inverse;
                slope.at[q] = share.passing * inverse * inverse;
                m0.at[q] = share.child[0] + known * d0, m1.at[q] = share.child[1] + known * d1;
            }
            if (step.flags & DOWN) {
                for (int q = 0; q < POINTS; ++q) m0.at[q] *= reach.at[q], m1.at[q] *= reach.at[q];
                cell(step.below) = m0, cell(step.below + 1) = m1;
                on_path(step.below) = on && first, on_path(step.below + 1) = on && !first;
            } else {
                const Votes<T> vote = votes[tour.column * step_count + at];
                Points<T> s0, s1;
                for (int q = 0; q < POINTS; ++q) s0.at[q] = vote.child[0], s1.at[q] = vote.child[1];
                if (!(step.flags & FIRST_IS_LEAF)) s0 = cell(step.below);
                if (!(step.flags & SECOND_IS_LEAF)) s1 = cell(step.below + 1);
                T credit = 0;
                for (int q = 0; q < POINTS; ++q) {
                    credit += reach.at[q] * slope.at[q] * (d0 * s0.at[q] + d1 * s1.at[q]);
                    m0.at[q] = m0.at[q] * s0.at[q] + m1.at[q] * s1.at[q];
                }
                cell(step.own) = m0;
                atomicAdd(sums + (i64(tour.target) * slots + step.slot) * copies * rows + i % (copies * rows), llrint(credit * scale));
            }
        }
    }
}

// compile: finish<float>
template <class T>
__global__ void finish(i64 count, const i64* __restrict__ sums, i64 rows, i64 copies, i64 targets, i64 width,
                       i64 slots, const i64* __restrict__ slot_of, const double* __restrict__ units,
                       const double* __restrict__ bias, i64 used, T* __restrict__ out) {
    for (i64 i : grid_range(count)) {
        const i64 feature = i % (width + 1), target = i / (width + 1) % targets, row = i / (width + 1) / targets;
        i64 sum = 0;
        if (feature < used && slot_of[feature] >= 0)
            for (i64 k = 0; k < copies; ++k) sum += sums[((target * slots + slot_of[feature]) * copies + k) * rows + row];
        out[i] = feature == width ? bias[target] : sum * units[target];
    }
}
