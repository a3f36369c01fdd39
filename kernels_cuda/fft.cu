// A mixed-radix fast Fourier transform in double precision. A double2 is (real, imaginary).
#include "common.cuh"

// roots[i] = exp(-2 pi j i / count), exact at every quarter turn.
// compile: unit_roots
__global__ void unit_roots(i64 count, double2* roots) {
    for (i64 i : grid_range(count)) sincospi(-2.0 * i / count, &roots[i].y, &roots[i].x);
}

// Merges transforms of `done` points, `radix` at a time, in rows of `length` points.
// Stockham's ordering needs no bit reversal, and neighbouring threads touch neighbouring points.
// compile: stockham_pass
__global__ void stockham_pass(i64 count, const double2* x, double2* y, const double2* roots,
                              i64 length, i64 done, i64 radix) {
    const i64 merged = done * radix, stride = length / radix, root_step = length / merged;
    for (i64 i : grid_range(count)) {
        const i64 point = i % length, frequency = point % merged;
        const double2* parts = x + (i - point) + point / merged * done + frequency % done;
        double2 sum = parts[0];
        for (i64 part = 1, root = 0; part < radix; ++part) {
            root += frequency * root_step;
            if (root >= length) root -= length;
            const double2 a = parts[part * stride], w = roots[root];
            sum.x += a.x * w.x - a.y * w.y;
            sum.y += a.x * w.y + a.y * w.x;
        }
        y[i] = sum;
    }
}
