// All of a pipeline's preprocessing in one kernel; see `gpurt/ml/columns.py`.
//
// `Real` is what the recipes are computed in. It is float wherever that gives the same bits, since
// many cards run double at a 32nd of the rate.
#include "exact.cuh"
#include "search.cuh"

enum Kind { FLOAT32, FLOAT64, INT32, INT64 };
enum Action {
    ROUND, ADD, MULTIPLY, DIVIDE, REPLACE, EXCEEDS, FLOOR, TRUNCATE, EQUALS, CLIP, YEO_JOHNSON,
    BELOW, BELOW_OR_NAN
};
enum Search { NONE, EQUAL, AT_LEAST, DIRECT };

// A table that is searched is a heap. One that is read directly has its default last.
struct alignas(16) Column { i32 source, index, first_step, end_step, table, size, search, refuses; };
template <class Real> struct alignas(16) ColumnOp { i32 action; Real a, b; };

template <class Real> struct Tables { const i64* keys; const Real* values; const i32* refusals; };

// The run's status word, and the code of this kernel's first message.
struct Errors {
    i32 *status, first;
    __device__ void raise(i32 error) const { set_error(status, first + error); }
};

// The inputs travel as a kernel parameter, so that a launch needs no upload.
struct Source { const void* data; i32 width, kind; };
struct Sources { Source at[128]; };

template <class Real> __device__ inline bool same(Real x, Real a) {
    return exact::equal(x, a) || (isnan(x) && isnan(a));
}

__device__ __noinline__ double yeo_johnson(double x, double power) {
    const double log = log1p(fabs(x));
    return copysign(power == 0 ? log : expm1(power * log) / power, x);
}

// The usual steps come first.
template <class Real> __device__ inline Real apply(const ColumnOp<Real> step, Real x, Errors errors) {
    if (step.action == ADD) return exact::add(x, step.a);
    if (step.action == MULTIPLY) return exact::multiply(x, step.a);
    if (step.action == REPLACE) return same(x, step.a) ? step.b : x;
    if (step.action >= BELOW) {
        if (!(fabs(x) < step.a) && (step.action == BELOW || !isnan(x))) errors.raise(i32(step.b));
        return x;
    }
    if (step.action == DIVIDE) return exact::divide(x, step.a);
    if (step.action == ROUND) return exact::convert<Real>(exact::to_float(x));
    if (step.action == FLOOR) return exact::floor(x);
    if (step.action == TRUNCATE) return trunc(x);
    if (step.action == EQUALS) return same(x, step.a);
    if (step.action == CLIP) return exact::greater(step.a, x) ? step.a : exact::greater(x, step.b) ? step.b : x;
    if constexpr (sizeof(Real) == 8)
        if (step.action == YEO_JOHNSON) return yeo_johnson(x, x >= 0 ? step.a : step.b);
    return exact::greater(x, step.a);
}

template <class T> __device__ inline T read(const Source& source, i64 at) {
    return __ldg(static_cast<const T*>(source.data) + at);
}

template <class Real> __device__ inline Real read_as(const Source& source, i64 at) {
    if (source.kind == FLOAT32) return exact::convert<Real>(read<float>(source, at));
    if (source.kind == FLOAT64) return exact::convert<Real>(read<double>(source, at));
    return source.kind == INT64 ? Real(read<i64>(source, at)) : Real(read<i32>(source, at));
}

__device__ inline i64 read_key(const Source& source, i64 at) {
    if (source.kind == INT64) return read<i64>(source, at);
    return source.kind == INT32 ? read<i32>(source, at) : exact::key(read_as<double>(source, at));
}

template <class Real>
__device__ inline Real look_up(const Column& column, const Tables<Real>& tables, i64 key, Errors errors) {
    const u32 at = column.search == DIRECT ? column.table + u32(min(u64(key), u64(column.size - 1)))
                 : column.search == EQUAL  ? position_of(tables.keys, column.table, column.size, key)
                                           : position_up_to(tables.keys, column.table, column.size, key);
    if (column.refuses)
        if (const i32 error = __ldg(tables.refusals + at); error >= 0) errors.raise(error);
    return __ldg(tables.values + at);
}

template <class Real>
__device__ inline Real follow(const Column& column, const Source& source, i64 row,
                              const ColumnOp<Real>* steps, const Tables<Real>& tables, Errors errors) {
    const i64 at = row * source.width + column.index;
    if (column.search != NONE && column.first_step == column.end_step)
        return look_up(column, tables, read_key(source, at), errors);
    // An integer past 2^53 that went to float by way of double would be rounded twice.
    const bool rounds = sizeof(Real) == 8 && source.kind == INT64 && column.first_step < column.end_step &&
                        steps[column.first_step].action == ROUND;
    Real x = rounds ? read_as<float>(source, at) : read_as<Real>(source, at);
#pragma unroll 1
    for (i32 s = column.first_step; s < column.end_step; ++s) x = apply(steps[s], x, errors);
    return column.search == NONE ? x : look_up(column, tables, exact::key(exact::to_double(x)), errors);
}

// A block makes 2^column_bits columns of as many rows as it has threads for. A warp takes 32 rows of
// one column, so that its threads all follow one recipe, and then stores along the rows of `out`.
// Columns past `kept_count` are guards, which are not stored.
// compile: make_columns<float, float>
// compile: make_columns<float, double>
// compile: make_columns<double, float>
// compile: make_columns<double, double>
template <class Real, class T>
__global__ void __launch_bounds__(256) make_columns(
    i64 rows, const __grid_constant__ Sources sources, const Column* __restrict__ columns,
    const i32* __restrict__ targets, u32 column_count, u32 kept_count, u32 column_bits,
    const ColumnOp<Real>* __restrict__ steps, const i64* __restrict__ keys,
    const Real* __restrict__ values, const i32* __restrict__ refusals, T* __restrict__ out, i64 width,
    i32* status, i32 first_error) {
    __shared__ T tile[256 + 32];
    const u32 row_bits = 8 - column_bits, first_column = blockIdx.x << column_bits;
    const u32 pitch = (1u << row_bits) + (32 >> column_bits);  // so that reading across hits every bank
    const uint2 made = {threadIdx.x % (1u << row_bits), threadIdx.x >> row_bits};  // row, column
    const uint2 stored = {threadIdx.x >> column_bits, threadIdx.x % (1u << column_bits)};
    const i64 top = i64(blockIdx.z * gridDim.y + blockIdx.y) * (1u << row_bits);

    if (top + made.x < rows && first_column + made.y < column_count) {
        const Column column = columns[first_column + made.y];
        const Real x = follow<Real>(column, sources.at[column.source], top + made.x, steps,
                                    {keys, values, refusals}, {status, first_error});
        tile[made.y * pitch + made.x] = exact::convert<T>(x);
    }
    __syncthreads();
    if (top + stored.x < rows && first_column + stored.y < kept_count)
        out[(top + stored.x) * width + targets[first_column + stored.y]] = tile[stored.y * pitch + stored.x];
}
