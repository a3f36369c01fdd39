// Turn a failed check into an error, so that the host need not wait to look at it.
#include "common.cuh"

// compile: require_all
__global__ void require_all(i64 count, const bool* conditions, i32* status, i32 error) {
    for (i64 i : grid_range(count))
        if (!conditions[i]) set_error(status, error);
}

// compile: require_finite<float>
template <class T>
__global__ void require_finite(i64 count, const T* x, bool allow_nan, i32* status, i32 error) {
    for (i64 i : grid_range(count))
        if (allow_nan ? isinf(x[i]) : !isfinite(x[i])) set_error(status, error);
}
