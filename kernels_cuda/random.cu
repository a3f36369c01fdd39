// Philox 4x64-10 (Salmon et al., 2011), counted as numpy counts it, so that a seed gives the same
// numbers on both devices.
#include "common.cuh"

// Each block of four outputs is a function of the key and its position alone.
// compile: philox_uniform
__global__ void philox_uniform(i64 blocks, double* y, i64 size, u64 key0, u64 key1) {
    constexpr u64 MULTIPLIER0 = 0xD2E7470EE14C6C93, MULTIPLIER1 = 0xCA5A826395121157;
    constexpr u64 WEYL0 = 0x9E3779B97F4A7C15, WEYL1 = 0xBB67AE8584CAA73B;
    for (i64 block : grid_range(blocks)) {
        u64 word[4] = {u64(block) + 1, 0, 0, 0};
        for (u64 round = 0; round < 10; ++round) {
            const u64 a = word[0], c = word[2];
            word[0] = __umul64hi(MULTIPLIER1, c) ^ word[1] ^ (key0 + round * WEYL0);
            word[1] = MULTIPLIER1 * c;
            word[2] = __umul64hi(MULTIPLIER0, a) ^ word[3] ^ (key1 + round * WEYL1);
            word[3] = MULTIPLIER0 * a;
        }
        for (int i = 0; i < 4; ++i)
            if (4 * block + i < size) y[4 * block + i] = (word[i] >> 11) * 0x1p-53;
    }
}
