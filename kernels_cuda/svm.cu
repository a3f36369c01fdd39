// The parts of a support vector machine that are not matrix products.
#include "common.cuh"

// exp(-gamma |x - v|^2) for each row and vector; `vectors` is [width, vector_count]. Differences
// are taken directly, because expanding the square into products cancels on unscaled features.
// compile: radial_basis<float>
// compile: radial_basis<double>
template <class T>
__global__ void radial_basis(i64 count, const T* __restrict__ x, i64 width,
                             const T* __restrict__ vectors, i64 vector_count, T gamma,
                             T* __restrict__ out) {
    for (i64 i : grid_range(count)) {
        const T* row = x + i / vector_count * width;
        const T* vector = vectors + i % vector_count;
        T distance = 0;
        for (i64 j = 0; j < width; ++j) {
            const T difference = row[j] - vector[j * vector_count];
            distance += difference * difference;
        }
        out[i] = exp(-gamma * distance);
    }
}

// Pairs (i, j) with i < j are numbered in order.
__device__ inline i64 pair_of(i64 i, i64 j, i64 classes) {
    return i * (2 * classes - i - 1) / 2 + j - i - 1;
}

// The class that wins the most pairs; a positive decision is a win for the pair's first class.
// compile: vote<float>
template <class T>
__global__ void vote(i64 rows, const T* __restrict__ decisions, i32 classes,
                     const i64* __restrict__ labels, i64* __restrict__ out) {
    for (i64 row : grid_range(rows)) {
        const T* own = decisions + row * classes * (classes - 1) / 2;
        i32 best = 0, most = -1;
        for (i32 i = 0; i < classes; ++i) {
            i32 wins = 0;
            for (i32 j = 0; j < i; ++j) wins += !(own[pair_of(j, i, classes)] > 0);
            for (i32 j = i + 1; j < classes; ++j) wins += own[pair_of(i, j, classes)] > 0;
            if (wins > most) best = i, most = wins;
        }
        out[row] = labels[best];
    }
}

// Class probabilities from pairwise ones: the second method of Wu, Lin and Weng (2004), which
// minimises p'Qp one coordinate at a time, with libsvm's stopping rule.
// compile: couple<float>
template <class T>
__global__ void couple(i64 rows, const T* __restrict__ pairwise, i32 classes, T* scratch, T* out) {
    for (i64 row : grid_range(rows)) {
        const T* own = pairwise + row * classes * (classes - 1) / 2;
        T *p = out + row * classes, *diagonal = scratch + 2 * row * classes, *qp = diagonal + classes;
        const auto beats = [&](i32 i, i32 j) {
            return i < j ? own[pair_of(i, j, classes)] : 1 - own[pair_of(j, i, classes)];
        };
        const auto q = [&](i32 i, i32 j) { return i == j ? diagonal[i] : -beats(i, j) * beats(j, i); };

        for (i32 i = 0; i < classes; ++i) {
            p[i] = T(1) / classes, diagonal[i] = 0;
            for (i32 j = 0; j < classes; ++j)
                if (j != i) diagonal[i] += beats(j, i) * beats(j, i);
        }
        for (i32 round = 0; round < 100; ++round) {
            T pqp = 0, error = 0;
            for (i32 i = 0; i < classes; ++i) {
                qp[i] = 0;
                for (i32 j = 0; j < classes; ++j) qp[i] += q(i, j) * p[j];
                pqp += p[i] * qp[i];
            }
            for (i32 i = 0; i < classes; ++i) error = fmax(error, fabs(qp[i] - pqp));
            if (error < T(0.005) / classes) break;
            for (i32 i = 0; i < classes; ++i) {
                const T change = (pqp - qp[i]) / diagonal[i], total = 1 + change;
                p[i] += change;
                pqp = (pqp + change * (change * diagonal[i] + 2 * qp[i])) / total / total;
                for (i32 j = 0; j < classes; ++j) {
                    qp[j] = (qp[j] + change * q(i, j)) / total;
                    p[j] /= total;
                }
            }
        }
    }
}
