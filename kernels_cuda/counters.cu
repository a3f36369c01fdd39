// CatBoost's counters and one-hot codes; `gpurt/ml/counters.py` describes the tables.
#include "exact.cuh"

constexpr u64 MIX = 0x4906ba494954cb65ull;
enum Kind : u32 { HASH, HASH_TEST, NUMBER_TEST };

struct alignas(16) Term {
    u32 kind, column, low, span;
};

struct Combination {
    u32 first_term, end_term, directory, shift, first_key, keys, first_value, width, target;
};

__device__ inline u64 value_of(Term term, const i32* hashes, const float* numbers) {
    const i32 x = term.kind == NUMBER_TEST ? exact::key(numbers[term.column]) : hashes[term.column];
    return term.kind == HASH ? u64(i64(x)) : u64(u32(x) - term.low <= term.span);
}

// A row has a thread for each of its numbers, which are copied, and then one for each combination.
// compile: look_up_counters
__global__ void look_up_counters(
    i64 count, const i32* __restrict__ hashes, const float* __restrict__ numbers, u32 hash_width,
    u32 number_width, u32 combination_count, u32 out_width,
    const Combination* __restrict__ combinations, const Term* __restrict__ terms,
    const u32* __restrict__ directories, const u64* __restrict__ keys,
    const float* __restrict__ values, float* __restrict__ out) {
    const u32 jobs = number_width + combination_count;
    for (i64 i : grid_range(count)) {
        const i64 row = i / jobs;
        const u32 job = u32(i - row * jobs);
        const float* own_numbers = numbers + row * number_width;
        float* own_out = out + row * out_width;
        if (job < number_width) {
            own_out[job] = own_numbers[job];
            continue;
        }

        const Combination each = combinations[job - number_width];
        u64 key = 0;
        for (u32 t = each.first_term; t < each.end_term; ++t)
            key = MIX * (key + MIX * value_of(terms[t], hashes + row * hash_width, own_numbers));
        const u64* own_keys = keys + each.first_key;
        u32 at = directories[each.directory + (key >> each.shift)];
        while (own_keys[at] < key) ++at;
        if (own_keys[at] != key) at = each.keys;  // the row for any other key
        const float* found = values + each.first_value + at * each.width;
        for (u32 k = 0; k < each.width; ++k) own_out[number_width + each.target + k] = found[k];
    }
}
