// All of a pipeline's preprocessing in one kernel; see `gpurt/tabular/columns.py`.
#include "exact.cuh"
#include "search.cuh"

enum Kind { FLOAT32, FLOAT64, INT32, INT64 };
enum Action { ROUND, ADD, MULTIPLY, DIVIDE, REPLACE, EXCEEDS };

struct Column { i64 source, index, target, first_step, end_step, first_key, end_key, limit, alarm; };
struct Step { double action, a, b; };

// The inputs travel as a kernel parameter, so that a launch needs no upload.
struct Source { const void* data; i32 width, kind; };
struct Sources { Source at[128]; };

__device__ inline double apply(const Step& step, double x) {
    switch (i32(step.action)) {
        case ROUND: return exact::to_double(exact::to_float(x));
        case ADD: return exact::add(x, step.a);
        case MULTIPLY: return exact::multiply(x, step.a);
        case DIVIDE: return exact::divide(x, step.a);
        case REPLACE: return x == step.a || (isnan(x) && isnan(step.a)) ? step.b : x;
        default: return x > step.a;
    }
}

// A warp takes 32 rows of one column, so its threads all follow one recipe.
// compile: make_columns<float>
// compile: make_columns<double>
template <class T>
__global__ void make_columns(i64 count, i64 rows, const __grid_constant__ Sources sources,
                             const Column* __restrict__ columns, i32 column_count,
                             const Step* __restrict__ steps, const i64* __restrict__ keys,
                             const double* __restrict__ values, T* __restrict__ out, i64 width,
                             i32* status, i32 first_alarm) {
    for (i64 i : grid_range(count)) {
        const i64 row = i / 32 / column_count * 32 + i % 32;
        if (row >= rows) continue;
        const Column& column = columns[i / 32 % column_count];
        const Source& source = sources.at[column.source % 128];
        const i64 at = row * source.width + column.index;

        double x;
        i64 key;
        if (source.kind <= FLOAT64) {
            x = source.kind == FLOAT64 ? static_cast<const double*>(source.data)[at]
                                       : exact::to_double(static_cast<const float*>(source.data)[at]);
            key = exact::key(x);
        } else {
            key = source.kind == INT64 ? static_cast<const i64*>(source.data)[at]
                                       : static_cast<const i32*>(source.data)[at];
            // Past 2^53, going to float by way of double would round twice.
            const bool rounds = column.first_step < column.end_step && steps[column.first_step].action == ROUND;
            x = rounds ? double(float(key)) : double(key);
        }

        if (column.end_key >= 0) {
            const u32 key_count = column.end_key - column.first_key;
            x = values[column.first_key + position_of(keys + column.first_key, key_count, key)];
        }
        for (i64 s = column.first_step; s < column.end_step; ++s) x = apply(steps[s], x);
        if (column.alarm >= 0 && x >= column.limit) raise_alarm(status, first_alarm + column.alarm);
        if constexpr (sizeof(T) == 4) out[row * width + column.target] = exact::to_float(x);
        else out[row * width + column.target] = x;
    }
}
