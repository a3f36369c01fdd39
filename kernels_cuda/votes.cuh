// How a forest's votes are stored and combined; `gpurt/devices/cuda/support/forest_votes.py` chooses.
#ifndef GPURT_VOTES_CUH
#define GPURT_VOTES_CUH
#include "aggregate.cuh"
#include "exact.cuh"

// A vote is `digits << shift` units, in 27 and 5 bits. The sums are exact, and take no doubles.
struct FixedPoint {
    using Vote = i32;
    using Score = i64;
    static __device__ Score none() { return 0; }
    static __device__ Score count(Score score, Vote vote) {
        return score + i64(vote >> 5) * i32(1u << (vote & 31));
    }
    static __device__ Score merge(Score a, Score b) { return a + b; }
};

template <class Weight, int AGGREGATE> struct FloatingPoint {
    using Vote = Weight;
    using Score = double;
    static __device__ Score none() { return no_vote(AGGREGATE); }
    static __device__ Score count(Score score, Vote vote) { return merge(score, exact::to_double(vote)); }
    static __device__ Score merge(Score a, Score b) { return combine(AGGREGATE, a, b); }
};

// A leaf's votes for WIDTH targets, padded so that they come in the widest loads.
template <class Vote, int WIDTH>
struct alignas(WIDTH == 1 ? sizeof(Vote) : WIDTH == 2 ? 2 * sizeof(Vote) : 16) Leaf {
    Vote votes[WIDTH];
};

#endif
