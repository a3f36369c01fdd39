// How votes are combined. The numbers are those of `gpurt/ml/scoring.py`.
#ifndef GPURT_AGGREGATE_CUH
#define GPURT_AGGREGATE_CUH
#include "common.cuh"

enum Aggregate { AVERAGE, SUM, MIN, MAX };

// NaN for MIN and MAX, which fmin and fmax pass over.
__device__ inline double no_vote(int aggregate) {
    return aggregate >= MIN ? __longlong_as_double(0x7ff8000000000000) : 0.0;
}

__device__ inline double combine(int aggregate, double a, double b) {
    return aggregate == MIN ? fmin(a, b) : aggregate == MAX ? fmax(a, b) : a + b;
}

#endif
