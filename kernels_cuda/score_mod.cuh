// How attention turns the product of a query and a key into a score; see `score_mod.py`.
#ifndef GPURT_SCORING_CUH
#define GPURT_SCORING_CUH
#include "rows.cuh"

// An array of [batch, heads, rows, columns]. An axis that is broadcast has a stride of 0.
template <class T> struct View {
    T* data;
    i64 strides[4];

    __device__ T* row(i64 sample, i64 head, i64 index) const {
        return data + sample * strides[0] + head * strides[1] + index * strides[2];
    }
};

// Out of line, or it would be copied into every turn of an unrolled loop that seldom needs it.
template <class R> __device__ __noinline__ R soft_cap(R score, R cap) {
    return tanh(score / cap) * cap;
}

template <class T> struct ScoreMod {
    using R = Real<T>;
    enum Blank : i64 { NONE, MASKED, ANY };

    View<const bool> choice;  // these three may be null
    View<const T> bias;
    const i64* lengths;
    i64 offset, left, right, keep_if;
    Blank blank;
    double scale, softcap, fill;

    // The score_mod for one query, which sees the keys from `first` to `end - 1`.
    struct Query {
        const bool* choices;
        const T* biases;
        i64 choice_step, bias_step, first, end;
        bool keep_if;
        R scale, softcap, fill;

        // Turn into scores the products with N keys, from `key` on and STEP apart. Each option is
        // looked at once for all of them.
        template <int STEP, int N> __device__ void apply(i64 key, R (&scores)[N]) const {
            const int low = min(max(first - key, 0ll), i64(N * STEP));
            const int high = min(max(end - key, 0ll), i64(N * STEP));
            const auto sees = [&](int i) { return low <= i * STEP && i * STEP < high; };
#pragma unroll
            for (int i = 0; i < N; ++i) scores[i] = sees(i) ? scores[i] * scale : -infinity();
            if (softcap > 0) {
#pragma unroll
                for (int i = 0; i < N; ++i)
                    if (sees(i)) scores[i] = soft_cap(scores[i], softcap);
            }
            if (choices) {
                const bool* choice = choices + key * choice_step;
#pragma unroll
                for (int i = 0; i < N; ++i, choice += STEP * choice_step)
                    if (sees(i) && *choice != keep_if) scores[i] = fill;
            }
            if (biases) {
                const T* bias = biases + key * bias_step;
#pragma unroll
                for (int i = 0; i < N; ++i, bias += STEP * bias_step)
                    if (sees(i)) scores[i] += R(*bias);
            }
        }

        __device__ R operator()(i64 key, R product) const {
            R score[1] = {product};
            apply<1>(key, score);
            return score[0];
        }
    };

    __device__ Query query(i64 sample, i64 head, i64 index, i64 keys) const {
        const i64 used = lengths ? min(max(lengths[sample], 0ll), keys) : keys;
        const i64 position = index + offset + (lengths ? used : 0);
        return {choice.row(sample, head, index), bias.row(sample, head, index),
                choice.strides[3], bias.strides[3],
                left < 0 ? 0 : max(position - left, 0ll),
                right < 0 ? used : min(position + right + 1, used),
                keep_if != 0, R(scale), R(softcap), R(fill)};
    }

    // Whether a query's weights are all zero, given the sum of its exponentials.
    __device__ bool is_blank(R total) const {
        return blank == ANY ? !(total > 0) : blank == MASKED && total == 0;
    }
};

// What to subtract from scores before exp. Under a maximum of -inf, every exponential must be 0.
template <class R> __device__ R reference_point(R most) { return most == -infinity() ? 0 : most; }

#endif
