// The first k of each row in a stable order, without the waits that Thrust's sorts make.
//
// Threads share out a row, and each keeps the best of its share as a sorted run. Runs are then
// merged in pairs, and cut to k, until one is left. With k as long as the row, that is a sort.
#include "order.cuh"

constexpr int MAX_RUN = 32;

// Run r of a row holds the best `keep` of its elements r, r + runs, r + 2 * runs and so on.
// compile: first_runs<float>
// compile: first_runs<u8>
template <class T>
__global__ void first_runs(i64 count, const T* x, i64 length, bool largest, i64 runs, i32 keep,
                           Ranked* out) {
    for (i64 n : grid_range(count)) {
        const i64 row = n / runs;
        Ranked best[MAX_RUN], worst = {LAST_KEY, LAST_KEY};  // padding, after every element
        for (int slot = 0; slot < keep; ++slot) best[slot] = worst;
        for (i64 j = n - row * runs; j < length; j += runs) {
            const i64 key = ascending(x[row * length + j]);
            const Ranked item = {largest ? ~key : key, j};
            if (!(item < worst)) continue;
            int slot = keep - 1;
            for (; slot > 0 && item < best[slot - 1]; --slot) best[slot] = best[slot - 1];
            best[slot] = item;
            worst = best[keep - 1];
        }
        for (int slot = 0; slot < keep; ++slot) out[n * keep + slot] = best[slot];
    }
}

// Each thread finds one item of a merged run, by searching for how many before it come from `a`.
// compile: merge_runs
__global__ void merge_runs(i64 count, const Ranked* runs, i64 length, i64 keep, Ranked* out) {
    for (i64 n : grid_range(count)) {
        const i64 pair = n / keep, rank = n - pair * keep;
        const Ranked *a = runs + 2 * pair * length, *b = a + length;
        i64 low = max(rank - length, 0ll), high = min(rank, length);
        while (low < high) {
            const i64 middle = (low + high) / 2;
            if (b[rank - middle - 1] < a[middle]) high = middle;
            else low = middle + 1;
        }
        const i64 from_b = rank - low;
        out[n] = low == length || (from_b < length && b[from_b] < a[low]) ? b[from_b] : a[low];
    }
}

// compile: read_run<Bits<4>>
template <class T>
__global__ void read_run(i64 count, const Ranked* run, const T* x, i64 length, i64 k, T* values,
                         i64* indices) {
    for (i64 n : grid_range(count)) {
        indices[n] = run[n].index;
        values[n] = x[n / k * length + run[n].index];
    }
}
