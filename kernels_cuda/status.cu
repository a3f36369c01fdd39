// Turn a failed check into an error, so that the host need not wait to look at it.
#include "common.cuh"

// compile: require_all
__global__ void require_all(i64 count, const bool* conditions, i32* status, i32 error) {
    for (i64 i : grid_range(count))
        if (!conditions[i]) set_error(status, error);
}
