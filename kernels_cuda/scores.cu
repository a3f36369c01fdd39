// From raw scores to a model's outputs, one thread per row; see `gpurt/ml/scoring.py`.
#include "aggregate.cuh"
#include "exact.cuh"

enum Transform { NO_TRANSFORM, SOFTMAX, LOGISTIC, SOFTMAX_ZERO, PROBIT };
enum Mirror { NO_MIRROR, MARGIN, PROBABILITY };

__device__ inline void store(float& out, double value) { out = exact::to_float(value); }
__device__ inline void store(double& out, double value) { out = value; }

// Winitzki's approximation of the inverse error function, as the other ONNX runtimes compute it.
template <class T> __device__ T probit(T p) {
    const T x = 2 * p - 1, ln = log((1 - x) * (1 + x)), a = T(0.147);
    const T v = 2 / (T(3.14159) * a) + ln / 2;
    return copysign(sqrt(2 * (sqrt(v * v - ln / a) - v)), x);
}

// With `skip_zeros`, a score of zero stays zero, unless all are.
template <class T> __device__ void softmax(T* scores, i32 count, T top, bool skip_zeros) {
    if (skip_zeros) {
        top = -1 / T(0);
        for (i32 k = 0; k < count; ++k)
            if (fabs(scores[k]) > T(1e-7)) top = fmax(top, scores[k]);
    }
    T total = 0;
    for (i32 k = 0; k < count; ++k)
        total += scores[k] = skip_zeros && fabs(scores[k]) <= T(1e-7) ? 0 : exp(scores[k] - top);
    for (i32 k = 0; k < count; ++k) scores[k] = total == 0 ? T(1) / count : scores[k] / total;
}

template <class T> __device__ i32 first_best(const T* scores, i32 count) {
    i32 best = 0;
    for (i32 k = 1; k < count; ++k)
        if (exact::to_double(scores[k]) > exact::to_double(scores[best])) best = k;
    return best;
}

// `raw` is [parts, rows, width]. `labels` and `out_labels` are null for a regressor.
// compile: finish<double, float>
// compile: finish<float, double>
template <class Raw, class T>
__global__ void finish(i64 rows, const Raw* __restrict__ raw, i32 parts, i32 width, i32 aggregate,
                       double divisor, const double* __restrict__ base, i32 mirror, i32 transform,
                       i32 by_probability, const i64* __restrict__ labels,
                       i64* __restrict__ out_labels, T* out) {
    const i32 count = mirror ? 2 : width;
    for (i64 row : grid_range(rows)) {
        T* scores = out + row * count;
        for (i32 k = 0; k < width; ++k) {
            double score = exact::to_double(raw[row * width + k]);
            for (i32 part = 1; part < parts; ++part)
                score = combine(aggregate, score, raw[(part * rows + row) * width + k]);
            if (aggregate >= MIN && isnan(score)) score = 0;
            store(scores[mirror ? 1 : k], (aggregate == AVERAGE ? score / divisor : score) + base[k]);
        }
        if (mirror) scores[0] = mirror == MARGIN ? -scores[1] : 1 - scores[1];

        i32 best = first_best(scores, count);
        if (transform == SOFTMAX || transform == SOFTMAX_ZERO)
            softmax(scores, count, scores[best], transform == SOFTMAX_ZERO);
        else if (transform != NO_TRANSFORM)
            for (i32 k = 0; k < count; ++k)
                scores[k] = transform == LOGISTIC ? 1 / (1 + exp(-scores[k])) : probit(scores[k]);
        if (by_probability) {
            if (mirror) scores[0] = 1 - scores[1];
            best = first_best(scores, count);
        }
        if (labels) out_labels[row] = labels[best];
    }
}
